"""Which of a package's files can be swapped, and where they lie in its repository. Pure."""

import re
from collections.abc import Collection, Sequence

from bisector.index.contents import WheelFiles, is_version_file, top_level
from bisector.projects.files import is_compiled, is_compiler_input

_BUILD_SETTINGS = re.compile(r"(?:^|/)(?:setup\.py|setup\.cfg|pyproject\.toml|\.gitmodules)$")
_BESIDE_THE_BUILD = re.compile(r"(?:tests?|docs?|examples?|benchmarks?|tutorials?)/|\.(?!gitmodules)|.*\.pyi\.in$")


class PackageLayout:
    def __init__(self, wheels: Sequence[WheelFiles], source_folders: Collection[str]) -> None:
        """`source_folders` are those of the repository that hold the top-level packages: "", or "src/"."""
        members = {member for wheel in wheels for member in wheel.checksums}
        self._tops = set(top_level(members))
        self._source_folders = source_folders
        self._has_binaries = any(map(self.is_binary, members))
        self.version_files = sorted(
            member
            for member in members
            if "version" in member and any(is_version_file(member, wheel.get(member) or b"") for wheel in wheels)
        )

    def is_swappable(self, member: str) -> bool:
        if ".." in member.split("/") or is_compiled(member) or member in self.version_files:
            return False
        return (member.partition("/")[0] if "/" in member else member.removesuffix(".py")) in self._tops

    def is_binary(self, member: str) -> bool:
        return is_compiled(member) and not member.endswith(".pyc")

    def member_of(self, path: str) -> str | None:
        members = (path.removeprefix(folder) for folder in self._source_folders if path.startswith(folder))
        return next(filter(self.is_swappable, members), None)

    def is_native_source(self, path: str) -> bool:
        if not self._has_binaries or _BESIDE_THE_BUILD.match(path):
            return False
        return is_compiler_input(path) or _BUILD_SETTINGS.search(path) is not None
