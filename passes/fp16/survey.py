"""What the repair needs to know of a graph: which values are too large for fp16, and what role each node has."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16, FLOAT32, DType
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.ranges import Range
from graphcert.graph.traversal import reached
from graphcert.graph.types import tensor_type
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import downstream, flow_of, names
from graphcert.ops.fp16_support import takes_either_float
from graphcert.ops.insides import all_types, links
from graphcert.ops.standard.creation import stated_constant
from graphcert.ops.summary import Summary
from graphcert.passes.fp16.growth import outgrowing, phase_makers
from graphcert.passes.fp16.guards import Guards

LARGE_WEIGHT = 1 << 12
"""With more elements, a weight counts for the size of the file."""


@dataclass(frozen=True)
class Basis:
    """What the checker knows of a graph's values, by name.

    `ranges` hold when nothing is rounded to fp16, and include any headroom. The bits of the `exact` values decide a
    step, such as a size. The `masks` are the inputs that are added to scores, with the greatest size that each may
    have. The `untested` values lie where the check of a repair does not reach.
    """

    ranges: Mapping[str, Range]
    exact: Collection[str] = ()
    masks: Mapping[str, float] = field(default_factory=dict)
    untested: Collection[str] = ()


def open_nodes(graph: Graph) -> Iterator[Node]:
    """In order, with those in a node's subgraphs ahead of it."""
    for node in graph.nodes:
        for body in node.subgraphs:
            yield from open_nodes(body)
        yield node


class Survey:
    """One graph's types, ranges and wiring, and the sets of nodes that follow from them.

    `half` is the type that it is converted to. A value that has no range is taken to fit.
    """

    def __init__(self, graph: Graph, analyzer: Analyzer, basis: Basis, half: DType = FLOAT16) -> None:
        self.graph = graph
        self.half = half
        _, least_exponent, self.greatest = dtypes.float_format(half)
        self.normal = 2.0**least_exponent
        self.types = all_types(graph, analyzer)
        self.ranges = dict(basis.ranges)
        self._analyzer = analyzer
        self._basis = basis
        self.nodes = list(open_nodes(graph))
        self._summaries = {node: Summary(node, self.types) for node in self.nodes}
        self.constants = {name: weight for inner in graph.graphs() for name, weight in inner.constants.items()}
        self.aliases: defaultdict[Weight, list[str]] = defaultdict(list)
        for name, weight in self.constants.items():
            self.aliases[weight].append(name)
        self.producers = {name: node for node in self.nodes for name in node.outputs}
        self.outputs = {port.name for inner in graph.graphs() for port in inner.outputs}
        self.users: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                self.users[name].append(node)

    def does(self, node: Node) -> Summary:
        return self._summaries[node]

    def passes_on(self, node: Node) -> bool:
        """Whether it only moves or casts the elements of a single operand."""
        return self.does(node).only_moves and len(self.does(node).copied) == 1 and not self.does(node).chooses

    def _readers(self, node: Node) -> list[Node]:
        """Those that use the elements of its results, and not just their shapes."""
        return [user for name in node.outputs for user in self.users[name] if not kinds.only_measures(user)]

    def dtype(self, name: str) -> DType | None:
        return tensor_type(self.types.get(name)).dtype

    def floats(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name and self.dtype(name) in (FLOAT16, FLOAT32)]

    def takes_either_float(self, node: Node, slot: int) -> bool:
        """Beside an operand whose type is unknown, and so cannot be cast, all keep theirs."""
        unknown = (i for i, name in enumerate(node.inputs) if name and self.dtype(name) is None)
        return takes_either_float(node, slot) and not any(takes_either_float(node, i) for i in unknown)

    def range(self, name: str) -> Range:
        return self.ranges.get(name, Range(-1, 1))

    def is_large(self, name: str) -> bool:
        return self.range(name).peak > self.greatest

    def is_tiny(self, name: str) -> bool:
        """Whether fp16 would keep few of its bits, and it is not fp16 already."""
        return 0 < self.range(name).peak < self.normal * 4 and self.dtype(name) == FLOAT32

    def number(self, name: str) -> float | None:
        weight = self.constants.get(name)
        return float(weight.array.item()) if weight and weight.array.size == 1 else None

    @cached_property
    def large_weights(self) -> set[str]:
        return {name for name in self.floats(tuple(self.constants)) if self.constants[name].array.size > LARGE_WEIGHT}

    @cached_property
    def guards(self) -> Guards:
        return Guards(flow_of(self.graph, self._analyzer), self._basis.masks, self.half)

    @cached_property
    def multiplying(self) -> set[Node]:
        """The nodes that multiply matrices of floats, fused ones too."""
        return {node for node in self.nodes if self.does(node).multiplies_matrices and self.floats(node.outputs)}

    @cached_property
    def fixed(self) -> set[str]:
        """The values that follow from constants alone."""
        fixed = set(self.constants)
        for node in self.nodes:
            fixed.update(node.outputs if node.reads and fixed.issuperset(node.reads) else ())
        return fixed

    @cached_property
    def activations(self) -> set[str]:
        """What follows from a float input, or from rows that an input picks. The rest is positions and masks."""
        flow = flow_of(self.graph, self._analyzer)
        data = names(downstream(flow.inputs))
        activations = set(self.floats(tuple(port.name for inner in self.graph.graphs() for port in inner.inputs)))
        for node in self.nodes:
            if not activations.isdisjoint(node.reads) or node.subgraphs or self._reads_table(node):
                activations.update(data.intersection(self.floats(node.outputs)))
        return activations

    def _reads_table(self, node: Node) -> bool:
        """Whether it picks or mixes rows of float weights. The outer product of positions and frequencies does not."""
        does = self.does(node)
        scales = self.floats(node.reads) if kinds.quantized_operands(node) else []
        return not self.fixed.isdisjoint((*does.tables, *scales, *(does.factors if does.mixes else ())))

    @cached_property
    def delicate(self) -> set[Node]:
        """The nodes that compute positions, coordinates, masks, phases, sizes or decisions, which need every digit."""

        def is_position(node: Node) -> bool:
            results = self.floats(node.outputs)
            return bool(results) and self.activations.isdisjoint(results) and results[0] not in self.fixed

        def plain_makers(values: Iterable[str]) -> list[Node]:
            makers = (self.producers[name] for name in values if name in self.producers)
            plain = (node for node in makers if self.does(node).only_moves or self.does(node).is_arithmetic)
            return [node for node in plain if node not in positions]

        positions = set(filter(is_position, self.nodes))
        steps = {node for node in self.nodes if self.does(node).is_step}
        exact = {node for node in self.nodes if any(name in self._basis.exact for name in node.outputs)}
        needed_whole = (
            name
            for node in self.nodes
            for slot, name in enumerate(node.inputs)
            if self.floats((name,)) and not node.subgraphs and (node in steps or not takes_either_float(node, slot))
        )
        sampling = {node for node in self.nodes if self.does(node).coordinates}
        coordinates = (name for node in sampling for name in self.does(node).coordinates)
        makers = plain_makers((*needed_whole, *coordinates))
        feeding = reached(makers, lambda node: plain_makers(self.floats(node.inputs)))
        flow = flow_of(self.graph, self._analyzer)
        growing = phase_makers(flow) | outgrowing(flow)
        return positions | steps | exact | sampling | feeding | growing | self._making_angles() | self._near_poles()

    def _making_angles(self) -> set[Node]:
        """The way to each angle, back through arithmetic and through the graph's first products.

        Those mix coordinates with their frequencies. A later product reads what fp16 has rounded already.
        """
        mixing = (node for node in self.nodes if self.does(node).mixes)
        later = reached((user for node in mixing for user in self._readers(node)), self._readers)

        def makers(node: Node) -> Iterator[Node]:
            for maker in filter(None, map(self.producers.get, self.floats(node.inputs))):
                does = self.does(maker)
                if does.only_moves or does.is_arithmetic or (does.is_product and maker not in later):
                    yield maker

        angles = (node for node in self.nodes if self.does(node).is_step and self.does(node).takes_angle)
        return reached(angles, makers)

    def guarded(self, spared: Collection[Node]) -> set[Node]:
        """The nodes that a guard needs in float32."""
        products = {node for node in self.nodes if self.does(node).is_product}
        return self.guards.wide(spared, products, lambda name: name in self.ranges and self.ranges[name].low >= 0)

    @cached_property
    def untested(self) -> set[Node]:
        """The float32 nodes whose accuracy in fp16 nothing would test."""
        wide = {name for name in self._basis.untested if self.dtype(name) == FLOAT32}
        return {node for node in self.nodes if not wide.isdisjoint(node.outputs)}

    def divisors(self, node: Node) -> list[str]:
        """The operands that it divides by, or takes the logarithm or a negative power of."""
        poles = self.does(node).poles()
        return [name for name, exponent in poles if exponent is None or self.range(exponent).low < 0]

    def _near_poles(self) -> set[Node]:
        """Those that divide by, or take the logarithm of, what fp16 could round to 0, and those that make it."""

        def vanishes(name: str) -> bool:
            return name in self.ranges and 0 <= self.ranges[name].low < self.normal * 4

        def makers(values: Iterable[str]) -> list[Node]:
            nodes = (self.producers[name] for name in filter(vanishes, values) if name in self.producers)
            return [node for node in nodes if not self.does(node).is_product]

        dividing = {node for node in self.nodes if any(map(vanishes, self.divisors(node)))}
        first = makers(name for node in dividing for name in self.divisors(node))
        return dividing | reached(first, lambda node: makers(self.floats(node.inputs))) | self._across_poles()

    def _across_poles(self) -> set[Node]:
        """Those that divide by what changes its sign, as for the phase of a spectrum, back to the last large weight.

        Such a divisor comes as near to 0 as chance has it, and there every digit counts.
        """

        def changes_sign(name: str) -> bool:
            return name in self.ranges and self.ranges[name].low < 0 < self.ranges[name].high and name not in self.fixed

        def makers(node: Node) -> Iterator[Node]:
            nodes = (self.producers[name] for name in self.floats(node.inputs) if name in self.producers)
            return (x for x in nodes if self.large_weights.isdisjoint(x.inputs) and not self.does(x).mixes)

        return reached((node for node in self.nodes if any(map(changes_sign, self.divisors(node)))), makers)

    def carrying(self, name: str) -> list[Node]:
        """The nodes that would round a value to fp16 before it is used: its readers, and those of its copies."""
        nodes: dict[Node, None] = {}

        def copies(value: str) -> Iterator[str]:
            for node in self.users[value]:
                nodes.update({} if node.subgraphs or kinds.only_measures(node) else {node: None})
                yield from self.floats(node.outputs) if self.does(node).only_moves else ()
            yield from self._links[value]

        reached([name], copies)
        return list(nodes)

    def making(self, name: str) -> list[Node]:
        """The node that gives a value, and where that has subgraphs, all of theirs that may round it."""
        node = self.producers.get(name)
        if node is None or node.kind != "If":
            return [inner for body in node.subgraphs for inner in open_nodes(body)] + [node] if node else []
        return [maker for giver, taker in links(node) if taker == name for maker in self.making(giver)] + [node]

    @cached_property
    def _links(self) -> defaultdict[str, list[str]]:
        """The names that a value takes as it enters or leaves a subgraph."""
        takers = defaultdict[str, list[str]](list)
        for giver, taker in (link for node in self.nodes for link in links(node)):
            takers[giver].append(taker)
        return takers

    def ways_to_softmaxes(self, start: Node) -> set[Node] | None:
        """The node, and those that move its result to the softmaxes that are all it reaches, or else None."""
        ways = reached([start], lambda node: filter(self.passes_on, self._readers(node)))
        ends = (user for node in ways for user in self._readers(node) if user not in ways)
        given_out = any(name in self.outputs for node in ways for name in node.outputs)
        return ways if not given_out and all(self.does(node).is_softmax for node in ends) else None


def simplified(graph: Graph, survey: Survey) -> Graph:
    """With float Constant nodes as constants, and Cast for CastLike, so that each value can be typed on its own."""
    nodes, constants = [], dict(graph.constants)
    for node in graph.nodes:
        if survey.floats(node.outputs) and (stated := stated_constant(node)):
            constants[node.outputs[0]] = stated
        elif kinds.is_identity(node) and node.inputs[0] in constants and node.outputs[0] not in survey.outputs:
            constants[node.outputs[0]] = constants[node.inputs[0]]
        elif kinds.only_casts(node) and node.inputs[1:] and (dtype := survey.dtype(node.outputs[0])) is not None:
            attrs = {**node.attrs, "to": dtypes.to_onnx(dtype)}
            nodes.append(Node("Cast", node.inputs[:1], node.outputs, node.opset, attrs, node.name, source=node.source))
        else:
            nodes.append(node.map_subgraphs(lambda body: simplified(body, survey)))
    return replace(graph, nodes=tuple(nodes), constants=constants)
