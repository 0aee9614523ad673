"""Small models with weights, and what a test asks of their conversion to fp16."""

import numpy as np
import onnx
from graphs import proto, run_onnxruntime

import graphcert


def weight(*shape, seed=0):
    """Random, and scaled so that a product with it keeps the size of its operand."""
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def normal(*shape, seed=1):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def with_weights(text, opset=18, **weights):
    model = proto(text, opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def stored(model):
    """The element types of its large weights."""
    return sorted(str(onnx.numpy_helper.to_array(x).dtype) for x in model.graph.initializer if np.prod(x.dims) > 4096)


def assert_close(result, model, feeds, tolerance=0.02):
    """In onnxruntime, which must load it, and in strict arithmetic."""
    types = {
        port.name: onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type) for port in result.graph.input
    }
    narrow = {name: x.astype(types[name]) for name, x in feeds.items()}
    for outputs in (run_onnxruntime(result, narrow), graphcert.Session(result).run(None, narrow)):
        for got, want in zip(outputs, run_onnxruntime(model, feeds), strict=True):
            assert got.shape == want.shape and np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def converted(model, *unseen, **options):
    """A repair that is accepted, and right on the `unseen` inputs too."""
    fixed = graphcert.fix_fp16(model, **options)
    assert fixed.report.exit_code == 0, fixed.report.repair
    for feeds in unseen:
        assert_close(fixed.model, model, feeds)
    return fixed
