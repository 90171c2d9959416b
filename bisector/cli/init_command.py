"""`bisect init`: write a repro, from a template or from a bug report."""

import shlex
from pathlib import Path

import click

from bisector.draft import TEMPLATE, draft_from_report, read_report, render_files, render_summary, write_folder


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--from-issue", "source", metavar="FILE_OR_URL", help="A bug report: a file, a GitHub issue's URL, or -.")
def command(folder: Path, source: str | None) -> int:
    """Write DIR/repro.yaml and its script. Existing files are never overwritten."""
    run = f"bisect run {shlex.quote(str(folder / 'repro.yaml'))}"
    if source is None:
        write_folder(folder, TEMPLATE)
        click.echo(f"Wrote repro.yaml and repro.py in {folder}. Put your code and builds there, then:\n  {run}")
        return 0
    draft = draft_from_report(read_report(source), source)
    write_folder(folder, render_files(draft))
    click.echo(f"Wrote a {'partial' if draft.missing else 'complete'} draft in {folder}. Nothing was run.")
    click.echo(render_summary(draft))
    click.echo("A stranger wrote repro.py: read it. It runs only in a container unless you give --runtime local.")
    click.echo(f"{'Supply what was not found, then' if draft.missing else 'Next'}:\n  {run}")
    return 0
