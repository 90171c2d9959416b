"""From what a run left behind to its observation. Pure."""

import socket
from collections.abc import Sequence

from bisector.failure import diagnose_run
from bisector.failure.run import named_stacks
from bisector.model.failure import MachineFault
from bisector.model.observation import Observation, RunOutput
from bisector.runner.launch import Finished
from bisector.runner.request import RunRequest
from bisector.runner.warmup import NotReadyError

_NO_GPU = MachineFault(
    id="gpu_check",
    advice="A tiny job failed on the GPUs inside the sandbox. Check nvidia-smi and the engine's GPU support, or "
    "choose another --variant. NCCL's settings go under `env`.",
)
_WANTS_CUDA = MachineFault(
    id="wants_cuda",
    advice="The repro asks for CUDA itself, and this run had no GPU. Run it on a machine with one, without --device "
    'cpu; or have it use os.environ["REPRO_DEVICE"] in place of "cuda".',
)


def observe_stages(request: RunRequest, version: str, stages: Sequence[Finished]) -> Observation:
    """`stages` ends with the first that did not pass."""
    diagnosis = diagnose_run(stages[-1].output)
    numbered = len(request.repro.stages) > 1
    logs: dict[str, str] = {}
    metrics: dict[str, float] = {}
    for number, stage in enumerate(stages, 1):
        logs |= _logs(stage.output, f"stage{number}-" if numbered else "")
        metrics |= stage.metrics
    if numbered:  # a pinned stage does the same work whatever is under test
        tested = [stage for index, stage in enumerate(stages) if index not in request.pinned]
        metrics["seconds"] = sum(stage.metrics["seconds"] for stage in tested)
        metrics["peak_rss_mb"] = max((stage.metrics["peak_rss_mb"] for stage in tested), default=0.0)
    detail = diagnosis.untestable
    if diagnosis.failures and all(index in request.pinned for index in range(len(stages))):
        detail = f"stage {len(stages)}, pinned to another build, fails first: {diagnosis.failures[0].headline}"
    unproven = _why_not_the_candidate(request, stages)
    detail = unproven or detail
    fault = diagnosis.fault and diagnosis.fault.id
    wants_cuda = request.device == "cpu" and fault in ("cpu_wheel", "driver", "too_few_gpus")
    return Observation(
        version=version,
        outcome="unusable" if detail else "failed" if diagnosis.failures else "passed",
        failures=() if detail else diagnosis.failures,
        detail=detail,
        suspicion=_WANTS_CUDA if wants_cuda else diagnosis.fault,
        seconds=sum(stage.seconds for stage in stages),
        metrics=metrics,
        lasting=unproven is None,
        overran=any(stage.seconds > request.repro.timeout for stage in stages) and bool(request.terms.time_limit),
        logs=logs,
        other_modules=tuple(sorted({module for stage in stages for module in stage.other_modules})),
        modules=tuple(sorted({module for stage in stages for module in stage.modules})),
    )


def observe_not_ready(version: str, error: NotReadyError, *, on_gpus: bool = False) -> Observation:
    diagnosis = diagnose_run(error.output)
    reason = diagnosis.failures[0].headline if diagnosis.failures else diagnosis.untestable
    return Observation(
        version=version,
        outcome="unusable",
        # `expect` may name an import error, but not the trouble of a setup or of this machine's GPUs.
        failures=diagnosis.failures if error.lasting else (),
        detail=f"{error}: {reason}",
        suspicion=diagnosis.fault or (_NO_GPU if on_gpus else None),
        lasting=error.lasting,
        host=socket.gethostname(),
        logs={"preparation": error.output.main_log},
    )


def has_passed(stage: Finished) -> bool:
    return stage.output.exit_code == 0 and diagnose_run(stage.output).untestable is None


def _why_not_the_candidate(request: RunRequest, stages: Sequence[Finished]) -> str | None:
    """Rule 9: a run counts only if its receipt shows that the build, with its patch, was what ran."""
    origins = [origin for index, stage in enumerate(stages) if index not in request.pinned for origin in stage.origins]
    for name, file in origins:
        if file and not file.startswith("/venv/"):
            return f"the repro imports {name} from {file}, and not from the build; take that folder off its path"
    if any(stage.is_split for stage in stages) and has_passed(stages[-1]):
        return "each node ran by itself, so several were not tested; take --standalone and --nnodes off the command"
    if dict(origins).keys() & set(request.lock.modules):
        return None
    if request.patch:
        return "no process was seen to import the changed files"
    # Of two environments, any package may stand in as the build.
    # A project's command, such as `tox`, may start an environment of its own.
    must_import = request.lock.package != "torch" or request.repro.project
    if must_import and not request.repro.environments and has_passed(stages[-1]):
        return f"the repro never imports {request.lock.modules[0]}, so it says nothing of this build"
    return None


def _logs(output: RunOutput, prefix: str) -> dict[str, str]:
    def name(what: str, host: str | None) -> str:
        return f"{prefix}{what}-{host}" if host else prefix + what

    ranks = {name(f"rank{rank}", output.host_of(rank)): text for rank, text in output.rank_logs.items()}
    stacks = "\n".join(f"{process}:\n{stack}" for process, stack in named_stacks(output).items())
    by_host = {node.host: node.main_log for node in output.nodes} or {"": output.main_log}
    main = {name("launcher" if ranks else "output", host): text for host, text in by_host.items()}
    return ranks | main | ({prefix + "stacks": stacks} if stacks else {})
