"""Running a proved window once, as a guard on its proof. On a costly model that stands in for a run of the whole."""

import math
from collections.abc import Hashable, Iterator
from itertools import islice

from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError, RunError
from graphcert.graph.ir import Graph
from graphcert.graph.types import tensor_type
from graphcert.graph.window import Finding, Window
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.differences import flat
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.judge.guard import acquits, is_all_nan
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import MovedStep, judge
from graphcert.verify.proof.forms import window_form
from graphcert.verify.rewrites.runs import Runs
from graphcert.verify.rewrites.window_test import is_mere_data
from graphcert.verify.search.cropping import cropped

_SMALL, _LARGEST = 1 << 14, 1 << 22
"""In elements of one tensor. A window is cropped from the first on, and is not run past the second."""

_STORE = 64 << 20


class WindowGuard:
    """Windows that differ only in names and in the numbers of their weights are run once.

    `ran` counts those that were, and `cropped` those of them that were cropped.
    """

    def __init__(self, analyzer: Analyzer, seed: int) -> None:
        self.ran = self.cropped = 0
        self._analyzer = analyzer
        self._seed = seed
        self._runs = Runs(Evaluator(_STORE))
        self._known: dict[Hashable, bool | Finding] = {}

    def check(self, window: Window) -> bool | Finding:
        """Whether it was run and its sides agree, or else how they differ."""
        key = window_form(window.before, window.after, ignored=is_mere_data)
        if key not in self._known:
            self._known[key] = self._check(window)
            self.ran += self._known[key] is True
        return self._known[key]

    def _check(self, window: Window) -> bool | Finding:
        sides = window.before, window.after
        short = cropped(*sides) if self._elements(window.before) > _SMALL else None
        if short and any(acquits(self._runs.outputs, *short, trial) for trial in self._trials(short[0], window)):
            self.cropped += 1
            return True
        for trial in self._trials(window.before, window):
            if acquits(self._runs.outputs, *sides, trial):
                return True
            outcome = judge(self._runs.evaluator, *sides, trial, JudgeOptions(analyzer=self._analyzer))
            # A step that moves is no fault of the rule where the window's inputs are noisy.
            return outcome if isinstance(outcome, Finding) and not isinstance(outcome, MovedStep) else outcome is None
        return False

    def _elements(self, graph: Graph) -> int:
        """Of its largest value, by the static axes alone."""
        types = self._analyzer.analyze(graph).types
        shapes = (tensor_type(type_).shape or () for name, type_ in types.items() if name not in graph.constants)
        return max((math.prod(dim for dim in shape if isinstance(dim, int)) for shape in shapes), default=0)

    def _trials(self, graph: Graph, window: Window) -> Iterator[Trial]:
        """The first on which the graph runs, if there is one."""
        try:
            domain = Domain(ranges=window.magnitudes)
            inputs = Inputs(graph, self._analyzer, domain, self._seed, either_sign=True, masks=())
            sizes = inputs.sizes.solve(inputs.sizes.primes(strided=True))
            if sizes is None or inputs.facts.failure or self._elements(graph) > _LARGEST:
                return
            attempts = (inputs.trial(sizes, style) for style in (distributions.NORMAL, *distributions.TAME))
            yield from islice((trial for trial in attempts if self._takes(graph, trial)), 1)
        except GraphcertError:
            return

    def _takes(self, graph: Graph, trial: Trial) -> bool:
        try:
            return not is_all_nan(flat(self._runs.outputs(graph, trial, Mode.STRICT)))
        except RunError:
            return False
