"""bisect run"""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bisector import flow
from bisector.cli.options import fresh_option, json_option, parsed, run_settings, where_to_run, with_settings
from bisector.cli.output import print_json, print_text, print_to_stderr, writing_to
from bisector.cli.post_command import checked_client
from bisector.cli.project_options import TakesCommand, read_repro, show_output_option
from bisector.flow import Bisection, Options
from bisector.github import GitHub, PostTarget, parse_target
from bisector.model.build import BuildSpec
from bisector.model.errors import MachineError
from bisector.model.events import Notes
from bisector.model.redaction import without_credentials
from bisector.model.result import Level, Result
from bisector.model.settings import Settings
from bisector.model.units import parse_duration
from bisector.oracle import Confirmation
from bisector.report import post_result, print_result, progress, render
from bisector.report.heartbeat import progress_with_heartbeat
from bisector.repro import Repro, parse_build_spec
from bisector.runner.resources import open_resources
from bisector.timelines.plan import make_plan

_FLAGS_NOT_REPEATED = {"--json", "--fresh", "--show-output", "--slurm"}
_OPTIONS_NOT_REPEATED = {"--post", "--out", "--home", "--ray"} | {
    f"--slurm-{name}" for name in ("partition", "account", "time", "option")
}


@click.command("run", cls=TakesCommand)
@click.argument("source", metavar="REPRO | -- COMMAND...", required=False)
@click.option("--good", metavar="BUILD|PATH", help="What passes: a version, a date, latest, or a lock file or venv.")
@click.option("--bad", metavar="BUILD|PATH", help="What fails.")
@run_settings
@click.option("--repository", metavar="URL|DIR|none", help="The package's git repository.")
@click.option("--build/--no-build", default=None, help="Build commits from source when the cause is native.")
@click.option("--depth", type=click.Choice(["release", "nightly", "commit"]), default="commit", help="How far to go.")
@click.option("--confirm", type=click.IntRange(0, 100), metavar="N", help="More runs on each side of a boundary.")
@click.option("--budget", metavar="DURATION", callback=parsed(parse_duration), help="Then stop with the range so far.")
@click.option("--skip", multiple=True, metavar="BUILD", callback=parsed(parse_build_spec), help="Leave a build out.")
@where_to_run
@click.option("--prefetch/--no-prefetch", default=True, help="Fetch the next candidates during a run.")
@click.option("--cause-first/--no-cause-first", default=None, help="Find the function first, to save downloads.")
@click.option("--out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), help="For the reports.")
@fresh_option
@show_output_option
@click.option("--dry-run", is_flag=True, help="Only show the plan.")
@json_option
@click.option("--include-source/--no-include-source", default=None, help="Show your source code in reports and posts.")
@click.option("--post", metavar="OWNER/REPO[#N]", help="Publish the result on GitHub.")
@with_settings
def command(
    source: str | None,
    depth: Level,
    confirm: int | None,
    budget: float | None,
    skip: tuple[BuildSpec, ...],
    jobs: int | None,
    ray: str | None,
    prefetch: bool,
    cause_first: bool | None,
    out: Path | None,
    fresh: bool,
    show_output: bool,
    dry_run: bool,
    as_json: bool,
    post: str | None,
    settings: Settings,
    **overrides: Any,
) -> int:
    """Find where the behaviour of REPRO changed. REPRO is a YAML file, a .py script, or a shipped repro's name.

    Or give a command of the project in this folder, as in `bisect run --good 2.6 --bad 2.8 -- pytest tests`.
    """
    repro = replace(read_repro(source, overrides, settings), shows_output=show_output)
    target = parse_target(post) if post else None
    options = Options(
        depth,
        Confirmation.of(confirm),
        budget,
        skip,
        fresh,
        out,
        prefetch,
        cause_first=cause_first,
        check_newest=bool(target),
        command=_repeat_line(),
    )
    if dry_run and repro.environments:
        return _show_moves(repro, settings, ray, as_json)
    if dry_run:
        return _show_plan(repro, settings, options, ray, target, as_json)
    client = checked_client(target) if target else None
    with progress_with_heartbeat() as listener:
        opening = open_resources(settings, listener, jobs=jobs, ray=ray)
        result, folder = flow.run(repro, options, opening, settings, listener)
    try:
        _print(result, folder, as_json)
    finally:  # a full disk under standard output must not cost the post
        code = _post(result, target, client) if target and client else result.exit_code
    return code


def _print(result: Result, folder: Path, as_json: bool) -> None:
    if as_json:
        print_text(render(result, "json"))
    if result.status == "environment":
        print_to_stderr(f"Error: {result.message}")
    elif not as_json:
        with writing_to(sys.stdout):
            print_result(result, folder)


def _post(result: Result, target: PostTarget, client: GitHub) -> int:
    if result.after is None:
        print_to_stderr(f"Nothing was posted, because no boundary was found. `bisect post {target}` posts it anyway.")
        return result.exit_code
    try:
        print_to_stderr(f"Posted: {post_result(result, target, client)}")
    except MachineError as error:
        print_to_stderr(f"Error: {error} The result is saved: `bisect post {target} --run {result.id}` sends it.")
        return error.exit_code
    return result.exit_code


def _show_plan(
    repro: Repro, settings: Settings, options: Options, ray: str | None, target: PostTarget | None, as_json: bool
) -> int:
    with progress() as listener, open_resources(settings, listener, ray=ray) as resources:
        notes = Notes(listener)
        plan, finder = flow.look_up(resources, repro, notes, lambda finder: make_plan(finder, repro, options.skip))
        with Bisection(resources, repro, options, finder, plan.builds) as bisection:
            sentences, (downloads, size) = bisection.describe(plan), bisection.downloads(plan)
    if as_json:
        print_json(
            {
                "direction": plan.direction,
                "builds": [build.version for build in plan.builds],
                "machine": {
                    "runtime": resources.executor.runtime_name,
                    "device": finder.targets.device,
                    "variant": plan.builds[-1].variant,
                    "python": plan.builds[-1].python,
                },
                "downloads": downloads,
                "download_bytes": size,
                "notes": notes.kept,
            }
        )
    else:
        print_text("\n".join([*sentences, *([f"The result would be posted to {target}."] if target else [])]))
    return 0


def _show_moves(repro: Repro, settings: Settings, ray: str | None, as_json: bool) -> int:
    with progress() as listener, open_resources(settings, listener, ray=ray) as resources:
        notes = Notes(listener)
        upgrade = flow.look_up_upgrade(resources, repro, notes)
    moves = upgrade.moves
    if as_json:
        good, bad = ({name: without_credentials(v) for name, v in side.items()} for side in (moves.good, moves.bad))
        moved = [{"name": name, "before": good.get(name), "after": bad.get(name)} for name in moves.names]
        print_json({"direction": "regression", "packages": moved, "notes": notes.kept})
    else:
        print_text("\n".join([upgrade.sentence, *(f"  {upgrade.describe(name)}" for name in moves.names)]))
    return 0


def _repeat_line() -> str:
    """This call, less what says where things go."""
    kept, arguments = ["bisect"], iter(sys.argv[1:])
    for argument in arguments:
        name, has_value, _ = argument.partition("=")
        if argument == "--":
            kept += map(without_credentials, [argument, *arguments])
        elif name not in _FLAGS_NOT_REPEATED | _OPTIONS_NOT_REPEATED:
            kept.append(without_credentials(argument))
        elif name in _OPTIONS_NOT_REPEATED and not has_value:
            next(arguments, None)
    return shlex.join(kept)
