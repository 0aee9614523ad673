"""Each rule's example is its first test."""

import numpy as np
import onnx
import pytest
from graphs import fired, optimized, proto, run_onnxruntime

import graphcert

RULES = {rule.name: rule for found in graphcert.list_passes() for rule in found.rules}


def feeds_for(model):
    rng, sizes = np.random.default_rng(0), {}

    def array(tensor):
        shape = [d.dim_value or sizes.setdefault(d.dim_param, 3 + len(sizes)) for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return np.asarray(rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape), dtype)

    return {port.name: array(port.type.tensor_type) for port in model.graph.input}


@pytest.mark.parametrize("name", RULES)
def test_the_rule_fires_on_its_example_and_onnxruntime_agrees(name):
    rule = RULES[name]
    result = optimized(rule.example, rule.opset, passes=[name])
    assert fired(result) == {name}
    before = proto(rule.example, rule.opset)
    feeds = feeds_for(before)
    for got, want in zip(run_onnxruntime(result.model, feeds), run_onnxruntime(before, feeds), strict=True):
        tolerance = 1e-2 if want.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
