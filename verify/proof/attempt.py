"""One attempt at a proof, at the sizes that a window's inputs state.

Both sides are traced, and an If that must be followed splits the attempt into two cases. In each case, the facts are
what must hold of the integers for `before` to run. From them follows, in this order, that:

1. some sizes meet the facts, for otherwise anything would follow;
2. each node that only `after` has runs;
3. the outputs have the same types and shapes;
4. their elements agree, by the cheapest argument that works.

The result is the lowest `Level` over all cases and outputs. Giving up on the first three is `NOTHING`, and on the last
is `INTERFACE`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import FLOAT32, FLOAT64, DType
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import dims_of, tensor_type
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.tensor import Tensor
from graphcert.verify.proof import integers, smt
from graphcert.verify.proof.enumeration import enumerated
from graphcert.verify.proof.folds import Proposer
from graphcert.verify.proof.index_functions import Coordinates, Elements, regrouped
from graphcert.verify.proof.integers import ZERO, at_most
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.reals import RealMatcher, RegroupingMatcher
from graphcert.verify.proof.rescaling import Rescaling
from graphcert.verify.proof.terms import Term, TooHard, subterms
from graphcert.verify.proof.trace import Branches, Fails, Guard, SideTracer, SideValue, TracedNode, TracedSide

_MAX_CASES = 160
_MAX_SUSPECTS = 4


class Level(IntEnum):
    """How much is proved. Each includes those before it."""

    NOTHING = 0
    INTERFACE = 1
    """`after` runs wherever `before` does, and gives the same types and shapes."""
    MEANING = 2
    """And the same integers and reals."""
    RESCALED = 3
    """And about as accurate, if nothing overflows."""
    ENUMERATED = 4
    """And safe."""
    UNSIGNED = 5
    """The same floats, but for the sign of a zero."""
    IDENTICAL = 6
    """The same bits."""
    VACUOUS = 7
    """`before` never runs: its assumptions contradict each other."""


@dataclass(frozen=True)
class Suspect:
    """Sizes, and values of integer inputs, at which Z3 thinks that the sides may differ. Only a run can tell."""

    sizes: Mapping[str, int]
    values: Mapping[str, Sequence[int]]


class Attempt:
    """Compares the two sides of one window. `assumed` are conditions on the dims, which are not 0 wherever it runs."""

    def __init__(
        self,
        before: Graph,
        after: Graph,
        assumed: Sequence[Dim],
        analyzer: Analyzer,
        propose: Proposer,
        elements: Elements | None = None,
        max_cases: int = _MAX_CASES,
    ) -> None:
        self._before, self._after = before, after
        self._elements = elements or Elements()
        self._reasoner = Reasoner(self._elements)
        self._tracer = SideTracer(self._elements, analyzer, propose)
        types = entry_types(before)
        self._inputs = {port.name: self._tracer.given(types[port.name]) for port in before.inputs}
        self._edge = [dim for port in before.inputs for dim in tensor_type(port.type).shape or ()]
        self._stated = [dim for port in before.inputs for dim in dims_of(port.type)]
        self._assumed = assumed
        self._shared = {n.form for n in before.all_nodes() if n.subgraphs} & {n.form for n in after.all_nodes()}
        self._cases_left = max_cases

    def level(self) -> Level:
        try:
            return self._case({})
        except (TooHard, RecursionError):
            return Level.NOTHING

    @property
    def work(self) -> int:
        return self._reasoner.work

    def suspects(self) -> Iterator[Suspect]:
        """Examples of the last few conditions that could not be ruled out."""
        tensors = ((name, x) for name, x in self._inputs.items() if isinstance(x, Tensor))
        names = {x.prim.name: name for name, x in tensors if isinstance(x.prim, prim.Given)}
        for doubt in list(dict.fromkeys(self._reasoner.doubts))[-_MAX_SUSPECTS:]:
            example = smt.solve(doubt, small=True).example
            values: dict[str, list[int]] = {}
            for term, value in example.items():
                if term.kind == "load" and term.tag in names:
                    values.setdefault(names[term.tag], []).append(value)
            if example:
                yield Suspect({term.tag: value for term, value in example.items() if term.kind == "symbol"}, values)

    def _case(self, taken: Mapping[Dim, bool]) -> Level:
        """The level where the Ifs on these flags go as `taken` says. An If on another flag is followed both ways."""
        self._cases_left -= 1
        if self._cases_left < 0:
            raise TooHard
        try:
            return self._compared(taken)
        except Branches as open_:
            if_true = self._case({**taken, open_.flag: True})
            if if_true is Level.NOTHING:
                return Level.NOTHING
            return min(if_true, self._case({**taken, open_.flag: False}))

    def _compared(self, taken: Mapping[Dim, bool]) -> Level:
        """The level of one case. One that never occurs is `VACUOUS`, and so does not lower the minimum."""
        trace = partial(self._tracer.side, inputs=self._inputs, taken=taken, closed=self._is_shared)
        try:
            old = trace(self._before)
        except Fails:
            return Level.VACUOUS
        facts = cache(partial(self._facts, old, taken))
        try:
            new = trace(self._after, twin=partial(self._twin, old, facts))
        except Fails:
            return Level.VACUOUS if smt.solve(facts()).possible is False else Level.NOTHING
        added = [step for step in new.steps if step not in old.steps]
        if old.outputs == new.outputs and not any(step.requirements or step.guards for step in added):
            return Level.IDENTICAL  # Nothing was assumed.
        stated = [self._elements.dim(dim) for dim in self._stated]
        possible = is_possible(facts(), stated)
        if not possible:
            return Level.NOTHING if possible is None else Level.VACUOUS
        guards = [guard for step in old.steps for guard in step.guards]
        pairs = paired(old.outputs, new.outputs)
        if pairs is None or not all(self._runs(step, guards, facts()) for step in added):
            return Level.NOTHING
        if not all(self._same_type(x, y, facts()) for x, y in pairs):
            return Level.NOTHING
        return min((self._values(x, y, facts(), guards) for x, y in pairs), default=Level.IDENTICAL)

    def _is_shared(self, node: Node) -> bool:
        """Whether both sides have this control flow, which then need not be looked into."""
        return node.form in self._shared

    def _facts(self, old: TracedSide, taken: Mapping[Dim, bool]) -> Premises:
        """What is known wherever `before` runs and takes these branches, less what the terms' bounds say already."""
        dim = self._elements.dim
        required = [*self._assumed, *(holds for step in old.steps for holds in step.requirements)]
        facts = [
            *(at_most(ZERO, dim(size)) for size in self._edge),
            *map(dim, required),
            *(dim(flag) if wanted else integers.zero(dim(flag)) for flag, wanted in taken.items()),
            *(fact for step in old.steps for guard in step.guards for fact in self._last_demand(guard)),
        ]
        return tuple(fact for fact in dict.fromkeys(facts) if fact.low <= 0)

    def _last_demand(self, guard: Guard) -> list[Term]:
        """That the guard is met at its last element, if that says something of the dims alone.

        An index that counts positions is greatest there.
        """
        shape = tuple(map(self._elements.dim, guard.shape))
        try:
            demand = self._demand(guard, tuple(integers.subtract(size, integers.ONE) for size in shape))
        except TooHard:
            return []
        if any(x.is_float or x.kind in ("load", "table", "variable") for x in subterms([demand])):
            return []
        return [self._where_served(guard, demand)]

    def _in_range(self, terms: Sequence[Term], guards: Sequence[Guard]) -> Iterator[Term]:
        """That each element of an input which the terms read is a valid index, if `before` uses the input as one."""
        # A fact about a variable that a fold binds would say that the fold is not empty.
        free = frozenset[Term]().union(*(term.free for term in terms))
        for guard in guards:
            if isinstance(given := guard.tensor.prim, prim.Given) and isinstance(guard.size, int) and guard.size > 0:
                size = integers.whole(guard.size)
                loads = (x for x in subterms(terms) if x.kind == "load" and x.tag == given.name and x.free <= free)
                yield from (self._where_served(guard, _is_index(x, size)) for x in loads)

    def _where_served(self, guard: Guard, fact: Term) -> Term:
        return integers.choice(self._elements.dim(dims.product(guard.served)), fact, integers.ONE)

    def _twin(self, old: TracedSide, facts: Callable[[], Premises], step: TracedNode) -> TracedNode:
        """The box of `before` that this box of `after` equals.

        Gives up if there is none on the same operands, since a box may fail or do anything.
        """
        if step in old.steps:
            return step
        assert step.box is not None
        for other in old.steps:
            if other.box is None or other.box.form != step.box.form:
                continue
            pairs = paired(other.box.operands, step.box.operands)
            if pairs is not None and all(self._is_identical(x, y, facts()) for x, y in pairs):
                return other
        raise TooHard

    def _is_identical(self, x: Tensor, y: Tensor, facts: Premises) -> bool:
        if not self._same_type(x, y, facts):
            return False
        return 0 in x.shape or self._reasoner.exact.same(*self._terms(x, y, facts), signed=True)

    def _runs(self, step: TracedNode, guards: Sequence[Guard], facts: Premises) -> bool:
        """Whether a step of `after` is sure to run. `guards` are those of `before`, which are known to be met."""
        met = all(self._reasoner.holds(self._elements.dim(holds), facts) for holds in step.requirements)
        return met and all(0 in guard.shape or self._is_met(guard, guards, facts) for guard in step.guards)

    def _is_met(self, guard: Guard, known: Sequence[Guard], facts: Premises) -> bool:
        """Whether the guard is met by itself, or because `before` makes the same demand of the same element."""
        shape = tuple(map(self._elements.dim, guard.shape))
        index, facts = self._inside(shape, facts)
        for other in known:
            theirs = tuple(map(self._elements.dim, other.shape))
            if self._reasoner.equal(integers.product(shape), integers.product(theirs), facts):
                facts = (*facts, self._demand(other, regrouped(index, shape, theirs)))
        return self._reasoner.holds(self._demand(guard, index), facts)

    def _demand(self, guard: Guard, index: Coordinates) -> Term:
        """1 where the guarded element at this index is a valid divisor, or an index in `-size` to `size - 1`."""
        value = self._elements.spread(guard.tensor, index, guard.shape)
        if guard.size is None:
            return integers.nonzero(value)
        return _is_index(value, self._elements.dim(guard.size))

    def _inside(self, shape: Coordinates, facts: Premises) -> tuple[Coordinates, Premises]:
        """Any index of a tensor, and the facts with the one that the tensor then is not empty."""
        filled = (integers.positive(size) for size in shape if size.low <= 0)
        return self._elements.variables(shape), tuple(dict.fromkeys((*facts, *filled)))

    def _same_type(self, x: Tensor, y: Tensor, facts: Premises) -> bool:
        sizes = zip(self._elements.shape(x), self._elements.shape(y))
        return (x.dtype, x.rank) == (y.dtype, y.rank) and all(self._reasoner.equal(*pair, facts) for pair in sizes)

    def _terms(self, x: Tensor, y: Tensor, facts: Premises) -> tuple[Term, Term, Premises]:
        index, facts = self._inside(self._elements.shape(x), facts)
        return self._elements.at(x, index), self._elements.at(y, index), facts

    def _values(self, x: Tensor, y: Tensor, facts: Premises, guards: Sequence[Guard]) -> Level:
        """How alike the elements of two tensors of one type and shape are. The cheaper arguments come first."""
        if 0 in x.shape or 0 in y.shape:
            return Level.IDENTICAL
        reasoner = self._reasoner
        try:
            both_listed = x.known is not None and y.known is not None and x.known.shape == y.known.shape
            if both_listed and x.dtype.kind in "iub":  # Short vectors of sizes are compared element by element.
                pairs = zip(map(self._elements.dim, x.values()), map(self._elements.dim, y.values()))
                return Level.IDENTICAL if all(reasoner.equal(*pair, facts) for pair in pairs) else Level.INTERFACE
            a, b, facts = self._terms(x, y, facts)
            facts = (*facts, *self._in_range([a, b], guards))
            if reasoner.exact.same(a, b, facts):
                return Level.IDENTICAL if reasoner.exact.same(a, b, facts, signed=True) else Level.UNSIGNED
            return self._by_value(a, b, x.dtype, facts)
        except TooHard:
            return Level.INTERFACE

    def _by_value(self, a: Term, b: Term, dtype: DType, facts: Premises) -> Level:
        """How alike two elements are that come from different operations."""
        reasoner = self._reasoner
        on_every_half = enumerated(reasoner, a, b, dtype, facts)
        if on_every_half and on_every_half.same:
            return Level.UNSIGNED
        if dtype in (FLOAT32, FLOAT64) and Rescaling(reasoner, dtype).same(a, b, facts):
            return Level.RESCALED
        over_reals = (matcher(reasoner, dtype) for matcher in (RegroupingMatcher, RealMatcher))
        if a.is_float and any(matcher.same(a, b, facts) for matcher in over_reals):
            return Level.ENUMERATED if on_every_half and on_every_half.safe else Level.MEANING
        return Level.INTERFACE


def _is_index(value: Term, size: Term) -> Term:
    return integers.extreme("min", at_most(integers.scale(size, -1), value), integers.less(value, size))


def is_possible(facts: Premises, stated: Sequence[Term]) -> bool | None:
    """Whether some sizes meet the facts. One name may have come with several ranges, which must overlap too."""
    symbols = [x for x in smt.parts(stated) if x.kind == "symbol"]
    if not facts and len({x.tag for x in symbols}) == len(symbols) and all(x.low <= x.high for x in symbols):
        return True
    mentions = [integers.choice(x, x, integers.ONE) for x in symbols]  # Never 0, but it shows Z3 the symbol's range.
    return smt.solve([*facts, *mentions]).possible


def paired(old: Sequence[SideValue], new: Sequence[SideValue]) -> list[tuple[Tensor, Tensor]] | None:
    """The tensors that are left to compare. None if the values cannot be alike."""
    pairs: list[tuple[Tensor, Tensor]] = []
    for x, y in zip(old, new, strict=True):
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            pairs.append((x, y))
        elif isinstance(x, tuple) and isinstance(y, tuple) and len(x) == len(y):
            pairs += zip(x, y)
        elif x is not y:
            return None
    return [(x, y) for x, y in pairs if x is not y]
