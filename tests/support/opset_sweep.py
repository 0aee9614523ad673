"""A standing guard: `--opset` and `--lower` against onnxruntime, on single nodes that vary as in `op_sweep.py`.

Each node is converted to some opset, or lowered. That may be refused. But a model that is written must be valid at its
opset, and give in onnxruntime what the original gives there.
"""

import random
import sys

import numpy as np
import onnx
from op_sweep import KINDS, interpreted, same
from op_uses import described, drawn
from outside import Refusal, campaign

import graphcert
from graphcert.graph import dtypes
from graphcert.graph.read import read_model

OPSETS = [*range(7, 29), *[11, 13, 17, 18, 23] * 3]


def as_deployed(use, results, rng):
    """The node's model and its inputs. Most small operands are constants, and some sizes have names."""
    model, feeds = use.model(), {}
    named = set(rng.sample(range(2, 9), rng.choice([0, 2, 7])))
    for slot, (name, x) in enumerate(use.feeds.items()):
        port = next(port for port in model.graph.input if port.name == name)
        is_small = isinstance(x, np.ndarray) and x.ndim < 2
        if isinstance(x, np.ndarray) and slot and rng.random() < (0.9 if is_small else 0.3):
            model.graph.input.remove(port)
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, name))
            continue
        feeds[name] = x
        if isinstance(x, np.ndarray):
            shape = [f"n{size}" if size in named and not is_small else size for size in x.shape]
            port.CopyFrom(onnx.helper.make_tensor_value_info(name, dtypes.to_onnx(x.dtype), shape))
    for port, y in zip(model.graph.output, results):
        if isinstance(y, np.ndarray):
            port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, dtypes.to_onnx(y.dtype), [None] * y.ndim))
    return model, feeds


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def problem(model, feeds, options, runtime, counts):
    """What is wrong with the result of these options, if anything."""
    (expected,) = runtime.run(model, [feeds])
    try:
        ours = interpreted(read_model(model).graph, feeds)
    except graphcert.GraphcertError:
        ours = None
    if isinstance(expected, Refusal) or not isinstance(ours, list) or not same(ours, expected):
        counts["that do not run alike to begin with"] += 1
        return None
    try:
        result = graphcert.optimize(model, **options).model
    except graphcert.GraphcertError:
        counts["refused"] += 1
        return None
    (actual,) = runtime.run(result, [feeds])
    if is_valid(model) and not is_valid(result):
        return "the result is not valid ONNX"
    if isinstance(actual, Refusal) and "NOT_IMPLEMENTED" in actual:
        counts["of a type for which onnxruntime lacks a kernel"] += 1
        return None
    if isinstance(actual, Refusal):
        return f"onnxruntime refuses the result: {actual}"
    counts["written"] += 1
    return None if same(actual, expected) else f"{described(expected)} became {described(actual)}"


def examine(seed, runtime, counts):
    rng = random.Random(seed)
    use = drawn(KINDS[seed % len(KINDS)], rng)
    options = {"lower": [use.node.kind]} if use.node.domain or rng.random() < 0.25 else {"opset": rng.choice(OPSETS)}
    (results,) = runtime.run(use.model(), [use.feeds])
    if isinstance(results, Refusal):
        counts["that onnxruntime does not run"] += 1
        return None
    found = problem(*as_deployed(use, results, rng), options, runtime, counts)
    return found and f"{options}: {found}\n{use}"


if __name__ == "__main__":
    sys.exit(campaign(examine, __doc__, "make guard-opsets"))
