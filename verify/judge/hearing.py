"""A *hearing* is what the judge and its allowances both look at: two graphs, one trial, and the runs of both.

There are four runs, each made when it is first needed: `old` and `new` are the strict outputs of `before` and `after`,
and `truth` and `claim` their exact ones. Each is a flat list of tensors, in which a sequence stands for its members.

Asking for a run that fails raises its `RunError`. A hearing exists only where strict `before` runs.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.ir import Graph, Node
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.differences import flat
from graphcert.verify.elementwise import distance
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.hashing import nodes_only_in
from graphcert.verify.judge.noise import Shaker, Spread
from graphcert.verify.reliance.shifts import shifts
from graphcert.verify.reliance.steps import steps_of

MAX_SAMPLES = 32
_LARGEST_COUNT = 1 << 24
"""Past it, a generated whole number is not taken for one that people count with. All floats are whole in the end."""
_LARGEST_TERM = 1 << 16
"""Sums of whole numbers up to it are taken to be exact."""


@dataclass(frozen=True)
class JudgeOptions:
    """`region` holds the nodes of `before` that were rewritten; only their rounding may explain a change of meaning.

    With `same_nans`, a NaN in `before` allows nothing but a NaN. `noise` keeps the spreads of `before`, which stay
    valid while only equivalent graphs take its place. Fewer `samples` make a quick guess, not a verdict.
    The outputs in `unrun` flow into an op that cannot be run, which may be a step. With `smooth`, samples are costly
    and no step lies on the way to the outputs, so that the first few show how large their noise can get.
    """

    region: Collection[Node] | None = None
    same_nans: bool = False
    samples: int = MAX_SAMPLES
    noise: dict[Hashable, Spread] | None = None
    unrun: Collection[str] = ()
    analyzer: Analyzer = field(default_factory=Analyzer)
    smooth: bool = False


class Hearing:
    def __init__(self, evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, options: JudgeOptions) -> None:
        self.before = before
        self.after = after
        self.trial = trial
        self.options = options
        self._evaluator = evaluator
        self._spreads = {} if options.noise is None else options.noise
        self.strict_before = evaluator.evaluate(before, trial, Mode.STRICT)

    @cached_property
    def strict_after(self) -> Evaluation:
        return self._evaluator.evaluate(self.after, self.trial, Mode.STRICT)

    @cached_property
    def exact_before(self) -> Evaluation:
        return self._evaluator.evaluate(self.before, self.trial, Mode.EXACT)

    @cached_property
    def exact_after(self) -> Evaluation:
        return self._evaluator.evaluate(self.after, self.trial, Mode.EXACT)

    @cached_property
    def old(self) -> list[Held]:
        """What `before` gives when it is really run."""
        return flat(self.strict_before.outputs)

    @cached_property
    def new(self) -> list[Held]:
        """What `after` gives when it is really run."""
        return flat(self.strict_after.outputs)

    @cached_property
    def truth(self) -> list[Held]:
        """What `before` means: its exact outputs."""
        return flat(self.exact_before.outputs)

    @cached_property
    def claim(self) -> list[Held]:
        """What `after` means."""
        return flat(self.exact_after.outputs)

    @cached_property
    def labels(self) -> list[str]:
        pairs = zip(self.before.outputs, self.strict_before.outputs)
        return [port.name for port, value in pairs for _ in tensors(value)]

    @cached_property
    def region(self) -> Collection[Node]:
        return nodes_only_in(self.before, self.after) if self.options.region is None else self.options.region

    @cached_property
    def free_inputs(self) -> frozenset[str]:
        """The inputs whose elements do not follow from the sizes."""
        return frozenset(name for name in self.trial.inputs if name not in self.trial.fixed)

    @cached_property
    def shaker(self) -> Shaker:
        return Shaker(
            self._evaluator, self.trial, shared=partial(_shared, self._evaluator, self.before, self.after, self.trial)
        )

    @cached_property
    def settled(self) -> dict[str, bool]:
        """The steps of `before` that people rely on: those on sizes, on whole numbers and on samples."""
        given = {port.name: self.trial.held.get(port.name, ()) for port in self.before.inputs}
        generated = () if self.trial.sample else self.free_inputs.intersection(given)
        loose = [name for name in generated if not _is_whole(given[name], _LARGEST_COUNT)]
        steps = steps_of(self.before, self.options.analyzer)
        settled = steps.settled(loose, self.options.unrun, self.whole_inputs, self.is_unchanged)
        # No wider type can state how a shift in float64 rounds. But noise that small all but never moves it.
        wide = (s for s in shifts(flow_of(self.before, self.options.analyzer)) if s.start.tensor.dtype == FLOAT64)
        return settled | {name: False for shift in wide for name in shift.span}

    @cached_property
    def whole_inputs(self) -> list[str]:
        """Those whose sums are exact."""
        names = (port.name for port in self.before.inputs)
        return [name for name in names if _is_whole(self.trial.held.get(name, ()), _LARGEST_TERM)]

    def is_unchanged(self, name: str) -> bool:
        """Whether the real run of `after` has this value of `before`'s somewhere, bit for bit."""
        return self.strict_before.digests.get(name) in self._digests_after

    def is_exact(self, name: str) -> bool:
        """Whether the real run of `before` has not rounded this value."""
        runs = self.exact_before, self.strict_before
        if any(name not in run.digests or name in run.unstored for run in runs):
            return False
        pairs = zip(*(flat([run[name]]) for run in runs))
        return all(x.shape == y.shape and not distance(x, y).any() for x, y in pairs)

    @cached_property
    def _digests_after(self) -> set[bytes]:
        return set(self.strict_after.digests.values())

    @cached_property
    def settled_shaker(self) -> Shaker:
        return self.shaker_holding(self.settled)

    @cached_property
    def shaker_of_all(self) -> Shaker:
        """Its samples start from the inputs."""
        return self.shaker_holding({})

    def shaker_holding(self, settled: Mapping[str, bool]) -> Shaker:
        return Shaker(self._evaluator, self.trial, settled)

    def spread(self, kind: str) -> Spread:
        """One of `before`'s about the truth, with the samples that earlier hearings drew."""
        key = kind, self.trial, *((label, x.array.shape) for label, x in zip(self.labels, self.truth))
        return self._spreads.get(key) or self._spreads.setdefault(key, Spread(self.truth))


def _shared(
    evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, graph: Graph
) -> tuple[set[Node], Evaluation]:
    own = nodes_only_in(graph, after if graph is before else before)
    return set(graph.nodes).difference(own), evaluator.evaluate(graph, trial, Mode.EXACT)


def _is_whole(value: RunValue, most: int) -> bool:
    whole = (x.array.reshape(-1) for x in flat([value]) if x.dtype.kind not in "Oc")
    arrays = (part.astype(np.float64) for x in whole for part in (x[:64], x))  # The first few mostly settle it.
    return all(((x == np.rint(x)) & (np.abs(x) <= most)).all() for x in arrays)
