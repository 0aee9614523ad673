"""Whether two terms are the same float operations on the same elements, given some facts about integers.

Two classes call each other. The `Matcher` goes down two float terms together, splits into cases at a choice, and ends
at the indices of loads. Whether those are equal is for the `Reasoner`, which tries bounds, then computing, then Z3.
Where Z3 meets an integer that comes from floats, the matcher tells it which of those are the same.

False means only that it was not shown. All steps of one attempt count towards one limit, past which it is `TooHard`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice, permutations
from typing import TypeAlias

import numpy as np

from graphcert.graph.dtypes import Array
from graphcert.ops import prim
from graphcert.verify.proof import floats, ground, integers, smt, tables
from graphcert.verify.proof.index_functions import Elements, regrouped
from graphcert.verify.proof.integers import ONE, ZERO
from graphcert.verify.proof.substitution import substitute
from graphcert.verify.proof.terms import Term, TooHard, orders, subterms

Premises: TypeAlias = tuple[Term, ...]
"""Integer terms that are not 0."""

_MAX_WORK = 4_000
"""In steps of matching. It is not the clock, so that results repeat."""

_QUESTION_WORK, _FOLD_WORK = 20, 10
_MAX_OPAQUE = 12
_MAX_REORDERED = 4


class Reasoner:
    """Decides integer goals. `doubts` are the conditions under which those that it could not prove may fail."""

    def __init__(self, elements: Elements) -> None:
        self.elements = elements
        self.doubts: list[Premises] = []
        self.exact = Matcher(self)
        self.work = 0
        self._opened: dict[Hashable, tuple[Term, Term] | None] = {}

    def step(self, work: int = 1) -> None:
        """Count work, and give up once there has been too much."""
        self.work += work
        if self.work > _MAX_WORK:
            raise TooHard

    def holds(self, goal: Term, facts: Premises) -> bool:
        """Whether the goal is sure not to be 0, given the facts."""
        if goal.low > 0 or goal.high < 0 or goal in facts:
            return True
        if goal.ground and (values := self.values([goal], facts, strict=True)) and values[0].all():
            return True
        denial = integers.zero(goal)
        if goal is not ZERO and self.rules_out(denial, facts):
            return True
        self.doubts.append((*facts, denial))
        return False

    def equal(self, a: Term, b: Term, facts: Premises) -> bool:
        return a is b or self.holds(integers.equal(a, b), facts)

    def rules_out(self, condition: Term, facts: Premises) -> bool:
        """Whether the condition is sure to be 0, given the facts."""
        conditions = _related(condition, facts)
        if self._ask(conditions) is False:
            return True
        lemmas = list(self._twins(conditions, facts))
        return bool(lemmas) and self._ask([*_related(condition, (*facts, *lemmas)), *lemmas]) is False

    def values(self, terms: Sequence[Term], facts: Premises, *, strict: bool) -> list[Array] | None:
        """The values of terms that read nothing but constants, at every index that the facts may allow.

        The arrays have one shape. None for other terms.
        """
        terms = self._over_all_rows(terms)
        try:
            if not all(term.ground for term in terms):
                return None
            grid = ground.grid(terms)
            values = np.broadcast_arrays(*(ground.evaluate(term, grid, strict=strict) for term in terms))
            on_grid = [fact for fact in facts if fact.ground and fact.free <= grid.keys()]
            limits = [ground.evaluate(fact, grid, strict=True) != 0 for fact in on_grid]
        except TooHard:
            return None
        if not limits:
            return list(values)
        arrays = np.broadcast_arrays(*values, *limits)
        allowed = np.logical_and.reduce(arrays[len(values) :])
        return [array[allowed] for array in arrays[: len(values)]]

    def opened(self, a: Term, b: Term, facts: Premises) -> tuple[Term, Term] | None:
        """The bodies of two folds at one new index, if they run over as many elements."""
        if (a, b, facts) not in self._opened:
            self.step(_FOLD_WORK)
            self._opened[a, b, facts] = self._open(a, b, facts)
        return self._opened[a, b, facts]

    def _open(self, a: Term, b: Term, facts: Premises) -> tuple[Term, Term] | None:
        old_sizes, new_sizes = ([variable.args[0] for variable in fold.args[1:]] for fold in (a, b))
        old_index = new_index = self.elements.variables(old_sizes)
        if len(old_sizes) != len(new_sizes) or not all(self.equal(x, y, facts) for x, y in zip(old_sizes, new_sizes)):
            if not self.equal(integers.product(old_sizes), integers.product(new_sizes), facts):
                return None
            new_index = regrouped(old_index, old_sizes, new_sizes)
        old_body = substitute(a.args[0], dict(zip(a.args[1:], old_index)))
        new_body = substitute(b.args[0], dict(zip(b.args[1:], new_index)))
        return old_body, new_body

    def reordered(self, a: Term, b: Term) -> Iterator[tuple[Term, Term]]:
        """The bodies of two folds at one new index, for each other order in which their axes have the same sizes."""
        if 1 < len(a.args[1:]) == len(b.args[1:]) <= _MAX_REORDERED:
            index = self.elements.variables([variable.args[0] for variable in a.args[1:]])
            for variables in islice(permutations(b.args[1:]), 1, None):
                if all(x.args[0] is y.args[0] for x, y in zip(a.args[1:], variables)):
                    self.step(_FOLD_WORK)
                    old = substitute(a.args[0], dict(zip(a.args[1:], index)))
                    yield old, substitute(b.args[0], dict(zip(variables, index)))

    def _over_all_rows(self, terms: Sequence[Term]) -> Sequence[Term]:
        """The terms with a variable wherever data or a dim picks a table's row, since any row may be meant."""
        rows: dict[tuple[Term, int], Term] = {}

        def row(index: Term, size: int) -> Term:
            if not index.ground and (index, size) not in rows:
                (rows[index, size],) = self.elements.variables([integers.whole(size)])
            return rows.get((index, size), index)

        picked = {
            x: tables.entry(x.tag, list(map(row, x.args, x.tag.array.shape)), (x.low, x.high))
            for x in subterms(terms, lambda x: not x.ground and x.kind not in ("fold", "table", "load"))
            if x.kind == "table" and not x.ground
        }
        return [substitute(term, picked) for term in terms] if picked else terms

    def _ask(self, conditions: Sequence[Term]) -> bool | None:
        self.step(_QUESTION_WORK)
        return smt.solve(conditions).possible

    def _twins(self, conditions: Sequence[Term], facts: Premises) -> Iterator[Term]:
        """Equalities between the terms that Z3 cannot see into."""
        opaque = [x for x in smt.parts(conditions) if x.kind in smt.OPAQUE]
        plain = tuple(fact for fact in facts if not any(x.kind in smt.OPAQUE for x in smt.parts([fact])))
        for a, b in combinations(opaque[-_MAX_OPAQUE:], 2):
            if self.exact.congruent(a, b, plain, False):
                yield integers.equal(a, b)


class Matcher:
    """Decides whether two terms give the same float in strict mode, whatever the inputs.

    0 and -0 count as the same, unless `signed` is asked for. It is asked of the operands whose sign shows, as a
    divisor's does.
    """

    def __init__(self, reasoner: Reasoner) -> None:
        self.reasoner = reasoner
        self._known: dict[Hashable, bool] = {}

    def same(self, a: Term, b: Term, facts: Premises, signed: bool = False) -> bool:
        if a is b:
            return True
        if a.kind == "tuple" or b.kind == "tuple":
            return self.congruent(a, b, facts, signed)
        if not a.is_float or not b.is_float:
            return a.is_float == b.is_float and self.reasoner.equal(a, b, facts)
        if not signed and "unsigned" in (a.kind, b.kind):
            return self.same(_signless(a), _signless(b), facts)
        key = a, b, facts, signed
        if key not in self._known:
            self.reasoner.step()
            self._known[key] = self._floats(a, b, facts, signed)
        return self._known[key]

    def in_both_cases(self, a: Term, b: Term, facts: Premises, match: Callable[[Term, Term, Premises], bool]) -> bool:
        """Whether the terms match, whichever way the choice in one of them goes."""
        test = (a if a.kind == "choice" else b).args[0]
        for value, fact in ((ONE, test), (ZERO, integers.negation(test))):
            x, y = (substitute(term, {test: value}) for term in (a, b))
            if (x is y or not self.reasoner.rules_out(fact, facts)) and not match(x, y, (*facts, fact)):
                return False
        return True

    def congruent(self, a: Term, b: Term, facts: Premises, signed: bool) -> bool:
        """Whether both are the same operation, on operands that are the same."""
        if (a.kind, a.is_float) != (b.kind, b.is_float) or a.kind == "choice":
            return False
        # In strict mode it makes no difference whether a Cast asked for a rounding.
        same_tag = a.tag[0] == b.tag[0] if a.kind == "round" else a.tag == b.tag
        if not same_tag:
            return False
        if a.kind == "fold":
            bodies = self.reasoner.opened(a, b, facts)
            if bodies is not None and self.same(*bodies, facts, signed):
                return True
            # The order of a sum is the runtime's to choose. But a product of ordinary numbers may overflow in one
            # order and not in another, and of 0 and -0 an extreme takes the first.
            in_any_order = a.tag[0] == "add" or (a.tag[0] in ("max", "min") and not signed)
            return in_any_order and any(self.same(*pair, facts, signed) for pair in self.reasoner.reordered(a, b))
        signs = _signs_that_matter(a, signed)
        picks_a_zero = signed and floats.is_op(a, "max", "min")  # Of 0 and -0, the first is taken.
        commutes = floats.traits(a).commutes and not picks_a_zero
        return len(a.args) == len(b.args) and any(
            all(self.same(x, y, facts, sign) for x, y, sign in zip(a.args, others, signs))
            for others in orders(b.args, commutes)
        )

    def _floats(self, a: Term, b: Term, facts: Premises, signed: bool) -> bool:
        """The step for two floats that are different terms. `RealMatcher` has its own."""
        if a.kind == "number" == b.kind:
            return not signed and float.fromhex(a.tag) == float.fromhex(b.tag)
        if values := self.reasoner.values([a, b], facts, strict=True):
            x, y = values
            equal = (x == y) & (np.signbit(x) == np.signbit(y)) if signed else x == y
            if (equal | (np.isnan(x) & np.isnan(y))).all():
                return True
        if "choice" in (a.kind, b.kind):
            return self.in_both_cases(a, b, facts, partial(self.same, signed=signed))
        return self.congruent(a, b, facts, signed)


def _signs_that_matter(x: Term, signed: bool) -> list[bool]:
    """For each operand, whether the sign of its zero can show in the result. With `signed`, the result's own counts.

    Constants are looked at only in a sum, which covers the epsilon in a divisor. To ask for too many signs is safe.
    """
    function = floats.function_of(x)
    numbers = (floats.value_of(arg) if function == "add" else None for arg in x.args)
    constants = [None if number is None else [number] for number in numbers]
    if function is not None and prim.hides_sign(function, constants):
        return [False] * len(x.args)
    passed_on = signed and x.kind not in ("compare", "unsigned")
    return [passed_on or slot == floats.traits(x).pole for slot in range(len(x.args))]


def _signless(x: Term) -> Term:
    return x.args[0] if x.kind == "unsigned" else x


def _unknowns(term: Term) -> set[Hashable]:
    unknowns = (x for x in smt.parts([term]) if x.kind in ("symbol", "variable", "load") or x.kind in smt.OPAQUE)
    return {(x.kind, x.tag) for x in unknowns}


def _related(condition: Term, facts: Premises) -> list[Term]:
    """The condition, and the facts that can bear on it. The others would only slow Z3 down."""
    reached, left = _unknowns(condition), {fact: _unknowns(fact) for fact in facts}
    related = [condition]
    while near := [fact for fact, unknowns in left.items() if not reached.isdisjoint(unknowns)]:
        for fact in near:
            reached |= left.pop(fact)
        related += near
    return related
