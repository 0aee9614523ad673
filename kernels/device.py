"""What a plan needs of a GPU, or of the simulator. Work is done in the order in which it is asked for."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphcert.graph.dtypes import Array, DType

BLOCK = 256
"""Threads in every block."""

ALIGNMENT = 256
"""Of every allocation, in bytes."""

Work = Callable[[], None]
"""Calls that ask something of a device."""


class Memory(NamedTuple):
    """It is freed once nothing refers to its `owner`, which can be weakly referenced."""

    address: int
    owner: object


class Placed(NamedTuple):
    """An array on a device, with its first element at `memory`. `strides` are in bytes, or None if it is contiguous."""

    memory: Memory
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None

    def extent(self) -> tuple[int, int]:
        """The address of its lowest byte, and the number of bytes from there to its end."""
        start, size = self.memory.address, self.dtype.itemsize
        if self.strides is None or 0 in self.shape:
            return start, size * math.prod(self.shape)
        for dim, stride in zip(self.shape, self.strides):
            reach = (dim - 1) * stride
            if reach < 0:
                start += reach
            size += abs(reach)
        return start, size


class Access(NamedTuple):
    """One tensor that a kernel may read, and perhaps write."""

    address: int
    size: int
    writable: bool


class Matrix(NamedTuple):
    """`leading` elements lie between its rows, or its columns if it is `transposed`, and `stride` between batches."""

    transposed: bool
    leading: int
    stride: int


@dataclass(frozen=True)
class Product:
    """`batch` times C[m, n] = A[m, k] @ B[k, n], with C contiguous. No size is 0.

    `dtype` is that of A and B: float16, bfloat16, float32 or float64.
    `result` is the same, or float32 for the first two. Sums accumulate in float32 or wider.
    """

    batch: int
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    dtype: DType
    result: DType


class Device(Protocol):
    name: str
    identity: str
    """The kind of card, and the versions of what drives it: all that its times depend on."""
    is_timed: bool
    """Whether `seconds` says anything of a GPU's speed."""

    def allocate(self, size: int) -> Memory:
        """Raises LimitError if there is no room."""

    def upload(self, address: int, array: Array) -> None:
        """An array of any strides lands in row-major order. It may be changed as soon as this returns."""

    def download(self, address: int, array: Array) -> None:
        """Fills a contiguous array, once all earlier work is done."""

    def adopt(self, value: Any) -> Placed | None:
        """An array that is on this device already; None for anything else.

        For an array from `share`, or a view of one, the memory has the owner that was shared.
        """

    def share(self, placed: Placed) -> Any:
        """An array for the caller over that memory. It and its views keep the memory's owner alive."""

    def compile(self, source: str, names: Sequence[str]) -> Sequence[Any]:
        """The named kernels of one module. `source` is whole: it starts with the prelude."""

    def launch(self, kernel: Any, blocks: int, args: Sequence[np.generic], spans: Iterable[Access]) -> None:
        """`args` have the parameters' own types, with pointers as uint64. Only a checker iterates `spans`.

        It does so for each replay of a graph too, as they may have moved since.
        """

    def record(self, work: Work) -> Work | None:
        """What replays the launches of `work` as one graph, or None if the device cannot. Nothing runs yet.

        `work` calls only `launch`. The graph has the arguments' values, so their memory must outlive its replays.
        """

    def seconds(self, work: Work) -> float:
        """The device's time for one call of `work`, which may be called many times."""

    def multiply(self, product: Product, a: int, b: int, c: int) -> None: ...

    def copy(
        self, target: int, source: int, size: int, rows: int = 1, target_pitch: int = 0, source_pitch: int = 0
    ) -> None:
        """`rows` runs of `size` bytes, which start a pitch apart. No run that is written overlaps any other."""

    def clear(self, address: int, size: int) -> None:
        """Fills with zeros."""

    def resume(self) -> None:
        """Puts later work behind all earlier work, though the caller may have changed streams."""

    def synchronize(self) -> None: ...
