"""Trying a hinted size on the parts of two graphs that differ near the hint, when the whole graphs are too large.

The graphs are aligned as for a proof. A window between them matters if it holds a node that the hint *reaches*: the
hint's own, those that make positions and masks from it, and the first that apply these to data. Each such window must
be proved, or agree when it is run at that size. It then takes random data, but computes its positions and masks from
real inputs. Other windows are taken to agree, since nothing hints that this size is special to them.

A window that differs is no counterexample: real inputs may never give it such data, and later nodes may undo it.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache, cached_property
from itertools import islice

from graphcert.graph import dims
from graphcert.graph.errors import GraphcertError, ModelError
from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.traversal import reached
from graphcert.graph.types import dims_of, tensor_type
from graphcert.graph.window import Finding
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Flow, Point, downstream, flow_of, names
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import Void, judge
from graphcert.verify.proof.alignment import CANDIDATES, Alignment, Cut, Runs, with_inputs_of
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.forms import window_form
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals
from graphcert.verify.search.costs import TrialCost, cost_of
from graphcert.verify.search.schedule import TrialPlan

_BUDGET = 4e9
"""In the units of `Cost.work`, for all runs."""
_WORTHWHILE = 1 / 3
_PATIENCE = 3


class Doubt(Enum):
    DIFFERS = auto()
    UNTRIED = auto()


class Cutouts:
    """`inputs` are for the graph that `after` is to replace, and `flows` are of the two.

    `runs` gives both graphs' values on an ordinary trial.
    """

    def __init__(self, inputs: Inputs, after: Graph, flows: Sequence[Flow], runs: Runs, analyzer: Analyzer) -> None:
        self._inputs, self._after = inputs, after
        self._flows = flows
        self._runs = cache(runs)
        self._analyzer = analyzer
        self._prover = Prover(analyzer, Proposals())
        self._known: dict[Hashable, Doubt | None] = {}
        self._left = _BUDGET

    @cached_property
    def _alignment(self) -> Alignment:
        before = self._inputs.graph
        return Alignment(before, with_inputs_of(before, self._after), self._analyzer, self._runs)

    @cached_property
    def _data(self) -> list[set[str]]:
        """The values of each graph that are data."""
        return [names(_data(flow)) for flow in self._flows]

    def doubt(self, plan: TrialPlan, hints: Iterable[Point], whole: TrialCost | None) -> Doubt | None:
        """None if the windows agree.

        `whole` is the cost of running the whole graphs instead, if that can be done. If it cannot, a window that is in
        doubt is widened, in case later nodes undo the difference.
        """
        try:
            return self._first_doubt(plan, hints, whole)
        except ModelError:  # Analysis refuses a part that it accepts in the whole.
            return Doubt.UNTRIED

    def _first_doubt(self, plan: TrialPlan, hints: Iterable[Point], whole: TrialCost | None) -> Doubt | None:
        most = self._left if whole is None else whole.work * _WORTHWHILE
        data = {flow.values[name] for flow, values in zip(self._flows, self._data) for name in values}
        points = reached(hints, lambda point: () if point in data else point.users)
        old, new = (names(points.intersection(flow.points)) for flow in self._flows)
        alignment = self._alignment.restarted()
        near = old | {name for name, original in alignment.originals.items() if original in new}
        doubts: list[Doubt] = []

        def check(cut: Cut | None) -> Doubt | None:
            if cut is None:
                return Doubt.UNTRIED
            nodes = (*cut.before.all_nodes(), *cut.after.all_nodes())
            return self._doubt(cut, plan, most) if any(not near.isdisjoint(node.outputs) for node in nodes) else None

        for node in alignment.after.nodes:
            for name in () if alignment.merge_twin(node) else filter(None, node.outputs):
                is_data = alignment.originals[name] in self._data[1]
                for twin in islice(alignment.candidates(name), 1 if is_data else CANDIDATES):
                    cut = alignment.cut([twin], [name])
                    if (doubt := check(cut)) is None:
                        alignment.merged[name] = twin
                        break
                    doubts += [doubt] if is_data and cut else []
            if len(doubts) > (0 if whole else _PATIENCE):
                return doubts[0]
        outputs = zip(alignment.before.outputs, alignment.after.outputs)
        apart = ((a.name, b.name) for a, b in outputs if alignment.merged.get(b.name) != a.name)
        doubt = next(filter(None, (check(alignment.cut([a], [b])) for a, b in apart)), None)
        return doubt and (*doubts, doubt)[0]

    def _doubt(self, cut: Cut, plan: TrialPlan, most: float) -> Doubt | None:
        before, after = self._fed(cut, plan.sizes)
        # The window alone is the smaller task. What feeds it shows that positions do not wrap.
        for sides in (cut.before, cut.after), (before, after):
            if self._prover.prove(*sides, cut.assumed).level >= Level.MEANING:
                return None
        key = window_form(before, after), plan
        if key not in self._known:
            try:
                self._known[key] = self._run(before, after, plan, most)
            except GraphcertError:  # Such as for an edge whose shape depends on data.
                self._known[key] = Doubt.UNTRIED
        return self._known[key]

    def _run(self, before: Graph, after: Graph, plan: TrialPlan, most: float) -> Doubt | None:
        cost = cost_of([flow_of(graph, self._analyzer) for graph in (before, after)], plan.sizes)
        if not cost.fits or cost.work > min(most, self._left):
            return Doubt.UNTRIED
        self._left -= cost.work
        inputs = Inputs(before, self._analyzer, self._inputs.domain, self._inputs.seed, masks=self._inputs.masks)
        evaluator, terms = Evaluator(cost.store), JudgeOptions(samples=cost.samples, analyzer=self._analyzer)
        for style in plan.styles:
            outcome = judge(evaluator, before, after, plan.trial(inputs, style), terms)
            if not isinstance(outcome, Void):
                return Doubt.DIFFERS if isinstance(outcome, Finding) else None
        return Doubt.UNTRIED

    def _fed(self, cut: Cut, sizes: Collection[str]) -> tuple[Graph, Graph]:
        """Both sides, with the nodes that compute what they read, as far back as data or the real inputs."""
        whole, types = self._alignment.before, self._alignment.types
        ports = {port.name: port for port in cut.before.inputs}
        needed, feeding = set(ports), list[Node]()

        def is_given(name: str) -> bool:
            stated = tensor_type(types[name]).elements is not None
            by_size = stated and all(s.name in sizes for s in dims.symbols(*dims_of(types[name])))
            return by_size or name in self._data[0]

        for node in reversed(whole.nodes):
            if any(name in needed and not is_given(name) for name in node.outputs):
                feeding.insert(0, node)
                needed.update(node.reads)
        edge = sorted(needed - whole.constants.keys() - {name for node in feeding for name in node.outputs})
        inputs = tuple(ports.get(name) or Port(name, types[name]) for name in edge)
        constants = {name: weight for name, weight in whole.constants.items() if name in needed}

        def fed(side: Graph) -> Graph:
            nodes = (*feeding, *(node for node in side.nodes if node not in feeding))
            return replace(side, inputs=inputs, nodes=nodes, constants={**constants, **side.constants})

        return fed(cut.before), fed(cut.after)


def _data(flow: Flow) -> set[Point]:
    """What follows from a float input, from a matrix product, or from rows that an input picks out of a float table."""
    given = downstream(flow.inputs)
    looked_up = (p for p in given if isinstance(p.prim, prim.Gather) and p.is_float)
    products = (p for p in given if isinstance(p.prim, prim.MatMul))
    return downstream([*(point for point in flow.inputs if point.is_float), *looked_up, *products])
