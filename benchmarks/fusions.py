"""The time of fused forms in onnxruntime, over that of the nodes that they stand for. It decides which are made.

    fusions.py [--rows 384]

Each runs on one thread, with onnxruntime's own rewrites off so that neither side turns into the other.
"""

import argparse
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from optimize import time_ratio

WIDTH, INNER = 768, 2048
WEIGHTS = {"gain": [WIDTH], "shift": [WIDTH], "bias": [WIDTH], "gate": [WIDTH, INNER], "up": [WIDTH, INNER]}
WEIGHTS["joined"] = [WIDTH, 2 * INNER]

PAIRS = {
    "SkipLayerNormalization": (
        "s = Sum(x, bias, skip) y = LayerNormalization(s, gain, shift)",
        "y = com.microsoft.SkipLayerNormalization(x, skip, gain, shift, bias)",
    ),
    "SkipSimplifiedLayerNormalization": (
        "s = Add(x, skip) y = SimplifiedLayerNormalization(s, gain)",
        "y = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, gain)",
    ),
    "gate and up as one product": (
        "g = MatMul(x, gate) u = MatMul(x, up) y = Mul(g, u)",
        "p = MatMul(x, joined) g, u = Split<axis=2, num_outputs=2>(p) y = Mul(g, u)",
    ),
}


def session(body: str) -> onnxruntime.InferenceSession:
    header = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'
    ports = f"(float[1,N,{WIDTH}] x, float[1,N,{WIDTH}] skip) => (float[1,N,M] y)"
    model, rng = onnx.parser.parse_model(f"{header} g {ports} {{ {body} }}"), np.random.default_rng(0)
    for name in sorted(WEIGHTS.keys() & {name for node in model.graph.node for name in node.input}):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(WEIGHTS[name], np.float32), name))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 384])
    counts, rng = parser.parse_args().rows, np.random.default_rng(0)
    feeds = [{name: rng.standard_normal((1, n, WIDTH), np.float32) for name in ("x", "skip")} for n in counts]
    for name, bodies in PAIRS.items():
        apart, fused = map(session, bodies)
        ratios = (f"{time_ratio(fused, apart, feed):.2f}x at {n}" for n, feed in zip(counts, feeds))
        print(f"{name}: {', '.join(ratios)}")


if __name__ == "__main__":
    main()
