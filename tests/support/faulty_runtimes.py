"""onnxruntime, wrapped so that it computes chosen nodes wrongly."""

import os
from collections import Counter
from itertools import pairwise

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node

from graphcert.graph import dtypes
from graphcert.graph.read import read_model
from graphcert.ops.analysis import Analyzer

FAULTS = {
    "a scale off by 0.1%": [("Mul", 1.001)],
    "a scale off by 2%": [("Mul", 1.02)],
    "a bias of 0.003": [("Add", 0.003)],
    "a clamp at 0.1": [("Min", 0.1)],
    "a lost sign": [("Abs", None)],
    "rounding to 64ths": [("Mul", 64), ("Floor", None), ("Div", 64)],
}
"""The ops that follow the node's first result, each with its constant."""


def right(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, inputs)


def chains(model, length):
    """The runs of so many nodes that give floats and follow from the inputs, and that a runtime could fuse."""
    types = Analyzer().analyze(read_model(model).graph).types
    varying, nodes = {port.name for port in model.graph.input}, []
    for node in model.graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
            dtype = getattr(types.get(node.output[0]), "dtype", None)
            nodes += [node] if dtype is not None and dtypes.is_float(dtype) else []
    found, inner = [[node] for node in nodes], _inner(model)
    for _ in range(length - 1):
        found = [[*run, node] for run in found if run[-1].output[0] in inner for node in nodes if _feeds(run[-1], node)]
    return found


def _feeds(node, reader):
    return node.output[0] in reader.input


def _inner(model):
    """The values with one reader that are no outputs."""
    readers = Counter(name for node in model.graph.node for name in set(node.input))
    return {name for name, count in readers.items() if count == 1} - {port.name for port in model.graph.output}


def fused(model, results):
    """The last of the nodes with these first results, if all are there and each alone reads the one before."""
    nodes = [next((node for node in model.graph.node if node.output[0] == name), None) for name in results]
    is_whole = all(node is not None for node in nodes) and _inner(model) >= set(results[:-1])
    return nodes[-1] if is_whole and all(_feeds(*pair) for pair in pairwise(nodes)) else None


def planted(chain, fault):
    """A runtime with that one of the `FAULTS` on the chain, which is nodes or the names of their first results."""
    results = [node if isinstance(node, str) else node.output[0] for node in chain]

    def run(model, inputs):
        if (node := fused(model, results)) is not None:
            _spoil(model, node, FAULTS[fault])
        return right(model, inputs)

    return run


def _spoil(model, node, steps):
    name, at, added = node.output[0], list(model.graph.node).index(node), []
    node.output[0] = last = f"{name}.right"
    for i, (op, number) in enumerate(steps):
        operands = [last]
        if number is not None:
            value = onnx.numpy_helper.from_array(np.float32(number))
            added.append(make_node("Constant", [], [f"{name}.c{i}"], value=value))
            added.append(make_node("CastLike", [f"{name}.c{i}", last], [f"{name}.k{i}"]))
            operands.append(f"{name}.k{i}")
        last = name if i == len(steps) - 1 else f"{name}.{i}"
        added.append(make_node(op, operands, [last]))
    for i, new in enumerate(added, at + 1):
        model.graph.node.insert(i, new)
