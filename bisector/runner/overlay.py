"""Lay changed files over an environment, in a folder of their own from which a run imports them."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from bisector.envs.bytecode import link_or_copy
from bisector.model.errors import UnusableBuildError
from bisector.projects.torch.layout import BULK_FOLDERS


def lay_out(site: Path, files: Mapping[str, bytes | None], target: Path) -> None:
    """Fill `target` with each package that `files` touches. Nothing is ever written through a link."""
    paths = {name: PurePosixPath(name) for name in files}
    if outside := [name for name, path in paths.items() if path.is_absolute() or ".." in path.parts]:
        raise UnusableBuildError(f"the path {outside[0]!r} leads outside the package")
    target.mkdir(parents=True)
    for package in {path.parts[0] for path in paths.values() if len(path.parts) > 1}:
        if (site / package).is_dir():
            _mirror(site, package, target, files)
    for name, content in files.items():
        if content is not None:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)
    # A whole module or package that is deleted would still be found in the environment, so it leaves a mark.
    for top in {path.parts[0] for name, path in paths.items() if files[name] is None and path.suffix == ".py"}:
        module = top.removesuffix(".py")
        if not ((target / f"{module}.py").exists() or any((target / module).glob("*"))):
            (target / f"{module}.absent").touch()


def _mirror(site: Path, folder: str, target: Path, changed: Mapping[str, bytes | None]) -> None:
    if folder in BULK_FOLDERS and not any(name.startswith(folder + "/") for name in changed):
        (target / folder).symlink_to(site / folder)
        return
    (target / folder).mkdir()
    with os.scandir(site / folder) as entries:
        for entry in entries:
            name = f"{folder}/{entry.name}"
            if entry.name == "__pycache__":
                continue  # bytecode is linked by content afterwards
            if entry.is_dir():
                _mirror(site, name, target, changed)
            elif name not in changed:
                link_or_copy(Path(entry.path), target / name)
    # A folder emptied by deletions would still import, as a namespace package.
    if "/" in folder and not any((target / folder).iterdir()):
        (target / folder).rmdir()
