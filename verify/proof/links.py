"""The *chain* of a proof between two models: the pairs of values at which its windows end, in the order of the proof.

A report keeps it, so that the proof can be made again without guessing. Like a guess, it is only a hint.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple


class Link(NamedTuple):
    """A value of `after` that is proved equal to one of `before`, in `chain.py` or in `meaning/lockstep.py`."""

    by: Literal["window", "step"]
    before: str
    after: str


class Links:
    """`proved` are those found so far. If some are `kept` from an earlier proof, no others are tried."""

    def __init__(self, kept: Sequence[Link] | None = None) -> None:
        self.proved: dict[Link, None] = {}
        self._is_guessing = kept is None
        self._kept: dict[tuple[str, str], list[str]] = {}
        for by, before, after in kept or ():
            self._kept.setdefault((by, after), []).append(before)

    def partners(self, by: str, after: str, guessed: Callable[[], Iterable[str]]) -> Iterable[str]:
        """The values of `before` to try for one of `after`. A kept one may be any text."""
        return guessed() if self._is_guessing else self._kept.get((by, after), ())

    def add(self, link: Link) -> None:
        self.proved[link] = None
