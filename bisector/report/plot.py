"""Where the points and ticks of a plot go; plot.html draws them. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bisector.model.observation import Verdict

WIDTH, HEIGHT = 880, 260
LEFT, RIGHT, TOP, BOTTOM = 72, 860, 14, 226


@dataclass(frozen=True)
class PlotPoint:
    label: str
    value: float
    verdict: Verdict


@dataclass(frozen=True)
class Plot:
    name: str
    points: list[tuple[float, float, PlotPoint]]
    trend: list[tuple[float, float]]  # through each label's median
    ticks: list[tuple[float, str]]
    first: str
    last: str
    box: tuple[int, ...] = (WIDTH, HEIGHT, LEFT, RIGHT, BOTTOM)


def metric_plot(name: str, labels: Sequence[str], samples: Sequence[PlotPoint]) -> Plot | None:
    """`labels` are the places along the axis, oldest first. None when there is nothing to draw."""
    xs = {label: round(LEFT + (RIGHT - LEFT) * (i + 0.5) / len(labels), 1) for i, label in enumerate(labels)}
    samples = [sample for sample in samples if sample.label in xs and math.isfinite(sample.value * 4)]
    if not samples:
        return None
    ticks = _ticks(min(sample.value for sample in samples), max(sample.value for sample in samples))

    def height(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * ((value - ticks[0]) / (ticks[-1] - ticks[0])), 1)

    points = [(xs[sample.label], height(sample.value), sample) for sample in samples]
    columns: dict[float, list[float]] = {}
    for x, y, _ in points:
        columns.setdefault(x, []).append(y)
    trend = [(x, sorted(ys)[len(ys) // 2]) for x, ys in sorted(columns.items())]
    return Plot(name, points, trend, [(height(tick), f"{tick:g}") for tick in ticks], labels[0], labels[-1])


def _ticks(low: float, high: float) -> list[float]:
    """Round values that enclose the samples."""
    rough = max((high - low) / 4, abs(high) * 1e-4, 1e-300) if high > low else max(abs(high) / 4, 1e-3)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    return [step * index for index in range(math.ceil(low / step) - 1, math.floor(high / step) + 2)]
