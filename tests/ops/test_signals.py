"""Fourier transforms, windows, the determinant and BitCast, where ONNX's node tests stop."""

import numpy as np
import onnx
import pytest
from graphs import proto
from single_ops import assert_like_onnxruntime, floats, ours

import graphcert
from graphcert.graph.errors import RunError, UnsupportedError
from graphcert.interp.values import Mode


def as_complex(x):
    return x[..., 0].astype(float) + 1j * x[..., 1].astype(float)


@pytest.mark.parametrize("n", [1, 2, 10, 64, 65, 67, 134, 400, 67 * 71, 1 << 16])
@pytest.mark.parametrize("inverse", [0, 1])
def test_every_way_to_split_a_length_is_exact(n, inverse):
    x = floats(2, n, 2)
    (y,) = ours(f"DFT<inverse={inverse}>(x)", 20, mode=Mode.EXACT, x=x)
    np.testing.assert_allclose(as_complex(y), (np.fft.ifft if inverse else np.fft.fft)(as_complex(x)), atol=1e-10)


@pytest.mark.parametrize("length", [3, 6, 7, 12])
@pytest.mark.parametrize(("attrs", "parts"), [("inverse=0", 1), ("inverse=1", 2), ("onesided=1", 1), ("axis=-2", 2)])
def test_a_signal_is_cut_or_filled(length, attrs, parts):
    assert_like_onnxruntime(f"DFT<{attrs}>(x, n)", 17, x=floats(2, 6, 5, parts), n=np.array(length), atol=1e-4)


@pytest.mark.parametrize("length", [1, 3, 8, 9, 14])
def test_a_real_signal_from_half_of_its_spectrum(length):
    x = floats(5, 3, 2)
    (y,) = ours("DFT<inverse=1, onesided=1>(x, n, axis)", 20, x=x, n=np.array(length), axis=np.array(0))
    np.testing.assert_allclose(y[..., 0], np.fft.irfft(as_complex(x), length, 0), atol=1e-6)


@pytest.mark.parametrize("operands", ["x, step, w", 'x, step, "", n', "x, step, w, n"])
@pytest.mark.parametrize(("shape", "onesided"), [((2, 50, 1), 1), ((2, 50, 1), 0), ((1, 50, 2), 0), ((2, 50), 1)])
def test_short_time_transforms(operands, shape, onesided):
    feeds = {"x": floats(*shape), "step": np.array(7), "w": floats(12), "n": np.array(12)}
    assert_like_onnxruntime(f"STFT<onesided={onesided}>({operands})", atol=1e-4, **feeds)


@pytest.mark.parametrize("name", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("attrs", ["periodic=0", "periodic=1", "output_datatype=11"])
@pytest.mark.parametrize("size", [1, 2, 7, 400])
def test_windows(name, attrs, size):
    assert_like_onnxruntime(f"{name}<{attrs}>(n)", n=np.array(size))


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(80, 400, 16000, 0, 8000), (40, 512, 22050, 20, 7600), (5, 15, 8000, 500, 3000), (128, 64, 16000, 0, 4000)],
)
def test_mel_weights(bands, length, rate, low, high):
    feeds = dict(zip("abcde", [*map(np.array, (bands, length, rate)), np.array(low, "f"), np.array(high, "f")]))
    assert_like_onnxruntime("MelWeightMatrix(a, b, c, d, e)", **feeds)


@pytest.mark.parametrize(
    "x",
    [floats(1, 1), floats(2, 3, 5, 5), floats(12, 12), np.eye(4, dtype="f")[[1, 2, 3, 0]], np.ones((3, 3), "f")],
)
def test_determinants(x):
    assert_like_onnxruntime("Det(x)", x=x)


def test_empty_operands():
    assert ours("DFT(x)", x=floats(2, 0, 1))[0].shape == (2, 0, 2)
    assert ours("Det(x)", x=floats(2, 0, 0))[0].tolist() == [1, 1]
    assert ours("Det(x)", x=floats(0, 3, 3))[0].shape == (0,)


@pytest.mark.parametrize("mode", Mode)
def test_bits_are_those_of_the_declared_type(mode):
    (y,) = ours("BitCast<to=5>(x)", 26, mode=mode, x=np.array([1, -0.0], np.float16))
    assert y.tolist() == [0x3C00, -0x8000]


@pytest.mark.parametrize(
    ("node", "x", "error"),
    [
        ("DFT<onesided=1>(x)", floats(1, 4, 2), UnsupportedError),
        ("DFT(x)", floats(1, 4, 3), RunError),
        ("HannWindow(x)", np.array(-1), RunError),
        ("Det(x)", floats(2, 3), RunError),
        ("BitCast<to=7>(x)", floats(2), RunError),
        ("BitCast<to=9>(x)", np.array([2], np.uint8), UnsupportedError),
    ],
)
def test_what_has_no_meaning_is_refused(node, x, error):
    with pytest.raises(error):
        ours(node, 26, x=x)


@pytest.mark.parametrize(
    ("x", "node", "other"),
    [("B,N,1", "DFT", "DFT<inverse=1>"), ("B,1,1", "Det", None)],
)
def test_a_scale_may_move_through(x, node, other):
    def model(body):
        return proto(f"(float[{x}] x) => (float[?] y) <float c = {{0.3}}> {{ {body} }}", 20)

    before = model(f"t = {node}(x) y = Mul(t, c)")
    assert graphcert.verify_rewrite(before, model(f"t = Mul(x, c) y = {node}(t)")).verdict == "equivalent"
    assert graphcert.verify_rewrite(before, model(f"y = {other or node}(x)")).verdict == "different"


@pytest.mark.parametrize(
    "body",
    [
        "bits = BitCast<to=6>(x) t = BitCast<to=1>(bits) y = Add(t, x)",
        "w = MelWeightMatrix(two, two, rate, low, high) y = MatMul(x, w)",
    ],
)
def test_fp16_keeps_a_type_that_an_attribute_states(body):
    weights = "int64 two = {2}, int64 rate = {8000}, float low = {0}, float high = {3999}"
    model, feeds = proto(f"(float[B,2] x) => (float[B,2] y) <{weights}> {{ {body} }}", 26), {"x": floats(3, 2)}
    fixed = graphcert.fix_fp16(model, inputs=feeds).model
    onnx.checker.check_model(fixed, full_check=True)
    np.testing.assert_allclose(*(graphcert.Session(m).run(None, feeds) for m in (fixed, model)), atol=0.01)
