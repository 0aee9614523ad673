"""Making a model of its own out of some of a model's nodes."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import onnx

from graphcert.fuzz.generate import subgraphs
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import Domain, input_symbols, with_sizes
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Model, Node, Port, Weight
from graphcert.graph.traversal import reached
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.interp.values import Mode
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.hashing import all_constants, constants_of
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs

_STORE_BYTES = 16 << 20


class Parts:
    """Cuts one model. It cuts only at *data*, which are the values that a generated input can stand for.

    Any other value stays with the nodes that compute it: a shape, an index, or what follows from constants and sizes.
    """

    def __init__(self, model: Model, analyzer: Analyzer) -> None:
        self.model, self.graph = model, _never_empty(model.graph)
        self.types = analyzer.analyze(self.graph).types
        self._analyzer = analyzer

    @cached_property
    def varying(self) -> set[str]:
        """The values that follow from the elements of an input."""
        names = {port.name for port in self.graph.inputs}
        for node in self.graph.nodes:
            if not kinds.only_measures(node) and not names.isdisjoint(node.reads):
                names.update(node.outputs)
        return names

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        readers: dict[str, list[Node]] = {name: [] for name in self.graph.defined}
        for node in self.graph.nodes:
            for name in dict.fromkeys(node.reads):
                readers[name].append(node)
        return readers

    @cached_property
    def _constants(self) -> Mapping[str, Weight]:
        return {**constants_of(self.graph), **self.graph.defaults}

    @cached_property
    def _claimed(self) -> set[str]:
        ports = (*self.graph.annotations, *self.graph.outputs)
        return {port.name for port in ports if port.stated.tensor_type.HasField("shape")}

    def is_data(self, name: str) -> bool:
        type_ = tensor_type(self.types[name])
        if name not in self.varying or type_.dtype is None or type_.shape is None:
            return False
        return dtypes.is_float(type_.dtype) or type_.dtype.itemsize == 1

    def can_cut_around(self, node: Node) -> bool:
        """Whether its results have types that an output could state."""
        return all(name in self._claimed or _stated(name, self.types[name]) for name in node.outputs if name)

    def kind(self, node: Node) -> Hashable:
        """Equal for nodes that differ only in their sizes and weights."""
        types = (tensor_type(self.types[name]) for name in node.reads)
        return node.form, *((t.dtype, len(t.shape or ()), x in self.varying) for x, t in zip(node.reads, types))

    def weights(self, nodes: Iterable[Node]) -> dict[str, int]:
        """The bytes of each constant that they read or hold in a subgraph."""
        sizes: dict[str, int] = {}
        for node in nodes:
            tables = (
                {x: self._constants[x] for x in node.reads if x in self._constants},
                *map(all_constants, node.subgraphs),
            )
            sizes |= {name: weight.array.nbytes for table in tables for name, weight in table.items()}
        return sizes

    def producers(self, node: Node) -> list[Node]:
        return [self.graph.producers[name] for name in node.reads if name in self.graph.producers]

    def consumers(self, node: Node) -> list[Node]:
        return [reader for name in node.outputs if name for reader in self.readers[name]]

    def completed(self, nodes: Iterable[Node]) -> frozenset[Node]:
        """With the nodes that compute what they read, as far back as data."""
        made = self.graph.producers
        return frozenset(reached(nodes, lambda n: [made[x] for x in n.reads if x in made and not self.is_data(x)]))

    def cut(self, nodes: Collection[Node]) -> Model | None:
        """The nodes, which are `completed`, as a typed model. None if they make none."""
        graph = subgraphs.keeping(self.graph, nodes, self.types, {})
        if graph is None:
            return None
        graph = with_sizes(graph, {s.name: (s.low, s.high) for s in input_symbols(self.model.graph)})
        # What is only claimed by the file, as for an op without a definition, still holds.
        claimed = (*self.graph.annotations, *self.graph.outputs)
        return typed(self.model, replace(subgraphs.trimmed(graph), annotations=claimed), self._analyzer)


def typed(model: Model, graph: Graph, analyzer: Analyzer) -> Model | None:
    """`graph` in the place of the model's, with a type stated for each output and inner value.

    The graph's annotations count only where analysis derives no shape. None if an output is left without a type, or if
    the graph runs at no size.
    """
    try:
        facts = analyzer.analyze(_never_empty(graph))
    except GraphcertError:
        return None
    claimed = {port.name: port for port in graph.annotations if port.stated.tensor_type.HasField("shape")}
    names = [port.name for port in graph.outputs]
    ports = {name: _stated(name, facts.types[name]) or claimed.get(name) for name in (*graph.producers, *names)}
    outputs = tuple(filter(None, (ports[name] for name in names)))
    if facts.failure or len(outputs) < len(names):
        return None
    inner = tuple(port for name, port in ports.items() if port and name not in names)
    return Model(replace(graph, outputs=outputs, annotations=inner), model.opset, model.source)


def _never_empty(graph: Graph) -> Graph:
    """A 0 in the target of a Reshape copies a dim. Unless that is ruled out, the dims behind it lose their names."""
    return with_sizes(graph, Domain().sizes_in(graph))


def _stated(name: str, type_: Type) -> Port | None:
    """A dim that follows from those of the inputs is named by its expression, as PyTorch's exporter does."""

    def written(dim: Dim) -> int | str | None:
        if isinstance(dim, int):
            return dim
        return None if any("#" in symbol.name for symbol in dims.symbols(dim)) else str(dim)

    if not isinstance(type_, TensorType) or type_.dtype is None or type_.shape is None:
        return None
    info = onnx.helper.make_tensor_value_info(name, dtypes.to_onnx(type_.dtype), list(map(written, type_.shape)))
    return Port(name, TensorType(type_.dtype, type_.shape), info.SerializeToString())


def runs(graph: Graph, analyzer: Analyzer) -> bool:
    """Whether the interpreter runs it on some generated inputs."""
    with suppress(GraphcertError):
        inputs = Inputs(graph, analyzer, Domain(), 0)
        guess = inputs.sizes.primes(strided=True)
        sizes = guess if inputs.sizes.allows(guess) else inputs.sizes.solve(guess)
        for style in (distributions.NORMAL, *distributions.TAME[:2]):
            with suppress(GraphcertError):
                if sizes is not None:
                    Evaluator(_STORE_BYTES).evaluate(graph, inputs.trial(sizes, style), Mode.STRICT)
                    return True
    return False
