"""onnxruntime, with all of its optimizations, as users run it."""

import os
import re
from importlib import import_module
from typing import Any

from graphcert.fuzz.runtimes.runtime import Feeds, Runtime, Stored
from graphcert.graph.errors import InputError, Unsupported

_LACKS = re.compile(
    r"NOT_IMPLEMENTED|not a registered|No Op registered|official support for domain|Failed to find kernel"
    r"|[Uu]nsupported|[Nn]ot (?:yet |currently )?(?:support|implemented)|[Oo]nly supports?|only .{0,40} supported"
    r"|Numpy_type \d+ can't be converted|No corresponding Numpy type"
)
"""How it says that it has no kernel for an op, a type or a form. Its classes of errors do not tell."""

_FRAMING = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned |Status Message: "
    r"|\S+\.(?:cc|h):\d+ (?:[^(\n]*::[^(\n]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])? )?"
)
"""What stands around the words of a message, such as the signature of a C++ function."""

_SOURCE = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def run(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[{provider!r}])
    return session.run(None, inputs)
"""


def onnxruntime(name: str, wanted: str) -> Runtime:
    """`wanted` is a provider, with or without its suffix and its capitals."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        module = import_module("onnxruntime")
    except ImportError as error:
        raise InputError(f"cannot import onnxruntime ({error}); install graphcert's extra `peers`") from None
    available = module.get_available_providers()
    provider = next((own for own in available if _short(own) == _short(wanted)), None)
    if provider is None:
        raise InputError(f"this onnxruntime has no provider {wanted!r}; it has {', '.join(available)}")

    def run(model: Stored, feeds: Feeds, seed: int) -> Any:
        options = module.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") == "1")  # As in a campaign's jobs.
        try:
            session = module.InferenceSession(model, options, [provider], enable_fallback=False)
            if provider not in session.get_providers():  # It only logs that a provider's libraries did not load.
                raise InputError(f"onnxruntime could not start {provider}, and would run on the CPU instead")
            return session.run(None, dict(feeds))
        except InputError:
            raise
        except Exception as error:
            if _LACKS.search(str(error)):
                raise Unsupported(_FRAMING.sub("", str(error))) from None
            raise type(error)(_FRAMING.sub("", str(error))) from None

    return Runtime(name, run, _SOURCE.format(provider=provider), ("onnxruntime",))


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")
