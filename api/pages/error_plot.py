"""The plot of what each layer of a conversion adds to the error, by its place in the graph, on a log scale.

`x` is a percentage, and heights are in pixels from the top, as in `plot.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphcert.results.accuracy import percent, share_text
from graphcert.verify.judge.error_sources import ErrorSource

_TOP, _BOTTOM = 16, 236
_DECADES = 4


@dataclass(frozen=True)
class Stem:
    title: str
    style: str
    x: float
    y: float


@dataclass(frozen=True)
class ErrorPlot:
    """`levels` label the axis of errors, and `budget` is the height of the error that is allowed in all."""

    stems: Sequence[Stem]
    levels: Sequence[tuple[float, str]]
    budget: float
    bottom: int = _BOTTOM


def plotted(sources: Sequence[ErrorSource], budget: float) -> ErrorPlot:
    """The scale runs from the greatest error, or the budget, to well below the lesser of the two."""
    greatest = max((source.error for source in sources), default=budget)
    top = math.ceil(math.log10(max(greatest, budget)))
    least = min(top - _DECADES, math.floor(math.log10(min(greatest, budget))) - 1)

    def height(error: float) -> float:
        return round(_TOP + (top - max(math.log10(error), least)) / (top - least) * (_BOTTOM - _TOP), 1)

    def stem(source: ErrorSource) -> Stem:
        style = "wrong" if source.is_wrong else "measured" if source.measured else "estimated"
        return Stem(
            f"{source.node}: {share_text(source)}", style, round(2 + 96 * source.place, 2), height(source.error)
        )

    levels = [(height(10.0**power), percent(10.0**power)) for power in range(least, top + 1)]
    return ErrorPlot(list(map(stem, reversed(sources))), levels, height(budget))
