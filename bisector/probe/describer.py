"""collect_env's account of the machine and a build. It is asked for once, and never costs an install."""

from concurrent.futures import Future, wait

from bisector.model.build import Subject
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.probe.bench import Bench
from bisector.probe.order import Order
from bisector.probe.orders import Orders
from bisector.store import Facts


class Describer:
    def __init__(self, bench: Bench, orders: Orders) -> None:
        self._bench = bench
        self._orders = orders
        self._known = Facts(bench.depot.database, "collect_env")
        self._early: dict[Subject, tuple[Future[str | None], Cancel]] = {}

    def close(self) -> None:
        for _, cancel in self._early.values():
            cancel.set()

    def start(self, subject: Subject) -> None:
        """Beside the next run, unless that would have to wait for the GPUs."""
        if not self._bench.prefetch or subject.overlay or subject in self._early:
            return
        order = self._orders.known(subject)
        if order and not order.gpus:
            cancel = Cancel(background=True)
            self._early[subject] = self._bench.start(lambda: self._ask(order, cancel), cancel), cancel

    def describe(self, subject: Subject, cancel: Cancel) -> str | None:
        while subject in self._early and not wait([self._early[subject][0]], 0.05).done:
            cancel.check()
        order = self._orders.known(subject)
        return self._ask(order, cancel) if order else None

    def _ask(self, order: Order, cancel: Cancel) -> str | None:
        site = self._bench.site
        key = digest(order.recipe.key, order.device, site.accelerators.identity)
        if self._known.get(key) is None and site.is_installed(order.recipe):
            with self._bench.gate.enter(cancel):
                self._known.put(key, site.describe(order, cancel) or "")
        return self._known.get(key) or None
