"""The check of edits that only ask less of a model: some of its values as the outputs, or some inputs as constants."""

from collections.abc import Mapping

import numpy as np

from graphcert.graph.dtypes import Array
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.types import tensor_type
from graphcert.graph.window import PARTS, Evidence
from graphcert.ops.analysis import Analyzer
from graphcert.ops.summary import Summary


def check_restricted(original: Graph, edited: Graph, values: Mapping[str, Array]) -> Evidence:
    """`values` are those of the inputs that are gone, each whole or as one element.

    Every value that the outputs need must be computed as in the original. Raises `ModelError` if one is not.
    """
    left = [port for port in original.inputs if port.name not in values]
    if list(edited.inputs) != left or any(edited.defaults.get(p.name) != original.defaults.get(p.name) for p in left):
        raise ModelError("the result is not written, since the edit changed other inputs")
    old_nodes = set(original.nodes)
    reads = (name for node in edited.nodes if node in old_nodes for name in node.reads)
    for name in dict.fromkeys((*reads, *(port.name for port in edited.outputs))):
        is_kept = edited.producers.get(name) is original.producers.get(name)
        is_kept &= edited.constants.get(name) is original.constants.get(name)
        if not (_holds(original, edited, name, values[name]) if name in values else is_kept):
            raise ModelError(f"the result is not written, since the edit changed the value {name!r}")
    return Evidence("proved", "each value is computed by the same nodes", proved=PARTS)


def _holds(original: Graph, edited: Graph, name: str, value: Array) -> bool:
    """Whether what was the input `name` is now that value, in a shape that the input had."""
    (shape,) = (tensor_type(port.type).shape for port in original.inputs if port.name == name)
    types = Analyzer().analyze(edited.computing([name])).types
    sources = [name]
    if node := edited.producers.get(name):  # One element, spread over a shape that is not fixed.
        does = Summary(node, types)
        sources = does.copied if does.only_moves and not value.ndim else []
    if len(sources) != 1 or sources[0] not in edited.constants:
        return False
    array = edited.constants[sources[0]].array
    expected = value if value.ndim else np.full(array.shape, value, value.dtype)
    if Weight(expected).digest != edited.constants[sources[0]].digest:
        return False
    return bool(value.ndim) or tensor_type(types[name]).shape == (shape or ())
