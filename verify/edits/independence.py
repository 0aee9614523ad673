"""The proof that a graph treats each row of its batch on its own, and alike at every size of the batch.

It goes through the primitives of each node's trace, with the batch as a symbol, and gives each tensor one of these
states. The claim for a tensor of `Rows` is this: its part for row `r` is what the graph, at a batch of one, makes of
row `r` of the inputs. Each case below carries that claim over one primitive.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, assert_never

from graphcert.graph import claims, dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.domain import InputAxis, input_symbols
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type
from graphcert.ops import disputes, prim, registry, scans
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer, as_traced
from graphcert.ops.insides import all_types
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, between
from graphcert.ops.tracing import symbolic
from graphcert.verify.proof.audit import audit


@dataclass(frozen=True)
class Shared:
    """It depends neither on the rows nor on how many there are."""


@dataclass(frozen=True)
class Sizes:
    """Known numbers that depend on how many rows there are. They may decide shapes, and nothing else."""


@dataclass(frozen=True)
class Rows:
    """One axis is `outer * batch * inner` long, in that order. With no `inner`, nothing varies along it."""

    inner: Dim | None


@dataclass(frozen=True)
class Positions:
    """Each element is its own index along the axis that grows with the batch. It may only index such an axis."""


@dataclass(frozen=True)
class Columns:
    """Index tuples along the last axis, some of whose members are `Positions`."""

    members: tuple["State", ...]


State: TypeAlias = Shared | Sizes | Rows | Positions | Columns


@dataclass(frozen=True)
class Obstacle:
    """The node at which the proof ends. If it `mixes`, it combines several rows, or computes with their numbers."""

    node: Node | None
    mixes: bool = False


class _Unproved(Exception):
    node: Node | None = None


class _Mixed(_Unproved):
    pass


def independence(graph: Graph, axes: Collection[InputAxis], batch: Dim) -> dict[str, Dim] | Obstacle:
    """The `inner` of each output that is a tensor of rows. The `axes` of the inputs are `batch` long, and hold them."""
    try:
        with claims.recording() as made:
            walk = _Walk(graph, batch)
            walk.states |= {name: (Rows(1),) for name, _ in axes}
            walk.through(graph)
            inners = {port.name: walk.inner_of_output(port.name) for port in graph.outputs}
    except _Unproved as stop:
        return Obstacle(stop.node, isinstance(stop, _Mixed))
    return {name: inner for name, inner in inners.items() if inner is not None} if audit(made) else Obstacle(None)


def _members(value: Traced | None) -> tuple[Tensor, ...]:
    return (value,) if isinstance(value, Tensor) else value or ()


class _Walk:
    """`states` has those of a value, or of the members of a sequence. A value that is not there is shared."""

    def __init__(self, graph: Graph, batch: Dim) -> None:
        self.states: dict[str, tuple[State, ...]] = {}
        self._types: Mapping[str, Type] = all_types(graph, agreed(Analyzer()))
        self._graph = graph
        self._batch = batch
        (self._symbol,) = dims.symbols(batch)
        self._input_dims = set(input_symbols(graph))
        self._done: dict[object, list[tuple[State, ...]]] = {}

    def through(self, graph: Graph) -> None:
        for node in graph.nodes:
            try:
                results = self._node(node)
            except _Unproved as stop:
                stop.node = stop.node or node
                raise
            self.states |= {name: own for name, own in zip(node.outputs, results) if name and set(own) - {Shared()}}

    def inner_of_output(self, name: str) -> Dim | None:
        value = as_traced(self._types[name])
        match self.states.get(name):
            case None:
                return None
            case (Rows(inner),) if isinstance(value, Tensor):
                return self._axis_and_fold(value.shape)[1] if inner is None else inner
        stop = _Unproved()
        stop.node = self._graph.producers.get(name)
        raise stop

    def _node(self, node: Node) -> Sequence[tuple[State, ...]]:
        if not registry.is_pure(node) and registry.is_implemented(node):
            raise _Unproved
        if self.states.keys().isdisjoint(node.reads):
            return ()
        if node.kind == "If" and node.inputs[0] not in self.states:
            return self._branches(node)
        if node.kind == "Loop" or (node.kind == "Scan" and not scans.layout(node).batched):
            return self._trips(node)
        if node.subgraphs or disputes.disputes(node, self._types):
            raise _Unproved
        given = [(self._types[name], self.states.get(name)) for name in node.reads]
        key = node.form, *given, *(self._types[name] for name in node.outputs if name)
        if key not in self._done:
            self._done[key] = self._traced(node)
        return self._done[key]

    def _branches(self, node: Node) -> Sequence[tuple[State, ...]]:
        for body in node.subgraphs:
            self.through(body)
        results = []
        for name, *ports in zip(node.outputs, *(body.outputs for body in node.subgraphs)):
            state, *others = {self.states.get(port.name, ()) for port in ports}
            if others or any(self._stated_growth(port.name) != self._stated_growth(name) for port in ports if state):
                raise _Unproved
            self._check_rows(port.name for port in ports)
            results.append(state)
        return results

    def _trips(self, node: Node) -> Sequence[tuple[State, ...]]:
        """All rows take the same trips, and each trip hands on what it took. So the claim holds by induction."""
        (body,) = node.subgraphs
        scan = scans.layout(node) if node.kind == "Scan" else None
        taken, given = [port.name for port in body.inputs], [port.name for port in body.outputs]
        if not scan and not self.states.keys().isdisjoint(node.inputs[:2]):
            raise _Unproved
        self.states |= {inner: self.states[outer] for outer, inner in zip(node.inputs, taken) if outer in self.states}
        self._check_rows(taken)  # A Scan along the batch leaves its slices no such axis.
        self.through(body)
        carried = taken[: scan.states] if scan else taken[1:]
        if any(self.states.get(old) != self.states.get(new) for old, new in zip(carried, given)):
            raise _Unproved
        self.states |= {
            new: self.states[old] for old, new in zip(given[not scan :], node.outputs) if new and old in self.states
        }
        self._check_rows([*given, *filter(None, node.outputs)])
        return ()

    def _check_rows(self, names: Iterable[str]) -> None:
        """Each of these values is shared, or is a tensor of rows with an axis for them."""
        for name in (name for name in names if name in self.states):
            value, (state, *_) = as_traced(self._types[name]), self.states[name]
            if not isinstance(value, Tensor) or not isinstance(state, Rows):
                raise _Unproved
            self._axis_and_fold(value.shape)

    def _traced(self, node: Node) -> list[tuple[State, ...]]:
        operands = [as_traced(self._types[name]) if name else None for name in node.inputs]
        if any(name and x is None for name, x in zip(node.inputs, operands)):
            raise _Unproved
        try:
            definition = registry.definition(node)
            if definition.direct:
                raise _Unproved
            with symbolic("") as trace, taking_loops(True):
                results: list[Traced] = registry.call(definition.function, node, operands)
        except (GraphcertError, ValueNeeded):
            raise _Unproved from None
        states: dict[Tensor, State] = {}
        for name, operand in zip(node.inputs, operands):
            states |= dict.fromkeys(_members(operand), Shared()) | dict(
                zip(_members(operand), self.states.get(name, ()))
            )
        results = [y if name else () for name, y in zip(node.outputs, results)]
        for x in between(list(states), (x for y in results for x in _members(y))):
            states[x] = self._primitive(x, states)
        # It must run at every size of the batch, by the same steps, and have the shapes that later nodes go by.
        if trace.unknowns or any(map(self._binds, (*(need.holds for need in trace.requirements), *trace.shortcuts))):
            raise _Unproved
        for name, y in zip(node.outputs, results):
            if name and self._stated_growth(name) != [self._growth(x) for x in _members(y)]:
                raise _Unproved
        return [tuple(states[x] for x in _members(y)) for y in results]

    def _varies(self, *sizes: Dim) -> bool:
        return self._symbol in dims.symbols(*sizes)

    def _binds(self, condition: Dim) -> bool:
        """Whether it depends on the batch. That is 1 or more, so `batch * x == 0` says no more than `x == 0`."""
        test = condition.atom if isinstance(condition, dims.Expr) else None
        if isinstance(test, dims.Call) and test.kind == "zero":
            x = dims.divide_exactly(test.args[0], self._batch)
            return self._varies(condition if x is None else x)
        return self._varies(condition)

    def _growth(self, x: Tensor) -> list[Dim | None]:
        """Those of its dims and known elements that depend on the batch, each in its place."""
        known = [] if x.known is None else [n for n in x.known.flat if isinstance(n, dims.Expr) and self._varies(n)]
        return [*(dim if self._varies(dim) else None for dim in x.shape), *known]

    def _stated_growth(self, name: str) -> list[list[Dim | None]]:
        return [self._growth(x) for x in _members(as_traced(self._types[name]))]

    def _axis_and_fold(self, shape: Shape) -> tuple[int, Dim]:
        """The one axis that grows with the batch, and how much of it a row takes."""
        axes = [axis for axis, dim in enumerate(shape) if self._varies(dim)]
        fold = dims.divide_exactly(shape[axes[0]], self._batch) if len(axes) == 1 else None
        if fold is None or self._varies(fold):
            raise _Unproved
        return axes[0], fold

    def _primitive(self, x: Tensor, states: Mapping[Tensor, State]) -> State:
        args = [states[arg] for arg in x.args]
        if isinstance(x.prim, prim.Opaque):
            raise _Unproved
        if isinstance(x.prim, prim.Repeat | prim.Outcome):
            return self._of_loop(x, states)
        if self._varies(*x.shape):
            state = self._growing(x, args)
            fold = self._axis_and_fold(x.shape)[1]
            if isinstance(state, Rows) and state.inner is not None:
                _quotient(fold, state.inner)
            return Rows(1) if state == Rows(None) and fold == 1 else state
        if any(isinstance(arg, Rows) for arg in args):  # The rows went in, and no axis is left for them.
            raise _Mixed if isinstance(x.prim, prim.Reduce | prim.MatMul) else _Unproved
        elements = [] if x.known is None else [n for n in x.known.flat if isinstance(n, dims.Expr)]
        if x.known is not None and self._input_dims.issuperset(dims.symbols(*elements)):
            return Sizes() if self._varies(*elements) else Shared()
        if set(args) - {Shared()} or self._varies(*_parameters(x), *elements):
            raise _Unproved
        return Shared()

    def _of_loop(self, x: Tensor, states: Mapping[Tensor, State]) -> State:
        """Each trip hands on what it took, so the claim holds by induction."""
        loop = x if isinstance(x.prim, prim.Repeat) else x.args[0]
        assert isinstance(loop.prim, prim.Repeat)
        count, args = loop.prim.carried, [states[arg] for arg in loop.args]
        if self._varies(loop.prim.count) or args[:count] != args[count : 2 * count]:
            raise _Unproved
        return args[count + x.prim.index] if isinstance(x.prim, prim.Outcome) else Shared()

    def _growing(self, x: Tensor, args: Sequence[State]) -> State:
        """Of a primitive whose shape depends on the batch."""
        if isinstance(x.prim, prim.Iota):
            return Positions()
        if any(isinstance(arg, Positions | Columns) for arg in args):
            return self._with_positions(x, args)
        if Sizes() in args:
            raise _Unproved
        holders = [(arg, state) for arg, state in zip(x.args, args) if isinstance(state, Rows)]
        if not holders:
            if not isinstance(x.prim, prim.Broadcast):
                raise _Unproved
            return Rows(None)
        source, state = holders[0]
        along, fold = self._axis_and_fold(source.shape)
        inner = fold if state.inner is None else state.inner
        match x.prim:
            case prim.Reshape():
                return self._reshaped(source.shape, x.shape, state)
            case prim.Scan(axis=axis) | prim.Windows(axis=axis) if axis == along:
                raise _Mixed
            case prim.Argsort() if along == x.rank - 1:
                raise _Mixed
            case prim.Reduce(_, axes) if along in axes:
                raise _Mixed
            case prim.MatMul() if self._varies(x.args[0].shape[-1], x.args[1].shape[-2]):
                raise _Mixed
            case prim.Strided(axis, start, step) if axis == along:  # Whole groups of all the rows may be taken,
                if step != 1 or dims.divide_exactly(start, self._batch * inner) is None:
                    raise _Unproved
                return Rows(inner)
            case prim.Concat(axis) if axis == along:  # and joined.
                if set(args) != {Rows(inner)}:
                    raise _Unproved
                return Rows(inner)
            case prim.Pad(before) if before[along] != 0:
                raise _Unproved
            case prim.Gather() | prim.Scatter() if any(self._varies(size) for _, size in x.indices):
                raise _Unproved
            case prim.Transpose() | prim.Broadcast() | prim.Strided() | prim.Windows() | prim.Concat() | prim.Pad():
                pass
            case prim.Gather() | prim.Scatter() | prim.Map() | prim.Reduce() | prim.Scan() | prim.MatMul():
                pass
            case prim.Argsort() | prim.Carried() | prim.Rounding():
                pass
            case prim.Given() | prim.Constant() | prim.Number() | prim.Dims() | prim.Iota():
                raise _Unproved
            case prim.Repeat() | prim.Outcome() | prim.Jitter() | prim.Opaque():
                raise _Unproved
            case _:
                assert_never(x.prim)
        if self._varies(*_parameters(x)):
            raise _Unproved
        return self._aligned(x, holders)

    def _reshaped(self, old: Shape, new: Shape, state: Rows) -> Rows:
        """In row-major order, the same number of runs of all the rows lie ahead of each element before and after."""
        (along, fold), (axis, kept) = self._axis_and_fold(old), self._axis_and_fold(new)
        was, now = dims.product(old[:along]), dims.product(new[:axis])
        if (was, fold) == (now, kept):
            return state
        outer = 1 if state.inner is None else _quotient(fold, state.inner)
        return Rows(_quotient(kept, _quotient(was * outer, now)))

    def _aligned(self, x: Tensor, holders: Sequence[tuple[Tensor, Rows]]) -> Rows:
        """For a primitive that takes the batch's axis of its operands through to its own, element for element."""
        inners = {state.inner for _, state in holders} - {None}
        folds = {self._axis_and_fold(y.shape)[1] for y in (x, *(arg for arg, _ in holders))}
        if len(inners) > 1 or len(folds) > 1:
            raise _Unproved
        return Rows(inners.pop() if inners else None)

    def _with_positions(self, x: Tensor, args: Sequence[State]) -> State:
        first = x.args[0]
        counted = [arg for arg, state in zip(x.args, args) if state == Positions()]
        folds = {self._axis_and_fold(arg.shape)[1] for arg in counted}
        match x.prim, args[0]:
            case prim.Strided(axis, int(start)), Columns(members) if axis == x.rank - 1 and x.shape[axis] == 1:
                return members[start]
            case prim.Concat(axis), _ if axis == x.rank - 1 and all(arg.shape[axis] == 1 for arg in x.args):
                if all(isinstance(state, Positions | Rows) for state in args):
                    return Columns(tuple(args))
            case prim.Broadcast() | prim.Transpose() | prim.Reshape(), Positions():
                (old, fold), (new, kept) = self._axis_and_fold(first.shape), self._axis_and_fold(x.shape)
                stays = dims.product(first.shape[old + 1 :]) == dims.product(x.shape[new + 1 :])
                if fold == kept and (stays or not isinstance(x.prim, prim.Reshape)):
                    return Positions()
            case prim.Map("add" | "mul" as function), _ if len(counted) == 1 and counted[0].shape == x.shape:
                (other,) = (arg for arg in x.args if arg is not counted[0])
                if other.known is not None and set(other.known.flat) == {int(function == "mul")}:
                    return Positions()
            case prim.Gather() | prim.Scatter(), Rows():
                own = [index for index, size in x.indices if self._varies(size)]
                is_plain = all(isinstance(state, Shared | Rows | Positions) for state in args)
                if is_plain and own == counted and len(own) == 1 and folds == {self._axis_and_fold(first.shape)[1]}:
                    return self._aligned(x, [(arg, s) for arg, s in zip(x.args, args) if isinstance(s, Rows)])
        raise _Mixed if isinstance(x.prim, prim.Map) else _Unproved


def _quotient(a: Dim, b: Dim) -> Dim:
    exact = None if b == 0 else dims.divide_exactly(a, b)
    if exact is None:
        raise _Unproved
    return exact


def _parameters(x: Tensor) -> Sequence[Dim]:
    """The dims that a primitive holds, besides its shape."""
    match x.prim:
        case prim.Strided(_, start):
            return (start,)
        case prim.Pad(before):
            return before
        case prim.Number(dims.Expr() as size):
            return (size,)
    return ()
