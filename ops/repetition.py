"""Work that repeats along an axis, as an LSTM's does.

An analysis sees one step, on operands of which it knows nothing. The interpreter's trace has the step once, as a loop.
Any other trace has a copy of it for each trip.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import TypeAlias

from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT64
from graphcert.graph.errors import LimitError
from graphcert.graph.limits import MAX_TRIPS
from graphcert.ops import prim
from graphcert.ops.primitives import broadcast, concat, gather, reshape, strided
from graphcert.ops.tensor import Tensor, literal, opaque
from graphcert.ops.tracing import is_symbolic, require_at_most, same

Tensors: TypeAlias = tuple[Tensor, ...]

_LEAST_LOOPED = 3

_takes_loops = ContextVar("takes_loops", default=False)


@contextmanager
def taking_loops(takes: bool) -> Iterator[None]:
    """Whether the trace that is made meanwhile may have the primitives of a loop."""
    token = _takes_loops.set(takes)
    try:
        yield
    finally:
        _takes_loops.reset(token)


def recur(step: Callable[[Tensors, Tensors], Tensors], state: Tensors, series: Tensors) -> tuple[Tensors, Tensor]:
    """Run `state = step(state, slices)` along the first axis of `series`. The state keeps its shapes.

    Gives the last state, and the first member of every new state stacked.
    """
    count = reduce(same, (x.shape[0] for x in series))
    if is_symbolic() and not _takes_loops.get():
        state = step(state, tuple(opaque(x.dtype, x.shape[1:]) for x in series))
        last = tuple(Tensor(prim.Opaque("recurs"), (), s.dtype, s.shape) for s in state)
        return last, Tensor(prim.Opaque("recurs"), (), state[0].dtype, (count, *state[0].shape))
    if count == 0:
        return state, broadcast(state[0], (0, *state[0].shape))

    def with_row(state: Tensors, slices: Tensors) -> tuple[Tensors, Tensors]:
        new = step(state, slices)
        return new, new[:1]

    last, (history,) = swept(with_row, state, series)
    return last, history


def swept(
    step: Callable[[Tensors, Tensors], tuple[Sequence[Tensor], Sequence[Tensor]]], state: Tensors, series: Tensors
) -> tuple[Tensors, Tensors]:
    """The last state and the stacked rows, where `step` gives a new state and rows. The series are not empty."""
    count = series[0].shape[0]
    if not isinstance(count, int) or (_takes_loops.get() and count >= _LEAST_LOOPED):
        require_at_most(_LEAST_LOOPED, count, "only a plan of the interpreter has a loop of {} trips", count)
        return loop(count, lambda trip, state: step(state, tuple(gather(x, [trip]) for x in series)), state)
    if count > MAX_TRIPS:
        raise LimitError(f"a recurrence of {count:,} steps passes the limit of {MAX_TRIPS:,}")
    rows = []
    for i in range(count):
        new, row = step(state, tuple(reshape(strided(x, 0, i, 1), x.shape[1:]) for x in series))
        state = tuple(new)
        rows.append([reshape(y, (1, *y.shape)) for y in row])
    return state, tuple(concat(column, 0) for column in zip(*rows))


def loop(
    count: Dim, trip: Callable[[Tensor, Tensors], tuple[Sequence[Tensor], Sequence[Tensor]]], state: Tensors
) -> tuple[Tensors, Tensors]:
    """The same as primitives. `trip` is given its number and the state. No loop lies within another."""
    carried = tuple(Tensor(prim.Carried(), (x,), x.dtype, x.shape) for x in (literal(0, INT64), *state))
    with taking_loops(False):
        new, rows = trip(carried[0], carried[1:])
    whole = Tensor(prim.Repeat(count, len(carried)), (*carried, carried[0] + 1, *new, *rows), INT64, ())
    forms = [*((x.dtype, x.shape) for x in state), *((y.dtype, (count, *y.shape)) for y in rows)]
    results = tuple(Tensor(prim.Outcome(i), (whole,), *form) for i, form in enumerate(forms, 1))
    return results[: len(state)], results[len(state) :]
