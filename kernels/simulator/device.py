"""The simulator as a device. Its memory is the host's, and its work is done at once."""

import ctypes
import os
import threading
import time
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from graphcert.graph.errors import DeviceError, LimitError
from graphcert.kernels.device import ALIGNMENT, Access, Matrix, Memory, Placed, Product, Work
from graphcert.kernels.simulator.module import TARGETS, Kernel, KernelFault, compile_module, start_runtime
from graphcert.kernels.staging import pieces

PRODUCT_TYPES = {(dtype, result) for dtype in (FLOAT16, BFLOAT16) for result in (dtype, FLOAT32)}
PRODUCT_TYPES |= {(FLOAT32, FLOAT32), (FLOAT64, FLOAT64)}

_Launch = tuple[Kernel, int, Sequence[np.generic], Iterable[Access] | None]


class _Window(ctypes.Array[ctypes.c_char]):
    """Memory from some address on, for NumPy to lay an array over. Under a shared array it has the attributes."""

    _type_ = ctypes.c_char
    _length_ = 1 << 46  # One length for all, since ctypes makes a type for each.
    device: "Simulator"
    owner: object


class _Recording(threading.local):
    """What this thread has launched since `record` began, or None outside it."""

    launches: list[_Launch] | None = None


class Simulator:
    """`checked` makes bad accesses and races raise KernelFault. Without `cache`, no file outlives a compile."""

    name = identity = "sim"
    is_timed = False

    def __init__(self, target: str = "gfx942", checked: bool = False, cache: bool = True) -> None:
        if target not in TARGETS:
            raise DeviceError(f"the simulator has no target {target!r}; choose one of {', '.join(TARGETS)}")
        self.target, self.checked, self.cache = target, checked, cache
        self._live: dict[int, int] = {}
        self._recording = _Recording()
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
        self._begin("upload", (address, array.nbytes))
        for offset, piece in pieces(array):
            ctypes.memmove(address + offset, piece.ctypes.data, piece.nbytes)

    def download(self, address: int, array: Array) -> None:
        self._begin("download", (address, array.nbytes))
        if not array.flags.c_contiguous:
            raise DeviceError("only a contiguous array can be filled from a device")
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def adopt(self, value: Any) -> Placed | None:
        if not isinstance(value, np.ndarray):
            return None
        base: Any = value.base
        while base is not None and type(base) is not _Window:
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
        if base is None or base.device is not self:
            return None
        strides = None if value.flags.c_contiguous else value.strides
        return Placed(Memory(value.ctypes.data, base.owner), value.dtype, value.shape, strides)

    def share(self, placed: Placed) -> Array:
        (address, owner), dtype, shape, strides = placed
        start = address if strides is None else placed.extent()[0]
        window: Any = _Window.from_address(start)
        window.device, window.owner = self, owner
        return np.ndarray(shape, dtype, window, address - start, strides)

    def compile(self, source: str, names: Sequence[str]) -> Sequence[Kernel]:
        return compile_module(source, names, self.target, self.checked, self.cache)

    def launch(self, kernel: Kernel, blocks: int, args: Sequence[np.generic], spans: Iterable[Access] | None) -> None:
        """With None for `spans`, the kernel may read and write any live allocation."""
        if self._recording.launches is None:
            self._run(kernel, blocks, args, spans)
        else:
            self._recording.launches.append((kernel, blocks, tuple(args), spans))

    def record(self, work: Work) -> Work | None:
        self._begin("record")
        launches = self._recording.launches = []
        try:
            work()
        finally:
            self._recording.launches = None

        def replay() -> None:
            self._begin("replay")
            for launch in launches:
                self._run(*launch)

        return replay

    def seconds(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def multiply(self, product: Product, a: int, b: int, c: int) -> None:
        self._begin("product")
        batch, m, n, k = product.batch, product.m, product.n, product.k
        if min(batch, m, n, k) < 1 or (product.dtype, product.result) not in PRODUCT_TYPES:
            raise KernelFault(f"product: BLAS does not take {product}")
        left = self._matrices("A", a, product.a, (batch, m, k), product.dtype)
        right = self._matrices("B", b, product.b, (batch, k, n), product.dtype)
        result = self._matrices("C", c, Matrix(False, n, m * n), (batch, m, n), product.result)
        if self.checked and (np.may_share_memory(result, left) or np.may_share_memory(result, right)):
            raise KernelFault("product: C overlaps an operand")
        wide = FLOAT64 if product.dtype == FLOAT64 else FLOAT32
        with np.errstate(all="ignore"):
            result[...] = left.astype(wide, copy=False) @ right.astype(wide, copy=False)

    def copy(
        self, target: int, source: int, size: int, rows: int = 1, target_pitch: int = 0, source_pitch: int = 0
    ) -> None:
        if min(size, rows, target_pitch, source_pitch) < 0 or (rows > 1 and target_pitch < size):
            raise KernelFault(f"copy: {rows} rows of {size} bytes cannot be {target_pitch} and {source_pitch} apart")
        sides = ((target, target_pitch), (source, source_pitch)) if size and rows else ()
        self._begin("copy", *((address, (rows - 1) * pitch + size) for address, pitch in sides))
        if sides:
            written, read = (_array(address, (rows, size), np.dtype(np.uint8), (pitch, 1)) for address, pitch in sides)
            if self.checked and sides[0] != sides[1] and np.shares_memory(written, read):
                raise KernelFault("copy: its source and target overlap")
            written[...] = read

    def clear(self, address: int, size: int) -> None:
        self._begin("clear", (address, size))
        ctypes.memset(address, 0, size)

    def resume(self) -> None:
        """Its work is done at once."""

    def synchronize(self) -> None:
        self._begin("synchronize")

    def _run(self, kernel: Kernel, blocks: int, args: Sequence[np.generic], spans: Iterable[Access] | None) -> None:
        if not self.checked:
            spans = ()
        elif spans is None:
            spans = [Access(address, size, True) for address, size in self._live.copy().items()]
        else:
            spans = tuple(spans)
            self._require(f"kernel {kernel.name}", *(span[:2] for span in spans))
        kernel.run(blocks, args, spans)

    def _matrices(self, name: str, address: int, matrix: Matrix, shape: tuple[int, int, int], dtype: DType) -> Array:
        least = shape[1 if matrix.transposed else 2]
        if not least <= matrix.leading < 2**31 or matrix.stride < 0 or address % dtype.itemsize:
            raise KernelFault(f"product: BLAS does not take {name} of shape {shape} as {matrix} at {address:#x}")
        steps = (matrix.stride, 1, matrix.leading) if matrix.transposed else (matrix.stride, matrix.leading, 1)
        size = (1 + sum((dim - 1) * step for dim, step in zip(shape, steps))) * dtype.itemsize
        self._require(f"product's {name}", (address, size))
        return _array(address, shape, dtype, [step * dtype.itemsize for step in steps])

    def _begin(self, user: str, *ranges: tuple[int, int]) -> None:
        """The start of any work but a launch."""
        if self._recording.launches is not None:
            raise KernelFault(f"{user}: only launches can be recorded")
        self._require(user, *ranges)

    def _require(self, user: str, *ranges: tuple[int, int]) -> None:
        if not (self.checked and ranges):
            return
        live = self._live.copy()
        starts = sorted(live)
        for address, size in ranges:
            place = bisect_right(starts, address) - 1
            if size and (size < 0 or place < 0 or address + size > starts[place] + live[starts[place]]):
                raise KernelFault(f"{user}: {size} bytes at {address:#x} are not inside a live allocation")


def _array(address: int, shape: Sequence[int], dtype: DType, strides: Sequence[int]) -> Array:
    return np.ndarray(shape, dtype, memoryview(_Window.from_address(address)), strides=strides)
