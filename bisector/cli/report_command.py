"""bisect report"""

import click

from bisector.cli.options import json_option, with_settings
from bisector.cli.output import print_text
from bisector.model.settings import Settings
from bisector.report import FORMATS, print_result, render
from bisector.store import Database, Runs


@click.command("report")
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--format", "style", type=click.Choice(FORMATS), default="terminal", help="How to print it.")
@json_option
@with_settings
def command(run_id: str | None, style: str, as_json: bool, settings: Settings) -> None:
    """Print a finished run: the one whose id begins with ID, or the latest."""
    with Database(settings.database) as database:
        result, folder = Runs(database).load(run_id)
    if style == "terminal" and not as_json:
        print_result(result, folder)
    else:
        print_text(render(result, "json" if as_json else style, folder))
