"""The table of undefined results: values on which the standard gives an op no result, and runtimes give their own.

Unlike a disputed form (`disputes.py`), such a use has no second reading. It lies outside the domain: it is never
folded, nothing is proved of it, and a trial that depends on it does not count. A row is asked about one run of a node.

`is_tolerated` is the converse: operands that the standard forbids, and that onnxruntime accepts all the same.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array
from graphcert.graph.ir import Node
from graphcert.graph.types import SequenceType, Type

_WHOLE_FLOAT32, _WHOLE_FLOAT64 = 2.0**24, 2.0**53
_QLINEAR = "com.microsoft.QGemm " + " ".join(
    f"com.microsoft.QLinear{name}"
    for name in "Add AveragePool Concat Conv GlobalAveragePool LeakyRelu Mul ReduceMean Sigmoid Softmax Where".split()
)


@dataclass(frozen=True)
class NodeRun:
    """A node with the tensors that it took and gave, in their declared types and without those left out."""

    node: Node
    operands: Sequence[Array]
    results: Sequence[Array]

    @property
    def floats(self) -> list[Array]:
        return [x.astype(FLOAT64) for x in self.operands if dtypes.is_float(x.dtype)]

    @property
    def gives_integers(self) -> bool:
        return dtypes.is_integer(self.results[0].dtype)

    def fits(self, exact: Array, most: float = np.inf) -> bool:
        """Whether the type of the first result holds these reals once they are truncated, and none is past `most`."""
        low, high = dtypes.integer_range(self.results[0].dtype)
        return bool((((exact > low - 1.0) | (exact == low)) & (exact < high + 1.0) & (np.abs(exact) <= most)).all())


@dataclass(frozen=True)
class Undefined:
    kinds: str
    what: str
    holds: Callable[[NodeRun], object]


def _has_nan(call: NodeRun) -> bool:
    return any(np.isnan(x).any() for x in call.floats)


def _is_not_finite(call: NodeRun) -> bool:
    return not all(np.isfinite(x).all() for x in call.floats)


def _has_odd_edges(call: NodeRun) -> bool:
    lower, upper = call.floats
    return not ((lower >= 0) & (lower <= upper)).all()


def _casts_out_of_range(call: NodeRun) -> bool:
    x = call.operands[0]
    return call.gives_integers and dtypes.is_float(x.dtype) and not call.fits(x.astype(FLOAT64))


def _raises_out_of_range(call: NodeRun) -> bool:
    base, exponent = (x.astype(FLOAT64) for x in call.operands)
    return call.gives_integers and not call.fits(base**exponent, _WHOLE_FLOAT64)


def _has_long_integers(call: NodeRun) -> bool:
    tensors = (*call.operands, call.results[0])
    return call.gives_integers and any((np.abs(x.astype(FLOAT64)) >= _WHOLE_FLOAT64).any() for x in tensors)


def _has_long_norm(call: NodeRun) -> bool:
    return call.gives_integers and not call.fits(np.asarray(np.linalg.norm(call.operands[0].astype(FLOAT64))))


def _shrinks_out_of_range(call: NodeRun) -> bool:
    x = call.operands[0].astype(FLOAT64)
    return call.gives_integers and not call.fits(x - np.sign(x) * call.node.attr("bias"), _WHOLE_FLOAT32)


def _may_lack_a_logarithm(call: NodeRun) -> bool:
    x = call.operands[0]
    return call.gives_integers and (not x.size or bool((x <= 0).any()))


def _attends_oddly(call: NodeRun) -> bool:
    floats, lengths = call.floats, call.operands[-1] if any(call.node.inputs[6:]) else np.zeros(0)
    finite = all(np.isfinite(x).all() for x in floats[:3]) and all((x < np.inf).all() for x in floats[3:])
    return not finite or bool(((lengths < 0) | (lengths > call.operands[1].shape[-2])).any())


def _pads_under_a_window(call: NodeRun) -> bool:
    """Such a query gets zeros from one of onnxruntime's kernels, and a mix of values from the other."""
    last = next(x for x in call.operands if x.dtype == np.int32)
    return call.node.attrs.get("local_window_size", -1) >= 0 and bool((last + 1 < call.operands[0].shape[1]).any())


def _has_negative_ids(call: NodeRun) -> bool:
    slots = [slot for slot, name in enumerate(call.node.inputs) if name]
    return any((x < 0).any() for slot, x in zip(slots, call.operands) if slot in (0, 1, 8))


def _has_ties(call: NodeRun) -> bool:
    scores = np.sort(call.operands[1], axis=-1)
    return bool((scores[..., 1:] == scores[..., :-1]).any())


def _is_from_nothing(call: NodeRun) -> bool:
    return not all(x.size for x in call.operands) and any(y.size for y in call.results)


UNDEFINED = (
    Undefined("Cast CastLike", "a float is cast out of range", _casts_out_of_range),
    Undefined("Pow", "a power of integers is out of range, or past 2^53", _raises_out_of_range),
    Undefined("ReduceL2", "a norm of integers is out of range", _has_long_norm),
    Undefined(
        "Einsum ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceProd ReduceSum ReduceSumSquare",
        "integers past 2^53 reach an op that may work in float64",
        _has_long_integers,
    ),
    Undefined("ReduceLogSum", "the logarithm of a sum of integers may have no value", _may_lack_a_logarithm),
    Undefined("ReduceLogSumExp", "exponentials are held as integers", lambda call: call.gives_integers),
    Undefined(
        "ArgMax ArgMin GlobalMaxPool Hardmax LogSoftmax MaxPool NonMaxSuppression ReduceMax ReduceMin Sign"
        " SoftmaxCrossEntropyLoss TopK Unique ai.onnx.ml.Normalizer",
        "a NaN is put in order",
        _has_nan,
    ),
    Undefined(
        "ScatterElements ScatterND",
        "a scatter takes the least or greatest of a NaN",
        lambda call: call.node.attr("reduction") in ("min", "max") and _has_nan(call),
    ),
    Undefined(
        "GlobalMaxPool MaxPool",
        "a pool's window holds nothing above -inf",
        lambda call: np.isneginf(call.results[0].astype(FLOAT64)).any(),
    ),
    Undefined(
        "DFT DeformConv DynamicQuantizeLinear GRU GridSample LRN LSTM MaxRoiPool RNN Resize RoiAlign STFT"
        " com.microsoft.DynamicQuantizeLSTM com.microsoft.DynamicQuantizeMatMul com.microsoft.MoE"
        " ai.onnx.ml.LinearClassifier ai.onnx.ml.SVMClassifier ai.onnx.ml.SVMRegressor",
        "an infinity or a NaN reaches an op whose steps the standard does not fix",
        _is_not_finite,
    ),
    Undefined(
        "Einsum",
        "an infinity or a NaN meets an empty sum, or products whose order is open",
        lambda call: (len(call.operands) > 2 or _is_from_nothing(call)) and _is_not_finite(call),
    ),
    Undefined(
        "BatchNormalization GRU LSTM ConvInteger MatMulInteger QLinearConv QLinearMatMul RNN ReduceMean"
        " NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
        " com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat"
        f" com.microsoft.QAttention com.microsoft.DynamicQuantizeLSTM {_QLINEAR}",
        "a mean, a last state or a quantized product is taken of no elements",
        _is_from_nothing,
    ),
    Undefined(
        "MeanVarianceNormalization",
        "elements without a variance are normalized",
        lambda call: call.floats[0].size and (call.floats[0].var(tuple(call.node.attr("axes")) or None) == 0).any(),
    ),
    Undefined(
        "ai.onnx.ml.Normalizer",
        "a norm of integers may be out of range",
        lambda call: not call.floats and np.square(call.operands[0].astype(FLOAT64)).sum() >= 2**31,
    ),
    Undefined(
        "Shrink",
        "a Shrink of integers gives one that is out of range, or past 2^24",
        _shrinks_out_of_range,
    ),
    Undefined(
        "QuantizeLinear com.microsoft.QuantizeLinear",
        "a NaN is quantized",
        lambda call: _has_nan(call) or any((scale == 0).any() or np.isinf(scale).any() for scale in call.floats[-1:]),
    ),
    Undefined(
        "QLinearConv QLinearMatMul",
        "a product is quantized with a scale of 0, or has one that is not finite",
        lambda call: _is_not_finite(call) or (call.floats[-1] == 0).any(),
    ),
    Undefined(
        _QLINEAR,
        "a scale of 8-bit integers is not a positive number",
        lambda call: _is_not_finite(call) or any((scale <= 0).any() for scale in call.floats),
    ),
    Undefined(
        "DequantizeLinear com.microsoft.DequantizeLinear",
        "32-bit integers have a zero point",
        lambda call: any(zero.dtype.itemsize == 4 and zero.any() for zero in call.operands[2:]),
    ),
    Undefined(
        "AveragePool LpPool MaxPool",
        "a pool slides along an empty axis",
        lambda call: 0 in call.operands[0].shape[2:],
    ),
    Undefined("LRN", "an LRN may divide by 0", lambda call: call.node.attr("bias") <= 0 or call.node.attr("alpha") < 0),
    Undefined(
        "Clip", "a Clip has a NaN as a bound", lambda call: any(np.isnan(bound).any() for bound in call.floats[1:])
    ),
    Undefined(
        "AffineGrid",
        "corners are aligned on an axis of one element",
        lambda call: call.node.attr("align_corners") and 1 in call.operands[1][2:],
    ),
    Undefined("Attention", "an Attention has an infinity or a NaN, or a length outside its keys", _attends_oddly),
    Undefined("Attention", "the root of a negative scale is taken", lambda call: (call.node.attr("scale") or 0) < 0),
    Undefined("com.microsoft.GroupQueryAttention", "a step of a decoder has an infinity or a NaN", _is_not_finite),
    Undefined("com.microsoft.GroupQueryAttention", "a query in the padding has a local window", _pads_under_a_window),
    Undefined("com.microsoft.EmbedLayerNormalization", "a fused embedding gets a negative id", _has_negative_ids),
    Undefined("MelWeightMatrix", "the edges of the bands are negative or out of order", _has_odd_edges),
    Undefined("NonMaxSuppression", "boxes with one score are put in order", _has_ties),
    Undefined(
        "StringSplit",
        "a StringSplit stops early in a string that ends in a space",
        lambda call: call.node.attr("maxsplit") is not None and any(s[-1:] == " " for s in call.operands[0].flat),
    ),
)

TOLERANT = frozenset(
    """AffineGrid Attention CenterCropPad Compress GatherND GroupNormalization LayerNormalization LinearAttention
    MelWeightMatrix PRelu Range ReverseSequence RotaryEmbedding SequenceInsert com.microsoft.QLinearAveragePool
    com.microsoft.RotaryEmbedding com.microsoft.GroupQueryAttention com.microsoft.SkipLayerNormalization
    com.microsoft.SkipSimplifiedLayerNormalization ai.onnx.ml.Imputer ai.onnx.ml.LinearClassifier
    ai.onnx.ml.LinearRegressor ai.onnx.ml.TreeEnsemble""".split()
)
STRICT_IF_EMPTY = frozenset(
    "Add ArgMax ArgMin Div Equal Expand Gather MatMul Mul Reshape Slice Split Squeeze Sub TopK Where".split()
)
"""Most other kernels return at once from an empty operand, before they have checked the rest."""


@cache
def by_kind() -> Mapping[str, Sequence[Undefined]]:
    kinds = {kind for row in UNDEFINED for kind in row.kinds.split()}
    return {kind: [row for row in UNDEFINED if kind in row.kinds.split()] for kind in kinds}


def why_undefined(call: NodeRun) -> str | None:
    with np.errstate(all="ignore"):
        return next((row.what for row in by_kind().get(call.node.kind, ()) if row.holds(call)), None)


def is_tolerated(node: Node, types: Mapping[str, Type]) -> bool:
    """Whether onnxruntime may run the node though the standard says that it fails."""
    if node.kind in TOLERANT or node.kind in STRICT_IF_EMPTY:
        return node.kind in TOLERANT
    operands = (types[name] for name in node.reads)
    tensors = (x for type_ in operands for x in (type_.items if isinstance(type_, SequenceType) else (type_,)))
    return any(0 in (x.shape or ()) for x in tensors)
