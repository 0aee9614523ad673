"""The table of disputed forms: uses of an op for which the ONNX standard and onnxruntime give different results.

The op definitions follow the standard. Each row adds a second reading, from `readings.py`, and says from a node's
attributes and the types of its operands whether the two may differ. A `reread` node runs by the second reading, in
analysis, the interpreter and the prover alike. So to rest on neither, a conclusion is drawn twice: see `agreement.py`.

A row that applies too often only costs time. One that is missing is found by the sweep of ops against onnxruntime.
Results that depend on odd values, and that the standard leaves open, are listed in `undefined.py` instead.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.ir import Node
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.ops import readings
from graphcert.ops.registry import READINGS, is_implemented
from graphcert.ops.standard.sliding import SAME


@dataclass(frozen=True)
class Use:
    """A node, with the type of each input. None stands for one that is left out."""

    node: Node
    operands: Sequence[TensorType | None]

    def has(self, slot: int) -> bool:
        return slot < len(self.operands) and self.operands[slot] is not None

    def type(self, slot: int) -> TensorType:
        return tensor_type(self.operands[slot] if self.has(slot) else None)

    def size(self, slot: int, axis: int) -> Dim | None:
        shape = self.type(slot).shape
        return shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None

    def may_hold(self, slot: int, test: Callable[[float, float], bool]) -> bool:
        """Whether an input is given, and the least and greatest value of one of its elements may pass the test."""
        elements = self.type(slot).elements
        if elements is None:
            return self.has(slot)
        return any(test(x, x) if isinstance(x, float) else test(*dims.bounds(x)) for x in elements)

    def per_axis(self, name: str, default: int = 1) -> Sequence[int]:
        return self.node.attr(name) or [default] * len(self.kernel)

    @property
    def kernel(self) -> Sequence[Dim]:
        return self.node.attr("kernel_shape") or (self.type(_WEIGHTS.get(self.node.op, 1)).shape or ())[2:]

    @property
    def spans(self) -> list[Dim]:
        """How far the window reaches along each axis."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.per_axis("dilations"))]


@dataclass(frozen=True, repr=False)
class Dispute:
    """`form` completes "runtimes disagree on". `reading` takes the op's definition, then what that takes."""

    kinds: str
    form: str
    onnxruntime: str
    applies: Callable[[Use], object]
    reading: Callable[..., Any] = readings.other_values

    def __repr__(self) -> str:
        return self.form

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        return self.reading(*arguments, **attrs)


_WEIGHTS = {"QLinearConv": 3}
_POOLS = "AveragePool LpPool MaxPool"
_CONVS = "Conv ConvInteger QLinearConv com.microsoft.FusedConv"
_RECURRENT = "GRU LSTM RNN"


def _is_same_padded(use: Use) -> bool:
    return use.node.attr("auto_pad") in SAME


def _skips_elements(use: Use) -> bool:
    """Whether a stride may be longer than the window."""
    strides = use.node.attr("strides") or ()
    return any(not dims.at_most(step, span) for step, span in zip(strides, use.spans or [1] * len(strides)))


def _outruns_kernel(use: Use) -> bool:
    return any(not dims.at_most(step, size) for step, size in zip(use.node.attr("strides") or (), use.kernel))


def _may_not_fit(use: Use) -> bool:
    """With a stride of 1, or with `ceil_mode`, rounding towards 0 changes nothing."""
    if _is_same_padded(use) or use.node.attr("ceil_mode"):
        return False
    pads, rank = use.node.attr("pads") or (), len(use.kernel)
    axes = ((use.size(0, 2 + i), sum(pads[i::rank]), span) for i, span in enumerate(use.spans))
    return any(
        step > 1
        and not dims.at_most(span, padding + 1)
        and (length is None or not dims.at_most(span, length + padding))
        for step, (length, padding, span) in zip(use.per_axis("strides"), axes)
    )


def _may_stretch_in_place(use: Use) -> bool:
    """A scale of 2 or more changes any size, and so does one below 1."""
    scales = 1 if use.node.op == "Upsample" or use.node.opset < 11 else 2
    if use.node.attr("keep_aspect_ratio_policy") not in (None, "stretch"):
        return True
    stated = any(1 < scale < 2 for scale in use.node.attr("scales") or ())
    return stated or (use.size(scales, 0) != 0 and use.may_hold(scales, lambda scale, _: 1 < scale < 2))


def _may_be_a_lone_causal_query(use: Use) -> bool:
    if not use.node.attr("is_causal") or use.has(4) or use.has(6):
        return False
    queries, keys = use.size(0, -2), use.size(1, -2)
    return queries is None or (queries != keys and dims.equal(queries, 1) is not False)


def _hides_keys_in_integers(use: Use) -> bool:
    dtype = use.type(3).dtype
    return dtype is not None and dtypes.is_integer(dtype) and bool(use.node.attr("is_causal") or use.has(6))


def _may_list_no_axes(use: Use) -> bool:
    count = use.size(1, 0)
    return use.has(1) and use.type(1).shape != () and (count is None or not dims.at_most(1, count))


def _may_be_inexact(least: float, _: float) -> bool:
    """Sums of whole numbers, or of halves and the like, are exact."""
    return least * 256 % 1 != 0


def _has_output(use: Use, slot: int) -> bool:
    return any(use.node.outputs[slot : slot + 1])


DISPUTES = (
    Dispute(
        _POOLS,
        "a pool with SAME padding and dilations",
        "Pads as if there were no dilations, and so gives fewer elements",
        lambda use: _is_same_padded(use) and use.spans != list(use.kernel),
        readings.pool,
    ),
    Dispute(
        _POOLS,
        "a pool with SAME padding, dilations, and a stride longer than its kernel",
        "Pads by a negative amount, which cuts the last window short",
        lambda use: _is_same_padded(use) and use.spans != list(use.kernel) and _outruns_kernel(use),
        readings.other_values,
    ),
    Dispute(
        _POOLS,
        "a pool with VALID padding and ceil_mode",
        "Rounds up, where the standard ignores `ceil_mode`",
        lambda use: use.node.attr("auto_pad") == "VALID" and use.node.attr("ceil_mode"),
        readings.pool,
    ),
    Dispute(
        _POOLS,
        "a strided pool whose window does not fit its input",
        "Rounds the size towards 0, not down, and so may give one element for none",
        _may_not_fit,
        readings.pool,
    ),
    Dispute(
        f"{_POOLS} {_CONVS}",
        "SAME padding with a stride longer than the window",
        "Pads by a negative amount, which moves the windows",
        lambda use: _is_same_padded(use) and _skips_elements(use),
        readings.centred_windows,
    ),
    Dispute(
        "com.microsoft.QLinearAveragePool com.microsoft.QLinearConv",
        "SAME padding with a stride longer than a quantized window",
        "Pads by a negative amount, which moves the windows",
        lambda use: _is_same_padded(use) and _skips_elements(use),
    ),
    Dispute(
        "ConvTranspose",
        "a ConvTranspose that is asked for more elements than its windows cover",
        "Ignores SAME padding there, and adds what `output_shape` asks for at the end",
        lambda use: use.node.attr("output_shape") or (_is_same_padded(use) and _skips_elements(use)),
        readings.conv_transpose,
    ),
    Dispute(
        "Resize Upsample",
        "a Resize by a scale that leaves a size as it is",
        "Copies the input",
        _may_stretch_in_place,
        readings.resize,
    ),
    Dispute(
        "TopK",
        "the order of an unsorted TopK",
        "Gives some order of its own",
        lambda use: use.node.attr("sorted") == 0 and use.may_hold(1, lambda _, most: most > 1),
        readings.top_k,
    ),
    Dispute(
        "Range",
        "a Range of floats whose elements are rounded",
        "Adds the step again and again, so that the roundings add up",
        lambda use: not _is_integer(use) and any(use.may_hold(slot, _may_be_inexact) for slot in (0, 2)),
        readings.range_,
    ),
    Dispute(
        "Squeeze",
        "a Squeeze with an empty list of axes",
        "Drops every axis of size 1",
        _may_list_no_axes,
        readings.squeeze,
    ),
    Dispute(
        "Slice",
        "a backward Slice that ends at the greatest integer",
        "Goes on to the first element",
        lambda use: (
            use.may_hold(4, lambda least, _: least < 0)
            and use.may_hold(2, lambda least, most: any(least <= end <= most for end in readings.GREATEST_ENDS))
        ),
        readings.slice_,
    ),
    Dispute(
        "SplitToSequence",
        "a SplitToSequence with keepdims=0 and a scalar split",
        "Drops the axis",
        lambda use: not use.node.attr("keepdims") and use.has(1) and not use.type(1).shape,
        readings.split_to_sequence,
    ),
    Dispute(
        "Clip",
        "an infinity in a Clip that lacks a bound",
        "Clamps it to the greatest finite value; the standard's function body lets it through",
        lambda use: use.node.opset >= 11 and not (use.has(1) and use.has(2)) and not _is_integer(use),
        readings.clip,
    ),
    Dispute(
        "ReduceL1 ReduceProd ReduceSum ReduceSumSquare",
        "a reduction of integers whose result does not fit its type",
        "Saturates, where other integer arithmetic wraps",
        lambda use: _is_integer(use),
        readings.saturating,
    ),
    Dispute(
        "OneHot",
        "a negative index in a OneHot before opset 11",
        "Counts it from the end",
        lambda use: use.node.opset < 11 and use.may_hold(0, lambda least, _: least < 0),
        readings.one_hot,
    ),
    Dispute(
        "Dropout",
        "the mask of a Dropout before opset 12",
        "Gives zeros",
        lambda use: use.node.opset < 12 and _has_output(use, 1),
        readings.dropout,
    ),
    Dispute(
        "Attention",
        "a causal Attention with one query, several keys and no cache",
        "Lets the query see every key",
        _may_be_a_lone_causal_query,
        readings.lone_query,
    ),
    Dispute(
        "Attention",
        "an Attention that hides keys beside a mask of integers",
        "Has no kernel for it, and runs a body that casts `-inf` to the mask's type",
        _hides_keys_in_integers,
    ),
    Dispute(
        "Attention",
        "an Attention whose float mask hides every key of a query with the lowest float",
        "Gives zeros, as for `-inf`, and not a mix of all the values",
        lambda use: use.has(3) and (use.type(3).dtype is None or dtypes.is_float(use.type(3).dtype)),
        readings.lowest_hides,
    ),
    Dispute(
        "Attention",
        "the masked scores that an Attention gives as an output",
        "Gives the lowest float for `-inf`",
        lambda use: _has_output(use, 3) and use.node.attr("qk_matmul_output_mode") == 2,
        readings.finite_scores,
    ),
    Dispute(
        "Attention", "an Attention with a negative softcap", "Ignores it", lambda use: use.node.attr("softcap") < 0
    ),
    Dispute(
        "com.microsoft.MatMulNBits",
        "a product of packed weights with accuracy_level=4",
        "Rounds each block of activations to int8, if the processor has a kernel for it",
        lambda use: use.node.attr("accuracy_level") == 4,
        readings.int8_activations,
    ),
    Dispute(
        "com.microsoft.MatMulNBits",
        "a product of packed weights with g_idx and packed zero points",
        "Ignores the zero points on the CPU",
        lambda use: use.has(3) and use.has(4) and use.type(3).dtype in (None, dtypes.UINT8),
        readings.without_zero_points,
    ),
    Dispute(
        "LSTM",
        "the clip of an LSTM",
        "Does not clip the cell's state ahead of the last activation",
        lambda use: use.node.attr("clip") is not None,
    ),
    Dispute(
        _RECURRENT,
        "a recurrent layer whose clip is not positive",
        "May ignore it",
        lambda use: use.node.attr("clip") is not None and use.node.attr("clip") <= 0,
    ),
    Dispute("Celu", "a Celu with an alpha of 0", "Gives a Relu, not NaN", lambda use: use.node.attr("alpha") == 0),
    Dispute(
        "ScatterElements ScatterND",
        "a scatter that takes the mean",
        "Overwrites",
        lambda use: use.node.attr("reduction") == "mean",
    ),
)


def _is_integer(use: Use) -> bool:
    dtype = use.type(0).dtype
    return dtype is not None and dtypes.is_integer(dtype)


@cache
def by_kind() -> Mapping[str, Sequence[Dispute]]:
    kinds = {kind for row in DISPUTES for kind in row.kinds.split()}
    return {kind: [row for row in DISPUTES if kind in row.kinds.split()] for kind in kinds}


def disputes(node: Node, types: Mapping[str, Type]) -> tuple[Dispute, ...]:
    """The rows that may apply to the node itself. A node that is `reread` has none left."""
    if node.kind not in by_kind() or READINGS in node.attrs or not is_implemented(node):
        return ()
    use = Use(node, [tensor_type(types[name]) if name else None for name in node.inputs])
    return tuple(row for row in by_kind()[node.kind] if row.applies(use))


def reread(node: Node, rows: Sequence[Dispute]) -> Node:
    """The node, to be run by the second reading of these rows. It is never written to a file."""
    return replace(node, attrs={**node.attrs, READINGS: tuple(rows)}) if rows else node
