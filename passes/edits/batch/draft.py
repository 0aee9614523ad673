"""The freed graph while it is being built, and the few kinds of node that freeing adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape, Symbol
from graphcert.graph.domain import symbolic_axes
from graphcert.graph.dtypes import INT64, Array
from graphcert.graph.ir import Graph, Names, Node, Weight, schema
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.passes.edits.batch.places import Held, Place, Stuck, follow

_FIRST_WITH_ALLOWZERO = 14


@dataclass(frozen=True)
class Value:
    """A value of the freed graph.

    It is `lifted` if the original has dropped the batch's axis, and it has got one again ahead of all others.
    `numbered` says that it is an integer into which the original has mixed the row's number, as for `x[arange(n), i]`.
    It now has that of the first row throughout, so it serves only as an index along the batch.
    """

    name: str
    held: Held
    lifted: bool = False
    numbered: bool = False

    @property
    def shape(self) -> Shape:
        shape = tensor_type(self.held.type).shape
        if shape is None:
            raise Stuck("the type or rank of an operand is not known")
        return shape

    @property
    def place(self) -> Place | None:
        """None for a shared value, and for a sequence."""
        return self.held.places[0] if self.held.places and isinstance(self.held.type, TensorType) else None


class Draft:
    """`old` are the original's types. `values` has, under each of its names, what stands for that value now.

    Nodes are only ever added. One that gives a name again takes the place of the earlier.
    """

    def __init__(self, graph: Graph, old: Mapping[str, Type], batch: Dim, old_size: int, opset: int) -> None:
        """`graph` has the new inputs already."""
        self.old = old
        self.batch = batch
        self.old_size = old_size
        self.opset = opset
        self.inputs = graph.inputs
        self.constants = {name: weight for inner in graph.graphs() for name, weight in inner.constants.items()}
        types = entry_types(replace(graph, constants=self.constants))
        self.values = {name: Value(name, Held(type_)) for name, type_ in types.items()}
        self.nodes: list[Node] = []
        self.prelude: list[Node] = []
        """The nodes that compute sizes from the inputs' shapes, ahead of all others."""
        self.producers: dict[str, Node] = {}
        self.stem = ""
        """What new values are named after."""
        self.fresh = Names.of(graph).fresh
        self._axes = {symbol.name: axis for axis, symbol in reversed(symbolic_axes(graph).items())}
        self._sizes: dict[Shape, Value] = {}
        self._analyzer = Analyzer()
        self._followed: dict[object, list[Held] | str] = {}

    def at_old_size(self, shape: Shape) -> Shape:
        return tuple(dims.substitute(dim, {str(self.batch): self.old_size}) for dim in shape)

    def follow(self, node: Node, operands: Sequence[Value | None], *, by_number: bool = False) -> list[Held]:
        """As `places.follow`. Identical layers, and second tries, are traced once."""
        key = node.form, by_number, *(held := [x.held if x else None for x in operands])
        if key not in self._followed:
            try:
                self._followed[key] = follow(node, held, self.batch, by_number=by_number)
            except Stuck as stuck:
                self._followed[key] = str(stuck)
        if isinstance(results := self._followed[key], str):
            raise Stuck(results)
        return results

    def add(self, node: Node, results: Sequence[Value]) -> None:
        self.nodes.append(node)
        for value in (value for value in results if value.name):
            self.values[value.name], self.producers[value.name] = value, node

    def standing(self, start: int = 0) -> tuple[Node, ...]:
        """The nodes from the `start`th on that no later one has replaced."""
        return tuple(n for n in self.nodes[start:] if all(self.producers[name] is n for name in n.outputs if name))

    def build(self, op: str, *operands: Value, place: Place | None = None, **attrs: Any) -> Value:
        """A new node. The caller knows where the rows lie in its result."""
        if schema(op, self.opset) is None:
            raise Stuck(f"it needs the op {op}, which opset {self.opset} lacks; first convert the model with --opset")
        node = Node(op, tuple(x.name for x in operands), (self.fresh(f"{self.stem}_{op}"),), self.opset, attrs)
        (type_,) = self._analyzer.infer(node, {x.name: x.held.type for x in operands}).outputs
        held = Held(type_, (place,) if place else ())
        value = Value(node.outputs[0], held, numbered=any(x.numbered for x in operands))
        self.add(node, [value])
        return value

    def stand_for(self, node: Node, value: Value) -> None:
        """Let a value be the one result of the original's node."""
        (name,) = node.outputs
        is_just_built = value.name not in self.old and self.producers.get(value.name) in self.nodes[-1:]
        last = self.nodes[-1] if is_just_built else Node("Identity", (value.name,), (name,), self.opset)
        self.add(replace(last, outputs=(name,), name=node.name), [replace(value, name=name)])

    def constant(self, array: Array) -> Value:
        name = self.fresh("batch_constant")
        self.constants[name] = Weight(array)
        return Value(name, Held(self.constants[name].type))

    def sizes(self, entries: Sequence[Dim]) -> Value:
        """An int64 vector of these dims."""
        entries = tuple(entries)
        if entries not in self._sizes:
            body, self.nodes = self.nodes, self.prelude
            try:
                name = self._computed(entries).name
            finally:
                self.nodes = body
            self._sizes[entries] = Value(name, Held(TensorType(INT64, (len(entries),), entries)))
        return self._sizes[entries]

    def _computed(self, entries: Shape) -> Value:
        if dims.static(entries) is not None:
            return self.constant(np.array(entries, INT64))
        if len(entries) > 1:
            return self.build("Concat", *(self.sizes([entry]) for entry in entries), axis=0)
        terms = []
        for monomial, coefficient in dims.terms(entries[0]).items():
            factors = [
                *map(self._atom, monomial),
                *([] if monomial and coefficient == 1 else [self.sizes([coefficient])]),
            ]
            terms.append(reduce(lambda a, b: self.build("Mul", a, b), factors))
        return reduce(lambda a, b: self.build("Add", a, b), terms)

    def _atom(self, atom: dims.Atom) -> Value:
        if isinstance(atom, Symbol):
            if atom.name not in self._axes:
                raise Stuck("its shape depends on data")
            name, axis = self._axes[atom.name]
            return self.build("Gather", self.build("Shape", self.values[name]), self.sizes([axis]))
        args = [self.sizes([arg]) for arg in atom.args]
        if atom.kind == "//" and all(dims.at_most(0, arg) for arg in atom.args):
            return self.build("Div", *args)
        if atom.kind in ("min", "max") and self.opset >= 12:
            return self.build(atom.kind.title(), *args)
        raise Stuck(f"the size {atom} cannot be computed; fix its dims with --dim")

    def reshaped(self, x: Value, shape: Sequence[Dim], place: Place | None) -> Value:
        """The target is a constant where 0 and -1 can stand for its dims, even if one of the model's own is 0."""
        if x.shape == tuple(shape):
            return replace(x, held=Held(x.held.type, (place,) if place else ()), lifted=False)
        unknown = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int) or dim == 0]
        copied = [axis for axis in unknown if x.shape[axis : axis + 1] == (shape[axis],)]
        may_be_empty = [axis for axis in unknown if shape[axis] == 0 or dims.symbols(self.batch, shape[axis])[1:]]
        if len(may_be_empty) > 1 and not set(may_be_empty) <= set(copied) and self.opset >= _FIRST_WITH_ALLOWZERO:
            return self.build("Reshape", x, self.sizes(shape), place=place, allowzero=1)
        solved = [axis for axis in (may_be_empty or unknown) if axis not in copied][:1]
        target = [0 if axis in copied else -1 if axis in solved else dim for axis, dim in enumerate(shape)]
        return self.build("Reshape", x, self.sizes(target), place=place)

    def shape_with(self, old: Shape, place: Place) -> Shape:
        return (*old[: place.axis], place.fold * self.batch, *old[place.axis + 1 :])

    def first_row(self, shared: Value, place: Place) -> Value:
        """Of a shared value that is as long as the old batch. A folded axis is split into its three parts."""
        if place.fold != 1:
            shape, axis = shared.shape, place.axis
            parts = place.outer, self.old_size, place.inner
            shared = self.reshaped(shared, (*shape[:axis], *parts, *shape[axis + 1 :]), None)
        axis = place.axis + (place.fold != 1)
        return shared if self.old_size == 1 else self.build("Gather", shared, self.sizes([0]), axis=axis)

    def spread(self, shared: Value, place: Place) -> Value:
        """Its first row, once for each row of the batch."""
        row = self.first_row(shared, place)
        axis = place.axis + (place.fold != 1)
        rows = self.build("Expand", row, self.sizes([self.batch, *[1] * (len(row.shape) - axis - 1)]))
        return self.reshaped(rows, self.shape_with(shared.shape, place), place)
