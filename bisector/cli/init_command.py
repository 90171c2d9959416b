"""`bisect init`: write a repro, for a project, from a template or from a bug report."""

import shlex
import textwrap
from pathlib import Path

import click

from bisector.cli.project_options import TakesCommand, typed_command, yaml_for_project
from bisector.draft import TEMPLATE, draft_from_report, read_report, render_files, render_summary, write_folder
from bisector.model.settings import load_settings


@click.command("init", cls=TakesCommand)
@click.argument("folder", metavar="DIR [-- COMMAND...]", type=click.Path(path_type=Path))
@click.option("--from-issue", "source", metavar="FILE_OR_URL", help="A bug report: a file, a GitHub issue's URL, or -.")
@click.option("--good", metavar="BUILD", help="For a project: what passes.")
@click.option("--bad", metavar="BUILD", help="For a project: what fails.")
@click.option("--home", metavar="DIR", help="The home in which the project's last command was run.")
def command(folder: Path, source: str | None, home: str | None, **ends: str | None) -> int:
    """Write DIR/repro.yaml and its script. Existing files are never overwritten.

    In a project's folder it writes repro.yaml alone: for COMMAND, else for the last one that was run there.
    """
    run = f"bisect run {shlex.quote(str(folder / 'repro.yaml'))}"
    if source is None and (text := yaml_for_project(folder, ends, load_settings(home=home))):
        write_folder(folder, {"repro.yaml": text})
        click.echo(f"Wrote {folder / 'repro.yaml'}:\n{textwrap.indent(text, '  ')}Next:\n  {run}")
        return 0
    if typed_command() or any(ends.values()):
        raise click.UsageError("--good, --bad and a command are for a project's folder, and not for --from-issue.")
    if source is None:
        write_folder(folder, TEMPLATE)
        click.echo(f"Wrote repro.yaml and repro.py in {folder}. Put your code and builds there, then:\n  {run}")
        return 0
    draft = draft_from_report(read_report(source), source)
    write_folder(folder, render_files(draft))
    click.echo(f"Wrote a {'partial' if draft.missing else 'complete'} draft in {folder}. Nothing was run.")
    click.echo(render_summary(draft))
    scripts = "save.py and repro.py: read them" if draft.writer else "repro.py: read it"
    click.echo(f"A stranger wrote {scripts}. It runs only in a container unless you give --runtime local.")
    click.echo(f"{'Supply what was not found, then' if draft.missing else 'Next'}:\n  {run}")
    return 0
