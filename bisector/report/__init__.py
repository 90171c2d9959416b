"""A `Result` as terminal text, Markdown, HTML, JSON or JUnit, and the progress display."""

from bisector.report.formats import FORMATS, post_result, render, write_reports
from bisector.report.listeners import progress
from bisector.report.terminal import print_result

__all__ = ["FORMATS", "post_result", "print_result", "progress", "render", "write_reports"]
