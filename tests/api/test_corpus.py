"""Exports of real architectures, with onnxruntime as the second opinion."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import run_onnxruntime

import graphcert

MODELS = Path(__file__).parents[1] / "corpus" / "models"
INDEX = json.loads((MODELS / "index.json").read_text())


def assert_agrees(name, run):
    source = onnx.load(MODELS / f"{name}.onnx")
    paths = sorted(MODELS.glob(f"{name}.*.npz"))
    assert len(paths) >= 2
    for path in paths:
        feeds = dict(np.load(path))
        for got, want in zip(run(feeds), run_onnxruntime(source, feeds), strict=True):
            limit = (2e-2 if "fp16" in name else 1e-4) * float(np.abs(want).max())
            np.testing.assert_allclose(got, want, rtol=0, atol=limit, strict=True)


def assert_empty_dims_agree(source, result, feeds):
    """Rules assume that a dim is 1 or more where the original cannot run at 0. onnxruntime must think so too."""
    axes = {port.name: [dim.dim_param for dim in port.type.tensor_type.shape.dim] for port in source.graph.input}
    for empty in sorted({dim for found in axes.values() for dim in found} - {""}):
        cut = {name: x[tuple(slice(0 if dim == empty else None) for dim in axes[name])] for name, x in feeds.items()}
        try:
            want = run_onnxruntime(source, cut)
        except Exception:
            continue
        assert [x.shape for x in run_onnxruntime(result, cut)] == [x.shape for x in want]


@pytest.mark.parametrize("name", INDEX)
def test_the_interpreter_agrees(name):
    session = graphcert.Session(MODELS / f"{name}.onnx")
    assert_agrees(name, lambda feeds: session.run(None, feeds))


@pytest.mark.parametrize("name", INDEX)
def test_the_optimized_model_agrees_and_is_final(name):
    source = onnx.load(MODELS / f"{name}.onnx")
    untouched = source.SerializeToString()
    result = graphcert.optimize(source)
    found = result.certificate
    assert source.SerializeToString() == untouched
    assert (found.rejected, found.declined, found.warnings, found.whole_graph.kind) == ((), (), (), "tested")
    assert found.nodes_after <= INDEX[name]["best_peer_nodes"]
    tested = {rewrites.rule for rewrites in found.rewrites if rewrites.evidence != "proved"}
    assert tested <= {"divide_directly", "gather_in_order", "zero_operand"}
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.model.graph.input, result.model.graph.output) == (source.graph.input, source.graph.output)
    assert result.model.opset_import == source.opset_import
    assert_agrees(name, lambda feeds: run_onnxruntime(result.model, feeds))
    if "_lm_" not in name:  # An empty sequence aborts onnxruntime's recurrent kernels.
        assert_empty_dims_agree(source, result.model, dict(np.load(MODELS / f"{name}.a.npz")))
    again = graphcert.optimize(result.model).certificate
    assert (again.rewrites, again.sha256_after) == ((), found.sha256_after)
    if "_kv_" in name:
        assert any(sizes["past"] == 0 and sizes["total"] == sizes["seq"] for sizes in found.whole_graph.sizes)
