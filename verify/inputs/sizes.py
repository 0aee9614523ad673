"""The sizes at which a graph is tried."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import cycle

from graphcert.graph import dims
from graphcert.graph.dims import Call, Dim, Symbol
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.types import MAX_TRACKED, TensorType, dims_of
from graphcert.ops.analysis import Facts
from graphcert.verify.inputs.equal_dims import Merged, merged

Sizes = Mapping[str, int]

_PRIMES = (2, 3, 5, 7, 11, 13)
_ROOMY = 4
_LARGEST_HINT = 1 << 17
_LARGEST_STRIDE = 64
_MAX_CONDITIONS = 24


class SizePlan:
    """Its symbols are the inputs' dims, and those of their elements that decide a shape.

    `slack` are expressions that had better not be negative, and that are usually 0 if they link several dims. `ranges`
    bounds the values of inputs, and so the symbols of their elements, as `bounded` has them. Of dims that must be equal
    only the first is among the `leading` ones, since to vary another is to vary that.
    """

    def __init__(
        self, graph: Graph, facts: Facts, slack: Iterable[Dim], ranges: Mapping[str, tuple[float, float]]
    ) -> None:
        edge = [facts.types[port.name] for port in graph.inputs]
        self._shapes = {t.shape for t in facts.types.values() if isinstance(t, TensorType) and t.shape}
        shapes = {dim for shape in self._shapes for dim in shape}
        deciding = set(dims.symbols(*shapes, *(need.holds for need in facts.requirements)))
        listed = Counter(dim for type_ in edge for dim in dims_of(type_))
        free = {dim.atom for dim in listed if isinstance(dim, dims.Expr) and listed[dim] == 1} - deciding
        shared = {s for dim in listed if isinstance(dim, dims.Expr) and not dim.atom for s in dim.symbols}
        self.symbols = tuple(s for s in dims.symbols(*listed) if s not in free or s in shared or _is_size(s))
        own = set(self.symbols)
        stated = {f"{name}#{i}": ends for name, ends in ranges.items() for i in range(MAX_TRACKED)}
        self.bounded = tuple(_within(s, *stated.get(s.name, (s.low, s.high))) for s in self.symbols)
        real = [dims.is_positive(dim + 1) for t in edge if isinstance(t, TensorType) for dim in t.shape or ()]
        known = [need for need in facts.requirements if own.issuperset(dims.symbols(need.holds))]
        usual, holds = [need.usual for need in known], [need.holds for need in known]
        slack = [room for room in slack if own.issuperset(dims.symbols(room))]
        within = [dims.is_positive(room + 1) for room in slack]
        linked = [dims.is_zero(room) for room in slack if len(dims.symbols(room)) > 1]
        tiers = (usual + within + linked, usual + within, holds + within, holds)
        self._tiers = [tuple(dict.fromkeys(tier + real)) for tier in tiers]
        leaders = merged(self.bounded, self._tiers[-1]).leaders
        self.leading = tuple(s for s in self.bounded if leaders[s.name] == s.name)
        self._strides = dict.fromkeys(self.symbols, 1)
        for call in calls(shapes):
            if call.kind == "//" and isinstance(call.args[1], int) and call.args[1] <= _LARGEST_STRIDE:
                for s in set(dims.symbols(call.args[0])) & self._strides.keys():
                    self._strides[s] = max(self._strides[s], call.args[1])

    def solve(
        self, wish: Sizes, pinned: Collection[str] = (), *, usual: bool = True, meeting: Dim = 1, far: bool = False
    ) -> Sizes | None:
        """The sizes nearest to `wish` at which the graph can run; None if there are none with these pinned.

        `meeting` is a further condition, which must not be 0. With `far`, the sizes may be too large to run.
        """
        clamped = tuple((s.name, min(max(wish[s.name], s.low), s.high)) for s in self.bounded)
        if any(wish[name] != size for name, size in clamped if name in pinned):
            return None
        for conditions in dict.fromkeys(self._tiers if usual else self._tiers[2:]):
            solution = _solve(merged(self.bounded, conditions), meeting, clamped, tuple(pinned), far)
            if solution is not None:
                return solution
        return None

    def allows(self, sizes: Sizes) -> bool:
        """Whether the graph may run at these sizes, as far as analysis knows."""
        within = all(s.low <= sizes[s.name] <= s.high for s in self.bounded)
        return within and all(dims.substitute(condition, sizes) != 0 for condition in self._tiers[2])

    def primes(self, turn: int = 0, *, strided: bool = False) -> dict[str, int]:
        """Distinct small primes. With `strided`, a dim that the graph divides is large enough to survive that."""
        count = min(max(len(self.symbols), 2), len(_PRIMES))
        start = turn % count
        primes = cycle(_PRIMES[start:count] + _PRIMES[:start] if turn < count else _PRIMES[-3::-1])
        strides = self._strides if strided else dict.fromkeys(self.symbols, 1)
        return {s.name: prime + (strides[s] if strides[s] > 1 else 0) for s, prime in zip(self.symbols, primes)}

    def ordinary(self) -> list[Sizes]:
        """The few sizes that are worth a run of a whole model."""
        wishes = [self.primes(strided=True), dict.fromkeys(self.primes(), 1), self.primes(1)]
        return distinct(map(self.solve, wishes))

    def roomy(self, sizes: Sizes) -> Sizes:
        """Slightly larger sizes, with room for several kinds of value in one tensor."""
        return self.solve({name: size + _ROOMY for name, size in sizes.items()}) or sizes

    def empty(self) -> Iterator[Sizes]:
        """Each dim that may be 0 at 0, one at a time."""
        primes = self.primes()
        return filter(None, (self.solve({**primes, s.name: 0}, [s.name]) for s in self.leading if s.low <= 0))

    def edges(self) -> Iterator[Sizes]:
        """Each dim alone at 1, and alone above 1; equal dims; negative elements; and the ends of narrow ranges."""
        primes = self.primes()

        def solutions() -> Iterator[Sizes | None]:
            yield from (self.solve(dict.fromkeys(primes, size)) for size in (2, 4, 8))
            yield self.solve(self.primes(len(_PRIMES)))
            for s in self.leading:
                yield self.solve({**dict.fromkeys(primes, 1), s.name: 3}, [s.name], usual=False)
                for size in (1, -1, -3, *([s.low, s.high] if s.high < _LARGEST_HINT else [])):
                    yield self.solve({**primes, s.name: size}, [s.name], usual=False)

        return _each_once(solutions())

    def meeting(self, conditions: Iterable[Dim], *, far: bool = False) -> list[Sizes]:
        """For each condition on the symbols, small sizes at which it is not 0."""
        known = set(self.symbols)
        open_ = [c for c in dict.fromkeys(conditions) if not isinstance(c, int) and known.issuperset(dims.symbols(c))]
        return distinct(self.solve(self.primes(), meeting=condition, far=far) for condition in open_[:_MAX_CONDITIONS])

    def around(self, hints: Iterable[int]) -> Iterator[Sizes]:
        """Each dim on either side of each hint, while the others stay small."""
        for hint in hints:
            for s in self.leading:
                wishes = ({**dict.fromkeys(self.primes(), 2), s.name: size} for size in (hint + 1, hint, hint - 1))
                yield from distinct(self.solve(wish, [s.name]) for wish in wishes)

    def counts(self, sizes: Sizes) -> list[int]:
        """The elements in a tensor of each shape that follows from the sizes."""
        counts = (dims.product(dims.substitute(dim, sizes) for dim in shape) for shape in self._shapes)
        return [1, *(count for count in counts if isinstance(count, int))]


def hints(constants: Iterable[Weight]) -> list[int]:
    """Their whole numbers, as guesses at sizes that matter in ways that no threshold shows."""
    numbers = (x for weight in constants for x in weight.type.elements or () if isinstance(x, int | float))
    return sorted({abs(int(x)) for x in numbers if float(x).is_integer() and 3 < abs(x) <= _LARGEST_HINT})


def distinct(solutions: Iterable[Sizes | None]) -> list[Sizes]:
    return list(_each_once(solutions))


def _each_once(solutions: Iterable[Sizes | None]) -> Iterator[Sizes]:
    seen: set[tuple[tuple[str, int], ...]] = set()
    for sizes in solutions:
        if sizes is not None and (key := tuple(sizes.items())) not in seen:
            seen.add(key)
            yield sizes


def _within(s: Symbol, low: float, high: float) -> Symbol:
    return Symbol(s.name, math.ceil(max(s.low, low)), math.floor(min(s.high, high)))


def _is_size(s: Symbol) -> bool:
    return s.low >= 0 and s.high > 1


def either_side(call: Call) -> list[Dim]:
    """The conditions under which a minimum, a maximum or a test goes each of its ways."""
    gap = call.args[0] if call.kind == "zero" else call.args[0] - call.args[1]
    return [] if call.kind == "//" else [dims.is_zero(gap), dims.is_positive(gap), dims.is_positive(-gap)]


def calls(expressions: Iterable[Dim]) -> Iterator[Call]:
    """Every quotient, minimum, maximum and test inside these dims."""
    for dim in expressions:
        for atom in dim.atoms if isinstance(dim, dims.Expr) else ():
            if isinstance(atom, Call):
                yield atom
                yield from calls(atom.args)


@lru_cache(1 << 12)
def _solve(
    problem: Merged, meeting: Dim, wish: tuple[tuple[str, int], ...], pinned: tuple[str, ...], far: bool
) -> Sizes | None:
    """Of dims that must be equal, a pinned one says what is wished for all, and else the first."""
    wished, leaders = dict(wish), problem.leaders
    fixed = {leaders[name]: wished[name] for name in pinned}
    if any(fixed[leaders[name]] != wished[name] for name in pinned):
        return None
    # A dim is 0 only if it is wished so.
    symbols = {s.name: s for s in problem.symbols}
    filled = {leaders[name] for name, size in wished.items() if size > 0 and leaders[name] != name}
    lows = {name: max(s.low, 1) if name in filled else s.low for name, s in symbols.items()}
    sizes = {name: fixed.get(name, min(max(wished[name], lows[name]), s.high)) for name, s in symbols.items()}
    if not all(lows[name] <= size <= symbols[name].high for name, size in sizes.items()):
        return None
    conditions = (*problem.conditions, problem.renamed(meeting))
    solution: Sizes | None = sizes
    if any(dims.substitute(condition, sizes) == 0 for condition in conditions):
        if any(dims.substitute(condition, fixed) == 0 for condition in conditions):
            return None
        # Most graphs never need Z3, which is slow to import.
        from graphcert.verify.inputs.nearest_sizes import nearest

        solution = nearest(problem.symbols, conditions, sizes, fixed, far=far)
    return None if solution is None else {name: solution[leaders[name]] for name in wished}
