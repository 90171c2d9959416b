"""bisect try"""

import dataclasses
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from bisector.cause.proposal import Effect, caveats, effect_of
from bisector.cli.options import fresh_option, json_option, run_settings, where_to_run, with_settings
from bisector.cli.output import print_json, print_table, print_text
from bisector.cli.project_options import TakesCommand, read_repro, show_output_option, typed_command
from bisector.cli.proposal_options import ProposalSource, proposal_options
from bisector.flow import Bisection, Options, look_up
from bisector.model.build import Candidate
from bisector.model.errors import MachineError, UnusableBuildError, UsageError
from bisector.model.events import Listener, Notes
from bisector.model.settings import Settings
from bisector.model.units import format_duration
from bisector.oracle import Criterion
from bisector.oracle.scan import Scanned, compare_all, scan
from bisector.report import progress
from bisector.report.heartbeat import progress_with_heartbeat
from bisector.results.difference import notes_on_outputs
from bisector.results.evidence import notes_on_runs, probe_row, write_logs
from bisector.runner.local import LocalExecutor
from bisector.runner.resources import open_resources
from bisector.timelines.ends import find_one, parse_selection, select


@click.command("try", cls=TakesCommand)
@click.argument("source", metavar="[REPRO]", required=False)
@click.argument("names", metavar="BUILD... [-- COMMAND...]", nargs=-1)
@run_settings
@click.option("--good", metavar="BUILD", help="Whose output --compare takes as right. Default: the first BUILD.")
@proposal_options
@click.option("--shell", is_flag=True, help="Open a shell in the build's sandbox instead.")
@where_to_run
@click.option("--out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), help="For the logs.")
@fresh_option
@show_output_option
@json_option
@with_settings
def command(
    source: str | None,
    names: tuple[str, ...],
    patch: Path | None,
    pr: int | None,
    commit: str | None,
    shell: bool,
    jobs: int | None,
    ray: str | None,
    out: Path | None,
    fresh: bool,
    show_output: bool,
    as_json: bool,
    settings: Settings,
    **overrides: Any,
) -> int:
    """Run REPRO on each BUILD: a version, a date, latest, a wheel's path, or FROM..TO for every build in between.

    Or give a command of the project in this folder, as in `bisect try 2.7 2.8 -- pytest tests`.
    """
    if typed_command() and source not in (None, "."):
        source, names = None, (str(source), *names)
    if not names:
        raise click.UsageError("Missing argument 'BUILD...'. Name one, such as 2.8 or latest.")
    change = ProposalSource(patch, pr, commit)
    repro = read_repro(source, overrides)
    good = repro.good if repro.compare else None
    repro = dataclasses.replace(repro, good=None, shows_output=show_output)
    selections = [parse_selection(name, repro.package) for name in names]
    if shell and (ray or settings.slurm or as_json or change or len(selections) > 1 or len(selections[0]) > 1):
        raise UsageError(
            "--shell takes one BUILD, on this machine, and goes with neither --ray, --slurm, --json nor a change."
        )
    with ExitStack() as stack:
        listener: Listener = stack.enter_context(progress(plain=True) if shell else progress_with_heartbeat())
        resources = stack.enter_context(open_resources(settings, listener, jobs=jobs, ray=ray))
        notes = Notes(listener)
        builds, finder = look_up(resources, repro, notes, lambda finder: select(finder, selections), "try")
        bisection = stack.enter_context(
            Bisection(resources, repro, Options(fresh=fresh or show_output), finder, builds)
        )
        if shell:
            assert isinstance(resources.executor, LocalExecutor)
            return _open_shell(bisection, resources.executor, Candidate(builds[0]), notes)
        pairs = change.pairs(builds, finder.project, resources.home, repro.repository, bisection.cancel)
        if repro.compare:
            tried = [each for pair in pairs for each in (pair.without, pair.with_it)] or list(map(Candidate, builds))
            compare_all(bisection.oracle, Candidate(find_one(finder, good)) if good else None, tried, notes)
        effects = [effect_of(bisection.oracle, pair) for pair in pairs]
        groups = [[pair.without, pair.with_it] for pair in pairs] or [[Candidate(build) for build in builds]]
        rows = [row for group in groups for row in scan(bisection.oracle, group)]
        for note in (each for pair in pairs for each in caveats(pair, bisection.oracle.runs(pair.with_it))):
            notes.add(note)
        criterion = bisection.oracle.criterion
        for note in notes_on_outputs(bisection.oracle):
            notes.add(note)
        for note in notes_on_runs([row.run for row in rows if not row.run.stored], repro.timeout):
            notes.add(note)
    sentences = [effect.sentence for effect in effects]
    folder = out or settings.state_dir / "tries"
    if as_json:
        probes = [_as_json(row, criterion, folder) for row in rows]
        message = {"message": " ".join(sentences)} if change else {}
        print_json({"probes": probes, "folder": folder, "notes": notes.kept} | message)
    else:
        _print(rows, criterion, folder, sentences)
    if change:
        return 0 if all(map(_is_fixed, effects, rows[1::2])) else 1
    return 0 if all(row.verdict == "pass" for row in rows) else 1


def _is_fixed(effect: Effect, with_it: Scanned) -> bool:
    return with_it.verdict == "pass" if effect.improves_metric is None else effect.improves_metric


def _as_json(row: Scanned, criterion: Criterion, folder: Path) -> dict[str, object]:
    failure = next(iter(row.run.observation.failures), None) or criterion.sought_in(row.run.observation)
    return probe_row(row.run, criterion, write_logs(row.run, folder)).model_dump(mode="json") | {
        "failure": failure and failure.model_dump(mode="json"),
        "changed_from": row.changed_from and row.changed_from.label,
    }


def _print(rows: list[Scanned], criterion: Criterion, folder: Path, sentences: list[str]) -> None:
    table = []
    for row in rows:
        probe = probe_row(row.run, criterion, write_logs(row.run, folder))
        time = "stored" if probe.cached else format_duration(probe.seconds)
        table.append(("*" if row.changed_from else "", probe.version, probe.verdict, time, probe.detail or ""))
    print_table(("", "build", "verdict", "time", "detail"), table)
    verdicts = {row.run.candidate: row.verdict for row in rows}
    for sentence in sentences:
        print_text(sentence)
    for row in rows:
        if row.changed_from and not sentences:
            was = verdicts[row.changed_from]
            change = f"{was} -> {row.verdict}" if was != row.verdict else "another failure"
            print_text(f"* {row.changed_from.label} -> {row.run.candidate.label}: {change}")
    print_text(f"Logs: {folder / 'logs'}")


def _open_shell(bisection: Bisection, executor: LocalExecutor, candidate: Candidate, notes: Notes) -> int:
    with ExitStack() as leases:
        try:
            request = bisection.requests.make(candidate, bisection.cancel, leases)
            trouble = executor.prepare(request, bisection.cancel)
        except UnusableBuildError as error:
            raise MachineError(f"{candidate.label} has no sandbox to open: {error}. Choose another build.") from None
        if trouble:
            notes.add(f"In this sandbox, {trouble.detail}")
        notes.add(f"The repro's files are in $REPRO_DIR. From there, it runs as: {bisection.repro_info.commands[-1]}")
        return 1 if executor.shell(request, bisection.cancel) else 0
