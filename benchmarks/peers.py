"""The optimizers that graphcert is measured beside, at their defaults: `peers.py NAME IN OUT`."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx

NAMES = ("onnxsim", "onnxslim", "onnxscript", "onnxoptimizer", "onnxruntime")


def optimize(name: str, source: str, target: str) -> None:
    if name == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = target
        onnxruntime.InferenceSession(source, options)
        return
    model = onnx.load(source)
    if name == "onnxsim":
        import onnxsim

        model = onnxsim.simplify(model)[0]
    elif name == "onnxslim":
        import onnxslim

        model = onnxslim.slim(model)
    elif name == "onnxscript":
        import onnxscript.optimizer

        model = onnxscript.optimizer.optimize(model)
    else:
        import onnxoptimizer

        model = onnxoptimizer.optimize(model)
    onnx.save(model, target)


if __name__ == "__main__":
    optimize(*sys.argv[1:])
