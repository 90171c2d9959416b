"""bisect doctor"""

import dataclasses

import click

from bisector.cli.options import json_option, parsed, where_to_run, with_settings
from bisector.cli.output import print_json, print_table
from bisector.doctor import check_machine, check_run
from bisector.model.build import BuildSpec
from bisector.model.errors import MachineError
from bisector.model.settings import Settings
from bisector.report import progress
from bisector.repro import parse_build_spec
from bisector.runner.home import Home
from bisector.runner.resources import open_resources


@click.command("doctor")
@click.option(
    "--run",
    "build",
    is_flag=False,
    flag_value="latest",
    metavar="[BUILD]",
    callback=parsed(parse_build_spec),
    help="End with a real run: install this torch, or the latest, and all-reduce over every GPU.",
)
@click.option("--nnodes", type=click.IntRange(1, 256), default=1, metavar="N", help="How many nodes that run has.")
@where_to_run
@json_option
@with_settings
def command(
    build: BuildSpec | None, nnodes: int, jobs: int | None, ray: str | None, as_json: bool, settings: Settings
) -> int:
    """Check the runtime, GPUs, disk, database and indexes. Exits 3 if no bisection could run."""
    if not build and (nnodes > 1 or jobs or ray or settings.slurm):
        raise click.UsageError("--nnodes, --jobs, --ray and --slurm go with --run.")
    with progress() as listener:
        with Home(settings, listener) as home:
            checks = check_machine(home)
        if build and all(check.state != "failed" for check in checks):
            with open_resources(settings, listener, jobs=jobs, ray=ray) as resources:
                checks.append(check_run(resources, build, nnodes))
    if as_json:
        print_json({"checks": [dataclasses.asdict(check) for check in checks]})
    else:
        print_table(("check", "state", "detail"), [(check.name, check.state, check.detail) for check in checks])
    return MachineError.exit_code if any(check.state == "failed" for check in checks) else 0
