"""Models, arrays and text as Python source that gives them back exactly."""

import base64
import textwrap
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.printer

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array

_SPELLED_ELEMENTS = 2048
_WIDTH = 108


def text(content: str) -> str:
    """Lines stay lines, unless something in them could end the string or is not plain to see."""
    is_plain = content.isascii() and content.replace("\n", "").isprintable() and not any(c in content for c in "\\'")
    return f"'''\n{content}\n'''" if is_plain else _joined(content.splitlines(keepends=True))


def model(serialized: bytes, *, as_text: bool) -> str:
    if as_text:
        return f"onnx.parser.parse_model({text(onnx.printer.to_text(onnx.load_model_from_string(serialized)))})"
    return f"onnx.load_model_from_string({_packed(serialized)})"


def value(x: Any) -> str:
    """An array, or None, or a list or a dict of such values. It needs `np`, `inf` and `nan`."""
    if isinstance(x, np.ndarray):
        return _array(x)
    if isinstance(x, Mapping):
        return _bracketed("{}", [f"{key!a}: {value(item)}" for key, item in x.items()])
    return _bracketed("[]", list(map(value, x))) if isinstance(x, list | tuple) else ascii(x)


def _bracketed(brackets: str, items: list[str]) -> str:
    body = "".join(textwrap.indent(item, "    ") + ",\n" for item in items)
    return f"{brackets[0]}\n{body}{brackets[1]}" if items else brackets


def _array(x: Array) -> str:
    dtype = repr(x.dtype.name)
    if x.dtype.type.__module__ != "numpy":
        name = onnx.TensorProto.DataType.Name(dtypes.to_onnx(x.dtype))
        dtype = f"onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.{name})"
    if x.dtype.kind == "c" or (x.size > _SPELLED_ELEMENTS and not x.dtype.hasobject):
        return f"np.frombuffer({_packed(x.tobytes())}, {dtype}).reshape({x.shape}).copy()"
    if x.dtype.hasobject:
        elements = ", ".join(map(ascii, x.ravel().tolist()))
    else:
        elements = "\n    ".join(textwrap.wrap(", ".join(_numbers(x)), _WIDTH, break_on_hyphens=False))
    flat = f"np.array([{elements}], {dtype})"
    return flat if x.ndim == 1 else f"{flat}.reshape({x.shape})"


def _numbers(x: Array) -> list[str]:
    """A float32 has fewer digits than the double that it equals. They do if they give it back by way of a double."""
    if not dtypes.is_float(x.dtype):
        return list(map(repr, x.ravel().tolist()))
    if x.dtype == dtypes.FLOAT32:
        return [str(n) if np.float32(float(str(n))) == n else repr(float(n)) for n in x.ravel()]
    return list(map(repr, x.astype(np.float64).ravel().tolist()))


def _packed(data: bytes) -> str:
    encoded = base64.b64encode(zlib.compress(data)).decode()
    lines = [encoded[i : i + _WIDTH] for i in range(0, len(encoded), _WIDTH)]
    return f"zlib.decompress(base64.b64decode({_joined(lines)}))"


def _joined(parts: list[str]) -> str:
    return "(\n" + "".join(f"    {part!a}\n" for part in parts or [""]) + ")"
