"""What the addends of the scores hide: later keys, padding, or anything else."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import BOOL, FLOAT32, Array
from graphcert.graph.traversal import nearest_first
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.analysis.shape_values import shape_vector
from graphcert.passes.attention.block import ABSORBING, Addend
from graphcert.passes.attention.probe import Probe
from graphcert.passes.value import Unknown, Value, build

_COARSE = -1e5
_MAX_BEHIND = 16


@dataclass(frozen=True)
class Switch:
    """An addend that is 0 where `flags` is `visible`, and `fill` elsewhere."""

    flags: Value
    visible: bool
    fill: float

    def keep(self) -> Value:
        return self.flags if self.visible else build("Not", self.flags)

    def around(self, x: Value) -> Value:
        """`x` where a key is visible, and the fill elsewhere."""
        fill = np.array(self.fill, x.dtype)
        return build("Where", self.flags, *((x, fill) if self.visible else (fill, x)))


def switch_of(addend: Value) -> Switch | None:
    if addend.op != "Where":
        return None
    flags, *options = addend.args
    for visible, (zero, fill) in ((True, options), (False, options[::-1])):
        if zero.is_all(0) and fill.is_constant and zero.array.size == fill.array.size == 1:
            return Switch(flags, visible, float(fill.array.item()))
    return None


@dataclass(frozen=True)
class Pattern:
    """A mask that hides with `fill` the later keys if it `is_causal`, and those that `padding` does not keep.

    `padding` has a flag for each key of each row of the batch, in that order.
    """

    is_causal: bool = False
    padding: Switch | None = None
    fill: float = -math.inf


def pattern_of(addends: Sequence[Addend], shape: Shape, probe: Probe) -> Pattern | None:
    """What the addends come to, if it is that simple. `shape` is that of the scores, with one axis for the heads."""
    if len(addends) != 1:
        return None if addends else Pattern()
    addend = addends[0].value
    with suppress(Unknown):
        numbers = probe.array(addend, {})
        fill = float(numbers.min())
        if not np.isin(numbers, (0, fill)).all():
            return None
        return _by_position(numbers == 0, shape, probe, fill)
    *_, source = probe.links(addend)
    if not (switch := switch_of(source.value)):
        return None
    if source.value != addend or not switch.visible:
        is_padding = switch.flags.shape == source.value.shape and _is_per_key(source.index, addends[0], shape, probe)
        return (
            Pattern(False, switch, switch.fill) if is_padding and _size(switch.flags) == shape[0] * shape[3] else None
        )
    keep, padding = np.ones((), BOOL), []
    for part in _conjuncts(switch.flags):
        try:
            keep = keep & probe.array(part, {})
        except Unknown:
            padding.append(part)
    pattern = _by_position(keep, shape, probe, switch.fill)
    if pattern is None or len(padding) != 1 or _size(padding[0]) != shape[0] * shape[3]:
        return None
    is_padding = _is_per_key(probe.places(padding[0].shape), addends[0], shape, probe)
    return replace(pattern, padding=replace(switch, flags=padding[0])) if is_padding else None


def _size(x: Value) -> Dim:
    return dims.product(x.shape)


def _is_per_key(index: Array, addend: Addend, shape: Shape, probe: Probe) -> bool:
    """Whether the index, once it is spread over the scores, counts through the batch and the keys."""
    if index.ndim > 1 and index.shape[-2] > 1:
        if (index != index[..., :1, :]).any():
            return False
        index = index[..., :1, :]
    batch, heads, _, keys = probe.sizes(shape)
    try:
        spread = np.broadcast_to(index, (*probe.sizes(addend.frame[:-2]), 1, keys)).reshape(batch, heads, keys)
    except ValueError:
        return False
    return bool((spread == np.arange(batch * keys).reshape(batch, 1, keys)).all())


def _conjuncts(keep: Value) -> Iterator[Value]:
    """Flags that are all true just where `keep` is, once they are broadcast."""
    if keep.op in ("And", "Expand"):
        for part in keep.args if keep.op == "And" else keep.args[:1]:
            yield from _conjuncts(part)
    else:
        yield keep


def _by_position(keep: Array, shape: Shape, probe: Probe, fill: float) -> Pattern | None:
    """The pattern of flags that follow from the sizes alone."""
    queries, keys = probe.sizes(shape[2:])
    if keep.all():
        return Pattern(fill=fill)
    is_causal = keep.shape[-2:] == (queries, keys) and (keep == np.tri(queries, keys, keys - queries, BOOL)).all()
    return Pattern(True, fill=fill) if is_causal and fill <= ABSORBING else None


def hides_for_good(addends: Sequence[Addend]) -> bool:
    """Whether a masked score may be -inf, for all that can be seen here."""
    switch = switch_of(addends[0].value) if len(addends) == 1 else None
    if len(addends) == 1 and addends[0].value.is_constant:
        return not np.isfinite(addends[0].value.array).all()
    return bool(addends) and (switch is None or switch.fill == -math.inf)


def lowest(x: Value) -> float:
    """The lowest finite number of its type."""
    return -dtypes.float_format(x.dtype)[2]


def total(root: Value, addends: Sequence[Addend], shape: Shape) -> Value:
    """Their sum as fused ops take it, for scores of this shape. It may still repeat along the batch and the heads."""
    if len(addends) > 1 and any(_rounds_scores(addend.value) for addend in addends):
        raise Unknown
    result = _with_four_axes(root, addends[0], shape)
    for addend in addends[1:]:
        if addend.selects and (switch := switch_of(addend.value)):
            flags = _with_four_axes(root, replace(addend, value=switch.flags), shape)
            result = replace(switch, flags=flags).around(result)
        else:
            result += _with_four_axes(root, addend, shape)
    if result.shape[2:] == shape[2:]:
        return result
    lacking = tuple(1 if own == wanted else wanted for own, wanted in zip(result.shape[2:], shape[2:]))
    return build("Expand", result, shape_vector(root, lacking))


def _rounds_scores(addend: Value) -> bool:
    """Whether it is made with a fill such as -1e9, which leaves a few bits of a score. Which, the order decides."""

    def made_of(x: Value) -> list[Value]:
        return [y for y in x.args if y.dtype == x.dtype] if x.op and not x.is_constant else []

    fills = (x.array for x in islice(nearest_first([addend], made_of), _MAX_BEHIND) if x.is_constant)
    return any(((fill > ABSORBING) & (fill < _COARSE)).any() for fill in fills if fill.dtype == FLOAT32)


def _with_four_axes(root: Value, addend: Addend, shape: Shape) -> Value:
    x, frame = addend.value, addend.frame
    if x.rank > len(frame):
        raise Unknown
    own = (1,) * (len(frame) - x.rank) + x.shape
    leading, varying = frame[:-2], [dim != 1 for dim in own[:-2]]
    if len(frame) == 4 and frame[1] == shape[1]:
        return reshaped(root, x, own)
    # The first so many axes make up the batch, and the others the heads. Each part repeats as a whole or not at all.
    cut = next((i for i in range(len(frame) - 1) if dims.product(leading[i:]) == shape[1]), None)
    parts = [range(len(leading))] * 2 if cut is None else [range(cut), range(cut, len(leading))]
    varies = [any(varying[axis] for axis in part) for part in parts]
    wanted: list[Dim] = list(own)
    for part in (part for part, flag in zip(parts, varies) if flag):
        wanted[part.start : part.stop] = leading[part.start : part.stop]
    if tuple(wanted) != own:
        x = build("Expand", x, shape_vector(root, tuple(wanted)))
    return reshaped(root, x, (*(size if flag else 1 for size, flag in zip(shape, varies)), *own[-2:]))
