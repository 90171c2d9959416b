import pytest

from bisector.failure import FAULTS, diagnose_run, find_fault
from bisector.model.observation import RunOutput
from tests.failure.logs import traceback

SAMPLES = {
    "shm": "unable to write to file </torch_1_2_0>: No space left on device (28)",
    "cpu_wheel": "Torch not compiled with CUDA enabled",
    "driver": "ImportError: libcuda.so.1: cannot open shared object file",
    "gpu_arch": "CUDA error: no kernel image is available for execution on the device",
    "gpu_runtime": 'could not select device driver "" with capabilities: [[gpu]]',
    "too_few_gpus": "CUDA error: invalid device ordinal",
    "gpu_busy": "CUDA-capable device(s) is/are busy or unavailable",
    "gpu_oom": "CUDA out of memory. Tried to allocate 2 GiB",
    "port": "errno: 98 - Address already in use",
    "numpy_abi": "Numpy is not available",
    "exec_stack": "libtorch_cpu.so: cannot enable executable stack as shared object requires",
    "missing_library": "libcudnn.so.9: cannot open shared object file",
    "oom": "DataLoader worker (pid 7) is killed by signal: Killed.",
    "disk_full": "[Errno 28] No space left on device",
    "limits": "[Errno 24] Too many open files",
    "engine": "Cannot connect to the Docker daemon",
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.id)
def test_every_fault_is_recognised(fault):
    assert find_fault(SAMPLES[fault.id]) == fault


def test_a_warning_or_a_source_line_is_no_suspicion():
    log = "UserWarning: _ARRAY_API not found\n" + traceback("ValueError: boom", code="check('CUDA out of memory')")
    assert diagnose_run(RunOutput(1, log)).fault is None


def test_a_warning_counts_where_it_explains_the_failure():
    warning = "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory\n"
    log = warning + traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly")
    assert diagnose_run(RunOutput(1, log)).fault.id == "shm"
    assert diagnose_run(RunOutput(-9, warning, timed_out_after=5)).fault.id == "shm"


def test_a_kill_suggests_memory_unless_it_was_ours():
    assert diagnose_run(RunOutput(137, "")).fault.id == "oom"
    assert diagnose_run(RunOutput(137, "", timed_out_after=5)).fault is None
