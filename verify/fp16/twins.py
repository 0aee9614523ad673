"""A *narrow* run of a graph, in fp16, and a *wide* one, in float32, made side by side.

Each value is a `Twin` of what it holds in the two runs. A visitor sees every float tensor as it comes to be, and may
change what the narrow run goes on with. Both runs take the branch of an If that the narrow one chooses. A loop's trips
may differ between the runs, so each runs it alone, and the first overflow in its body counts as an inside of that node.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Node, schema
from graphcert.interp.values import Held, Mode, RunValue, hold
from graphcert.verify.differences import flat
from graphcert.verify.evaluation import Trial, walk
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.fp16.wide_run import Ranges

_SETTING_ELEMENTS = 8
"""An operand that cannot be fp16 is a short list of settings, so only results this small are also kept unrounded."""


class Twin(NamedTuple):
    """One value in both runs. `wide` is None if only the narrow run is made.

    `stated` is the narrow value before a pretended conversion rounded it, for an operand that cannot be fp16.
    """

    narrow: RunValue
    wide: RunValue | None
    stated: RunValue | None = None


class Inside(NamedTuple):
    """A tensor within a fused node or a loop, in both runs or only the narrow one. `role` says what it holds."""

    role: str
    narrow: Held
    wide: Held | None = None


TensorVisitor: TypeAlias = Callable[[str, Node | None, Held, Held | None, Sequence[Inside]], Held]
"""Sees a float tensor as it comes to be: its name, its node, its narrow and wide values, and the node's insides.
Gives the tensor that the narrow run goes on with."""


def twin_outputs(
    runner: Fp16Runner, trial: Trial, visit: TensorVisitor, *, wide: bool, in_loops: Ranges | None = None
) -> list[Twin]:
    """The graph's outputs on a trial. Without `wide`, only the narrow run is made. Raises if either run fails.

    `in_loops` is shown the narrow run's values in the bodies of loops, which the visitor is not.
    """
    return _TwinSteps(runner, trial, visit, wide, Ranges() if in_loops is None else in_loops).outputs()


class _TwinValues(dict[str, Twin]):
    """A graph's values by name. A weight comes to be where it is first read, so that visits keep the graph's order."""

    def __init__(self, given: Mapping[str, Twin], weight: Callable[[str], Twin]) -> None:
        super().__init__(given)
        self._weight = weight

    def __missing__(self, name: str) -> Twin:
        return self.setdefault(name, self._weight(name))


class _TwinSteps:
    """What `walk` does at each node, so that it carries both runs."""

    def __init__(
        self, runner: Fp16Runner, trial: Trial, visit: TensorVisitor, with_wide: bool, in_loops: Ranges
    ) -> None:
        self._in_loops = in_loops
        self._runner = runner
        self._evaluator = runner.evaluator
        self._trial = trial
        self._visit = visit
        self._with_wide = with_wide
        self._narrow_run = trial.run()
        self._narrow_run.subgraph = self._narrow_body
        self._wide_run = trial.run()
        self._wide_run.subgraph = self._wide_body
        self._loop = _LoopWatch()

    def outputs(self) -> list[Twin]:
        graph = self._runner.graph
        given: dict[str, RunValue] = {name: hold(weight.array) for name, weight in graph.defaults.items()}
        given.update(self._trial.held)
        inputs = {name: self._visited(name, self._source(self._runner.input(x), x)) for name, x in given.items()}
        return self._walk(graph, inputs)

    def _walk(self, graph: Graph, given: Mapping[str, Twin]) -> list[Twin]:
        return walk(graph, _TwinValues(given, partial(self._weight, graph)), self._step)

    def _weight(self, graph: Graph, name: str) -> Twin:
        weight = graph.constants[name]
        return self._visited(name, self._source(self._runner.weight(weight), self._evaluator.held(weight)))

    def _source(self, narrow: RunValue, stated: RunValue) -> Twin:
        """An input or a weight, which the wide run reads as it is stated."""
        return Twin(narrow, stated if self._with_wide else None, stated)

    def _visited(self, name: str, twin: Twin, node: Node | None = None, insides: Sequence[Inside] = ()) -> Twin:
        narrow, wide = twin.narrow, twin.wide
        if not name or not isinstance(narrow, Held) or isinstance(wide, tuple):
            return twin
        if not dtypes.is_float(narrow.dtype) or not narrow.size:
            return twin
        with np.errstate(all="ignore"):
            return twin._replace(narrow=self._visit(name, node, narrow, wide, insides))

    def _step(self, node: Node, operands: list[Twin]) -> list[Twin]:
        if node.kind == "If":
            return self._branch(node, operands)
        self._loop = _LoopWatch()
        narrow = self._runner.step(node, self._narrow_operands(node, operands), Mode.STRICT, self._narrow_run)
        wide: Sequence[RunValue | None] = [None] * len(narrow.results)
        insides = [Inside(role, x) for role, x in narrow.insides]
        if self._with_wide:
            given = [x.wide for x in operands if x.wide is not None]
            wide, inner = self._runner.wide_step(node, given, self._wide_run)
            insides = [inside._replace(wide=y) for inside, (_, y) in zip(insides, inner)]
        insides += self._loop.insides
        twins = []
        for name, x, y in zip(node.outputs, narrow.results, wide):
            stated = x if isinstance(x, Held) and x.size <= _SETTING_ELEMENTS else None
            twins.append(self._visited(name, Twin(self._runner.result(x), y, stated), node, insides))
        return twins

    def _branch(self, node: Node, operands: list[Twin]) -> list[Twin]:
        """The interpreter chooses the branch, which is then walked as the graph is."""
        results: list[Twin] = []

        def enter(branch: Graph, _: Mapping[str, RunValue]) -> list[RunValue]:
            results.extend(self._walk(branch, dict(zip(node.reads, operands))))
            return [x.narrow for x in results]

        choosing = self._trial.run()  # Of its own, or the branch's work would be counted twice.
        choosing.subgraph = enter
        self._evaluator.step(node, [x.narrow for x in operands], Mode.STRICT, choosing)
        return results

    def _narrow_operands(self, node: Node, operands: Sequence[Twin]) -> list[RunValue]:
        unconverted = _never_fp16(node) if self._runner.as_if else []
        return [
            x.stated if name in unconverted and x.stated is not None else x.narrow
            for name, x in zip(node.reads, operands)
        ]

    def _narrow_body(self, body: Graph, feeds: Mapping[str, RunValue]) -> list[RunValue]:
        def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
            unrounded = self._runner.step(node, operands, Mode.STRICT, self._narrow_run).results
            results = list(map(self._runner.result, unrounded))
            for name, x in zip(node.outputs, results):
                self._in_loops.see(name, x)
            self._loop.see_narrow(node, operands, results)
            return results

        weights = {name: self._runner.weight(weight) for name, weight in body.constants.items()}
        return walk(body, {**feeds, **weights}, step)

    def _wide_body(self, body: Graph, feeds: Mapping[str, RunValue]) -> list[RunValue]:
        def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
            results = self._runner.wide_step(node, operands, self._wide_run).results
            self._loop.see_wide(node, results)
            return results

        weights = {name: self._evaluator.held(weight) for name, weight in body.constants.items()}
        return walk(body, {**feeds, **weights}, step)


class _Occurrence(NamedTuple):
    """A value in a loop's body, as it is on one trip."""

    name: str
    trip: int
    held: Held


class _LoopWatch:
    """Finds the first value within one loop that overflows in the narrow run, and then its twin in the wide run."""

    def __init__(self) -> None:
        self.insides: list[Inside] = []
        self._first: _Occurrence | None = None
        self._narrow_trips = Counter[str]()
        self._wide_trips = Counter[str]()

    def see_narrow(self, node: Node, operands: Sequence[RunValue], results: Sequence[RunValue]) -> None:
        self._narrow_trips.update(node.outputs)
        for name, x in zip(node.outputs, results):
            if not self._first and isinstance(x, Held) and not _is_finite(x) and all(map(_is_finite, flat(operands))):
                self._first = _Occurrence(name, self._narrow_trips[name], x)
                self.insides = [Inside(f"value {name!r}", x)]

    def see_wide(self, node: Node, results: Sequence[RunValue]) -> None:
        self._wide_trips.update(node.outputs)
        first = self._first
        for name, x in zip(node.outputs, results):
            if first and first.name == name and first.trip == self._wide_trips[name] and isinstance(x, Held):
                self.insides = [Inside(f"value {name!r}", first.held, x)]


def _is_finite(x: Held) -> bool:
    return not dtypes.is_float(x.dtype) or bool(np.isfinite(x.array).all())


def _never_fp16(node: Node) -> list[str]:
    """The operands that cannot be fp16, such as Resize's scales."""
    rules = schema(node.op, node.opset, node.domain)
    formals = rules.inputs if rules else ()
    return [name for name, formal in zip(node.inputs, formals) if "tensor(float16)" not in formal.types]
