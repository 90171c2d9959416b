"""On a node: open its home for one task, and leave nothing running, however the task ends."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from bisector.model.cancel import Cancel
from bisector.model.events import Event, Note, ignore
from bisector.model.settings import Settings, load_settings
from bisector.runner.home import Home

T = TypeVar("T")

# A shell that is nobody's child. It runs its arguments if its input closes without a line.
_ON_SUDDEN_DEATH = 'exec 3<&0; (read -r line <&3 || exec "$@") &'
_SWEEP = f"import sys; from {__name__} import sweep; sweep(*sys.argv[1:])"


@dataclass(frozen=True)
class Terms:
    """The settings that the driver decides, where it has a wish. All others are the node's own."""

    runtime: str | None = None
    image: str | None = None

    def settings(self) -> Settings:
        return load_settings(runtime=self.runtime, image=self.image)


@dataclass(frozen=True)
class Reply(Generic[T]):
    value: T
    notes: list[str]


def at_home(terms: Terms, background: bool, work: Callable[..., T], *arguments: object) -> Reply[T]:
    """Call `work(home, cancel, *arguments)`."""
    notes: list[str] = []
    settings, cancel = terms.settings(), Cancel(background=background)

    def listen(event: Event) -> None:
        if isinstance(event, Note):
            notes.append(event.text)

    def run() -> T:
        with _swept_if_killed(settings), Home(settings, listen) as home:
            return work(home, cancel, *arguments)

    # Ray cancels a task by raising in its main thread, but only between two lines of Python.
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(run)
        try:
            while not wait([outcome], 0.1).done:
                pass
        finally:
            cancel.set()
    return Reply(outcome.result(), notes)


def sweep(runtime: str) -> None:
    with Home(load_settings(runtime=runtime), ignore) as home:
        home.open_runtime()


@contextmanager
def _swept_if_killed(settings: Settings) -> Iterator[None]:
    """When its driver dies, Ray kills a worker and its children, which strands the repro's own processes."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as theirs, os.fdopen(write_end, "wb", buffering=0) as ours:
        subprocess.run(
            ["/bin/sh", "-c", _ON_SUDDEN_DEATH, "sh", sys.executable, "-P", "-c", _SWEEP, settings.runtime],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
        try:
            yield
        finally:
            ours.write(b"\n")
