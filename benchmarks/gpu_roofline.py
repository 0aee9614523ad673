"""The time that a workload would take on a card that always ran at its measured rates. It is an estimate."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_builder import DTYPES
from gpu_models import Bert, Convolution, Int4Llama, Llama, ResNet
from gpu_workloads import Workload


class Need(NamedTuple):
    """The multiply-adds of a run, and the floats that it must read or write."""

    products: float
    elements: float


@dataclass(frozen=True)
class Rates:
    """For each second: the bytes that a copy reads and writes, and the multiply-adds of a large product in BLAS."""

    copy: float
    blas: float

    def ideal_seconds(self, work: Workload) -> float:
        products, elements = need(work)
        return max(products / self.blas, elements * DTYPES[work.dtype].itemsize / self.copy)


def need(work: Workload) -> Need:
    """Each product reads its operands and writes its result once. All else is free, attention's scores included."""
    model, batch, length, past = work.model, work.batch, work.length, work.past
    match model:
        case Convolution():
            parts = [_conv(batch, length, model.channels, model.channels, 3)]
        case ResNet():
            parts, side = [_conv(batch, length, 3, model.width, 7, 2)], -(-length // 4)
            for _, before, middle, stride in model.blocks():
                parts += [_conv(batch, side, before, middle, 1), _conv(batch, side, middle, middle, 3, stride)]
                side = -(-side // stride)
                parts += [_conv(batch, side, middle, 4 * middle, 1), Need(0, batch * side**2 * 4 * middle)]  # Residual.
                if before != 4 * middle:
                    parts.append(_conv(batch, side, before, 4 * middle, 1))
            parts.append(_linear(batch, 4 * middle, model.classes))
        case Bert():
            rows, hidden = batch * length, model.hidden
            shapes = (hidden, 3 * hidden), (hidden, hidden), (hidden, model.inner), (model.inner, hidden)
            attention = Need(2 * rows * length * hidden, 4 * rows * hidden)
            parts = [*(_linear(rows, *shape) for shape in shapes), attention] * model.layers
        case Llama():
            rows, hidden, cached = batch * length, model.hidden, 2 * model.key_heads * model.head
            stored = 1 / 4 + 1 / model.block if isinstance(model, Int4Llama) else 1
            shapes = (hidden, hidden + cached), (hidden, hidden), (hidden, 2 * model.inner), (model.inner, hidden)
            keys = past + (length + 1) / 2  # What a query sees, on average.
            attention = Need(2 * rows * keys * hidden, 2 * rows * hidden + batch * (past + length) * cached)
            parts = [*(_linear(rows, *shape, stored) for shape in shapes), attention] * model.layers
            parts.append(_linear(batch, hidden, model.vocabulary, stored))
    return Need(*map(sum, zip(*parts)))


def _conv(batch: int, side: int, before: int, after: int, window: int, stride: int = 1) -> Need:
    results, weights = batch * (-(-side // stride)) ** 2, before * after * window**2
    return Need(results * weights, batch * side**2 * before + weights + results * after)


def _linear(rows: int, before: int, after: int, stored: float = 1) -> Need:
    """A weight takes the room of `stored` floats."""
    return Need(rows * before * after, rows * (before + after) + stored * before * after)
