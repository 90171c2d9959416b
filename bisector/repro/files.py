"""The user's files, found by path, glob or shipped name."""

import difflib
import glob
import os
from pathlib import Path

from bisector.model.errors import UsageError
from bisector.repro.values import quoted

YAML_SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).resolve().parents[1]


def shipped_repros() -> dict[str, Path]:
    """The repros that come with the program, by name: "parameter_state", "library/x"."""
    folder = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent / "repros"
    paths = sorted(folder.rglob("*.yaml"))
    return {_shipped_name(path.relative_to(folder).as_posix()): path for path in paths}


def _shipped_name(written: str) -> str:
    return written.removeprefix("./").removeprefix("repros/").removesuffix(".yaml").removesuffix("/repro")


def find_shipped(written: str) -> Path | None:
    shipped, name = shipped_repros(), _shipped_name(written)
    namesakes = [path for key, path in shipped.items() if key.rpartition("/")[2] == name]
    return shipped.get(name) or (namesakes[0] if len(namesakes) == 1 else None)


def find_repro(source: str | Path) -> Path:
    """The absolute path of the YAML file or script that `source` names."""
    path = anchored(str(source), Path.cwd())
    if exists(path) and not path.is_dir():
        return path
    if found := repro_in(path) or find_shipped(str(source)):
        return found
    if exists(path):
        raise UsageError(f"The folder {path} holds no repro.yaml. Name a file, or write one with `bisect init`.")
    shipped = list(shipped_repros())
    hint = suggestion(path, _shipped_name(str(source)), shipped)
    names = f", or a shipped repro: {', '.join(shipped)}" if shipped else ""
    raise UsageError(f"{source}: no such file.{hint} Name a YAML file or a Python script{names}.")


def repro_in(folder: Path) -> Path | None:
    return next((path for suffix in YAML_SUFFIXES if exists(path := folder / f"repro{suffix}")), None)


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this is also false for a name that is too long or out of reach."""
    return os.path.exists(path)  # noqa: PTH110


def anchored(written: str, base: Path) -> Path:
    """An absolute path. Backslashes count as slashes, unless a file really has them in its name."""
    if not exists(base / written):
        written = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (Path's raises for an unknown user)
    path = base / written
    # A link keeps its own name, but ".." means what it means to the system.
    return Path(os.path.realpath(path)) if path.name == ".." else Path(os.path.realpath(path.parent)) / path.name


def expand(written: str, base: Path) -> list[Path]:
    """The existing paths that a name or a glob stands for. A real name wins, brackets and all."""
    path = anchored(written, base)
    if exists(path):
        return [path]
    pattern = str(path) if written.startswith("~") else written.replace("\\", "/")
    return sorted(anchored(match, base) for match in glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207


def suggestion(path: Path, name: str = "", other_names: list[str] | None = None) -> str:
    """A sentence that offers the nearest name in the folder of a missing file, or nothing."""
    try:
        neighbours = [entry.name for entry in path.parent.iterdir() if entry.name != path.name]
    except OSError:
        neighbours = []
    close = difflib.get_close_matches(path.name, neighbours, n=1, cutoff=0.7)
    close = close or difflib.get_close_matches(name, other_names or [], n=1, cutoff=0.7)
    return f" Did you mean {quoted(close[0])}?" if close else ""
