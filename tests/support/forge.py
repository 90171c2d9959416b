"""What a test can do with an issue tracker, the same on the GitHub stand-in and on Gitea."""

import itertools

import requests

from bisector.github import GitHub
from bisector.github.transport import Transport


class Forge:
    """Subclasses give `api_url`, `tokens` for "bot" and "person", and `new_repo()`, where both may push."""

    def environment(self, account="bot"):
        return {"GITHUB_API_URL": self.api_url, "GITHUB_TOKEN": self.tokens[account]}

    def client(self, repo, account="bot", sleep=lambda seconds: None):
        return GitHub(repo, Transport(self.api_url, self.tokens[account], sleep))

    def call(self, account, method, path, **fields):
        headers = {"Authorization": f"Bearer {self.tokens[account]}"}
        reply = requests.request(method, self.api_url + path, json=fields or None, headers=headers, timeout=30)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def issues(self, repo):
        """Every issue, oldest first."""
        pages = (self.call("person", "GET", f"/repos/{repo}/issues?state=all&page={n}") for n in itertools.count(1))
        return sorted(itertools.chain(*itertools.takewhile(bool, pages)), key=lambda issue: issue["number"])

    def comments(self, repo, number):
        return self.call("person", "GET", f"/repos/{repo}/issues/{number}/comments?per_page=100")
