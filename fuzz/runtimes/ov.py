"""OpenVINO on the CPU, computing in float32."""

import os
import re
import sys
from collections.abc import Set
from importlib import import_module
from typing import Any

import numpy as np

from graphcert.fuzz.runtimes.runtime import Feeds, Runtime, Stored, loaded
from graphcert.graph.dtypes import BFLOAT16
from graphcert.graph.errors import InputError, Unsupported

_TELEMETRY = "openvino_telemetry"
_LACKS = re.compile(
    r"No conversion rule|[Uu]nsupported|(?:[Nn]ot|n't) (?:yet |currently )?(?:support|implemented)|Not Implemented"
    r"|[Oo]nly supports?|supports only|[Oo]nly .{0,60} supported|[Ss]upported .{0,20}only"
    r"|(?:must|should) be (?:static|const)|element type must be|Expected a 3D, 4D or 5D"
)
"""How it says that it lacks an op, a type or a form. Its classes of errors do not tell."""

_FRAMING = re.compile(
    r"^(?:Exception from|Check '.*' failed at) \S+$|^FrontEnd API failed with \w+:|Model wasn't fully converted\."
    r"|Failed operations detailed log:|^While validating .*|^Summary:[\s\S]*|with name '.*?'",
    re.MULTILINE,
)
"""What stands around the words of a message, such as the checks that passed it on."""

_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
"""By default it may compute in bfloat16, and quantize activations and caches."""

_RENAMED = "it has given an input another name"
"""It does so where a node only passes the input on. Unfed, that input would be whatever the memory holds."""

_SOURCE = f"""\
import sys

sys.modules["{_TELEMETRY}"] = None  # Or the import reports itself.
import openvino


def run(model, inputs):
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", SETTINGS)
    assert all(port.names & inputs.keys() for port in compiled.inputs), "{_RENAMED}"
    taken = {{name for port in compiled.inputs for name in port.names}}
    results = compiled({{name: x for name, x in inputs.items() if name in taken}})
    return [results[port] for port in compiled.outputs]
"""


def openvino(name: str) -> Runtime:
    module = _quietly_imported()
    # On one thread it may give a result in place of an error, so a script must have the same number.
    settings = {**_SETTINGS, **({"INFERENCE_NUM_THREADS": 1} if os.environ.get("OMP_NUM_THREADS") == "1" else {})}

    def run(stored: Stored, feeds: Feeds, seed: int) -> Any:
        core = module.Core()
        try:
            model = core.read_model(stored)
            _decline_types(module, model, feeds)
            _decline_overrides(stored, feeds.keys() - {name for port in model.inputs for name in port.names})
            compiled = core.compile_model(model, "CPU", settings)
            if not all(port.names & feeds.keys() for port in compiled.inputs):
                raise RuntimeError(_RENAMED)
            taken = {name for port in compiled.inputs for name in port.names}  # It drops those that nothing reads.
            results = compiled({name: x for name, x in feeds.items() if name in taken})
        except RuntimeError as error:
            if _LACKS.search(str(error)):
                raise Unsupported(_FRAMING.sub("", str(error))) from None
            raise RuntimeError(_FRAMING.sub("", str(error))) from None
        return [results[port] for port in compiled.outputs]

    return Runtime(name, run, _SOURCE.replace("SETTINGS", repr(settings)), ("openvino",), integer_bits=32)


def _decline_types(module: Any, model: Any, feeds: Feeds) -> None:
    if not all(isinstance(x, np.ndarray) and x.dtype != BFLOAT16 for x in feeds.values()):
        raise Unsupported("OpenVINO takes no sequences, and no arrays of bfloat16")
    if any(port.element_type == module.Type.bf16 for port in model.outputs):
        raise Unsupported("OpenVINO gives no arrays of bfloat16")
    if any(port.get_element_type() == module.Type.f64 for node in model.get_ops() for port in node.outputs()):
        raise Unsupported("OpenVINO computes float64 in float32")


def _decline_overrides(stored: Stored, untaken: Set[str]) -> None:
    if untaken and any(tensor.name in untaken for tensor in loaded(stored).graph.initializer):
        raise Unsupported("OpenVINO takes an input that has a default for a constant")


def _quietly_imported() -> Any:
    """`import openvino` sends an event and writes an id under the home folder, unless its telemetry is missing."""
    hidden = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]  # That makes its import fail.
    try:
        return import_module("openvino")
    except ImportError as error:
        raise InputError(f"cannot import openvino ({error}); install graphcert's extra `peers`") from None
    finally:
        del sys.modules[_TELEMETRY]
        sys.modules.update({_TELEMETRY: hidden} if hidden else {})
