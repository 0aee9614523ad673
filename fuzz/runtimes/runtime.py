"""What a runtime is, and what one call of it gives."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphcert.fuzz import causes
from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import DeviceError, InputError, Unsupported
from graphcert.interp.values import ABSENT, Maps, RunValue, hold

Stored: TypeAlias = bytes | Path
"""A serialized model, or its file, beside which its weights may lie."""
Feeds: TypeAlias = Mapping[str, Any]

_SHOWN = 400


@dataclass(frozen=True)
class Runtime:
    """`run` takes a model, its inputs and a seed, and gives the outputs in their order.

    `source` is a script's way to do the same: it defines `run(model, inputs)`, and needs the `packages`.
    Our kernels are `own`: they draw the interpreter's random numbers, and are held to its library functions.
    A runtime that keeps int64 in fewer `integer_bits` owes nothing for larger integers.
    """

    name: str
    run: Callable[[Stored, Feeds, int], Any]
    source: str = ""
    packages: tuple[str, ...] = ()
    own: bool = False
    integer_bits: int = 64


@dataclass(frozen=True)
class Declined:
    """The runtime does not claim to handle the model."""

    reason: str


@dataclass(frozen=True)
class Raised:
    """The runtime refused the model, or failed on its inputs. The `cause` is the same in each case of one bug."""

    message: str
    cause: str


Answer: TypeAlias = list[Any] | Declined | Raised
"""The outputs are arrays, lists of arrays for sequences, lists of dicts for maps, and None for empty optionals."""


def answer(
    runtime: Runtime, model: Stored, feeds: Feeds, seed: int, outputs: Sequence[str], names: Collection[str]
) -> Answer:
    """It gets copies of the inputs, since it may write to them. The model's `names` are kept out of a cause."""
    copies = {name: _plain(x) for name, x in feeds.items()}
    try:
        return _listed(runtime.run(model, copies, seed), outputs)
    except Unsupported as error:
        return Declined(" ".join(str(error).split())[:_SHOWN])
    except (InputError, DeviceError):  # These are the user's to mend.
        raise
    except (Exception, SystemExit) as error:
        message, cause = causes.of_exception(error, names)
        if runtime.packages and not runtime.own:  # The line that raised is ours, and tells nothing.
            message = re.sub(r" at \S+:\d+:", ":", message, count=1)
        return Raised(message, cause)


def loaded(model: Stored) -> onnx.ModelProto:
    return onnx.load_model_from_string(model) if isinstance(model, bytes) else onnx.load(model, "protobuf")


def _listed(results: Any, outputs: Sequence[str]) -> list[Any]:
    if isinstance(results, Mapping) and all(name in results for name in outputs):
        results = [results[name] for name in outputs]
    if not isinstance(results, list | tuple):
        raise InputError(f"a runtime returns the list of the outputs, and this one returned {type(results).__name__}")
    return list(map(_plain, results))


def _plain(value: Any) -> Any:
    """A copy that is made of NumPy's arrays."""
    if value is None or isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    array = np.asarray(value).copy()
    return array.astype(dtypes.STRING) if array.dtype.kind == "U" else array


def held(output: Array | Sequence[Any] | None) -> RunValue:
    """An output of an `Answer`, as the interpreter would hold it."""
    if output is None:
        return ABSENT
    if isinstance(output, np.ndarray):
        return hold(output)
    if output and isinstance(output[0], Mapping):
        keys, rows = _plain(np.array(list(output[0]))), [list(row.values()) for row in output]
        return Maps((hold(keys), hold(np.array(rows, dtypes.FLOAT32))))
    return tuple(hold(np.asarray(x)) for x in output)
