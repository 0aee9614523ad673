"""Every definition against ONNX's own node tests, from the installed package."""

import re
import warnings

import numpy as np
import onnx
import pytest
from graphs import run
from onnx.backend.test.loader import load_model_tests

from graphcert.graph import dims, dtypes
from graphcert.graph.errors import UnsupportedError
from graphcert.graph.ir import Weight
from graphcert.graph.read import read_model
from graphcert.graph.types import SequenceType, TensorType
from graphcert.interp.values import Mode
from graphcert.ops import registry
from graphcert.ops.analysis import Analyzer


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def in_scope(case):
    """Cases whose ops all have definitions, on numbers. Optionals, strings and complex numbers are refused."""
    ports = [*case.model.graph.input, *case.model.graph.output]
    if any(port.type.HasField("optional_type") for port in ports):
        return False
    nodes = list(read_model(case.model).graph.all_nodes())
    known = all(n.kind in registry.definitions() or n.kind in registry.CONTROL_FLOW for n in nodes)
    return known and not {port.type.tensor_type.elem_type for port in ports} & {8, 14, 15}


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in load_model_tests(kind="node") if in_scope(case)}


EXPECTED_FAILURES = {
    r"test_dft_inverse(_opset19)?": (AssertionError, "the case expects a float32 FFT's error of 2e-7 where 0 is exact"),
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        AssertionError,
        "the expansion's ReduceSum rounds 1 + tiny to 1 before its Log sees it",
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        AssertionError,
        "the case counts what ceil_mode reaches past the padding, which onnxruntime does not count either",
    ),
    r"test_cast_e8m0_.*_to_FLOAT8E8M0": (UnsupportedError, "casts to float8e8m0 are refused"),
    r"test_training_dropout(_default)?(_mask)?": (UnsupportedError, "Dropout that really drops is refused"),
}


def marked(name):
    found = (entry for pattern, entry in EXPECTED_FAILURES.items() if re.fullmatch(pattern, name))
    return pytest.param(name, marks=[pytest.mark.xfail(raises=error, reason=why, strict=True) for error, why in found])


def defined_part(name, source, result):
    """ONNX leaves a float's cast to an integer undefined out of range, but its cases for narrow integers go there."""
    if not re.match(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]", name):
        return result
    low, high = dtypes.integer_range(result[0].dtype)
    return [result[0][(low <= plain(source[0])) & (plain(source[0]) <= high)]]


def assert_close(got, want, case):
    if isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_close(*pair, case)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if not dtypes.is_float(want.dtype):
        np.testing.assert_array_equal(got, want)
        return
    # The expected halves were rounded at every step, and ours once.
    rtol = max(case.rtol, 2.0 ** (1 - dtypes.float_format(want.dtype)[0])) if want.itemsize == 2 else case.rtol
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=rtol, atol=case.atol)


@pytest.mark.parametrize("name", [marked(name) for name in CASES])
def test_outputs(name):
    case = CASES[name]
    graph = read_model(case.model).graph
    draws = any(not registry.is_pure(node) for node in graph.nodes)
    for inputs, outputs in case.data_sets:
        feeds = {port.name: plain(value) for port, value in zip(graph.inputs, inputs)}
        got, want = run(graph, feeds), plain(list(outputs))
        if draws:  # ONNX leaves the random stream open.
            assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
        else:
            assert_close(defined_part(name, inputs, got), defined_part(name, inputs, want), case)
        assert len(run(graph, feeds, Mode.JITTER)) == len(want)


@pytest.mark.parametrize("name", CASES)
def test_symbolic_shapes_agree_with_the_outputs(name):
    """Each dim of the data is made a symbol. What analysis then says must hold at the case's sizes."""
    case = CASES[name]
    graph = read_model(case.model).graph
    inputs, outputs = (plain(list(side)) for side in case.data_sets[0])
    sizes = {}

    def typed(name, array):
        if isinstance(array, list):
            return SequenceType(tuple(typed(f"{name}.{i}", item) for i, item in enumerate(array)))
        if array.ndim <= 1 and array.size <= 8:
            return Weight(array).type
        sizes.update({f"{name}{axis}": size for axis, size in enumerate(array.shape)})
        return TensorType(array.dtype, tuple(dims.symbol(f"{name}{axis}") for axis in range(array.ndim)))

    facts = Analyzer().analyze(graph, {port.name: typed(port.name, x) for port, x in zip(graph.inputs, inputs)})
    assert facts.failure is None
    assert all(dims.substitute(requirement.holds, sizes) != 0 for requirement in facts.requirements)
    for port, want in zip(graph.outputs, outputs):
        found = facts.types[port.name]
        if isinstance(found, TensorType) and found.dtype is not None:
            assert found.dtype == want.dtype
        if isinstance(found, TensorType) and found.shape is not None:
            assert len(found.shape) == want.ndim
            for dim, size in zip(found.shape, want.shape):
                low, high = dims.bounds(dims.substitute(dim, sizes))
                assert low <= size <= high


def test_every_op_with_a_node_test_is_covered():
    tested = {node.kind for case in CASES.values() for node in read_model(case.model).graph.all_nodes()}
    without_cases = {
        "ConcatFromSequence",
        "Multinomial",
        "SequenceErase",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
    }
    assert set(registry.definitions()) - tested <= without_cases
