"""bisect builds"""

from pathlib import Path

import click

from bisector.cli.options import json_option, parsed, with_settings
from bisector.cli.output import print_json, print_table, print_text
from bisector.model.build import Build, BuildSpec
from bisector.model.events import Notes
from bisector.model.settings import Settings
from bisector.model.units import format_size
from bisector.report import progress
from bisector.repro import Repro, parse_build_spec, parse_python, parse_variant
from bisector.repro.values import parse_package
from bisector.runner.resources import open_resources
from bisector.timelines.ends import everything, parse_selection, select
from bisector.timelines.finder import Finder
from bisector.timelines.targets import choose_device


@click.command("builds")
@click.argument("window", metavar="[FROM..TO]", required=False)
@click.option("--good", "--from", "first", metavar="BUILD", callback=parsed(parse_build_spec), help="One end.")
@click.option("--bad", "--to", "last", metavar="BUILD", callback=parsed(parse_build_spec), help="The other end.")
@click.option("--package", metavar="NAME", default="torch", callback=parsed(parse_package), help="Whose builds.")
@click.option("--releases", is_flag=True, help="Without a window: list releases, not nightlies.")
@click.option("--variant", metavar="NAME", callback=parsed(parse_variant), help="Which wheels: cpu, cu126, ...")
@click.option("--python", metavar="3.X", callback=parsed(parse_python), help="The interpreter's version.")
@json_option
@with_settings
def command(
    window: str | None,
    first: BuildSpec | None,
    last: BuildSpec | None,
    package: str,
    releases: bool,
    variant: str | None,
    python: str | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """List the builds in a window, and which are cached. Without a window, all that the index lists."""
    ends = (first or BuildSpec(), last or BuildSpec()) if first or last else None
    selection = parse_selection(window, package) if window else ends
    wanted = Repro(Path("REPRO"), "this list", (), variant=variant, python=python, package=package)
    with progress() as listener, open_resources(settings, listener) as resources:
        device = "cpu" if variant else choose_device(wanted, resources.executor)
        finder = Finder(resources.project(package), resources.executor, wanted, device, Notes(listener), "search")
        nightly = not releases and finder.project.nightlies.index.name != "none"
        builds = select(finder, [selection]) if selection else everything(finder, nightly=nightly)
        cached = {build for build in builds if resources.home.wheels.has(build.wheel)}
    if as_json:
        print_json({"builds": [_as_json(build, build in cached) for build in builds]})
        return
    print_table(("build", "date", "python", "variant", "size", ""), [_as_row(each, each in cached) for each in builds])
    print_text(f"{len(builds)} builds, {len(cached)} cached.")


def _as_json(build: Build, is_cached: bool) -> dict[str, object]:
    return {
        "version": build.version,
        "date": build.date,
        "python": build.python,
        "variant": build.variant,
        "wheel": build.wheel and build.wheel.filename,
        "cached": is_cached,
    }


def _as_row(build: Build, is_cached: bool) -> tuple[str, ...]:
    if build.wheel is None:
        return build.version, "", "", "", "", "no wheel that can run here"
    size = format_size(build.wheel.size) if build.wheel.size else ""
    return build.version, str(build.date or ""), build.python, build.variant, size, "cached" if is_cached else ""
