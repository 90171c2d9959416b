"""This machine's platform and GPUs, and which variants of PyTorch suit them."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_OLDEST_DRIVER = {9: 396, 10: 440, 11: 450, 12: 525, 13: 580}
# (compute capability, the first CUDA whose wheels have kernels for it), newest first.
_FIRST_CUDA = (((10, 0), (12, 8)), ((9, 0), (11, 8)), ((8, 0), (11, 0)))
# (CUDA, the oldest compute capability that its wheels still have kernels for), newest first.
_OLDEST_CAPABILITY = (((13, 0), (7, 5)), ((12, 8), (7, 0)), ((12, 0), (5, 0)))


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

    @property
    def identity(self) -> str:
        return f"{self.gpus[0].name}, driver {self.driver}" if self.gpus else "no GPU"

    def unsuitable(self, variant: str) -> str | None:
        """Why wheels of this variant cannot use these GPUs, or None if they can."""
        if variant.startswith("rocm"):
            return None if self.vendor == "amd" else f"{variant} needs an AMD GPU"
        cuda = cuda_version(variant)
        if cuda is None:
            return f"{variant} wheels have no CUDA" if variant in ("cpu", "xpu") else None
        if self.vendor != "nvidia":
            return f"{variant} needs an NVIDIA GPU"
        needed = _OLDEST_DRIVER.get(cuda[0], max(_OLDEST_DRIVER.values()))
        driver = re.match(r"\d+", self.driver or "")
        if driver and int(driver[0]) < needed:
            return f"{variant} needs driver {needed} or newer, and this one is {self.driver}"
        gpu = self.gpus[0]
        if gpu.capability and not _has_kernels(cuda, gpu.capability):
            return f"{variant} wheels have no kernels for {gpu.name}"
        return None


def cuda_version(variant: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"cu(\d+)(\d)", variant)
    return (int(match[1]), int(match[2])) if match else None


def _has_kernels(cuda: tuple[int, int], capability: tuple[int, int]) -> bool:
    too_new = any(capability >= first and cuda < needs for first, needs in _FIRST_CUDA)
    too_old = any(cuda >= since and capability < oldest for since, oldest in _OLDEST_CAPABILITY)
    return not (too_new or too_old)


def detect_accelerators() -> Accelerators:
    """The GPUs that this process may use. Of unlike ones, the largest group."""
    found = _nvidia() or _amd()
    if found is None:
        return Accelerators()
    gpus = _visible(found.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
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


def _nvidia() -> Accelerators | None:
    # Drivers before 510 refuse the whole query if it names compute_cap.
    for fields in ("uuid,name,driver_version,compute_cap", "uuid,name,driver_version"):
        try:
            argv = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
            listing = subprocess.run(argv, capture_output=True, text=True, timeout=30, check=True).stdout
        except subprocess.CalledProcessError:
            continue
        except (OSError, subprocess.TimeoutExpired):
            return None
        rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines() if line.count(",") >= 2]
        if rows:
            return Accelerators("nvidia", tuple(Gpu(row[0], row[1], _capability(row[3:])) for row in rows), rows[0][2])
    return None


def _capability(cells: list[str]) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d+)\.(\d+)", cells[0]) if cells else None
    return (int(match[1]), int(match[2])) if match else None


def _amd(nodes: Path = Path("/sys/class/kfd/kfd/topology/nodes")) -> Accelerators | None:
    targets = []
    for node in sorted(nodes.glob("*/properties"), key=lambda path: int(path.parent.name)):
        try:
            target = re.search(r"^gfx_target_version ([1-9]\d*)$", node.read_text(), re.MULTILINE)
        except OSError:
            continue  # a GPU that belongs to another cgroup
        if target:
            targets.append(target[1])
    gpus = tuple(Gpu(str(index), f"AMD gfx {target}") for index, target in enumerate(targets))
    return Accelerators("amd", gpus, os.uname().release) if gpus else None
