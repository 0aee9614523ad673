"""What a graph must become, with onnxruntime as the second opinion."""

import numpy as np
import onnx
from graphs import fired, optimized, proto, run_onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import graphcert

_PRIMES = (3, 5, 2, 7, 11)


def all_ops(graph):
    """The op types in order, each followed by those of its subgraphs."""
    found = []
    for node in graph.node:
        found += [node.op_type, *(op for attribute in node.attribute for op in all_ops(attribute.g))]
    return found


def becomes(text, expected, opset=18, *, feeds=(), **options):
    """The optimized model. It has the `expected` ops, agrees with the original, and is not changed by a second run."""
    before, result = proto(text, opset), optimized(text, opset, **options)
    found = " ".join(all_ops(result.model.graph))
    assert found == expected, found
    assert_agree(before, result.model, feeds)
    if fired(result):
        assert not fired(graphcert.optimize(result.model, **options))
    return result.model


def stays(text, opset=18, **options):
    """No rule fires."""
    assert fired(optimized(text, opset, **options)) == set()


def assert_agree(before, after, feeds=(), *, empty=True):
    """On `feeds` if any are given. Otherwise at several sizes, and with each dim at 0 where `before` runs there."""
    for ports in ("input", "output"):
        assert list(getattr(after.graph, ports)) == list(getattr(before.graph, ports))
    ran = 0
    for inputs in feeds or _generated(before, empty):
        try:
            wanted = run_onnxruntime(before, inputs)
        except (Fail, InvalidArgument, RuntimeException):
            continue
        ran += 1
        for got, want in zip(run_onnxruntime(after, inputs), wanted, strict=True):
            tolerance = {np.float16: 1e-2, np.float32: 1e-4}.get(want.dtype.type, 1e-12)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
    assert ran >= max(len(feeds), 1)


def _generated(model, empty):
    rng = np.random.default_rng(0)
    tensors = {port.name: port.type.tensor_type for port in model.graph.input}
    names = list(dict.fromkeys(d.dim_param for tensor in tensors.values() for d in tensor.shape.dim if d.dim_param))
    usual = dict(zip(names, _PRIMES))

    def array(tensor, sizes):
        shape = [sizes.get(d.dim_param, d.dim_value) for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return np.asarray(rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape), dtype)

    for sizes in [usual, dict.fromkeys(names, 1), *({**usual, name: 0} for name in names if empty)]:
        yield {name: array(tensor, sizes) for name, tensor in tensors.items()}
