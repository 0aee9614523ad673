"""`optimize` with `opset` or `lower`, held to what onnxruntime makes of the original."""

from collections import defaultdict

import numpy as np
import onnx
from graphs import proto, run_onnxruntime

import graphcert


def converted(text, at, sizes=(), **options):
    """The result for a graph at the opset `at`. It must be valid, and run alike at these sizes, by default 3."""
    model, rng, sizes = proto(text, at), np.random.default_rng(0), defaultdict(lambda: 3, sizes)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    result = graphcert.optimize(model, **options)
    assert result.certificate.rejected == ()
    onnx.checker.check_model(result.model, full_check=True)
    feeds = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        feeds[port.name] = np.asarray(
            2 * rng.normal(size=shape), onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    for old, new in zip(run_onnxruntime(model, feeds), run_onnxruntime(result.model, feeds), strict=True):
        tolerance = 1e-2 if old.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(new, old, tolerance, tolerance, strict=True)
    return result


def edits(result):
    """The evidence of each rule that converted or lowered."""
    return {r.rule: r.evidence for r in result.certificate.rewrites if r.pass_name in ("opset", "lower")}
