"""A tape, which is the interpreter's machine code for one segment. `compiled/codes.py` has the format.

It holds no address of an input or an output: each run is given those. A run raises `RunError`, with the node's name,
for an index out of range or an integer divided by 0.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcert.graph.dims import Expr
from graphcert.graph.limits import MAX_WORKSPACE
from graphcert.interp.arena import Shelves
from graphcert.interp.compiled.codes import PROGRESS_WORDS, Fault
from graphcert.interp.compiled.native import machine
from graphcert.interp.faults import FaultSites
from graphcert.interp.sizes import Binding, Size
from graphcert.interp.workers import enlist, workspace

_THREADED_WORK = 1 << 19  # In steps on single elements: what it takes to be worth waking a thread.
_NO_PROGRESS = (0,) * PROGRESS_WORDS


class Blanks:
    """The words of a tape that have symbols in them, and the `shelves` of the buffers whose sizes have."""

    def __init__(self, words: list[Size], shelves: Shelves) -> None:
        """It leaves 0 in their places."""
        self.shelves = shelves
        places = [i for i, word in enumerate(words) if isinstance(word, Expr)]
        distinct: dict[Expr, int] = {}
        self._which = np.array([distinct.setdefault(words[i], len(distinct)) for i in places], np.intp)
        self._places, self._dims = np.array(places, np.intp), list(distinct)
        for i in places:
            words[i] = 0

    def filled(self, words: array[int], binding: Binding) -> array[int]:
        words = words[:]
        np.frombuffer(words, np.int64)[self._places] = np.array(list(map(binding, self._dims)), np.int64)[self._which]
        return words


@dataclass(frozen=True, eq=False)
class Tape:
    """`words` are the code, of so many words as `length` says, and then the table. `sites` are what faults refer to.

    `work` counts steps on single elements, and `shared_work` those that threads can share. `results_size` counts the
    bytes that it writes outside the arena. A tape with `blanks` must be `bound` before it runs.
    """

    words: array[int]
    length: int
    scratch_size: int
    arena_size: int
    results_size: Size
    threads: int
    sites: FaultSites
    work: Size
    shared_work: Size
    blanks: Blanks | None = None

    @property
    def fits(self) -> bool:
        return bool(self.arena_size + self.results_size <= MAX_WORKSPACE)

    def bound(self, binding: Binding) -> Tape | None:
        """None if it would need too much memory."""
        assert self.blanks
        arena_size = self.blanks.shelves.placed(binding, self.arena_size)
        tape = replace(
            self,
            words=self.blanks.filled(self.words, binding),
            arena_size=arena_size,
            results_size=binding(self.results_size),
            work=binding(self.work),
            shared_work=binding(self.shared_work),
            blanks=None,
        )
        return tape if tape.fits else None

    def run(self, addresses: Sequence[int], seed: int, amplitude: float) -> None:
        if not self.length:
            return
        memory, scratch = workspace(self.scratch_size + self.arena_size)
        table = self.words.buffer_info()[0] + 8 * self.length
        shared = array("q", [*_NO_PROGRESS, 0, table, scratch + self.scratch_size, *addresses])

        def take_part(scratch: int, leads: bool) -> int:
            start, progress = self.words.buffer_info()[0], shared.buffer_info()[0]
            return machine()(start, table, progress + 8 * PROGRESS_WORDS, progress, scratch, leads, seed, amplitude)

        def help_out() -> None:
            _kept, own = workspace(self.scratch_size)
            take_part(own, False)

        if self.threads > 1 and self.shared_work >= _THREADED_WORK:
            machine()
            enlist(self.threads - 1, help_out)
        fault = take_part(scratch, True)
        if fault:
            site, index, size = memory[:3]
            raise (
                self.sites.out_of_range(site, index, size) if fault == Fault.INDEX else self.sites.divided_by_zero(site)
            )
