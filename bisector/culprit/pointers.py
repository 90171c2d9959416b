"""Where a person goes on from here: links, and the lines for a search from source. Pure."""

import re
import shlex

from bisector.culprit.history import History, Landing
from bisector.model.result import Commit, Direction

_UPSTREAM = "https://github.com/pytorch/pytorch"


def web_home(source: str) -> str:
    """A fork's own pages. A clone or a mirror has PyTorch's commits."""
    fork = re.search(r"[/@]github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?$", source)
    return f"https://github.com/{fork[1]}" if fork else _UPSTREAM


def compare_url(home: str, old: str | None, new: str | None) -> str | None:
    return f"{home}/compare/{old}...{new}" if old and new and old != new else None


def describe(home: str, landing: Landing) -> Commit:
    url = f"{home}/commit/{landing.sha}"
    return Commit(commit=landing.sha, title=landing.title, pr=landing.pr, author=landing.author or None, url=url)


def git_bisect_lines(old: str, new: str, direction: Direction, paths: list[str]) -> list[str]:
    """With `paths`, git steps only through the commits that touch them."""
    terms, verdicts = [], "good or bad"
    if direction == "fix":
        terms, verdicts = ["--term-old=broken", "--term-new=fixed"], "broken or fixed"
    return [
        shlex.join(["git", "bisect", "start", *terms, new, old, *(["--", *paths] if paths else [])]),
        f"# At each step: build, run the repro, and tell git bisect {verdicts}.",
        "git submodule sync && git submodule update --init --recursive",
        "python -m pip install --no-build-isolation -v -e .",
    ]


def native_folders(history: History) -> list[str]:
    paths = (path.split("/") for landing in history.landings for path in landing.native_paths)
    return sorted({"/".join(parts[: 2 if parts[0] in ("torch", "functorch") else 1]) for parts in paths})
