"""bisect status"""

import click

from bisector.cli.options import json_option, with_settings
from bisector.cli.output import print_json, print_sections
from bisector.model.settings import Settings
from bisector.repro import load_config
from bisector.service.nightly import read_status


@click.command("status")
@click.argument("source", metavar="CONFIG")
@json_option
@with_settings
def command(source: str, as_json: bool, settings: Settings) -> None:
    """Show what the nightly checks of CONFIG have found, and the newest nightly that is safe to pin. Nothing is run."""
    status = read_status(load_config(source), settings)
    if as_json:
        print_json(status.data())
    else:
        print_sections(status.sections())
