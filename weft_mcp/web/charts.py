"""The figures that a template needs to draw a chart."""

from __future__ import annotations

import math
from dataclasses import dataclass

_BINS = 24


@dataclass(frozen=True)
class Histogram:
    """Run durations in bins on a logarithmic axis, since they differ by factors. `edges` bound the `counts`."""

    counts: list[int]
    edges: list[float]

    def place(self, seconds: float) -> float:
        """Where a duration lies, as a share of the axis."""
        low, high = self.edges[0], self.edges[-1]
        return math.log(max(seconds, low) / low) / math.log(high / low)


def histogram(ordered: list[float]) -> Histogram:
    """Put durations, which are sorted and at least one, into bins."""
    low, high = max(ordered[0], 0.001) / 1.25, max(ordered[-1], 0.001) * 1.25
    chart = Histogram([0] * _BINS, [low * (high / low) ** (index / _BINS) for index in range(_BINS + 1)])
    for seconds in ordered:
        chart.counts[int(chart.place(seconds) * _BINS)] += 1
    return chart


def ceiling(most: float) -> float:
    """A round top for an axis, whose half is round too."""
    if most <= 0:
        return 2
    unit: float = 10 ** math.floor(math.log10(most))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= most)
