"""Reductions over sliding windows of a padded tensor, in which no window lies wholly in the padding.

The bounds of a padded tensor include its fill: -inf for a maximum, and 0 for the count that an average is divided by.
That every window also holds elements of the tensor itself follows from where the windows lie.
"""

from collections.abc import Iterator, Mapping

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Bounds, Witness
from graphcert.verify.ranges.views import rearranged


def witnesses(x: Tensor, axes: tuple[int, ...], known: Mapping[Tensor, Bounds]) -> Iterator[Witness]:
    """The elements from inside the padding, if the reduction `x` combines those of each window."""
    seen = padded = x.args[0]
    slid: dict[int, tuple[prim.Windows, Dim]] = {}
    cropped = set()
    while True:
        match padded.prim:
            case prim.Strided(axis, 0, 1):
                cropped.add(axis)
            case prim.Windows(axis) as windows if axis not in slid:
                slid[axis] = windows, padded.shape[-1]
            case _:
                break
        padded = padded.args[0]
    if not (isinstance(padded.prim, prim.Pad) and slid and axes == tuple(range(padded.rank, seen.rank))):
        return
    source = padded.args[0]
    changed = cropped | {axis for axis in range(source.rank) if source.shape[axis] != padded.shape[axis]}
    if source not in known or known[source].nan or not changed <= slid.keys() or max(slid) >= source.rank:
        return
    least = 1
    for axis, (windows, size) in slid.items():
        before, length = padded.prim.before[axis], source.shape[axis]
        last_start = (seen.shape[axis] - 1) * windows.step
        least *= _least_inside(windows, size, (before, padded.shape[axis] - before - length), length, last_start)
    if least:
        inner = known[source].plain().merged(slid)
        yield Witness(rearranged(inner, lambda ends: ends.reshape(ends.shape + (1,) * len(axes))), least)


def _least_inside(windows: prim.Windows, size: Dim, border: tuple[Dim, Dim], length: Dim, last_start: Dim) -> int:
    """How many of its elements each window surely has among the `length` places inside a `border`."""
    before, after = border
    span = (size - 1) * windows.dilation + 1
    # The places from the start of the inside to the end of the first window, and from the last window to its end.
    ahead = dims.bounds(span - before)[0]
    behind = max(dims.bounds(span - after)[0], dims.bounds(before + length - last_start)[0])
    if not behind > 0 and dims.at_most(last_start + 1, before + length):
        behind = 1
    shortest = dims.bounds(length)[0]
    overlap = min(ahead, behind, shortest, dims.bounds(span)[0])
    if windows.dilation == 1:
        return max(overlap, 0)
    return int(overlap > 0 and windows.dilation <= shortest)  # Otherwise a window may step over the inside.
