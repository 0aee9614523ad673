"""A *pattern* is a seed on which a rule is known to fire. It remembers which of its variations have been offered.

Each change is offered alone. Each class of values that a rewritten node's schema has is then offered in a pair with
each of the others, in rows that also hold changes which the rule has accepted. After that the rows are random.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import TypeVar

from graphcert.fuzz.coverage import Facet
from graphcert.fuzz.variation.change import Change, Seed
from graphcert.fuzz.variation.facets import facets_of
from graphcert.fuzz.variation.varier import Varier, aspect_of

T = TypeVar("T")

_SINGLES = 0.6
"""Their share of the offers, while pairs are waiting too."""
_MAX_PAIRED_NODES = 6
_TRIES_FOR_A_FACET = 8
_FILLERS = (0, 1, 1, 2, 3)


class Pattern:
    """`keys` are those of the nodes that the rule rewrites. `order` is that of its cases."""

    def __init__(self, rule: str, order: tuple[str, ...], varier: Varier, keys: Collection[str]) -> None:
        self.rule = rule
        self.order = order
        self.varier = varier
        self.keys = sorted(key for key in keys if key in varier.seed.nodes)
        self.ops = {varier.seed.nodes[key].kind for key in self.keys}
        self._accepted: list[Change] = []
        self._paired: dict[tuple[str, str, str], Change] = {}
        self._pairs: list[tuple[Change, Change]] = []
        self._covered: set[frozenset[tuple[str, str, str]]] = set()

    @cached_property
    def _singles(self) -> list[Change]:
        return list(self.varier.changes)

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
        if self._singles and (not self._pairs or rng.random() < _SINGLES):
            return [_taken(self._singles, rng)]
        while self._pairs:
            pair = _taken(self._pairs, rng)
            if frozenset(map(_class_of, pair)) not in self._covered:
                return self._filled(pair, rng)
        return self._filled(self.varier.drawn(rng, 2), rng)

    def note(self, changes: Sequence[Change], *, fired: bool) -> None:
        """These changes have been offered together."""
        if len(changes) > 1:
            classes = list(map(_class_of, changes if fired else ()))
            self._covered.update(frozenset((a, b)) for a in classes for b in classes)
            return
        self._accepted += changes if fired else ()
        for change in changes if len(self.keys) <= _MAX_PAIRED_NODES else ():
            if change.key in self.keys and _class_of(change) not in self._paired:
                self._pairs += ((x, change) for x in self._paired.values() if aspect_of(x) != aspect_of(change))
                self._paired[_class_of(change)] = change

    def _filled(self, changes: Sequence[Change], rng: random.Random) -> list[Change]:
        fillers = rng.sample(self._accepted, min(len(self._accepted), rng.choice(_FILLERS)))
        return list({aspect_of(change): change for change in (*fillers, *changes)}.values())


def _class_of(change: Change) -> tuple[str, str, str]:
    return *aspect_of(change), change.label


def _taken(items: list[T], rng: random.Random) -> T:
    at = rng.randrange(len(items))
    items[at], items[-1] = items[-1], items[at]
    return items.pop()
