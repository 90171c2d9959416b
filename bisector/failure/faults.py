"""The known ways in which a machine makes a run fail. A match is only a suspicion."""

import re
from collections.abc import Iterable, Sequence

from bisector.model.failure import Failure, MachineFault


def _row(name: str, pattern: str, advice: str, *, transient: bool = False) -> tuple[re.Pattern[str], MachineFault]:
    return re.compile(pattern), MachineFault(id=name, advice=advice, transient=transient)


# The first match wins, so the particular stands before the general: a full /dev/shm also says "No space left".
_TABLE = (
    _row(
        "shm",
        r"unable to (?:write to|resize|mmap|open shared memory object)[^\n]{0,40}</torch_|insufficient shared memory"
        r"|out of shared memory|unable to allocate shared memory|killed by signal: Bus error|^SIGBUS"
        r"|(?:shared memory segment|failed to extend) /dev/shm|posix_fallocate failed|No space left[^\n]{0,40}/dev/shm",
        "Shared memory (/dev/shm) is full, not the disk. Raise `shm_size` in the repro (`--shm-size` for your own "
        "`docker run`, whose default is 64 MB), or use fewer DataLoader workers or smaller batches.",
    ),
    _row(
        "cpu_wheel",
        r"Torch not compiled with CUDA enabled|doesn't have NCCL built in|not linked with support for cuda"
        r"|module 'torch\._C' has no attribute '_cuda_",
        "A CPU build of torch was asked for CUDA. Use a CUDA `variant` on a machine with GPUs, or make the script "
        "use REPRO_DEVICE and REPRO_BACKEND.",
    ),
    _row(
        "driver",
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient|Found no NVIDIA driver"
        r"|Driver/library version mismatch|unsupported display driver|forward compatibility was attempted"
        r"|libcuda\.so[.\d]*: cannot open",
        "The NVIDIA driver is missing or too old for this build. Update it, or choose an older `variant`: CUDA 11 "
        "needs driver 450, CUDA 12 needs 525 and CUDA 13 needs 580. If the run was meant for the CPU, the "
        'script names "cuda" itself: edit it, or use REPRO_DEVICE.',
    ),
    _row(
        "gpu_arch",
        r"no kernel image is available|is not compatible with the current PyTorch installation|hipErrorNoBinaryForGpu",
        "This build has no kernels for the GPU's architecture. Choose a `variant` that supports the GPU.",
    ),
    _row(
        "gpu_runtime",
        r"could not select device driver|nvidia-container-cli: |unresolvable CDI devices",
        "The container engine cannot pass GPUs on. Install the NVIDIA Container Toolkit and restart the engine, or "
        "use `--runtime local`.",
    ),
    _row(
        "too_few_gpus",
        r"invalid device ordinal|Duplicate GPU detected|Multiple Ranks are using the same GPU|No (?:CUDA|HIP) GPUs are"
        r"|no CUDA-capable device|only supported with GPUs, no GPUs found",
        "There are fewer GPUs than the run needs. Lower `nproc`, check CUDA_VISIBLE_DEVICES, or use `device: cpu`.",
    ),
    _row(
        "gpu_busy",
        r"busy or unavailable|uncorrectable ECC error|fallen off the bus",
        "A GPU is held by another process or is faulty. Check `nvidia-smi`, or pick another with CUDA_VISIBLE_DEVICES.",
        transient=True,
    ),
    _row(
        "gpu_oom",
        r"(?:CUDA|HIP)(?: error:)? out of memory|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED",
        "The GPU ran out of memory. Stop other work on it (see `nvidia-smi`), or make the repro smaller.",
        transient=True,
    ),
    _row(
        "port",
        r"[Aa]ddress already in use|EADDRINUSE",
        "A port is in use. Stop the process that holds it, or leave MASTER_PORT to the launcher.",
        transient=True,
    ),
    _row(
        "numpy_abi",
        r"compiled using NumPy 1\.x|_ARRAY_API not found|Numpy is not available|numpy\.dtype size changed"
        r"|multiarray failed to import|compiled against (?:API|ABI) version",
        "NumPy is missing or does not suit this build. torch before 2.3 needs `numpy<2`: add that to `requirements`.",
    ),
    _row(
        "exec_stack",
        r"cannot enable executable stack",
        "This build needs an executable stack, which glibc 2.41 and later refuse. Use an older image, such as one "
        "based on Debian 12 (bookworm).",
    ),
    _row(
        "missing_library",
        r"cannot open shared object file|version `(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found|Library not loaded: "
        r"|\.so[.\d*\[\]-]{0,12} not found in the system path",
        "A shared library is missing or too old. Install it on the machine, or name an `--image` that has it.",
    ),
    _row(
        "oom",
        r"^SIGKILL|killed by signal: Killed|^MemoryError|Cannot allocate memory|can't allocate memory|std::bad_alloc"
        r"|OOMKilled|oom[-_]kill|Out of memory: Kill",
        "The process was killed or refused memory, most likely because memory ran out. Raise `memory`, lower `nproc` "
        "or `--jobs`, or stop other work on the machine.",
        transient=True,
    ),
    _row(
        "disk_full",
        r"No space left on device|no space left on device|Disk quota exceeded|PytorchStreamWriter failed writing file",
        "The disk is full. Free some space, run `bisect cache prune`, or point --home at a larger disk.",
    ),
    _row(
        "limits",
        r"Too many open files|can't start new thread|Thread creation failed|pthread_create failed",
        "A limit on open files or threads was reached. Raise it (`ulimit -n`, `ulimit -u`), or use fewer workers.",
    ),
    _row(
        "engine",
        r"Cannot connect to the Docker daemon|Error while fetching server API version|error waiting for container"
        r"|failed to connect to the docker API",
        "The container engine does not answer. Start it, check DOCKER_HOST, or use `--runtime local`.",
        transient=True,
    ),
)

FAULTS: tuple[MachineFault, ...] = tuple(fault for _, fault in _TABLE)

# Failures that say too little themselves, and the faults that a line elsewhere in the log may then stand for.
_EXPLAINED_ELSEWHERE = (
    (re.compile(r"DataLoader (?:worker|timed out)|^timeout: "), ("shm",)),
    (re.compile(r"NCCL error|nccl\w+Error|ncclInvalidUsage"), ("shm", "too_few_gpus", "driver", "gpu_oom")),
    (re.compile(r"Could not infer dtype of numpy"), ("numpy_abi",)),
)


def find_fault(text: str) -> MachineFault | None:
    return next((fault for pattern, fault in _TABLE if pattern.search(text)), None)


def fault_behind(failures: Sequence[Failure], log: Iterable[str]) -> MachineFault | None:
    said = ["\n".join([f"{failure.type}: {failure.message}", *failure.related]) for failure in failures]
    if fault := next(filter(None, map(find_fault, said)), None):
        return fault
    possible = {name for vague, names in _EXPLAINED_ELSEWHERE if any(map(vague.search, said)) for name in names}
    text = "\n".join(log) if possible else ""
    return next((fault for pattern, fault in _TABLE if fault.id in possible and pattern.search(text)), None)
