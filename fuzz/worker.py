"""The work of one job: drawing graphs, trying the target on them, and shrinking what fails."""

import random
import time
from collections import Counter
from contextlib import suppress

import hypothesis

from graphcert.fuzz.case import Batch, Case, Coverage, Failure, Harvest, Subject, Tally
from graphcert.fuzz.generate.strategies import Recipe, Steering, build, recipes
from graphcert.fuzz.learned_patterns import LearnedPatterns
from graphcert.fuzz.targets.by_name import target
from graphcert.fuzz.targets.foreign import ForeignPass
from graphcert.fuzz.triage import Triage
from graphcert.graph.ir import Graph
from graphcert.graph.write import to_proto
from graphcert.ops import kinds

_SHRINKING_CALLS = 40
_SHRINKING_SECONDS = 3
_DUPLICATES = 5
_SAVED_CREDIT = 8


class _Done(BaseException):
    """Ends a run of Hypothesis, which would take an ordinary exception for a failure."""


class _StillFails(Exception):
    pass


class Hunter:
    """It steers by what it has reached itself, and plants again the patterns that a foreign target rewrites."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._target = target(subject)
        self._triage = Triage(subject, self._target)
        self._reached: Counter[str | tuple[str, str]] = Counter()
        self._memory = LearnedPatterns()
        self._credit = float(_SAVED_CREDIT)

    def close(self) -> None:
        self._triage.close()

    def run(self, batch: Batch) -> Harvest:
        harvest = Harvest(Coverage(rules={name: Tally() for name in self._target.rules}))
        for case in batch.cases:
            self._triage.replay(case, harvest)
        if batch.graphs:
            with suppress(_Done):
                self._search(batch, harvest)
        return harvest

    def _search(self, batch: Batch, harvest: Harvest) -> None:
        """It ends at the first failure of a new kind, so that this is saved at once, or after a few known ones."""
        known, steering, deadline = dict(batch.known), self._steering(), time.monotonic() + batch.seconds
        shrinking: list[Failure] = []
        calls, salts, salt = 0, random.Random(batch.seed), 0

        @hypothesis.seed(batch.seed)
        @hypothesis.settings(
            hypothesis.settings.get_profile("default"),
            max_examples=batch.graphs,
            database=None,
            deadline=None,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            report_multiple_bugs=False,
        )
        @hypothesis.given(recipes())
        def holds(recipe: Recipe) -> None:
            nonlocal calls, deadline, salt
            spent = calls > _SHRINKING_CALLS if shrinking else len(harvest.failures) > _DUPLICATES
            if spent or time.monotonic() > deadline:
                raise _Done
            # Most draws are variations on an earlier one. Fresh details make each a new graph, until one is shrunk.
            salt = salt if shrinking else salts.getrandbits(32)
            recipe = recipe._replace(seed=recipe.seed ^ salt)
            model = build(recipe, steering)
            order = self._target.order(random.Random(recipe.seed))
            case = Case(to_proto(model).SerializeToString(), recipe.seed, order)
            if shrinking:
                calls += 1
                fault = self._triage.like(shrinking[0])(case)
            elif fault := self._try(case, model.graph, harvest.coverage):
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
        examples, reached = self._target.examples, Counter(self._reached)
        if not isinstance(self._target, ForeignPass):
            return Steering(examples, 0.25 if self._target.rules else 0.15, reached)
        # The target's own patterns are favoured, since nothing counts them as reached.
        reached.update(dict.fromkeys(examples, 1))
        learned = self._memory.examples(len(examples))
        return Steering({**examples, **learned}, 0.3 if learned else 0.1, reached)

    def _try(self, case: Case, graph: Graph, coverage: Coverage) -> Failure | None:
        self._credit = min(self._credit + 1 / self._subject.thorough, _SAVED_CREDIT)
        thorough = self._credit >= 1
        report = self._triage.examine(case, thorough=thorough)
        thorough &= report.outcome not in ("unchanged", "declined")
        self._credit -= thorough
        counts = {"graphs": 1, "nodes": graph.node_count, report.outcome: 1, "thorough": int(thorough)}
        computing = [node for node in graph.all_nodes() if not kinds.is_constant(node)]
        makers = {name: node.op for node in computing for name in node.outputs}
        ops = Counter(node.op for node in graph.all_nodes())
        pairs = Counter((makers[name], n.op) for n in graph.all_nodes() for name in n.inputs if name in makers)
        coverage.add(Coverage(Counter(counts), dict(report.rules), ops, pairs))
        for counted in (ops, pairs, list(report.rules)):
            self._reached.update(counted)
        self._memory.note(graph, report)
        return self._triage.blamed(report)
