"""This machine's platform and GPUs."""

import itertools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class Platform:
    system: str  # "linux" or "darwin"
    arch: str  # "x86_64", "aarch64" or "arm64"
    version: tuple[int, int]  # of glibc or macOS


@dataclass(frozen=True)
class Gpu:
    id: str  # what CUDA_VISIBLE_DEVICES takes
    name: str
    capability: tuple[int, int] | None = None


@dataclass(frozen=True)
class Accelerators:
    vendor: Literal["nvidia", "amd"] | None = None
    gpus: tuple[Gpu, ...] = ()  # all of one model, so that any of them gives the same observation
    driver: str | None = None
    trouble: str | None = None  # why the GPUs that seem to be there cannot be seen

    @property
    def identity(self) -> str:
        return f"{self.gpus[0].name}, driver {self.driver}" if self.gpus else "no GPU"

    @property
    def variables(self) -> dict[str, str]:
        """Those that keep a process to these GPUs."""
        names = ["CUDA_VISIBLE_DEVICES", *["HIP_VISIBLE_DEVICES"] * (self.vendor == "amd")]
        return dict.fromkeys(names, ",".join(gpu.id for gpu in self.gpus))


def detect_accelerators(allowed: str | None = None) -> Accelerators:
    """The GPUs that this process may use, or those that `allowed` names. Of unlike ones, the largest group."""
    for_cuda = os.environ.get("CUDA_VISIBLE_DEVICES") if allowed is None else allowed
    for_hip = os.environ.get("HIP_VISIBLE_DEVICES", for_cuda) if allowed is None else allowed
    nvidia = Accelerators() if for_cuda is not None and for_cuda.strip() in ("", "-1") else _nvidia()
    found = nvidia if nvidia.gpus else _amd() or nvidia
    if not found.gpus:
        return found
    gpus = _visible(found.gpus, for_hip if found.vendor == "amd" else for_cuda)
    if not gpus:
        return Accelerators()
    names = [gpu.name for gpu in gpus]
    commonest = max(names, key=names.count)
    return Accelerators(found.vendor, tuple(gpu for gpu in gpus if gpu.name == commonest), found.driver)


def _visible(gpus: tuple[Gpu, ...], allowed: str | None) -> list[Gpu]:
    if allowed is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in (part.strip() for part in allowed.split(",")):
        if entry.startswith("MIG-"):
            chosen.append(Gpu(entry, f"{gpus[0].name} (MIG)", gpus[0].capability))
            continue
        named = [gpu for index, gpu in enumerate(gpus) if entry == str(index) or _is_uuid_of(entry, gpu)]
        if not named:
            break  # CUDA, too, ignores everything after an entry that it does not know
        chosen.append(named[0])
    return chosen


def _is_uuid_of(entry: str, gpu: Gpu) -> bool:
    return entry.startswith("GPU-") and gpu.id.startswith(entry)


def _nvidia() -> Accelerators:
    trouble = None
    # Drivers before 510 refuse the whole query if it names compute_cap.
    for fields in ("uuid,name,driver_version,compute_cap", "uuid,name,driver_version"):
        try:
            argv = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
            listing = subprocess.run(argv, capture_output=True, text=True, timeout=30, check=True).stdout
        except subprocess.CalledProcessError as error:
            said = " ".join(f"{error.stdout} {error.stderr}".split())[:300] or f"exit code {error.returncode}"
            trouble = None if "No devices were found" in said else f"nvidia-smi fails: {said}"
            continue
        except subprocess.TimeoutExpired:
            return Accelerators(trouble="nvidia-smi gives no answer in 30 s")
        except OSError:
            break
        rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines() if line.count(",") >= 2]
        if rows:
            return Accelerators("nvidia", tuple(Gpu(row[0], row[1], _capability(row[3:])) for row in rows), rows[0][2])
    return Accelerators(trouble=trouble)


def _capability(cells: list[str]) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d+)\.(\d+)", cells[0]) if cells else None
    return (int(match[1]), int(match[2])) if match else None


def _amd() -> Accelerators | None:
    """Those that ROCR_VISIBLE_DEVICES leaves, which are the ones that HIP's own variable counts."""
    by_name: dict[str, Gpu] = {}
    numbers = map(str, itertools.count())
    for node in sorted(AMD_NODES.glob("*/properties"), key=lambda path: int(path.parent.name)):
        try:
            facts = dict(re.findall(r"^(\w+) (\d+)$", node.read_text(), re.MULTILINE))
        except OSError:
            continue  # a GPU that belongs to another cgroup
        if int(facts.get("gfx_target_version", 0)):
            gpu = Gpu(next(numbers), f"AMD gfx {facts['gfx_target_version']}")
            by_name |= {gpu.id: gpu, f"GPU-{int(facts.get('unique_id', 0)):016x}": gpu}
    listed = os.environ.get("ROCR_VISIBLE_DEVICES")
    names = filter(str.isdigit, by_name) if listed is None else map(str.strip, listed.split(","))
    gpus = tuple(by_name[name] for name in itertools.takewhile(by_name.__contains__, names))
    return Accelerators("amd", gpus, os.uname().release) if gpus else None
