"""The simulator as a device. Its memory is the host's, and its work is done at once."""

import ctypes
import os
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from graphcert.graph.errors import DeviceError, LimitError
from graphcert.kernels.device import ALIGNMENT, Access, Matrix, Memory, Product
from graphcert.kernels.simulator.module import TARGETS, Kernel, KernelFault, compile_module, start_runtime

PRODUCT_TYPES = {(FLOAT16, FLOAT16), (FLOAT16, FLOAT32), (FLOAT32, FLOAT32), (FLOAT64, FLOAT64)}


class Simulator:
    """`checked` makes bad accesses and races raise KernelFault. Without `cache`, no file outlives a compile."""

    name = "sim"

    def __init__(self, target: str = "gfx942", checked: bool = False, cache: bool = True) -> None:
        if target not in TARGETS:
            raise DeviceError(f"the simulator has no target {target!r}; choose one of {', '.join(TARGETS)}")
        self.target, self.checked, self.cache = target, checked, cache
        self._live: dict[int, int] = {}
        start_runtime(cache)

    def allocate(self, size: int) -> Memory:
        try:
            # The system may promise more than it has, and kill the process later.
            if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
                raise MemoryError
            owner = np.empty(size + ALIGNMENT, np.uint8)
        except MemoryError:
            raise LimitError(f"the simulator has no room for {size:,} bytes") from None
        if self.checked:
            owner.fill(0xFF)
        address = owner.ctypes.data + -owner.ctypes.data % ALIGNMENT
        self._live[address] = size
        weakref.finalize(owner, self._live.pop, address)
        return Memory(address, owner)

    def upload(self, address: int, array: Array) -> None:
        self._require("upload", (address, array.nbytes))
        ctypes.memmove(address, _start(array), array.nbytes)

    def download(self, address: int, array: Array) -> None:
        self._require("download", (address, array.nbytes))
        ctypes.memmove(_start(array), address, array.nbytes)

    def adopt(self, value: Any) -> tuple[Memory, DType, tuple[int, ...]] | None:
        return None

    def compile(self, source: str, names: Sequence[str]) -> Sequence[Kernel]:
        return compile_module(source, names, self.target, self.checked, self.cache)

    def launch(self, kernel: Kernel, blocks: int, args: Sequence[np.generic], spans: Iterable[Access] | None) -> None:
        """With None for `spans`, the kernel may read and write any live allocation."""
        if not self.checked:
            spans = ()
        elif spans is None:
            spans = [Access(address, size, True) for address, size in self._live.copy().items()]
        else:
            spans = list(spans)
            self._require(f"kernel {kernel.name}", *(span[:2] for span in spans))
        kernel.run(blocks, args, spans)

    def multiply(self, product: Product, a: int, b: int, c: int) -> None:
        batch, m, n, k = product.batch, product.m, product.n, product.k
        if min(batch, m, n, k) < 1 or (product.dtype, product.result) not in PRODUCT_TYPES:
            raise KernelFault(f"product: BLAS does not take {product}")
        left = self._matrices("A", a, product.a, (batch, m, k), product.dtype)
        right = self._matrices("B", b, product.b, (batch, k, n), product.dtype)
        result = self._matrices("C", c, Matrix(False, n, m * n), (batch, m, n), product.result)
        if self.checked and (np.may_share_memory(result, left) or np.may_share_memory(result, right)):
            raise KernelFault("product: C overlaps an operand")
        wide = np.promote_types(product.dtype, FLOAT32)
        with np.errstate(all="ignore"):
            np.matmul(left.astype(wide, copy=False), right.astype(wide, copy=False), out=result)

    def copy(self, target: int, source: int, size: int) -> None:
        self._require("copy", (target, size), (source, size))
        if self.checked and 0 < abs(target - source) < size:
            raise KernelFault("copy: its source and target overlap")
        ctypes.memmove(target, source, size)

    def synchronize(self) -> None:
        pass

    def _matrices(self, name: str, address: int, matrix: Matrix, shape: tuple[int, int, int], dtype: DType) -> Array:
        least = shape[1 if matrix.transposed else 2]
        if not least <= matrix.leading < 2**31 or matrix.stride < 0 or address % dtype.itemsize:
            raise KernelFault(f"product: BLAS does not take {name} of shape {shape} as {matrix} at {address:#x}")
        steps = (matrix.stride, 1, matrix.leading) if matrix.transposed else (matrix.stride, matrix.leading, 1)
        size = (1 + sum((dim - 1) * step for dim, step in zip(shape, steps))) * dtype.itemsize
        self._require(f"product's {name}", (address, size))
        # One length for all, since ctypes makes a type for each.
        buffer = memoryview((ctypes.c_char * (1 << 46)).from_address(address))[:size]
        return np.ndarray(shape, dtype, buffer, strides=[step * dtype.itemsize for step in steps])

    def _require(self, user: str, *ranges: tuple[int, int]) -> None:
        if not self.checked:
            return
        live = self._live.copy()
        starts = sorted(live)
        for address, size in ranges:
            place = bisect_right(starts, address) - 1
            if size and (size < 0 or place < 0 or address + size > starts[place] + live[starts[place]]):
                raise KernelFault(f"{user}: {size} bytes at {address:#x} are not inside a live allocation")


def _start(array: Array) -> int:
    if not array.flags.c_contiguous:
        raise DeviceError("only contiguous arrays move to and from a device")
    return array.ctypes.data
