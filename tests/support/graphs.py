"""Graphs from ONNX text, and ways to run them."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import graphcert
from graphcert.graph.formats import parse_text
from graphcert.graph.read import read_model
from graphcert.graph.runtimes import is_onnxruntime_op
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, from_arrays

onnxruntime.set_default_logger_severity(4)


def proto(text, opset=18):
    """A model from a graph's text, without its header or name."""
    return parse_text(f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1]> g {text}')


def graph(text, opset=18):
    return read_model(proto(text, opset)).graph


def run(subject, feeds, mode=Mode.STRICT, **settings):
    """The outputs in the interpreter: of their declared types in strict mode, and as computed in the others."""

    def plain(value):
        if isinstance(value, tuple):
            return list(map(plain, value))
        return value.declared() if mode is Mode.STRICT else value.array

    inputs = {name: from_arrays(value) for name, value in feeds.items()}
    return list(map(plain, Interpreter(mode).run(subject, inputs, Run(**settings))))


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_onnxruntime(model, feeds):
    return onnxruntime_session(model).run(None, feeds)


def behind_a_product(model, name="x"):
    """The model with an input first multiplied by a matrix, which gives `fp16 --fix` something to convert."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    port = next(port for port in model.graph.input if port.name == name)
    size = port.type.tensor_type.shape.dim[-1].dim_value
    model.graph.initializer.append(onnx.numpy_helper.from_array(0.75 * np.eye(size, dtype=np.float32), "matrix"))
    for node in model.graph.node:
        node.input[:] = ["product" if operand == name else operand for operand in node.input]
    model.graph.node.insert(0, onnx.helper.make_node("MatMul", [name, "matrix"], ["product"]))
    return model


def ops(model):
    """The op types of a model's main graph, in order."""
    return [node.op_type for node in model.graph.node]


def optimized(text, opset=18, **options):
    """The result of `optimize`, which must be valid ONNX, and must have had nothing rolled back or declined."""
    result = graphcert.optimize(proto(text, opset), **options)
    assert (result.certificate.rejected, result.certificate.declined) == ((), ())
    if not any(is_onnxruntime_op(op, opset) for op in ops(result.model)):  # onnx's checker does not know those.
        onnx.checker.check_model(result.model)
    return result


def fired(result):
    return {rewrites.rule for rewrites in result.certificate.rewrites}


def constant(model, name):
    return next(onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == name)
