"""graphcert as a `Runner`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import graphcert
from graphcert.kernels.device import Device, Placed
from graphcert.kernels.gpu import Gpu
from graphcert.kernels.simulator import Simulator

DEVICES = {"gpu": Gpu, "sim": Simulator}


def place(device: Device, array: np.ndarray) -> Any:
    memory = device.allocate(max(1, array.nbytes))
    if array.size:
        device.upload(memory.address, array)
    return device.share(Placed(memory, array.dtype, array.shape, None))


class HostRunner:
    """Its inputs are NumPy arrays, until results are fed back."""

    def __init__(self, session: graphcert.Session) -> None:
        self.session = session

    def place(self, array: np.ndarray) -> Any:
        return array

    def run(self, feeds: Mapping[str, Any]) -> Sequence[Any]:
        return self.session.run(None, feeds)


class CardRunner(HostRunner):
    def __init__(self, device: Device, path: Path, products: str = "auto") -> None:
        super().__init__(graphcert.Session(path, device, on_device=True, products=products))
        self._device = device

    def place(self, array: np.ndarray) -> Any:
        return place(self._device, array)

    def fetch(self, output: Any) -> np.ndarray:
        """A cache that grows in place has gaps, so all that it spans is downloaded."""
        placed = self._device.adopt(output)
        start, size = placed.extent()
        spanned = np.empty(size, np.uint8)
        self._device.download(start, spanned)
        return np.ndarray(placed.shape, placed.dtype, spanned, placed.memory.address - start, placed.strides)

    def wait(self) -> None:
        self._device.synchronize()
