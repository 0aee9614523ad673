"""An attention block as onnxruntime's MultiHeadAttention.

GroupQueryAttention is never built: it refuses a batch that adds several tokens to a cache, and ignores padding on the
left. The heads that share their keys become further queries of one head instead, so no key is repeated.
"""

from contextlib import suppress

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT32, INT32
from graphcert.passes.analysis.reordering import transposed
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.analysis.shape_values import shape_vector
from graphcert.passes.attention import masks
from graphcert.passes.attention.block import guarded
from graphcert.passes.attention.heads import Operand, split
from graphcert.passes.attention.masks import Pattern, Switch
from graphcert.passes.attention.reading import Reading
from graphcert.passes.value import Unknown, Value, build, build_many

_SWAP = [0, 1, 3, 2, 4]


def fused(reading: Reading) -> Value:
    root, (keys, values), pattern = reading.root, reading.new, _usable_pattern(reading)
    repeats = reading.queries.count // keys.count
    padding = pattern.padding if pattern else None
    bias = None if pattern else masks.total(root, reading.block.scores.addends, reading.shape)
    same_size = keys.shape[3] == values.shape[3]
    if reading.caches and not same_size:
        raise Unknown
    as_heads = same_size and not (reading.caches or keys.is_rows or values.is_rows)
    old = [cache.present for cache in reading.caches or ()] or ([] if as_heads else _wanted_later(root, keys, values))
    y, *presents = build_many(
        "com.microsoft.MultiHeadAttention",
        1 + len(old),
        _stacked(root, reading.queries, repeats),
        *(x.heads(root) if as_heads else x.rows(root) for x in (keys, values)),
        None,
        _key_mask(reading, padding) if padding else None,
        bias and _stacked_bias(root, bias, repeats),
        *reading.pasts,
        num_heads=keys.count,
        scale=reading.scale,
        unidirectional=1 if pattern and pattern.is_causal else None,
        mask_filter_value=pattern.fill if pattern and padding else None,
    )
    for earlier, present in zip(old, presents):
        earlier.hand_over(present)
    # In fp16 the lowest float and a score may add up to -inf too.
    may_be_nan = root.dtype != FLOAT32 or ((bias or padding) and masks.hides_for_good(reading.block.scores.addends))
    if reading.block.is_guarded and may_be_nan:
        y = guarded(y)
    edge = reading.mask_edge() if pattern is None else [padding.flags] if padding else []
    return reading.result(_unstacked(root, y, reading.queries, repeats), edge)


def _usable_pattern(reading: Reading) -> Pattern | None:
    """The kernel hides later keys with the lowest float, so padding beside them must be hidden with it too."""
    pattern = reading.pattern
    if pattern is None or not pattern.is_causal:
        return pattern
    is_plain = reading.is_aligned and reading.keys.count == reading.queries.count
    return pattern if is_plain and (not pattern.padding or pattern.fill == -dtypes.float_format(FLOAT32)[2]) else None


def _key_mask(reading: Reading, padding: Switch) -> Value:
    batch, _, _, keys = reading.shape
    return build("Cast", reshaped(reading.root, padding.keep(), (batch, keys)), to=dtypes.to_onnx(INT32))


def _wanted_later(root: Value, keys: Operand, values: Operand) -> list[Value]:
    """The keys and the values as heads, if the graph has both for other uses, as a decoder's first step does."""
    heads = [x.heads(root) for x in (keys, values)]
    is_wanted = heads[0] != heads[1] and keys.shape == values.shape and all(map(root.may_take_over, heads))
    is_wanted = is_wanted and root.scope.falling_with(root.node).isdisjoint(x.node for x in heads)
    return heads if is_wanted else []


def _stacked(root: Value, queries: Operand, repeats: int) -> Value:
    """The queries as rows, in which the heads of a group follow each other along the length."""
    if repeats == 1:
        return queries.rows(root)
    batch, count, length, size = queries.shape
    apart = reshaped(root, queries.rows(root), (batch, length, count // repeats, repeats, size))
    x, width = transposed(apart, _SWAP), count // repeats * size
    with suppress(Unknown):
        return reshaped(root, x, (batch, length * repeats, width))
    return build("Reshape", x, shape_vector(root, (batch, length, width)) * [1, repeats, 1])


def _stacked_bias(root: Value, bias: Value, repeats: int) -> Value:
    """With a row for each of those."""
    if repeats == 1:
        return bias
    batch, count, length, keys = bias.shape
    if count == 1:
        x = build("Concat", *[bias] * repeats, axis=3)
    else:
        x = transposed(reshaped(root, bias, (batch, count // repeats, repeats, length, keys)), _SWAP)
    stacked = build("Shape", bias) * [1, 1, repeats, 1]
    return build("Reshape", x, stacked if count == 1 else stacked / [1, repeats, 1, 1])


def _unstacked(root: Value, y: Value, queries: Operand, repeats: int) -> Value:
    """The result as heads."""
    batch, count, length, _ = queries.shape
    if repeats > 1:
        apart = reshaped(root, y, (batch, length, repeats, count // repeats, y.shape[2] // (count // repeats)))
        y = reshaped(root, transposed(apart, _SWAP), (batch, length, y.shape[2] * repeats))
    return split(root, y, queries.count)
