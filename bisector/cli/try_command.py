"""bisect try"""

import dataclasses
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from bisector.cli.options import fresh_option, json_option, run_settings, where_to_run, with_settings
from bisector.cli.output import print_json, print_table, print_text
from bisector.judge.judge import Judge
from bisector.judge.scan import Scanned, scan
from bisector.model.build import Subject
from bisector.model.errors import MachineError, UnusableBuildError, UsageError
from bisector.model.events import Listener
from bisector.model.settings import Settings
from bisector.model.units import format_duration
from bisector.report import progress
from bisector.repro import load_repro
from bisector.runner.local import LocalExecutor
from bisector.runner.pool import open_bench
from bisector.summary.by_hand import describe_repro
from bisector.summary.rows import probe_row, write_logs
from bisector.window.investigation import Investigation, Options, investigate
from bisector.window.selection import parse_selection, select


@click.command("try")
@click.argument("source", metavar="REPRO")
@click.argument("names", metavar="BUILD...", nargs=-1, required=True)
@run_settings
@click.option("--shell", is_flag=True, help="Open a shell in the build's sandbox instead.")
@where_to_run
@click.option("--out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), help="For the logs.")
@fresh_option
@json_option
@with_settings
def command(
    source: str,
    names: tuple[str, ...],
    shell: bool,
    jobs: int | None,
    ray: str | None,
    out: Path | None,
    fresh: bool,
    as_json: bool,
    settings: Settings,
    **overrides: Any,
) -> int:
    """Run REPRO on each BUILD: a version, a date, latest, or FROM..TO for every build in between."""
    repro = dataclasses.replace(load_repro(source, overrides), good=None)
    selections = [parse_selection(name) for name in names]
    if shell and (ray or as_json or len(selections) > 1 or len(selections[0]) > 1):
        raise UsageError("--shell takes one BUILD, on this machine, and goes with neither --ray nor --json.")
    with ExitStack() as stack:
        listener: Listener = stack.enter_context(progress(plain=shell))
        bench = stack.enter_context(open_bench(settings, listener, jobs=jobs, ray=ray))
        investigation = stack.enter_context(investigate(bench, repro, Options(fresh=fresh)))
        builds = investigation.find(lambda finder: select(finder, selections))
        judge = investigation.begin(min(builds, key=lambda build: build.public))
        if shell:
            return _open_shell(investigation, Subject(builds[0]))
        rows = scan(judge, [Subject(build) for build in builds])
    folder = out or settings.state_dir / "tries"
    if as_json:
        print_json(
            {"probes": [_as_json(row, judge, folder) for row in rows], "folder": folder, "notes": investigation.notes}
        )
    else:
        _print(rows, judge, folder)
    return 0 if all(row.verdict == "pass" for row in rows) else 1


def _as_json(row: Scanned, judge: Judge, folder: Path) -> dict[str, object]:
    failure = next(iter(row.trial.observation.failures), None)
    return probe_row(row.trial, judge, write_logs(row.trial, folder)).model_dump(mode="json") | {
        "failure": failure and failure.model_dump(mode="json"),
        "changed_from": row.changed_from and row.changed_from.label,
    }


def _print(rows: list[Scanned], judge: Judge, folder: Path) -> None:
    table = []
    for row in rows:
        probe = probe_row(row.trial, judge, write_logs(row.trial, folder))
        time = "stored" if probe.cached else format_duration(probe.seconds)
        table.append(("*" if row.changed_from else "", probe.version, probe.verdict, time, probe.detail or ""))
    print_table(("", "build", "verdict", "time", "detail"), table)
    verdicts = {row.trial.subject: row.verdict for row in rows}
    for row in rows:
        if row.changed_from:
            was = verdicts[row.changed_from]
            change = f"{was} -> {row.verdict}" if was != row.verdict else "another failure"
            print_text(f"* {row.changed_from.label} -> {row.trial.subject.label}: {change}")
    print_text(f"Logs: {folder / 'logs'}")


def _open_shell(investigation: Investigation, subject: Subject) -> int:
    site, cancel = investigation.bench.site, investigation.cancel
    assert isinstance(site, LocalExecutor)
    with ExitStack() as leases:
        try:
            order = investigation.judge.prober.orders.make(subject, cancel, leases)
            trouble = site.prepare(order, cancel)
        except UnusableBuildError as error:
            raise MachineError(f"{subject.label} has no sandbox to open: {error}. Choose another build.") from None
        if trouble:
            investigation.note(f"In this sandbox, {trouble.detail}")
        commands = describe_repro(investigation.repro, order.device, investigation.pinned).commands
        investigation.note(f"The repro's files are in $REPRO_DIR. From there, it runs as: {commands[-1]}")
        return 1 if site.shell(order, cancel) else 0
