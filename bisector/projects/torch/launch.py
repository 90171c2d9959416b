"""How an installed torch is started, and how it shows which build it is."""

from pathlib import Path

from bisector.index.names import parse_name
from bisector.model.errors import UnusableBuildError


def torchrun_arguments(site_packages: Path, nproc: int, address: str, port: int, nnodes: int, node: int) -> list[str]:
    """For the interpreter, up to the script's name."""
    source = site_packages / "torch/distributed/run.py"
    if not source.exists():
        raise UnusableBuildError("it has no torchrun, which came with torch 1.9; set `launcher: python`")
    # Underscores work in every version. A fixed address, because --standalone hangs without name lookup.
    flags = [f"--nproc_per_node={nproc}", f"--master_addr={address}", f"--master_port={port}"]
    flags += [f"--nnodes={nnodes}", f"--node_rank={node}"] if nnodes > 1 else []
    text = source.read_text(errors="replace")
    # Old launchers restart failed workers, look at them only every 5 s, and pass the rank as an argument.
    wanted = {
        "max_restarts": "--max_restarts=0",
        "monitor_interval": "--monitor_interval=0.1",
        '"--use_env"': "--use_env",
    }
    return ["-m", "torch.distributed.run", *flags, *(flag for mention, flag in wanted.items() if mention in text)]


def is_version_of(wheel_name: str, imported: str) -> bool:
    """Whether `torch.__version__` is what this wheel should give."""
    name = parse_name(wheel_name)
    public, _, local = imported.partition("+")
    # The package index's wheels have no local tag in their names, but torch reports one.
    return name is not None and public == name.public and not (local and name.local and local.lower() != name.local)
