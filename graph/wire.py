"""Reading and writing a model file with its large weights kept apart.

Protobuf copies whatever it parses, and copies it again when it is asked for, which would hold each weight three times.
So the outer three messages are walked here, and all but those weights' bytes is handed to protobuf.
"""

from collections.abc import Iterator, Sequence
from io import BufferedReader
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

Piece: TypeAlias = bytes | memoryview

_LARGE = 1 << 16
_LINE = 64
_MAX_FIELD = (1 << 31) - 1
_GRAPH, _INITIALIZER = onnx.ModelProto.GRAPH_FIELD_NUMBER, onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def parse_model(file: BufferedReader) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model, and the `raw_data` that is left out of its main graph's large initializers, by position."""
    wire, model, apart = _Wire(file), onnx.ModelProto(), {}
    for graph_size in wire.merge(model, None, _GRAPH, 0):
        model.graph.SetInParent()
        for tensor_size in wire.merge(model.graph, graph_size, _INITIALIZER, _LARGE):
            tensor = model.graph.initializer.add()
            for size in wire.merge(tensor, tensor_size, tensor.RAW_DATA_FIELD_NUMBER, 0):
                apart[len(model.graph.initializer) - 1] = wire.read_aligned(size)
    return model, apart


def field(number: int, content: Sequence[Piece]) -> list[Piece]:
    """The pieces of a field that holds a message or bytes, from those of its content."""
    return [_varint_bytes(number << 3 | _SIZED) + _varint_bytes(sum(map(len, content))), *content]


def _varint_bytes(value: int) -> bytes:
    return bytes(value >> at & 0x7F | 0x80 * (value >> at > 0x7F) for at in range(0, value.bit_length() or 1, 7))


class _Wire:
    def __init__(self, file: BufferedReader) -> None:
        self._file = file
        self._position = 0

    def read(self, size: int) -> bytes:
        content = self._file.read(size) if size <= _MAX_FIELD else b""
        if len(content) < size:
            raise DecodeError("truncated")
        self._position += size
        return content

    def read_aligned(self, size: int) -> memoryview:
        """At the start of a cache line, where products read weights fastest."""
        if size > _MAX_FIELD:
            raise DecodeError("truncated")
        memory = np.empty(size + _LINE, np.uint8)
        content = memory[-memory.ctypes.data % _LINE :][:size].data
        if self._file.readinto(content) < size:
            raise DecodeError("truncated")
        self._position += size
        return content.toreadonly()

    def merge(
        self, message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, size: int | None, number: int, least: int
    ) -> Iterator[int]:
        """Read a message of `size` bytes, or to the file's end. It stops before the content of each field `number` of
        `least` bytes or more, and gives its size: that the caller reads.
        """
        end = None if size is None else self._position + size
        while self._file.peek(1) if end is None else self._position < end:
            head = bytearray()
            field, kind = divmod(self._varint(head), 8)
            value = self._varint(head) if kind in (_VARINT, _SIZED) else _FIXED_SIZES.get(kind, 0)
            if (field, kind) == (number, _SIZED) and value >= least:
                yield value
            else:
                message.MergeFromString(bytes(head) + self.read(0 if kind == _VARINT else value))
        if end not in (None, self._position):
            raise DecodeError("a field passes the end of its message")

    def _varint(self, seen: bytearray) -> int:
        value = 0
        for shift in range(0, 70, 7):
            seen += self.read(1)
            value |= (seen[-1] & 0x7F) << shift
            if seen[-1] < 0x80:
                return value
        raise DecodeError("a number is too long")
