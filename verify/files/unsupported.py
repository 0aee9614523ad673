"""Whether a graph brings in a form that is legal, but that onnxruntime does not run. `ops/refusals.py` lists them.

Some forms depend on sizes, as a Pad that reflects more than its axis has. With symbolic dims such a node is only in
doubt, and a doubt in the original excuses nothing. So the two graphs are compared at a ladder of fixed sizes, where
doubts become facts. The dims climb it together, and then apart, since the original may run only where they differ.
Only if no rung can be analyzed do the doubts themselves decide.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Symbol
from graphcert.graph.domain import input_symbols, with_sizes
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Flaw, Graph, Node
from graphcert.graph.types import MAX_TRACKED, TensorType, Type, tensor_type
from graphcert.ops import refusals
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.disputes import Use
from graphcert.ops.insides import all_types

_LADDER = sorted({*range(1, 9), *(size << shift for size in (4, 5, 6, 7) for shift in range(1, 11))})
_SHORT_LADDER = (2, 8, 64, 512, 4096)
_SMALL_INPUT = 2
"""What an input holds if it is small enough to be a scale or a size."""

_Forms = dict[str, list[Use]]
"""The nodes that may have each form."""


def unsupported_flaw(before: Graph, after: Graph, analyzer: Analyzer) -> Flaw | None:
    """The graphs take the same inputs. Nothing is said of one that analysis refuses."""
    if not any(map(refusals.concerns, after.all_nodes())) or not (new := _forms(after, analyzer)):
        return None
    old = _forms(before, analyzer) or {}
    seen = {_evidence(use) for uses in old.values() for use in uses}
    changed = {form: uses for form, uses in new.items() if not seen.issuperset(map(_evidence, uses))}
    if refusals.OF_SIZES.isdisjoint(changed):
        return _first(changed, old)
    old_part, new_part = map(_up_to_refusals, (before, after))
    doubts = changed
    doubted = [use for forms in (old, changed) for form in sorted(refusals.OF_SIZES) for use in forms.get(form, ())]
    for sized, given in _rungs(before, doubted):
        if (now := _forms(new_part, analyzer, given)) is None:
            continue
        doubts = {form: uses for form, uses in changed.items() if form not in refusals.OF_SIZES}
        facts = {form: uses for form, uses in now.items() if form in changed}
        flaw = _first(facts, _forms(old_part, analyzer, given) or {}) if facts else None
        if flaw and _forms(sized, analyzer, given) is not None:
            return flaw
    return _first(doubts, old)


def may_have_unsupported_form(graph: Graph, analyzer: Analyzer) -> bool:
    return bool(_forms(graph, analyzer))


def _first(new: _Forms, old: _Forms) -> Flaw | None:
    for form in sorted(new.keys() - old.keys()):
        node = new[form][0].node
        message = f"{node.kind} {node.label!r} is legal, but onnxruntime does not run {form}"
        return Flaw(form, message, node=node, is_legal=True)
    return None


def _forms(graph: Graph, analyzer: Analyzer, given: Mapping[str, Type] | None = None) -> _Forms | None:
    """None if the graph cannot run on such inputs."""
    try:
        if given is not None and analyzer.analyze(graph, {**entry_types(graph), **given}).failure:
            return None
        types = all_types(graph, analyzer, given and {**entry_types(graph), **given})
    except ModelError:
        return None
    forms: _Forms = {}
    for node in filter(refusals.concerns, graph.all_nodes()):
        use = Use(node, [tensor_type(types.get(name)) if name else None for name in node.inputs])
        for form in refusals.unsupported_forms(use):
            forms.setdefault(form, []).append(use)
    return forms


def _evidence(use: Use) -> Hashable:
    """All that a row can go by."""
    return use.node.form, *use.operands


def _up_to_refusals(graph: Graph) -> Graph:
    def concerns(node: Node) -> bool:
        return refusals.concerns(node) or any(concerns(inner) for body in node.subgraphs for inner in body.nodes)

    return graph.computing([name for node in graph.nodes if concerns(node) for name in node.outputs if name])


def _rungs(graph: Graph, doubted: Sequence[Use]) -> Iterator[tuple[Graph, dict[str, Type]]]:
    """The graph at fixed sizes, each as near to the wanted one as its dim may be, and the types of its inputs there."""
    symbols = input_symbols(graph)
    wanted = [*([size] * len(symbols) for size in _LADDER), *_apart(symbols, doubted)]
    rungs = (tuple(min(max(size, s.low), s.high) for s, size in zip(symbols, sizes)) for sizes in wanted)
    for sizes in dict.fromkeys(rungs):
        sized = with_sizes(graph, {symbol.name: (size, size) for symbol, size in zip(symbols, sizes)})
        yield sized, {port.name: _filled(port.type) for port in sized.inputs}


def _apart(symbols: Sequence[Symbol], doubted: Sequence[Use]) -> Iterator[list[int]]:
    """Each dim that the nodes see climbs while all others rest, and rests while they climb.

    A dim rests at the size that a Resize gives its axis, which is then left alone, and otherwise at 1.
    """
    seen = {symbol.name for use in doubted for symbol in dims.symbols(*use.type(0).shape or ())}
    rests = {str(dim): size for use in reversed(doubted) for dim, size in refusals.target_sizes(use)}
    for chosen in (symbol for symbol in symbols if symbol.name in seen):
        for size in _SHORT_LADDER:
            yield [size if symbol == chosen else rests.get(symbol.name, 1) for symbol in symbols]
            yield [rests.get(symbol.name, 1) if symbol == chosen else size for symbol in symbols]


def _filled(type_: Type) -> Type:
    if not isinstance(type_, TensorType) or type_.dtype is None or type_.shape is None or type_.elements is not None:
        return type_
    shape, is_float = dims.static(type_.shape), dtypes.is_float(type_.dtype)
    if shape is None or len(shape) > 1 or math.prod(shape) > MAX_TRACKED or type_.dtype.kind not in "fiu":
        return type_
    return TensorType(type_.dtype, shape, (float(_SMALL_INPUT) if is_float else _SMALL_INPUT,) * math.prod(shape))
