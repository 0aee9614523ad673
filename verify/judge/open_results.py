"""Where the standard leaves a run's results open, so that no runtime can be wrong about them.

`ops/undefined.py` lists the results that graphcert itself never relies on. Other runtimes are owed more room: on the
overflow of integers, on a NaN in a maximum, on random numbers, and on forms whose readings differ.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import DType
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops import kinds
from graphcert.ops.agreement import Reading, second_reading
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.ops.registry import definition, may_draw
from graphcert.verify.differences import flat, is_nan
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.judge.hearing import MAX_SAMPLES
from graphcert.verify.judge.variants import WRAPS_MARKED
from graphcert.verify.undefined import may_be_undefined, why_undefined


@dataclass(frozen=True)
class RunTerms:
    """What a runtime is held to. Our `own` kernels draw the interpreter's random numbers, and approximate nothing.

    It keeps int64 in `integer_bits`. `samples` and `smooth` are as in `JudgeOptions`. `saved_as` has the outputs that
    were stored in a narrower type afterwards. Of a `costly` graph, an output that is about as accurate as that of
    strict mode needs no samples of noise.
    """

    own: bool = False
    integer_bits: int = 64
    samples: int = MAX_SAMPLES
    smooth: bool = False
    costly: bool = False
    saved_as: Mapping[str, DType] = field(default_factory=dict)
    analyzer: Analyzer = field(default_factory=Analyzer)


RANDOM = "it draws random numbers"
_READINGS: WeakKeyDictionary[Graph, Reading | None] = WeakKeyDictionary()


def other_reading(graph: Graph, analyzer: Analyzer) -> Reading | None:
    """The graph as onnxruntime reads it, if it has a disputed form."""
    if graph not in _READINGS:
        reading = second_reading(graph, analyzer)
        _READINGS[graph] = reading if reading.forms else None
    return _READINGS[graph]


def why_open(evaluator: Evaluator, graph: Graph, trial: Trial, terms: RunTerms) -> str | None:
    """Why a runtime may fail on this trial, if it may. The graph runs on it."""
    with np.errstate(all="ignore"):
        if reason := next((why for _, why in _undefined(evaluator, graph, trial, terms)), None):
            return reason
    reading = other_reading(graph, terms.analyzer)
    if reading is None:
        return None
    try:
        runs = [evaluator.evaluate(side, trial, Mode.STRICT) for side in (graph, reading.graph)]
        first, second = ([x.shape for x in flat(run[name] for name in graph.producers)] for run in runs)
    except GraphcertError:
        return f"runtimes disagree on {reading.forms[0]}"
    return None if first == second else f"runtimes disagree on {reading.forms[0]}"


def open_values(evaluator: Evaluator, graph: Graph, trial: Trial, terms: RunTerms) -> dict[str, str]:
    """The values that follow from an open result, each with the reason."""
    run = evaluator.evaluate(graph, trial, Mode.STRICT)
    causes = dict(_undefined(evaluator, graph, trial, terms))
    if not terms.own:
        causes |= {node: RANDOM for node in graph.nodes if draws(node, run)}
        causes |= dict.fromkeys(_ordering_nans(run, terms.analyzer), "a NaN reaches a maximum or a minimum")
    reasons: dict[str, str] = {}
    for node in graph.nodes:
        if reason := next((reasons[name] for name in node.reads if name in reasons), causes.get(node)):
            reasons.update(dict.fromkeys(filter(None, node.outputs), reason))
    return reasons


def draws(node: Node, run: Evaluation) -> bool:
    """Whether the node, or one inside it, draws random numbers in this run."""
    flag = kinds.training_flag(node)
    if flag and flag in run.digests and not any(x.array.any() for x in tensors(run[flag])):
        return False
    return may_draw(node) or any(draws(inner, run) for body in node.subgraphs for inner in body.nodes)


def _undefined(evaluator: Evaluator, graph: Graph, trial: Trial, terms: RunTerms) -> Iterator[tuple[Node, str]]:
    run = evaluator.evaluate(graph, trial, Mode.STRICT)

    def step(node: Node, operands: list[RunValue], settings: Run) -> list[RunValue]:
        return evaluator.step(node, operands, Mode.STRICT, settings)

    def values(names: tuple[str, ...]) -> list[RunValue]:
        return [run[name] for name in names if name]

    integral = set() if terms.own else _with_integers(graph, terms.analyzer)
    for node, marked in zip(graph.nodes, WRAPS_MARKED.of(graph).nodes):
        if not run.unstored.keys().isdisjoint((*node.reads, *node.outputs)):
            continue
        slides = not terms.own and not node.subgraphs and "strides" in definition(node).keywords
        if not (may_be_undefined(node) or node in integral or slides):
            continue
        operands, results = values(node.reads), values(node.outputs)
        if may_be_undefined(node) and (why := why_undefined(node, operands, results, step, trial.run())):
            yield node, why
        elif node in integral and _wraps(marked, operands, results, evaluator, trial):
            yield node, "integer arithmetic overflows"
        elif node in integral and any(_is_too_wide(x, terms) for x in flat((*operands, *results))):
            yield node, f"an integer needs more than the runtime's {terms.integer_bits} bits"
        elif slides and not all(x.size for x in flat(results)):
            yield node, "a window does not fit its input"
        elif node in integral and node.subgraphs and not all(x.size for x in flat(results)):
            yield node, "a loop without trips stacks nothing, in a shape that the standard leaves open"


def _with_integers(graph: Graph, analyzer: Analyzer) -> set[Node]:
    """The nodes that take or give integers, and those with subgraphs."""
    points = flow_of(graph, analyzer).points
    nodes = {p.node for p in points if any(dtypes.is_integer(x.tensor.dtype) for x in (p, *p.args))}
    return {node for node in graph.nodes if node in nodes or node.subgraphs}


def _wraps(marked: Node, operands: list[RunValue], results: list[RunValue], evaluator: Evaluator, trial: Trial) -> bool:
    try:
        values = evaluator.step(marked, operands, Mode.STRICT, trial.run())
    except GraphcertError:  # A marked number has become an index or a divisor.
        return True
    pairs = zip(flat(x for name, x in zip(marked.outputs, values) if name), flat(results))
    return not all(np.array_equal(x.array, y.array, equal_nan=x.array.dtype.kind == "f") for x, y in pairs)


def _is_too_wide(x: Held, terms: RunTerms) -> bool:
    """The ends of int64 only say that a slice has no end."""
    if terms.integer_bits == 64 or x.dtype.kind not in "iu":
        return False
    sizes = np.abs(x.array.astype(np.float64))
    return bool(((sizes >= 2.0 ** (terms.integer_bits - 1)) & ((sizes < 2.0**63) | (x.known is None))).any())


def _ordering_nans(run: Evaluation, analyzer: Analyzer) -> Iterator[Node]:
    """The standard lets a NaN through. The processors' instructions give one of the operands."""
    points = flow_of(run.graph, analyzer).points
    ordering = {p.node for p in points if p.is_float and (p.function or p.combiner) in ("max", "min")}
    for node in run.graph.nodes:
        if node in ordering or any(inner in ordering for body in node.subgraphs for inner in body.all_nodes()):
            stored = (run[name] for name in node.reads if name not in run.unstored)
            if any(is_nan(x).any() for x in flat(stored)):
                yield node
