"""The work of one job: offering seeds and their variations, drawing random graphs, and shrinking what fails."""

import hashlib
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

import hypothesis

from graphcert.fuzz.agenda import Agenda, Offer
from graphcert.fuzz.case import Batch, Case, Failure, Harvest, Subject
from graphcert.fuzz.coverage import Coverage, Tally
from graphcert.fuzz.generate.strategies import Recipe, Steering, build, recipes
from graphcert.fuzz.report import Replaced, Report, model_of
from graphcert.fuzz.sandbox import Died, Sandbox
from graphcert.fuzz.seeds.library import common_seeds, single_ops
from graphcert.fuzz.targets.by_name import target
from graphcert.fuzz.triage import Triage
from graphcert.fuzz.variation.varier import Varier
from graphcert.graph.ir import Model
from graphcert.graph.write import to_proto
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types

_SHRINKING_CALLS = 40
_SHRINKING_SECONDS = 3
_DUPLICATES = 5
_SAVED_CREDIT = 8
_OFFERED, _OFFERED_WHILE_OWING = 0.55, 0.85
"""The share of a batch that is seeds and their variations. The rest is random graphs."""
_IDLE_SEEDS = 150
"""A seed of the library that the target leaves as it is counts as no graph. A batch ends after so many of those."""
_REPEATS = 4
"""A batch gives up on offers once it has met so many times its size of graphs that were tried before."""


class _Done(BaseException):
    """Ends a batch, and with it a run of Hypothesis, which would take an ordinary exception for a failure."""


class _StillFails(Exception):
    pass


class Hunter:
    """It tries no graph twice, steers by what it has reached, and varies the patterns that its target rewrites."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._target = target(subject)
        self._triage = Triage(subject, self._target)
        self._glances = Sandbox[Case, Replaced](lambda case, excuse: self._target.glance(case))
        own = {name: example.model for name, example in self._target.examples.items()}
        rules = {name: example.rule for name, example in self._target.examples.items()}
        self._planted = {**own, **{name: seed for name, seed in common_seeds().items() if seed not in own.values()}}
        library = {**self._planted, **single_ops()}
        self._agenda = Agenda(library, rules, subject.support, self._glance, self._target.alone)
        self._reached: Counter[str | tuple[str, str]] = Counter()
        self._fired: dict[bytes, frozenset[str]] = {}
        """The rules that fired on each case that has been tried, by its digest."""
        self._credit = float(_SAVED_CREDIT)

    def close(self) -> None:
        self._triage.close()
        self._glances.close()

    def run(self, batch: Batch) -> Harvest:
        """It ends at the first failure of a new kind, so that this is saved at once, or after a few known ones."""
        harvest = Harvest(Coverage(rules={name: Tally() for name in self._target.rules}))
        deadline = time.monotonic() + batch.seconds
        self._agenda.hear(batch.covered)
        if batch.closing:
            self._agenda.take_over()
        for case in batch.cases:
            self._triage.replay(case, harvest)
        with suppress(_Done):
            for model in batch.corpus:
                self._study(Case(model, batch.seed), batch, harvest)
            if batch.graphs:
                self._offer(batch, harvest, deadline)
                self._search(batch, harvest, deadline)
        harvest.coverage.add(self._agenda.news())
        return harvest

    def _study(self, case: Case, batch: Batch, harvest: Harvest) -> None:
        """A model of the user's. If it has more than the target supports, its regions may still not."""
        model, coverage = model_of(case), Coverage()
        self._agenda.library[f"corpus/{_digest(case).hex()}"] = model
        harvest.coverage.counts["corpus"] += 1
        if not self._is_supported(model):
            replaced = self._glance(model, ())
            self._agenda.learn(model, (), Report("declined", replaced=replaced, is_mixed=True))
            return
        fault = self._try(case, model, coverage)
        harvest.coverage.add(Coverage(rules=coverage.rules))
        self._enter(fault, batch, harvest)

    def _offer(self, batch: Batch, harvest: Harvest, deadline: float) -> None:
        rng, counts = random.Random(batch.seed), harvest.coverage.counts
        for tries, (offer, share) in enumerate(self._offers(rng, closing=batch.closing)):
            if time.monotonic() > deadline:
                raise _Done
            order = offer.pattern.order if offer.pattern else offer.order
            order = self._target.order(rng) if order is None else order
            case = Case(offer.seed.proto.SerializeToString(), rng.getrandbits(32), order)
            is_new = _digest(case) not in self._fired
            fault = self._try(case, offer.seed.model, harvest.coverage, offer) if is_new else None
            self._agenda.note(offer, fired=bool(offer.pattern and offer.pattern.rule in self._fired[_digest(case)]))
            self._enter(fault, batch, harvest)
            if counts["idle seeds"] >= _IDLE_SEEDS:
                raise _Done
            if counts["graphs"] >= share * batch.graphs or tries > _REPEATS * batch.graphs + 2 * _IDLE_SEEDS:
                return

    def _offers(self, rng: random.Random, *, closing: bool) -> Iterator[tuple[Offer, float]]:
        """Each with the share of the batch that offers may fill. What is owed comes first, in most turns."""
        agenda = self._agenda
        for turn in count():
            urgent = [agenda.owed] if closing else [agenda.owed, agenda.unseen][:: 1 if turn % 3 else -1]
            wide = [agenda.stray, agenda.pairs_of_ops][:: rng.choice((1, -1))]
            usual = [agenda.systematic] if closing else [agenda.systematic, *wide] if turn % 4 else wide
            sources = [*urgent, *usual] if closing or turn % 8 else [agenda.systematic, *urgent, *usual]
            for source in sources:
                if offer := source(rng):
                    yield offer, 1 if closing else _OFFERED_WHILE_OWING if agenda.is_owing else _OFFERED
                    break
            else:
                return

    def _enter(self, fault: Failure | None, batch: Batch, harvest: Harvest) -> None:
        """The failure of an offer, which only the reducer can shrink."""
        if fault is None:
            return
        small = self._triage.grouped(fault, batch.known)
        is_news = small.nodes < batch.known.get(small.signature, small.nodes + 1)
        harvest.failures += self._triage.shrunk(small, [fault]) if is_news else [small]
        if is_news or len(harvest.failures) > _DUPLICATES:
            raise _Done

    def _search(self, batch: Batch, harvest: Harvest, deadline: float) -> None:
        wanted = batch.graphs - harvest.coverage.counts["graphs"]
        if not wanted:
            return
        known, steering, earlier = dict(batch.known), self._steering(), len(harvest.failures)
        shrinking: list[Failure] = []
        calls, salts, salt = 0, random.Random(batch.seed), 0

        @hypothesis.seed(batch.seed)
        @hypothesis.settings(
            hypothesis.settings.get_profile("default"),
            max_examples=_REPEATS * wanted + 10,
            database=None,
            deadline=None,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            report_multiple_bugs=False,
        )
        @hypothesis.given(recipes(self._subject.support))
        def holds(recipe: Recipe) -> None:
            nonlocal calls, deadline, salt
            is_full = harvest.coverage.counts["graphs"] >= batch.graphs or len(harvest.failures) - earlier > _DUPLICATES
            if (calls > _SHRINKING_CALLS if shrinking else is_full) or time.monotonic() > deadline:
                raise _Done
            # Most draws are variations on an earlier one. Fresh details make each a new graph, until one is shrunk.
            salt = salt if shrinking else salts.getrandbits(32)
            recipe = recipe._replace(seed=recipe.seed ^ salt)
            model = build(recipe, steering)
            order = self._target.order(random.Random(recipe.seed))
            case = Case(to_proto(model).SerializeToString(), recipe.seed, order)
            if not self._is_supported(model) or (not shrinking and _digest(case) in self._fired):
                return
            if shrinking:
                calls += 1
                fault = self._triage.like(shrinking[0])(case)
            elif fault := self._try(case, model, harvest.coverage):
                small = self._triage.grouped(fault, known)
                harvest.failures.append(small)
                if small.nodes >= known.get(small.signature, small.nodes + 1):
                    return
                deadline = time.monotonic() + _SHRINKING_SECONDS
            if fault:
                shrinking.append(fault)
                raise _StillFails

        try:
            with suppress(_StillFails, hypothesis.errors.Flaky):
                holds()
        finally:
            if shrinking:
                harvest.failures += self._triage.shrunk(harvest.failures.pop(), shrinking)

    def _steering(self) -> Steering:
        """The target's own patterns are planted as often as the whole library."""
        agenda = self._agenda
        seeds: dict[str, Callable[[], Varier | None]] = {name: partial(agenda.varier, name) for name in self._planted}
        patterns = [pattern for own in agenda.patterns.values() for pattern in own]
        for i in range(max(len(seeds), len(patterns)) if patterns else 0):
            seeds[f"pattern {i}"] = partial(getattr, patterns[i % len(patterns)], "varier")
        return Steering(seeds, 0.25 if patterns else 0.12, Counter(self._reached), self._subject.support)

    def _is_supported(self, model: Model) -> bool:
        support = self._subject.support
        return support.admits(model, all_types(model.graph, Analyzer()).values() if support.dtypes else ())

    def _glance(self, model: Model, order: tuple[str, ...]) -> Replaced:
        """A part on which the target dies is no seed."""
        with suppress(Died):
            return self._glances.call(Case(to_proto(model).SerializeToString(), 0, order), self._subject.patience)
        return {}

    def _try(self, case: Case, model: Model, coverage: Coverage, offer: Offer | None = None) -> Failure | None:
        self._credit = min(self._credit + 1 / self._subject.thorough, _SAVED_CREDIT)
        thorough, graph = self._credit >= 1, model.graph
        report = _attributed(self._triage.examine(case, thorough=thorough), offer)
        thorough &= report.outcome not in ("unchanged", "declined") and not report.is_spared
        self._credit -= thorough
        counts = {"graphs": 1, "nodes": graph.node_count, report.outcome: 1, "thorough": int(thorough)}
        if offer and offer.is_plain and report.outcome == "unchanged":
            counts = {"idle seeds": 1}
        computing = [node for node in graph.all_nodes() if not kinds.is_constant(node)]
        makers = {name: node.op for node in computing for name in node.outputs}
        ops = Counter(node.op for node in graph.all_nodes())
        pairs = Counter((makers[name], n.op) for n in graph.all_nodes() for name in n.inputs if name in makers)
        coverage.add(Coverage(Counter(counts), dict(report.rules), ops, pairs))
        for counted in (ops, pairs, list(report.replaced)):
            self._reached.update(counted)
        self._fired[_digest(case)] = frozenset(report.replaced)
        self._agenda.learn(model, case.order, report)
        return self._triage.blamed(report)


def _attributed(report: Report, offer: Offer | None) -> Report:
    """The nodes of a mixed report are put down only to the rule whose pattern was offered."""
    own = offer and offer.pattern and offer.pattern.rule
    vague = report.replaced.keys() - {own} if report.is_mixed else ()
    rules = {rule: replace(x, facets={}, forms={}) if rule in vague else x for rule, x in report.rules.items()}
    return replace(report, rules=rules)


def _digest(case: Case) -> bytes:
    return hashlib.sha256(case.model + repr(case.order).encode()).digest()[:12]
