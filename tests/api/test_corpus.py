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
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.model.graph.input, result.model.graph.output) == (source.graph.input, source.graph.output)
    assert result.model.opset_import == source.opset_import
    assert_agrees(name, lambda feeds: run_onnxruntime(result.model, feeds))
    again = graphcert.optimize(result.model).certificate
    assert (again.rewrites, again.sha256_after) == ((), found.sha256_after)
    if "_kv_" in name:
        assert any(sizes["past"] == 0 and sizes["total"] == sizes["seq"] for sizes in found.whole_graph.sizes)
