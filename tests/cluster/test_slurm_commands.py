import math

import pytest

from bisector.model.errors import UsageError
from bisector.model.slurm import SlurmOptions, parse_slurm_time, parse_srun_option
from bisector.runner.runtimes import SandboxLostError
from bisector.runner.slurm.commands import Needs, Partition, Slurm, read_partition, why_no_answer

SINFO = """\
debug* 15:00 (null)
a100 2-00:00:00 gpu:a100:8(S:0-1),shard:64
a100 2-00:00:00 gpu:4
mig infinite gpu:1g.5gb:7
"""
ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_JOB_CPUS_PER_NODE": "16(x2),4", "SLURM_GPUS_PER_NODE": "8"}


@pytest.mark.parametrize(
    ("wanted", "found"),
    [(None, ("debug", 0, 15)), ("a100", ("a100", 8, 2880)), ("mig", ("mig", 7, math.inf))],
)
def test_a_partition_has_its_gpus_and_its_longest_job(wanted, found):
    assert read_partition(SINFO, wanted) == Partition(*found)


def test_an_unknown_partition_lists_the_others():
    with pytest.raises(UsageError, match=r"no partition 'h100'.* one of: debug, a100, mig\."):
        read_partition(SINFO, "h100")


def test_a_job_asks_for_no_more_time_than_the_partition_gives_and_keeps_both_exclusions():
    slurm = Slurm(SlurmOptions(account="lab", more=("--exclude=n9",)), {})
    argv = slurm.srun("name", Needs(2, 8, 4, 1200, excluded=frozenset(["n3"])), Partition("debug", 8, 15))
    assert {"--time=15", "--account=lab", "--nodes=2", "--cpus-per-task=8", "--gres=gpu:4"} <= set(argv)
    assert [word for word in argv if word.startswith("--exclude")][-1] == "--exclude=n9,n3"


@pytest.mark.parametrize(("step", "overlaps"), [({}, False), ({"SLURM_STEP_ID": "0"}, True)])
def test_a_step_fits_its_allocation(step, overlaps):
    slurm = Slurm(SlurmOptions(), ALLOCATION | step)
    argv = slurm.srun("name", Needs(cpus=8), Partition("a100", 8, 60))
    assert {"--exact", "--cpus-per-task=4", "--gres=none"} <= set(argv)
    assert ("--overlap" in argv, "SLURM_GPUS_PER_NODE" in slurm.variables) == (overlaps, False)


@pytest.mark.parametrize(
    ("printed", "has_started", "is_retried", "remedy"),
    [
        ("srun: error: Node failure on n2", False, True, "again"),
        ("", True, True, "again"),
        ("*** STEP 4.0 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***", True, False, "--slurm-time"),
        ("slurmstepd: error: execve(): /tmp/v/python: No such file or directory", False, False, "--home"),
        ("srun: error: Unable to allocate resources: Invalid account", False, False, "--slurm-account"),
    ],
)
def test_only_a_loss_is_tried_again(printed, has_started, is_retried, remedy):
    error = why_no_answer(printed, has_started=has_started)
    assert (isinstance(error, SandboxLostError), remedy in str(error)) == (is_retried, True)


def test_times_and_options_as_people_write_them():
    assert list(map(parse_slurm_time, ["30", "1-00:30:00", "2h", "90s"])) == ["30", "1-00:30:00", "120", "2"]
    assert parse_srun_option("--comment=two words") == "--comment=two words"
    for text in ("qos=high", "--qos high"):
        with pytest.raises(ValueError, match="--slurm-option=--qos=high"):
            parse_srun_option(text)
