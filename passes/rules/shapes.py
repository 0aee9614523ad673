"""Settle ahead of time what follows from shapes."""

import numpy as np

from graphcert.passes.rule import Replacement, rule
from graphcert.passes.targets import constant_target
from graphcert.passes.value import Value, integers


@rule(
    "_",
    example="""(float[batch,128,512] x) => (int64[2] y) <int64[1] from = {1}, int64[1] to = {3}>
        { s = Shape(x) y = Slice(s, from, to) }""",
)
def static_shape_value(root: Value) -> Replacement:
    """Shape, Size, and all that is computed from them, become constants where the dims that they use are fixed."""
    if root.op == "Constant" or len(root.outputs) > 1:
        return None
    return np.array(integers(root.dims), root.dtype).reshape(integers(root.shape))


@rule(
    "Reshape(x, target)",
    example="""(float[B,S,8] x) => (float[B,S,2,4] y) <int64[2] heads = {2, 4}>
        { lead = Shape<end=2>(x) target = Concat<axis=0>(lead, heads) y = Reshape(x, target) }""",
)
def constant_reshape_target(root: Value, x: Value, target: Value) -> Replacement:
    """A computed Reshape target becomes a constant, with 0 and -1 where that is right at size 0 too."""
    return None if target.is_constant else constant_target(x, root.shape)
