"""The errors that users can cause. Each message is one line that names the cause."""

from typing import Any


class GraphcertError(Exception):
    """Bad usage or bad input. The command line prints it and exits with 2."""

    node: Any = None
    """The `Node` at which the checker's run of a graph stopped, if any. The IR imports this module, hence `Any`."""


class ModelError(GraphcertError):
    """A model cannot be read, or is not valid ONNX."""


class InvalidModelError(ModelError):
    """A model was parsed, and breaks a rule of ONNX so that it has no meaning."""


class InputError(GraphcertError):
    """An input or an option does not fit the model."""


class RunError(GraphcertError):
    """A graph does not run on these inputs: shapes that do not fit, an index out of range."""


class LimitError(RunError):
    """A run would pass a limit on tensor size, loop trips or work."""


class DeviceError(GraphcertError):
    """A device, or something that it needs, is missing or does not work."""


class Unsupported(Exception):
    """Raised by a runtime, to decline a model with an op or a type that it does not claim to handle."""


class UnsupportedError(GraphcertError):
    """An op, an attribute or a type is not implemented."""
