"""Building any shape value from symbolic dims, out of the oldest values that hold them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import INT64
from graphcert.graph.types import TensorType
from graphcert.passes.value import Unknown, Value, build

_SOURCES_TRIED = 6


def shape_vector(root: Value, entries: Shape) -> Value:
    """An int64 vector of these dims that can stand before `root`. The rule does not apply if there is none."""
    whole = _from_one_source(root, entries, (len(entries),))
    if whole is not None:
        return whole
    parts, start = [], 0
    while start < len(entries):
        runs = ((end, entries[start:end]) for end in range(len(entries), start, -1))
        buildable = ((end, part) for end, run in runs if (part := _from_one_source(root, run, (len(run),))))
        start, part = next(buildable, (0, None))
        if part is None:
            raise Unknown
        parts.append(part)
    return build("Concat", *parts, axis=0)


def shape_scalar(root: Value, dim: Dim) -> Value:
    scalar = _from_one_source(root, (dim,), ())
    if scalar is None:
        raise Unknown
    return scalar


def _from_one_source(root: Value, entries: Shape, shape: tuple[int, ...]) -> Value | None:
    sizes = dims.static(entries)
    if sizes is not None:
        return root.constant(np.array(sizes, INT64).reshape(shape))
    ready = next(root.scope.earlier(TensorType(INT64, shape, entries)), None)
    if ready is not None:
        return Value(root.scope, ready)
    first = next(dim for dim in entries if not isinstance(dim, int))
    sources = [Value(root.scope, name) for name in islice(root.scope.earlier(first), _SOURCES_TRIED)]
    # Among equals, a value with several users comes first. To measure another could keep it from being fused away.
    sources = sorted(sources, key=lambda source: source.name in root.scope.producers and not source.is_shared)
    candidates = [pick for source in sources for pick in _picked(source, entries, shape)]
    return min(candidates, key=_new_nodes, default=None)


def _picked(source: Value, entries: Shape, shape: tuple[int, ...]) -> Iterator[Value]:
    """The entries out of the source's elements, or out of its shape."""

    def gathered(vector: Value, held: Shape) -> Value:
        return build("Gather", vector, np.array([held.index(dim) for dim in entries], INT64).reshape(shape))

    if source.type.dtype == INT64 and source.type.elements and set(entries) <= set(source.dims):
        if source.rank == 1:
            yield gathered(source, source.dims)
        elif source.rank == 0 and len(entries) == 1:
            yield build("Unsqueeze", source, axes=[0])
    if shape and entries == source.shape:
        yield build("Shape", source)
    elif set(entries) <= set(source.shape):
        starts = [i for i in range(source.rank) if source.shape[i : i + len(entries)] == entries]
        if shape and starts and source.scope.opset >= 15:
            yield build("Shape", source, start=starts[0], end=starts[0] + len(entries))
        else:
            yield gathered(build("Shape", source), source.shape)


def _new_nodes(value: Value) -> int:
    node = value.scope.producers.get(value.name)
    if node not in value.scope.drafts:
        return 0
    return 1 + sum(_new_nodes(Value(value.scope, name)) for name in node.reads)
