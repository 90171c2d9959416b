"""The repositories, issues and comments of the GitHub stand-in, and the operations on them."""

import itertools
from dataclasses import dataclass, field

from tests.support.github_contract import example

ACTIONS = "github-actions[bot]"
_REPO = "/repos/{owner}/{repo}"
ROUTES = {
    ("GET", "/user"): "get_user",
    ("GET", _REPO): "get_repo",
    ("GET", _REPO + "/issues"): "list_issues",
    ("POST", _REPO + "/issues"): "create_issue",
    ("PATCH", _REPO + "/issues/comments/{comment_id}"): "change_comment",
    ("GET", _REPO + "/issues/{issue_number}"): "get_issue",
    ("PATCH", _REPO + "/issues/{issue_number}"): "change_issue",
    ("GET", _REPO + "/issues/{issue_number}/comments"): "list_comments",
    ("POST", _REPO + "/issues/{issue_number}/comments"): "create_comment",
}


class Answer(Exception):
    """Ends a request with something other than success."""

    def __init__(self, status, message, headers=None):
        self.status, self.headers = status, headers or {}
        self.data = {"message": message, "documentation_url": ""}


@dataclass
class Repo:
    pushers: set[str]
    archived: bool = False
    has_issues: bool = True
    issues: dict[int, dict] = field(default_factory=dict)  # as GitHub would send them
    comments: dict[int, list[dict]] = field(default_factory=dict)
    gone: dict[int, tuple[str, int] | None] = field(default_factory=dict)  # moved there, or deleted


@dataclass
class Request:
    method: str
    path: str
    login: str | None
    query: dict
    body: dict | None
    repo: str = ""
    number: int = 0  # of the issue or comment


def user(login):
    return example("simple-user", login=login, type="Bot" if login.endswith("[bot]") else "User")


class State:
    def __init__(self, api_url):
        self.api_url = api_url
        self.repos = {}
        self._comment_ids = itertools.count(1000)

    def add_issue(self, repo, login, **fields):
        held = self.repos[repo]
        number = len(held.issues) + 1
        fields |= {"number": number, "html_url": f"https://git.example/{repo}/issues/{number}", "user": user(login)}
        held.issues[number], held.comments[number] = example("issue", state="open", body=None) | fields, []
        return held.issues[number]

    def transfer(self, repo, number, to):
        issue = self.repos[repo].issues[number]
        moved = self.add_issue(to, issue["user"]["login"], **issue)["number"]
        self.repos[to].comments[moved] = self.repos[repo].comments[number]
        self.repos[repo].gone[number] = to, moved

    def delete(self, repo, number):
        self.repos[repo].gone[number] = None

    def get_user(self, request):
        if request.login.endswith("[bot]"):
            raise Answer(403, "Resource not accessible by integration")
        return example("public-user", login=request.login)

    def get_repo(self, request):
        repo = self._repo(request)
        permissions = {"admin": False, "pull": True, "push": request.login in repo.pushers}
        return example("full-repository", archived=repo.archived, has_issues=repo.has_issues, permissions=permissions)

    def list_issues(self, request):
        repo, state, creator = self._repo(request), request.query.get("state", "open"), request.query.get("creator")
        issues = [issue for number, issue in reversed(repo.issues.items()) if number not in repo.gone]
        return [i for i in issues if state in ("all", i["state"]) and creator in (None, i["user"]["login"])]

    def create_issue(self, request):
        repo = self._repo(request)
        if not repo.has_issues:
            raise Answer(410, "Issues are disabled for this repo")
        labels = [{"name": name} for name in request.body.get("labels", ()) if request.login in repo.pushers]
        return self.add_issue(request.repo, request.login, **self._checked(request.body) | {"labels": labels})

    def get_issue(self, request):
        repo = self._repo(request)
        if request.number not in repo.issues:
            raise Answer(404, "Not Found")
        if request.number not in repo.gone:
            return repo.issues[request.number]
        if (moved := repo.gone[request.number]) is None:
            raise Answer(410, "This issue was deleted")
        raise Answer(301, "Moved Permanently", {"Location": f"{self.api_url}/repos/{moved[0]}/issues/{moved[1]}"})

    def change_issue(self, request):
        issue = self.get_issue(request)
        if request.body.get("state", issue["state"]) != issue["state"]:
            issue["closed_by"] = user(request.login) if request.body["state"] == "closed" else None
        issue.update(self._checked(request.body))
        return issue

    def list_comments(self, request):
        self.get_issue(request)
        return self._repo(request).comments[request.number]

    def create_comment(self, request):
        issue = self.get_issue(request)
        if issue["locked"] and request.login not in self._repo(request).pushers:
            raise Answer(403, "Unable to create comment because issue is locked.")
        number = next(self._comment_ids)
        url = f"{issue['html_url']}#issuecomment-{number}"
        comment = example("issue-comment", id=number, html_url=url, user=user(request.login))
        self.list_comments(request).append(comment | self._checked(request.body))
        return self.list_comments(request)[-1]

    def change_comment(self, request):
        for comment in itertools.chain(*self._repo(request).comments.values()):
            if comment["id"] == request.number:
                comment.update(self._checked(request.body))
                return comment
        raise Answer(404, "Not Found")

    def _repo(self, request):
        if request.repo not in self.repos:
            raise Answer(404, "Not Found")
        return self.repos[request.repo]

    def _checked(self, fields):
        if len(fields.get("body", "")) > 65_536 or len(fields.get("title", "")) > 256:
            raise Answer(422, "Validation Failed")
        return fields
