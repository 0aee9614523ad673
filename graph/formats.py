"""Model files, binary or text, to protos."""

from collections.abc import Mapping
from io import BufferedReader
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from graphcert.graph import wire
from graphcert.graph.errors import ModelError
from graphcert.graph.files import refuse_stand_in
from graphcert.graph.limits import MAX_NESTING
from graphcert.graph.suffixes import ONNX, check_input_format

_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")


def is_text(path: Path) -> bool:
    return path.suffix.lower() in _TEXT_SUFFIXES


def parse_file(path: Path) -> tuple[onnx.ModelProto, Mapping[int, memoryview]]:
    """The model, and the data of those initializers that were read apart, by position."""
    with path.open("rb") as file:
        refuse_stand_in(file, "the file", ModelError)
        check_input_format(path, ONNX, ModelError, "the file", file.peek())
        return (_parse_text_file(file), {}) if is_text(path) else _parse_binary(file)


def parse_text(text: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except DecodeError:
        raise ModelError(f"subgraphs or types nest more than {MAX_NESTING} deep") from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        # The parser quotes the whole line, which may hold a whole weight, before it gives the cause.
        shown = " ".join(" ".join(line.split())[:120] for line in detail.split("\n"))
        raise ModelError(f"not valid ONNX text: {shown[:400]}") from None


def _parse_text_file(file: BufferedReader) -> onnx.ModelProto:
    try:
        return parse_text(file.read().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ModelError("ONNX text must be UTF-8") from None


def _parse_binary(file: BufferedReader) -> tuple[onnx.ModelProto, Mapping[int, memoryview]]:
    try:
        return wire.parse_model(file)
    except DecodeError:
        raise ModelError("not an ONNX model, or truncated (ONNX text needs the suffix .onnxtxt)") from None
