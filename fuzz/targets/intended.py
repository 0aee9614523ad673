"""The changes that a target may make on purpose, by the words that `--allow` takes.

Each is taken back, or made in the original too, so that the two models can still be compared.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model, Names, Node, Port, Weight
from graphcert.graph.types import specialized, tensor_type

INTERFACE = ("unused-inputs", "defaults", "rename", "reorder", "dims")
WORDS = (*INTERFACE, "interface", "widen")
HALVES = (FLOAT16, BFLOAT16)


def allowed(words: Sequence[str]) -> frozenset[str]:
    """What `--allow` names. `interface` stands for all changes of the interface."""
    for word in words:
        if word not in WORDS:
            raise InputError(f"--allow takes {', '.join(WORDS)}, not {word!r}")
    return frozenset(each for word in words for each in (INTERFACE if word == "interface" else (word,)))


@dataclass(frozen=True)
class Aligned:
    """Two models with one interface, as far as intended changes parted them. `changes` has a message for each word.

    `inputs` and `outputs` have the new name of each that was renamed, by the old.
    """

    before: Model
    after: Model
    changes: Mapping[str, str]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def aligned(before: Model, after: Model, allow: frozenset[str]) -> Aligned:
    """`allow` matters only where a change goes by two words, or is no fault in itself."""
    old, new, changes = before.graph, after.graph, dict[str, str]()
    inputs = _new_input_names(old, new)
    outputs = _paired(_beyond(old.outputs, new.outputs), _beyond(new.outputs, old.outputs))
    for kind, names in (("input", inputs), ("output", outputs)):
        for was, now in names.items():
            changes.setdefault("rename", f"the {kind} {was!r} is now called {now!r}")
    if inputs or outputs:
        new = _with_old_names(new, inputs, outputs, after.opset)
    for kind, ours, theirs in zip(("input", "output"), _order(old), _order(new)):
        if [name for name in ours if name in theirs] != [name for name in theirs if name in ours]:
            changes.setdefault("reorder", f"the {kind}s come in another order: {', '.join(map(repr, theirs))}")
    for port in _beyond(old.inputs, new.inputs):
        if port.name in old.defaults and (port.name in _read(old) or "unused-inputs" not in allow):
            changes.setdefault("defaults", f"the input {port.name!r} is gone, and its default has become a constant")
        else:
            changes.setdefault("unused-inputs", f"the input {port.name!r} is gone")
        old, new = (frozen(old, [port.name]), new) if port.name in old.defaults else (old, _taking(new, port))
    ordered = replace(new, inputs=_sorted(new.inputs, old.inputs), outputs=_sorted(new.outputs, old.outputs))
    sizes = _sizes(old, ordered, ties="dims" in allow)
    for name, size in sizes.items():
        changes.setdefault("dims", f"the dim {name} of its inputs has become {size}")
    old = replace(old, inputs=tuple(replace(port, type=specialized(port.type, sizes)) for port in old.inputs))
    return Aligned(replace(before, graph=old), replace(after, graph=ordered), changes, inputs, outputs)


def _beyond(ports: Sequence[Port], others: Sequence[Port]) -> list[Port]:
    return [port for port in ports if all(port.name != other.name for other in others)]


def _read(graph: Graph) -> set[str]:
    """The values that its outputs need."""
    names = [port.name for port in graph.outputs]
    return {*names, *(name for node in graph.computing(names).nodes for name in node.reads)}


def _paired(gone: Sequence[Port], come: Sequence[Port]) -> dict[str, str]:
    return {old.name: new.name for old, new in zip(gone, come)} if len(gone) == len(come) else {}


def _new_input_names(old: Graph, new: Graph) -> dict[str, str]:
    """By position, among those with defaults and among those without. Unused ones may have been dropped besides."""
    names: dict[str, str] = {}
    for optional in (False, True):
        gone, come = (
            [port for port in _beyond(side.inputs, other.inputs) if (port.name in side.defaults) == optional]
            for side, other in ((old, new), (new, old))
        )
        gone = [port for port in gone if port.name not in new.constants]
        if come:
            names |= _paired(gone, come) or _paired([port for port in gone if port.name in _read(old)], come)
    return names


def _with_old_names(graph: Graph, inputs: Mapping[str, str], outputs: Mapping[str, str], opset: int) -> Graph:
    fresh = Names({*(name for inner in graph.graphs() for name in inner.defined), *inputs, *outputs}).fresh
    wanted = [{now: was for was, now in outputs.items()}.get(port.name, port.name) for port in graph.outputs]
    names = {was: fresh(was) for was in (*inputs, *outputs)} | {now: was for was, now in inputs.items()}
    graph = graph.renamed(names)
    pairs = [(port.name, name) for port, name in zip(graph.outputs, wanted) if port.name != name]
    copies = [Node("Identity", (source,), (name,), opset) for source, name in pairs if name not in inputs]
    ports = tuple(replace(port, name=name) for port, name in zip(graph.outputs, wanted))
    return replace(graph, outputs=ports, nodes=(*graph.nodes, *copies))


def frozen(graph: Graph, names: Collection[str]) -> Graph:
    """With the defaults of these inputs as constants."""
    inputs = tuple(port for port in graph.inputs if port.name not in names)
    defaults = {name: weight for name, weight in graph.defaults.items() if name not in names}
    constants = {**graph.constants, **{name: graph.defaults[name] for name in names}}
    return replace(graph, inputs=inputs, constants=constants, defaults=defaults)


def _taking(graph: Graph, port: Port) -> Graph:
    """With one more input, which nothing reads."""
    graph = graph.renamed({port.name: Names.of(graph).fresh(port.name)})  # A constant may have taken its name.
    return replace(graph, inputs=(*graph.inputs, port))


def _sorted(ports: Sequence[Port], model: Sequence[Port]) -> tuple[Port, ...]:
    places = {port.name: i for i, port in enumerate(model)}
    return tuple(sorted(ports, key=lambda port: places.get(port.name, len(places))))


def _order(graph: Graph) -> tuple[list[str], list[str]]:
    """Runtimes list the inputs that have defaults apart from the others."""
    required = [port.name for port in graph.inputs if port.name not in graph.defaults]
    return required, [port.name for port in graph.outputs]


def _sizes(old: Graph, new: Graph, *, ties: bool) -> dict[str, Dim]:
    """The free dims of `old` that `new` fixes, and with `ties` those that it gives the name of another."""
    shapes = {port.name: tensor_type(port.type).shape or () for port in new.inputs}
    first: dict[Dim, Dim] = {}
    sizes: dict[str, Dim] = {}
    for port in old.inputs:
        shape = tensor_type(port.type).shape or ()
        for was, now in zip(shape, shapes[port.name]) if len(shapes.get(port.name, ())) == len(shape) > 0 else ():
            size = now if isinstance(now, int) else first.setdefault(now, was) if ties else was
            if size != was:
                sizes |= {symbol.name: size for symbol in dims.symbols(was)}
    return sizes


def widened(graph: Graph, opset: int) -> Graph:
    """Computing in float32 what it did in a half type. Inputs and weights keep theirs, with its rounding, at first."""
    fresh = Names.of(graph).fresh
    given = {port.name: tensor_type(port.type).dtype for port in graph.inputs}
    given |= {name: weight.array.dtype for name, weight in graph.constants.items()}
    names = {name: fresh(name) for name, dtype in given.items() if dtype is not None and dtype in HALVES}
    casts = [Node("Cast", (name,), (wide,), opset, {"to": onnx.TensorProto.FLOAT}) for name, wide in names.items()]
    nodes = (*casts, *(_wide_node(node.renamed(names)) for node in graph.nodes))
    outputs = tuple(Port(names.get(port.name, port.name)) for port in graph.outputs)
    return replace(graph, nodes=nodes, outputs=outputs, annotations=())


def _wide_node(node: Node) -> Node:
    def inner(graph: Graph) -> Graph:
        constants = {name: _wide_weight(weight) for name, weight in graph.constants.items()}
        return replace(graph, nodes=tuple(map(_wide_node, graph.nodes)), constants=constants)

    attrs = {name: _wide_weight(x) if isinstance(x, Weight) else x for name, x in node.attrs.items()}
    for name in {"to", "dtype", "output_dtype", "output_datatype"}.intersection(attrs):
        attrs[name] = onnx.TensorProto.FLOAT if attrs[name] in tuple(map(dtypes.to_onnx, HALVES)) else attrs[name]
    return replace(node, attrs=attrs).map_subgraphs(inner)


def _wide_weight(weight: Weight) -> Weight:
    return Weight(weight.array.astype(FLOAT32)) if weight.array.dtype in HALVES else weight
