"""bisect cache"""

import datetime as dt

import click

from bisector.cli.options import json_option, parsed, with_settings
from bisector.cli.output import print_json, print_table, print_text
from bisector.model.events import ignore
from bisector.model.settings import Settings
from bisector.model.units import format_size, parse_size
from bisector.runner.home import Home


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "prune"]), default="show")
@click.option("--to", "target", metavar="SIZE", callback=parsed(parse_size), help="prune: stop at this size.")
@click.option("--all", "everything", is_flag=True, help="prune: also kept builds, clones and repros' downloads.")
@json_option
@with_settings
def command(action: str, target: int | None, everything: bool, as_json: bool, settings: Settings) -> None:
    """Show the cache, or prune it.

    Pruning removes builds, the least recently used first. It leaves those in use, the wheels of the nightly check and
    of the latest boundary, and all observations and reports.
    """
    if action == "show" and (target or everything):
        raise click.UsageError("--to and --all go with `bisect cache prune`.")
    with Home(settings, ignore) as home:
        used = before = home.pruner.usage()
        if action == "prune":
            used = home.pruner.prune(target or 0, before, even_kept=everything)
            if everything and not target:
                home.forget_choices()
        builds = home.pruner.builds()
    last_used = {build: dt.datetime.fromtimestamp(build.last_used).replace(microsecond=0) for build in builds}
    if as_json:
        rows = [{"wheel": each.filename, "last_used": last_used[each], "kept_for": each.kept_for} for each in builds]
        sizes = {"bytes": used, "limit": settings.cache_size, "freed": before - used}
        print_json({"folder": settings.cache_dir, **sizes, "builds": rows})
        return
    if builds:
        table = [(each.filename, f"{last_used[each]:%Y-%m-%d %H:%M}", each.kept_for or "") for each in builds]
        print_table(("wheel", "last used", "kept as"), table)
    freed = f"Freed {format_size(before - used)}. " if action == "prune" else ""
    print_text(
        f"{freed}{settings.cache_dir} holds {format_size(used)}; its limit is {format_size(settings.cache_size)}."
    )
