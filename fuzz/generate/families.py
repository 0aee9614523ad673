"""Families of ops that take the same operands. A pass is likely to treat the members of one alike."""

PLAIN = ("Identity", "Neg", "Abs", "Sign", "Not")
"""What may stand for any op of one operand that does not matter."""

RELATED = (
    ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Sum", "Mean"),
    ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"),
    tuple(f"Reduce{name}" for name in "Max Min Mean Prod Sum L1 L2 SumSquare LogSum LogSumExp".split()),
    ("MaxPool", "AveragePool", "LpPool"),
    ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"),
    ("Softmax", "LogSoftmax", "Hardmax"),
    ("Conv", "ConvTranspose"),
)
"""The first of each may stand for them all in a reduced graph."""

FAMILIES = (
    *RELATED,
    "Relu Abs Neg Floor Ceil Round Sign Sigmoid Tanh Exp Erf Sqrt Reciprocal LeakyRelu Identity Log".split(),
    "Relu Clip Elu HardSigmoid HardSwish Softplus Gelu".split(),
    ("And", "Or", "Xor"),
    ("ArgMax", "ArgMin"),
)

WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
"""Passes fold factors into the weights of these."""

FITTED = frozenset("Tanh Erf Sigmoid GRU LSTM RNN BlackmanWindow HammingWindow HannWindow".split())
"""Runtimes compute these with an error that is a share of 1, however small the result is."""

WITH_SINGLES = frozenset({"Attention", "Gelu", "GroupNormalization", "HardSwish", "MeanVarianceNormalization"})
"""The standard spells these out with float32 constants or sums, also for float64."""
