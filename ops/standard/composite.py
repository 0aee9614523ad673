"""The ops whose definition is the function body that the standard gives them."""

from graphcert.ops.bodies import define_by_body

for _kind in (
    "CausalConvWithState",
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
