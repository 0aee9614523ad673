"""Smaller graphs that are parts of a given one."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from graphcert.fuzz.generate.families import PLAIN
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import input_symbols
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Node, Port, Weight
from graphcert.graph.types import UNKNOWN, TensorType, Type
from graphcert.ops.annotation import declared
from graphcert.ops.standard.creation import stated_constant


def keeping(
    graph: Graph, kept: Collection[Node], types: Mapping[str, Type], frozen: Mapping[str, Array]
) -> Graph | None:
    """Only these nodes. What flowed out becomes an output, and what flowed in an input unless it is `frozen`."""
    nodes = tuple(node for node in graph.nodes if node in kept)
    made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
    reads = dict.fromkeys(name for node in nodes for name in node.reads)
    cut = [name for name in reads if name in graph.producers and name not in made]
    taken = {s.name for s in input_symbols(graph)}
    spare = (f"D{i}" for i in count(1) if f"D{i}" not in taken)
    renamed: dict[Dim, Dim] = {}

    def plain(dim: Dim) -> Dim:
        if isinstance(dim, int) or str(dim) in taken:
            return dim
        return renamed[dim] if dim in renamed else renamed.setdefault(dim, dims.symbol(next(spare)))

    constants, inputs = dict(graph.constants), list(graph.inputs)
    for name in cut:
        type_, stated = types[name], stated_constant(graph.producers[name])
        if stated or name in frozen:
            constants[name] = stated or Weight(frozen[name])
            continue
        shape = tuple(map(plain, type_.shape)) if isinstance(type_, TensorType) and type_.shape is not None else None
        port = declared(name, TensorType(getattr(type_, "dtype", None), shape), {*taken, *map(str, renamed.values())})
        if port is None:
            return None
        inputs.append(port)
    lost = {name for node in graph.nodes if node not in kept for name in node.reads}
    outputs = [port.name for port in graph.outputs if port.name in made]
    outputs += [name for name in made if name in lost and name not in reads and name not in outputs]
    return Graph(tuple(inputs), tuple(map(Port, outputs)), nodes, constants, graph.defaults) if outputs else None


def trimmed(graph: Graph) -> Graph:
    """Without the inputs and weights that nothing uses."""
    used = {name for node in graph.nodes for name in node.reads} | {port.name for port in graph.outputs}
    constants, defaults = (
        {name: w for name, w in table.items() if name in used} for table in (graph.constants, graph.defaults)
    )
    inputs = tuple(port for port in graph.inputs if port.name in used)
    return Graph(inputs, graph.outputs, graph.nodes, constants, defaults)


def chunks(graph: Graph, types: Mapping[str, Type], values: Mapping[str, Array], size: int) -> Iterator[Graph]:
    """Without each run of `size` nodes, the last first. `values` are what the nodes gave on the failing inputs."""
    nodes = graph.nodes
    for end in range(len(nodes), 0, -size):
        dropped = nodes[max(0, end - size) : end]
        kept = set(nodes).difference(dropped)
        reads = {name for node in kept for name in node.reads}
        cut = {name: values[name] for node in dropped for name in node.outputs if name in reads and name in values}
        exact = {name: x for name, x in cut.items() if not dtypes.is_float(x.dtype) or _is_constant(graph, name)}
        for frozen in {len(table): table for table in ({}, exact, cut if size == 1 else {})}.values():
            yield from filter(None, [keeping(graph, kept, types, frozen)])


def _is_constant(graph: Graph, name: str) -> bool:
    inputs = {port.name for port in graph.inputs}
    return all(inputs.isdisjoint(node.reads) for node in graph.computing([name]).nodes)


def simpler(graph: Graph) -> Iterator[Graph]:
    """With one node bypassed, opened or made plainer, or one output less. Many of these are not valid."""
    outputs = [port.name for port in graph.outputs]
    for i, node in reversed(list(enumerate(graph.nodes))):
        yield from (_spliced(graph, i, (), {node.outputs[0]: name}) for name in _operands(node))
        stated = stated_constant(node)
        if stated:
            yield _spliced(replace(graph, constants={**graph.constants, node.outputs[0]: stated}), i, (), {})
        for slot in range(len(node.outputs)) if node.kind == "If" and len(node.outputs) > 1 else ():
            if not any(node.outputs[slot] in names for names in (outputs, *(other.reads for other in graph.nodes))):
                yield _spliced(graph, i, (_without_result(node, slot),), {})
        for body in node.subgraphs:
            yield from opened(graph, i, body)
            for new in (*_shortened(body), *simpler(body)):
                if len(new.outputs) == len(body.outputs):
                    changed = node.map_subgraphs(lambda old, body=body, new=new: new if old is body else old)  # type: ignore[misc]
                    yield _spliced(graph, i, (changed,), {})
    for port in graph.outputs if len(graph.outputs) > 1 else ():
        yield graph.computing([other.name for other in graph.outputs if other is not port])
    for name, weight in graph.defaults.items():
        inputs = tuple(port for port in graph.inputs if port.name != name)
        defaults = {other: w for other, w in graph.defaults.items() if other != name}
        yield replace(graph, inputs=inputs, constants={**graph.constants, name: weight}, defaults=defaults)


def plainer(graph: Graph) -> Iterator[Graph]:
    """With one attribute or one last input less."""
    for i, node in enumerate(graph.nodes):
        for name in node.attrs if not node.subgraphs else ():
            yield _spliced(graph, i, (replace(node, attrs={k: v for k, v in node.attrs.items() if k != name}),), {})
        if len(node.inputs) > 1 and node.inputs[-2]:
            yield _spliced(graph, i, (replace(node, inputs=node.inputs[:-1]),), {})


def _without_result(node: Node, slot: int) -> Node:
    """Of an If, and of its branches."""

    def shorter(body: Graph) -> Graph:
        outputs = body.outputs[:slot] + body.outputs[slot + 1 :]
        return replace(body.computing([port.name for port in outputs]), outputs=outputs)

    return replace(node.map_subgraphs(shorter), outputs=node.outputs[:slot] + node.outputs[slot + 1 :])


def _operands(node: Node) -> list[str]:
    return list(dict.fromkeys(node.reads))[:3] if len(node.outputs) == 1 else []


def _spliced(graph: Graph, at: int, nodes: Sequence[Node], names: Mapping[str, str]) -> Graph:
    rest = (node.renamed(names) for node in graph.nodes[at + 1 :])
    outputs = tuple(Port(names.get(port.name, port.name), UNKNOWN, port.source) for port in graph.outputs)
    return replace(graph, nodes=(*graph.nodes[:at], *nodes, *rest), outputs=outputs)


def opened(graph: Graph, at: int, body: Graph) -> Iterator[Graph]:
    """An If as one of its branches, or a Loop as one trip."""
    node, constants = graph.nodes[at], {**graph.constants, **body.constants}
    results = [port.name for port in body.outputs]
    if node.kind == "Loop":
        firsts = zip(body.inputs[:2], (Weight(dtypes.INT64.type(0)), Weight(dtypes.BOOL.type(True))))
        constants |= {port.name: weight for port, weight in firsts}
        body = body.renamed({port.name: name for port, name in zip(body.inputs[2:], node.inputs[2:])})
        results = [port.name for port in body.outputs[1:]]
    if node.kind in ("If", "Loop"):
        nodes = body.computing(results).nodes
        yield _spliced(replace(graph, constants=constants), at, nodes, dict(zip(node.outputs, results)))


def _shortened(body: Graph) -> Iterator[Graph]:
    """Without what its outputs do not need, and with one of them passed straight on."""
    needed = body.computing([port.name for port in body.outputs])
    if len(needed.nodes) < len(body.nodes):
        yield replace(needed, outputs=body.outputs)
    for port in body.outputs:
        maker = body.producers.get(port.name)
        if maker is None or len(maker.outputs) != 1:
            continue
        for name in (*body.captures, *(p.name for p in body.inputs[2:])):
            copy = Node("Identity", (name,), maker.outputs, maker.opset)
            new = replace(body, nodes=tuple(copy if node is maker else node for node in body.nodes))
            new = new.computing([port.name for port in body.outputs])
            if new.node_count < body.node_count:
                yield replace(new, outputs=body.outputs)


def with_op(graph: Graph, old: str, new: str, opset: int) -> Graph:
    """With the op `new` wherever it had the `old`. Many of these are not valid."""
    constants = dict(graph.constants)

    def changed(node: Node) -> Node:
        if node.op != old or not node.reads:
            return node.map_subgraphs(lambda body: with_op(body, old, new, opset))
        if new in PLAIN:
            return Node(new, node.reads[:1], node.outputs[:1], opset)
        if (old, new) == ("ConvTranspose", "Conv") and node.inputs[1] in constants:
            constants[node.inputs[1]] = _for_a_conv(constants[node.inputs[1]].array, node.attr("group"))
            return replace(node, op=new, attrs={"group": node.attr("group")})
        return replace(node, op=new)

    nodes = tuple(map(changed, graph.nodes))
    return replace(graph, nodes=nodes, constants=constants, annotations=())


def _for_a_conv(weights: Array, groups: int) -> Weight:
    """A ConvTranspose's weights as those of a Conv between the same channels. A kernel of 1 fits any input."""
    corner = weights.reshape(groups, -1, weights.shape[1], math.prod(weights.shape[2:]))[..., 0]
    return Weight(corner.swapaxes(1, 2).reshape(-1, corner.shape[1], *[1] * (weights.ndim - 2)))
