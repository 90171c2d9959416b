"""bisect nightly"""

from dataclasses import replace
from pathlib import Path

import click

from bisector.cli.options import json_option, where_to_run, with_settings
from bisector.cli.output import plain_writer, print_json, print_text
from bisector.model.settings import Settings
from bisector.report import progress
from bisector.repro import load_config
from bisector.service.nightly import check_nightly


@click.command("nightly")
@click.argument("source", metavar="CONFIG")
@where_to_run
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML to this file.")
@click.option("--dry-run", is_flag=True, help="Check, but print what would be posted instead of posting it.")
@json_option
@with_settings
def command(
    source: str, jobs: int | None, ray: str | None, junit: Path | None, dry_run: bool, as_json: bool, settings: Settings
) -> int:
    """Check every repro of CONFIG on the newest nightly, bisect what broke or was fixed, and post it."""
    config = load_config(source)
    config = replace(config, junit=junit or config.junit)
    with progress() as listener:
        result = check_nightly(config, settings, listener, jobs=jobs, ray=ray, dry_run=dry_run)
    try:
        if as_json:
            print_json(result.data())
        else:
            print_text(result.text(plain_writer()))
    except OSError:
        if result.exit_code != 1:  # no later check gives 1 for this regression
            raise
    return result.exit_code
