"""Symbolic dims: integer polynomials over symbols with ranges, and over quotients, minima and maxima.

Expressions are kept in a normal form, so `a == b` means "equal for all sizes". `a != b` means nothing more than "not
known to be equal": ask `equal` or `at_most`, which answer True, False or None for unknown.

Whatever simplifies or decides is `claimed`, and has its meaning stated in `graphcert.verify.proof.audit`.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

from graphcert.graph.claims import claimed

MAX_DIM = 2**31 - 1
"""The greatest size of an input's dim. It is part of the domain that every certificate states."""

_PROBES = 4


@dataclass(frozen=True)
class Symbol:
    name: str
    low: int
    high: int

    @cached_property
    def order(self) -> str:
        return f"{self.name!r}{self.low}:{self.high}"

    @property
    def depends_on_data(self) -> bool:
        """Analysis names such a size after the node that gives it, with this mark."""
        return "#" in self.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Call:
    """`zero` is 1 where its argument is 0, and 0 elsewhere. `//` floors."""

    kind: Literal["//", "min", "max", "zero"]
    args: tuple[Dim, ...]
    low: int
    high: int

    @cached_property
    def order(self) -> str:
        return f"~{self.kind}({','.join(map(_order, self.args))})"

    def of(self, args: Sequence[int]) -> int | None:
        """Its value where its arguments have these. None for a quotient by 0."""
        if self.kind == "//":
            return args[0] // args[1] if args[1] else None
        return int(not args[0]) if self.kind == "zero" else (min if self.kind == "min" else max)(args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.order == other.order

    def __hash__(self) -> int:
        return hash(self.order)

    def __str__(self) -> str:
        if self.kind == "//":
            return "({} // {})".format(*(f"({a})" if " " in str(a) or "*" in str(a) else a for a in self.args))
        if self.kind == "zero":
            return f"({self.args[0]} == 0)"
        return f"{self.kind}({', '.join(map(str, self.args))})"


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = dict[Monomial, int]


class Expr:
    """A polynomial that is not a constant. Build one with `symbol` and arithmetic."""

    def __init__(self, terms: Polynomial) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _degree_order(term[0]), reverse=True))
        self.order = "+".join(f"{c}*{'*'.join(a.order for a in m)}" for m, c in self.terms.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.order == other.order

    def __hash__(self) -> int:
        return hash(self.order)

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is 0 depends on the sizes")

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, int | Expr) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms.items():
            factors = monomial if monomial and abs(coefficient) == 1 else (abs(coefficient), *monomial)
            text += (" - " if coefficient < 0 else " + ") + "*".join(map(str, factors))
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    @cached_property
    def atom(self) -> Atom | None:
        """The symbol or call, if this is nothing more."""
        (monomial, coefficient), *rest = self.terms.items()
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        groups = ((a,) if isinstance(a, Symbol) else symbols(*a.args) for a in self.atoms)
        return tuple(dict.fromkeys(s for group in groups for s in group))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms.items():
            ends = [coefficient]
            for atom in monomial:
                ends = [end * factor for end in (min(ends), max(ends)) for factor in (atom.low, atom.high)]
            low, high = low + min(ends), high + max(ends)
        return low, high


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


@lru_cache(maxsize=1 << 12)
def symbol(name: str, low: int = 0, high: int = MAX_DIM) -> Dim:
    return _from_atom(Symbol(name, low, high))


def symbols(*dims: Dim) -> tuple[Symbol, ...]:
    return tuple(dict.fromkeys(s for dim in dims if isinstance(dim, Expr) for s in dim.symbols))


@claimed
def bounds(dim: Dim) -> tuple[int, int]:
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def terms(dim: Dim) -> Polynomial:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): dim} if dim else {}


def complexity(dim: Dim) -> int:
    """How many symbols and calls it takes to write `dim`."""
    atoms = [atom for monomial in terms(dim) for atom in monomial]
    return len(atoms) + sum(complexity(arg) for atom in atoms if isinstance(atom, Call) for arg in atom.args)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def total(dims: Sequence[Dim]) -> Dim:
    """Their sum. It is taken by halves, since each partial sum is a new polynomial with all of its terms."""
    half = len(dims) // 2
    return sum(dims) if half < 2 else total(dims[:half]) + total(dims[half:])


def static(shape: Iterable[Dim]) -> tuple[int, ...] | None:
    """The shape as plain integers, if it has no symbols."""
    dims = tuple(shape)
    for dim in dims:
        if not isinstance(dim, int):
            return None
    return dims  # type: ignore[return-value]


@claimed
def at_most(a: Dim, b: Dim) -> bool | None:
    gap = b - a
    if isinstance(gap, int):
        return gap >= 0
    if _never_negative(gap):
        return True
    return False if _never_negative(-gap - 1) else None


@claimed
def equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    below, above = at_most(a, b), at_most(b, a)
    if below is False or above is False:
        return False
    return True if below and above else None


@claimed
def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


@claimed
def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


@claimed
def is_zero(dim: Dim) -> Dim:
    """1 where `dim` is 0, and 0 elsewhere."""
    answer = equal(dim, 0)
    if answer is not None:
        return int(answer)
    if bounds(dim) == (0, 1):
        return 1 - dim
    return _from_atom(Call("zero", (dim if next(iter(terms(dim).values())) > 0 else -dim,), 0, 1))


@claimed
def is_positive(dim: Dim) -> Dim:
    """1 where `dim` is above 0, and 0 elsewhere."""
    return minimum(maximum(dim, 0), 1)


def select(flag: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    """`chosen` where `flag` is 1, and `otherwise` where it is 0."""
    return otherwise + flag * (chosen - otherwise)


@claimed
def vanishes_with(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is sure to be 0 wherever `other` is."""
    if dim == 0 or equal(other, 0) is False or (other != 0 and divide_exactly(dim, other) is not None):
        return True
    if not isinstance(other, Expr) or len(other.terms) > 1:
        return False
    return all(
        atom.low > 0
        or (isinstance(atom, Symbol) and substitute(dim, {atom.name: 0}) == 0)
        or (isinstance(atom, Call) and atom.kind in ("min", "max") and all(vanishes_with(dim, a) for a in atom.args))
        for atom in other.atoms
    )


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace symbols by name. A quotient by 0 becomes 0: the op that divides has its own requirement."""
    if not isinstance(dim, Expr):
        return dim
    if isinstance(dim.atom, Symbol):
        return values.get(dim.atom.name, dim)
    used = tuple((s.name, values[s.name]) for s in dim.symbols if s.name in values)
    return _substitute(dim, used) if used else dim


@claimed
def _substitute(dim: Expr, used: tuple[tuple[str, Dim], ...]) -> Dim:
    values = dict(used)

    def image(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values[atom.name] if atom.name in values else _from_atom(atom)
        args = [substitute(arg, values) for arg in atom.args]
        if atom.kind == "//":
            return 0 if args[1] == 0 else args[0] // args[1]
        return is_zero(args[0]) if atom.kind == "zero" else _extreme(atom.kind, tuple(args))

    return _replace(dim, {atom: image(atom) for atom in dim.atoms})


@claimed
def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """The polynomial `q` with `a == q * b`, if there is one. `b` is not the constant 0."""
    lead, scale = next(iter(terms(b).items()))
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = next(iter(terms(a).items()))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % scale:
            return None
        step = _from_terms({tuple(rest): coefficient // scale})
        quotient, a = quotient + step, a - step * b
    return quotient


def _order(dim: Dim) -> str:
    return dim.order if isinstance(dim, Expr) else str(dim)


def _degree_order(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), [atom.order for atom in reversed(monomial)]


@lru_cache(1 << 14)
def _from_atom(atom: Atom) -> Dim:
    return atom.low if atom.low == atom.high else Expr({(atom,): 1})


def _from_terms(polynomial: Polynomial) -> Dim:
    polynomial = {monomial: coefficient for monomial, coefficient in polynomial.items() if coefficient}
    return Expr(polynomial) if any(polynomial) else polynomial.get((), 0)


@claimed
@lru_cache(1 << 16)
def _add(a: Expr, b: Dim) -> Dim:
    total = dict(a.terms)
    for monomial, coefficient in terms(b).items():
        total[monomial] = total.get(monomial, 0) + int(coefficient)
    return _from_terms(total)


@claimed
@lru_cache(1 << 16)
def _multiply(a: Expr, b: Dim) -> Dim:
    total: Polynomial = {}
    for left, x in a.terms.items():
        for right, y in terms(b).items():
            monomial = tuple(sorted(left + right, key=lambda atom: atom.order))
            total[monomial] = total.get(monomial, 0) + x * int(y)
    return _from_terms(total)


def _replace(dim: Expr, images: Mapping[Atom, Dim]) -> Dim:
    total: Dim = 0
    for monomial, coefficient in dim.terms.items():
        total = total + product(images[a] if a in images else _from_atom(a) for a in monomial) * coefficient
    return total


@claimed
@lru_cache(1 << 14)
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise ZeroDivisionError("a dim divided by 0")
    if isinstance(b, int):
        return _divide_by_constant(a, b) if b > 0 else _divide_by_constant(-a, -b)
    nonzero = equal(b, 0) is False
    exact = divide_exactly(a, b) if nonzero else None
    if exact is not None:
        return exact
    for factor in [math.gcd(*terms(a).values(), *b.terms.values()), *(_from_atom(x) for x in b.atoms if x.low > 0)]:
        top, bottom = divide_exactly(a, factor), divide_exactly(b, factor)
        if factor != 1 and top is not None and bottom is not None:
            return top // bottom
    low, high = bounds(a)
    size = max(-low, high)
    if low >= 0 and b.bounds[0] >= 0:
        return _from_atom(Call("//", (a, b), low // b.bounds[1] if nonzero else 0, high // max(b.bounds[0], 1)))
    return _from_atom(Call("//", (a, b), -size, size))


def _divide_by_constant(a: Dim, b: int) -> Dim:
    whole = _from_terms({monomial: coefficient // b for monomial, coefficient in terms(a).items()})
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    common = math.gcd(b, *(coefficient for monomial, coefficient in rest.terms.items() if monomial))
    if common > 1:
        return whole + _from_terms({m: c // common for m, c in rest.terms.items()}) // (b // common)
    offset = rest.terms.get((), 0)
    inner = rest - offset
    if isinstance(inner, Expr) and isinstance(inner.atom, Call) and inner.atom.kind == "//":
        top, bottom = inner.atom.args
        if isinstance(bottom, int):
            return whole + (top + offset * bottom) // (bottom * b)
    return whole + _from_atom(Call("//", (rest, b), rest.bounds[0] // b, rest.bounds[1] // b))


def _extreme(kind: Literal["min", "max"], dims: tuple[Dim, ...]) -> Dim:
    sizes = static(dims)
    if sizes is not None:
        return min(sizes) if kind == "min" else max(sizes)
    return _symbolic_extreme(kind, dims)


@lru_cache(1 << 14)
def _symbolic_extreme(kind: Literal["min", "max"], dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return bool(at_most(a, b) if kind == "min" else at_most(b, a))

    flat: set[Dim] = set()
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        flat.update(atom.args if isinstance(atom, Call) and atom.kind == kind else (dim,))
    kept: list[Dim] = []
    for dim in sorted(flat, key=lambda d: (complexity(d), _order(d))):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    if len(kept) == 1:
        return kept[0]
    pick = min if kind == "min" else max
    lows, highs = zip(*map(bounds, kept))
    return _from_atom(Call(kind, tuple(kept), pick(lows), pick(highs)))


@lru_cache(1 << 16)
def _never_negative(dim: Dim, depth: int = 4) -> bool:
    """A proof search. False means only that no proof was found."""
    low, high = bounds(dim)
    # The search is exponential, and the size of a tensor with several broadcast axes would keep it busy for seconds.
    if low >= 0 or high < 0 or not isinstance(dim, Expr) or sum(map(len, dim.terms)) > 32:
        return low >= 0
    if any(value is not None and value < 0 for value in _probed(dim)):  # Most searches would fail, and slowly.
        return False
    # Measured from their least values the atoms are all 0 or more, and so is a sum of their products.
    shifted = _replace(dim, {atom: _from_atom(atom) + atom.low for atom in dim.atoms})
    if all(coefficient >= 0 for coefficient in terms(shifted).values()):
        return True
    calls = [atom for atom in dim.atoms if isinstance(atom, Call)]
    return depth > 0 and any(_never_negative_without(dim, call, depth - 1) for call in calls[:3])


@lru_cache(1 << 14)
def _probed(dim: Dim) -> tuple[int | None, ...]:
    """Its value at each of a few choices of the sizes. None where it divides by 0."""
    if not isinstance(dim, Expr):
        return (dim,) * _PROBES
    atom = dim.atom
    if isinstance(atom, Symbol):
        own = zlib.crc32(atom.order.encode())
        return tuple(min(max(size, atom.low), atom.high) for size in (0, 1, 2 + own % 61, 2 + own // 61 % 9973))
    if isinstance(atom, Call):
        return tuple(None if None in args else atom.of(args) for args in zip(*map(_probed, atom.args)))
    points = (dict(zip(dim.atoms, values)) for values in zip(*(_probed(_from_atom(x)) for x in dim.atoms)))
    return tuple(None if None in at.values() else _valued(dim, at) for at in points)


def _valued(dim: Expr, at: Mapping[Atom, int]) -> int:
    return sum(coefficient * math.prod(map(at.__getitem__, monomial)) for monomial, coefficient in dim.terms.items())


def _never_negative_without(dim: Expr, call: Call, depth: int) -> bool:
    linear = not any(call in monomial for monomial in dim.terms if len(monomial) > 1)
    slope = dim.terms[(call,)] if linear else 0
    if call.kind == "//":
        top, bottom = call.args
        if not linear or not isinstance(bottom, int):
            return False
        # `bottom * call` lies between `top - bottom + 1` and `top`; and an integer above -1 is 0 or more.
        least = slope * (top - bottom + 1 if slope > 0 else top)
        return _never_negative((dim - slope * _from_atom(call)) * bottom + least + bottom - 1, depth)
    cases = (_never_negative(_replace(dim, {call: x}), depth) for x in ((0, 1) if call.kind == "zero" else call.args))
    one_is_enough = (call.kind == "max" and slope > 0) or (call.kind == "min" and slope < 0)
    return any(cases) if one_is_enough else all(cases)
