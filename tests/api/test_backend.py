"""`graphcert.backend` under ONNX's standard runner, with the runner's own tolerances."""

import re

import numpy as np
import onnx
import pytest
from graphs import proto
from node_cases import CASES, plain
from onnx.backend.test import BackendTest

import graphcert
from graphcert.graph.errors import InputError, UnsupportedError

# The runner's other suites download models.
RUNNER = BackendTest(graphcert.backend, __name__).test_cases["OnnxBackendNodeModelTest"]()
REFUSED = {
    r"test_adagrad.*": "Adagrad",
    r"test_adam.*": "Adam",
    r"test_(nesterov_)?momentum.*": "Momentum",
    r"test_dequantizepacked_.*": "DequantizePacked",
    r"test_image_decoder_.*": "ImageDecoder",
}
RANDOM = r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?"
LAST_BITS = r"test_attention_4d_causal_fp16(_expanded)?|test_dft_inverse(_opset19)?"
SCALAR_IN_SEQUENCE = "test_loop16_seq_none"
DIFFERENT = {
    RANDOM: "ONNX leaves the random stream open",
    LAST_BITS: "the tolerance is less than the rounding error in the expected values",
    SCALAR_IN_SEQUENCE: "the runner cannot compare a scalar inside a sequence",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "the expansion's ReduceSum rounds 1 + tiny to 1 before its Log sees it"
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the case counts what ceil_mode reaches past the padding, which onnxruntime does not count either"
    ),
}


def named(pattern):
    return [name for name in CASES if re.fullmatch(pattern, name)]


def marked(name):
    error = TypeError if name == SCALAR_IN_SEQUENCE else AssertionError
    reasons = [why for pattern, why in DIFFERENT.items() if re.fullmatch(pattern, name)]
    return pytest.param(name, marks=[pytest.mark.xfail(raises=error, reason=why, strict=True) for why in reasons])


def outcome(name):
    """The case's inputs, our outputs, and the expected ones."""
    inputs, outputs = map(plain, CASES[name].data_sets[0])
    return inputs, graphcert.backend.run_model(CASES[name].model, inputs), outputs


@pytest.mark.parametrize("name", [marked(name) for name in CASES if not re.fullmatch("|".join(REFUSED), name)])
def test_the_runner_passes(name):
    getattr(RUNNER, f"{name}_cpu")()


@pytest.mark.parametrize(("name", "op"), [(name, op) for pattern, op in REFUSED.items() for name in named(pattern)])
def test_the_rest_is_refused_by_name(name, op):
    with pytest.raises(UnsupportedError, match=f"{op} is not implemented"):
        outcome(name)


def test_nearly_all_cases_pass():
    assert len(named("|".join([*REFUSED, *DIFFERENT]))) <= 0.04 * len(CASES)


@pytest.mark.parametrize("name", named(RANDOM))
def test_random_outputs_have_the_right_types(name):
    _, got, want = outcome(name)
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]


@pytest.mark.parametrize("name", named(LAST_BITS))
def test_outputs_past_the_tolerance_are_within_rounding(name):
    _, (got,), (want,) = outcome(name)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=0, atol=np.finfo(want.dtype).eps * np.abs(want).max())


def test_a_sequence_may_hold_a_scalar():
    _, (got,), (want,) = outcome(SCALAR_IN_SEQUENCE)
    assert [x.tolist() for x in got] == [x.tolist() for x in want]


def test_inputs_go_by_name_or_by_position():
    model = proto("(float[2] x, float k) => (float[2] y) <float k = {2}> { y = Mul(x, k) }")
    prepared, x = graphcert.backend.prepare(model), np.float32([1, 2])
    assert prepared.run([x])[0].tolist() == prepared.run(x)["y"].tolist() == [2, 4]
    assert prepared.run([x, np.float32(3)]).y.tolist() == prepared.run({"x": x, "k": np.float32(3)})[0].tolist()
    with pytest.raises(InputError, match="3 inputs were given"):
        prepared.run([x, x, x])


def test_a_node_runs_at_the_opset_given():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert (graphcert.backend.run_node(node, [x])[0] == 0.5).all()
    assert (graphcert.backend.run_node(node, [x], opset_version=11)[0] == 0.25).all()
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert (graphcert.backend.run_node(clip, [x, np.float32(-1)])[0] == -1).all()


def test_only_the_cpu_is_a_device():
    assert graphcert.backend.supports_device("CPU") and not graphcert.backend.supports_device("CUDA:0")
    with pytest.raises(InputError, match="no device 'CUDA'"):
        graphcert.backend.prepare(CASES["test_abs"].model, "CUDA")
