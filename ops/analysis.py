"""Shape analysis: every value's type, from the types of the main graph's inputs alone.

A type describes a value wherever the graph runs. What it takes to run is collected beside it, as requirements.
"""

from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from weakref import WeakKeyDictionary

from graphcert.graph import claims, dims, dtypes
from graphcert.graph.claims import Claim
from graphcert.graph.dims import Dim, Expr, Shape
from graphcert.graph.dtypes import BOOL, INT32, INT64, DType
from graphcert.graph.errors import ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.types import UNKNOWN, SequenceType, TensorType, Type, dims_of, specialized
from graphcert.ops import joins, prim, registry, scans
from graphcert.ops.ranks import types_and_ranks
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, objects
from graphcert.ops.tracing import Requirement, same, symbolic, unknown_dim

_MAX_COMPLEXITY = 24
_MAX_NAMED_ELEMENTS = 16
_LISTS = frozenset({INT64, INT32, BOOL})


@dataclass(frozen=True)
class Inference:
    """`failure` says why the node runs at no size. `bodies` holds the types of what each subgraph takes or captures.

    `claims` are the conclusions of the dim algebra that all this rests on.
    """

    outputs: tuple[Type, ...]
    requirements: tuple[Requirement, ...] = ()
    failure: str | None = None
    bodies: tuple[Mapping[str, Type], ...] = ()
    claims: tuple[Claim, ...] = ()


@dataclass(frozen=True)
class Facts:
    types: Mapping[str, Type]
    requirements: tuple[Requirement, ...]
    failure: str | None


class Analyzer:
    """Remembers each inference, so that identical layers and unchanged nodes cost one look-up."""

    def __init__(self) -> None:
        self._memo: dict[Hashable, Inference] = {}
        self._named: dict[Hashable, Inference] = {}
        self._last: dict[tuple[str, ...], tuple[bytes, tuple[Type, ...], Inference]] = {}
        self._facts: WeakKeyDictionary[Graph, tuple[Facts, list[Inference]]] = WeakKeyDictionary()

    def analyze(self, graph: Graph, given: Mapping[str, Type] | None = None, *, to_the_end: bool = True) -> Facts:
        """`given` holds the types of the inputs and captures. A main graph's inputs carry their own."""
        if given is not None or not to_the_end:
            facts, inferences = self._analyze(graph, given, to_the_end=to_the_end)
        else:
            facts, inferences = self._facts.get(graph) or self._facts.setdefault(graph, self._analyze(graph, None))
        claims.rely_on(claim for inferred in inferences for claim in inferred.claims)
        return facts

    def _analyze(
        self, graph: Graph, given: Mapping[str, Type] | None, *, to_the_end: bool = True
    ) -> tuple[Facts, list[Inference]]:
        types = entry_types(graph, given)
        inferences: list[Inference] = []
        failure = None
        for node in graph.nodes:
            inferences.append(inferred := self.infer(node, types))
            types.update(zip(node.outputs, inferred.outputs))
            if inferred.failure and not failure:
                failure = f"{node.kind} {node.label!r}: {inferred.failure}"
                if not to_the_end:
                    break
        requirements = dict.fromkeys(need for inferred in inferences for need in inferred.requirements)
        return Facts(types, tuple(requirements), failure), inferences

    def infer(self, node: Node, types: Mapping[str, Type]) -> Inference:
        read = tuple([types[name] for name in node.reads])
        # Between sweeps the types are the same objects, and need no hashing.
        if (last := self._last.get(node.outputs)) and last[1] == read and last[0] == node.form and not node.subgraphs:
            return last[2]
        own_key = node if node.subgraphs else node.form, read, node.outputs
        inferred = self._named.get(own_key)
        if inferred is None:
            inferred = self._unnamed(node, types, read)
            outputs = inferred.outputs + (UNKNOWN,) * (len(node.outputs) - len(inferred.outputs))
            with claims.recording() as made:
                outputs = tuple(map(_named, node.outputs, outputs))
            inferred = self._named[own_key] = replace(inferred, outputs=outputs, claims=(*inferred.claims, *made))
        self._last[node.outputs] = node.form, read, inferred
        return inferred

    def _unnamed(self, node: Node, types: Mapping[str, Type], read: tuple[Type, ...]) -> Inference:
        """Without the symbols that are named after its outputs, so that nodes of one form can share it."""
        inferred = None if node.subgraphs else self._memo.get((node.form, read))
        if inferred is None:
            with symbolic(next((name for name in node.outputs if name), "")) as trace, claims.recording() as made:
                inferred = self._control(node, types) if node.subgraphs else _trace(node, types)
            inferred = replace(inferred, requirements=tuple(trace.requirements), claims=tuple(made))
            if not trace.unknowns and not node.subgraphs:  # Each node's unknown dims are its own.
                self._memo[node.form, read] = inferred
        return inferred

    def _control(self, node: Node, types: Mapping[str, Type]) -> Inference:
        captured = {name: types[name] for name in node.captures}
        operands = [types[name] if name else None for name in node.inputs]
        if node.kind == "If":
            return self._branches(node, operands[0], captured)
        if node.kind == "Loop":
            return self._loop(node, operands, captured)
        blind = Inference((), bodies=tuple({**captured, **{p.name: UNKNOWN for p in g.inputs}} for g in node.subgraphs))
        try:
            if node.kind == "Scan" and not (scan := scans.layout(node)).batched:
                return self._scan(scan, [types[name] for name in node.inputs], captured)
        except RunError as error:
            return replace(blind, failure=str(error))
        except ModelError as error:
            raise ModelError(f"Scan {node.label!r}: {error}") from None
        return blind

    def _branches(self, node: Node, condition: Type | None, captured: Mapping[str, Type]) -> Inference:
        known = condition.elements if isinstance(condition, TensorType) else None
        flag = known[0] if known and len(known) == 1 and not isinstance(known[0], float) else None
        bodies, taken = [], []
        for wanted, graph in enumerate(node.subgraphs):  # `else_branch` comes first.
            narrowed = joins.assuming(flag, bool(wanted))
            bodies.append({name: specialized(type_, narrowed) for name, type_ in captured.items()})
            if len(graph.outputs) < len(node.outputs) or graph.inputs:
                raise ModelError(f"If {node.label!r}: not valid ONNX: a branch does not fit its outputs")
            facts = self.analyze(graph, bodies[-1])
            if flag != 1 - wanted and not facts.failure:
                taken.append(([facts.types[port.name] for port in graph.outputs], narrowed))
        outer = joins.symbols_of([*captured.values(), condition or UNKNOWN])
        outputs = (
            joins.either([(results[i], sizes) for results, sizes in taken], outer) for i in range(len(node.outputs))
        )
        return Inference(tuple(outputs), bodies=tuple(bodies))

    def _loop(self, node: Node, operands: Sequence[Type | None], captured: Mapping[str, Type]) -> Inference:
        (body,) = node.subgraphs
        if len(body.inputs) != max(len(operands), 2) or len(body.outputs) < len(body.inputs) - 1:
            raise ModelError(f"Loop {node.label!r}: not valid ONNX: its body does not fit its inputs")
        counters = [TensorType(INT64, ()), TensorType(BOOL, ())]
        last, rows, given = self._trips(
            body, captured, counters, [t or UNKNOWN for t in operands[2:]], [], body.outputs[1:]
        )
        trips = unknown_dim()
        return Inference((*last, *(joins.stacked(type_, trips) for type_ in rows)), bodies=(given,))

    def _scan(self, scan: scans.ScanLayout, operands: Sequence[Type], captured: Mapping[str, Type]) -> Inference:
        lengths, slices = [], []
        for type_, course in zip(operands[scan.states :], scan.inputs):
            type_ = type_ if isinstance(type_, TensorType) else UNKNOWN
            if (shape := type_.shape) is not None:
                axis = course.axis_in(len(shape))
                lengths.append(shape[axis])
                shape = shape[:axis] + shape[axis + 1 :]
            slices.append(TensorType(type_.dtype, shape))
        trips = reduce(same, lengths) if lengths else unknown_dim()
        last, rows, given = self._trips(scan.body, captured, [], operands[: scan.states], slices, scan.body.outputs)
        # After no trips, only the static dims of a row are sure.
        sure = joins.symbols_of([*captured.values(), *operands]) if dims.at_most(1, trips) else {}
        stacks = (joins.stacked(type_, trips, course.axis_in, sure) for type_, course in zip(rows, scan.outputs))
        return Inference((*last, *stacks), bodies=(given,))

    def _trips(
        self,
        body: Graph,
        captured: Mapping[str, Type],
        ahead: Sequence[Type],
        state: Sequence[Type],
        behind: Sequence[Type],
        outputs: Sequence[Port],
    ) -> tuple[list[Type], list[Type], Mapping[str, Type]]:
        """For a body that takes a `state` between other inputs, and gives it first among `outputs`.

        The types of the last state, of the other outputs, and of what the body takes on any trip.
        """
        carried = list(map(joins.without_elements, state))
        outer = joins.symbols_of([*captured.values(), *carried])
        while True:  # Each round forgets something of a carried value's shape, so this ends.
            inputs = zip(body.inputs, [*ahead, *carried, *behind])
            given = {**captured, **{port.name: _named(port.name, type_) for port, type_ in inputs}}
            facts = self.analyze(body, given)
            results = [facts.types[port.name] for port in outputs]
            widened = [joins.widen(old, new, outer) for old, new in zip(carried, results)]
            if widened == carried:
                return [joins.either([(type_, {})], outer) for type_ in carried], results[len(carried) :], given
            carried = widened


def entry_types(graph: Graph, given: Mapping[str, Type] | None = None) -> MutableMapping[str, Type]:
    """The types known before any node runs."""
    inputs = {port.name: _named(port.name, port.type) for port in graph.inputs} if given is None else given
    return {**inputs, **{name: weight.type for name, weight in graph.constants.items()}}


def as_traced(type_: Type) -> Traced | None:
    if isinstance(type_, SequenceType):
        items = [as_traced(item) for item in type_.items]
        tensors = tuple(item for item in items if isinstance(item, Tensor))
        return tensors if len(tensors) == len(items) else None
    if type_.dtype is None or type_.shape is None:
        return None
    sizes = dims.static(type_.shape)
    known = None if type_.elements is None or sizes is None else objects(type_.elements, sizes)
    return Tensor(prim.Opaque(), (), type_.dtype, type_.shape, known)


def as_type(value: Traced) -> Type:
    def tensor(x: Tensor) -> TensorType:
        return TensorType(x.dtype, x.shape, None if x.known is None else tuple(x.known.ravel()))

    return SequenceType(tuple(map(tensor, value))) if isinstance(value, tuple) else tensor(value)


def _as_declared(node: Node, types: Mapping[str, Type]) -> Inference:
    """A dim's name means the dim of that name in an operand. Of any other, nothing is known."""
    known = {
        s.name: dims.symbol(s.name, s.low, s.high) for name in node.reads for s in dims.symbols(*dims_of(types[name]))
    }
    for symbol in dims.symbols(*(dim for type_ in node.declared for dim in dims_of(type_))):
        if symbol.name not in known:
            known[symbol.name] = unknown_dim()
    return Inference(tuple(specialized(type_, known) for type_ in node.declared))


def _trace(node: Node, types: Mapping[str, Type]) -> Inference:
    if node.declared:
        return _as_declared(node, types)
    operands = [as_traced(types[name]) if name else None for name in node.inputs]
    if all(operand is not None for name, operand in zip(node.inputs, operands) if name):
        try:
            definition = registry.definition(node)
            registry.check_types(node, operands)
            rule = definition.shapes if definition.direct else definition.function
            if rule is not None:
                return Inference(tuple(map(as_type, registry.call(rule, node, operands))))
        except RunError as error:
            return Inference((), failure=str(error))
        except ModelError as error:
            raise ModelError(f"{node.kind} {node.label!r}: {error}") from None
        except (ValueNeeded, UnsupportedError):
            pass
    return Inference(types_and_ranks(node, types))


def named_elements(dtype: DType | None, shape: Shape) -> int | None:
    """How many elements a short integer vector has, each of which may decide a shape. None for any other tensor."""
    size = shape[0] if shape else 1
    listlike = dtype in _LISTS and len(shape) <= 1
    return size if listlike and isinstance(size, int) and size <= _MAX_NAMED_ELEMENTS else None


def _named(name: str, type_: Type) -> Type:
    """Give a symbol to each unknown element of a short integer vector, and to each expression that grew too long."""
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    usual = all(isinstance(dim, int) or isinstance(dim.atom, dims.Symbol) for dim in type_.shape)
    if usual and type_.dtype not in _LISTS and (not type_.elements or isinstance(type_.elements[0], float)):
        return type_

    def plain(dim: Dim, label: str, floor: int | None = None) -> Dim:
        if not isinstance(dim, Expr) or dims.complexity(dim) <= _MAX_COMPLEXITY:
            return dim
        low, high = dims.bounds(dim)
        return dims.symbol(f"{name}#{label}", low if floor is None else max(low, floor), high)

    shape = tuple(plain(dim, f"axis{i}", 0) for i, dim in enumerate(type_.shape))
    elements = type_.elements and tuple(
        plain(e, str(i)) if isinstance(e, Expr) else e for i, e in enumerate(type_.elements)
    )
    if elements is None and (count := named_elements(type_.dtype, shape)) is not None:
        elements = tuple(dims.symbol(f"{name}#{i}", *dtypes.integer_range(type_.dtype)) for i in range(count))
    return type_ if (shape, elements) == (type_.shape, type_.elements) else TensorType(type_.dtype, shape, elements)
