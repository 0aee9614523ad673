"""Both sides of a window as primitives, with all that it takes for each to run.

A side is a list of steps, one for each node, and its outputs. A step has the node's results as traced tensors, its
requirements on dims, and its guards on data. Both sides are traced from the same inputs, and a node that both apply to
the same operands is one step, so what they share is the same object.

A node of constants gives a constant, which `folds.py` confirms. A node that cannot be traced is a box: its results are
new unknowns. Tracing raises `Fails` if the side can never run, `Branches` if the caller must choose the way of an If,
`TooHard` if a node is not valid, and `WrongFold` if a node of constants was computed wrongly.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from graphcert.graph import claims, dims, dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.types import UNKNOWN, Type
from graphcert.ops import kinds, prim, registry, undefined
from graphcert.ops.analysis import Analyzer, as_traced, as_type, named_elements
from graphcert.ops.standard import recurrent
from graphcert.ops.standard.creation import stated_constant
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, between, constant, objects
from graphcert.ops.tracing import symbolic
from graphcert.verify.proof import folds
from graphcert.verify.proof.index_functions import Elements
from graphcert.verify.proof.terms import TooHard

_MAX_GROWTH = 1 << 19
_MAX_COMPLEXITY = 500
"""Of one dim. Along a chain of broadcasts and reshapes, it may multiply at each node."""


@dataclass(frozen=True, eq=False)
class Sealed:
    """A value whose rank or element type is unknown. It equals only itself."""

    type: Type


SideValue: TypeAlias = Traced | Sealed


class Guard(NamedTuple):
    """Data on which a run fails: an index out of range for `size`, or without a size a divisor of 0.

    The tensor is broadcast to `shape`. `served` is the shape of what is read, written or divided: where that is empty,
    a runtime may not look at the tensor.
    """

    tensor: Tensor
    shape: Shape
    size: Dim | None
    served: Shape


class Fails(Exception):
    """A side runs at no size."""


class Branches(Exception):
    """An If must be followed, and goes by `flag`."""

    def __init__(self, flag: Dim) -> None:
        self.flag = flag


class Box(NamedTuple):
    """A node that is not looked into. It equals another of its `form` whose `operands` are identical."""

    form: Hashable
    operands: Sequence[SideValue]


@dataclass(frozen=True, eq=False)
class TracedNode:
    """A step: one node on its operands. It runs if no requirement is 0 and every guard is met."""

    operands: Sequence[SideValue]
    results: Sequence[SideValue]
    requirements: Sequence[Dim] = ()
    guards: Sequence[Guard] = ()
    box: Box | None = None


@dataclass
class TracedSide:
    """`steps` is a set that keeps its order."""

    steps: dict[TracedNode, None] = field(default_factory=dict)
    outputs: list[SideValue] = field(default_factory=list)


class SideTracer:
    """Traces the sides of one window, and keeps the steps that they may share."""

    def __init__(self, elements: Elements, analyzer: Analyzer, propose: folds.Proposer) -> None:
        self._elements = elements
        self._analyzer = analyzer
        self._propose = propose
        self._steps: dict[Hashable, TracedNode] = {}
        self._weights: dict[bytes, Tensor] = {}
        self._names = 0

    def given(self, type_: Type) -> SideValue:
        """Any value of this type."""

        def named(x: Tensor) -> Tensor:
            return Tensor(prim.Given(name=self._name()), (), x.dtype, x.shape, x.known)

        traced = as_traced(type_)
        if traced is None:
            return Sealed(type_)
        return tuple(map(named, traced)) if isinstance(traced, tuple) else named(traced)

    def side(
        self,
        graph: Graph,
        inputs: Mapping[str, SideValue],
        taken: Mapping[Dim, bool],
        closed: Callable[[Node], bool],
        twin: Callable[[TracedNode], TracedNode] | None = None,
        seen: Callable[[Node, TracedNode], Sequence[SideValue]] = lambda node, step: step.results,
    ) -> TracedSide:
        """Trace one side from these inputs.

        `taken` says which way each If goes, by its flag. An If that is `closed`, or has no flag, is a box.

        For `after`, `twin` gives the step of `before` that stands for a box. Without a `twin` this is `before`, whose
        unused nodes are left out: a runtime need not run them, so nothing may be concluded from them.

        Each step is `seen` once it is traced, which gives the values that later nodes take for its results.
        """
        side = TracedSide()

        def run(body: Graph, outer: Mapping[str, SideValue]) -> list[SideValue]:
            body = body if twin else body.computing([port.name for port in body.outputs])
            env = {**outer, **{name: self._weight(weight) for name, weight in body.constants.items()}}
            for node in body.nodes:
                if node.kind == "If" and not closed(node) and (flag := _flag(env[node.inputs[0]])) is not None:
                    if not isinstance(flag, int) and flag not in taken:
                        raise Branches(flag)
                    branch = node.attrs["then_branch" if taken.get(flag, flag == 1) else "else_branch"]
                    if len(branch.outputs) < len(node.outputs):
                        raise TooHard
                    env.update(zip(node.outputs, run(branch, env)))
                    continue
                step = self._step(node, [env[name] for name in node.reads])
                step = twin(step) if twin and step.box else step
                side.steps[step] = None
                env.update(zip(node.outputs, seen(node, step)))
            return [env[port.name] for port in body.outputs]

        side.outputs = run(graph, inputs)
        return side

    def _name(self) -> str:
        """A new name for an unknown. It cannot be that of a dim, since it is not valid text."""
        self._names += 1
        return f"\udc00{self._names}"

    def _weight(self, weight: Weight) -> Tensor:
        if weight.digest not in self._weights:
            x = constant(weight.array)
            self._weights[weight.digest] = Tensor(prim.Constant(weight), (), x.dtype, x.shape, x.known)
        return self._weights[weight.digest]

    def _step(self, node: Node, operands: Sequence[SideValue]) -> TracedNode:
        if stated := stated_constant(node):
            return TracedNode(operands, [self._weight(stated)])
        if kinds.is_identity(node):
            return TracedNode(operands, operands)
        key = _form(node), *operands
        if key not in self._steps:
            traced = self._traced(node, operands)
            self._steps[key] = self._folded(node, operands, traced) or traced or self._box(node, operands)
        return self._steps[key]

    def _traced(self, node: Node, operands: Sequence[SideValue]) -> TracedNode | None:
        """The node as primitives. None if it has no such definition, or if data decides its shapes."""
        if node.subgraphs or any(isinstance(x, Sealed) for x in operands) or not registry.is_implemented(node):
            return None
        given = iter(operands)
        args = [next(given) if name else None for name in node.inputs]
        try:
            registry.check_types(node, args)
            if registry.definition(node).direct:
                return None
            with symbolic(self._name()) as trace:
                results = registry.call(registry.definition(node).function, node, args)
        except (ValueNeeded, UnsupportedError):
            return None
        except RunError:
            raise Fails from None
        except ModelError:
            raise TooHard from None
        known = set(members(operands))
        made = list(between(known, members([x for name, x in zip(node.outputs, results) if name])))
        if trace.unknowns or any(isinstance(x.prim, prim.Opaque) for x in made):
            return None
        if any(dims.complexity(size) > _MAX_COMPLEXITY for x in members(results) for size in x.shape):
            raise TooHard

        def marked(x: Tensor) -> Tensor:
            return x if x in known else self._result(x)

        results = [tuple(map(marked, x)) if isinstance(x, tuple) else marked(x) for x in results]
        requirements = [requirement.holds for requirement in trace.requirements]
        return TracedNode(operands, results, requirements, list(_guards(made)))

    def _result(self, x: Tensor) -> Tensor:
        """A node's result, with the rounding that strict mode does there.

        The elements of a short integer vector get symbols, since they may go on to decide a shape.
        """
        count, known = named_elements(x.dtype, x.shape), x.known
        if known is None and count is not None:
            names = [self._name() for _ in range(count)]
            self._elements.definitions.update({name: (x, i) for i, name in enumerate(names)})
            known = objects([dims.symbol(name, *dtypes.integer_range(x.dtype)) for name in names], (count,) * x.rank)
        return Tensor(prim.Rounding(), (x,), x.dtype, x.shape, known)

    def _folded(self, node: Node, operands: Sequence[SideValue], traced: TracedNode | None) -> TracedNode | None:
        """The step of a node of constants, once its results are confirmed.

        Integers that tracing has worked out are confirmed as they are, and other results are proposed. None if it has
        other operands, or if its results would be too large or cannot be confirmed. A result that the standard may
        leave undefined makes it a box, and so do integers from tracing that cannot be confirmed.
        """
        weights = [weight for weight in map(_as_weight, operands) if weight]
        if len(weights) < len(operands) or node.subgraphs or not registry.is_pure(node):
            return None
        room = _MAX_GROWTH + sum(weight.array.size for weight in weights)
        if traced and any(not dims.at_most(x.size, room) for x in members(traced.results)):
            return None
        followed = _as_integers(traced.results) if traced else None
        values = followed or self._propose(node, weights, room)
        if values is None:
            return None
        if folds.is_undefined(node, weights, values):
            return self._box(node, operands)
        try:
            folds.confirm(node, weights, values)
        except TooHard:
            return self._box(node, operands) if followed or node.kind in undefined.by_kind() else None
        if followed:
            return traced

        def stored(x: Array) -> Tensor:
            return self._weight(Weight(x))

        named = (x if name else () for name, x in zip(node.outputs, values))
        return TracedNode(operands, [tuple(map(stored, x)) if isinstance(x, tuple) else stored(x) for x in named])

    def _box(self, node: Node, operands: Sequence[SideValue]) -> TracedNode:
        """A step whose results are unknowns, of the types that shape analysis gives."""
        own = replace(node, outputs=tuple(name and self._name() for name in node.outputs))
        types = {name: x.type if isinstance(x, Sealed) else as_type(x) for name, x in zip(node.reads, operands)}
        try:
            inference = self._analyzer.infer(own, types)
        except ModelError:
            raise TooHard from None
        claims.rely_on(inference.claims)
        results = [self.given(type_ or UNKNOWN) for type_ in inference.outputs]
        requirements = [requirement.holds for requirement in inference.requirements]
        return TracedNode(operands, results, requirements, box=_with_initial_states(node, operands))


def _form(node: Node) -> Hashable:
    return node.form, "" if registry.is_pure(node) else node.stream


def _with_initial_states(node: Node, operands: Sequence[SideValue]) -> Box:
    """Its box. A recurrent layer whose initial states are left out is the same as one that is given zeros."""
    slots = recurrent.STATE_SLOTS.get(node.kind)
    given = dict(zip((slot for slot, name in enumerate(node.inputs) if name), operands))
    x, r = given.get(0), given.get(2)
    if not (slots and isinstance(x, Tensor) and isinstance(r, Tensor) and x.rank == r.rank == 3):
        return Box(_form(node), operands)
    given = dict.fromkeys(slots, recurrent.zero_state(x, r, node.attr("layout") or 0)) | given
    inputs = tuple(str(slot) if slot in given else "" for slot in range(max(given) + 1))
    return Box(_form(replace(node, inputs=inputs)), [given[slot] for slot in sorted(given)])


def _flag(condition: SideValue) -> Dim | None:
    """An If's condition as a dim that is 0 or 1. None if it is not followed by value."""
    if not isinstance(condition, Tensor) or condition.known is None:
        return None
    return condition.values()[0] if condition.dtype == dtypes.BOOL and condition.size == 1 else None


def _as_weight(x: SideValue) -> Weight | None:
    """The elements of a constant, or of an integer tensor whose elements are all known numbers."""
    if not isinstance(x, Tensor):
        return None
    if isinstance(x.prim, prim.Constant):
        return x.prim.weight
    if x.known is None or dtypes.is_float(x.dtype) or dims.static(x.values()) is None:
        return None
    return Weight(x.known.astype(x.dtype))


def _as_integers(results: Sequence[SideValue]) -> list[folds.Folded] | None:
    """A node's results, if all are integers whose elements are known numbers."""
    weights = {x: weight for x in members(results) if not dtypes.is_float(x.dtype) and (weight := _as_weight(x))}
    if not weights or not all(x in weights for x in members(results)):
        return None
    return [
        weights[x].array if isinstance(x, Tensor) else tuple(weights[y].array for y in members([x])) for x in results
    ]


def members(values: Sequence[SideValue]) -> list[Tensor]:
    return [x for value in values for x in (value if isinstance(value, tuple) else (value,)) if isinstance(x, Tensor)]


def _guards(primitives: Sequence[Tensor]) -> Iterator[Guard]:
    """What these primitives demand of their data. Indices that are known were held to their range while tracing."""
    for x in primitives:
        served = x.args[1].shape if isinstance(x.prim, prim.Scatter) else x.shape
        yield from (Guard(index, index.shape, size, served) for index, size in x.indices if index.known is None)
        if x.function in ("div", "fmod") and not dtypes.is_float(x.dtype):
            yield Guard(x.args[1], x.shape, None, served)
