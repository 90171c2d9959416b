"""bisect runs"""

from pathlib import Path

import click

from bisector.cli.options import json_option, with_settings
from bisector.cli.output import print_json, print_sections, print_text
from bisector.model.result import Result
from bisector.model.settings import Settings
from bisector.report.document import LabelledRows, Section, line
from bisector.report.outline import repro_name
from bisector.store import Database, Runs

_SHOWN = 20


@click.command("runs")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help=f"How many; {_SHOWN}, or all with --json.")
@json_option
@with_settings
def command(limit: int | None, as_json: bool, settings: Settings) -> None:
    """List past runs, the latest first. `bisect report ID` prints one."""
    with Database(settings.database) as database:
        ids = Runs(database).ids()
        runs = [Runs(database).get(run_id) for run_id in ids[: limit or (None if as_json else _SHOWN)]]
    if as_json:
        print_json({"runs": [_data(result, folder) for result, folder in runs]})
    elif runs:
        rows = [(result.id, line(f"{repro_name(result)}: {result.message}")) for result, _ in runs]
        print_sections([Section("", [LabelledRows(rows)])])
        if len(ids) > len(runs):
            print_text(f"... and {len(ids) - len(runs)} older. --limit {len(ids)} lists them all.")
    else:
        print_text("No run is stored under this home. Make one with `bisect run REPRO`, or check --home.")


def _data(result: Result, folder: Path) -> dict[str, object]:
    fields = result.model_dump(mode="json", include={"id", "message", "status", "started", "package", "direction"})
    return {**fields, "repro": repro_name(result), "folder": str(folder)}
