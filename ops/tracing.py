"""What an op learns or demands of symbolic dims while it is traced.

With plain integers every demand is settled at once. Shape analysis and the interpreter's plans open a `SymbolicTrace`,
which collects those that depend on the sizes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from graphcert.graph import dims
from graphcert.graph.claims import claimed
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.errors import RunError


@dataclass(frozen=True)
class Requirement:
    """`holds` must be 1 for the graph to run. `usual` is 1 in the ordinary way of meeting it."""

    holds: Dim
    usual: Dim


@dataclass
class SymbolicTrace:
    """Where one of its `shortcuts` is 1, a trace with numbers takes another way, which may give other bits."""

    stem: str
    requirements: list[Requirement] = field(default_factory=list)
    shortcuts: list[Dim] = field(default_factory=list)
    unknowns: int = 0


_current: ContextVar[SymbolicTrace | None] = ContextVar("trace", default=None)


@contextmanager
def symbolic(stem: str) -> Iterator[SymbolicTrace]:
    trace = SymbolicTrace(stem)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def is_symbolic() -> bool:
    return _current.get() is not None


def unknown_dim(low: int = 0, high: int = dims.MAX_DIM) -> Dim:
    """A dim that depends on data. For shape rules only."""
    trace = _current.get()
    assert trace is not None
    trace.unknowns += 1
    return dims.symbol(f"{trace.stem}#dim{trace.unknowns}", low, high)


def require(holds: Dim | bool, problem: str, *details: object, usual: Dim | None = None) -> None:
    """Demand that `holds` is 1. `problem` is a format string for `details`."""
    if isinstance(holds, dims.Expr):
        trace = _current.get()
        assert trace is not None
        trace.requirements.append(Requirement(holds, holds if usual is None else usual))
    elif not holds:
        raise RunError(problem.format(*(list(d) if isinstance(d, tuple) else d for d in details)))


def has_shortcut(where: Dim) -> None:
    if (trace := _current.get()) is not None:
        trace.shortcuts.append(where)


def require_at_most(a: Dim, b: Dim, problem: str, *details: object) -> None:
    known = dims.at_most(a, b)
    require(dims.is_positive(b - a + 1) if known is None else known, problem, *details)


def same(a: Dim, b: Dim) -> Dim:
    """Demand that two dims are equal, and give the plainer one."""
    if a == b:
        return a
    require(dims.is_zero(a - b), "the dims {} and {} must be equal", a, b)
    return min(a, b, key=dims.complexity)


def same_shape(a: Shape, b: Shape) -> Shape:
    require(len(a) == len(b), "the shapes {} and {} must be equal", a, b)
    return tuple(map(same, a, b))


def broadcast_shape(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape != result:
            rank = max(len(shape), len(result))
            pairs = zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape)
            result = tuple(_broadcast_dim(a, b, shapes) for a, b in pairs)
    return result


def _broadcast_dim(a: Dim, b: Dim, shapes: tuple[Shape, ...]) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    alike = dims.is_zero(a - b)
    holds = dims.maximum(alike, dims.is_zero(a - 1), dims.is_zero(b - 1))
    require(holds, "the shapes {} do not broadcast", [list(shape) for shape in shapes], usual=alike)
    return _broadcast(a, b)


@claimed
def _broadcast(a: Dim, b: Dim) -> Dim:
    never_one = [dim for dim in (a, b) if dims.equal(dim, 1) is False]
    if never_one:
        return min(never_one, key=dims.complexity)
    for one, other in ((a, b), (b, a)):  # Where one is 0, so is the result. Only elsewhere does the other count.
        if isinstance(one, dims.Expr) and isinstance(size := one.atom, dims.Symbol) and size.low == 0 < size.high:
            filled = dims.symbol(size.name, 1, size.high)
            if dims.substitute(other, {size.name: filled}) == filled:
                return one
    larger = dims.maximum(a, b)
    # 0 with 1 gives 0, which is the one case where the result is not the larger.
    if dims.vanishes_with(larger, a) and dims.vanishes_with(larger, b):
        return larger
    return dims.select(dims.is_zero(a - 1), b, a)
