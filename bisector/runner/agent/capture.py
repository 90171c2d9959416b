"""Keep the head and tail of one output stream, however long it is, and pick out its metrics on the way."""

from __future__ import annotations

import re

HEAD = 48 * 1024
TAIL = 208 * 1024
_MOST_SAMPLES = 10000
_METRIC = re.compile(rb"REPRO_METRIC((?:[ \t]+[\w./-]+[ \t]*=[ \t]*\S+)+)")
_PAIR = re.compile(rb"([\w./-]+)[ \t]*=[ \t]*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_ERROR_MARKS = (b"Traceback (most recent call last)", b"Fatal Python error", b"terminate called")


class Capture:
    def __init__(self, secrets: list[bytes]) -> None:
        self.metrics: list[tuple[str, float]] = []
        self.first_error_at: float | None = None
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._margin = max(map(len, secrets), default=0)
        self._head = b""
        self._tail = bytearray()
        self._size = 0
        self._unfinished_line = b""

    def add(self, chunk: bytes, now: float) -> None:
        self._size += len(chunk)
        if len(self._head) < HEAD + self._margin:
            self._head += chunk
        self._tail += chunk
        if len(self._tail) > 4 * (HEAD + TAIL + self._margin):
            del self._tail[: -(TAIL + self._margin)]
        lines, _, rest = (self._unfinished_line + chunk).rpartition(b"\n")
        self._unfinished_line = rest[-4096:]
        self._scan(lines, now)

    def finish(self, now: float) -> str:
        self._scan(self._unfinished_line, now)
        if self._size <= HEAD + TAIL + 2 * self._margin:
            return self._masked(bytes(self._tail)).decode(errors="replace")
        # Masking keeps the length and comes before the cut, so no part of a secret is left at an edge.
        head = self._masked(self._head)[:HEAD]
        tail = self._masked(bytes(self._tail))[-TAIL:]
        gap = b"\n[... %d bytes left out ...]\n" % (self._size - HEAD - TAIL)
        return (head + gap + tail).decode(errors="replace")

    def _masked(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, b"*" * len(secret))
        return text

    def _scan(self, lines: bytes, now: float) -> None:
        if self.first_error_at is None and any(mark in lines for mark in _ERROR_MARKS):
            self.first_error_at = now
        if b"REPRO_METRIC" in lines and len(self.metrics) < _MOST_SAMPLES:
            for pairs in _METRIC.findall(lines):
                self.metrics.extend((name.decode(), float(value)) for name, value in _PAIR.findall(pairs))
