"""Other people's optimizers, at their defaults, as functions from ModelProto to ModelProto."""

import os
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from graphcert.graph.errors import InputError, Unsupported

Optimizer: TypeAlias = Callable[[onnx.ModelProto], onnx.ModelProto]


def _onnxruntime(runtime: Any, model: onnx.ModelProto) -> onnx.ModelProto:
    """At the basic level, which keeps to standard ops."""

    def load(level: Any, target: str = "") -> None:
        options = runtime.SessionOptions()
        options.graph_optimization_level, options.optimized_model_filepath = level, target
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        try:
            load(runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC, str(path))
        except Exception:
            try:
                load(runtime.GraphOptimizationLevel.ORT_DISABLE_ALL)
            except Exception:
                raise Unsupported from None
            raise
        return onnx.load(path)


_ONNXRUNTIME = """\
import os
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def optimize(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = os.path.join(folder, "model.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
"""

_PEERS: dict[str, tuple[str, Callable[[Any, onnx.ModelProto], onnx.ModelProto], str]] = {
    "onnxsim": ("onnxsim", lambda module, model: module.simplify(model)[0], "simplify(model)[0]"),
    "onnxslim": ("onnxslim", lambda module, model: module.slim(model), "slim(model)"),
    "onnxscript": ("onnxscript.optimizer", lambda module, model: module.optimize(model), "optimize(model)"),
    "onnxoptimizer": ("onnxoptimizer", lambda module, model: module.optimize(model), "optimize(model)"),
    "onnxruntime": ("onnxruntime", _onnxruntime, ""),
}
"""Each one's module, and how it is called: here, and in a script."""
NAMES = tuple(_PEERS)


def peer(name: str) -> Optimizer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    home, call, _ = _PEERS[name]
    try:
        module = import_module(home)
    except ImportError as error:
        raise InputError(f"cannot import {name} ({error}); install graphcert's extra `peers`") from None
    return lambda model: call(module, model)


def source(name: str) -> str:
    """Python that defines `optimize(model)` as that peer."""
    home, _, call = _PEERS[name]
    return f"import {home}\n\n\ndef optimize(model):\n    return {home}.{call}\n" if call else _ONNXRUNTIME
