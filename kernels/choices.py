"""Where a kernel of ours and BLAS can both do some work, the card decides: each way is timed at first use.

The two ways sum in different orders. So the answer is kept on disk, and later processes give the same bits.
"""

import hashlib
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from graphcert.graph.errors import LimitError
from graphcert.kernels.cache import cache_folder
from graphcert.kernels.device import Device, Work

Way = Literal["auto", "own", "blas"]

_LINE = re.compile(rb"^([0-9a-f]+) (own|blas)$", re.MULTILINE)


class Choices:
    """The answers for one device. Unless `pinned` is "auto", it is the answer to everything.

    Their file has a line for each, which is appended in one write. The first line for a key holds, so processes that
    time it at the same moment still agree. A line that is damaged is passed over.
    """

    def __init__(self, device: Device, pinned: Way) -> None:
        self._device = device
        self._pinned = pinned
        self._answers: dict[str, bool] = {}

    def prefers_own(self, key: str, own: Callable[[], Work], blas: Callable[[], Work], untimed: bool) -> bool:
        """`key` is a hex digest of the work. `own` and `blas` each prepare their way of doing it, and give that.

        `untimed` is the answer on a device whose times mean nothing. A way that runs out of memory loses; if both
        do, this raises LimitError.
        """
        if self._pinned != "auto":
            return self._pinned == "own"
        if not self._device.is_timed:
            return untimed
        if key not in self._answers:
            self._read()
        if key not in self._answers:
            answer = self._own_is_faster(own, blas)
            self._append(key, answer)
            self._read()
            self._answers.setdefault(key, answer)
        return self._answers[key]

    def _own_is_faster(self, own: Callable[[], Work], blas: Callable[[], Work]) -> bool:
        """One way's memory is let go before the other is prepared."""
        ours = math.inf
        with suppress(LimitError):
            ours = self._device.seconds(own())
        try:
            return ours <= self._device.seconds(blas())
        except LimitError:
            if ours == math.inf:
                raise
            return True

    @cached_property
    def _path(self) -> Path | None:
        folder = cache_folder()
        name = hashlib.sha256(self._device.identity.encode()).hexdigest()[:32]
        return folder / f"{name}.choices" if folder else None

    def _read(self) -> None:
        if self._path:
            with suppress(OSError):
                for key, way in _LINE.findall(self._path.read_bytes()):
                    self._answers.setdefault(key.decode(), way == b"own")

    def _append(self, key: str, answer: bool) -> None:
        if self._path:
            with suppress(OSError), self._path.open("ab", buffering=0) as file:
                # The first newline ends whatever a full disk may have cut short.
                file.write(f"\n{key} {'own' if answer else 'blas'}\n".encode())
