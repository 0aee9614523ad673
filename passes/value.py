"""What a rule sees of a graph, and how it builds a replacement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import INT64, Array, DType
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Node, Weight, schema
from graphcert.graph.types import TensorType, tensor_type
from graphcert.ops.availability import is_available

if TYPE_CHECKING:  # It loads the interpreter, which a module that only defines rules need not wait for.
    from graphcert.passes.scope import Scope


class Unknown(Exception):
    """A rule asked for something that is not known of a value. The rule then does not apply."""


@dataclass(unsafe_hash=True, slots=True)
class Value:
    """A value in the graph under rewrite.

    `dtype`, `shape`, `array` and `dims` end the rule, with no rewrite, when they are not known. Each node that a rule
    looks through with `args` becomes part of its window; all else is seen only by its type.

    Your own rules may rely on `dtype`, `shape`, `rank`, `is_constant`, `array`, `dims`, `op`, `args`, `attr`,
    `is_shared` and the operators. The other members serve the built-in rules, and may change in any release.
    """

    scope: Scope
    name: str

    @property
    def type(self) -> TensorType:
        return tensor_type(self.scope.types[self.name])

    @property
    def dtype(self) -> DType:
        if self.type.dtype is None:
            raise Unknown
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        if self.type.shape is None:
            raise Unknown
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.scope.weight(self.name) is not None

    @property
    def array(self) -> Array:
        weight = self.scope.weight(self.name)
        if weight is None:
            raise Unknown
        return weight.array

    @property
    def dims(self) -> Shape:
        """The elements of a small integer tensor, constant or computed from shapes."""
        if self.type.elements is None or dtypes.is_float(self.dtype):
            raise Unknown
        return cast(Shape, self.type.elements)

    @property
    def node(self) -> Node:
        if self.name not in self.scope.producers:
            raise Unknown
        return self.scope.producers[self.name]

    @property
    def op(self) -> str:
        """The op that computes this value; empty for an input or a constant."""
        node = self.scope.producers.get(self.name)
        if node and not node.domain and schema(node.op, node.opset) is None:
            return f"onnxruntime.{node.op}"  # A rule for the standard's op of this name must not rebuild it.
        return node.kind if node else ""

    @property
    def args(self) -> list[Value]:
        """The operands of the node that computes this value, without those left out."""
        self.scope.seen.add(self.node)
        return [Value(self.scope, name) for name in self.node.inputs if name]

    @property
    def outputs(self) -> list[Value]:
        """All results of the node that computes this value, without those left out."""
        return [Value(self.scope, name) for name in self.node.outputs if name]

    @property
    def uses(self) -> int:
        return self.scope.uses[self.name]

    @property
    def is_shared(self) -> bool:
        """Whether it would still be needed if one of its uses went away."""
        return self.uses > 1

    def operand(self, name: str) -> Value | None:
        """The node's input that the standard calls `name`, if it is given."""
        slot = _input_slots(self.node.op, self.node.opset).get(name, len(self.node.inputs))
        self.scope.seen.add(self.node)
        return next((Value(self.scope, given) for given in self.node.inputs[slot : slot + 1] if given), None)

    def attr(self, name: str) -> Any:
        """An attribute or its default. In an opset where it has become an input, that input's constant elements."""
        operand = self.operand(name)
        if operand is None:
            return self.node.attr(name)
        return tuple(operand.array.ravel().tolist()) if operand.array.ndim else operand.array.item()

    def is_all(self, number: float) -> bool:
        """Whether this is a constant whose every element is exactly `number`."""
        return self.is_constant and self.array.size > 0 and float(self.array.flat[0]) == number and _uniform(self.array)

    def assume_magnitudes(self, low: float, high: float) -> None:
        """Record in the window that the rewrite is safe only while this value's absolute values lie in a range."""
        self.scope.magnitudes[self.name] = low, high

    def may_take_over(self, earlier: Value) -> bool:
        """Whether what replaces this value could compute an `earlier` one too, since only later nodes need that."""
        scope = self.scope
        is_own = scope.producers.get(earlier.name) in scope.nodes and len(earlier.node.outputs) == 1
        return is_own and scope.is_read_only_later(earlier.name, self.node)

    def hand_over(self, successor: Value) -> None:
        """Have the rewrite replace this value as well, by a new one. The root must be able to take it over."""
        self.scope.handed_over[self.name] = successor.name

    def saving(self, replacement: Value) -> int:
        """How many nodes fewer the graph would have with `replacement` in this value's place."""
        return self.scope.saving(self.node, [replacement.name])

    def smallest(self, *candidates: Value | None) -> Value | None:
        """The first of the replacements that leave the fewest nodes, if that is fewer than now."""
        best = max(filter(None, candidates), key=self.saving, default=None)
        return best if best is not None and self.saving(best) > 0 else None

    def constant(self, array: Array) -> Value:
        """A new constant in this value's graph."""
        return Value(self.scope, self.scope.draft_constant(Weight(np.asarray(array))))

    def rebuilt(self, *operands: Argument, **attrs: Any) -> Value:
        """The same op on other operands, with some attributes changed."""
        return build(self.node.kind, *operands, **{**self.node.attrs, **attrs})

    def with_operands(self, changes: Mapping[int, Argument], **attrs: Any) -> list[Value]:
        """The results of the same node with the operands in some slots changed. None leaves one out."""
        operands: dict[int, Argument] = {i: Value(self.scope, name) for i, name in enumerate(self.node.inputs) if name}
        operands.update(changes)
        slots = [operands.get(slot) for slot in range(max(operands) + 1)]
        results = build_many(self.node.kind, len(self.node.outputs), *slots, **{**self.node.attrs, **attrs})
        return [result for result, name in zip(results, self.node.outputs) if name]

    def __add__(self, other: Argument) -> Value:
        return build("Add", self, other)

    def __sub__(self, other: Argument) -> Value:
        return build("Sub", self, other)

    def __mul__(self, other: Argument) -> Value:
        return build("Mul", self, other)

    def __truediv__(self, other: Argument) -> Value:
        return build("Div", self, other)

    def __neg__(self) -> Value:
        return build("Neg", self)


Argument: TypeAlias = Value | Array | Sequence[int] | float | None
"""An array becomes a constant, a list an int64 vector, and a number a scalar of the first value's type."""


def _uniform(array: Array) -> bool:
    # The first few settle it for a weight, which is not worth reading whole.
    return all(bool((part == array.flat[0]).all()) for part in (array.flat[:8], array))


def _input_slots(op: str, opset: int) -> dict[str, int]:
    rules = schema(op, opset)
    return {formal.name: slot for slot, formal in enumerate(rules.inputs)} if rules else {}


def build(op: str, *operands: Argument, **attrs: Any) -> Value:
    """A new node at the model's opset. A keyword such as `axes` becomes an input in the opsets where it is one.

    The rule does not apply if that opset lacks the op, or has it without these operands, types or attributes.
    """
    return build_many(op, 1, *operands, **attrs)[0]


def build_many(op: str, outputs: int, *operands: Argument, **attrs: Any) -> list[Value]:
    first = next(x for x in (*operands, *attrs.values()) if isinstance(x, Value))
    scope, slots = first.scope, _input_slots(op, first.scope.opset)
    placed = dict(enumerate(operands)) | {slots[name]: value for name, value in attrs.items() if name in slots}

    def name_of(x: Argument) -> str:
        if x is None:
            return ""
        if isinstance(x, Value):
            return x.name
        if not isinstance(x, np.ndarray | np.generic):
            x = np.asarray(x, INT64 if isinstance(x, Sequence) else first.dtype)
        return scope.draft_constant(Weight(np.asarray(x)))

    inputs = [name_of(placed.get(slot)) for slot in range(max(placed, default=-1) + 1)]
    while inputs and not inputs[-1]:
        inputs.pop()
    plain = {name: _attribute(value) for name, value in attrs.items() if name not in slots and value is not None}
    symbolic = any(isinstance(value, Value) for value in plain.values())  # An input only in later opsets.
    if symbolic or not is_available(op, scope.opset, inputs, plain, scope.types.__getitem__):
        raise Unknown
    try:
        return [Value(scope, name) for name in scope.draft(op, tuple(inputs), outputs, plain).outputs]
    except ModelError:
        raise Unknown from None


def _attribute(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple(map(_attribute, value))
    if isinstance(value, np.ndarray):
        return Weight(value)
    return value.item() if isinstance(value, np.generic) else value


def integers(sizes: Sequence[Dim]) -> list[int]:
    """The dims as plain integers. The rule does not apply if any is symbolic."""
    if not all(isinstance(dim, int) for dim in sizes):
        raise Unknown
    return cast(list[int], list(sizes))
