"""Which of torch's files can be swapped under a wheel's binaries, and which go into those binaries. Pure."""

import re

from bisector.projects.files import is_compiled, is_compiler_input

VERSION_FILE = "torch/version.py"
# An experiment links these whole: native libraries find NVIDIA's by their real place, and headers are most files.
BULK_FOLDERS = ("torch/lib", "torch/include", "torch/bin", "torch/share", "torch/test")

_PACKAGES = ("torch/", "torchgen/", "functorch/")
_BUILT = re.compile(r"torch/(?:lib|bin|include|share|test)/|\w+/csrc/")
_NEVER_RUN = re.compile(r"\.(?:pyi|pyi\.in|md|rst)$|\.dist-info/|^torch/test/")
_BESIDE_THE_BUILD = re.compile(
    r"(?:test|docs|benchmarks|android|ios|scripts|mypy_plugins|functorch/(?:docs|examples|benchmarks))/"
    r"|\.(?!ci/|gitmodules|github/scripts/generate_binary)|CODEOWNERS"
)


class TorchLayout:
    version_files = (VERSION_FILE,)

    def is_swappable(self, member: str) -> bool:
        if not member.startswith(_PACKAGES) or ".." in member.split("/"):
            return False
        return member != VERSION_FILE and not (_BUILT.match(member) or is_compiled(member))

    def is_binary(self, member: str) -> bool:
        return not (self.is_swappable(member) or member == VERSION_FILE or _NEVER_RUN.search(member))

    def member_of(self, path: str) -> str | None:
        return path if self.is_swappable(path) else None

    def is_native_source(self, path: str) -> bool:
        if _NEVER_RUN.search(path) or _BESIDE_THE_BUILD.match(path):
            return False
        # torch imports torchgen as it runs, but torchgen also writes C++ during the build.
        return path.startswith("torchgen/") or not self.is_swappable(path) or is_compiler_input(path)
