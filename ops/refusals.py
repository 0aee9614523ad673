"""The tables of nodes that onnxruntime refuses, though onnx's inference and our own definitions let them pass.

There are two kinds. A node that breaks a *requirement* is malformed, and so is its file. An *unsupported form* is legal
and has a meaning, but onnxruntime's CPU kernel does not take it. The lack of a kernel for an element type is neither.

A requirement counts as broken only where the operands' types show it. A form counts as unsupported unless they rule it
out, as with `disputes.py`. The rows come from a sweep of ops against onnxruntime, which also holds them to it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.ir import Node
from graphcert.ops.disputes import Use
from graphcert.ops.standard.sliding import SAME


@dataclass(frozen=True)
class Refusal:
    """One row, for the ops in `kinds`. What its `words` complete is said at each table."""

    kinds: str
    words: str
    applies: Callable[[Use], object]


@dataclass(frozen=True)
class Ranks:
    """Those that an operand may have. `most` is None if there is no limit."""

    least: int
    most: int | None

    def __contains__(self, rank: int) -> bool:
        return self.least <= rank and (self.most is None or rank <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"{self.least} or more"
        return " or ".join(map(str, range(self.least, self.most + 1)))


_VECTOR = Ranks(1, 1)
_AT_MOST_A_VECTOR = Ranks(0, 1)
_SPATIAL = Ranks(3, None)
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
_POOLS = "AveragePool LpPool MaxPool"
_GLOBAL_POOLS = "GlobalAveragePool GlobalLpPool GlobalMaxPool"
_RECURRENT = "GRU LSTM RNN"
_QUANTIZING = "DequantizeLinear QuantizeLinear"

OPERAND_RANKS: Mapping[str, Mapping[int, Ranks]] = {
    **{f"Reduce{name}": {1: _VECTOR} for name in _REDUCTIONS},
    **{kind: {0: _SPATIAL} for kind in _GLOBAL_POOLS.split()},
    "ConvInteger": dict.fromkeys((2, 3), _AT_MOST_A_VECTOR),
    "CumProd": {1: _AT_MOST_A_VECTOR},
    "CumSum": {1: _AT_MOST_A_VECTOR},
    "InstanceNormalization": {0: _SPATIAL},
    "MatMulInteger": {2: _AT_MOST_A_VECTOR},
    "Pad": {3: _VECTOR},
    "QLinearConv": dict.fromkeys((1, 2, 4, 5, 6, 7), _AT_MOST_A_VECTOR),
    "QLinearMatMul": dict.fromkeys((1, 2, 6, 7), _AT_MOST_A_VECTOR),
    "Range": dict.fromkeys((0, 1, 2), _AT_MOST_A_VECTOR),
    "Slice": dict.fromkeys((1, 2, 3, 4), _VECTOR),
    "SoftmaxCrossEntropyLoss": {2: _VECTOR},
    "Squeeze": {1: _VECTOR},
    "TopK": {1: _VECTOR},
    "Trilu": {1: _AT_MOST_A_VECTOR},
    "Unsqueeze": {1: _AT_MOST_A_VECTOR},
}
"""The requirements on ranks: by op, and then by the operand's position."""

TOLERANT_OPS = frozenset({"GroupNormalization", "STFT"})
"""onnxruntime runs these on operands of ranks that onnx's inference refuses, and published models rely on it."""


def _rank(use: Use, slot: int) -> int | None:
    shape = use.type(slot).shape
    return None if shape is None else len(shape)


def _count(use: Use, slot: int) -> Dim | None:
    shape = use.type(slot).shape
    return None if shape is None else dims.product(shape)


def _surely_differ(a: Dim | None, b: Dim | None) -> bool:
    return a is not None and b is not None and dims.equal(a, b) is False


def _is_not_positive(use: Use, name: str) -> bool:
    value = use.node.attr(name)
    return value is not None and value <= 0


def _flag(kinds: str, name: str) -> Refusal:
    return Refusal(kinds, f"{name} to be 0 or 1", lambda use: use.node.attrs.get(name, 0) not in (0, 1))


def _pads_a_whole_window(use: Use) -> bool:
    attrs = use.node.attrs
    return any(pad >= size for pad, size in zip(attrs.get("pads", ()), attrs.get("kernel_shape", ()) * 2))


def _pads_past_the_stride(use: Use) -> bool:
    axes = zip(use.node.attr("output_padding") or (), use.per_axis("strides"), use.per_axis("dilations"))
    return any(padding >= max(step, gap) for padding, step, gap in axes)


def _has_a_mode_of_another_opset(use: Use) -> bool:
    modes = ("nearest", "linear", "cubic") if use.node.opset >= 20 else ("nearest", "bilinear", "bicubic")
    return use.node.attr("mode") not in modes


def _miscounts_heads(use: Use) -> bool:
    """Only the kernel counts them. For a mask of another type onnxruntime runs the standard's body instead."""
    if use.has(3) and use.type(3).dtype not in (dtypes.BOOL, use.type(0).dtype):
        return False
    counts = (use.node.attr(name) for name in ("q_num_heads", "kv_num_heads"))
    return _rank(use, 0) == 4 and any(_surely_differ(count, use.size(slot, 1)) for slot, count in enumerate(counts))


def _has_no_floor_remainder(use: Use) -> bool:
    dtype = use.type(0).dtype
    return use.node.opset < 28 and not use.node.attr("fmod") and dtype is not None and dtype.kind not in "iu"


REQUIREMENTS = (
    _flag("CumProd CumSum", "exclusive"),
    _flag("CumProd CumSum", "reverse"),
    _flag("MaxPool", "storage_order"),
    _flag("Mod", "fmod"),
    _flag("NonMaxSuppression", "center_point_box"),
    Refusal(f"{_POOLS} MaxUnpool", "each pad to be smaller than its kernel", _pads_a_whole_window),
    Refusal("ConvTranspose", "each output_padding to be less than its stride or dilation", _pads_past_the_stride),
    Refusal(_RECURRENT, "the attribute hidden_size", lambda use: "hidden_size" not in use.node.attrs),
    Refusal("GridSample", "a mode that its opset has", _has_a_mode_of_another_opset),
    Refusal("LRN", "an odd size", lambda use: use.node.attrs["size"] % 2 == 0),
    Refusal(
        "MaxUnpool Squeeze",
        "its last input to be left out, and not to have an empty name",
        lambda use: not use.node.inputs[-1],
    ),
    Refusal("Attention", "its numbers of heads to be those of its operands", _miscounts_heads),
    Refusal("Mod", "fmod=1 for floats", _has_no_floor_remainder),
    Refusal("Split", "either num_outputs or a split", lambda use: "num_outputs" in use.node.attrs and use.has(1)),
    Refusal(_QUANTIZING, "as many zero points as scales", lambda use: _surely_differ(_count(use, 1), _count(use, 2))),
    Refusal(
        _QUANTIZING,
        "a block_size for a scale of rank 2 or more",
        lambda use: not use.node.attr("block_size") and (_rank(use, 1) or 0) > 1,
    ),
)
"""The other requirements. The words complete "the node needs"."""


def _may_reflect_past_the_end(use: Use) -> bool:
    """A negative pad crops first, and leaves that much less to reflect."""
    if use.node.attr("mode") != "reflect":
        return False
    shape, pads = use.type(0).shape, use.node.attr("pads") or use.type(1).elements
    axes = use.type(3).elements if use.has(3) else range(len(shape or ()))
    if shape is None or pads is None or axes is None:
        return True
    for axis, first, last in zip(axes, pads, pads[len(axes) :]):
        size = use.size(0, axis) if isinstance(axis, int) else None
        if size is None or isinstance(first, float) or isinstance(last, float):
            return True
        left = size + dims.minimum(first, 0) + dims.minimum(last, 0)
        if not all(dims.at_most(pad, 0) or dims.at_most(pad + 1, left) for pad in (first, last)):
            return True
    return False


def _resized_axes(use: Use, rank: int) -> tuple[set[int], set[int]]:
    """The axes that a Resize may scale by anything but 1, and those of them that it may shrink."""
    axes = [axis % rank for axis in use.node.attr("axes") or range(rank)]
    slot = 1 if use.node.op == "Upsample" or use.node.opset < 11 else 2
    scales, sizes = use.node.attr("scales") or use.type(slot).elements, use.type(3).elements
    if scales:
        factors = dict(zip(axes, scales))
        scaled = {axis for axis, factor in factors.items() if factor != 1}
        return scaled, {axis for axis, factor in factors.items() if not isinstance(factor, float) or factor < 1}
    if not sizes or use.node.attr("keep_aspect_ratio_policy") not in (None, "stretch"):
        return set(axes), set(axes)
    scaled, shrunk = set(), set()
    for axis, new in zip(axes, sizes):
        old = use.size(0, axis)
        if new != old:
            scaled.add(axis)
        if old is None or isinstance(new, float) or not dims.at_most(old, new):
            shrunk.add(axis)
    return scaled, shrunk


def _may_interpolate_other_axes(use: Use) -> bool:
    """onnxruntime takes a matrix, a volume, and an image with its channels first. With them last, it takes most."""
    mode, rank = use.node.attr("mode"), _rank(use, 0)
    if mode == "nearest" or rank == 2 or (mode, rank) == ("linear", 3):
        return False
    if rank is None or (rank != 4 and (mode, rank) != ("linear", 5)):
        return True
    scaled, shrunk = _resized_axes(use, rank)
    if scaled.isdisjoint({0, 1}):
        return False
    has_channels_last = rank == 4 and scaled.isdisjoint({0, 3})
    return not has_channels_last or (mode == "cubic" and bool(shrunk) and not use.node.attr("antialias"))


def _broadcasts_its_mask(use: Use) -> bool:
    if not use.has(3) or _rank(use, 3) is None:
        return False
    queries, keys = use.size(3, -2), use.size(3, -1)
    over_queries = queries is None or (queries == 1 and use.size(0, -2) != 1)
    return over_queries or (not use.has(4) and _surely_differ(keys, use.size(1, -2)))


def _sets_a_needless_option(use: Use) -> bool:
    target = dtypes.from_onnx(use.node.attrs["to"]) if use.node.op == "Cast" else use.type(1).dtype
    if target is None:
        return False
    unsaturated = use.node.attrs.get("saturate") == 0 and not target.name.startswith("float8")
    return unsaturated or (use.node.attrs.get("round_mode", "up") != "up" and not target.name.startswith("float8_e8m0"))


_REFLECTING = Refusal("Pad", "a Pad that reflects as many elements as the axis has, or more", _may_reflect_past_the_end)
_INTERPOLATING = Refusal(
    "Resize Upsample",
    "a linear or cubic Resize along other axes than the last two or three",
    _may_interpolate_other_axes,
)
OF_SIZES = frozenset({_REFLECTING.words, _INTERPOLATING.words})
"""The forms that a node may have at some sizes of its operands, and not at others."""

_NO_KERNEL_SINCE = {
    **dict.fromkeys(("GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"), 22),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), 22),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear", "Optional", "OptionalGetElement", "OptionalHasElement"), 28),
}

UNSUPPORTED = (
    Refusal(
        "Conv ConvInteger QLinearConv com.microsoft.FusedConv",
        "a convolution with SAME padding and dilations",
        lambda use: use.node.attr("auto_pad") in SAME and any(gap != 1 for gap in use.per_axis("dilations")),
    ),
    Refusal(
        "ConvInteger",
        "a ConvInteger with a zero point for each channel",
        lambda use: _surely_differ(_count(use, 3), 1),
    ),
    Refusal(
        f"{_POOLS} {_GLOBAL_POOLS} MaxUnpool",
        "a pool over more than three axes",
        lambda use: max(len(use.node.attr("kernel_shape") or ()) + 2, _rank(use, 0) or 0) > 5,
    ),
    Refusal("Pad", "a Pad of a scalar", lambda use: _rank(use, 0) == 0),
    _REFLECTING,
    _INTERPOLATING,
    Refusal(
        "Resize",
        "a nearest Resize with antialias",
        lambda use: use.node.attr("antialias") and use.node.attr("mode") == "nearest",
    ),
    Refusal(
        "GridSample",
        "a cubic GridSample of a volume",
        lambda use: use.node.attr("mode") == "cubic" and _rank(use, 0) not in (4, None),
    ),
    Refusal(
        "Clip",
        "a Clip whose attribute min is greater than max",
        lambda use: use.node.opset < 11 and use.node.attr("min") > use.node.attr("max"),
    ),
    Refusal(_RECURRENT, "a recurrent layer with layout=1", lambda use: use.node.attr("layout")),
    Refusal("GRU LSTM", "a GRU or an LSTM whose clip is not positive", lambda use: _is_not_positive(use, "clip")),
    Refusal("LRN", "an LRN of a rank other than 4", lambda use: _rank(use, 0) not in (4, None)),
    Refusal(
        "LRN",
        "an LRN whose alpha or beta is not positive",
        lambda use: _is_not_positive(use, "alpha") or _is_not_positive(use, "beta"),
    ),
    Refusal("Attention", "an Attention whose scale is not positive", lambda use: _is_not_positive(use, "scale")),
    Refusal(
        "Attention", "an Attention whose mask lacks a row for each query or a column for each key", _broadcasts_its_mask
    ),
    Refusal(
        "Attention",
        "an Attention that takes a cache and gives none",
        lambda use: use.has(4) and not any(use.node.outputs[1:2]),
    ),
    Refusal(
        "Cast CastLike",
        "a cast with saturate=0 or a round_mode, to a type that has no use for it",
        _sets_a_needless_option,
    ),
    Refusal(
        _QUANTIZING,
        "a block_size beside a single scale",
        lambda use: use.node.attr("block_size") and _count(use, 1) == 1 and _rank(use, 1) in (0, 1),
    ),
    Refusal(
        " ".join(_NO_KERNEL_SINCE),
        "this op at so late an opset",
        lambda use: use.node.opset >= _NO_KERNEL_SINCE[use.node.op],
    ),
)
"""The words name the form, and complete "onnxruntime does not run"."""


_KINDS = frozenset(kind for row in (*REQUIREMENTS, *UNSUPPORTED) for kind in row.kinds.split())


def target_sizes(use: Use) -> Iterator[tuple[Dim | None, int]]:
    """Each size of its operand that a Resize replaces by a constant, with that constant."""
    sizes = (use.type(3).elements or ()) if use.node.op == "Resize" else ()
    for axis, size in zip(use.node.attr("axes") or range(len(sizes)), sizes):
        if isinstance(size, int):
            yield use.size(0, axis), size


def concerns(node: Node) -> bool:
    """Whether some row may apply. If not, the types of its operands need not be worked out."""
    if node.kind in ("Cast", "CastLike"):  # They are everywhere, and nearly always plain.
        return any(name != "to" for name in node.attrs)
    return node.kind in _KINDS


def unmet_requirements(use: Use) -> Iterator[str]:
    """The words of those in `REQUIREMENTS` that the node breaks."""
    return _applying(REQUIREMENTS, use)


def unsupported_forms(use: Use) -> Iterator[str]:
    """The words of those that the node may have."""
    return _applying(UNSUPPORTED, use)


def _applying(rows: Sequence[Refusal], use: Use) -> Iterator[str]:
    return (row.words for row in rows if use.node.kind in row.kinds.split() and row.applies(use))
