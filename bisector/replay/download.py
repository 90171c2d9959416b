"""Get the real wheel that a replay is made of."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from bisector.index.indexes import PYTORCH_RELEASES
from bisector.model.errors import MachineError, UsageError
from bisector.model.events import Listener, Note
from bisector.replay.wheel import KNOWN_TO_FIT

USUAL_SIZE = 200 * 2**20
_MEND = f"Download the CPU wheel of torch {KNOWN_TO_FIT} yourself, and name it with --wheel."


def sources(release_index: str | None) -> dict[str, list[str]]:
    """Where to look, in order: each place's name, and the options that send pip there."""
    as_configured: dict[str, list[str]] = {"the package index that pip is set up to use": []}
    if release_index == "none":
        raise UsageError(f"The release index is `none`, so there is no wheel to make a replay of. {_MEND}")
    if release_index == "pypi":
        return as_configured
    if release_index and "://" not in release_index:
        return {release_index: ["--no-index", "--find-links", release_index]}
    cpu_builds = ["--index-url", f"{release_index or PYTORCH_RELEASES}/cpu", "--retries", "1", "--timeout", "15"]
    if release_index:
        return {"the release index": cpu_builds}
    # PyTorch's comes first: on Linux, the package index has only the CUDA build, several times the size.
    return {"PyTorch's index": cpu_builds, **as_configured}


def download_wheel(release_index: str | None, folder: Path, listen: Listener) -> Path:
    complaints = []
    for place, options in sources(release_index).items():
        listen(Note(f"Downloading torch {KNOWN_TO_FIT} from {place}."))
        wanted = ["--no-deps", "--only-binary", ":all:", "--dest", str(folder), f"torch=={KNOWN_TO_FIT}"]
        pip = subprocess.run(
            [*_pip(), "download", *options, *wanted], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if pip.returncode == 0:
            return next(folder.glob("torch-*.whl"))
        errors = [line for line in pip.stderr.splitlines() if line.lower().startswith("error")]
        complaints.append(f"{place} ({errors[-1] if errors else f'pip exited with {pip.returncode}'})")
    raise MachineError(f"torch {KNOWN_TO_FIT} could not be downloaded from {' or '.join(complaints)}. {_MEND}")


def _pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    # An environment made by uv has no pip, and uv has no download command.
    return [sys.executable, "-m", "uv", "tool", "run", "--python", sys.executable, "pip"]
