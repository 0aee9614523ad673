"""Bounds on every value of a graph, from the definitions of its ops.

The nodes are taken in order. Each is traced, its primitives are bounded one by one, and its results are rounded to the
type that they are stored in. That is the declared type, unless the caller asks what would happen with every float in
fp16, or with none.

The results of a node that cannot be traced, or that draws random numbers, could be anything. `control.py` has what
becomes of bounds in a subgraph. Those of a sequence hold of all its members.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.domain import Domain, MaskKind
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from graphcert.graph.errors import RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.ranges import HALF_MAX, Range
from graphcert.graph.types import Type, tensor_type
from graphcert.ops import kinds, registry, tensor
from graphcert.ops.analysis import Analyzer, as_traced
from graphcert.ops.fp16_support import fails_when_flat
from graphcert.ops.narrow_insides import halved, inside_name, marked, roles
from graphcert.ops.standard.creation import stated_constant
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, is_inside
from graphcert.ops.tracing import symbolic
from graphcert.verify.ranges import edges
from graphcert.verify.ranges.bounds import (
    MAX_KEPT,
    Bounds,
    anything,
    between,
    exactly,
    inner_type,
    union,
)
from graphcert.verify.ranges.control import Repetition, either
from graphcert.verify.ranges.primitives import bounded, of_modest_size, round_to

Narrowed: TypeAlias = Literal["declared", "either", "all", "none"]
"""Which values count as fp16: those declared so, those of `either` 16-bit float, every float32 one as well, or none."""

_MAX_NESTING = 2
"""No invariant is sought for a loop inside this many others, since each search multiplies the walks."""


@dataclass(frozen=True)
class ProvedRange:
    """What holds of one value. It is `half` if it is, or would be, stored in fp16.

    It is `exposed` if it is such a value or a float that follows from one, which an underflow could make infinite.
    `limit` is the greatest number that its 16 bits hold.
    """

    bounds: Bounds
    half: bool
    exposed: bool
    limit: float = HALF_MAX

    @property
    def range(self) -> Range:
        return self.bounds.range

    @property
    def is_safe(self) -> bool:
        """Whether fp16 cannot make it overflow."""
        return not self.exposed or (self.bounds.is_finite and not (self.half and self.range.peak > self.limit))


class _Results(NamedTuple):
    """Of one node: its outputs, and all of its fp16 insides together."""

    outputs: Sequence[Bounds] = ()
    insides: Bounds | None = None


def prove_ranges(
    graph: Graph,
    analyzer: Analyzer,
    given: Mapping[str, tuple[float, float]],
    halves: Narrowed = "declared",
    *,
    masks: Mapping[str, MaskKind] | None = None,
) -> dict[str, ProvedRange]:
    """The bounds of every value, in subgraphs too, at all sizes and all finite inputs within the `given` ends.

    They come in the order of execution. The inputs among `masks` are taken to be masks of those kinds. A value whose
    type is unknown is taken to be fp16, of any size. A fused node's insides have its `inside_name`.
    """
    domain = Domain(ranges=given, masks=masks or {})
    walk = _Walk(analyzer, halves)
    types = analyzer.analyze(graph).types
    with np.errstate(all="ignore"):
        inputs = {port.name: walk.given(types[port.name], domain.value_bounds.get(port.name)) for port in graph.inputs}
        for name in inputs.keys() & domain.masks:
            inputs[name] = replace(inputs[name], edges=edges.of_mask(domain.masks[name], inputs[name].low.ndim))
        for name, weight in graph.defaults.items():  # The default need not lie in the range.
            rank = inputs[name].low.ndim
            default = walk.weight(weight).merged(range(weight.array.ndim))
            inputs[name] = union([inputs[name], default]) if rank == weight.array.ndim else anything(None, rank)
        walk.graph(graph, types, inputs)
    return walk.proofs


def _dtype_and_rank(type_: Type) -> tuple[DType | None, int]:
    stated = tensor_type(type_)
    return stated.dtype, len(stated.shape or ())


def _as_one(tensors: Sequence[Bounds]) -> Bounds:
    """Bounds without axes that hold of all these, with the first overflow among them."""
    hull = union([between(*x.range, x.nan) for x in tensors])
    return replace(hull, overflow=next((x.overflow for x in tensors if x.overflow), None))


def _is_pinned(x: Tensor, bounds: Bounds) -> bool:
    """Whether the bounds leave a float no other elements than those that shape analysis gives it."""
    if x.known is None or not dtypes.is_float(x.dtype) or bounds.nan:
        return False
    return bool(((bounds.low == x.known) & (bounds.high == x.known)).all())


class _Walk:
    """Fills in `proofs`. It also follows which values are fp16 or come after one, since only those are exposed."""

    def __init__(self, analyzer: Analyzer, halves: Narrowed) -> None:
        self.proofs: dict[str, ProvedRange] = {}
        self._analyzer = analyzer
        self._halves = halves
        self._half_types = (FLOAT16, BFLOAT16) if halves == "either" else (FLOAT16,)
        self._limit = dtypes.float_format(self._half_types[-1])[2]
        self._after_halves: set[str] = set()
        self._constants: dict[bytes, Bounds] = {}
        self._results: dict[tuple[object, ...], _Results] = {}
        self._members: dict[object, list[Bounds]] = {}
        """By the origin of a sequence's bounds."""
        self._loops = 0

    def stored_as(self, dtype: DType) -> DType:
        """The type that a value of this declared type is taken to have."""
        if self._halves == "all" and dtype == FLOAT32:
            return FLOAT16
        if self._halves == "none" and dtype == FLOAT16:
            return FLOAT32
        return dtype

    def given(self, type_: Type, ends: tuple[float, float] | None) -> Bounds:
        """The bounds of an input: finite, and within the `ends` if it has any."""
        dtype, rank = _dtype_and_rank(type_)
        if dtype is None:
            return anything(None, rank)
        if not dtypes.is_float(dtype):
            return anything(dtype, rank).within(*ends) if ends else anything(dtype, rank)
        greatest = dtypes.float_format(dtype)[2]
        low, high = ends or (-math.inf, math.inf)
        return round_to(between(-greatest, greatest, rank=rank).within(low, high), self.stored_as(dtype))

    def weight(self, weight: Weight) -> Bounds:
        array = weight.array
        narrowed = self.stored_as(array.dtype).itemsize < array.dtype.itemsize
        if array.size > MAX_KEPT:
            return exactly(array.astype(FLOAT16) if narrowed else array)
        if weight.digest not in self._constants:
            self._constants[weight.digest] = exactly(array.astype(FLOAT16) if narrowed else array)
        return self._constants[weight.digest]

    def graph(self, graph: Graph, types: Mapping[str, Type], outer: Mapping[str, Bounds]) -> list[Bounds]:
        """Note every value of the graph, and give the bounds of its outputs. `outer` has all that it reads."""
        env = {**outer, **{name: self.weight(weight) for name, weight in graph.constants.items()}}
        for name in (*(port.name for port in graph.inputs), *graph.constants):
            self._note(name, types[name], env[name])
        for node in graph.nodes:
            results, insides = self._node(node, types, env)
            if insides is not None:
                is_half = self._halves != "none"
                self.proofs[inside_name(node)] = ProvedRange(insides, is_half, is_half, self._limit)
                self._after_halves.update(node.outputs)
            inner = (name for body in node.subgraphs for name in body.defined)
            if not kinds.only_measures(node) and not self._after_halves.isdisjoint((*node.reads, *inner)):
                self._after_halves.update(node.outputs)
            for i, name in enumerate(node.outputs):
                dtype, rank = _dtype_and_rank(types[name])
                is_bounded = i < len(results) and results[i].low.ndim == rank
                env[name] = results[i] if is_bounded else anything(dtype, rank)
                self._note(name, types[name], env[name])
        self.proofs.pop("", None)
        return [env[port.name] for port in graph.outputs]

    def _note(self, name: str, type_: Type, bounds: Bounds) -> None:
        dtype = tensor_type(type_).dtype
        half = dtype is None or self.stored_as(dtype) in self._half_types
        if half:
            self._after_halves.add(name)
        exposed = name in self._after_halves and (dtype is None or dtypes.is_float(dtype))
        self.proofs[name] = ProvedRange(bounds, half, exposed, self._limit if dtype == BFLOAT16 else HALF_MAX)

    def _node(self, node: Node, types: Mapping[str, Type], env: Mapping[str, Bounds]) -> _Results:
        if stated := stated_constant(node):
            return _Results([self.weight(stated)])
        if node.subgraphs:
            return _Results(self._control(node, types, env))
        if not registry.is_pure(node):
            return _Results()
        key = (
            node.form,
            *(env[name].origin for name in node.reads),
            *(_dtype_and_rank(types[name]) for name in node.reads),
        )
        if key not in self._results:  # So that a value that is computed twice is known to be the same.
            try:
                self._results[key] = self._traced(node, types, env)
            except (ValueNeeded, UnsupportedError, RunError):
                self._results[key] = _Results()
        return self._results[key]

    def _control(self, node: Node, types: Mapping[str, Type], env: Mapping[str, Bounds]) -> list[Bounds]:
        """The bounds of the results of a node with subgraphs, whose own values are noted too."""
        bodies = []
        for body, given in zip(node.subgraphs, self._analyzer.infer(node, types).bodies):
            inner = self._analyzer.analyze(body, given).types
            # Relations stay outside, since they name shapes, and those may be known better inside.
            captured = {name: replace(env[name], relation=None, curve=None, origin=object()) for name in body.captures}
            trip = partial(self._trip, node, body, inner, captured)
            bodies.append(Repetition(body, inner, trip, searches=self._loops < _MAX_NESTING))
        wanted = [types[name] for name in node.outputs]
        if node.kind == "If":
            return either([branch.trip([]) for branch in bodies], wanted)
        self._loops += 1
        results = [body.results(node, [env[name] if name else None for name in node.inputs], wanted) for body in bodies]
        self._loops -= 1
        return results[0]

    def _trip(
        self, node: Node, body: Graph, types: Mapping[str, Type], outer: Mapping[str, Bounds], taken: Sequence[Bounds]
    ) -> list[Bounds]:
        """One walk over a subgraph. What it takes may follow from any fp16 value that the node reads or holds."""
        names = [port.name for port in body.inputs]
        inner = [name for graph in body.graphs() for name in graph.defined]
        while True:
            is_exposed = not self._after_halves.isdisjoint((*node.reads, *inner))
            self._after_halves.update(names if is_exposed else ())
            fresh = {name: replace(bounds, origin=object()) for name, bounds in zip(names, taken)}
            results = self.graph(body, types, {**outer, **fresh})
            if is_exposed or not names or self._after_halves.isdisjoint(inner):
                return results

    def _operand(self, name: str, operand: Traced, bounds: Bounds, node: Node) -> dict[Tensor, Bounds]:
        """The bounds of a tensor that a node reads, or of the members of a sequence."""
        if isinstance(operand, Tensor):
            known = {operand: bounds}
        elif bounds.origin in self._members:
            known = dict(zip(operand, self._members[bounds.origin], strict=True))
        else:
            known = {x: bounds.plain(x.rank) for x in operand}
        if self._halves in ("all", "none") and not kinds.takes_scales(node):
            for x, own in known.items():
                rounded_otherwise = dtypes.is_float(x.dtype) or name in self._after_halves
                if rounded_otherwise and x.size != 0 and not _is_pinned(x, own):
                    x.known = None  # Those are the values in the declared types.
        return known

    def _traced(self, node: Node, types: Mapping[str, Type], env: Mapping[str, Bounds]) -> _Results:
        """The bounds of a node's results, through its primitives. There are none if it has no such definition."""
        known: dict[Tensor, Bounds] = {}
        if self._halves in ("all", "none") and roles(node, converted := halved(node.reads, types)):
            types = converted
        operands = [as_traced(types[name]) if name else None for name in node.inputs]
        for name, operand in zip(node.inputs, operands):
            if operand is not None:
                known |= self._operand(name, operand, env[name], node)
            elif name:
                return _Results()
        definition = registry.definition(node)
        if definition.direct:
            return _Results()
        with symbolic(node.outputs[0]):
            results = registry.call(definition.function, node, operands)
        if not all(isinstance(result, Tensor | tuple) for result in results):
            return _Results()
        read, exact = list(known), set(known)
        made = [x for result in results for x in (result if isinstance(result, tuple) else [result])]
        for x in tensor.between(read, made):
            known[x] = self._primitive(x, known, exact)
        insides = [known[x] for x in marked(read, made) if x.dtype in self._half_types]
        stored = {x: self._result(x, known[x], x in exact) for x in made}
        outputs = [self._sequence([stored[x] for x in y]) if isinstance(y, tuple) else stored[y] for y in results]
        if fails_when_flat(node) and self._halves != "none":
            outputs = [replace(bounds, nan=True) for bounds in outputs]
        return _Results(outputs, _as_one(insides) if insides else None)

    def _sequence(self, members: list[Bounds]) -> Bounds:
        whole = _as_one(members) if members else between(0, 0)
        self._members[whole.origin] = members
        return whole

    def _primitive(self, x: Tensor, known: Mapping[Tensor, Bounds], exact: set[Tensor]) -> Bounds:
        """The bounds of one primitive's result.

        `exact` has the tensors whose values their stored type holds, and which need no rounding. `x` is added if it is
        one.
        """
        args = [known[arg] for arg in x.args]
        if is_inside(x):
            exact.add(x)
            stored = self._result(x, args[0], x.args[0] in exact)
            # No result shows that an infinity was divided by, so what follows from one is taken to be lost.
            return stored if stored.is_finite else replace(stored, nan=True)
        if x.function == "cast" and dtypes.is_float(x.dtype):
            source, target = x.args[0].dtype, self.stored_as(x.dtype)
            exact.add(x)
            if x.args[0] in exact and dtypes.is_float(source) and dtypes.holds_all(target, self.stored_as(source)):
                return args[0]
            x = Tensor(x.prim, x.args, target, x.shape)
        elif x.traits.exact and exact.issuperset(arg for arg in x.args if dtypes.is_float(arg.dtype)):
            exact.add(x)
        return of_modest_size(bounded(x, known))

    def _result(self, x: Tensor, bounds: Bounds, exact: bool) -> Bounds:
        """The bounds once `x` is stored, which rounds it if it was computed in a wider type."""
        dtype = self.stored_as(x.dtype)
        return bounds if exact or dtype == inner_type(dtype) else round_to(bounds, dtype)
