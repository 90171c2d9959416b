"""The shell of every HTML page: one file, no script, nothing fetched, all values escaped."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from bisector.model.observation import Verdict
from bisector.report.document import VERDICT_WORDS
from bisector.report.text import clean

# Verdicts differ in shape as well as in colour.
SYMBOLS: dict[Verdict, str] = {"pass": "✓", "fail": "✗", "other_failure": "!", "unusable": "?"}
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def page_environment(*folders: Path) -> jinja2.Environment:
    """Templates from `folders`, which may extend "page.html" and import "blocks.html" and "plot.html"."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(SYMBOLS=SYMBOLS, VERDICT_WORDS=VERDICT_WORDS, DIFF_CLASSES=_DIFF_CLASSES)
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment


def _finalize(value: object) -> object:
    return Markup(clean(value)) if isinstance(value, Markup) else clean(str(value))
