"""Guessing from one run which values two models have in common.

Values with the same bits are found by their digests. Floats that are only near each other are found by a sketch: 64 of
their elements, from the same places in each. A guess may be wrong or missing, and nothing rests on it.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array, DType

_NEAR = 1e-3


class _Stored(Protocol):
    """A tensor of a run. Its `array` may be of a wider type than the declared `dtype`."""

    array: Array
    dtype: DType


class Run(Protocol):
    """What hints need of a run: a digest of each value, and the value itself unless it is `unstored`."""

    @property
    def digests(self) -> Mapping[str, bytes]: ...
    @property
    def unstored(self) -> Collection[str]: ...
    def __getitem__(self, name: str, /) -> _Stored | tuple[_Stored, ...]: ...


class Hints:
    """Which values of `before` were, in one run, equal or near to a value of `after`."""

    def __init__(self, old: Run, new: Run, names: Sequence[str]) -> None:
        self._old, self._new = old, new
        self._names = [name for name in names if name in old.digests]
        self._by_digest: defaultdict[bytes, list[str]] = defaultdict(list)
        for name in self._names:
            self._by_digest[old.digests[name]].append(name)

    def like(self, name: str) -> list[str]:
        """The values of `before` that had the bits of this one of `after`, or else those near it, the nearest first."""
        if equal := self._by_digest.get(self._new.digests[name]):
            return equal
        if name in self._new.unstored:  # Most tools keep names.
            return [name] if name in self._old.unstored and name in self._names else []
        kind, sketch = _sketch(self._new[name])
        if kind not in self._sketches:
            return []
        names, sketches = self._sketches[kind]
        gaps = np.abs(sketches - sketch).max(axis=1)
        near = np.flatnonzero(gaps <= _NEAR * np.abs(sketch).max())
        return [names[i] for i in near[np.argsort(gaps[near], kind="stable")]]

    @cached_property
    def _sketches(self) -> Mapping[Hashable, tuple[list[str], Array]]:
        """For each type, the values of `before` that have it, and a row for each."""
        by_type: defaultdict[Hashable, dict[str, Array]] = defaultdict(dict)
        for name in self._names:
            kind, sketch = _sketch(None if name in self._old.unstored else self._old[name])
            if kind is not None:
                by_type[kind][name] = sketch
        return {kind: (list(rows), np.stack(list(rows.values()))) for kind, rows in by_type.items()}


def _sketch(x: _Stored | tuple[_Stored, ...] | None) -> tuple[Hashable, Array]:
    """A float tensor's type, and some of its elements."""
    if x is None or isinstance(x, tuple) or not dtypes.is_float(x.dtype) or not x.array.size:
        return None, np.zeros(1)
    picked = x.array.reshape(-1)[_places(x.array.size)]
    picked = picked.astype(np.float32)
    return (x.dtype, x.array.shape), np.where(np.isfinite(picked), picked, 0).astype(np.float64)


@lru_cache(1 << 8)
def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=64)
