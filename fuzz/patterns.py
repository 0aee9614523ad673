"""A *pattern* is a seed on which a rule is known to fire. It remembers which of its variations have been offered.

Each change is offered alone. Each class of values that a rewritten node's schema has is then offered in a pair with
each of the others, in rows that also hold changes which the rule has accepted. After that the rows are random.
"""

import random
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice
from typing import TypeVar

from graphcert.fuzz.coverage import Facet
from graphcert.fuzz.variation.change import Change, Seed
from graphcert.fuzz.variation.facets import RANK, TYPE, facets_of
from graphcert.fuzz.variation.varier import Varier, aspect_of

T = TypeVar("T")

_SINGLES = 0.6
"""Their share of the offers, for as long as any are left."""
_MAX_PAIRED_NODES = 6
_TRIES_FOR_A_FACET = 8
_FILLED = (0, 0.15, 0.6, 0.6)
"""The chances that a row sets each further aspect."""
_WEIGHTS = {"op": 0.1, "uses": 0.1, "operands": 0.1, "place": 0.1, "standing": 0.2, TYPE: 0.4, RANK: 0.5}
"""These aspects are set less often, since they tend to hide what the others do."""
_MAX_FILLERS = 10


class Pattern:
    """`keys` are those of the nodes that the rule rewrites. `order` is that of its cases."""

    def __init__(self, rule: str, order: tuple[str, ...], varier: Varier, keys: Collection[str]) -> None:
        self.rule = rule
        self.order = order
        self.varier = varier
        self.keys = sorted(key for key in keys if key in varier.seed.nodes)
        self.ops = {varier.seed.nodes[key].kind for key in self.keys}
        self._accepted: dict[tuple[str, str], list[Change]] = {}
        self._declined: set[Change] = set()
        self._paired: dict[tuple[str, str, str], Change] = {}
        self._pairs: list[tuple[Change, Change]] = []
        self._owed: set[frozenset[tuple[str, str, str]]] = set()

    @cached_property
    def outline(self) -> Hashable:
        """Equal for patterns whose variations would be much the same."""
        seed = self.varier.seed
        return frozenset(self.facets(seed)), len(seed.nodes), len(seed.model.graph.inputs)

    @cached_property
    def _singles(self) -> list[Change]:
        return list(self.varier.changes)

    @cached_property
    def _by_schema(self) -> frozenset[Change]:
        return frozenset(self.varier.by_schema)

    @property
    def has_singles(self) -> bool:
        return bool(self._singles)

    def facets(self, variation: Seed) -> Iterator[Facet]:
        """Those of the nodes that stand where the rewritten ones did."""
        nodes = (variation.nodes[key] for key in self.keys if key in variation.nodes)
        return (facet for node in nodes if node.kind in self.ops for facet in facets_of(node, variation.types))

    def with_facet(self, facet: Facet) -> tuple[Seed, Change] | None:
        """A variation in which a rewritten node has it, if one change can bring that about."""
        keys = [key for key in self.keys if self.varier.seed.nodes[key].kind == facet.op]
        changes = (x for x in self.varier.by_schema if (x.aspect, x.label) == facet[1:] and x.key in keys)
        made = ((self.varier.varied(change), change) for change in islice(changes, _TRIES_FOR_A_FACET))
        return next(((seed, change) for seed, change in made if seed and facet in self.facets(seed)), None)

    def next_changes(self, rng: random.Random) -> Sequence[Change]:
        if self._singles and (len(self._accepted) < 2 or rng.random() < _SINGLES):
            return [_taken(self._singles, rng)]
        while self._pairs:
            pair = _taken(self._pairs, rng)
            if frozenset(map(_class_of, pair)) in self._owed:
                return self._filled(pair, rng)
        return self._filled(self.varier.drawn(rng, 2), rng)

    def has_declined(self, changes: Sequence[Change]) -> bool:
        """Whether the rule has declined one of them, when it was offered alone."""
        return not self._declined.isdisjoint(changes)

    def note(self, changes: Sequence[Change], *, fired: bool) -> tuple[int, int]:
        """These changes have been offered together. Gives how many pairs that adds, and how many it has offered."""
        if len(changes) != 1:
            pairs = {frozenset(pair) for pair in combinations(map(_class_of, changes), 2)} & self._owed
            # Where the rule declines a wide row, any one of its changes may be why.
            offered = pairs if fired or len(changes) == 2 else set()
            self._owed -= offered
            return 0, len(offered)
        (change,), count = changes, len(self._owed)
        if fired:
            self._accepted.setdefault(aspect_of(change), []).append(change)
        else:
            self._declined.add(change)
        if self._is_paired(change) and _class_of(change) not in self._paired:
            new = [(other, change) for other in self._paired.values() if aspect_of(other) != aspect_of(change)]
            self._pairs += new
            self._owed.update(frozenset(map(_class_of, pair)) for pair in new)
            self._paired[_class_of(change)] = change
        return len(self._owed) - count, 0

    def _is_paired(self, change: Change) -> bool:
        return len(self.keys) <= _MAX_PAIRED_NODES and change.key in self.keys and change in self._by_schema

    def _filled(self, changes: Sequence[Change], rng: random.Random) -> list[Change]:
        """With changes that the rule has accepted: none, a few, or one for most aspects.

        Wide rows cover many pairs at once, and reach what takes three values or more.
        """
        is_accepted = not self.has_declined(changes)
        share = rng.choice(_FILLED if is_accepted else _FILLED[:2])
        aspects = [own for aspect, own in self._accepted.items() if rng.random() < share * _WEIGHTS.get(aspect[1], 1)]
        fillers = [rng.choice(own) for own in rng.sample(aspects, min(len(aspects), _MAX_FILLERS))]
        return list({aspect_of(change): change for change in (*fillers, *changes)}.values())


def _class_of(change: Change) -> tuple[str, str, str]:
    return *aspect_of(change), change.label


def _taken(items: list[T], rng: random.Random) -> T:
    at = rng.randrange(len(items))
    items[at], items[-1] = items[-1], items[at]
    return items.pop()
