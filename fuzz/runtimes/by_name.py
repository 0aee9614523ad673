"""Runtimes by name."""

import os
from collections.abc import Callable
from typing import Any

import onnx

from graphcert.fuzz import importing
from graphcert.fuzz.runtimes.devices import DEVICES, kernels
from graphcert.fuzz.runtimes.ort import onnxruntime
from graphcert.fuzz.runtimes.ov import openvino
from graphcert.fuzz.runtimes.runtime import Runtime, loaded
from graphcert.graph.errors import InputError

Function = Callable[[onnx.ModelProto, dict[str, Any]], Any]


def runtime(name: str, folder: str, *, varied: bool = False) -> Runtime:
    """A user's module is looked for in the `folder`. In a campaign, our own kernels are `varied`."""
    module, _, attribute = name.rpartition(":")
    if name in DEVICES:
        return kernels(name, varied=varied)
    if "onnxruntime" in (name, module):
        return onnxruntime(name, attribute if module else "cpu")
    if name == "openvino":
        return openvino(name)
    if not module or not attribute or module == "openvino":
        known = f"onnxruntime, onnxruntime:PROVIDER, openvino, {', '.join(DEVICES)}"
        raise InputError(f"there is no runtime {name!r}; give {known} or module:function")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Most such functions wrap it.
    function = importing.imported(name, folder)
    if not callable(function):
        raise InputError(f"{name} is not a function")
    return of_function(name, function, importing.source(name, folder, "run"))


def of_function(name: str, function: Function, source: str = "") -> Runtime:
    return Runtime(name, lambda model, feeds, seed: function(loaded(model), dict(feeds)), source)
