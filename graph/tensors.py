"""The data of TensorProtos: inline, in other files, or sparse."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array, DType
from graphcert.graph.errors import InvalidModelError, ModelError
from graphcert.graph.files import refuse_output, refuse_stand_in
from graphcert.graph.ir import Weight
from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.graph.types import MAX_TRACKED, TensorType

_MAPPED_BYTES = 1 << 16
_FEW_FILES = 64


class PackedWeight(Weight):
    """Integers of 2 or 4 bits, as a file has them. The `array`, with a byte for each, is made only on demand."""

    def __init__(self, packed: Array, dtype: DType, shape: tuple[int, ...]) -> None:
        self.bytes, self.dtype, self.shape = packed, dtype, shape

    @cached_property
    def array(self) -> Array:
        return Weight(_from_raw(self.bytes.data, self.dtype, self.shape)).array

    @cached_property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)


def _from_raw(data: bytes | memoryview, dtype: DType, shape: Sequence[int]) -> Array:
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(data_type=dtypes.to_onnx(dtype), dims=shape, raw_data=bytes(data))
    )


def _stored_bytes(shape: Sequence[int], dtype: DType) -> int:
    return -(-math.prod(shape) * dtypes.stored_bits(dtype) // 8)


class TensorReader:
    """`folder` is where external data is looked for. `files` are those that were used."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._maps: dict[Path, Array] = {}
        self.files: dict[Path, None] = {}

    def weight(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Weight:
        """`raw` is its data, if that was read apart."""
        dtype, shape = dtypes.from_onnx(tensor.data_type), tuple(tensor.dims)
        if dtypes.is_integer(dtype) and dtypes.is_packed(dtype) and min(shape, default=0) > 0:
            with suppress(ValueError):  # `dense` says what is damaged.
                data = self._external(tensor, dtype) if uses_external_data(tensor) else raw or tensor.raw_data
                if MAX_TRACKED < len(data) == _stored_bytes(shape, dtype):
                    return PackedWeight(np.frombuffer(data, np.uint8), dtype, shape)
        return Weight(self.dense(tensor, raw))

    def dense(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Array:
        dtype, shape = dtypes.from_onnx(tensor.data_type), tensor.dims[:]
        if min(shape, default=0) < 0:
            raise InvalidModelError(f"the tensor {tensor.name!r} has a negative dim")
        try:
            data = self._external(tensor, dtype) if uses_external_data(tensor) else raw
            if data is None:
                array = onnx.numpy_helper.to_array(tensor)
            elif dtypes.is_packed(dtype) or dtype.hasobject:
                array = _from_raw(data, dtype, shape)
            else:
                array = np.require(np.frombuffer(data, dtype).reshape(shape), requirements="A")
        except ValueError as error:
            raise InvalidModelError(f"the data of tensor {tensor.name!r} is damaged: {error}") from None
        # Some exporters write true as 255, and compiled code takes a bool to be 0 or 1.
        return np.asarray(array.view(np.uint8) != 0) if tensor.data_type == tensor.BOOL else array

    def sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        name, shape = sparse.values.name, tuple(sparse.dims)
        if math.prod(shape) > MAX_ELEMENTS:
            raise ModelError(f"the sparse tensor {name!r} has over {MAX_ELEMENTS:,} elements")
        values = self.dense(sparse.values)
        indices = self.dense(sparse.indices) if sparse.HasField("indices") else np.zeros(0, np.int64)
        inline = map(onnx.numpy_helper.from_array, (values, indices), (name, "indices"))
        onnx.checker.check_sparse_tensor(onnx.helper.make_sparse_tensor(next(inline), next(inline), shape))
        dense = np.full(shape, "", object) if values.dtype.hasobject else np.zeros(shape, values.dtype)
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
        return dense

    def _external(self, tensor: onnx.TensorProto, dtype: DType) -> bytes | memoryview:
        info = ExternalDataInfo(tensor)
        path, start = self._path(tensor.name, info.location), info.offset or 0
        size = _stored_bytes(tensor.dims, dtype)
        if info.length and info.length != size:
            raise ValueError(f"its shape takes {size:,} bytes, not {info.length:,}")
        try:
            with path.open("rb") as file:
                if size:
                    refuse_stand_in(file, f"the external data file {path}", ModelError)
                if start + size > path.stat().st_size:
                    raise ModelError(f"the external data file {path} is truncated")
                if size < _MAPPED_BYTES:
                    file.seek(start)
                    return file.read(size)
                if path not in self._maps:
                    self._maps[path] = np.memmap(file, mode="r")
                    if len(self._maps) == _FEW_FILES:
                        _allow_many_open_files()
        except OSError as error:
            raise ModelError(f"cannot read the external data file {path}: {error.strerror}") from None
        return self._maps[path][start : start + size].data

    def _path(self, name: str, location: str) -> Path:
        if self._folder is None:
            raise ModelError(f"the data of {name!r} is in {location!r}; pass the model's path, not a proto")
        location = os.fsdecode(location)
        # Where the link is decides, not where it leads: model caches link each file to a shared store.
        if os.path.isabs(location) or os.pardir in Path(os.path.normpath(location)).parts:
            raise ModelError(f"the external data {location!r} is outside the model's folder")
        path = self._folder / os.path.normpath(location)
        if not path.is_file():
            raise ModelError(f"the external data file {path} is missing")
        if path not in self.files:
            refuse_output(path)
            self.files[path] = None
        return path


def _allow_many_open_files() -> None:
    """Each map holds its file open, and a large model with a file for each tensor passes the usual soft limit."""
    try:
        import resource
    except ImportError:  # Windows has no such limit.
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_000 if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
