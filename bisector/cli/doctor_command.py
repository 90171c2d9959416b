"""bisect doctor"""

import dataclasses

import click

from bisector.cli.options import json_option, with_settings
from bisector.cli.output import print_json, print_table
from bisector.doctor import check_machine
from bisector.model.errors import MachineError
from bisector.model.settings import Settings
from bisector.report import progress
from bisector.runner.home import Home


@click.command("doctor")
@json_option
@with_settings
def command(as_json: bool, settings: Settings) -> int:
    """Check the runtime, GPUs, disk, database and indexes. Exits 3 if no bisection could run."""
    with progress() as listener, Home(settings, listener) as home:
        checks = check_machine(home)
    if as_json:
        print_json({"checks": [dataclasses.asdict(check) for check in checks]})
    else:
        print_table(("check", "state", "detail"), [(check.name, check.state, check.detail) for check in checks])
    return MachineError.exit_code if any(check.state == "failed" for check in checks) else 0
