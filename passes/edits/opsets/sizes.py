"""Nodes that compute symbolic dims at run time, from the operands of the node that a draft replaces."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import cast

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Atom, Dim, Expr, Shape, Symbol
from graphcert.graph.dtypes import BOOL, INT64
from graphcert.graph.types import TensorType
from graphcert.passes.edits.opsets.draft import Draft, Obstacle, Operand

_ALLOWZERO_SINCE = 14


class Sizes:
    """`types` are those of the operands, with a symbol of its own for each dim that the others do not spell out.

    A trace that starts from those has only dims that can be computed here.
    """

    def __init__(self, d: Draft) -> None:
        self._d = d
        self._values: dict[Dim, str] = {}
        self._measured: dict[str, str] = {}
        self._sources = {dim: (name, is_element, i) for name, is_element, i, dim in reversed(list(_places(d)))}
        own: dict[Dim | float, Dim] = {}
        for dim, source in list(self._sources.items()):
            if not all(dims.symbol(s.name, s.low, s.high) in self._sources for s in dims.symbols(dim)):
                own[dim] = dims.symbol(f"{d.used[0]}#operand{len(own)}", *dims.bounds(dim))
                self._sources[own[dim]] = source
        self.types: dict[str, TensorType] = {}
        for name in d.node.reads:
            type_ = d.type(name)
            shape = type_.shape and tuple(own.get(dim, dim) for dim in type_.shape)
            elements = type_.elements and tuple(own.get(x, x) for x in type_.elements)
            self.types[name] = TensorType(type_.dtype, shape, elements)

    def vector(self, sizes: Sequence[Dim]) -> Operand:
        if (numbers := dims.static(sizes)) is not None:
            return numbers
        parts: list[Operand] = []
        for _, run in groupby(sizes, lambda size: isinstance(size, int)):
            group = list(run)
            numbers = dims.static(group)
            parts += map(self._value, group) if numbers is None else [numbers]
        return parts[0] if len(parts) == 1 else self._d.op("Concat", *parts, axis=0)

    def scalar(self, size: Dim) -> str:
        return self._d.scalar(size, INT64) if isinstance(size, int) else self._d.op("Squeeze", self._value(size), [0])

    def reshaped(self, x: str, shape: Shape, old: Shape | None = None) -> str:
        """`x` in this shape, even where that has a 0. Its `old` shape is by default the one that analysis gives."""
        d, old = self._d, self._d.shape(x) if old is None else old
        if (target := constant_target(old, shape)) is not None:
            return d.op("Reshape", x, target)
        if (axes := _ones_between(old, shape)) is not None:
            return d.op("Unsqueeze", x, axes)
        if (axes := _ones_between(shape, old)) is not None:
            return d.op("Squeeze", x, axes)
        if zeros_are_copies(old, shape):
            return d.op("Reshape", x, self.vector([0 if old[i : i + 1] == (n,) else n for i, n in enumerate(shape)]))
        return reshaped_to(d, x, self.vector(shape))

    def _value(self, size: Dim) -> str:
        """A vector of one element."""
        if isinstance(size, int):
            return self._d.constant(np.array([size], INT64))
        if size not in self._values:
            self._values[size] = self._read(*self._sources[size]) if size in self._sources else self._computed(size)
        return self._values[size]

    def _read(self, name: str, is_element: bool, index: int) -> str:
        d = self._d
        if is_element:
            flat = name if len(d.shape(name)) == 1 else d.op("Reshape", name, [-1])
            return d.cast(flat if d.shape(flat) == (1,) else d.op("Gather", flat, [index]), INT64)
        if name not in self._measured:
            self._measured[name] = d.op("Shape", name)
        return d.op("Gather", self._measured[name], [index])

    def _computed(self, size: Expr) -> str:
        d = self._d
        if size.atom is not None:
            return self._called(size.atom)

        def term(monomial: Sequence[Atom], factor: int) -> str:
            factors = [*(Expr({(atom,): 1}) for atom in monomial), *([factor] if factor != 1 or not monomial else [])]
            return reduce(lambda a, b: d.op("Mul", a, b), map(self._value, cast(list[Dim], factors)))

        return reduce(lambda a, b: d.op("Add", a, b), (term(*item) for item in size.terms.items()))

    def _called(self, atom: Atom) -> str:
        d = self._d
        if isinstance(atom, Symbol):
            raise Obstacle("the size of a result depends on its data")
        if atom.kind == "zero":
            return d.cast(d.op("Equal", self._value(atom.args[0]), [0]), INT64)
        if atom.kind != "//":
            return reduce(lambda a, b: d.op(atom.kind.title(), a, b), map(self._value, atom.args))
        top, bottom = atom.args
        # A quotient by 0 is never used, but must not fail the run.
        a, b = self._value(top), self._value(bottom + dims.is_zero(bottom))
        is_natural = dims.at_most(0, top) and dims.at_most(0, bottom)
        return d.op("Div", a if is_natural else d.op("Sub", a, d.op("Mod", a, b)), b)


def _places(d: Draft) -> Iterator[tuple[str, bool, int, Dim]]:
    """Each symbolic dim of an operand: whether it is an element or the size of an axis, and its index."""
    for name in d.node.reads:
        type_ = d.type(name)
        yield from ((name, False, i, size) for i, size in enumerate(type_.shape or ()) if isinstance(size, Expr))
        if type_.dtype is not None and not dtypes.is_float(type_.dtype):
            yield from ((name, True, i, x) for i, x in enumerate(type_.elements or ()) if isinstance(x, Expr))


def _is_never_zero(size: Dim) -> bool:
    return dims.equal(size, 0) is False


def zeros_are_copies(old: Shape, target: Sequence[Dim | float]) -> bool:
    """Whether a Reshape of the `old` shape does the same with `allowzero` and without."""
    sizes = cast(Shape, target)
    doubts = [axis for axis, size in enumerate(sizes) if not _is_never_zero(size)]
    if doubts and not all(dims.at_most(0, size) for size in sizes):
        return False
    return all(axis < len(old) and dims.vanishes_with(old[axis], sizes[axis]) for axis in doubts)


def constant_target(old: Shape, new: Shape) -> list[int] | None:
    """A target of numbers that takes the `old` shape to the `new` at every size, without `allowzero`."""
    target = [n if isinstance(n, int) and n else 0 if old[i : i + 1] == (n,) else -1 for i, n in enumerate(new)]
    others = [size for size, entry in zip(new, target) if entry != -1]
    is_solvable = len(others) == len(new) - 1 and all(map(_is_never_zero, others))
    return target if len(others) == len(new) or is_solvable else None


def _ones_between(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that make one shape of the other, if that is all that they differ in."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def reshaped_to(d: Draft, x: str, target: Operand) -> str:
    """A Reshape in whose target a 0 means 0.

    Without `allowzero` it copies the operand's size, so the operand is first given an empty axis in each such place.
    """
    if d.goal.opset >= _ALLOWZERO_SINCE:
        return d.op("Reshape", x, target, allowzero=1)
    ones_and_zeros = d.op("Cast", d.op("Cast", target, to=dtypes.to_onnx(BOOL)), to=dtypes.to_onnx(INT64))
    return d.op("Reshape", d.op("Expand", d.op("Reshape", x, [-1]), ones_and_zeros), target)
