"""Attention and rotary position embeddings, as single ops. onnxruntime's own forms share the public steps."""

import math
from functools import partial

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BOOL
from graphcert.ops.primitives import broadcast, concat, gather, matmul, pad, reshape, strided, transpose
from graphcert.ops.registry import op
from graphcert.ops.standard.reductions import greatest, softmax
from graphcert.ops.tensor import Tensor, cast, convert, equal, inside, is_half, literal, sqrt, tanh, where
from graphcert.ops.tracing import require, same, same_shape
from graphcert.ops.views import along, full, move_axis, positions, unsqueeze


def split_heads(x: Tensor, heads: Dim) -> Tensor:
    """[batch, heads, sequence, head size], from that layout or from [batch, sequence, hidden size]."""
    if x.rank == 4:
        return x
    require(x.rank == 3 and dims.is_positive(heads), "cannot split the shape {} into {} heads", x.shape, heads)
    return move_axis(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshape(move_axis(x, 1, 2), (batch, length, heads * size))


def grouped_product(a: Tensor, b: Tensor, batch: Dim, groups: Dim) -> Tensor:
    """Each head of `a` times its group's head of `b`. A group's heads are stacked as rows, so `b` is not repeated."""
    _, heads, queries, depth = a.shape
    require(dims.is_zero(heads % groups), "{} heads cannot share {} heads of keys", heads, groups)
    rows = reshape(a, (batch, groups, heads // groups * queries, depth))
    return reshape(matmul(rows, reshape(b, (batch, groups, *b.shape[2:]))), (batch, heads, queries, b.shape[3]))


def rotated(heads: Tensor, cos: Tensor, sin: Tensor, turned: Dim, *, interleaved: bool) -> Tensor:
    """The first `turned` elements of each head, turned in pairs by angles of the shape [batch, sequence, pairs].

    A pair is two neighbours if `interleaved`, and otherwise an element from each half.
    """
    size, half = heads.shape[3], turned // 2
    require(dims.is_zero(turned % 2), "cannot turn {} elements in pairs", turned)
    pairs = (*heads.shape[:3], half)

    def for_each_head(angles: Tensor) -> Tensor:
        require(angles.rank == 3, "expected angles for each batch and position, not the shape {}", angles.shape)
        same(angles.shape[2], half)
        return broadcast(unsqueeze(angles, 1), pairs)

    cos, sin = for_each_head(cos), for_each_head(sin)
    a, b = (strided(heads, 3, i, half, 2) if interleaved else strided(heads, 3, i * half, half) for i in (0, 1))
    axis = 4 if interleaved else 3
    cos_a, sin_b, sin_a, cos_b = (inside(term, "products") for term in (cos * a, sin * b, sin * a, cos * b))
    y = concat([unsqueeze(cos_a - sin_b, axis), unsqueeze(sin_a + cos_b, axis)], axis)
    return concat([reshape(y, (*pairs[:3], turned)), strided(heads, 3, turned, size - turned)], 3)


def _bias(mask: Tensor, scores: Tensor, one_column_repeats: bool) -> Tensor:
    """Keys past the end of the mask are hidden."""
    if mask.rank and one_column_repeats:
        columns = dims.select(dims.is_zero(mask.shape[-1] - 1), scores.shape[3], mask.shape[-1])
        mask = broadcast(mask, (*mask.shape[:-1], columns))
    bias = where(mask, full((), 0, scores.dtype), -math.inf) if mask.dtype == BOOL else convert(mask, scores.dtype)
    if mask.rank:
        after = [0] * (mask.rank - 1) + [scores.shape[3] - mask.shape[-1]]
        bias = pad(bias, [0] * mask.rank, after, literal(-math.inf, scores.dtype))
    return broadcast(bias, scores.shape)


def _probabilities(scores: Tensor, precision: int | None) -> Tensor:
    dtype = scores.dtype if precision is None else dtypes.from_onnx(precision)
    return cast(softmax(cast(scores, dtype)), scores.dtype) if is_half(dtype) else softmax(scores)


def _scaled(q: Tensor, k: Tensor, scale: float | None) -> tuple[Tensor, Tensor]:
    """The standard multiplies both by the root of the scale. That matters only where they are then rounded."""
    size = literal(q.shape[3], q.dtype)
    if not is_half(q.dtype):
        return q / sqrt(size) if scale is None else q * scale, k
    root = inside(sqrt(1 / sqrt(size) if scale is None else literal(scale, q.dtype)), "scale")
    return inside(q * root, "scaled queries"), inside(k * root, "scaled keys")


@op("Attention", since=24)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    one_column_repeats: bool = False,
    lowest_hides: bool = False,
) -> list[Tensor]:
    require((past_key is None) == (past_value is None), "past keys and past values go together")
    q = split_heads(query, q_num_heads)
    k = split_heads(key, kv_num_heads)
    v = split_heads(value, kv_num_heads)
    if past_key is not None and past_value is not None:
        same(k.shape[2], v.shape[2])
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    (batch, groups, _), queries = same_shape(k.shape[:3], v.shape[:3]), q.shape[2]
    batch = same(batch, q.shape[0])
    product = partial(grouped_product, batch=batch, groups=groups)
    scaled_q, scaled_k = _scaled(q, k, scale)
    raw = inside(product(scaled_q, transpose(scaled_k, (0, 1, 3, 2))), "scores")
    capped = inside(tanh(raw / softcap) * softcap, "capped scores") if softcap else raw
    bias = full((), 0, raw.dtype) if mask is None else _bias(mask, raw, one_column_repeats)
    here, there = positions(raw.shape, 2), positions(raw.shape, 3)
    if past_key is not None:
        here = here + past_key.shape[2]
    if lengths is not None:
        filled = along(reshape(lengths, same_shape(lengths.shape, (batch,))), 0, 4)
        here = here if past_key is not None else here + filled - queries
        bias = where(there < filled, bias, -math.inf)
    if is_causal or right_window_size >= 0:
        bias = where(there - here <= (0 if is_causal else right_window_size), bias, -math.inf)
    if left_window_size >= 0:
        bias = where(here - there <= left_window_size, bias, -math.inf)
    biased = capped + bias
    if mask is not None and mask.dtype != BOOL:  # Any other bias is 0 or -inf, and so is added exactly.
        biased = inside(biased, "masked scores")
    peak = greatest(broadcast(bias, raw.shape), [3])
    blind = peak <= -dtypes.float_format(raw.dtype)[2] if lowest_hides else equal(peak, -math.inf)
    weights = inside(where(blind, 0, _probabilities(biased, softmax_precision)), "probabilities")
    y = convert(product(convert(weights, v.dtype), v), q.dtype)
    shown = {0: raw, 1: capped, 2: biased, 3: weights}[qk_matmul_output_mode]
    return [y if query.rank == 4 else merge_heads(y), k, v, shown]


op("Attention", since=23)(partial(attention, one_column_repeats=True))


@op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads)
    if position_ids is not None:
        cos, sin = gather(cos, [position_ids]), gather(sin, [position_ids])
    y = rotated(heads, cos, sin, rotary_embedding_dim or heads.shape[3], interleaved=bool(interleaved))
    return y if x.rank == 4 else reshape(merge_heads(y), x.shape)
