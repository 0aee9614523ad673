"""Two graphs with their long static axes cut short, so that they are cheap to run.

This is a guess. It takes every mention of such a length to mean that axis, and a graph may then fail or mean
something else. So a cropped pair that agrees may guard or guide a proof, and one that does not says nothing.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Port, Weight
from graphcert.graph.types import TensorType, tensor_type

T = TypeVar("T")

_LONG = 64
_SHORT = 17


def cropped(before: Graph, after: Graph) -> tuple[Graph, Graph] | None:
    """None if the inputs have no long axis but those that a weight has too."""
    weights = (*before.constants.values(), *after.constants.values())
    held = {dim for weight in weights for dim in weight.type.shape or ()}
    axes = {dim for port in before.inputs for dim in tensor_type(port.type).shape or ()}
    long = sorted(dim for dim in axes - held if isinstance(dim, int) and dim > _LONG)
    lengths = {dim: _SHORT + 2 * i for i, dim in enumerate(long)}
    return (_with(lengths, before), _with(lengths, after)) if lengths else None


def _with(lengths: Mapping[int, int], graph: Graph) -> Graph:
    def short(numbers: tuple[T, ...]) -> tuple[T | int, ...]:
        return tuple(lengths.get(x, x) if isinstance(x, int) else x for x in numbers)

    def port(old: Port) -> Port:
        type_ = old.type
        if not isinstance(type_, TensorType) or type_.shape is None:
            return old
        return replace(old, type=TensorType(type_.dtype, short(type_.shape), type_.elements and short(type_.elements)))

    def constant(old: Weight) -> Weight:
        elements = old.type.elements
        if not elements or old.type.dtype != dtypes.INT64:
            return old
        return Weight(np.array(short(elements), dtypes.INT64).reshape(old.array.shape))

    constants = {name: constant(weight) for name, weight in graph.constants.items()}
    return replace(graph, inputs=tuple(map(port, graph.inputs)), constants=constants)
