"""The link to the indexes is shared: what is fetched on a guess waits while something is needed now."""

from collections.abc import Iterator
from contextlib import contextmanager

from bisector.model.cancel import Cancel


class Traffic:
    def __init__(self) -> None:
        self._transfers: list[Cancel] = []

    @contextmanager
    def transfer(self, cancel: Cancel) -> Iterator[None]:
        self.give_way(cancel)
        self._transfers.append(cancel)
        try:
            yield
        finally:
            self._transfers.remove(cancel)

    def give_way(self, cancel: Cancel) -> None:
        cancel.check()
        while cancel.background and not all(each.background for each in tuple(self._transfers)):
            cancel.sleep(0.05)
