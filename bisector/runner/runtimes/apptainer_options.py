"""A job's confinement, in Apptainer's terms. Pure."""

from collections.abc import Mapping
from pathlib import Path

from bisector.runner.runtimes import Confinement

# Nothing of the host's, whatever the site's configuration mounts by default; and no value is read by a shell.
CONTAINED = ("--containall", "--no-home", "--no-mount", "hostfs,cwd", "--no-eval", "--pwd", "/")
# torchrun and gloo look the host's name up, and only this one resolves.
NO_NETWORK = ("--net", "--network", "none", "--hostname", "localhost")
_GPU_FLAGS = {"nvidia": "--nv", "amd": "--rocm"}
# What Apptainer itself needs. APPTAINER_BIND and its like, which sites set for everyone, would open the container.
_OWN_VARIABLES = (
    *("PATH", "HOME", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("APPTAINER_CONFIGDIR", "APPTAINER_TMPDIR"),
)


def folder_options(confinement: Confinement) -> list[str]:
    # Apptainer mounts in the order given, and a folder would hide those that lie in it.
    binds = sorted(confinement.binds, key=lambda bind: len(Path(bind[1]).parts))
    return [f"--mount={_mount(*bind)}" for bind in binds]


def gpu_options(confinement: Confinement) -> list[str]:
    gpus = confinement.gpus
    return [_GPU_FLAGS[gpus.vendor]] if gpus.gpus and gpus.vendor else []


def memory_options(limit: int) -> tuple[str, ...]:
    return ("--memory", str(limit), "--memory-swap", str(limit))


def variables(host: Mapping[str, str], inside: Mapping[str, str]) -> dict[str, str]:
    """For the apptainer program. Secrets go this way, because every user can read a command line."""
    own = {name: host[name] for name in _OWN_VARIABLES if name in host}
    return own | {f"APPTAINERENV_{name}": value for name, value in inside.items()}


def _mount(source: Path, target: str, read_only: bool) -> str:
    """One row of CSV, so that a path may hold commas, colons and quotes."""
    cells = ["type=bind", f"source={source}", f"destination={target}", *["ro"] * read_only]
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells)
