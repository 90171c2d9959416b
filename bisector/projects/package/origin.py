"""Which commit a wheel was built from: the one that it records, its tag, or the one whose files it has."""

import datetime as dt
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bisector.git.history import Commit
from bisector.git.repository import Repository
from bisector.index.contents import WheelFiles
from bisector.model.build import Build
from bisector.projects.package.layout import PackageLayout

# As written by a hand-made version file, by setuptools-scm and by versioneer.
_RECORDED = re.compile(
    rb"""(?:git_version|commit|revision|sha|hash)\w*['"]?\s*[=:].*?['"]g?([0-9a-f]{7,40})['"]|\+g([0-9a-f]{7,40})\b"""
)
# Not `conversion = 2`, `MIN_TORCH_VERSION = ...` or a parameter `revision: str`, which are code like any other.
_STATES_VERSION = re.compile(
    rb"(?:\s*__|_?)(?:git_)?(?:version|commit|revision)(?:_(?:info|tuple|id|hash|sha))?_*\s*[=:]|\s*$", re.IGNORECASE
)
_MOST_PATCHED_FILES = 3  # by the build, which writes the version into them


def find_origin(
    build: Build, wheel: WheelFiles, uploaded: dt.datetime | None, repository: Repository
) -> tuple[str, str] | None:
    """The commit, and the folder of the repository that holds the wheel's packages."""
    layout = PackageLayout([wheel], ())
    files = {member: wheel.get(member) or b"" for member in wheel.checksums if layout.is_swappable(member)}
    recorded = [
        b"".join(found).decode() for each in layout.version_files for found in _RECORDED.findall(wheel.get(each) or b"")
    ]
    for sha in repository.resolve(recorded):
        return sha, _source_folders(repository.tree(sha), files)[0]
    for sha in repository.resolve(_tags(build)):
        tree = repository.tree(sha)
        # A tag can be moved, and in a repository of several packages it may be another's.
        folder = _source_folders(tree, files)[0]
        has_ours = not files or any(folder + member in tree for member in files)  # a lone extension has none
        if has_ours and _is_alike(tree, folder, files, repository):
            return sha, folder
    for line in repository.main_lines():
        tip = repository.tree(line[0].sha)
        for folder in _source_folders({*tip, *(path for commit in line for path in commit.edits)}, files)[:2]:
            if matches := _matches(line, tip, folder, files, repository):
                # They all ship the same files. The head at the time of the upload is the likeliest.
                in_time = (commit for commit in matches if uploaded and commit.time <= uploaded.timestamp())
                return next(in_time, matches[-1]).sha, folder
    return None


def _tags(build: Build) -> list[str]:
    if build.date:
        return []
    version = build.version.partition("+")[0]
    spellings = dict.fromkeys([version, version.removesuffix(".0"), f"{version}.0"])
    prefixes = ("v", "", f"{build.package}-", f"{build.package}-v", f"{build.package}/v", "release-", "release/")
    return [f"refs/tags/{prefix}{spelling}" for spelling in spellings for prefix in prefixes]


def _source_folders(paths: Iterable[str], files: Mapping[str, bytes]) -> list[str]:
    """The folders below which most of the wheel's files are found, the best first."""
    found = Counter(
        path[:at]
        for path in paths
        for at in (0, *(each.end() for each in re.finditer("/", path)))
        if path[at:] in files
    )
    return [folder for folder, _ in found.most_common()] or [""]


def _matches(
    line: Sequence[Commit], tip: Mapping[str, str], folder: str, files: Mapping[str, bytes], repository: Repository
) -> list[Commit]:
    """Those whose files are the wheel's but for its version, the newest first."""
    blobs = {folder + member: _blob(content) for member, content in files.items()}
    tops = tuple({folder + member.partition("/")[0] + "/" for member in files})
    scored = list(_distances(line, tip, blobs, tops))
    nearest = min(distance for distance, _, _ in scored)
    tied = [(commit, unlike) for distance, commit, unlike in scored if distance == nearest and unlike is not None]
    is_match: dict[frozenset[tuple[str, str]], bool] = {}
    for key in {frozenset(unlike.items()) for _, unlike in tied}:
        is_match[key] = _is_alike(dict(key), folder, files, repository)
    return [commit for commit, unlike in tied if is_match[frozenset(unlike.items())]]


def _distances(
    line: Sequence[Commit], tip: Mapping[str, str], blobs: Mapping[str, str], tops: tuple[str, ...]
) -> Iterator[tuple[tuple[int, int], Commit, dict[str, str] | None]]:
    """For each commit: how many of the wheel's files it lacks or has otherwise, and how many more modules it has.

    Where few files are otherwise, their blobs are given too. One pass back from the tip does it for all.
    """
    missing = set(blobs)
    unlike: dict[str, str] = {}
    extra: set[str] = set()

    def place(path: str, blob: str | None) -> None:
        if path in blobs:
            (missing.discard if blob else missing.add)(path)
            unlike.pop(path, None)
            unlike.update({path: blob} if blob and blob != blobs[path] else {})
        elif path.startswith(tops) and path.endswith(".py"):
            (extra.add if blob else extra.discard)(path)

    for path, blob in tip.items():
        place(path, blob)
    for commit in line:
        is_near = len(unlike) <= _MOST_PATCHED_FILES and 2 * len(missing) < len(blobs)
        yield (len(missing) + len(unlike), len(extra)), commit, dict(unlike) if is_near else None
        for path, edit in commit.edits.items():
            place(path, edit.old)


def _is_alike(tree: Mapping[str, str], folder: str, files: Mapping[str, bytes], repository: Repository) -> bool:
    """Whether these files of a commit are the wheel's, but for lines that state a version."""
    theirs = {member: tree[folder + member] for member in files if folder + member in tree}
    unlike = {member: blob for member, blob in theirs.items() if blob != _blob(files[member])}
    if len(unlike) > _MOST_PATCHED_FILES:
        return False
    texts = repository.files(set(unlike.values()))
    return all(_lines(texts[blob]) == _lines(files[member]) for member, blob in unlike.items())


def _lines(text: bytes) -> list[bytes]:
    return [line for line in text.splitlines() if not _STATES_VERSION.match(line)]


def _blob(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
