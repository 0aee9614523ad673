"""ONNX's own node tests, from the installed package. They are generated once, which takes a while."""

import warnings

import onnx
from onnx.backend.test.loader import load_model_tests

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in load_model_tests(kind="node")}


def plain(value):
    """A case's inputs or outputs with arrays for its protos."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
