"""An attention block as the standard's Attention, from opset 23."""

import math
from dataclasses import replace

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.passes.attention import masks
from graphcert.passes.attention.block import Addend, guarded
from graphcert.passes.attention.heads import split
from graphcert.passes.attention.reading import Reading
from graphcert.passes.value import Value, build, build_many

FIRST_OPSET = 23


def may_be_empty(reading: Reading) -> list[Dim]:
    """Those of its sizes that may be 0, and that onnxruntime's kernel would then refuse."""
    batch, _, queries, _ = reading.shape
    return [size for size in (batch, queries, reading.new[0].shape[2]) if not dims.at_most(1, size)]


def fused(reading: Reading) -> Value:
    root, pattern, (keys, values) = reading.root, reading.pattern, reading.new
    operands = reading.queries, keys, values
    is_flag = pattern is not None and not pattern.padding and (reading.is_aligned or not pattern.is_causal)
    in_rows = keys.is_rows and values.is_rows
    counts = {"q_num_heads": reading.queries.count, "kv_num_heads": keys.count} if in_rows else {}
    y, *presents = build_many(
        "Attention",
        3 if reading.caches else 1,
        *(x.rows(root) if in_rows else x.heads(root) for x in operands),
        None if is_flag else _mask(reading),
        *reading.pasts,
        is_causal=1 if is_flag and pattern and pattern.is_causal else None,
        scale=reading.scale,
        softcap=reading.block.scores.softcap or None,
        **counts,
    )
    for cache, present in zip(reading.caches or (), presents):
        cache.present.hand_over(present)
    # The op gives zeros where every key is hidden, but not where a mask of any floats holds a NaN.
    is_known = is_flag or all(masks.switch_of(x.value) or x.value.is_constant for x in reading.block.scores.addends)
    if reading.block.is_guarded and not is_known:
        y = guarded(y)
    return reading.result(
        split(root, y, reading.queries.count) if in_rows else y, [] if is_flag else reading.mask_edge()
    )


def _mask(reading: Reading) -> Value:
    """Flags where those mean the same, and otherwise a float to add."""
    addends = reading.block.scores.addends
    switch = masks.switch_of(addends[0].value) if len(addends) == 1 else None
    if switch and switch.fill == -math.inf:
        return masks.total(reading.root, [Addend(switch.keep(), addends[0].frame)], reading.shape)
    return masks.total(reading.root, [replace(x, value=_above_lowest(x.value)) for x in addends], reading.shape)


def _above_lowest(addend: Value) -> Value:
    """With the next float in place of the lowest, which onnxruntime's kernel takes for -inf.

    A query that sees no key would otherwise get zeros there, and not the mix of all values that it has now.
    """
    lowest = addend.dtype.type(masks.lowest(addend))
    above = np.nextafter(lowest, addend.dtype.type(0))
    if switch := masks.switch_of(addend):
        zero = addend.constant(np.zeros((), addend.dtype))
        return replace(switch, fill=float(above)).around(zero) if switch.fill == lowest else addend
    if addend.is_constant:
        return addend.constant(np.where(addend.array == lowest, above, addend.array))
    return build("Where", build("Equal", addend, lowest), above, addend)
