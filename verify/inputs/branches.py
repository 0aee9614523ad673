"""Inputs that take the branches of a graph which a trial leaves out.

A condition mostly follows from a flag, from a small input that is compared with a constant, or from a size. So each of
those that it reads is given the other truth value, or each number that it is compared with and its neighbours. All
other inputs stay as they are, so that the branch sees ordinary values.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import BOOL
from graphcert.graph.ir import Node
from graphcert.graph.types import MAX_TRACKED, tensor_type
from graphcert.ops.flow import Flow, Point, upstream
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs import edge_inputs
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.sizes import distinct

_MOST_WAYS = 8


def other_ways(node: Node, flow: Flow, inputs: Inputs, base: Trial) -> Iterator[Trial]:
    """Trials on which this If may go the other way. The graph may not run on them."""
    condition = flow.values[node.inputs[0]]
    deciding = upstream([condition])
    numbers = sorted({x + step for x in _compared(deciding) for step in (0, 1, -1)} | {0, 1}, key=abs, reverse=True)
    settings = {point.name: base.inputs.get(point.name) for point in flow.inputs if point in deciding}
    changes = (
        {name: np.full(x.shape, number).astype(x.dtype)}
        for name, x in settings.items()
        if x is not None and 0 < x.size <= MAX_TRACKED and (x.size == 1 or x.dtype.kind != "f") and x.dtype.kind != "O"
        for number in ((0, 1) if x.dtype == BOOL else numbers)
    )
    with np.errstate(all="ignore"):
        changed = list(islice(edge_inputs.varied(base, changes, inputs.domain), _MOST_WAYS))
    yield from changed
    usual = {s.name: base.sizes.get(s.name, 1) for s in inputs.sizes.symbols}
    truths = [x for x in tensor_type(flow.types[condition.name]).elements or () if isinstance(x, dims.Expr)]
    wished = (inputs.sizes.solve(usual, meeting=way) for truth in truths for way in (truth, dims.is_zero(truth)))
    for sizes in distinct(wished):
        if sizes != usual and inputs.largest(sizes) <= max(edge_inputs.LARGEST, inputs.largest(usual)):
            yield from islice(edge_inputs.resized(inputs, base, sizes), 2)


def _compared(points: set[Point]) -> Iterator[float]:
    operands = (arg.numbers for point in points if point.traits.compares for arg in point.args)
    return (float(x.flat[0]) for x in operands if x is not None and x.size == 1 and np.isfinite(x.flat[0]))
