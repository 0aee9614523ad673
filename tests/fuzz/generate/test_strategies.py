"""The public strategy, and the interpreter against onnxruntime on what it draws. GRAPHCERT_EXAMPLES lengthens that."""

import os

import numpy as np
import onnx
import pytest
from graphs import run_onnxruntime
from hypothesis import HealthCheck, assume, find, given, settings
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import graphcert
from graphcert.fuzz.case import Case
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.graph.read import read_model
from graphcert.interp.values import Mode, tensors
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer

EXAMPLES = int(os.environ.get("GRAPHCERT_EXAMPLES", "300"))
BENCH = Bench()


@settings(suppress_health_check=[HealthCheck.too_slow])
@given(graphcert.fuzz.models())
def test_models_are_valid(model):
    onnx.checker.check_model(model, full_check=True)


@settings(max_examples=30, suppress_health_check=[HealthCheck.too_slow])
@given(graphcert.fuzz.models(opsets=[13], floats=["float16"], max_nodes=1))
def test_the_options_are_heeded(model):
    assert model.opset_import[0].version == 13
    assert model.graph.input[0].type.tensor_type.elem_type != onnx.TensorProto.DOUBLE if model.graph.input else True


@pytest.mark.parametrize("options", [{"opsets": [7]}, {"opsets": []}, {"floats": ["int32"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(graphcert.GraphcertError, match="must be"):
        graphcert.fuzz.models(**options)


def test_hypothesis_alone_shrinks_a_model():
    found = find(
        graphcert.fuzz.models(),
        lambda model: any(node.op_type == "Transpose" for node in model.graph.node),
        settings=settings(derandomize=True, database=None),
    )
    assert len(found.graph.node) <= 3


@settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
@given(graphcert.fuzz.models(floats=["float32"]))
def test_the_interpreter_agrees_with_onnxruntime(model):
    graph = read_model(model).graph
    trial, strict = Probe(BENCH, graph, Case(b"")).first or (None, None)
    assume(trial and not second_reading(graph, Analyzer()).forms)
    values = [x for name in graph.producers for x in tensors(strict[name])]
    # onnxruntime computes fp16 as float32, and the standard is silent on NaN, and on a Loop of no trips.
    assume(all(x.array.size and x.dtype.name not in ("float16", "bfloat16") for x in values))
    assume(all(np.abs(x.array.astype(float)).max() < 1e6 for x in values))
    try:
        theirs = run_onnxruntime(model, dict(trial.inputs))
    except (errors.NotImplemented, errors.Fail, errors.RuntimeException, errors.InvalidArgument):
        assume(False)
    exact = BENCH.evaluator.evaluate(graph, trial, Mode.EXACT)
    for ours, truth, want in zip(strict.outputs, exact.outputs, theirs, strict=True):
        got = ours.declared()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if got.shape == truth.array.shape and np.allclose(got, truth.array, 1e-5, 1e-6):  # Else rounding decides.
            np.testing.assert_allclose(got, want, rtol=2e-3, atol=2e-3 * max(1, np.abs(want.astype(float)).max()))
