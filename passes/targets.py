"""Reshapes whose target is a constant, though the dims are symbolic."""

from graphcert.graph import dims
from graphcert.graph.dims import Shape
from graphcert.passes.value import Value, build


def constant_target(x: Value, shape: Shape) -> Value | None:
    """`x` reshaped by a constant target, if there is one that gives `shape` at every size."""
    if shape == x.shape:
        return x
    kept = [axis < x.rank and x.shape[axis] == dim for axis, dim in enumerate(shape)]
    if 0 in shape and dims.static(shape) and x.scope.opset >= 14:
        return build("Reshape", x, list(dims.static(shape) or ()), allowzero=1)
    target = [dim if isinstance(dim, int) and dim else 0 if same else -1 for dim, same in zip(shape, kept)]
    # -1 is solved by dividing by the other dims, which fails if one of them is 0.
    others = dims.product(dim for dim, entry in zip(shape, target) if entry != -1)
    if target.count(-1) > 1 or (-1 in target and not dims.at_most(1, others)):
        return None
    return build("Reshape", x, target)
