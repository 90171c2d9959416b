"""Standard output, in any locale."""

import json
import sys
from collections.abc import Sequence

from bisector.report.text import clean, in_columns


def print_text(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(clean(text).rstrip("\n").encode(encoding, errors="replace").decode(encoding), flush=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[" ".join(clean(cell).split()) for cell in row] for row in (header, *rows)]
    print_text("\n".join(in_columns(lines)))
