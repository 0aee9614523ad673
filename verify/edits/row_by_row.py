"""What a model with a freed batch must give, as a graph: the original, run on each row alone, with the results joined.

An original of a batch above one is given the row in all of its places, and the first of its results counts.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphcert.graph.domain import InputAxis
from graphcert.graph.dtypes import INT64, Array
from graphcert.graph.ir import CLONE_MARK, Graph, Names, Node, Port, Weight

_OPSET = 13


@dataclass(frozen=True)
class Layout:
    """The `axis` of an output that holds the rows. It is `outer * batch * inner` long, in that order."""

    axis: int
    outer: int
    inner: int

    def positions(self, batch: int) -> Array:
        return np.arange(self.outer * batch * self.inner, dtype=INT64).reshape(self.outer, batch, self.inner)


def row_by_row(
    original: Graph, axes: Collection[InputAxis], old_size: int, size: int, layouts: Mapping[str, Layout]
) -> Graph:
    """For inputs of `size` rows. An output that has no layout is the same for all rows, and is that of the last."""
    fresh, constants = Names.of(original).fresh, dict(original.constants)
    nodes: list[Node] = []

    def gathered(name: str, indices: Array, axis: int, result: str) -> str:
        constants[listed := fresh("rows")] = Weight(indices.reshape(-1))
        nodes.append(Node("Gather", (name, listed), (result,), _OPSET, {"axis": axis}))
        return result

    given = {port.name for port in original.inputs} - {name for name, _ in axes} | original.constants.keys()
    own = [name for graph in original.graphs() for name in graph.defined if name not in given]
    copies = [{name: fresh(f"{name}{CLONE_MARK}{row}") for name in own} for row in range(size)]
    for row, names in enumerate(copies):
        for name, axis in axes:
            gathered(name, np.full(old_size, row, INT64), axis, names[name])
        nodes += [node.renamed(names) for node in original.nodes]
    outputs = []
    for name in (port.name for port in original.outputs):
        results = [names.get(name, name) for names in copies]
        outputs.append(name if name in original.producers and name not in outputs else fresh(name))
        if layout := layouts.get(name):
            first = layout.positions(old_size)[:, 0]
            parts = tuple(gathered(result, first, layout.axis, fresh(result)) for result in results)
            nodes.append(Node("Concat", parts, (joined := fresh(name),), _OPSET, {"axis": layout.axis}))
            gathered(joined, np.argsort(layout.positions(size).swapaxes(0, 1), axis=None), layout.axis, outputs[-1])
        else:
            nodes.append(Node("Identity", (results[-1],), (outputs[-1],), _OPSET))
    return replace(original, nodes=tuple(nodes), constants=constants, outputs=tuple(map(Port, outputs)))
