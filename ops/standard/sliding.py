"""Where the windows of a convolution or a pool lie."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.errors import UnsupportedError
from graphcert.ops.primitives import pad, strided, windows
from graphcert.ops.tensor import Tensor, literal
from graphcert.ops.tracing import require, require_at_most

SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """`count` windows of `size` along one axis. The last may reach `overhang` past the padding."""

    size: Dim
    step: int
    dilation: int
    before: Dim
    after: Dim
    count: Dim
    overhang: int


def per_axis(values: Sequence[int], count: int, least: int) -> Sequence[int]:
    """A list attribute, whose default is its least value."""
    require(len(values) in (0, count), "expected {} values, not {}", count, tuple(values))
    require(min(values, default=least) >= least, "{} must all be {} or more", tuple(values), least)
    return values or [least] * count


def explicit_pads(auto_pad: str, pads: Sequence[int], rank: int) -> list[tuple[int, int]]:
    if auto_pad not in ("NOTSET", "VALID", *SAME) or (auto_pad != "NOTSET" and any(pads)):
        raise UnsupportedError(f"auto_pad={auto_pad!r} with the pads {list(pads)} is not implemented")
    pads = per_axis(pads, 2 * rank, 0)
    return list(zip(pads[:rank], pads[rank:]))


def leading_pad(total: Dim, auto_pad: str) -> Dim:
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


def slides(
    x: Tensor,
    kernel: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    ceil_mode: int = 0,
    *,
    must_fit: bool = False,
) -> list[Slide]:
    """One for each spatial axis. Unless the kernel `must_fit`, ONNX's formula may give no windows."""
    rank, rounds_up = len(kernel), ceil_mode and auto_pad == "NOTSET"
    require(x.rank == rank + 2 >= 3, "the kernel {} does not fit the shape {}", tuple(kernel), x.shape)

    def slide(length: Dim, size: Dim, step: int, dilation: int, border: tuple[Dim, Dim]) -> Slide:
        span = (size - 1) * dilation + 1
        before, after = border
        count = (length + before + after - span) // step + 1
        if auto_pad in SAME:
            count = (length + step - 1) // step
            total = dims.maximum((count - 1) * step + span - length, 0)
            before = leading_pad(total, auto_pad)
            after = total - before
        elif must_fit:
            return Slide(size, step, dilation, before, after, count, 0)
        elif rounds_up:  # But no window starts in the trailing padding.
            count = (length + before + dims.minimum(after - span + step, 0) + step - 1) // step
        inside = dims.at_most(dims.maximum(count - 1, 0) * step + span, before + length + after)
        overhang = 2 * step - 1 if rounds_up else step
        return Slide(size, step, dilation, before, after, count, 0 if inside else overhang)

    for size in kernel:
        require_at_most(1, size, "a kernel cannot have the shape {}", tuple(kernel))
    steps, gaps = per_axis(strides, rank, 1), per_axis(dilations, rank, 1)
    return list(map(slide, x.shape[2:], kernel, steps, gaps, explicit_pads(auto_pad, pads, rank)))


def patches(x: Tensor, layout: Sequence[Slide], fill: Dim | float) -> Tensor:
    """[N, C, *counts, *kernel], with `fill` wherever a window leaves `x`."""
    before, after = [s.before for s in layout], [s.after + s.overhang for s in layout]
    x = pad(x, [0, 0, *before], [0, 0, *after], literal(fill, x.dtype))
    for axis, s in enumerate(layout, 2):
        x = strided(windows(x, axis, s.size, s.step, s.dilation), axis, 0, s.count)
    return x
