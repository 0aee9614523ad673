"""What lowering makes of a tensor: a `View` of memory, or a `Lazy`, which is elementwise work still to be done.

A `Lazy` is an *expansion* if its result is large, and several times as large as all that it reads. Dequantized weights
are the common case. An expansion is not stored unless it must be: a product computes it a panel at a time
(`panels.py`), and a gather computes only the elements that it picks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias, cast

from graphcert.interp.compiled.codes import Region, Step, Storage
from graphcert.interp.layout import WIDTHS, Buffer, View
from graphcert.interp.sizes import typical

ROUNDING_STEPS = frozenset({Step.F_ADD, Step.F_SUB, Step.F_MUL, Step.F_DIV})
"""They round to float32 themselves, if they are given an `extra`."""

IN_ORDER = frozenset({Step.PUT, Step.SCAN, Step.INDEX, Step.I_DIV, Step.I_FMOD, Step.U_DIV, Step.U_FMOD})
"""Steps that depend on earlier elements, or may fault."""

LARGE = 1 << 15
"""In elements. Anything smaller stays in the cache, and is stored."""

_GROWTH = 3  # More than a float32 grows by in exact mode, and less than a byte does in any.


class Lazy:
    """Elementwise work that is not on the tape yet, so that its user can fuse it.

    `extra` fills the words of the step that registers do not. A view there stands for its descriptor.
    """

    __slots__ = ("args", "extra", "shape", "step", "steps")

    def __init__(self, step: Step, args: Sequence[Lanes], shape: tuple[int, ...], *extra: int | View) -> None:
        self.step = step
        self.args = args
        self.shape = shape
        self.extra = extra
        self.steps = 1
        for arg in args:
            if isinstance(arg, Lazy):
                self.steps += arg.steps

    @property
    def is_single(self) -> bool:
        """Whether it rounds to float32."""
        return self.step is Step.TO_FLOAT32 or (self.step in ROUNDING_STEPS and bool(self.extra))

    @property
    def target(self) -> View:
        """The memory that a step such as STORE, REDUCE or ROWS works on."""
        return next(word for word in reversed(self.extra) if isinstance(word, View))

    def parts(self) -> Iterator[Lanes]:
        """Itself, the work below it, and the views that they touch."""
        yield self
        for part in (*self.args, *self.extra):
            if isinstance(part, Lazy):
                yield from part.parts()
            elif isinstance(part, View):
                yield part

    def is_expansion(self, storage: Storage) -> bool:
        count = typical(math.prod(self.shape))
        if count < LARGE or any(isinstance(part, Lazy) and part.step in IN_ORDER for part in self.parts()):
            return False
        return (
            _GROWTH * sum(part.bytes_read for part in self.parts() if isinstance(part, View)) <= count * WIDTHS[storage]
        )

    def at(self, positions: View) -> Lazy:
        """The same work, for only the elements at these row-major positions."""

        def picked(term: Lanes) -> Lanes:
            if isinstance(term, Lazy) and term.step is Step.ROWS:
                starts, row = cast(tuple[View, View], term.extra)
                columns = View(Buffer(Region.ABSOLUTE), Storage.IOTA, 0, row.shape, row.strides)
                grid = starts.shape[0], row.shape[0]
                parts = [Lazy(Step.PICK, [positions], positions.shape, x.broadcast(grid)) for x in (starts, columns)]
                return Lazy(Step.FETCH, [Lazy(Step.I_ADD, parts, positions.shape)], positions.shape, row)
            if isinstance(term, Lazy):
                return Lazy(term.step, list(map(picked, term.args)), positions.shape, *term.extra)
            if math.prod(term.shape) == 1:
                return term.laid_out((), ())
            return Lazy(Step.PICK, [positions], positions.shape, term.broadcast(self.shape))

        return cast(Lazy, picked(self))


Lanes: TypeAlias = View | Lazy
