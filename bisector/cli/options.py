"""Options that several commands share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from bisector.model.settings import NAMES, RUNTIMES, load_settings
from bisector.model.slurm import SlurmOptions, parse_slurm_time, parse_srun_option

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_MACHINE_OPTIONS = (
    click.option("--home", metavar="DIR", help="One folder for the cache and all state."),
    click.option("--nightly-index", metavar="URL|DIR|none", help="Where nightlies come from."),
    click.option("--release-index", metavar="URL|DIR|pypi|none", help="Where releases come from."),
    click.option("--pytorch-repo", metavar="URL|DIR|none", help="PyTorch's git repository."),
    click.option("--runtime", type=click.Choice(RUNTIMES), help="Where repros run."),
    click.option("--image", help="The containers' image; {python} stands for the Python version."),
    click.option("--cache-size", metavar="SIZE", help="The cache's limit, such as 40g."),
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def with_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the machine's options, and pass them on as one `settings` argument."""

    @functools.wraps(function)
    def wrapper(**options: Any) -> Any:
        settings = load_settings(**{name: options.pop(name) for name in NAMES})
        asked = {name: value for name in vars(SlurmOptions()) if (value := options.pop(f"slurm_{name}", None))}
        if options.pop("slurm", False) or asked:
            settings = dataclasses.replace(settings, slurm=SlurmOptions(**asked))
        return function(settings=settings, **options)

    return stacked(*_MACHINE_OPTIONS)(wrapper)


def stacked(*options: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, option: option(inner), reversed(options), function)


def parsed(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    """A callback that parses an option's text, or each of them if it may repeat."""

    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> object:
        try:
            return tuple(map(parse, value)) if isinstance(value, tuple) else value if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


run_settings = stacked(
    click.option("--package", metavar="NAME", help="Search this package's builds, not torch's."),
    click.option("--torch", metavar="BUILD|none", help="The torch that is held fixed meanwhile."),
    click.option("--nproc", metavar="N", help="How many ranks, on each node."),
    click.option("--nnodes", metavar="N", help="How many nodes, each with a torchrun of its own."),
    click.option("--launcher", metavar="torchrun|python", help="What starts the script."),
    click.option(
        "--expect",
        multiple=True,
        callback=lambda _, __, texts: list(texts) or None,
        help="Text of the failure sought. May repeat.",
    ),
    click.option(
        "--compare",
        multiple=True,
        metavar="stdout|FILE",
        callback=lambda _, __, names: list(names) or None,
        help="Fail when this differs from the good end's. May repeat.",
    ),
    click.option("--rtol", metavar="X", help="The relative difference that --compare allows."),
    click.option("--atol", metavar="X", help="The absolute difference that --compare allows."),
    click.option("--device", metavar="auto|cpu|cuda", help="What the repro runs on."),
    click.option("--variant", metavar="NAME", help="Which wheels: cpu, cu126, rocm6.4, ..."),
    click.option("--python", metavar="3.X", help="The interpreter's version."),
    click.option("--timeout", metavar="DURATION", help="The limit of one run."),
    click.option("--flaky/--no-flaky", default=None, help="The bug shows only on some runs."),
)

where_to_run = stacked(
    click.option("--jobs", "-j", type=click.IntRange(1, 256), metavar="N", help="Probe this many builds at once."),
    click.option("--ray", metavar="ADDRESS", help="Probe on this Ray cluster."),
    click.option("--slurm", is_flag=True, help="Send runs to Slurm: as jobs, or as steps inside an allocation."),
    click.option("--slurm-partition", metavar="NAME", help="The partition of those jobs."),
    click.option("--slurm-account", metavar="NAME", help="The account that they are charged to."),
    click.option("--slurm-time", metavar="DURATION", callback=parsed(parse_slurm_time), help="The limit of each."),
    click.option(
        "--slurm-option",
        "slurm_more",
        multiple=True,
        metavar="OPTION",
        callback=parsed(parse_srun_option),
        help="Another option of srun, such as --mem=64G. May repeat.",
    ),
)

fresh_option = click.option("--fresh", is_flag=True, help="Ignore stored observations.")
