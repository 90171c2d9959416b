"""The `bisect` command: a file per subcommand, loaded only when it is called."""

import atexit
import gc
import importlib

import click

from bisector.cli.guard import run_guarded

COMMANDS = {
    "run": "Find where the behaviour changed.",
    "try": "Run a repro on the named builds.",
    "builds": "List the builds in a window, and which are cached.",
    "init": "Write a repro, from a template or from a bug report.",
    "explain": "Name the failure in a log.",
    "runs": "List past runs.",
    "report": "Print a finished run.",
    "post": "Publish a finished run on GitHub.",
    "nightly": "Check every repro on the newest nightly, once.",
    "status": "Show what is broken, and the nightly that is safe to pin.",
    "serve": "Check on a schedule, and serve the dashboard.",
    "replay": "Make an offline nightly history to try things on.",
    "doctor": "Check this machine.",
    "cache": "Show or prune the cache.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"bisector.cli.{cmd_name}_command").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="torch-bisector")
def cli() -> None:
    """Find the PyTorch release, nightly and commit that changed a behaviour."""


def main() -> None:
    # Collecting while modules load, and again at exit, is a fifth of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    run_guarded(cli)
