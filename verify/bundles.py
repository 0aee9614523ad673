"""Running graphs with values that are too large to store, such as the scores of a long attention.

An `Evaluator` runs one node at a time and keeps each result. Here the nodes around such a value are tied into a
*bundle*, which counts as one node and runs on tapes. Those never hold the scores whole. What stays inside a bundle is
`unstored`. It is computed only if someone asks for it after all, and so nobody should without need.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Shape
from graphcert.graph.dtypes import DType
from graphcert.graph.errors import GraphcertError, LimitError
from graphcert.graph.ir import Graph, Names, Node, Port, Weight
from graphcert.interp.values import Held, Mode, RunValue
from graphcert.ops import prim
from graphcert.ops.flow import Flow, Point, downstream
from graphcert.verify.evaluation import STORE_BYTES, Evaluation, Evaluator, Trial

HUGE = STORE_BYTES // (3 * 8)
"""A value of more elements is not stored. Two operands and a result would not fit together, in float64."""

_FEW_NODES = 32
"""What so few share is not worth a pass of its own."""

_TRUE = Weight(np.array(True))


class Bundle(Node):
    """An If that is always taken, and whose `body` captures all that it reads."""

    @property
    def body(self) -> Graph:
        return self.subgraphs[0]


def members(node: Node) -> Sequence[Node]:
    """The nodes of a bundle. Any other node stands for itself."""
    return node.body.nodes if isinstance(node, Bundle) else (node,)


class BundlingEvaluator(Evaluator):
    """For graphs that are made of the nodes of these `flows`, whose shapes are in the dims that trials give sizes.

    The `shared` nodes are those whose results both graphs compute. On the latest trial it never drops what those hand
    to the others, nor an output: each run and each sample of noise would have to compute it again.
    """

    def __init__(self, flows: Sequence[Flow], shared: Collection[Node] = ()) -> None:
        super().__init__()
        self._shared = shared
        self._start = lru_cache(4)(self._shared_part)
        self._points: defaultdict[Shape, list[Point]] = defaultdict(list)
        self._types: dict[tuple[Node, str], DType] = {}
        for flow in flows:
            data = downstream(flow.inputs)
            for point in flow.points:
                if point.node and point in data and not isinstance(point.prim, prim.Windows | prim.Broadcast):
                    self._points[point.tensor.shape].append(point)
                    self._types[point.node, point.name] = point.tensor.dtype
        self._counts = lru_cache(1 << 8)(self._count)
        self._bundled = lru_cache(4)(self._tie)
        self._latest: Trial | None = None
        self._kept: dict[bytes, RunValue] = {}
        self._shapes: dict[bytes, Held] = {}

    def largest(self, sizes: Mapping[str, int]) -> int:
        """The elements of the largest tensor that is computed from the inputs. A weight is none of those."""
        return max(self._counts(tuple(sizes.items())).values(), default=0)

    def bundled(self, graph: Graph, trial: Trial) -> Graph:
        huge = frozenset(shape for shape, count in self._counts(tuple(trial.sizes.items())).items() if count > HUGE)
        return self._bundled(graph, huge) if huge else graph

    def evaluate(self, graph: Graph, trial: Trial, mode: Mode) -> Evaluation:
        if trial is not self._latest:
            self._latest, self._kept = trial, {}
        bundled = self.bundled(graph, trial)
        try:
            if len(graph.nodes) > _FEW_NODES and self._start(bundled).outputs:
                self._keeping(self._start(bundled), trial, mode)
            coarse = self._keeping(bundled, trial, mode)
        except GraphcertError as error:
            if isinstance(error, LimitError) or not isinstance(error.node, Bundle):
                raise
            return self._keeping(graph, trial, mode)  # To see which node it was.
        if bundled is graph:
            return coarse
        inner = ((node, name) for node in graph.nodes for name in node.outputs if name not in coarse.digests)
        return _Opened(coarse, graph, {name: self._types[node, name] for node, name in inner if name})

    def recall(self, digest: bytes) -> RunValue | None:
        kept = self._kept.get(digest, self._shapes.get(digest))
        return super().recall(digest) if kept is None else kept

    def remember(self, digest: bytes, value: RunValue) -> None:
        """A shape is kept too: it takes no room, but to compute it again takes all that leads up to it."""
        super().remember(digest, value)
        if isinstance(value, Held) and value.known is not None:
            self._shapes[digest] = value

    def _keeping(self, graph: Graph, trial: Trial, mode: Mode) -> Evaluation:
        evaluation = super().evaluate(graph, trial, mode)
        self._kept.update(zip(evaluation.output_digests, evaluation.outputs))
        return evaluation

    def _shared_part(self, graph: Graph) -> Graph:
        own = dict.fromkeys(node for node in graph.nodes if any(x not in self._shared for x in members(node)))
        reads = dict.fromkeys(name for node in own for name in node.reads if name in graph.producers)
        return graph.computing([name for name in reads if graph.producers[name] not in own])

    def _count(self, sizes: tuple[tuple[str, int], ...]) -> dict[Shape, int]:
        """A tensor whose size depends on data is taken to be small."""
        values = dict(sizes)
        counts = ((shape, dims.substitute(dims.product(shape), values)) for shape in self._points)
        return {shape: count for shape, count in counts if isinstance(count, int)}

    def _tie(self, graph: Graph, shapes: Collection[Shape]) -> Graph:
        points = [point for shape in shapes for point in self._points[shape]]
        heavy = {point.node for point in points if point.node and not point.node.subgraphs}
        if heavy.isdisjoint(graph.nodes):
            return graph
        huge = {point.name for point in points if point.node in heavy and graph.producers.get(point.name) is point.node}
        last_use = {name: i for i, node in enumerate(graph.nodes) for name in node.reads}
        outputs, always = {port.name for port in graph.outputs}, Names.of(graph).fresh("always")
        nodes: list[Node] = []
        for start, end in _spans(graph.nodes, huge, last_use):
            tied = graph.nodes[start:end]
            if heavy.isdisjoint(tied):
                nodes += tied
                continue
            unstored: set[str] = set()
            for node in tied:
                # A tape can work by blocks only if nothing between two huge values is wanted whole.
                follows = not unstored.isdisjoint(node.reads)
                inner = (name for name in node.outputs if name not in outputs and last_use.get(name, 0) < end)
                unstored.update(name for name in inner if name in huge or (follows and self._is_float(node, name)))
            results = tuple(name for node in tied for name in node.outputs if name and name not in unstored)
            body = Graph((), tuple(map(Port, results)), tied)
            nodes.append(Bundle("If", (always,), results, 19, {"then_branch": body, "else_branch": body}))
        return replace(graph, nodes=tuple(nodes), constants={**graph.constants, always: _TRUE})

    def _is_float(self, node: Node, name: str) -> bool:
        return (node, name) in self._types and dtypes.is_float(self._types[node, name])


def _spans(nodes: Sequence[Node], huge: Collection[str], last_use: dict[str, int]) -> Iterator[tuple[int, int]]:
    """The shortest runs of nodes of which none reads a huge value that an earlier run gives."""
    start = end = 0
    for i, node in enumerate(nodes):
        end = max(end, i, *(last_use.get(name, i) for name in node.outputs if name in huge))
        if end == i:
            yield start, i + 1
            start = i + 1


class _Opened(Evaluation):
    """That of a graph, from the `coarse` one of its bundles. An unstored value is known by how it is computed."""

    def __init__(self, coarse: Evaluation, graph: Graph, unstored: dict[str, DType]) -> None:
        self.__dict__.update(coarse.__dict__)
        self._coarse = coarse
        self.graph = graph
        self.unstored = unstored
        digests = {name: coarse.digests.get(name, b"") for name in graph.defined}
        for name in unstored:
            node = graph.producers[name]
            recipe = node.form, node.outputs.index(name), self._mode, self._trial.seed, *map(digests.get, node.reads)
            digests[name] = hashlib.sha256(repr(recipe).encode()).digest()
        self.digests = {"": b"", **digests}

    def __getitem__(self, name: str) -> RunValue:
        return super().__getitem__(name) if name in self.unstored else self._coarse[name]
