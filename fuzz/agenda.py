"""What one job offers its target besides random graphs: seeds, and variations of those on which a rule has fired.

The *library* holds the seeds that were there from the start. Where a rule fires, on them or on any other graph, the
rewritten region becomes one of its patterns. Each facet of the region's ops is then owed to the rule.
"""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from graphcert.fuzz.case import Case
from graphcert.fuzz.coverage import Coverage, Facet, Origin, Reach, Tally, raise_to
from graphcert.fuzz.patterns import Pattern
from graphcert.fuzz.report import Replaced, Report, model_of
from graphcert.fuzz.seeds.regions import regions
from graphcert.fuzz.seeds.sheets import sheet
from graphcert.fuzz.support import Support
from graphcert.fuzz.variation.by_schema import to_opset, to_type
from graphcert.fuzz.variation.by_wiring import without_consumers
from graphcert.fuzz.variation.change import Change, Seed, changed
from graphcert.fuzz.variation.facets import possible_facets
from graphcert.fuzz.variation.varier import Varier, supported
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from graphcert.graph.ir import Graph, Model
from graphcert.ops.analysis import Analyzer
from graphcert.verify.files.loading import Loader

_OF_ONE_KIND, _CUTS_OF_ONE_KIND = 5, 8
"""How many patterns a rule keeps that rewrite the same set of ops, and how many graphs are cut up for them."""
_MAX_KINDS, _MAX_MIXED_KINDS = 40, 10
"""Beyond so many for one rule, only an op that none of them has makes a new one."""
_MAX_OFFSPRING = 6
_OWN_EXAMPLES = 0.8
_TRIES_FOR_AN_OFFER = 40
_OTHER_TYPES = (FLOAT16,) * 5 + (BFLOAT16, FLOAT64, INT32, INT64)


@dataclass(frozen=True)
class Offer:
    """A model for the target. If it is a variation of a `pattern`, then by these `changes`.

    One that `is_plain` is a seed of the library, as it stands there. Without an `order`, any will do.
    """

    seed: Seed
    pattern: Pattern | None = None
    changes: Sequence[Change] = ()
    is_plain: bool = False
    order: tuple[str, ...] | None = None


class Agenda:
    """`glance` says what the target rewrites in a model, under an order of passes. `alone` is the order of one rule.

    `examples` says which seeds of the library are examples of the target's own rules, and of which.
    """

    def __init__(
        self,
        library: Mapping[str, Model],
        examples: Mapping[str, str],
        support: Support,
        glance: Callable[[Model, tuple[str, ...]], Replaced],
        alone: Callable[[str], tuple[str, ...]],
    ) -> None:
        self.patterns: dict[str, list[Pattern]] = defaultdict(list)
        self._examples = examples
        self._support = support
        self._glance = glance
        self._alone = alone
        self._loader = Loader(Analyzer())
        self.library = dict(library)
        self._variers: dict[str, Varier | None] = {}
        self._kinds: dict[str, Counter[frozenset[str]]] = defaultdict(Counter)
        self._offspring: Counter[str] = Counter()
        self._origins: set[tuple[str, Origin]] = set()
        self._waiting: deque[Offer] = deque()
        self._owed: deque[tuple[Pattern, Facet]] = deque()
        self._known = Coverage(seeds=dict.fromkeys(library, False))
        self._news = Coverage(seeds=dict(self._known.seeds))

    def hear(self, shared: Coverage) -> None:
        """What the other jobs have offered need not be offered again."""
        self._known.add(shared)

    def take_over(self) -> None:
        """What is still owed on the patterns of other jobs, since one that has died will never offer it."""
        for rule, tally in list(self._known.rules.items()):
            for origin in list(tally.origins) if tally.is_owed else ():
                if (rule, origin) not in self._origins:
                    self._origins.add((rule, origin))
                    self._adopt(rule, model_of(Case(origin.model)), origin.order, origin.keys)

    def news(self) -> Coverage:
        """The seeds and facets that it has had something to say of since it was last asked."""
        news, self._news = self._news, Coverage()
        return news

    @property
    def is_owing(self) -> bool:
        return bool(self._waiting or self._owed) or not all(self._known.seeds.values())

    def varier(self, name: str) -> Varier | None:
        """Of a seed in the library, in a form that the target supports, if there is one."""
        if name not in self._variers:
            seed = supported(Seed.of(self.library[name], self._loader.analyzer), self._support, self._loader)
            self._variers[name] = self._varier_of(seed) if seed else None
        return self._variers[name]

    def unseen(self, rng: random.Random) -> Offer | None:
        """A seed of the library that has not been offered. Rules' own examples come first."""
        while names := [name for name, is_offered in self._known.seeds.items() if not is_offered]:
            name = rng.choice([name for name in names if name in self._examples] or names)
            self._tell(Coverage(seeds={name: True}))
            if name in self.library and (varier := self.varier(name)):
                rule = self._examples.get(name)
                return Offer(varier.seed, is_plain=True, order=self._alone(rule) if rule else ())
        return None

    def owed(self, rng: random.Random) -> Offer | None:
        """A new pattern as it is, or a variation that has a facet which its rule has never been offered."""
        if self._waiting:
            return self._waiting.popleft()
        while self._owed:
            pattern, facet = self._owed.popleft()
            if self._known.rules[pattern.rule].facets[facet] <= Reach.UNFIT:
                if offer := pattern.with_facet(facet):
                    return Offer(offer[0], pattern, [offer[1]])
                self._mark(pattern.rule, [facet], Reach.UNFIT)
        return None

    def systematic(self, rng: random.Random) -> Offer | None:
        """The next variation of some pattern, with each rule as likely as any other."""
        for _ in range(_TRIES_FOR_AN_OFFER if self.patterns else 0):
            patterns = self.patterns[rng.choice(list(self.patterns))]
            pattern = max(rng.choices(patterns, k=2), key=lambda pattern: pattern.has_singles)
            changes = pattern.next_changes(rng)
            if len(changes) == 1 and (seed := pattern.varier.varied(changes[0])):
                return Offer(seed, pattern, changes)
            if len(changes) > 1 and (made := pattern.varier.combined(changes)):
                return Offer(made[0], pattern, made[1])
        return None

    def stray(self, rng: random.Random) -> Offer | None:
        """A random variation of any seed in the library. It may fire a rule that the seed itself does not.

        Many rules wait for one opset or for float16, so those change far more often than anything else. A rule that
        has not fired yet gets mostly its own examples.
        """
        own = [name for name, rule in self._examples.items() if rule not in self.patterns]
        for _ in range(_TRIES_FOR_AN_OFFER):
            name = rng.choice(own if own and rng.random() < _OWN_EXAMPLES else list(self.library))
            varier = self.varier(name)
            wholes = [to_opset(rng.choice(self._support.opsets)), to_type(FLOAT32, rng.choice(_OTHER_TYPES))]
            changes = [change for change in wholes if rng.random() < 0.4]
            if made := varier and varier.combined(
                [*changes, *varier.drawn(rng, rng.choice((not changes, 1, 2, 3, 6)))]
            ):
                return Offer(made[0], order=self._alone(self._examples[name]) if name in own else None)
        return None

    def pairs_of_ops(self, rng: random.Random) -> Offer | None:
        model = sheet(rng, self._support)
        seed = model and Seed.of(model, self._loader.analyzer)
        return Offer(seed) if seed and self._support.admits(seed.model, seed.types.values()) else None

    def note(self, offer: Offer, *, fired: bool) -> None:
        """A variation has been offered. Only one with a single change shows what the rule declines.

        One on which the rule fires, with a change that it has declined alone, lies in a new corner and is varied too.
        """
        if (pattern := offer.pattern) is None:
            return
        rule, is_surprise = pattern.rule, fired and pattern.has_declined(offer.changes)
        pairs, offered = pattern.note(offer.changes, fired=fired)
        self._news.add(Coverage(rules={rule: Tally(pairs=pairs, pairs_offered=offered)}))
        if len(offer.changes) <= 1:
            self._mark(rule, pattern.facets(offer.seed), Reach.DECLINED)
        elif is_surprise and self._offspring[rule] < _MAX_OFFSPRING:
            self._offspring[rule] += 1
            self.patterns[rule].append(Pattern(rule, pattern.order, self._varier_of(offer.seed), pattern.keys))

    def _varier_of(self, seed: Seed) -> Varier:
        return Varier(seed, self._support, self._loader)

    def learn(self, model: Model, order: tuple[str, ...], report: Report) -> None:
        """From any graph that the target has been given. In a mixed report, an op may be any rule's."""
        self._known.add(Coverage(rules={rule: Tally(facets=tally.facets) for rule, tally in report.rules.items()}))
        kind_of = {name: node.kind for node in model.graph.all_nodes() for name in node.outputs}
        for rule, keys in report.replaced.items():
            kind, kinds = frozenset(kind_of[key] for key in keys if key in kind_of), self._kinds[rule]
            has_new_op = not report.is_mixed and not kind <= self._ops(rule)
            room = _MAX_MIXED_KINDS if report.is_mixed else _MAX_KINDS
            if has_new_op or (kind and kinds[kind] < _CUTS_OF_ONE_KIND and len(kinds) < room):
                kinds[kind] += 1
                self._cut(rule, model, keys, order)
            if has_new_op and not kind <= self._ops(rule):  # That op would otherwise be owed nothing.
                self._adopt(rule, model, order, keys)

    def _ops(self, rule: str) -> set[str]:
        return {op for pattern in self.patterns.get(rule, ()) for op in pattern.ops}

    def _cut(self, rule: str, model: Model, keys: Collection[str], order: tuple[str, ...]) -> None:
        """A rule is tried alone if it can be, or others would take its variations first."""
        alone = self._alone(rule)
        order = alone if alone == order or self._glance(model, alone).get(rule) else order
        seen: dict[Model, Collection[str]] = {}

        def fires(part: Model) -> bool:
            seen[part] = self._glance(part, order).get(rule, ())
            return bool(seen[part])

        holders = (node for node in model.graph.nodes if any(x in keys for x in _results(node.subgraphs)))
        touched = {*keys, *(name for node in holders for name in node.outputs)}
        for part in regions(model, touched, fires, self._loader.analyzer):
            if part in seen or fires(part):
                bare = Change("", "", "", partial(without_consumers, seen[part]))
                seed = changed(Seed.of(part, self._loader.analyzer), bare, self._loader.analyzer)
                if seed and fires(seed.model) and set(seen[seed.model]) == set(seen[part]):
                    part = seed.model
                self._adopt(rule, part, order, seen[part])

    def _adopt(self, rule: str, model: Model, order: tuple[str, ...], keys: Collection[str]) -> None:
        seed = supported(Seed.of(model, self._loader.analyzer), self._support, self._loader)
        pattern = seed and Pattern(rule, order, self._varier_of(seed), keys)
        if not seed or not pattern or not pattern.ops:
            return
        alike = [other.outline for other in self.patterns.get(rule, ()) if other.ops == pattern.ops]
        if len(alike) >= _OF_ONE_KIND or pattern.outline in alike:
            return
        self.patterns[rule].append(pattern)
        self._waiting.append(Offer(seed, pattern))
        origin = Origin(seed.proto.SerializeToString(), order, tuple(pattern.keys))
        self._origins.add((rule, origin))
        self._tell(Coverage(rules={rule: Tally(origins={origin: None})}))
        nodes = {seed.nodes[key].kind: seed.nodes[key] for key in pattern.keys}
        for node in nodes.values():
            facets = possible_facets(node.op, node.domain, self._support)
            self._mark(rule, facets, Reach.MISSED)
            self._owed += ((pattern, facet) for facet in facets)

    def _mark(self, rule: str, facets: Iterable[Facet], reach: Reach) -> None:
        tally = Tally()
        raise_to(tally.facets, ((facet, reach) for facet in facets))
        self._tell(Coverage(rules={rule: tally}))

    def _tell(self, news: Coverage) -> None:
        self._known.add(news)
        self._news.add(news)


def _results(graphs: Iterable[Graph]) -> Iterable[str]:
    return (name for graph in graphs for node in graph.all_nodes() for name in node.outputs)
