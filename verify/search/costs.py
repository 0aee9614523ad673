"""What a trial at some sizes would cost, estimated from the shapes of the graphs' primitives before it is run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from graphcert.graph import dims
from graphcert.graph.dims import Shape
from graphcert.ops import prim
from graphcert.ops.flow import Flow
from graphcert.verify.evaluation import STORE_BYTES
from graphcert.verify.inputs.sizes import Sizes
from graphcert.verify.judge.hearing import MAX_SAMPLES

LARGE_TENSOR, _LARGEST_TENSOR = 2_000_000, 80_000_000
FEW_SAMPLES = 8
_SAMPLED_TRIPS = 4096
_LIVE_TENSORS = 5
_TERMS_PER_ELEMENT = 32
_PRIMITIVE_WORK = 10_000


@dataclass(frozen=True)
class TrialCost:
    """Of one trial. `largest` counts the elements of the largest tensor, inside fused ops too. `work` counts those of
    all tensors, with a share for each term of a matrix product and for each primitive. A loop counts for one trip.
    """

    largest: int
    work: float

    @property
    def fits(self) -> bool:
        return self.largest <= _LARGEST_TENSOR

    @property
    def samples(self) -> int:
        """How many samples of rounding noise it can afford."""
        return MAX_SAMPLES if self.largest <= LARGE_TENSOR else FEW_SAMPLES

    @property
    def store(self) -> int:
        """The bytes of results that a run must keep so as not to compute its operands again."""
        return max(STORE_BYTES, 8 * _LIVE_TENSORS * self.largest)


def samples_for(trips: int) -> int:
    """How many samples of rounding noise a run can afford whose loops take so many trips. Each takes them all again."""
    return min(max(_SAMPLED_TRIPS // max(trips, 1), FEW_SAMPLES), MAX_SAMPLES)


def cost_of(flows: Iterable[Flow], sizes: Sizes) -> TrialCost:
    """A tensor whose size depends on data counts for nothing."""

    @cache
    def count(shape: Shape) -> int:
        elements = dims.substitute(dims.product(shape), sizes)
        return elements if isinstance(elements, int) else 0

    computed = [point.tensor for flow in flows for point in flow.points if point.weight is None]
    terms = sum(count(x.shape) * count(x.args[0].shape[-1:]) for x in computed if isinstance(x.prim, prim.MatMul))
    counts = [count(x.shape) for x in computed if not isinstance(x.prim, prim.Windows | prim.Broadcast)]
    return TrialCost(max(counts, default=0), sum(counts) + terms / _TERMS_PER_ELEMENT + _PRIMITIVE_WORK * len(computed))
