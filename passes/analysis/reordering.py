"""Computing one node with the axes of its tensors in another order.

An *order* is what Transpose takes as `perm`. A value "in" an order is that Transpose of it.

No list says which ops can do this. A node can if its primitives work only along the axes that its `axis` or `axes`
names, which are then renumbered. An elementwise op names none, and works along none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import INT64
from graphcert.graph.ir import schema
from graphcert.graph.types import tensor_type
from graphcert.ops import kinds
from graphcert.ops.disputes import Use, disputes
from graphcert.ops.refusals import unsupported_forms
from graphcert.ops.registry import is_pure
from graphcert.passes.analysis.axis_flow import worked_axes
from graphcert.passes.analysis.layouts import Layout
from graphcert.passes.analysis.reshaping import RESHAPES, reshaped
from graphcert.passes.value import Argument, Unknown, Value, build

Order: TypeAlias = tuple[int, ...]

_PER_AXIS = {"Pad": ("pads",), "Tile": ("repeats",), "Expand": ("shape",), "Resize": ("roi", "scales", "sizes")}
"""Operands or attributes that have an entry, or two, for every axis. These ops treat all axes alike."""
_MAX_COPIED = 1024
"""The elements of a constant that may be stored a second time, in another order."""


@dataclass(frozen=True)
class Move:
    """A node that reads the operands in `slots` in some order, and so gives its `results` in `order`.

    It takes `extra` nodes, besides itself and any Transposes.
    """

    slots: Sequence[int]
    results: Sequence[Value]
    order: Order
    extra: int = 0


def permutation(y: Value) -> Order:
    """That of a Transpose."""
    return tuple(y.attr("perm") or range(y.rank - 1, -1, -1))


def inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def is_unchanged(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)


def transposed(x: Value, order: Sequence[int]) -> Value:
    return x if is_unchanged(order) else build("Transpose", x, perm=order)


def untransposed(x: Value, order: Order) -> tuple[Value, Order]:
    """`x` in this order, as the value behind any Transposes, and the order of that."""
    while x.op == "Transpose" and x.rank == len(order):
        x, order = x.args[0], tuple(permutation(x)[axis] for axis in order)
    return x, order


def is_free(x: Value, order: Order) -> bool:
    """Whether an operand can be read in this order with no node for it."""
    if _stays_put(x, order):
        return True
    if x.op == "DequantizeLinear" and not x.is_shared and all(arg.is_constant for arg in x.args):
        return x.args[1].array.size == 1 and x.args[0].dtype.isbuiltin == 1 and is_free(x.args[0], order)
    return x.is_constant and (not x.is_shared or x.array.size <= _MAX_COPIED)


def _stays_put(x: Value, order: Order) -> bool:
    shape = (1,) * (len(order) - x.rank) + x.shape
    return all(shape[old] == 1 for new, old in enumerate(order) if new != old)


def _arranged(x: Value, order: Order) -> Value:
    """An operand in this order. One with fewer axes broadcasts, so it gets leading ones."""
    added = len(order) - x.rank
    if _stays_put(x, order):
        return x
    if is_free(x, order):
        if x.is_constant:
            return x.constant(x.array.reshape((1,) * added + x.array.shape).transpose(order))
        return x.with_operands({0: _arranged(x.args[0], order)})[0]
    if x.is_constant or x.dtype.isbuiltin != 1:  # Runtimes lack a Transpose for the narrow types.
        raise Unknown
    return transposed(*untransposed(build("Unsqueeze", x, axes=range(added)) if added else x, order))


def moved(y: Value, slot: int, order: Order) -> Move:
    """The node of `y`, reading the operand in `slot` in this order. The rule does not apply if it cannot."""
    node = y.node
    if node.subgraphs or not is_pure(node) or y.op != node.kind or disputes(node, y.scope.types):
        raise Unknown
    if kinds.only_measures(node):
        return _measured(y, order)
    if y.op in RESHAPES or y.op in _PER_AXIS:
        move = _reshaped(y, order) if y.op in RESHAPES else _with_entries_moved(y, order)
    else:
        move = _renumbered(y, order)
    if slot not in move.slots or any(result.dtype.isbuiltin != 1 for result in move.results):
        raise Unknown
    for old, new in zip(y.outputs, move.results):
        if old.rank != len(move.order) or new.shape != tuple(old.shape[axis] for axis in move.order):
            raise Unknown
    if y.op not in RESHAPES and not _runs_alike(y, move.results[0]):
        raise Unknown
    return move


def _runs_alike(old: Value, new: Value) -> bool:
    """Whether the new node asks no more of the dims, and no more of onnxruntime.

    Which Resize that runs depends on the order of the axes, so a doubt about the old one excuses none about the new.
    """
    types, infer = old.scope.types, old.scope.workshop.analyzer.infer

    def forms(y: Value) -> set[str]:
        return set(unsupported_forms(Use(y.node, [tensor_type(types[n]) if n else None for n in y.node.inputs])))

    def demands(y: Value) -> set[object]:
        return {*(need.holds for need in infer(y.node, types).requirements), *forms(y)}

    if new.op == "Resize" and forms(new):
        return False
    return demands(new) <= demands(old) and not disputes(new.node, types)


def _measured(y: Value, order: Order) -> Move:
    """Shape or Size."""
    x = _arranged(y.args[0], order)
    if y.op == "Size":
        return Move([0], [build("Size", x)], ())
    picks = inverse(order)[y.attr("start") : y.attr("end")]
    return Move([0], [build("Gather", build("Shape", x), np.array(picks, INT64))], (0,), extra=1)


def _reshaped(y: Value, order: Order) -> Move:
    """A reshape can if each new axis is made of old ones that are still neighbours."""
    x = _arranged(y.args[0], order)
    back = Layout.of(x.shape).transposed(list(inverse(order))).reshaped(y.shape).grouping(y.shape, of_source=False)
    if back is None:
        raise Unknown
    result = reshaped(y, x, tuple(y.shape[axis] for axis in inverse(back)))
    if result != x and not all(arg.is_constant for arg in result.args[1:]):
        raise Unknown
    return Move([0], [result], inverse(back))


def _with_entries_moved(y: Value, order: Order) -> Move:
    changes: dict[str, Any] = {**_renamed_axes(y, _named_axes(y), order)} if y.attr("axes") else {}
    extra = 0
    for name in () if changes else _PER_AXIS[y.op]:
        entries = y.operand(name)
        picks = [*order, *(len(order) + axis for axis in order if name in ("pads", "roi"))]
        if entries is None:
            changes[name] = np.take(y.attr(name), picks).tolist() if y.attr(name) else None
        elif entries.shape == (len(picks),):
            changes[name] = entries.array[picks] if entries.is_constant else build("Gather", entries, picks)
            extra += not entries.is_constant
        elif entries.shape != (0,):
            raise Unknown
    given = {name: value for name, value in changes.items() if value is not None}
    return Move([0], y.with_operands({0: _arranged(y.args[0], order)}, **given), order, extra)


def _renumbered(y: Value, order: Order) -> Move:
    """Any other op can if it works only along the axes that it names, before and after."""
    types, rank = y.scope.types, len(order)
    operands = {slot: Value(y.scope, name) for slot, name in enumerate(y.node.inputs) if name}
    named = _named_axes(y)
    # Beside named axes, a shorter operand is a parameter, such as the starts of a Slice. Otherwise it broadcasts.
    slots = [slot for slot, x in operands.items() if x.rank == rank or not (named or dims.product(x.shape) == 1)]
    if not slots or any(operands[slot].rank > rank for slot in slots) or (named and 0 not in slots):
        raise Unknown
    worked = worked_axes(y.node, types, [operands[slot].name for slot in slots])
    if worked is None or not worked.issubset(named):
        raise Unknown
    if y.op == "ReduceProd" and not is_unchanged(
        [axis for axis in order if axis in named and y.args[0].shape[axis] != 1]
    ):
        raise Unknown  # In another order, a product of ordinary numbers may overflow on its way.
    arranged = {slot: _arranged(operands[slot], order) for slot in slots}
    results = y.with_operands(arranged, **_renamed_axes(y, named, order))
    worked = worked_axes(results[0].node, types, [x.name for x in arranged.values()])
    if worked is None or not all(order[axis] in named for axis in worked):
        raise Unknown
    # A shorter operand is unsqueezed too. With one long axis, that and its Transpose come to a single reshape.
    shorter = (x for x in map(operands.__getitem__, slots) if x.rank < rank and not is_free(x, order))
    extra = sum(x.rank - x.shape.count(1) > 1 for x in shorter)
    return Move(slots, results, _result_order(order, named, y.rank), extra)


def _result_order(order: Order, named: Sequence[int], rank: int) -> Order:
    """A result of another rank has lost the named axes, as in a reduction, or has others there, as in a Gather."""
    if rank == len(order):
        return order
    each = (rank - len(order)) // len(named) + 1 if named else 1
    made = {axis: [(axis, i) for i in range(each if axis in named else 1)] for axis in order}
    new = [part for axis in order for part in made[axis]]
    return tuple(sorted(new).index(part) for part in new)


def _axis_parameter(y: Value) -> str | None:
    rules = schema(y.node.op, y.node.opset, y.node.domain)
    names = {*rules.attributes, *(formal.name for formal in rules.inputs)} if rules else set()
    return next((name for name in ("axis", "axes") if name in names), None)


def _named_axes(y: Value) -> list[int]:
    """Of the first operand. To name none is to name all, or for a Slice the first few."""
    parameter = _axis_parameter(y)
    if parameter is None or not (rank := y.args[0].rank):
        return []
    given = y.attr(parameter)
    if given is None or given == ():
        starts = y.operand("starts")
        count = starts.shape[0] if starts else len(y.attr("starts") or range(rank))
        return [axis for axis in range(rank) if dims.at_most(axis + 1, count)]
    return [axis % rank for axis in (given if isinstance(given, tuple) else [given])]


def _renamed_axes(y: Value, named: Sequence[int], order: Order) -> Mapping[str, Argument]:
    parameter = _axis_parameter(y)
    if parameter is None or not named or (y.attr(parameter) in (None, ()) and y.op != "Slice"):
        return {}
    axes = [order.index(axis) for axis in named]
    if (operand := y.operand(parameter)) is not None:
        return {parameter: np.array(axes, operand.dtype).reshape(operand.array.shape)}
    return {parameter: axes[0] if parameter == "axis" else axes}
