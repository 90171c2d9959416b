"""`bisect explain`: name the failure in a log."""

import codecs
import json
from collections.abc import Iterator
from typing import BinaryIO

import click

from bisector.cli.options import json_option
from bisector.failure import diagnose_stream
from bisector.model.failure import Failure
from bisector.model.observation import Diagnosis
from bisector.report.text import clean
from bisector.repro.encoding import encoding_of

_PIECE = 256 * 1024
_MESSAGE_LINES = 8
_FRAMES = 3


@click.command()
@click.argument("log", type=click.File("rb"))
@json_option
def command(log: BinaryIO, as_json: bool) -> int:
    """Name each distinct failure in LOG, the first cause first, and say whether the machine caused it.

    LOG is a file, or - for standard input.
    """
    diagnosis = diagnose_stream(_decoded(log))
    click.echo(json.dumps(_document(diagnosis), indent=2) if as_json else clean("\n".join(_account(diagnosis))))
    return 0


def _decoded(log: BinaryIO) -> Iterator[str]:
    piece = log.read(_PIECE)
    decoder = codecs.getincrementaldecoder(encoding_of(piece[:4096], "utf_8"))(errors="replace")
    while piece:
        yield decoder.decode(piece)
        piece = log.read(_PIECE)
    yield decoder.decode(b"", final=True)


def _document(diagnosis: Diagnosis) -> dict[str, object]:
    fault = diagnosis.fault
    return {
        "failures": [failure.model_dump(mode="json") for failure in diagnosis.failures],
        "machine_fault": {"id": fault.id, "advice": fault.advice} if fault else None,
    }


def _account(diagnosis: Diagnosis) -> Iterator[str]:
    if not diagnosis.failures:
        yield "No failure found: the log holds no traceback, crash or error line."
        return
    for number, failure in enumerate(diagnosis.failures, 1):
        yield f"{number}. {failure.headline}"
        yield from (f"   {line}" for line in _details(failure))
        yield ""
    if diagnosis.fault:
        yield f"The machine may have caused this ({diagnosis.fault.id}). {diagnosis.fault.advice}"
    else:
        yield "No known fault of the machine matches."


def _details(failure: Failure) -> Iterator[str]:
    yield from [line.strip()[:300] for line in failure.message.splitlines() if line.strip()][1:_MESSAGE_LINES]
    if failure.rank is not None:
        yield f"on rank {failure.rank}"
    for frame in failure.frames[: -_FRAMES - 1 : -1]:
        yield f"at {frame.file}" + f":{frame.line}" * bool(frame.line) + f" in {frame.function}" * bool(frame.function)
    for relative in failure.related:
        yield f"with {relative.splitlines()[0][:200]}"
