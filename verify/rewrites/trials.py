"""The trials on which `optimize` runs a whole graph: the user's samples, and generated inputs that the original takes.

Each is made when it is first asked for, and the original is then run on it. The first runs also show whether the model
is *costly*: too slow to run whole around every pass.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from functools import cached_property, partial
from itertools import islice

from graphcert.graph.domain import Domain
from graphcert.graph.errors import RunError, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.limits import MAX_RUN_ELEMENTS
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.extremes import extremes
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.pairing import blocked, why_not_run
from graphcert.verify.rewrites.runs import Runs

COSTLY = 1 << 25
"""The work of one run from which a model is costly: about 500 nodes, or 30 ms of arithmetic."""

_WORK, _GUARD_WORK = 1 << 29, 1 << 26
"""Over all trials of the original. Past it, no optional trial is added."""

_MAX_EMPTY = 4


class Trials:
    """`not_run` holds the nodes that runs leave out, with all that depends on them, and says why.

    There is a trial for each of the `pinned` sizes, so that each specialized clone is run. `effort` scales the work for
    optional trials. `reason` says why the latest attempt gave no trial.
    """

    def __init__(
        self,
        original: Graph,
        analyzer: Analyzer,
        runs: Runs,
        domain: Domain,
        samples: Sequence[Trial],
        pinned: Sequence[Sizes],
        seed: int,
        effort: float,
        progress: Callable[[str], None],
    ) -> None:
        self.not_run = {node.label: reason for node in original.nodes if (reason := why_not_run(node))}
        self.reason = "no sizes meet the graph's requirements"
        self._original = original
        self._analyzer = analyzer
        self._runner = runs
        self._domain = domain
        self._samples = samples
        self._pinned = pinned
        self._seed = seed
        self._effort = effort
        self._progress = progress
        self._unsupported: set[str] = set()
        self._made: dict[Hashable, tuple[Trial | None, int]] = {}
        self._costly: set[Trial] = set()
        self._spent = 0

    @cached_property
    def is_costly(self) -> bool:
        """Judged by the samples and the first generated trial, so that it does not depend on the effort."""
        first = [*self._given(), *(self._ordinary(0, sizes) for sizes in self._inputs.sizes.ordinary()[:1])]
        return any(trial in self._costly for trial, _ in first)

    @cached_property
    def for_tests(self) -> list[Trial]:
        """However costly the model, there are two, and one more at size 0 if it runs there."""
        return self._chosen(2, _WORK)

    @cached_property
    def for_guards(self) -> list[Trial]:
        """Fewer, for what is proved already. The second trial is the one that overrides defaults."""
        return self._chosen(2 if self._original.defaults else 1, _GUARD_WORK)

    @property
    def advice(self) -> str:
        """What a user can do if there are no trials."""
        ordinary = self._inputs.sizes.ordinary()
        is_too_large = bool(ordinary) and min(map(self._inputs.largest, ordinary)) > MAX_RUN_ELEMENTS  # For samples.
        return "" if is_too_large else "; give sample inputs"

    def stuck(self, graph: Graph) -> Set[str]:
        """The values that cannot be computed."""
        return blocked(graph, [node for node in graph.nodes if not self._unsupported.isdisjoint(node.outputs)]).keys()

    def reachable(self, graph: Graph) -> tuple[str, ...]:
        """The outputs that can be computed, and the values that flow into the nodes that cannot."""
        stuck = self.stuck(graph)
        reads = (name for node in graph.nodes if not stuck.isdisjoint(node.outputs) for name in node.reads)
        names = [*(port.name for port in graph.outputs), *(name for name in reads if name in graph.producers)]
        return tuple(name for name in dict.fromkeys(names) if name not in stuck)

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self._original, self._analyzer, self._domain, self._seed)

    def _chosen(self, least: int, budget: int) -> list[Trial]:
        plan, made = self._inputs.sizes, self._given()

        def trials() -> list[Trial]:
            return [trial for trial, _ in made if trial]

        def within(work: int) -> bool:
            return sum(spent for _, spent in made) < self._effort * work

        ordinary = plan.ordinary()
        for i, sizes in enumerate([*ordinary, *ordinary[:1] * (2 - len(ordinary))]):
            if len(trials()) < least or not i or within(budget):
                made.append(self._ordinary(i, sizes))
        for i, pinned in enumerate(self._pinned):
            for sizes in distinct([plan.solve({**plan.primes(1, strided=True), **pinned}, pinned)]):
                made.append(self._generated(("pinned", i), sizes))
        for trial in [trial for trial in trials() if not trial.sample][:1]:
            # No proof covers such values, so a guard has as many of these as a test.
            for i, bend in enumerate(extremes(flow_of(self._original, self._analyzer), self._inputs)):
                if within(_WORK):
                    made.append(self._first_that_runs(("extreme", i, trial), [partial(bend, trial)]))
        before_empty = len(trials())
        for i, sizes in enumerate(islice(plan.empty(), _MAX_EMPTY)):
            if len(trials()) == before_empty or within(budget):
                made.append(self._generated(("empty", i), sizes))
        return trials()

    def _given(self) -> list[tuple[Trial | None, int]]:
        return [self._first_that_runs(trial, [partial(lambda x: x, trial)]) for trial in self._samples]

    def _ordinary(self, turn: int, sizes: Sizes) -> tuple[Trial | None, int]:
        return self._generated(("ordinary", turn), sizes, override=turn == 1)

    def _generated(self, key: Hashable, sizes: Sizes, *, override: bool = False) -> tuple[Trial | None, int]:
        styles = distributions.NORMAL, *distributions.TAME
        return self._first_that_runs(key, (partial(self._inputs.trial, sizes, s, override=override) for s in styles))

    def _first_that_runs(self, key: Hashable, attempts: Iterable[Callable[[], Trial]]) -> tuple[Trial | None, int]:
        """With the work that all attempts took. Each `key` is tried once."""
        if key not in self._made:
            self._progress(f"running the original, trial {len(self._made) + 1}")
            start, found = self._spent, None
            try:
                found = next(filter(self._runs, (attempt() for attempt in attempts)), None)
            except UnsupportedError as error:
                self.reason = str(error)
            self._made[key] = found, self._spent - start
        return self._made[key]

    def _runs(self, trial: Trial) -> bool:
        while names := self.reachable(self._original):
            try:
                self._run(self._runner.part(self._original, names), trial)
                return True
            except UnsupportedError as error:
                assert error.node is not None
                self._unsupported.update(filter(None, error.node.outputs))
                self.not_run[error.node.label] = str(error)
            except RunError as error:
                if trial.sample:
                    raise RunError(f"the model does not run on the sample inputs: {error}") from None
                self.reason = str(error)
                return False
        self.reason = "every value depends on an op that cannot be run"
        return False

    def _run(self, graph: Graph, trial: Trial) -> None:
        evaluator = self._runner.evaluator
        start = evaluator.work
        try:
            work = self._runner.work(graph, trial)
        except RunError:
            self._spent += evaluator.work - start
            raise
        self._spent += work
        if work >= COSTLY:
            self._costly.add(trial)
        else:  # The judge runs node by node, and so also meets a fault in elements that a tape has no need of.
            evaluator.evaluate(graph, trial, Mode.STRICT)
