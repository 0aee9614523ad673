"""Spell out ops that some runtimes lack. These add nodes or tables, so they are off by default."""

import math

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, INT64
from graphcert.graph.ir import Weight
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Held, Mode, hold, hold_weight
from graphcert.ops.disputes import disputes
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value, build, integers

MAX_TABLE = 1 << 24
GROWTH = MAX_TABLE * INT64.itemsize
"""Whoever enables these rules has asked for a larger file."""


@rule(
    "Resize(x, ...)",
    example="""(float[1,1,2,3] x) => (float[1,1,3,6] y) <float[4] scales = {1, 1, 1.5, 2}>
        { y = Resize(x, "", scales) }""",
    default=False,
)
def resize_to_gather(root: Value, x: Value) -> Replacement:
    """Nearest Resize of a static shape -> a Gather from the flattened input, by a computed table."""
    old, new = integers(x.shape), integers(root.shape)
    if root.attr("mode") != "nearest" or not 0 < math.prod(old) <= MAX_TABLE or math.prod(new) > MAX_TABLE:
        return None
    # The op itself, run on the positions, gives the table for every mode. Outside a crop it gives -1.
    positions = hold(np.arange(math.prod(old), dtype=FLOAT64).reshape(old))
    probe = root.with_operands({}, extrapolation_value=-1.0)[0].node
    operands = [positions, *(hold_weight(Weight(arg.array)) for arg in root.args[1:])]
    (resized,) = root.scope.workshop.interpreters[Mode.STRICT].step(probe, operands, Run())
    assert isinstance(resized, Held)
    table = resized.array.astype(INT64)
    flat = reshaped(root, x, (math.prod(old),))
    if (table < 0).any():
        flat = build("Concat", flat, np.array([root.attr("extrapolation_value")]).astype(x.dtype), axis=0)
    return build("Gather", flat, table)


@rule(
    "OneHot(indices, depth, values)",
    example="(int64[3] i, float[2] v) => (float[3,4] y) <int64 depth = {4}> { y = OneHot(i, depth, v) }",
    default=False,
)
def one_hot_to_select(root: Value, indices: Value, depth: Value, values: Value) -> Replacement:
    """OneHot of a constant depth -> compare and select. Blending by arithmetic would lose `on` beside a huge `off`."""
    if not 1 <= depth.array.item() <= MAX_TABLE or disputes(root.node, root.scope.types):
        return None
    count, axis = int(depth.array.item()), root.attr("axis") % root.rank
    whole = indices if indices.dtype == INT64 else build("Cast", indices, to=dtypes.to_onnx(INT64))
    column = build("Unsqueeze", whole, axes=[axis])
    classes = np.arange(count, dtype=INT64).reshape(count, *[1] * (root.rank - axis - 1))
    hit = build("Equal", column, classes)
    # Before opset 11 a negative index is out of range, and so is a huge unsigned one that the Cast made negative.
    if root.scope.opset >= 11 and indices.dtype.kind != "u":
        hit = build("Or", hit, build("Equal", column, classes - count))
    off, on = (build("Gather", values, np.array(i, INT64)) for i in (0, 1))
    return build("Where", hit, on, off)
