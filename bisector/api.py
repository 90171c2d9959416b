"""The command `bisect run`, for Python programs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisector import flow
from bisector.model.errors import UsageError
from bisector.model.events import Listener, ignore
from bisector.model.result import Level, Result
from bisector.model.settings import load_settings
from bisector.model.slurm import SlurmOptions, parse_slurm_time, parse_srun_option
from bisector.model.units import parse_duration
from bisector.oracle import Confirmation
from bisector.repro import load_repro, parse_build_spec
from bisector.runner.resources import open_resources


def run(
    repro: str | Path,
    *,
    good: str | Path | None = None,
    bad: str | Path | None = None,
    nproc: int | None = None,
    launcher: str | None = None,
    expect: str | Sequence[str] | None = None,
    device: str | None = None,
    variant: str | None = None,
    python: str | None = None,
    timeout: str | float | None = None,
    flaky: bool | None = None,
    depth: Level = "commit",
    confirm: int | None = None,
    budget: str | float | None = None,
    skip: Sequence[str] = (),
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    fresh: bool = False,
    home: str | Path | None = None,
    nightly_index: str | Path | None = None,
    release_index: str | Path | None = None,
    pytorch_repo: str | Path | None = None,
    runtime: str | None = None,
    image: str | None = None,
    cache_size: str | None = None,
    on_event: Listener = ignore,
    package: str | None = None,
    torch: str | None = None,
    repository: str | Path | None = None,
    build: bool | str | None = None,
    compare: str | Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    nnodes: int | None = None,
    slurm: bool = False,
    slurm_partition: str | None = None,
    slurm_account: str | None = None,
    slurm_time: str | None = None,
    slurm_options: Sequence[str] = (),
    cause_first: bool | None = None,
) -> Result:
    """Bisect a repro. The arguments mean what the flags of the same names mean.

    Raises `UsageError` for a wrong call or file. Trouble with the machine gives a result whose status is
    "environment". Prints nothing: `on_event` gets the progress, from any thread.
    """
    texts = [expect] if isinstance(expect, str) else expect
    what = {"good": good and str(good), "bad": bad and str(bad), "expect": texts, "flaky": flaky, "timeout": timeout}
    how = {"nproc": nproc, "launcher": launcher, "device": device, "variant": variant, "python": python}
    how |= {"nnodes": nnodes}
    which = {"package": package, "torch": torch, "repository": repository and str(repository), "build": build}
    loaded = load_repro(repro, what | how | which | {"compare": compare, "rtol": rtol, "atol": atol})
    if depth not in ("release", "nightly", "commit") or (confirm or 0) < 0 or (jobs is not None and jobs < 1):
        raise UsageError("depth is release, nightly or commit; confirm is 0 or more; jobs is 1 or more.")
    try:
        options = flow.Options(
            depth=depth,
            confirmation=Confirmation.of(confirm),
            budget=None if budget is None else parse_duration(str(budget)),
            skip=tuple(map(parse_build_spec, [skip] if isinstance(skip, str) else skip)),
            fresh=fresh,
            out=Path(out).resolve() if out else None,
            cause_first=cause_first,
        )
        more = tuple(map(parse_srun_option, [slurm_options] if isinstance(slurm_options, str) else slurm_options))
        asked = SlurmOptions(slurm_partition, slurm_account, slurm_time and parse_slurm_time(slurm_time), more)
    except ValueError as error:
        raise UsageError(str(error)) from None
    settings = load_settings(
        home=home,
        nightly_index=nightly_index,
        release_index=release_index,
        pytorch_repo=pytorch_repo,
        runtime=runtime,
        image=image,
        cache_size=cache_size,
    )
    if slurm or asked != SlurmOptions():
        settings = replace(settings, slurm=asked)
    return flow.run(loaded, options, open_resources(settings, on_event, jobs=jobs, ray=ray), settings, on_event)[0]
