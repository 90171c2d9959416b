"""Keep what matters of one output stream, however long it is: its head, its tail, its errors and its metrics."""

from __future__ import annotations

import re

HEAD = 48 * 1024
TAIL = 208 * 1024
BEFORE_ERROR, AFTER_ERROR = 8 * 1024, 32 * 1024
_FIRST_ERRORS, _LAST_ERRORS = 2, 2  # the first may have been handled, and the last may be an echo
_SHORTEST_SECRET = 8  # a shorter one is masked once the log has been read: here it would garble tracebacks
_LONGEST_LINE = 4096
_MOST_SAMPLES = 10000
_METRIC = re.compile(rb"REPRO_METRIC((?:[ \t]+[\w./-]+[ \t]*=[ \t]*\S+)+)")
_PAIR = re.compile(rb"([\w./-]+)[ \t]*=[ \t]*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_ERROR_MARKS = (b"Traceback (most recent call last)", b"Fatal Python error", b"terminate called", b"= FAILURES =")
# What a cut left of a line, or of a word where the line is very long.
_CUT_LINE = re.compile(rb"[^\n]{0,%d}(?=\n)|\S*" % _LONGEST_LINE)


class _Stretch:
    """The bytes of the stream from `start` up to `end`, as far as they have come."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end, self.data = start, end, b""


class Capture:
    def __init__(self, secrets: list[bytes]) -> None:
        self.metrics: list[tuple[str, float]] = []
        self.first_error_at: float | None = None
        self._secrets = _maskable(secrets)
        self._margin = max(map(len, self._secrets), default=0)
        self._head = _Stretch(0, HEAD)
        self._errors: list[_Stretch] = []
        self._recent = bytearray()
        self._size = 0
        self._unfinished_line = b""

    def add(self, chunk: bytes, now: float) -> None:
        text = self._unfinished_line + chunk
        self._size += len(chunk)
        self._recent += chunk
        lines, _, rest = text.rpartition(b"\n")
        self._unfinished_line = rest[-_LONGEST_LINE:]
        self._scan(lines, self._size - len(text), now)
        offset = self._size - len(self._recent)
        for stretch in [self._head, *self._errors]:
            if stretch.start + len(stretch.data) < stretch.end:
                stretch.data += self._recent[stretch.start + len(stretch.data) - offset : stretch.end - offset]
        if len(self._recent) > 4 * TAIL:
            del self._recent[:-TAIL]

    def finish(self, now: float) -> str:
        self._scan(self._unfinished_line, self._size - len(self._unfinished_line), now)
        tail = bytes(self._recent[-TAIL:])
        kept = [(each.start, each.data) for each in [self._head, *self._errors] if each.data]
        joined = [(0, b"")]
        for start, data in sorted([*kept, (self._size - len(tail), tail)]):
            last_start, last = joined[-1]
            if start <= last_start + len(last):
                joined[-1] = last_start, last + data[last_start + len(last) - start :]
            else:
                joined.append((start, data))
        log, end = b"", 0
        for start, data in joined:
            start, data = self._without_cut_secrets(start, data)
            log += (b"\n[... %d bytes left out ...]\n" % (start - end) if start else b"") + data
            end = start + len(data)
        return log.decode(errors="replace")

    def _without_cut_secrets(self, start: int, data: bytes) -> tuple[int, bytes]:
        """Half a secret, or half of an encoded one, cannot be recognised later, so the edges at a cut are dropped."""
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        if start + len(data) < self._size:
            data = self._after_cut(data[::-1])[::-1]
        kept = self._after_cut(data) if start else data
        return start + len(data) - len(kept), kept

    def _after_cut(self, data: bytes) -> bytes:
        return _CUT_LINE.sub(b"", data[self._margin :], count=1)

    def _scan(self, lines: bytes, offset: int, now: float) -> None:
        found = [at for mark in _ERROR_MARKS for at in (lines.find(mark), lines.rfind(mark)) if at >= 0]
        for at in sorted(found):
            self._keep_error(offset + at)
        if found and self.first_error_at is None:
            self.first_error_at = now
        if b"REPRO_METRIC" in lines and len(self.metrics) < _MOST_SAMPLES:
            for pairs in _METRIC.findall(lines):
                self.metrics.extend((name.decode(), float(value)) for name, value in _PAIR.findall(pairs))

    def _keep_error(self, position: int) -> None:
        if not self._errors or position > self._errors[-1].end - AFTER_ERROR // 2:
            self._errors.append(_Stretch(max(0, position - BEFORE_ERROR), position + AFTER_ERROR))
            del self._errors[_FIRST_ERRORS:-_LAST_ERRORS]


class Echo:
    """Copies output to a file that the owner follows. It goes by whole lines, so that no secret is cut in two."""

    def __init__(self, path: str, secrets: list[bytes]) -> None:
        self._path = path
        self._secrets = _maskable(secrets)
        self._unfinished: dict[str, bytes] = {}

    def add(self, stream: str, chunk: bytes) -> None:
        *lines, rest = (self._unfinished.get(stream, b"") + chunk).split(b"\n")
        self._unfinished[stream] = _last_state(rest) if len(rest) > 2**16 else rest
        prefix = b"[rank %s] " % stream.encode() if stream.isdigit() else b""
        text = b"".join(prefix + _last_state(line) + b"\n" for line in lines)
        for secret in self._secrets:
            text = text.replace(secret, b"***")
        with open(self._path, "ab") as file:
            file.write(text)

    def finish(self) -> None:
        for stream in [stream for stream, rest in self._unfinished.items() if rest]:
            self.add(stream, b"\n")


def _maskable(secrets: list[bytes]) -> list[bytes]:
    """The longest first, because one may hold another."""
    return sorted((each for each in map(bytes.strip, secrets) if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def _last_state(line: bytes) -> bytes:
    """Of a progress bar, which draws itself again and again on one line."""
    return line.rstrip(b"\r").rpartition(b"\r")[2]
