"""Values whose elements are all one constant, whatever their shape."""

from graphcert.passes.analysis.reshaping import RESHAPES
from graphcert.passes.value import Value

_MOVES = RESHAPES | {"Expand", "Slice", "Split", "Transpose", "Tile", "Gather"}


def uniform(x: Value) -> float | None:
    """That constant, if there is one."""
    while x.op in _MOVES and not x.is_constant:
        x = x.args[0]
    if x.op == "Cast" and not x.dtype.hasobject and x.dtype.isbuiltin == 1:
        number = uniform(x.args[0])
        return number if number in (0, 1) else None  # These are the same in every type.
    if x.op == "ConstantOfShape":
        value = x.attr("value")
        return 0 if value is None else value.array.item()
    first = x.array.flat[0].item() if x.is_constant and x.array.size and x.dtype.kind not in "Oc" else None
    return first if first is not None and x.is_all(first) else None
