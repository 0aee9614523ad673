"""Inputs that ordinary ones lack, on which fp16 tends to fail: zeros, hidden rows, and the ends of the domain.

Each is made from a `base` trial, a sample or a generated one, and lies in the domain. The graph may not run on it.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import MAX_DIM
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import UnsupportedError
from graphcert.graph.types import tensor_type
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import MAX_GENERATED_TRIPS, Inputs
from graphcert.verify.inputs.mask_patterns import with_masks_kept
from graphcert.verify.inputs.sizes import Sizes, distinct

LARGEST = 1 << 25
"""The elements to which a tensor is grown, unless the base has a larger one."""

_HIGH = 0.9
"""The share of an input's elements that lie below a high level. Its outliers would make a level that no data has."""

_QUIET = 2.0**-10
"""Squares of ordinary values underflow at this scale, while the values themselves keep most of their bits."""

_WHOLE = 2048
"""fp16 holds every whole number up to this, and no odd one beyond."""

_CORNERS = 16
_MIXED_CORNERS = 2


def blanked(base: Trial, domain: Domain) -> Iterator[Trial]:
    """Masks all off, half off and all on; then the floats all zero; then each other input zero.

    That gives wholly hidden rows, rows of zeros and duplicate indices.
    """
    zeros = {name: np.zeros_like(x) for name, x in _free(base).items()}
    masks = _binary(base)
    changes = [{name: zeros[name]} for name in masks]
    changes.append({name: x for name, x in zeros.items() if dtypes.is_float(x.dtype) and name not in masks})
    changes += [{name: x} for name, x in zeros.items() if name not in masks]
    changes += [{name: fill(zeros[name]) for name in masks} for fill in (_padded, np.ones_like)]
    return varied(base, changes, domain)


def levelled(base: Trial, domain: Domain) -> Iterator[Trial]:
    """The floats all flat at a high level, then all very quiet, then flat at a low level.

    A variance cancels on a flat input, and squares underflow on a quiet one.
    """
    signals = _signals(base)
    high, low = ({name: _flat(x, share) for name, x in signals.items()} for share in (_HIGH, 1 - _HIGH))
    quiet = {name: np.asarray(x * _QUIET, x.dtype) for name, x in signals.items()}
    return varied(base, [high, quiet, low], domain)


def saturated(base: Trial, domain: Domain) -> Iterator[Trial]:
    """The floats all flat at their most extreme element. This is the corner of a range that nobody has stated."""
    flat = {name: np.full_like(x, x.flat[np.abs(x).argmax()]) for name, x in _signals(base).items()}
    return varied(base, [flat], domain)


def hidden(base: Trial, domain: Domain, masks: Collection[str]) -> Iterator[Trial]:
    """Those of the additive `masks` that have a range, wholly at its lower end and then at its upper one."""
    ends = {name: pair for name, pair in _ends(base, domain).items() if name in masks}
    changes = ({name: np.full_like(base.inputs[name], pair[side]) for name, pair in ends.items()} for side in (0, 1))
    return varied(base, changes, domain)


def unmasked(base: Trial, domain: Domain) -> Iterator[Trial]:
    """Every mask all on, so that no position is padding."""
    return varied(base, [{name: np.ones_like(base.inputs[name]) for name in _binary(base)}], domain)


def varied(base: Trial, changes: Iterable[Mapping[str, Array]], domain: Domain) -> Iterator[Trial]:
    """The base with each of the changes in turn, clipped to the domain. No inputs come twice."""
    made: list[Mapping[str, Array]] = [base.inputs]
    for change in changes:
        trial = _changed(base, {name: _clipped(x, domain.ranges.get(name)) for name, x in change.items()}, domain)
        if not any(all(_same(x, other[name]) for name, x in trial.inputs.items()) for other in made):
            made.append(trial.inputs)
            yield trial


def corners(base: Trial, domain: Domain) -> Iterator[Trial]:
    """Each input that has a range wholly at one of its ends, in combinations; then each element at either end."""
    ends, rng = _ends(base, domain), np.random.default_rng(base.seed)
    few = 2 ** len(ends) <= _CORNERS
    drawn = [(0,) * len(ends), (1,) * len(ends), *rng.integers(0, 2, (_CORNERS - 2, len(ends))).tolist()]
    for sides in (itertools.product((1, 0), repeat=len(ends)) if few else drawn) if ends else ():
        flat = {name: np.full_like(base.inputs[name], ends[name][i]) for name, i in zip(ends, sides)}
        yield _changed(base, flat, domain)
    for _ in range(_MIXED_CORNERS if ends else 0):
        mixed = {name: np.asarray(rng.choice(x, base.inputs[name].shape)) for name, x in ends.items()}
        yield _changed(base, mixed, domain)


def spread_over_ranges(base: Trial, domain: Domain, caches: Collection[str]) -> Iterator[Trial]:
    """The floats that have a range, drawn evenly from it. What the `caches` hold is the model's own doing."""
    rng = np.random.default_rng(base.seed)
    drawn = {
        name: np.asarray(rng.uniform(ends[0] / 2, ends[1] / 2, base.inputs[name].shape) * 2, ends.dtype)
        for name, ends in _ends(base, domain).items()
        if dtypes.is_float(ends.dtype) and name not in caches
    }
    if drawn:
        yield _changed(base, drawn, domain)


def end_sizes(inputs: Inputs, base: Trial, domain: Domain, largest: int) -> list[Sizes]:
    """The bounded dims all at their least, each at its greatest, all at their greatest, and each just below that.

    The others are as in a sample, or else as small as can be. Where a tensor would have more than `largest`
    elements, the bounded ones are halved until none has.
    """
    plan = inputs.sizes
    usual = {s.name: base.sizes.get(s.name, 1) if base.sample else 1 for s in plan.symbols}
    bounds = {name: ends for name, ends in domain.dims.items() if name in usual}
    highs = {name: high for name, (_, high) in bounds.items() if high < MAX_DIM}
    room = max(largest, inputs.largest(usual))

    def nearest(wish: dict[str, int]) -> Sizes | None:
        while any(wish.values()):
            sizes = plan.solve(usual | wish, wish) or plan.solve(usual | wish)
            if sizes is None or inputs.largest(sizes) <= room:
                return sizes
            wish = {name: size // 2 for name, size in wish.items()}
        return None

    lows = {name: max(low, 1) for name, (low, _) in bounds.items()}
    wishes = [lows, *({name: high} for name, high in highs.items()), highs]
    ends = distinct(map(nearest, wishes))
    # Ends tend to be powers of two, which fp16 holds. A count that it rounds shows only at an odd size.
    odd = [{name: sizes[name] - 1} for sizes in ends for name in highs if _is_long_and_even(sizes[name])]
    return [sizes for sizes in distinct([*ends, *map(nearest, odd)]) if sizes != base.sizes]


def _is_long_and_even(size: int) -> bool:
    return size > _WHOLE and size % 2 == 0


def resized(inputs: Inputs, base: Trial, sizes: Sizes) -> Iterator[Trial]:
    """Ways to fill these sizes, to try in turn. A sample's values are repeated, since they are the only true ones."""
    repeated = {name: _repeated(x, inputs, name, sizes) for name, x in base.inputs.items()} if base.sample else {}
    if repeated:
        yield replace(_changed(base, repeated, inputs.domain), sizes=sizes, max_elements=base.max_elements)
    floats = {name: x for name, x in repeated.items() if dtypes.is_float(x.dtype)}
    with suppress(UnsupportedError):
        for style in (distributions.NORMAL, *distributions.TAME):
            trial = inputs.trial(sizes, style, override=False)
            yield with_masks_kept(replace(trial, inputs={**trial.inputs, **floats}), inputs.domain)


def _repeated(x: Array, inputs: Inputs, name: str, sizes: Sizes) -> Array:
    stated = tensor_type(inputs.facts.types[name]).shape or ()
    for axis, size in enumerate(dims.substitute(dim, sizes) for dim in stated):
        if isinstance(size, int) and size != x.shape[axis]:
            shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
            x = x.take(np.arange(size) % x.shape[axis], axis) if x.shape[axis] else np.zeros(shape, x.dtype)
    return x


def _changed(base: Trial, arrays: Mapping[str, Array], domain: Domain) -> Trial:
    """Other values may ask for any size or number of trips, so it has the limits of a generated trial."""
    limits = min(base.max_elements, 4 * LARGEST), min(base.max_trips, MAX_GENERATED_TRIPS)
    trial = replace(base, inputs={**base.inputs, **arrays}, sample=False, max_elements=limits[0], max_trips=limits[1])
    return with_masks_kept(trial, domain)


def _free(base: Trial) -> dict[str, Array]:
    """The inputs that hold numbers which may be changed."""
    numbers = {name: x for name, x in base.inputs.items() if x.size and x.dtype.kind not in "Oc"}
    return {name: x for name, x in numbers.items() if name not in base.fixed}


def _binary(base: Trial) -> list[str]:
    """Whatever holds only 0 and 1 counts as a mask."""
    return [name for name, x in _free(base).items() if ((x == 0) | (x == 1)).all()]


def _signals(base: Trial) -> dict[str, Array]:
    """The float inputs that are neither masks nor single numbers."""
    floats = {name: x for name, x in _free(base).items() if dtypes.is_float(x.dtype) and np.isfinite(x).all()}
    masks = _binary(base)
    return {name: x for name, x in floats.items() if x.size > 1 and name not in masks}


def _flat(x: Array, share: float) -> Array:
    """Every element at the level below which this share of them lies."""
    return np.full_like(x, np.quantile(x.astype(np.float64), share))


def _same(x: Array, y: Array) -> bool:
    return x is y or np.array_equal(x, y)


def _padded(mask: Array) -> Array:
    """Ones in the first half of each row."""
    rows = np.atleast_1d(np.ones_like(mask))
    rows[..., (rows.shape[-1] + 1) // 2 :] = 0
    return rows.reshape(mask.shape)


def _clipped(x: Array, stated: tuple[float, float] | None) -> Array:
    return x if stated is None else np.asarray(np.clip(x, *_held(stated, x.dtype)), x.dtype)


def _ends(base: Trial, domain: Domain) -> dict[str, Array]:
    """For each input with a closed range, the least and the greatest value of its type in there."""
    closed = {name for name, ends in domain.value_bounds.items() if all(map(math.isfinite, ends))} - set(base.fixed)
    given = {name: x for name, x in base.inputs.items() if name in closed}
    return {name: _held(domain.value_bounds[name], x.dtype) for name, x in given.items() if x.dtype.kind not in "Oc"}


def _held(stated: tuple[float, float], dtype: dtypes.DType) -> Array:
    low, high = stated
    if not dtypes.is_float(dtype):
        least, most = dtypes.integer_range(dtype)
        return np.array([math.ceil(min(max(low, least), most)), math.floor(max(min(high, most), least))], dtype)
    greatest = dtypes.float_format(dtype)[2]
    ends = np.clip([low, high], -greatest, greatest).astype(dtype)
    outside = (ends.astype(np.float64) < low) | (ends.astype(np.float64) > high)
    return np.where(outside, np.nextafter(ends, ends[::-1]), ends)
