"""Standard output, in any locale."""

import json
import sys
from collections.abc import Sequence

from bisector.report.text import clean


def print_text(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.rstrip("\n").encode(encoding, errors="replace").decode(encoding), flush=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[" ".join(clean(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print_text("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
