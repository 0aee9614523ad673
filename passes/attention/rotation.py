"""Rotary position embeddings: the elements of each head, turned in pairs by a table of cosines and one of sines.

Exporters pair the two halves of a head or its neighbours, and multiply before or after they cut and join them. Which
of those a graph does is found by running it on a probe.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from graphcert.graph.dtypes import FLOAT16, FLOAT32, INT64, Array
from graphcert.passes.analysis.pointwise import UNARY
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.analysis.shape_values import shape_scalar, shape_vector
from graphcert.passes.attention.heads import Operands, split
from graphcert.passes.attention.probe import MOVES, Probe, scalar_factor
from graphcert.passes.value import Unknown, Value, build, integers

_MAX_STEPS = 6
_COS, _SIN = 2, 3
"""What the probe fills the tables with."""


@dataclass(frozen=True)
class Rotation:
    """It turns `x`. `cos` and `sin` have the shape [batch or 1, length, pairs]."""

    x: Value
    cos: Value
    sin: Value
    interleaved: bool


Fuser = Callable[[Value, Rotation, int | None], Value]
"""Builds a target's op for the root. It is told the number of heads if `x` holds them as rows."""


def fused(root: Value, fuser: Fuser) -> Value:
    """The rule does not apply if `root` is no rotation."""
    if root.dtype not in (FLOAT16, FLOAT32) or root.rank not in (3, 4) or not isinstance(root.shape[-1], int):
        raise Unknown
    probe = Probe()
    factors = [sorted(y.args, key=lambda x: -math.prod(probe.sizes(x.shape))) for y in _products(root, _MAX_STEPS)]
    tables = list(dict.fromkeys(table for _, table in factors))
    if len(tables) != 2 or root.shape[-1] % 2:
        raise Unknown
    x = common_source(root, [data for data, _ in factors])
    cos, sin, interleaved = _matched(root, x, tables, probe)
    heads_first = root.rank == 4 and ((1,) * 4 + cos.shape)[-3] == 1 and ((1,) * 4 + cos.shape)[-2] == root.shape[2]
    cos, sin = (_angles(root, table, heads_first, interleaved) for table in (cos, sin))
    result, source = in_best_layout(
        root, x, heads_first, lambda x, n: fuser(root, Rotation(x, cos, sin, interleaved), n)
    )
    edge = {source.name, *(value.name for table in tables for value in _table_sources(table))}
    root.scope.look_through([root.name, result.name], edge)
    return result


def in_best_layout(
    root: Value, x: Value, heads_first: bool, turn: Callable[[Value, int | None], Value]
) -> tuple[Value, Value]:
    """`turn` applied to `x`, or to the rows that it was split from, and the value that this starts from."""
    count, size = integers([1 if x.rank == 3 else x.shape[1 if heads_first else 2], x.shape[-1]])
    if not heads_first:
        return reshaped(root, turn(reshaped(root, x, (*x.shape[:2], count * size)), count), x.shape), x
    operand = Operands(x, x.shape[:2], x.shape[0], count, Probe(), is_turned=False, scaled=False).found()
    if operand.is_rows:
        return split(root, turn(operand.rows(root), count), count), operand.source
    return turn(x, None), x


def _products(y: Value, steps: int) -> Iterator[Value]:
    """The nearest products, of which `y` is made by adding and moving."""
    if y.op == "Mul":
        yield y
    elif steps and (y.op in MOVES or y.op in ("Add", "Sub", "Neg")):
        for x in y.args if y.op in ("Add", "Sub", "Concat") else y.args[:1]:
            yield from _products(x, steps - 1)
    else:
        raise Unknown


def common_source(root: Value, parts: list[Value]) -> Value:
    """The nearest value of the root's shape from which all the parts are cut, moved or negated."""

    def behind(y: Value) -> Iterator[Value]:
        for _ in range(_MAX_STEPS):
            yield y
            if y.op not in MOVES and y.op != "Neg":
                return
            y = y.args[0]

    first, *others = ([*behind(part)] for part in parts)
    for x in first:
        if x.shape == root.shape and all(x in chain for chain in others):
            return x
    raise Unknown


def _matched(root: Value, x: Value, tables: list[Value], probe: Probe) -> tuple[Value, Value, bool]:
    """Which table holds the cosines and which the sines, and whether pairs are neighbours."""
    numbers = (probe.places(x.shape) % 101 + 1).astype(x.dtype)
    for (cos, sin), interleaved in product(permutations(tables), (False, True)):
        given = {table: np.full(probe.sizes(table.shape), n, x.dtype) for table, n in ((cos, _COS), (sin, _SIN))}
        if np.array_equal(probe.array(root, {**given, x: numbers}), _turned(numbers, interleaved)):
            return cos, sin, interleaved
    raise Unknown


def _turned(x: Array, interleaved: bool) -> Array:
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    return np.stack([a * _COS - b * _SIN, a * _SIN + b * _COS], -1 if interleaved else -2).reshape(x.shape)


def _angles(root: Value, table: Value, heads_first: bool, interleaved: bool) -> Value:
    """The table with one entry for each pair, and no axis for the heads."""
    size, length = integers(root.shape[-1:])[0], root.shape[2 if heads_first else 1]
    if table.shape[-1:] == (size,):
        end, step = (size, 2) if interleaved else (size // 2, 1)
        table = build("Slice", table, starts=[0], ends=[end], axes=[table.rank - 1], steps=[step])
    batch = table.shape[0] if table.rank == root.rank else 1
    if batch not in (1, root.shape[0]) or math.prod(table.shape) != batch * length * (size // 2):
        raise Unknown
    return reshaped(root, table, (batch, length, size // 2))


def _table_sources(table: Value) -> Iterator[Value]:
    """What it is made of, from far enough back for the prover to see that both elements of a pair have one angle."""
    for _ in range(2 * _MAX_STEPS):
        if scaled := scalar_factor(table):
            table = scaled[0]
        elif table.op in MOVES or table.op in UNARY:
            table, *others = table.args
            yield from (x for x in others if x != table)
        else:
            break
    yield table


def standard(root: Value, rotation: Rotation, heads: int | None) -> Value:
    """Its tables must have a row for each of the batch."""
    x, tables = rotation.x, [rotation.cos, rotation.sin]
    if tables[0].shape[0] != x.shape[0]:
        tables = [build("Expand", table, shape_vector(root, (x.shape[0], 1, 1))) for table in tables]
    return build("RotaryEmbedding", x, *tables, interleaved=int(rotation.interleaved) or None, num_heads=heads)


def onnxruntime(root: Value, rotation: Rotation, heads: int | None) -> Value:
    """It looks its angles up by position. So each token gets a row of its own, which bounds no position."""
    batch, length, pairs = rotation.cos.shape
    tables = [reshaped(root, table, (batch * length, pairs)) for table in (rotation.cos, rotation.sin)]
    zero, one = (root.constant(np.array(n, INT64)) for n in (0, 1))
    if batch == 1:
        rows = root.constant(np.zeros(1, INT64))
    else:
        tokens = build("Range", zero, shape_scalar(root, batch) * shape_scalar(root, length), one)
        rows = reshaped(root, tokens, (batch, length))
    return build(
        "com.microsoft.RotaryEmbedding",
        rotation.x,
        rows,
        *tables,
        interleaved=int(rotation.interleaved) or None,
        is_packed_batching=None if batch == 1 else 1,  # Or an empty batch would be refused for its empty tables.
        num_heads=heads,
    )


def widened(root: Value, turned: Value, rest: Value) -> Value:
    """`root` joins the `turned` part of each head to the `rest`. The op can pass the rest through itself."""
    fused_op = next((link.value for link in Probe().links(turned) if link.value.op.endswith("RotaryEmbedding")), None)
    if fused_op is None or fused_op.is_shared or fused_op.attr("rotary_embedding_dim") or root.rank not in (3, 4):
        raise Unknown
    part = next((link.value for link in Probe().links(fused_op.args[0]) if link.value.shape == turned.shape), None)
    if part is None or root.attr("axis") % root.rank != root.rank - 1:
        raise Unknown
    heads_first = root.rank == 4 and (fused_op.rank == 4 or turned.op == "Transpose")
    (size,) = integers(turned.shape[-1:])

    def turn(x: Value, heads: int | None) -> Value:
        count = heads or integers(x.shape[1:2])[0]
        return fused_op.with_operands({0: x}, rotary_embedding_dim=size, num_heads=count)[0]

    result, source = in_best_layout(root, common_source(root, [part, rest]), heads_first, turn)
    root.scope.look_through([root.name, result.name], {source.name, *fused_op.node.inputs[1:]})
    return result
