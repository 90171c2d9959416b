"""Show what a job prints while it runs. The supervisor writes it to a file, which every runtime can share."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def following(file: Path, show: Callable[[Iterable[str]], None]) -> Iterator[None]:
    """`show` gets whole lines, and has had them all when the block ends."""
    ended = threading.Event()

    def follow() -> None:
        rest, is_last = b"", False
        with file.open("rb") as stream:
            while not is_last:
                is_last = ended.wait(0.2)
                lines, newline, rest = (rest + stream.read()).rpartition(b"\n")
                if newline:
                    show(lines.decode(errors="replace").split("\n"))

    file.touch()
    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
