"""The ops whose definition is the function body that the standard gives them."""

from graphcert.ops.bodies import define_by_body
from graphcert.ops.tensor import Tensor
from graphcert.ops.tracing import require, same_shape


def _is_depthwise(x: Tensor, weight: Tensor, *others: Tensor | None) -> None:
    require(x.rank == weight.rank == 3, "expected channels of signals, not the shapes {} and {}", x.shape, weight.shape)
    same_shape(weight.shape[:2], (x.shape[1], 1))


define_by_body("CausalConvWithState", _is_depthwise)

for _kind in (
    "GroupedMatMul",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "SoftmaxCrossEntropyLoss",
    "Unpack",
    "ai.onnx.preview.FlexAttention",
):
    define_by_body(_kind)
