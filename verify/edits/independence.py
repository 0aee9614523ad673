"""The proof that a graph treats each row of its batch on its own, and alike at every size of the batch.

It goes through the primitives of each node's trace, and gives each tensor one of the states of `row_states.py`. What
it concludes of dims is derived again by the prover's audit. Past a node at which the proof ends, it goes on to look for
one that mixes rows, since trials may miss that.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from graphcert.graph import claims, dims
from graphcert.graph.dims import Dim
from graphcert.graph.domain import InputAxis, input_symbols
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type
from graphcert.ops import disputes, registry, scans
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer, as_traced
from graphcert.ops.insides import all_types
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, between
from graphcert.ops.tracing import symbolic
from graphcert.verify.edits.row_states import Batch, Mixed, Rows, Shared, State, Unproved
from graphcert.verify.proof.audit import audit


@dataclass(frozen=True)
class Obstacle:
    """A node that the proof cannot pass. If it `mixes`, it combines or picks rows, or computes with their numbers."""

    node: Node | None
    mixes: bool = False


def independence(graph: Graph, axes: Collection[InputAxis], batch: Dim) -> dict[str, Dim] | Obstacle:
    """The `inner` of each output that is a tensor of rows. The `axes` of the inputs are `batch` long, and hold them."""
    try:
        with claims.recording() as made:
            walk = _Walk(graph, batch)
            walk.states |= {name: (Rows(1),) for name, _ in axes}
            walk.through(graph)
            if walk.unproved:
                return Obstacle(walk.unproved[0])
            inners = {port.name: walk.inner_of_output(port.name) for port in graph.outputs}
    except Unproved as stop:
        return Obstacle(stop.node, isinstance(stop, Mixed))
    return {name: inner for name, inner in inners.items() if inner is not None} if audit(made) else Obstacle(None)


def _members(value: Traced | None) -> tuple[Tensor, ...]:
    return (value,) if isinstance(value, Tensor) else value or ()


class _Walk:
    """`states` has those of a value, or of the members of a sequence. A value that is not there is shared.

    Behind a node that is `unproved`, the states are only guesses.
    """

    def __init__(self, graph: Graph, batch: Dim) -> None:
        self.states: dict[str, tuple[State, ...]] = {}
        self.unproved: list[Node] = []
        self._types: Mapping[str, Type] = all_types(graph, agreed(Analyzer()))
        self._graph = graph
        self._batch = Batch(batch, input_symbols(graph))
        self._done: dict[object, list[tuple[State, ...]]] = {}

    def through(self, graph: Graph) -> None:
        for node in graph.nodes:
            try:
                results = self._node(node)
            except Mixed as stop:
                stop.node = stop.node or node
                raise
            except Unproved:
                self.unproved.append(node)
                results = self._guessed(node)
            self.states |= {name: own for name, own in zip(node.outputs, results) if name and set(own) - {Shared()}}

    def inner_of_output(self, name: str) -> Dim | None:
        value = as_traced(self._types[name])
        match self.states.get(name):
            case None:
                return None
            case (Rows(inner),) if isinstance(value, Tensor):
                return self._batch.axis_and_fold(value.shape)[1] if inner is None else inner
        stop = Unproved()
        stop.node = self._graph.producers.get(name)
        raise stop

    def _node(self, node: Node) -> Sequence[tuple[State, ...]]:
        if not registry.is_pure(node) and registry.is_implemented(node):
            raise Unproved
        if self.states.keys().isdisjoint(node.reads):
            return ()
        if node.kind == "If" and node.inputs[0] not in self.states:
            return self._branches(node)
        if node.kind == "Loop" or (node.kind == "Scan" and not scans.layout(node).batched):
            return self._trips(node)
        if node.subgraphs or disputes.disputes(node, self._types):
            raise Unproved
        given = [(self._types[name], self.states.get(name)) for name in node.reads]
        key = node.form, *given, *(self._types[name] for name in node.outputs if name)
        if key not in self._done:
            self._done[key] = self._traced(node)
        return self._done[key]

    def _guessed(self, node: Node) -> Sequence[tuple[State, ...]]:
        """If rows go into the node, they are in each result that grows with the batch, and were mixed into any other.

        Control flow may also hand on what is shared. The nodes of its subgraphs have answered for themselves.
        """
        if not any(isinstance(state, Rows) for name in node.reads for state in self.states.get(name, ())):
            return ()
        results = [_members(as_traced(self._types[name])) if name else () for name in node.outputs]
        if not node.subgraphs and any(x.known is None and self._batch.is_absent(x.shape) for y in results for x in y):
            stop = Mixed()
            stop.node = node
            raise stop
        return [tuple(Rows(None) if self._batch.varies(*x.shape) else Shared() for x in y) for y in results]

    def _branches(self, node: Node) -> Sequence[tuple[State, ...]]:
        for body in node.subgraphs:
            self.through(body)
        results = []
        for name, *ports in zip(node.outputs, *(body.outputs for body in node.subgraphs)):
            state, *others = {self.states.get(port.name, ()) for port in ports}
            if others or any(self._stated_growth(port.name) != self._stated_growth(name) for port in ports if state):
                raise Unproved
            self._check_rows(port.name for port in ports)
            results.append(state)
        return results

    def _trips(self, node: Node) -> Sequence[tuple[State, ...]]:
        """All rows take the same trips, and each trip hands on what it took. So the claim holds by induction."""
        (body,) = node.subgraphs
        scan = scans.layout(node) if node.kind == "Scan" else None
        taken, given = [port.name for port in body.inputs], [port.name for port in body.outputs]
        if not scan and not self.states.keys().isdisjoint(node.inputs[:2]):
            raise Unproved
        self.states |= {inner: self.states[outer] for outer, inner in zip(node.inputs, taken) if outer in self.states}
        self._check_rows(taken)  # A Scan along the batch leaves its slices no such axis.
        self.through(body)
        carried = taken[: scan.states] if scan else taken[1:]
        if any(self.states.get(old) != self.states.get(new) for old, new in zip(carried, given)):
            raise Unproved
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
                raise Unproved
            if self._batch.is_absent(value.shape):
                raise Mixed
            self._batch.axis_and_fold(value.shape)

    def _traced(self, node: Node) -> list[tuple[State, ...]]:
        operands = [as_traced(self._types[name]) if name else None for name in node.inputs]
        if any(name and x is None for name, x in zip(node.inputs, operands)):
            raise Unproved
        try:
            definition = registry.definition(node)
            if definition.direct:
                raise Unproved
            with symbolic("") as trace, taking_loops(True):
                results: list[Traced] = registry.call(definition.function, node, operands)
        except (GraphcertError, ValueNeeded):
            raise Unproved from None
        states: dict[Tensor, State] = {}
        for name, operand in zip(node.inputs, operands):
            states |= dict.fromkeys(_members(operand), Shared()) | dict(
                zip(_members(operand), self.states.get(name, ()))
            )
        results = [y if name else () for name, y in zip(node.outputs, results)]
        for x in between(list(states), (x for y in results for x in _members(y))):
            states[x] = self._batch.state_of(x, states)
        # It must run at every size of the batch, by the same steps, and have the shapes that later nodes go by.
        if trace.unknowns or any(
            map(self._batch.binds, (*(need.holds for need in trace.requirements), *trace.shortcuts))
        ):
            raise Unproved
        for name, y in zip(node.outputs, results):
            if name and self._stated_growth(name) != [self._growth(x) for x in _members(y)]:
                raise Unproved
        return [tuple(states[x] for x in _members(y)) for y in results]

    def _growth(self, x: Tensor) -> list[Dim | None]:
        """Those of its dims and known elements that depend on the batch, each in its place."""
        known = (
            [] if x.known is None else [n for n in x.known.flat if isinstance(n, dims.Expr) and self._batch.varies(n)]
        )
        return [*(dim if self._batch.varies(dim) else None for dim in x.shape), *known]

    def _stated_growth(self, name: str) -> list[list[Dim | None]]:
        return [self._growth(x) for x in _members(as_traced(self._types[name]))]
