"""Where the error of a conversion comes from: what each of its layers adds to the outputs.

A layer's own error says little, since the rest of the graph may damp it or blow it up. So the original is run again
with just that layer's gap added to its value, and the outputs are measured. There may be thousands of layers, and a
costly model affords a dozen runs. They are spent on groups: the one that adds most is split, again and again. What a
group adds that was never split is shared out by its layers' own errors.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph, Node
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.ops.summary import Summary
from graphcert.verify.evaluation import Evaluator, Trial, walk
from graphcert.verify.judge.layers import Layer, layers

_WORK, _LEAST_RUNS, _MOST_RUNS = 4e9, 8, 200

_RUINED = 1e3
"""The error of a run that fails or loses an output. It is finite, so that it can be shared out."""

Measure = Callable[[Sequence[RunValue], Sequence[RunValue]], float]
"""The error of a run's outputs, given the true ones."""


@dataclass(frozen=True)
class Share:
    """The `error` that the outputs would have from one `layer` alone. Unless it was `measured`, it is an estimate.

    `maker` is the original's node for the layer's result, and `place` says how far through the graph that is, from 0
    to 1.
    """

    layer: Layer
    error: float
    measured: bool
    maker: Node | None
    place: float


@dataclass(frozen=True)
class ErrorSource:
    """A `Share` as it is reported. The layer goes by its product, or else its last `node`, which is of the kind `op`.

    `counterpart` is the original's node that gives the same value. `local` is the error of that value alone, and
    `is_wrong` says that the layer's roundings do not explain it.
    """

    node: str
    op: str
    counterpart: str | None
    error: float
    measured: bool
    place: float
    local: float
    is_wrong: bool


def shares(
    evaluator: Evaluator, before: Graph, after: Graph, trials: tuple[Trial, Trial], measure: Measure
) -> list[Share]:
    """Of every layer that adds an error: the wrong ones, and then the others, each from the greatest down.

    `trials` has the inputs as each graph takes them.
    """
    old, new = (branches_taken(evaluator, graph, trial) for graph, trial in zip((before, after), trials))
    cut = layers(evaluator, old, new, trials)
    truth = evaluator.evaluate(old, trials[0], Mode.STRICT).outputs

    def error_of(group: Sequence[Layer]) -> float:
        if any(layer.gap is None for layer in group):
            return _RUINED
        try:
            return min(measure(_with_gaps(evaluator, old, trials[0], group), truth), _RUINED)
        except RunError:
            return _RUINED

    places = {node: i / max(len(old.nodes) - 1, 1) for i, node in enumerate(old.nodes)}
    ranked = []
    for group, error in _groups(evaluator, cut, error_of):
        whole = math.hypot(*map(_weight, group))
        for layer in group:
            maker = old.producers.get(layer.counterpart)
            place = places[maker] if maker else 0.0
            ranked.append(Share(layer, error * _weight(layer) / whole, len(group) == 1, maker, place))
    return sorted((share for share in ranked if share.error), key=lambda x: (not x.layer.is_wrong, -x.error))


def sources(ranked: Sequence[Share], after: Graph, analyzer: Analyzer) -> tuple[ErrorSource, ...]:
    """The shares of a conversion to `after`, without their tensors."""
    types = all_types(after, analyzer)

    def source(share: Share) -> ErrorSource:
        nodes = share.layer.nodes[::-1]
        products = (node for node in nodes if Summary(node, types).multiplies_matrices)
        working = (node for node in nodes if not kinds.only_casts(node) and not kinds.is_identity(node))
        node = next(products, None) or next(working, nodes[0])
        counterpart = share.maker.label if share.maker else None
        own = share.layer.local, share.layer.is_wrong
        return ErrorSource(node.label, node.kind, counterpart, share.error, share.measured, share.place, *own)

    return tuple(map(source, ranked))


def _weight(layer: Layer) -> float:
    return min(layer.local, _RUINED)


def _groups(
    evaluator: Evaluator, cut: list[Layer], error_of: Callable[[Sequence[Layer]], float]
) -> list[tuple[list[Layer], float]]:
    """The layers in groups, as small as the work allows, each with the error that it adds."""
    start, runs = evaluator.work, 0
    groups = [(cut, math.inf)] if len(cut) > 1 else [([layer], error_of([layer])) for layer in cut]
    while runs < _LEAST_RUNS or (runs < _MOST_RUNS and evaluator.work - start < _WORK):
        splittable = [i for i, (group, error) in enumerate(groups) if len(group) > 1 and error]
        if not splittable:
            break
        group, _ = groups.pop(max(splittable, key=lambda i: groups[i][1]))
        groups += [(half, error_of(half)) for half in _halves(group)]
        runs += 2
    return groups


def _halves(group: list[Layer]) -> tuple[list[Layer], list[Layer]]:
    """A layer whose own error outweighs all others is set apart. Else the earlier half is."""
    top = max(group, key=_weight)
    others = [layer for layer in group if layer is not top]
    if _weight(top) > math.hypot(*map(_weight, others)):
        return [top], others
    return group[: len(group) // 2], group[len(group) // 2 :]


def _with_gaps(evaluator: Evaluator, graph: Graph, trial: Trial, group: Sequence[Layer]) -> list[RunValue]:
    """The outputs of the original, with these layers' gaps added to its values."""
    by_value: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in group:
        by_value[layer.counterpart].append(layer)
    run = trial.run()

    def moved(name: str, x: RunValue) -> RunValue:
        for layer in by_value.get(name, ()):
            if isinstance(x, Held) and layer.gap is not None and layer.gap.shape == x.shape:
                least = 0 if x.array.min() >= 0 else -np.inf  # No rounding makes a square negative.
                x = Held(np.asarray(np.maximum(x.array + layer.gap.astype(FLOAT32), least)), x.dtype)
        return x

    def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
        return list(map(moved, node.outputs, evaluator.step(node, operands, Mode.STRICT, run)))

    with np.errstate(all="ignore"):
        return walk(graph, {name: moved(name, x) for name, x in evaluator.start(graph, trial).items()}, step)


def branches_taken(evaluator: Evaluator, graph: Graph, trial: Trial) -> Graph:
    """The graph with each If replaced by the branch that the trial takes, so that its layers can be told apart."""
    while branching := [node for node in graph.nodes if node.kind == "If"]:
        conditions = evaluator.outputs(graph.computing([node.inputs[0] for node in branching]), trial, Mode.STRICT)
        ways = ("then_branch" if tensors(x)[0].array.any() else "else_branch" for x in conditions)
        taken: dict[Node, Graph] = {node: node.attrs[way] for node, way in zip(branching, ways)}
        nodes = tuple(inner for node in graph.nodes for inner in _spliced(node, taken.get(node)))
        constants = {name: weight for inner in (graph, *taken.values()) for name, weight in inner.constants.items()}
        graph = replace(graph, nodes=nodes, constants=constants)
    return graph


def _spliced(node: Node, branch: Graph | None) -> list[Node]:
    if branch is None:
        return [node]
    results = zip(branch.outputs, node.outputs)
    return [*branch.nodes, *(Node("Identity", (port.name,), (name,), node.opset) for port, name in results if name)]
