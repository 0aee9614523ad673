"""The check that the pass manager is given: each window on its own, and the whole graph around each pass."""

from collections.abc import Callable, Sequence
from functools import cached_property

from graphcert.graph.domain import Domain
from graphcert.graph.errors import RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import is_implemented
from graphcert.verify import styles
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial, Unrunnable
from graphcert.verify.inputs import Inputs
from graphcert.verify.judge import Noise, PastMargin, Void, judge
from graphcert.verify.sizes import distinct
from graphcert.verify.validity import broken_wiring
from graphcert.verify.windows import WindowChecker

_MAX_EMPTY = 4


class Checker:
    """`not_run` holds the nodes that whole-graph runs leave out, with all that depends on them, and says why."""

    def __init__(
        self,
        original: Graph,
        analyzer: Analyzer,
        domain: Domain,
        samples: Sequence[Trial],
        seed: int,
        progress: Callable[[str], None],
    ) -> None:
        self.warnings: list[str] = []
        self.not_run = {node.label: _why_not_run(node) for node in original.nodes if _why_not_run(node)}
        self._original = original
        self._analyzer = analyzer
        self._domain = domain
        self._samples = samples
        self._seed = seed
        self._progress = progress
        self._evaluator = Evaluator()
        self._windows = WindowChecker(self._evaluator, analyzer, seed)
        self._noise: Noise = {}
        self._unsupported: set[str] = set()
        self._reason = "no sizes meet the graph's requirements"
        self._void: set[Trial] = set()

    def window(self, window: Window) -> Evidence | Finding:
        return self._windows.check(window)

    def graphs(self, before: Graph, after: Graph) -> Finding | None:
        problem = broken_wiring(after)
        if problem:
            return Finding("failure", problem)
        trials, theirs = self._trials, set(self._reachable(after))
        names = [name for name in self._reachable(before) if name in theirs]
        before, after = before.computing(names), after.computing(names)
        for trial in trials:
            outcome = judge(self._evaluator, before, after, trial, self._noise)
            if isinstance(outcome, Finding):
                return outcome
            if isinstance(outcome, PastMargin):
                self.warnings.append(f"past the margin of float safety, {outcome.finding.message}")
            elif isinstance(outcome, Void):
                self._void.add(trial)
                self._reason = outcome.reason
        return None

    @property
    def evidence(self) -> Evidence:
        """What the whole-graph runs showed. Only a trial that counted for every pass is counted."""
        counted = [trial for trial in self._trials if trial not in self._void]
        if not counted:
            return Evidence("unchecked", self._reason)
        how = "run in strict and exact mode before and after each pass"
        return Evidence("tested", how, len(counted), tuple(distinct(trial.sizes for trial in counted)))

    def _reachable(self, graph: Graph) -> list[str]:
        """The outputs that can be computed, and the values that flow into the nodes that cannot."""
        blocked: set[str] = set()
        frontier = []
        for node in graph.nodes:
            if (
                _why_not_run(node)
                or not blocked.isdisjoint(node.reads)
                or not self._unsupported.isdisjoint(node.outputs)
            ):
                frontier += [name for name in node.reads if name not in blocked and name in graph.producers]
                blocked.update(node.outputs)
        return list(dict.fromkeys([*(port.name for port in graph.outputs if port.name not in blocked), *frontier]))

    @cached_property
    def _trials(self) -> list[Trial]:
        """The user's samples, and generated inputs on which the original runs."""
        trials = [trial for trial in self._samples if self._runs(trial)]
        inputs = Inputs(self._original, self._analyzer, self._domain, self._seed)
        ordinary, empty = inputs.sizes.ordinary(), inputs.sizes.empty()[:_MAX_EMPTY]
        for i, sizes in enumerate([*ordinary, *ordinary[:1] * (2 - len(ordinary)), *empty]):
            self._progress(f"running the original, trial {len(trials) + 1}")
            try:
                attempts = (inputs.trial(sizes, style, override=i == 1) for style in (styles.NORMAL, *styles.TAME))
                trials += [trial for trial in [next(filter(self._runs, attempts), None)] if trial]
            except UnsupportedError as error:
                self._reason = str(error)
        if not trials:
            self.warnings.append(f"the whole graph was not run, only each rewrite: {self._reason}; give sample inputs")
        return trials

    def _runs(self, trial: Trial) -> bool:
        while names := self._reachable(self._original):
            try:
                Evaluation(self._evaluator, self._original.computing(names), trial, Mode.STRICT)
                return True
            except Unrunnable as error:
                self._unsupported.update(filter(None, error.node.outputs))
                self.not_run[error.node.label] = str(error)
            except RunError as error:
                if trial.sample:
                    raise RunError(f"the model does not run on the sample inputs: {error}") from None
                self._reason = str(error)
                return False
        self._reason = "every value depends on an op that cannot be run"
        return False


def _why_not_run(node: Node) -> str:
    inner = (inner for graph in node.subgraphs for inner in graph.all_nodes())
    return next((f"the op {n.kind} is not implemented" for n in (node, *inner) if not is_implemented(n)), "")
