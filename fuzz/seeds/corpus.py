"""Seeds from the user's own models. A small model is a seed as it is, and a large one gives a few small pieces."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from graphcert.fuzz.generate import subgraphs
from graphcert.fuzz.seeds.narrowing import bulk, narrowed_to, weight_bytes
from graphcert.fuzz.seeds.parts import Parts
from graphcert.graph.errors import GraphcertError, InputError
from graphcert.graph.ir import Model, Node
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer

MAX_NODES = 1000
"""Of a model that is taken whole, and of the stretch of nodes that a piece is made from."""
MAX_BYTES = 1 << 20
"""Of the weights of one seed."""
MAX_TOTAL_BYTES = 32 << 20
"""Of all seeds. Every model gives its first seed before any gives its second."""

_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext")
_CONTEXT = 150
"""How many nodes are kept on either side of a new one, so that a pattern around it stays whole."""
_LIKENESS = 3
"""A node repeats an earlier one if they are alike, and so are their producers to this depth."""


def corpus_seeds(paths: Iterable[str | os.PathLike[str]]) -> list[bytes]:
    """Serialized models, each once. A path is a model or a folder, in which whatever is no usable model is ignored."""
    by_model = [seeds for path in map(Path, paths) for seeds in _seeds_under(path)]
    kept, room = [], MAX_TOTAL_BYTES
    for seed in dict.fromkeys(seed for turn in zip_longest(*by_model) for seed in turn if seed):
        if len(seed) <= room:
            kept.append(seed)
            room -= len(seed)
    return kept


def _seeds_under(path: Path) -> list[list[bytes]]:
    if not os.path.isdir(path):
        return [_seeds_of(path)]
    files = sorted(file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and os.path.isfile(file))
    by_model, cause, room = [], f"it has no {' or '.join(_SUFFIXES[:2])} file", MAX_TOTAL_BYTES
    for file in files:
        try:
            by_model.append(_seeds_of(file))
        except InputError as error:
            cause = str(error)
            continue
        room -= len(by_model[-1][0])
        if room < 0:
            break
    if not by_model:
        raise InputError(f"the folder {path} holds no model to take seeds from: {cause}")
    return by_model


def _seeds_of(path: Path) -> list[bytes]:
    try:
        model = read_model(path)
    except GraphcertError as error:
        raise InputError(str(error)) from None
    analyzer = Analyzer()
    try:
        if failure := analyzer.analyze(model.graph).failure:
            raise InputError(f"it runs at no size: {failure}")
        is_small = model.graph.node_count <= MAX_NODES and bulk(model.graph) <= MAX_BYTES
        seeds = [model] if is_small else list(_pieces(model, set(), analyzer))
        if not seeds:
            raise InputError("it is too large, and no part of it has known types and small weights")
        return [to_proto(seed).SerializeToString() for seed in seeds]
    except GraphcertError as error:
        raise InputError(f"{path}: {error}") from None


def _pieces(model: Model, seen: set[Hashable], analyzer: Analyzer) -> Iterator[Model]:
    """An If that holds whole layers, as in a decoder with and without a cache, gives the pieces of each branch."""
    graph = model.graph
    for at, node in enumerate(graph.nodes):
        if node.kind == "If" and any(b.node_count > _CONTEXT or bulk(b) > MAX_BYTES for b in node.subgraphs):
            for body in node.subgraphs:
                for opened in subgraphs.opened(graph, at, body):
                    with suppress(GraphcertError):  # The branch may rely on what its condition says of the sizes.
                        yield from _pieces(replace(model, graph=opened), seen, analyzer)
            return
    parts = Parts(model, analyzer)
    for stretch in _stretches(graph.nodes, _new_places(parts, seen)):
        nodes = parts.completed(node for node in stretch if not kinds.is_constant(node) and parts.can_cut_around(node))
        piece = parts.cut(nodes)
        if piece and bulk(piece.graph) > MAX_BYTES:
            piece = _lightened(narrowed_to(MAX_BYTES, piece, analyzer), analyzer)
        if piece:
            yield piece


def _new_places(parts: Parts, seen: set[Hashable]) -> Iterator[int]:
    """The positions of the nodes that repeat no earlier one. After the first layers of a model, few do."""
    nodes = parts.graph.nodes
    marks = {node: 0 if kinds.is_constant(node) else hash(parts.kind(node)) for node in nodes}
    for _ in range(_LIKENESS):
        marks = {node: hash((marks[node], *(marks[other] for other in parts.producers(node)))) for node in nodes}
    for place, node in enumerate(nodes):
        if marks[node] not in seen:
            seen.add(marks[node])
            yield place


def _stretches(nodes: Sequence[Node], places: Iterable[int]) -> Iterator[Sequence[Node]]:
    """Each place has its whole context in one of them."""
    spans: list[tuple[int, int]] = []
    for place in places:
        start, end = max(0, place - _CONTEXT), place + _CONTEXT
        if spans and start <= spans[-1][1] and end - spans[-1][0] <= MAX_NODES:
            start = spans.pop()[0]
        spans.append((start, end))
    return (nodes[start:end] for start, end in spans)


def _lightened(model: Model, analyzer: Analyzer) -> Model | None:
    """Without the nodes whose weights do not fit, the heaviest first. Their results become inputs."""
    if weight_bytes(model.graph) <= MAX_BYTES:
        return model
    parts = Parts(model, analyzer)
    ends = [node for node in model.graph.nodes if not parts.varying.isdisjoint(node.outputs)]
    weights = {node: parts.weights(parts.completed([node])) for node in ends}
    kept, held = [], dict[str, int]()
    for node in sorted(ends, key=lambda node: sum(weights[node].values())):
        if sum((held | weights[node]).values()) <= MAX_BYTES:
            kept.append(node)
            held |= weights[node]
    return parts.cut(parts.completed(kept))
