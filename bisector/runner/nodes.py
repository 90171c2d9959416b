"""Launch one stage on all its nodes, and make one account of theirs."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence
from itertools import chain

from bisector.envs.workspace import Workspace
from bisector.failure import diagnose_run
from bisector.failure.reading import Role, role_of
from bisector.model.cancel import Cancel
from bisector.model.observation import NodeOutput, RunOutput
from bisector.repro import Stage
from bisector.runner.launch import Finished, Job, Launcher
from bisector.runner.rendezvous import MARKS, Peers, Rendezvous, free_port

JobMaker = Callable[[Rendezvous], Job]


def launch_here(launcher: Launcher, workspace: Workspace, stage: Stage, job_for: JobMaker, cancel: Cancel) -> Finished:
    """An agent for each node, all in one sandbox, which then needs no network."""
    port = free_port()
    if stage.nnodes == 1:
        return launcher.run(job_for(Rendezvous(port)), cancel)
    nodes = range(stage.nnodes)
    with workspace.folder() as marks:
        jobs = [job_for(Rendezvous(port, node=node, nnodes=stage.nnodes, marks=marks)) for node in nodes]
        return merge([f"node{node}" for node in nodes], launcher.run_together(jobs, cancel), stage.nproc)


def launch_with(
    launcher: Launcher, peers: Peers, number: int, stage: Stage, job_for: JobMaker, cancel: Cancel
) -> Finished:
    """Every machine of the run calls this, and all get the same answer. Those that the stage does not need wait."""
    address, port = peers.gather(f"address{number}", (peers.address, free_port()), cancel)[0]
    rendezvous = Rendezvous(port)
    if stage.nnodes > 1:
        marks = peers.folder / MARKS / str(number)
        marks.mkdir(parents=True, exist_ok=True)
        rendezvous = Rendezvous(port, address, peers.node, stage.nnodes, marks, spans_machines=True)
    own = launcher.run(job_for(rendezvous), cancel) if peers.node < stage.nnodes else None
    parts = {host: part for host, part in peers.gather(f"stage{number}", (peers.host, own), cancel) if part}
    return merge(list(parts), list(parts.values()), stage.nproc)


def merge(hosts: Sequence[str], parts: Sequence[Finished], nproc: int) -> Finished:
    """Ranks get their global numbers, and the node that tells most of a failure decides how the stage ended. Pure."""
    if {part.group_rank for part in parts} == set(range(len(parts))):  # a command's own rendezvous picks the order
        hosts, parts = zip(
            *sorted(zip(hosts, parts, strict=True), key=lambda pair: pair[1].group_rank or 0), strict=True
        )
    size = max(nproc, *(part.local_ranks for part in parts))  # a command starts as many as it likes
    start = min(part.started_at for part in parts)
    nodes = []
    rank_logs: dict[int, str] = {}
    first_error_at: dict[int, float] = {}
    stacks: dict[str, str] = {}
    stdout: dict[str, str | None] = {}
    for number, (host, part) in enumerate(zip(hosts, parts, strict=True)):
        output, ranks = part.output, range(number * size, (number + 1) * size)
        nodes.append(NodeOutput(host, ranks, output.main_log))
        rank_logs |= {ranks[local]: log for local, log in output.rank_logs.items()}
        first_error_at |= {ranks[local]: part.started_at - start + at for local, at in output.first_error_at.items()}
        names = {f"rank {local}": f"rank {rank}" for local, rank in enumerate(ranks)}
        stacks |= {names.get(name, f"{name} on {host}"): stack for name, stack in output.stacks.items()}
        streams = {str(local): str(rank) for local, rank in enumerate(ranks)}
        streams["main"] = f"node {number}" if number else "main"
        stdout |= {streams[name]: text for name, text in part.stdout.items() if name in streams}
    first = min(range(len(parts)), key=lambda node: _precedence(parts[node]))
    decisive = parts[first].output
    nodes.insert(0, nodes.pop(first))
    samples = {
        name: [each.metrics[name] for each in parts if name in each.metrics] for p in parts for name in p.metrics
    }
    largest = ("seconds", "peak_rss_mb")

    def union(field: str) -> tuple[str, ...]:
        return tuple(sorted(set(chain.from_iterable(getattr(part, field) for part in parts))))

    return dataclasses.replace(
        parts[0],
        output=RunOutput(
            decisive.exit_code,
            decisive.main_log,
            rank_logs,
            first_error_at,
            decisive.timed_out_after,
            stacks,
            tuple(nodes),
        ),
        seconds=max(part.seconds for part in parts),
        metrics={name: max(each) if name in largest else statistics.median(each) for name, each in samples.items()},
        modules=union("modules"),
        other_modules=union("other_modules"),
        origins=tuple(origin for part in parts for origin in part.origins),
        torch_versions=union("torch_versions"),
        trace=union("trace"),
        stdout=stdout,
        is_split=[part.group_rank for part in parts].count(0) > 1,
    )


def _precedence(part: Finished) -> tuple[float, ...]:
    """A node that failed by itself, one that hung, one that only lost a peer, and the rest. Then the earliest."""
    if part.output.timed_out_after is not None:
        return (1,)
    if part.was_stopped or part.output.exit_code == 0:
        return (3, not part.was_stopped)
    role = min(map(role_of, diagnose_run(part.output).failures), default=Role.CAUSE)
    return (0 if role < Role.LOST_PEER else 2, role, part.started_at + part.seconds)
