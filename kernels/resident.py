"""Tensors that move between the host and a device only when they are needed on the other side."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphcert.graph.dtypes import Array, DType
from graphcert.interp.values import Held
from graphcert.kernels.device import Device, Memory


class Resident(Held):
    """Its `content` is device memory, or a way to make its array. Either is of the declared type."""

    __slots__ = ("_device", "_make", "memory")
    memory: Memory

    def __init__(
        self,
        device: Device,
        dtype: DType,
        shape: tuple[int, ...],
        content: Memory | Callable[[], Array],
        known: tuple[float, ...] | None = None,
    ) -> None:
        self._device = device
        self.dtype, self.shape, self.known = dtype, shape, known
        self.signature = (dtype, dtype, shape, known)
        self._make = partial(_download, device, content, dtype, shape) if isinstance(content, Memory) else content
        if isinstance(content, Memory):
            self.memory = content

    def __getattr__(self, name: str) -> Any:
        """Fills the slot that is asked for."""
        if name == "memory":
            self.memory = self._device.allocate(max(1, self.nbytes))
            if self.nbytes:
                self._device.upload(self.memory.address, self._make())
        elif name in ("array", "address"):
            self.array = self._make()
            self.address = self.array.ctypes.data
        return object.__getattribute__(self, name)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_dtype(self) -> DType:
        return self.dtype

    def as_data(self) -> Held:
        return self if self.known is None else Resident(self._device, self.dtype, self.shape, self._make)


def _download(device: Device, memory: Memory, dtype: DType, shape: tuple[int, ...]) -> Array:
    array = np.empty(shape, dtype)
    if array.size:
        device.download(memory.address, array)
    return array


def resident(device: Device, held: Held) -> Resident:
    if isinstance(held, Resident):
        return held
    exact = held.array.dtype == held.dtype
    return Resident(device, held.dtype, held.shape, (lambda: held.array) if exact else held.declared, held.known)
