"""`bisect replay`: make the offline nightly history, and print the command that bisects it."""

import shlex
from pathlib import Path

import click

from bisector.cli.options import with_settings
from bisector.model.events import Event, Note
from bisector.model.settings import Settings
from bisector.replay.folder import ANSWER, INDEX, REPOSITORY, write_replay
from bisector.replay.plan import DEFAULT_NIGHTS, ReplayPlan
from bisector.replay.wheel import KNOWN_TO_FIT

_REPRO = "repros/local_state_dict.yaml"  # shipped, so it is found from any folder


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--wheel",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"The real wheel to make it of. By default torch {KNOWN_TO_FIT} is downloaded.",
)
@click.option("--nights", default=DEFAULT_NIGHTS, show_default=True, help="How many days, from 2023-01-11 on.")
@with_settings
def command(folder: Path, wheel: Path | None, nights: int, settings: Settings) -> int:
    """Make an offline nightly history with a known bug, and print the command that bisects it."""
    plan = ReplayPlan.of(nights)
    folder = folder.expanduser().absolute()
    write_replay(folder, plan, wheel, settings.release_index, _show)
    click.echo(
        f"This is a replay, not PyTorch's history. What was planted is in {folder / ANSWER}. To find it:", err=True
    )
    sources = ["--nightly-index", str(folder / INDEX), "--pytorch-repo", str(folder / REPOSITORY)]
    window = [] if nights == DEFAULT_NIGHTS else ["--bad", str(plan.days[-1])]
    click.echo(shlex.join(["bisect", "run", _REPRO, *sources, *window]))
    return 0


def _show(event: Event) -> None:
    if isinstance(event, Note):
        click.echo(event.text, err=True)
