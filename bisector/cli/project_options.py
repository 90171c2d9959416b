"""`-- COMMAND`: a command of the project in the current folder, in place of a repro."""

import textwrap
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path

import click
import yaml

from bisector.cli.output import print_to_stderr
from bisector.model.errors import UsageError
from bisector.model.settings import Settings
from bisector.repro import Repro, load_repro
from bisector.repro.files import YAML_SUFFIXES, find_shipped, repro_in
from bisector.repro.loader import load_command
from bisector.repro.project import is_project
from bisector.repro.project.command import implied_command
from bisector.repro.project.written import as_yaml, remember, remembered

_WORDS = "bisector.command"

show_output_option = click.option("--show-output", is_flag=True, help="Show what each run prints, as it prints it.")


class TakesCommand(click.Command):
    """Keeps the words after `--` apart from the arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args and not _is_plain_dashes(args, at := args.index("--")):
            if not args[at + 1 :]:
                raise click.UsageError("No command follows --. Write it like: -- pytest tests/test_train.py", ctx)
            args, ctx.meta[_WORDS] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)


def _is_plain_dashes(args: list[str], at: int) -> bool:
    """Before or after a repro's own name, they only end the options."""

    def is_repro(word: str) -> bool:
        return word.endswith(YAML_SUFFIXES) or bool(word != "." and (repro_in(Path(word)) or find_shipped(word)))

    before = bool(at) and (is_repro(args[0]) or args[0].endswith(".py"))
    return before or any(map(is_repro, filter(None, args[at + 1 : at + 2])))


def typed_command() -> list[str] | None:
    words: list[str] | None = click.get_current_context().meta.get(_WORDS)
    return words


def read_repro(source: str | None, overrides: Mapping[str, object], settings: Settings | None = None) -> Repro:
    """With `settings`, the YAML that means the same as a command is shown, and kept for `bisect init`."""
    words = typed_command()
    if words and source not in (None, "."):
        raise UsageError(f"Give either {source} or a command after --. A command runs in the current folder.")
    words = words or (implied_command(source) if source else None)
    if words is None and source is None:
        raise UsageError("Name a repro, or give your project's command after --, like: -- pytest tests/test_train.py")
    if words is None:
        return load_repro(str(source), overrides)
    repro, keys = load_command(words, overrides)
    if settings:
        text = as_yaml(keys)
        remember(settings, Path.cwd(), text)
        print_to_stderr(
            f"This means the same as a repro.yaml that `bisect init .` writes:\n{textwrap.indent(text, '  ')}"
        )
    return repro


def yaml_for_project(folder: Path, overrides: Mapping[str, object], settings: Settings) -> str | None:
    """None for a folder that is not known to be a project."""
    words, last = typed_command(), remembered(settings, folder.resolve())
    if words and not folder.is_dir():
        raise UsageError(f"{folder} is no folder. Name the project's, as in: bisect init . -- pytest")
    if last and not (words or any(overrides.values())):
        return last
    if not (words or last or is_project(folder)):
        return None
    with chdir(folder):
        _, keys = load_command(words or ["pytest"], overrides)
    if last and not words:
        return as_yaml(yaml.safe_load(last) | {key: keys[key] for key in overrides if key in keys})
    return as_yaml(keys)
