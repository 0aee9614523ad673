"""A device that does nothing but count, so that a model of any size can be planned and its host time measured."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.kernels.device import ALIGNMENT, Access, Memory, Placed, Product, Work


class _Owner:
    """Of one allocation."""


class IdleArray:
    """What the caller gets for a result. It has no elements."""

    __slots__ = ("placed",)

    def __init__(self, placed: Placed) -> None:
        self.placed = placed


@dataclass
class Counts:
    """Launches include BLAS's. What is uploaded, downloaded and copied is in bytes."""

    launches: int = 0
    kernels: int = 0
    uploaded: int = 0
    downloaded: int = 0
    copied: int = 0


class Idle:
    """It never uses an address twice, reads no array that is uploaded, and gives zeros for a download."""

    name = identity = "idle"
    is_timed = False

    def __init__(self) -> None:
        self.counts = Counts()
        self._free = ALIGNMENT

    def allocate(self, size: int) -> Memory:
        address = self._free
        self._free += (size // ALIGNMENT + 1) * ALIGNMENT
        return Memory(address, _Owner())

    def upload(self, address: int, array: np.ndarray) -> None:
        self.counts.uploaded += array.nbytes

    def download(self, address: int, array: np.ndarray) -> None:
        self.counts.downloaded += array.nbytes
        array.fill(0)

    def adopt(self, value: Any) -> Placed | None:
        return value.placed if type(value) is IdleArray else None

    def share(self, placed: Placed) -> IdleArray:
        return IdleArray(placed)

    def compile(self, source: str, names: Sequence[str]) -> Sequence[str]:
        self.counts.kernels += len(names)
        return names

    def launch(self, kernel: Any, blocks: int, args: Sequence[np.generic], spans: Iterable[Access]) -> None:
        self.counts.launches += 1

    def record(self, work: Work) -> None:
        """It has no graphs, so the host pays for every launch."""

    def seconds(self, work: Work) -> float:
        return 0.0

    def multiply(self, product: Product, a: int, b: int, c: int) -> None:
        self.counts.launches += 1

    def copy(
        self, target: int, source: int, size: int, rows: int = 1, target_pitch: int = 0, source_pitch: int = 0
    ) -> None:
        self.counts.copied += size * rows

    def clear(self, address: int, size: int) -> None:
        pass

    def resume(self) -> None:
        pass

    def synchronize(self) -> None:
        pass
