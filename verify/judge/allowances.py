"""Everything that the judge lets pass, each with its reason. There is no tolerance besides these.

An *excuse* marks the elements of which nothing is asked. An *allowance* yields, for each element, how far rounding may
have moved it: its *width*. Most draw a sample of noise for each yield, so widths only grow, and the judge stops asking
once every gap is explained. Both give one array for each output.

An allowance that is too narrow gives a false alarm, and one that is too wide hides a wrong rewrite. So each has a
test that fails without it, and moves only what the rewrite could have rounded otherwise.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.traversal import reached
from graphcert.interp.values import Held, Mode
from graphcert.ops import prim
from graphcert.ops.flow import Point, copies, flow_of, names
from graphcert.verify.differences import is_nan
from graphcert.verify.elementwise import distance, last_bits, ulps
from graphcert.verify.judge.hearing import MAX_SAMPLES, Hearing
from graphcert.verify.judge.noise import Spread, new_floats, rounded_attributes, rounded_constants

Widths: TypeAlias = Sequence[Array]
Excuse: TypeAlias = Callable[[Hearing], Sequence[Array]]
Allowance: TypeAlias = Callable[[Hearing], Iterator[Widths]]

WIDTHS_FOR_ONE = 16
"""How many times its width one element may be off."""
WIDTHS_FOR_MOST = 2
"""The same for most elements at once, in one direction. Noise has none, but a rounded constant has a little."""

_WAITING_TURNS = 3
"""Most gaps are explained by the first few samples of `rounded_results`, so the rarer causes wait that long."""


def unspecified_nan(hearing: Hearing) -> list[Array]:
    """Where `before` means NaN, `after` may give anything."""
    return [np.array(False) if hearing.options.same_nans else is_nan(x) for x in hearing.truth]


def same_in_its_type(hearing: Hearing) -> list[Array]:
    """The output's type cannot tell the two meanings apart."""
    pairs = zip(hearing.truth, hearing.claim)
    return [np.asarray(dtypes.is_float(x.dtype) and x.declared() == y.declared()) for x, y in pairs]


def lost_alike(hearing: Hearing) -> list[Array]:
    """An explicit Cast overflows even in exact mode. That is no change where real runs of both overflow alike."""

    def lost(old: Held, new: Held, truth: Held) -> Array:
        finite = np.isfinite(old.array)
        if old.shape != truth.shape or finite.all():
            return np.array(False)
        return np.asarray(~finite & (distance(old, new) == 0))

    return list(map(lost, hearing.old, hearing.new, hearing.truth))


_FLOAT64_ULP = 2.0**-52
_LARGEST_TERM = 1e5
"""A mask's fill must not excuse the elements beside it."""


def last_bit(hearing: Hearing) -> Iterator[Widths]:
    """If every node counts as rewritten, an inexact output is sure to move by half an ulp. That spares the samples."""
    if hearing.options.region is None:
        yield list(map(last_bits, hearing.truth))


def float64_insides(hearing: Hearing) -> Iterator[Widths]:
    """A node that works in float64 inside, as a Fourier transform does, leaves such noise where its terms cancel.

    One whose insides depend on the sizes may do so too.
    """
    points = flow_of(hearing.before, hearing.options.analyzer).points
    inner = (p for p in points if p.is_float and p.args and not p.name)
    if any(p.tensor.dtype == dtypes.FLOAT64 or isinstance(p.prim, prim.Opaque) for p in inner):
        narrow = (dtypes.is_float(x.dtype) and x.dtype != dtypes.FLOAT64 for x in hearing.truth)
        sizes = (np.fmin(np.abs(x.array.astype(np.float64)), _LARGEST_TERM) for x in hearing.truth)
        yield [np.full(x.shape, _FLOAT64_ULP * x.max(initial=0) * is_narrow) for x, is_narrow in zip(sizes, narrow)]


def rounded_results(hearing: Hearing) -> Iterator[Widths]:
    """What the rewritten nodes compute is rounded, and a tool that computes some of it beforehand rounds otherwise."""

    def sample(by: int) -> list[Held] | None:
        return hearing.shaker.outputs(hearing.before, Mode.JITTER, by, region=hearing.options.region)

    return sampled(hearing, hearing.spread("results"), hearing.truth, sample)


def new_constants(hearing: Hearing) -> Iterator[Widths]:
    """A constant or an attribute that only `after` has may be a rounded result, as 1/3 is.

    To store it in a type that is narrower than any of `before` is a conversion, and no fold.
    """
    yield from repeat((), _WAITING_TURNS)
    types = {point.tensor.dtype for point in flow_of(hearing.before, hearing.options.analyzer).points if point.is_float}
    stored = new_floats(hearing.after, hearing.before)
    constants = {
        name
        for name in rounded_constants(hearing.after, hearing.before)
        if not types or any(dtypes.holds_all(stored[name].array.dtype, own) for own in types)
    }
    attributes = rounded_attributes(hearing.after, hearing.before)

    def sample(by: int) -> list[Held] | None:
        return hearing.shaker.outputs(hearing.after, Mode.JITTER, by, constants, by, attributes)

    yield from sampled(hearing, Spread(hearing.claim), hearing.claim, sample)


def old_constants(hearing: Hearing) -> Iterator[Widths]:
    """A folded constant is off by ulps of what went into it, however small it came out itself.

    Nothing was folded if `after` has no new constant, nor from one that is only compared. To move such a constant
    would excuse every needle that `after` has dropped.
    """
    yield from repeat((), _WAITING_TURNS)
    values = flow_of(hearing.before, hearing.options.analyzer).values
    constants = {name for name in rounded_constants(hearing.before, hearing.after) if not _only_compared(values[name])}

    def sample(by: int) -> list[Held] | None:
        return hearing.shaker.outputs(hearing.before, Mode.JITTER, 0, constants, by)

    if constants and new_floats(hearing.after, hearing.before):
        yield from sampled(hearing, Spread(hearing.truth), hearing.truth, sample)


def shared_cast(hearing: Hearing) -> Iterator[Widths]:
    """A rewritten Cast's rounding is noise only if `after` rounds as coarsely, as when it computes in that type."""
    yield from repeat((), _WAITING_TURNS)
    region = set(hearing.region)
    points = flow_of(hearing.before, hearing.options.analyzer).points
    casts = [p for p in points if p.function == "cast" and p.node in region and p.is_float and p.args[0].is_float]
    narrowing = (cast for cast in casts if not dtypes.holds_all(cast.tensor.dtype, cast.args[0].tensor.dtype))
    narrowed = names(user for cast in narrowing for user in cast.users)

    def old(by: int) -> list[Held] | None:
        return hearing.shaker.outputs(hearing.before, Mode.JITTER, 0, narrowed, by)

    def new(by: int) -> list[Held] | None:
        return hearing.shaker.outputs(hearing.after, Mode.JITTER, by)

    if narrowed:
        of_casts = sampled(hearing, Spread(hearing.truth), hearing.truth, old)
        of_after = sampled(hearing, Spread(hearing.claim), hearing.claim, new)
        yield from (list(map(np.minimum, *both)) for both in zip(of_casts, of_after))


def own_error(hearing: Hearing) -> Iterator[Widths]:
    """`after` need be no more accurate than `before` is, or than the output's type can be."""
    yield [ulps(truth, into=distance(x, truth)) for x, truth in zip(hearing.old, hearing.truth)]


def excused_meaning(hearing: Hearing) -> Iterator[Widths]:
    """What was excused of the meaning shows in a real run too. This width allows it twice over, and no more."""
    yield [distance(*pair, factor=2 / WIDTHS_FOR_ONE) for pair in zip(hearing.truth, hearing.claim)]


def neighbouring_inputs(hearing: Hearing) -> Iterator[Widths]:
    """`before` may be accurate on these inputs by luck. Its error on inputs an ulp away says what to expect."""

    def sample(by: int) -> list[Held] | None:
        # Jitter does not overflow or underflow as real runs do.
        mode = Mode.STRICT if spread.samples % 4 == 3 else Mode.JITTER
        return hearing.shaker.outputs(hearing.before, mode, by, hearing.free_inputs, by)

    spread = hearing.spread("inputs")
    return sampled(hearing, spread, hearing.truth, sample)


def neighbouring_factors(hearing: Hearing) -> Iterator[Widths]:
    """The same luck: a rewritten matrix product of whole numbers is exact, though no float input leads to it."""
    yield from repeat((), _WAITING_TURNS)
    region, points = set(hearing.region), flow_of(hearing.before, hearing.options.analyzer).points
    products = {p.node for p in points if p.node in region and p.is_float and isinstance(p.prim, prim.MatMul)}
    operands = (name for node in products if node for name in node.inputs if name in hearing.before.producers)
    factors = set(filter(hearing.is_exact, operands))

    def sample(by: int) -> list[Held] | None:
        return hearing.shaker.outputs(hearing.before, Mode.JITTER, by, factors, by)

    if factors:
        yield from sampled(hearing, Spread(hearing.truth), hearing.truth, sample)


def noise_beside_steps(hearing: Hearing) -> Iterator[Widths]:
    """With the settled steps held, everything else may still round otherwise in the two real runs."""
    constants = rounded_constants(hearing.before, hearing.after)
    moving = hearing.free_inputs.union(constants).difference(hearing.options.unrun)

    def sample(by: int) -> list[Held] | None:
        return hearing.settled_shaker.outputs(hearing.before, Mode.JITTER, by, moving, by)

    yield [np.zeros(x.shape) if name in hearing.settled else ulps(x) for name, x in zip(hearing.labels, hearing.old)]
    yield from sampled(hearing, Spread(hearing.old), hearing.old, sample)


def _only_compared(constant: Point) -> bool:
    spread = reached([constant], copies)
    uses = [user for point in spread for user in point.users if user not in spread]
    return bool(uses) and all(user.traits.compares for user in uses)


def sampled(
    hearing: Hearing, spread: Spread, center: Sequence[Held], sample: Callable[[int], list[Held] | None]
) -> Iterator[Widths]:
    """Later samples move further, to reach every threshold within the allowance; they then earn less for it."""
    if spread.samples:
        yield spread.widths
    while spread.samples < hearing.options.samples:
        by = 1 if spread.samples < MAX_SAMPLES // 2 else 8
        spread.add(sample(by), center, by)
        yield spread.widths


EXCUSES: list[Excuse] = [unspecified_nan, same_in_its_type, lost_alike]
FOR_MEANING: list[Allowance] = [last_bit, float64_insides, rounded_results, new_constants, old_constants, shared_cast]
FOR_ACCURACY: list[Allowance] = [own_error, excused_meaning, neighbouring_inputs, neighbouring_factors]
FOR_STEPS: list[Allowance] = [noise_beside_steps]
