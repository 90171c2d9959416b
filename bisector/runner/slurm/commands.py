"""What is said to Slurm's commands, and what their answers mean."""

import math
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.model.slurm import SlurmOptions
from bisector.runner.runtimes import SandboxLostError

# They describe the job or step that we run in, and srun would take them as wishes for ours.
_INHERITED = ("SLURM_CPU_BIND", "SLURM_GPUS", "SLURM_TRES_PER_TASK", "SLURM_CPUS_PER_", "SLURM_NTASKS", "SLURM_NPROCS")
_USABLE = re.compile(r"(idle|allocated|mixed|completing|planned)[~#+-]?")
_LOSS = re.compile(r"CANCELLED|PREEMPT|node fail|revoked|aborted|timed out|unable to contact|launch.* failed", re.I)
_NEVER_STARTS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid(Account|QOS)|\w+NotAllowed|\w+PerJob(Limit)?"
)
_LAST_INTERNAL_STEP = 0xFFFFFFF0  # the batch script and salloc's shell have numbers above this


@dataclass(frozen=True)
class Needs:
    """What one job asks for."""

    nodes: int = 1
    cpus: int = 1  # on each node
    gpus: int | None = 0  # on each node; None takes those that the allocation has
    seconds: float = 600.0
    hosts: tuple[str, ...] = ()
    excluded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Partition:
    """The nodes that are open to us: a partition's, or an allocation's."""

    name: str
    gpus: int  # the most that one node has
    minutes: float  # the longest job


class Slurm:
    def __init__(self, options: SlurmOptions, variables: Mapping[str, str]) -> None:
        self.options = options
        self.allocation = variables.get("SLURM_JOB_ID")
        self.allocated_nodes = int(variables.get("SLURM_JOB_NUM_NODES", 1))
        self.variables = {name: value for name, value in variables.items() if not name.startswith(_INHERITED)}

    def partition(self) -> Partition:
        if not shutil.which("srun"):
            raise UsageError("--slurm needs Slurm's commands, and `srun` is not on PATH. Run this on a login node.")
        if self.allocation:
            listing = self._ask("sinfo", "-h", "-o", "%P %l %G", "-n", self.variables.get("SLURM_JOB_NODELIST", ""))
            return read_partition(listing, self.variables.get("SLURM_JOB_PARTITION"))
        wanted = self.options.partition or self.variables.get("SLURM_PARTITION")
        return read_partition(self._ask("sinfo", "-h", "-o", "%P %l %G"), wanted)

    def can_use(self, hosts: Collection[str], partition: Partition) -> bool:
        """Whether all are up and open to us. A stored run may name any machine."""
        among = self.variables.get("SLURM_JOB_NODELIST") if self.allocation else ",".join(hosts)
        listing = self._ask("sinfo", "-h", "-N", "-o", "%N %T", "-p", partition.name, "-n", among or "")
        states = (line.split() for line in listing.splitlines())
        return set(hosts) <= {name for name, state in states if _USABLE.fullmatch(state)}

    def why_waiting(self, name: str) -> str:
        """Raises if the job can never start."""
        if self.allocation:
            return "other steps hold the allocation's CPUs, memory or GPUs"
        reason = self._ask("squeue", "-h", "--me", "-t", "pending", "-o", "%r", "-n", name).strip()
        if _NEVER_STARTS.fullmatch(reason):
            raise MachineError(
                f"Slurm can never start the run ({reason}). Check `nnodes`, `nproc` and `gpus` against the partition's "
                "limits, or change --slurm-partition, --slurm-account or --slurm-time."
            )
        return reason

    def cancel(self, name: str) -> None:
        self._ask("scancel", "--quiet", "--me", "--name", name)

    def srun(self, name: str, needs: Needs, partition: Partition) -> list[str]:
        """Up to the program. Of two options the later one holds, so the user's come after our defaults."""
        options, cpus, time = self.options, needs.cpus, self.options.time
        if self.allocation:
            sizes = re.findall(r"(?:^|,)(\d+)", self.variables.get("SLURM_JOB_CPUS_PER_NODE", ""))
            cpus = min([cpus, *map(int, sizes)])  # ranks can share CPUs
            # A shell from `srun --pty` is a step that holds all there is.
            is_in_step = int(self.variables.get("SLURM_STEP_ID", _LAST_INTERNAL_STEP)) < _LAST_INTERNAL_STEP
            place = ["--exact", *["--overlap"] * is_in_step, *["--gres=none"] * (needs.gpus == 0 < partition.gpus)]
        else:
            place = [f"--partition={partition.name}", *[f"--account={options.account}"] * bool(options.account)]
            time = time or self.variables.get("SLURM_TIMELIMIT")
            time = time or str(math.ceil(min(needs.seconds / 60, partition.minutes)))
        unwanted = [each.partition("=")[2] for each in options.more if each.startswith("--exclude=")]
        return [
            "srun",
            *place,
            f"--cpus-per-task={cpus}",
            *[f"--gres=gpu:{needs.gpus}"] * bool(needs.gpus),
            *[f"--time={time}"] * bool(time),
            *options.more,
            *[f"--nodelist={','.join(needs.hosts)}"] * bool(needs.hosts),
            *[f"--exclude={','.join([*unwanted, *sorted(needs.excluded)])}"] * bool(needs.excluded),
            f"--job-name={name}",
            f"--nodes={needs.nodes}",
            f"--ntasks={needs.nodes}",
            "--ntasks-per-node=1",
            "--kill-on-bad-exit=1",
            "--wait=0",
            "--export=ALL",
            "--mpi=none",
        ]

    def _ask(self, *argv: str) -> str:
        done = subprocess.run(argv, env=self.variables, capture_output=True, text=True, process_group=0, check=False)
        if done.returncode:
            raise UnreachableError(
                f"Slurm gives no answer to `{argv[0]}` ({_words(done.stderr)}). Run the command again when `sinfo` "
                "works: finished runs are kept."
            )
        return done.stdout


def read_partition(listing: str, wanted: str | None) -> Partition:
    """From sinfo's lines of name, time limit and resources. The default's name ends in a star."""
    rows = [row for line in listing.splitlines() if len(row := line.split()) == 3]
    names = dict.fromkeys(name.rstrip("*") for name, _, _ in rows)
    wanted = wanted or next((name[:-1] for name, _, _ in rows if name.endswith("*")), None)
    if wanted is None or not set(wanted.split(",")) <= names.keys():
        lack = f"no partition {wanted!r}" if wanted else "no default partition"
        raise UsageError(f"Slurm has {lack}. Set --slurm-partition to one of: {', '.join(names)}.")
    rows = [row for row in rows if row[0].rstrip("*") in wanted.split(",")]
    gpus = [int(count) for _, _, listed in rows for count in re.findall(r"\bgpu(?::[^:(,]+)?:(\d+)(?![\w.])", listed)]
    return Partition(wanted, max(gpus, default=0), min(_minutes(limit) for _, limit, _ in rows))


def why_no_answer(printed: str, *, has_started: bool) -> MachineError:
    """From what srun printed. Only a SandboxLostError is worth another try."""
    if "DUE TO TIME LIMIT" in printed:
        return MachineError(
            "Slurm ended a run at its time limit, so it counts for nothing. Raise --slurm-time or the allocation's "
            "time, or lower the repro's `timeout`. Finished runs are kept."
        )
    if re.search(r"execve\(\)|couldn't chdir|No module named", printed):
        return MachineError(
            f"The nodes do not see this machine's files ({_words(printed)}). Put the home (--home), and the Python "
            "that runs bisect, on a file system that they share."
        )
    if has_started or _LOSS.search(printed):
        return SandboxLostError(f"Slurm lost the run ({_words(printed)}). Run the command again to go on from here.")
    return MachineError(
        f"Slurm does not take the run ({_words(printed)}). Check --slurm-partition, --slurm-account, --slurm-time "
        "and --slurm-option, and that the nodes have room for `nnodes`, `nproc` and `gpus`."
    )


def _minutes(limit: str) -> float:
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    return int(found[1] or 0) * 1440 + int(found[2] or 0) * 60 + int(found[3]) if found else math.inf


def _words(printed: str) -> str:
    lines = [line for line in printed.splitlines() if not re.search("queued and waiting|has been allocated", line)]
    return " ".join(" ".join(dict.fromkeys(lines)).split())[-400:] or "it gives no reason"
