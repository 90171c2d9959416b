"""bisect post"""

import click

from bisector.cli.options import json_option, with_settings
from bisector.cli.output import print_json, print_text
from bisector.github import GitHub, PostTarget, parse_target
from bisector.model.errors import UsageError
from bisector.model.settings import Settings
from bisector.report import post_result
from bisector.store import Database, Runs


def checked_client(target: PostTarget) -> GitHub:
    client = GitHub.from_environment(target.repo)
    client.check_access(target.number)
    return client


@click.command("post")
@click.argument("where", metavar="OWNER/REPO[#N]")
@click.option("--run", "run_id", metavar="ID", help="The run to publish; by default the latest.")
@click.option("--label", "labels", multiple=True, help="A label for a new issue. May repeat.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent.")
@json_option
@with_settings
def command(
    where: str, run_id: str | None, labels: tuple[str, ...], dry_run: bool, as_json: bool, settings: Settings
) -> None:
    """Publish a finished run as an issue, or as a comment on issue N. Posting it again edits that post."""
    target = parse_target(where)
    with Database(settings.database) as database:
        result, _ = Runs(database).load(run_id)
    if result.status == "environment":
        raise UsageError(f"Run {result.id} was stopped by the machine and found nothing. Name another with --run.")
    text = post_result(result, target, None if dry_run else checked_client(target), labels, dry_run)
    if as_json:
        print_json({"run": result.id, "text" if dry_run else "url": text})
    else:
        print_text(text)
