"""Put a repro's files where a run finds them."""

from collections.abc import Iterable
from pathlib import Path

from bisector.repro import Repro


def write_files(repro: Repro, names: Iterable[str], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(repro.files[name])
        if name in repro.executables:
            path.chmod(0o755)
    return folder
