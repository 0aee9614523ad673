"""The ops that onnxruntime's optimizer writes, against onnxruntime."""

import itertools

import numpy as np
import pytest
from single_ops import assert_like_onnxruntime, floats, ours

from graphcert.graph.errors import RunError, UnsupportedError

MS = "com.microsoft."


@pytest.mark.parametrize(
    "node", ["Gelu(x)", "BiasGelu(x, b)", "FastGelu(x)", "FastGelu(x, b)", "QuickGelu(x)", "QuickGelu<alpha=0.5>(x)"]
)
def test_activations(node):
    assert_like_onnxruntime(MS + node, x=3 * floats(2, 3, 4), b=floats(4))


@pytest.mark.parametrize(("inner", "shape"), [(1, (2, 1, 4, 5)), (0, (1, 3, 4, 5)), (0, (4, 5)), (1, (2, 3, 4, 5))])
def test_a_biased_softmax_is_what_it_replaces(inner, shape):
    """onnxruntime has no kernel for it on the CPU."""
    x, b = floats(2, 3, 4, 5), floats(*shape) ** 2
    (y,) = ours(f"{MS}BiasSoftmax<axis=2, is_inner_broadcast={inner}>(x, b)", x=x, b=b)
    np.testing.assert_allclose(y, ours("Softmax<axis=2>(x)", 11, x=x + b)[0], rtol=1e-5)


@pytest.mark.parametrize("operands", ["x, w", "x, w, b, z", 'x, w, "", z'])
@pytest.mark.parametrize(
    "activation",
    [
        "",
        *(f', activation="{name}"' for name in ("Relu", "Tanh", "Sigmoid")),
        ', activation="LeakyRelu", activation_params=[0.2]',
        ', activation="Clip", activation_params=[-0.5, 2.0]',
        ', activation="HardSigmoid", activation_params=[0.3, 0.4]',
    ],
)
def test_convolutions(operands, activation):
    feeds = {"x": floats(2, 4, 5, 6), "w": floats(6, 2, 3, 2), "b": floats(6), "z": floats(2, 6, 3, 4)}
    attrs = f"group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 0]{activation}"
    assert_like_onnxruntime(f"{MS}FusedConv<{attrs}>({operands})", **feeds)


@pytest.mark.parametrize(
    "activation",
    [
        *(f'"{name}"' for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *(f'"{name}", activation_alpha=0.3' for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        '"HardSigmoid", activation_alpha=0.3, activation_beta=0.4',
        '"Selu", activation_alpha=0.3, activation_gamma=1.5',
    ],
)
def test_gemms(activation):
    node = f"{MS}FusedGemm<alpha=0.5, beta=2.0, transA=1, transB=1, activation={activation}>(a, b, c)"
    assert_like_onnxruntime(node, a=floats(3, 4), b=floats(5, 3), c=floats(5))


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_transposed_products(flags):
    attrs = ", ".join(f"trans{name}={flag}" for name, flag in zip(("A", "B", "BatchA", "BatchB"), flags))
    a = floats(3, 3, 3, 3)
    assert_like_onnxruntime(f"{MS}FusedMatMul<alpha=0.3, {attrs}>(a, b)", a=a, b=np.sin(5 * a))


@pytest.mark.parametrize(("a", "b"), [((3,), (2, 4, 3)), ((2, 1, 3, 4), (5, 6, 3))])
def test_products_of_vectors_and_of_batches_that_broadcast(a, b):
    assert_like_onnxruntime(f"{MS}FusedMatMul<transA=1, transB=1>(a, b)", a=floats(*a), b=floats(*b))


@pytest.mark.parametrize("columns", [(), (1,), (4,)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "node",
    [
        "MatMulIntegerToFloat(q, w, qs, ws)",
        "MatMulIntegerToFloat(q, w, qs, ws, qz, wz, b)",
        "DynamicQuantizeMatMul(x, w, ws)",
        "DynamicQuantizeMatMul(x, w, ws, wz, b)",
    ],
)
def test_quantized_products(node, dtype, columns):
    rng = np.random.default_rng(0)
    # With larger weights onnxruntime's sums of pairs saturate on some processors.
    w, wz = (np.asarray(rng.integers(-60 * (dtype == np.int8), 60, shape), dtype) for shape in ((5, 4), columns))
    left = {"x": floats(2, 3, 5), "q": rng.integers(0, 256, (2, 3, 5), np.uint8), "qz": np.array(99, np.uint8)}
    scales = {"qs": np.array(0.02, "f"), "ws": np.asarray(rng.uniform(0.01, 0.1, columns), "f")}
    assert_like_onnxruntime(MS + node, w=w, wz=wz, b=floats(4), **left, **scales)


@pytest.mark.parametrize(
    ("outputs", "node"),
    [
        ("y, mean, inverse", "LayerNormalization<axis=1, epsilon=0.1>(x, skip, skip)"),
        ("y", "LayerNormalization(x, g)"),
        ("y, inverse", "SimplifiedLayerNormalization<axis=1, epsilon=0.1>(x, skip)"),
        ("y", "SimplifiedLayerNormalization(x, g)"),
        ("y", MS + "SkipLayerNormalization(x, skip, g)"),
        ("y, mean, inverse, sum", MS + "SkipLayerNormalization<epsilon=0.1>(x, x, g, beta, b)"),
        ("y", MS + "SkipSimplifiedLayerNormalization(x, skip, g)"),
        ("y, mean, inverse, sum", MS + "SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, g, b)"),
    ],
)
@pytest.mark.parametrize("size", [1, 1e-5], ids=["ordinary", "so small that the default epsilon shows"])
def test_norms(outputs, node, size):
    feeds = {"x": size * floats(2, 3, 4), "skip": size * floats(3, 4), "g": floats(4)}
    assert_like_onnxruntime(node, 14, outputs, beta=floats(4) ** 2, b=floats(4) ** 3, **feeds)


@pytest.mark.parametrize(
    ("node", "named"),
    [
        ("Gelu<approximate=1>(x)", "approximate"),
        ("Gelu(n)", "int64"),
        ("BiasGelu(x, h)", "float16 and float32"),
        ('BiasGelu(x, "")', "left out"),
        ("Gelu(x, x)", "Gelu"),
        ('FusedGemm<activation="ScaledTanh">(x, x)', "ScaledTanh"),
        ('FusedGemm<activation="LeakyRelu">(x, x)', "activation_alpha"),
        ('FusedGemm<activation="Relu", activation_beta=1.0>(x, x)', "activation_beta"),
        ('FusedConv<activation="Clip">(x, x)', "activation_params"),
        ("MatMulIntegerToFloat(q, q, x, x)", "a_scale"),
        ("DynamicQuantizeMatMul(x, q, x)", "b_scale"),
        ("FusedMatMul<transA=1>(x, v)", "transA"),
        ("NhwcFusedConv(x, x)", "NhwcFusedConv"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(node, named):
    feeds = {"x": floats(2, 2), "h": floats(2).astype(np.float16), "n": np.arange(2), "q": np.eye(2, dtype=np.uint8)}
    with pytest.raises(UnsupportedError, match=named):
        ours(MS + node, v=floats(2), **feeds)


@pytest.mark.parametrize("node", ["BiasGelu(x, one)", "FastGelu(x, x)", "SkipLayerNormalization(x, x, one)"])
def test_a_bias_does_not_broadcast(node):
    with pytest.raises(RunError):
        ours(MS + node, x=floats(2, 3), one=floats(1))
