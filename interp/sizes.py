"""Sizes while a plan is made for many sizes at once.

Such a plan is made on an `Example`: each symbol has a value there, and a question that the dims' algebra leaves open
is answered as the example answers it. The answer becomes a *guard*, and the plan serves all sizes that pass its guards.
So planning reads as if it had numbers, which it has in a plan for one size, and there is no example.

Every dim of a shape is `settled` first. After that `==` on sizes is safe without a guard, if all that follows from
"not the same expression" is a slower way to the same result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from graphcert.graph import dims
from graphcert.graph.dims import Call, Dim, Expr, Symbol
from graphcert.graph.limits import MAX_ELEMENTS, MAX_RUN_ELEMENTS, check_size

Size: TypeAlias = Any
"""A `Dim`. It is not typed as one, since views also serve planners that have only integers."""

_WORD = 1 << 63


class SizeNeeded(Exception):
    """The plan cannot be made without the number that a symbol stands for."""


class Derivation(NamedTuple):
    """A number that is no polynomial of the sizes, but this `function` of them."""

    function: Callable[..., int]
    args: tuple[Dim, ...]


class Binding:
    """Called with a dim, it gives its value where the symbols have these `values`, or follow by their `derivations`."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = dict(values)
        self.derivations: dict[str, Derivation] = {}
        self._known: dict[str, int] = {}

    def __call__(self, dim: Dim) -> int:
        if not isinstance(dim, Expr):
            return dim
        total = self._known.get(dim.order)
        if total is None:
            total = 0
            for monomial, term in dim.terms.items():
                for atom in monomial:
                    term *= self._symbol(atom.name) if isinstance(atom, Symbol) else self._call(atom)
                total += term
            self._known[dim.order] = total
        return total

    def _symbol(self, name: str) -> int:
        if name not in self.values:
            function, args = self.derivations[name]
            self.values[name] = function(*map(self, args))
        return self.values[name]

    def _call(self, call: Call) -> int:
        return call.of(list(map(self, call.args))) or 0


class Example(Binding):
    """`guards` has the least and the greatest value that each expression may take."""

    def __init__(self, values: Mapping[str, int]) -> None:
        super().__init__(values)
        self.guards: dict[Expr, tuple[float, float]] = {}
        self._settled: dict[Expr, Dim] = {}
        self._by_value: dict[int, Expr] = {}
        self._derived: dict[Derivation, Dim] = {}

    def guard(self, dim: Dim, low: float, high: float) -> None:
        if not low <= self(dim) <= high:
            raise SizeNeeded
        if isinstance(dim, Expr) and not (low <= dim.bounds[0] and dim.bounds[1] <= high):
            least, most = self.guards.get(dim, (low, high))
            self.guards[dim] = max(low, least), min(high, most)

    def settled(self, dim: Expr) -> Dim:
        if dim not in self._settled:
            value = self(dim)
            plain = self._by_value.setdefault(value, dim) if value > 1 else max(value, 0)
            self.guard(dim - plain, 0, 0)
            self.guard(dim, 2 if value > 1 else 0, math.inf)
            self._settled[dim] = plain
        return self._settled[dim]

    def derived(self, derivation: Derivation) -> Dim:
        if derivation not in self._derived:
            name = f"derived{len(self._derived)}"
            self.derivations[name], self._derived[derivation] = derivation, dims.symbol(name, 0, 1 << 32)
        return self._derived[derivation]


_example: ContextVar[Example] = ContextVar("example")


@contextmanager
def planning_on(example: Example) -> Iterator[None]:
    token = _example.set(example)
    try:
        yield
    finally:
        _example.reset(token)


def is_planning() -> bool:
    return _example.get(None) is not None


def current_binding() -> Binding:
    """Of the symbols to their values in the example, if there is one."""
    example, binding = _example.get(None), Binding({})
    if example:
        binding.values, binding.derivations = dict(example.values), example.derivations
    return binding


def settled(size: Size) -> Size:
    """The same size as a number, or as an expression that is 2 or more. Those that are equal become one expression."""
    return _example.get().settled(size) if isinstance(size, Expr) else size


def settled_shape(shape: tuple[Size, ...]) -> tuple[Size, ...]:
    return tuple(map(settled, shape)) if is_planning() else shape


def at_most(a: Size, b: Size) -> bool:
    gap = b - a
    if not isinstance(gap, Expr):
        return bool(gap >= 0)
    example = _example.get()
    holds = example(gap) >= 0
    example.guard(gap, *((0, math.inf) if holds else (-math.inf, -1)))
    return holds


def checked_size(shape: tuple[Size, ...], limit: int = MAX_RUN_ELEMENTS) -> Size:
    """The number of elements. Raises `LimitError` if that is too many."""
    if not is_planning():
        return check_size(shape, limit)
    shape = settled_shape(shape)
    size_within(tuple(size for size in shape if size != 0), limit)
    return math.prod(shape)


def size_within(shape: tuple[Size, ...], limit: int = MAX_ELEMENTS) -> Size:
    """The same for sizes that are not settled, and that stay so."""
    if not is_planning():
        return check_size(shape, limit)
    _example.get().guard(math.prod(shape), 0, limit)
    return math.prod(shape)


def within_a_word(number: Size) -> Size:
    """As a signed word of 64 bits."""
    if isinstance(number, Expr):
        _example.get().guard(number, -_WORD, _WORD - 1)
        return number
    return (number + _WORD) % (2 * _WORD) - _WORD


def typical(size: Size) -> int:
    """Its value in the example, with no guard: for a choice that is right either way, and only faster or slower."""
    return _example.get()(size) if isinstance(size, Expr) else size


def derived(function: Callable[..., int], *args: Size) -> Size:
    """What the function gives for these sizes, which is from 0 to 2^32. If they have symbols, it is a new symbol."""
    return function(*args) if dims.static(args) is not None else _example.get().derived(Derivation(function, args))


def surely_below(a: Size, b: Size) -> bool:
    """At every size, with no guard: for a shortcut that need not be taken."""
    gap = b - a
    return gap > 0 if isinstance(gap, int) else dims.at_most(1, gap) is True


def common_factor(*sizes: Size) -> int:
    """The greatest number that divides their every term, and so divides them at every size."""
    return math.gcd(*(factor for size in sizes for factor in dims.terms(size).values()))


def quotient(total: Size, part: Size) -> Size | None:
    """None unless it is whole at every size."""
    if isinstance(total, Expr) or isinstance(part, Expr):
        return dims.divide_exactly(total, part)
    return None if total % part else total // part
