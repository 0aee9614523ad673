"""Where a proof that fp16 cannot overflow ends, and which flag might take it further.

The flag is a guess, from what the first unsafe tensor is computed from. It states a premise that is still missing: it
never narrows one that the user has given.
"""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import MAX_DIM, Dim, Expr
from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.traversal import nearest_first
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Flow, Point, flow_of, upstream
from graphcert.ops.narrow_insides import inside_name
from graphcert.ops.standard.creation import stated_constant
from graphcert.verify.ranges.analysis import ProvedRange
from graphcert.verify.ranges.bounds import exactly
from graphcert.verify.reliance.masks import binary_masks, holds_numbers

_UNBOUNDED = "has no bound"
_NAN = "may be NaN"

_NO_BOUND = 1e38
"""A peak from here on says only that the value is a float32."""

_SATURATING = frozenset({"tanh", "erf", "sin", "cos"})
_END_OF_WORD = re.compile(r"(?<=[^\W_])[\W_]|(?<=\D)(?=\d)")


@dataclass(frozen=True)
class ProofEnd:
    """The first `tensor` that is not proved safe, and the label of the `node` that makes it, unless it is given.

    The `reason` goes on from the tensor's name, as in "may be NaN". The `flag` is one or more options for a shell, in
    which LO, HI and N are the user's to fill in.
    """

    tensor: str
    node: str | None
    reason: str
    flag: str | None


def proof_end(graph: Graph, analyzer: Analyzer, proofs: Mapping[str, ProvedRange], domain: Domain) -> ProofEnd | None:
    """None if all of the `proofs`, which `prove_ranges` gave for this domain, are safe."""
    name = next((name for name, proof in proofs.items() if not proof.is_safe), None)
    if name is None:
        return None
    maker = _maker(graph, name)
    label = None if maker is None else maker.label
    if (constant := _constant(graph, name, maker)) is not None:
        peak = exactly(constant.array).range.peak
        return ProofEnd(name, label, f"reaches {peak:.2g}" if peak < math.inf else "is not finite", None)
    reason, flow = _reason(proofs[name]), flow_of(graph, analyzer)
    # The insides of a fused node are no value of the graph, but they lie on the way to its results.
    names = [name] if name in flow.values or maker is None else filter(None, maker.outputs)
    ends = [flow.values[name] for name in names]
    flags = _flags(graph, flow, domain, ends, is_a_number=reason not in (_UNBOUNDED, _NAN))
    return ProofEnd(name, label, reason, " ".join(flags) or None)


def _reason(proof: ProvedRange) -> str:
    peak = proof.bounds.overflow or proof.range.peak
    if peak >= _NO_BOUND:
        return _UNBOUNDED
    return _NAN if proof.bounds.nan and peak <= proof.limit else f"may reach {peak:.2g}"


def _constant(graph: Graph, name: str, maker: Node | None) -> Weight | None:
    if maker is not None:
        return stated_constant(maker)
    return next((inner.constants[name] for inner in graph.graphs() if name in inner.constants), None)


def _maker(graph: Graph, name: str) -> Node | None:
    """What a loop hands to its body counts as made by the loop."""

    def made(node: Node) -> list[str]:
        return [*node.outputs, inside_name(node), *(port.name for body in node.subgraphs for port in body.inputs)]

    return next((node for node in graph.all_nodes() if name in made(node)), None)


def _flags(graph: Graph, flow: Flow, domain: Domain, ends: Sequence[Point], *, is_a_number: bool) -> list[str]:
    """The missing premises of the likeliest kind. With `is_a_number`, the `ends` are only too large."""
    sources = list(nearest_first(ends, lambda point: _sizing(point, is_a_number)))
    if not is_a_number and any(_hides_its_values(point) for point in sources):
        return []
    masks, sizing = _masks(flow, domain), set(sources)
    unbounded = [point for point in flow.inputs if _is_unbounded(point, domain)]
    if wanted := [point for point in unbounded if point in sizing]:
        ranged = _patterns([point for point in wanted if point not in masks], unbounded, flow.inputs)
        return [*map(_mask_flag, (point for point in wanted if point in masks)), *map(_range_flag, ranged)]
    if not is_a_number:  # A row of zeros may be divided by, or hide every key.
        before = upstream(ends)
        if vague := [point for point in masks if point in before and domain.masks.get(point.name, "any") == "any"]:
            return list(map(_mask_flag, vague))
    counted = {symbol.name for point in sources for symbol in dims.symbols(*_counts(point))}
    sizes = {symbol.name: domain.sizes(symbol.name) for symbol in input_symbols(graph) if symbol.name in counted}
    return [f"--dim {shlex.quote(f'{name}={low}:N')}" for name, (low, high) in sizes.items() if high >= MAX_DIM]


def _mask_flag(point: Point) -> str:
    return f"--mask {shlex.quote(f'{point.name}=right')}"


def _range_flag(pattern: str) -> str:
    return f"--range {shlex.quote(f'{pattern}=LO:HI')}"


def _sizing(point: Point, is_a_number: bool) -> Iterable[Point]:
    """The arguments whose size bears on that of a point. That of an index or a condition does not."""
    if point.tensor.known is not None or point.traits.compares or _hides_its_values(point):
        return ()
    if point.function in _SATURATING and is_a_number:
        return ()
    if isinstance(point.prim, prim.Scatter):
        return point.args[:2]
    return point.moved or point.args


def _hides_its_values(point: Point) -> bool:
    """Whether it is a float that range analysis cannot bound, whatever its operands are."""
    return point.is_float and isinstance(point.prim, prim.Opaque) and point.prim.does != "moves"


def _counts(point: Point) -> Sequence[Dim]:
    """The dims that a point grows with: the length of a sum, the last position, or a size that is used as a number."""
    x = point.tensor
    if x.known is not None:
        return [element for element in x.known.flat if isinstance(element, Expr)]
    match x.prim:
        case prim.Reduce("add" | "mul", axes):
            return [x.args[0].shape[axis] for axis in axes]
        case prim.Scan(_, axis):
            return [x.shape[axis]]
        case prim.MatMul():
            return x.args[0].shape[-1:]
        case prim.Scatter("add" | "mul"):
            return x.args[1].shape[: x.args[1].rank - x.rank + len(x.indices)]
        case prim.Iota():
            return x.shape
        case prim.Number(Expr() as size):
            return [size]
    return ()


def _masks(flow: Flow, domain: Domain) -> list[Point]:
    """The inputs that hide scores, and the integers that the user has said to be 0 or 1."""
    hiding = binary_masks(flow)

    def is_bit(point: Point) -> bool:
        return not point.is_float and domain.value_bounds.get(point.name) == (0, 1) and not holds_numbers(point)

    return [point for point in flow.inputs if point.name in hiding or point.name in domain.masks or is_bit(point)]


def _is_unbounded(point: Point, domain: Domain) -> bool:
    """An integer of one byte is bounded well enough by its type."""
    dtype = point.tensor.dtype
    is_wide = point.is_float or (dtypes.is_integer(dtype) and dtype.itemsize > 1)
    return is_wide and not all(map(math.isfinite, domain.value_bounds.get(point.name, (-math.inf, math.inf))))


def _patterns(wanted: Sequence[Point], unbounded: Sequence[Point], inputs: Sequence[Point]) -> list[str]:
    """Names and globs that cover the `wanted` inputs.

    A glob may also take in unbounded floats of the same type and rank, such as the caches of later layers, at which the
    proof would end next. It matches no other input.
    """
    forms = {(point.tensor.dtype, point.tensor.rank) for point in wanted if point.is_float}
    allowed = {*wanted, *(point for point in unbounded if (point.tensor.dtype, point.tensor.rank) in forms)}

    def is_glob(prefix: str) -> bool:
        matches = [point for point in inputs if point.name.startswith(prefix)]
        return len(matches) > 1 and allowed.issuperset(matches) and set("*?[]").isdisjoint(prefix)

    def pattern(name: str) -> str:
        prefixes = [name[: word.end()] for word in _END_OF_WORD.finditer(name)]
        fitting = list(filter(is_glob, prefixes))
        if not fitting:
            return name
        # Of those that match the most inputs, the longest says best what they are.
        return max(fitting, key=lambda prefix: (sum(p.name.startswith(prefix) for p in inputs), len(prefix))) + "*"

    return list(dict.fromkeys(pattern(point.name) for point in wanted))
