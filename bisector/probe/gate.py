"""Who is working at the same time. Some results count only when nothing else ran beside them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bisector.model.cancel import Cancel


@dataclass(eq=False)
class Visit:
    cancel: Cancel
    crowded: bool = False


class Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[Visit] = []
        self._loners: list[Visit] = []  # inside or waiting; nobody else may enter

    @contextmanager
    def enter(self, cancel: Cancel, *, alone: bool = False) -> Iterator[Visit]:
        """Entering alone cancels background work, and waits for the rest."""
        visit = Visit(cancel)
        try:
            with self._changed:
                if alone:
                    self._loners.append(visit)
                    for other in self._inside:
                        if other.cancel.background:
                            other.cancel.set()
                while (self._inside or self._loners[0] is not visit) if alone else self._loners:
                    self._changed.wait(0.1)
                    cancel.check()
                self._inside.append(visit)
                for each in self._inside:
                    each.crowded |= len(self._inside) > 1
            yield visit
        finally:
            with self._changed:
                self._inside = [each for each in self._inside if each is not visit]
                self._loners = [each for each in self._loners if each is not visit]
                self._changed.notify_all()
