"""Tensors that move between the host and a device only when they are needed on the other side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcert.graph.dtypes import Array, DType
from graphcert.graph.errors import InputError
from graphcert.interp.compiled.codes import Region, Storage
from graphcert.interp.layout import Buffer, View
from graphcert.interp.values import Held
from graphcert.kernels.device import Device, Memory, Placed

_WIDEST_LOAD = 16


class Resident(Held):
    """Its `content` is an array on the device, or a way to make it on the host, in pieces that follow one another.

    Either is of the declared type. `memory` has its elements without gaps, and aligned for wide loads.
    """

    __slots__ = ("_content", "_device", "memory", "placed")
    memory: Memory

    def __init__(
        self,
        device: Device,
        dtype: DType,
        shape: tuple[int, ...],
        content: Placed | Callable[[], Sequence[Array]],
        known: tuple[float, ...] | None = None,
    ) -> None:
        self._device, self._content = device, content
        self.dtype, self.shape, self.known = dtype, shape, known
        self.signature = (dtype, dtype, shape, repr(known) if known and 0 in known else known)
        self.placed = content if isinstance(content, Placed) else None

    def __getattr__(self, name: str) -> Any:
        """Fills the slot that is asked for."""
        content = self._content
        if name == "memory":
            self.memory = self._compact(content) if isinstance(content, Placed) else self._uploaded(content())
        elif name in ("array", "address"):
            self.array = self._downloaded() if isinstance(content, Placed) else _joined(content()).reshape(self.shape)
            self.address = self.array.ctypes.data
        return object.__getattribute__(self, name)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_dtype(self) -> DType:
        return self.dtype

    def as_data(self) -> Held:
        return self if self.known is None else Resident(self._device, self.dtype, self.shape, self._content)

    def _uploaded(self, pieces: Sequence[Array]) -> Memory:
        memory, start = self._device.allocate(max(1, self.nbytes)), 0
        for piece in (piece for piece in pieces if piece.size):
            self._device.upload(memory.address + start, piece)
            start += piece.nbytes
        return memory

    def _downloaded(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self._device.download(self.memory.address, array)
        return array

    def _compact(self, placed: Placed) -> Memory:
        """An array whose rows lie a fixed distance apart, as those of a cache do, is copied."""
        size, rows, pitch = self.nbytes, 1, 0
        if placed.strides is not None and size:
            itemsize = self.dtype.itemsize
            runs = View(Buffer(Region.ABSOLUTE), Storage.U8, 0, (*self.shape, itemsize), (*placed.strides, 1)).runs()
            (size, step), (rows, pitch), *others = (*runs, (1, 1), (1, 1))[: max(2, len(runs))]
            if others or step != 1 or (rows > 1 and pitch < size):
                advice = "pass cupy.ascontiguousarray(x), or x.contiguous() in PyTorch"
                raise InputError(f"an input on the GPU is not contiguous; {advice}")
        if not size or (rows == 1 and not placed.memory.address % _WIDEST_LOAD):
            return placed.memory
        memory = self._device.allocate(self.nbytes)
        self._device.copy(memory.address, placed.memory.address, size, rows, size, pitch)
        return memory


def _joined(pieces: Sequence[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else np.concatenate([piece.ravel() for piece in pieces])


def resident(device: Device, held: Held) -> Resident:
    if isinstance(held, Resident):
        return held
    exact = held.array.dtype == held.dtype
    return Resident(device, held.dtype, held.shape, lambda: [held.array if exact else held.declared()], held.known)
