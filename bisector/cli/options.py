"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from bisector.model.settings import NAMES, RUNTIMES, load_settings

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
        return function(settings=load_settings(**{name: options.pop(name) for name in NAMES}), **options)

    return stacked(*_MACHINE_OPTIONS)(wrapper)


def stacked(*options: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, option: option(inner), reversed(options), function)
