"""Which files can be swapped under a wheel's binaries, and which go into those binaries. Pure."""

import re

VERSION_FILE = "torch/version.py"

_PACKAGES = ("torch/", "torchgen/", "functorch/")
_READ_BY_PYTHON = (".py", ".jinja", ".json", ".yaml")
_COMPILED = re.compile(r"torch/(?:lib|bin|include|share|test|_C)[/.]|\w+/csrc/")
_NEVER_RUN = re.compile(r"\.(?:pyi|pyi\.in|md|rst)$|\.dist-info/|^torch/test/")
_BESIDE_THE_BUILD = re.compile(
    r"(?:test|docs|benchmarks|android|ios|scripts|mypy_plugins|functorch/(?:docs|examples|benchmarks))/"
    r"|\.(?!ci/|gitmodules|github/scripts/generate_binary)|CODEOWNERS"
)


def is_swappable(path: str) -> bool:
    """Python, and the templates and tables that it reads. The path is the same in a wheel and in the repository."""
    if not (path.startswith(_PACKAGES) and path.endswith(_READ_BY_PYTHON)) or ".." in path.split("/"):
        return False
    return path != VERSION_FILE and not _COMPILED.match(path)


def is_binary(member: str) -> bool:
    """Whether a wheel's file is one that experiments leave in place, although it may matter."""
    return not (is_swappable(member) or member == VERSION_FILE or _NEVER_RUN.search(member))


def is_native_source(path: str) -> bool:
    """Whether a file of the repository may change the binaries. In doubt it does."""
    if _NEVER_RUN.search(path) or _BESIDE_THE_BUILD.match(path):
        return False
    # torch imports torchgen as it runs, but torchgen also writes C++ during the build.
    return path.startswith("torchgen/") or not is_swappable(path)
