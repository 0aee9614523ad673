"""Simplify slices, joins and gathers."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import TypeAlias

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT64
from graphcert.ops.disputes import disputes
from graphcert.ops.standard.shapes import slice_range
from graphcert.passes.analysis.positions import Linear, linear
from graphcert.passes.analysis.reshaping import RESHAPES, reshaped
from graphcert.passes.analysis.shape_values import shape_scalar, shape_vector
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value, build, build_many, integers

Cuts: TypeAlias = Mapping[int, tuple[Dim, Dim, int]]
"""A start, an end and a step for each axis that is sliced."""

_END = 2**63 - 1
_ROW_BYTES = 32
"""Gather copies each row on its own. That costs as much as to copy so many bytes once more, as Slice and Concat do."""
_LONG_ROW_BYTES = 256
_USUAL_DIM = 8
_MAX_PICKS = 4096


def _cuts(y: Value) -> Cuts:
    def listed(name: str) -> tuple[Dim, ...]:
        operand = y.operand(name)
        return operand.dims if operand else y.node.attr(name) or ()

    starts, ends = listed("starts"), listed("ends")
    axes = integers(listed("axes")) or range(len(starts))
    steps = integers(listed("steps")) or [1] * len(starts)
    if disputes(y.node, y.scope.types):
        raise Unknown
    return {axis % y.rank: cut for axis, cut in zip(axes, zip(starts, ends, steps))}


def _taken(positions: range, cut: tuple[Dim, Dim, int]) -> range:
    """Those of the positions that a Slice takes."""
    first, count = integers(slice_range(len(positions), *cut))
    return positions[first :: cut[2]][:count]


def _cut_of(positions: range) -> tuple[int, int, int]:
    if not positions:
        return 0, 0, 1
    step = positions.step if len(positions) > 1 else 1
    end = positions[-1] + (1 if step > 0 else -1)
    return positions[0], end if end >= 0 else -_END, step


def _sliced(x: Value, cuts: Cuts) -> Value:
    if not cuts:
        return x
    starts, ends, steps = (integers(column) for column in zip(*(cuts[axis] for axis in sorted(cuts))))
    return build("Slice", x, starts=starts, ends=ends, axes=sorted(cuts), steps=None if set(steps) == {1} else steps)


@rule(
    "Slice(x, ...)",
    example="""(float[N,8] x) => (float[N,3] y) <int64[2] starts = {0, -3}>
        { ends = Shape(x) y = Slice(x, starts, ends) }""",
)
def static_slice(root: Value, x: Value) -> Replacement:
    """A Slice gets constant, clamped operands without the axes that it takes whole; with none left, it is gone."""
    cuts: dict[int, tuple[Dim, Dim, int]] = {}
    for axis, (start, end, step) in _cuts(root).items():
        size = x.shape[axis]
        first, count = slice_range(size, start, end, step) if step > 0 else (0, 0)
        takes_all = count == size if step > 0 else size == root.shape[axis] == 1
        if takes_all:
            continue
        if step > 0 and isinstance(first, int) and isinstance(count, int) and isinstance(size, int):
            start, end = first, first + (count - 1) * step + 1 if count else first
        elif step > 0:
            start, end = _constant_bound(start, size), _constant_bound(end, size)
        cuts[axis] = start, end, step
    return _sliced(x, cuts)


def _constant_bound(bound: Dim, size: Dim) -> Dim:
    """A bound that is computed from the dim, as a constant that counts from its end."""
    if isinstance(bound, int):
        return bound
    if dims.at_most(size, bound):
        return _END
    return bound - size if dims.at_most(0, bound) else bound


@rule(
    "Slice((inner := Slice(x, ...)), ...)",
    example="""(float[N,M] x) => (float[?,?] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}>
        { a = Slice(x, one, three, zero) y = Slice(a, one, three, one) }""",
)
def merge_slices(root: Value, inner: Value, x: Value) -> Replacement:
    """Two Slices -> one: on different axes, on a fixed one, or with bounds that count from the front."""
    cuts = dict(_cuts(inner))
    for axis, (start, end, step) in _cuts(root).items():
        if axis in cuts and isinstance(size := x.shape[axis], int):
            start, end, step = _cut_of(_taken(_taken(range(size), cuts[axis]), (start, end, step)))
        elif axis in cuts:
            first, last, stride, start, end = integers([*cuts[axis], start, end])
            if min(first, last, start, end) < 0 or stride != 1 or step < 0:
                return None
            start, end = min(first + start, _END), min(first + end, last)
        cuts[axis] = start, end, step
    return None if inner.is_shared else _sliced(x, cuts)


@rule(
    "Slice(x, ...)",
    example="""(float[N,8] x) => (float[N,4] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] half = {4},
        int64[1] all = {8}> { a = Slice(x, zero, half, one) b = Slice(x, half, all, one) y = Sub(a, b) }""",
)
def slices_to_split(root: Value, x: Value) -> Replacement:
    """Slices that share out a fixed axis between them -> one Split."""
    cuts = _cuts(root)
    if len(cuts) != 1 or x.is_constant:
        return None
    ((axis, (start, end, step)),) = cuts.items()
    (size,) = integers([x.shape[axis]])
    pieces = {(start, end)}
    for user in x.scope.users[x.name]:
        weights = [x.scope.constants.get(name) for name in user.inputs[1:]]
        if user.kind == "Slice" and len(weights) == 3 and all(w and w.array.shape == (1,) for w in weights):
            first, last, along = (int(w.array[0]) for w in weights if w)
            if along == axis:
                pieces.add((first, last))
    ordered = sorted(map(integers, pieces))
    joined = all(a[1] == b[0] for a, b in pairwise([[0, 0], *ordered, [size, size]]))
    if step != 1 or len(ordered) < 2 or not joined or any(first >= last for first, last in ordered):
        return None
    parts = build_many("Split", len(ordered), x, axis=axis, split=[last - first for first, last in ordered])
    return parts[ordered.index(integers([start, end]))]


@rule(
    "Slice((joined := Concat(...)), ...)",
    example="""(float[N,2] a, float[N,3] b) => (float[N,3] y)
        <int64[1] from = {2}, int64[1] to = {5}, int64[1] one = {1}>
        { c = Concat<axis=1>(a, b) s = Slice(c, from, to, one) y = Abs(s) }""",
)
def slice_of_concat(root: Value, joined: Value) -> Replacement:
    """A Slice that lies within one part of a Concat -> that part, or a Slice of it."""
    cuts, axis = dict(_cuts(root)), joined.attr("axis") % root.rank
    if axis not in cuts or cuts[axis][2] != 1:
        return None
    first, count = slice_range(joined.shape[axis], *cuts.pop(axis))
    for part in joined.args:
        size = part.shape[axis]
        if first == 0 and count == size:
            return _sliced(part, cuts)
        if dims.at_most(0, first) and dims.at_most(first + count, size):
            return root.smallest(_sliced(part, {**cuts, axis: (first, first + count, 1)}))
        first -= size
    return None


@rule(
    "Concat(...)",
    example="""(float[N] a, float[N] b) => (float[?] y) <float[0] none = {}>
        { ab = Concat<axis=0>(a, none, b) y = Concat<axis=-1>(ab, a) }""",
)
def flatten_concat(root: Value) -> Replacement:
    """A Concat loses its empty parts, takes in a Concat on the same axis, and with one part left is gone."""
    axis, args = root.attr("axis") % root.rank, root.args
    parts = []
    for arg in args:
        nested = arg.op == "Concat" and not arg.is_shared and arg.node.attr("axis") % root.rank == axis
        if nested:
            parts += arg.args
        elif arg.shape[axis] != 0:
            parts.append(arg)
    if len(parts) == 1:
        return parts[0]
    return root.rebuilt(*parts) if parts and parts != args else None


@rule(
    "Concat(first, ...) | Split(first, ...) | Pad(first, ...)",
    example="""(float[N,4] x) => (float[N,4] y)
        { a, b = Split<axis=1, num_outputs=2>(x) c = Concat<axis=1>(a, b) y = Abs(c) }""",
)
def undivided(root: Value, first: Value) -> Replacement:
    """A Split that is joined again, a Split into one part and a Pad by nothing -> the input."""
    if root.op == "Pad":
        pads = root.attr("pads")
        return first if pads and not any(pads) else None
    if root.op == "Split":
        return first if len(root.node.outputs) == 1 else None
    same_axis = first.op == "Split" and (first.attr("axis") - root.attr("axis")) % root.rank == 0
    return first.args[0] if same_axis and root.node.inputs == first.node.outputs else None


@rule(
    "GreaterOrEqual(x, bound) | LessOrEqual(bound, x) | Less(x, bound) | Greater(bound, x)",
    example="""(float[N] x) => (bool[N] y) <int64 zero = {0}, int64 one = {1}>
        { n = Size(x) r = Range(zero, n, one) y = GreaterOrEqual(r, zero) }""",
)
def decided_comparison(root: Value, x: Value, bound: Value) -> Replacement:
    """Positions compared with a bound that none is below -> a constant, expanded."""
    if len(bound.dims) != 1 or x.type.elements is not None or not dims.at_most(bound.dims[0], linear(x).least()):
        return None
    return build("Expand", np.array(root.op.endswith("OrEqual")), shape_vector(root, root.shape))


@rule(
    "Gather((inner := Gather(x, first)), second)",
    example="""(float[N,4] x) => (float[N] y) <int64[3] some = {3, 0, 2}, int64 last = {-1}>
        { g = Gather<axis=1>(x, some) y = Gather<axis=1>(g, last) }""",
)
def merge_gathers(root: Value, inner: Value, x: Value, first: Value, second: Value) -> Replacement:
    """Two Gathers by constants, the second along an axis that the first made -> one."""
    along = root.attr("axis") % inner.rank - inner.attr("axis") % x.rank
    if inner.is_shared or not 0 <= along < first.rank:
        return None
    size = first.array.shape[along]
    if second.array.size > size or ((second.array < -size) | (second.array >= size)).any():
        return None
    return inner.rebuilt(x, np.take(first.array, second.array, along))


@rule(
    "Gather(x, indices) | GatherND(x, indices)",
    example="""(float[B,S] x) => (float[B,1,S] y) <int64 zero = {0}, int64 one = {1}, int64[1] front = {0}>
        { s = Shape(x) n = Gather(s, one) r = Range(zero, n, one) i = Unsqueeze(r, front) y = Gather<axis=1>(x, i) }""",
)
def gather_in_order(root: Value, x: Value, indices: Value) -> Replacement:
    """A gather that takes every element in order -> a reshape; one that takes every row in order -> a column Gather."""
    if root.op == "GatherND":
        return _by_columns(root, x, *_grid(root, x, indices))
    axis = root.attr("axis") % x.rank
    if indices.is_constant or indices.type.elements is not None:
        count = indices.array.size if indices.is_constant else len(indices.dims)
        listed = indices.array.ravel().tolist() if indices.is_constant and count == x.shape[axis] else indices.dims
        return reshaped(root, x, root.shape) if count == x.shape[axis] and list(listed) == list(range(count)) else None
    pattern = linear(indices)
    counting = sorted(pattern.axes)
    steps, size = [pattern.axes[i][0] for i in counting], dims.product(indices.shape)
    if pattern.offset != 0 or dims.product(indices.shape[i] for i in counting) != size:
        return None
    row_major = [dims.product(indices.shape[i:][1:]) for i in counting]
    if steps == row_major and size == x.shape[axis]:
        return reshaped(root, x, root.shape)
    # Rows of a flattened matrix, each cut to the same length.
    matrix = x.args[0] if x.op in RESHAPES and axis == 0 and dims.product(x.shape[1:]) == 1 else None
    if matrix is None or matrix.rank != 2 or steps != [matrix.shape[1], 1]:
        return None
    return _by_columns(root, matrix, *(Linear(0, {i: (1, pattern.axes[i][1])}) for i in counting))


def _grid(root: Value, x: Value, indices: Value) -> tuple[Linear, Linear]:
    """The row and column indices of a GatherND of single elements of a matrix."""
    stacked = indices.op == "Concat" and indices.attr("axis") % indices.rank == indices.rank - 1
    if root.attr("batch_dims") or x.rank != 2 or not stacked or [arg.shape[-1] for arg in indices.args] != [1, 1]:
        raise Unknown
    rows, columns = map(linear, indices.args)
    return rows, columns


def _by_columns(root: Value, matrix: Value, rows: Linear, columns: Linear) -> Value | None:
    if rows.offset != 0 or columns.offset != 0 or len(rows.axes) != 1 or len(columns.axes) != 1:
        return None
    (down,), (across,) = rows.axes, columns.axes
    row_step, all_rows = rows.axes[down]
    step, picked = columns.axes[across]
    in_order = down < across and row_step == step == 1 and all_rows.shape == matrix.shape[:1]
    whole = picked.shape == matrix.shape[1:]
    if not in_order or any(positions.args[0].dims != (0,) for positions in (all_rows, picked)):
        return None
    if whole or dims.at_most(1, matrix.shape[0]):
        gathered = matrix if whole else build("Gather", matrix, picked, axis=1)
    else:  # With no rows the original reads nothing, while Gather would still check its indices.
        each_row = build("Expand", picked, shape_vector(root, (matrix.shape[0], 1)))
        gathered = build("GatherElements", matrix, each_row, axis=1)
    return reshaped(root, gathered, root.shape) if dims.product(gathered.shape) == dims.product(root.shape) else None


@rule(
    "Gather(x, indices)",
    example="""(float[B,S] x) => (float[1,?,1] y)
        <float[4,1] table = {5, 6, 7, 8}, int64[1,4] all = {0, 1, 2, 3}, int64[1] zero = {0}, int64[1] one = {1}>
        { n = Shape<start=1>(x) first = Slice(all, zero, n, one) y = Gather(table, first) }""",
)
def gather_first_rows(root: Value, x: Value, indices: Value) -> Replacement:
    """A Gather by the first few of 0, 1, 2, ... up to the last row, as of position embeddings -> a Slice."""
    if indices.op != "Slice" or indices.is_shared:
        return None
    counting, axis = indices.args[0], root.attr("axis") % x.rank
    size, cuts, end = counting.array.size, _cuts(indices), indices.operand("ends")
    is_run = counting.shape[-1] == size == x.shape[axis] and np.array_equal(counting.array.ravel(), np.arange(size))
    if not is_run or end is None or list(cuts) != [counting.rank - 1] or cuts[counting.rank - 1][::2] != (0, 1):
        return None
    # The leading 1s of the indices go onto the table, where they cost no node if it is a constant.
    table = build("Unsqueeze", x, axes=range(axis, axis + counting.rank - 1)) if counting.rank > 1 else x
    along = np.array([axis + counting.rank - 1], end.dtype)
    rows = build("Slice", table, np.zeros(1, end.dtype), end, along)
    return rows if table == x or (x.is_constant and not x.is_shared) else None


@rule(
    "Concat(...)",
    example="""(float[N,8] x) => (float[N,2] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] five = {5},
        int64[1] six = {6}> { a = Slice(x, five, six, one) b = Slice(x, zero, one, one) y = Concat<axis=1>(a, b) }""",
)
def slices_to_gather(root: Value) -> Replacement:
    """A run of Slices of one value in a Concat -> one Slice if they line up, or else a Gather if that is no slower."""
    axis = root.attr("axis") % root.rank
    parts: list[Value] = []
    for source, run in groupby(((arg, _picked(arg, axis)) for arg in root.args), key=lambda part: part[1][0]):
        pieces, picks = zip(*((piece, positions) for piece, (_, positions) in run))
        joined = _gathered(source, axis, picks) if source is not None and len(pieces) > 1 else None
        parts += pieces if joined is None else [joined]
    if len(parts) == len(root.args):
        return None
    return root.smallest(root.rebuilt(*parts) if len(parts) > 1 else parts[0])


def _picked(y: Value, axis: int) -> tuple[Value | None, Sequence[int]]:
    """The value of which `y` holds some positions along this axis, if there is one, and those positions."""
    with suppress(Unknown):
        rank = y.rank
        if y.op == "Unsqueeze" and y.args[0].op == "Gather" and y.shape[axis] == 1:
            inner = y.args[0]
            y = inner if inner.args[1].rank == 0 and inner.shape == y.shape[:axis] + y.shape[axis + 1 :] else y
        if y.op not in ("Slice", "Split", "Gather") or (x := y.args[0]).type.elements or x.rank != rank:
            return None, ()
        (size,) = integers([x.shape[axis]])
        if y.op == "Slice" and list(cuts := _cuts(y)) == [axis]:
            return x, _taken(range(size), cuts[axis])
        if y.op == "Split" and y.attr("axis") % x.rank == axis and all(y.node.outputs):
            lengths = integers([part.shape[axis] for part in y.outputs[: y.outputs.index(y) + 1]])
            return x, range(sum(lengths[:-1]), sum(lengths))
        if y.op == "Gather" and y.attr("axis") % x.rank == axis and size:
            listed = y.args[1].array.ravel().tolist()
            return (x, [at % size for at in listed]) if all(-size <= at < size for at in listed) else (None, ())
    return None, ()


def _gathered(x: Value, axis: int, picks: Sequence[Sequence[int]]) -> Value | None:
    count = sum(map(len, picks))
    if not 0 < count <= _MAX_PICKS:
        return None
    positions = [at for pick in picks for at in pick]
    if positions == list(run := range(positions[0], positions[-1] + 1)):
        return _sliced(x, {axis: _cut_of(run)})
    row = x.dtype.itemsize * math.prod(dim if isinstance(dim, int) else _USUAL_DIM for dim in x.shape[axis + 1 :])
    is_quick = row >= _LONG_ROW_BYTES or count <= len(picks) * max(row // _ROW_BYTES, 1)
    return build("Gather", x, np.array(positions, INT64), axis=axis) if is_quick else None


@rule(
    "Add((counting := Range(start, limit, 1)), shift)",
    example="""(float[A,B] x) => (int64[B] y, int64 total) <int64 zero = {0}, int64 one = {1}>
        { s = Shape(x) a = Gather(s, zero) b = Gather(s, one) total = Add(a, b)
          r = Range(zero, b, one) y = Add(r, a) }""",
)
def shift_range(root: Value, counting: Value, start: Value, limit: Value, shift: Value) -> Replacement:
    """Range(0, n) + m, as for the positions behind a cache -> Range(m, m + n), where that sum is at hand."""
    if root.dtype != INT64 or shift.rank or start.dims != (0,) or limit.rank:
        return None
    end = limit.dims[0] + shift.dims[0]
    if max(map(abs, dims.bounds(end))) > _END:
        return None
    return root.smallest(counting.rebuilt(shift, shape_scalar(root, end), counting.args[2]))
