"""bisect serve"""

import datetime as dt
import time
from contextlib import suppress
from dataclasses import replace

import click

from bisector.cli.options import parsed, where_to_run, with_settings
from bisector.cli.output import plain_writer, print_text, print_to_stderr
from bisector.model.settings import Settings
from bisector.model.units import parse_duration
from bisector.report import progress
from bisector.repro import NightlyConfig, load_config
from bisector.service.dashboard import site_folder
from bisector.service.nightly import check_nightly, client_for
from bisector.service.notify import Notifier
from bisector.service.result import NightlyResult
from bisector.service.serve import Clock, Scheduler, serving
from bisector.service.store import ServiceStore
from bisector.service.watched import load_watched
from bisector.store import Database


@click.command("serve")
@click.argument("source", metavar="CONFIG")
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen. There is no login.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes a free one.")
@click.option(
    "--retry",
    metavar="DURATION",
    default="30m",
    show_default=True,
    callback=parsed(parse_duration),
    help="The pause before looking again for a late nightly.",
)
@where_to_run
@with_settings
def command(
    source: str, host: str, port: int, retry: float, jobs: int | None, ray: str | None, settings: Settings
) -> int:
    """Run `bisect nightly CONFIG` now and on the config's schedule, and serve the dashboard."""
    config = load_config(source)
    client_for(config)  # a missing token is said now, not in a log that nobody reads
    Notifier(config.notify, dry_run=False).check_addresses()  # and so is a wrong address
    with Database(settings.database) as database:
        site = site_folder(config, settings, ServiceStore(database, config, load_watched(config)))

    def check(current: NightlyConfig) -> NightlyResult:
        with progress() as listener:
            result = check_nightly(replace(current, site=site), settings, listener, jobs=jobs, ray=ray)
        print_text(result.text(plain_writer()))
        return result

    scheduler = Scheduler(config, check, print_to_stderr, Clock(lambda: dt.datetime.now(dt.UTC), time.sleep), retry)
    with suppress(KeyboardInterrupt), serving(site, host, port, scheduler.health) as url:
        print_to_stderr(f"The dashboard is at {url}")
        scheduler.run()
    print_to_stderr("Stopped.")
    return 0
