"""Standard output and standard error, in any locale, and whether or not anyone reads them."""

import errno
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from bisector.model.redaction import without_credentials
from bisector.report.document import Section
from bisector.report.terminal import TextWriter
from bisector.report.text import clean, in_columns, wrap_prose


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """A reader that has gone away stops no work and changes no exit code."""
    try:
        yield
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or what is buffered fails again at exit
        if error.errno not in (errno.EPIPE, errno.EBADF):
            raise


def print_text(text: str) -> None:
    _print(text, sys.stdout)


def print_sections(sections: Sequence[Section]) -> None:
    print_text(plain_writer().write(sections))


def plain_writer() -> TextWriter:
    """It wraps lines on a screen, and leaves them whole in a pipe."""
    return TextWriter(TextWriter.suiting(sys.stdout).width)


def print_to_stderr(text: str) -> None:
    _print(wrap_prose(without_credentials(text), TextWriter.suiting(sys.stderr).width), sys.stderr)


def print_json(document: object) -> None:
    with writing_to(sys.stdout):
        print(json.dumps(document, indent=2, default=str))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[" ".join(clean(cell).split()) for cell in row] for row in (header, *rows)]
    print_text("\n".join(in_columns(lines)))


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    with writing_to(stream):
        print(clean(text).rstrip("\n").encode(encoding, errors="replace").decode(encoding), file=stream)
