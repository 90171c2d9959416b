"""A bug report becomes a draft of a repro, by rules alone. Its code is read and never run."""

from bisector.draft.assemble import draft_from_report
from bisector.draft.folder import TEMPLATE, render_files, render_summary, write_folder
from bisector.draft.model import Draft
from bisector.draft.report import read_report

__all__ = [
    "TEMPLATE",
    "Draft",
    "draft_from_report",
    "read_report",
    "render_files",
    "render_summary",
    "write_folder",
]
