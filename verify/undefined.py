"""Whether a run met a result that the standard leaves undefined (`ops/undefined.py`), in subgraphs too."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from graphcert.graph import dtypes
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Mode, RunValue, hold_weight, tensors
from graphcert.ops import undefined
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial, walk

Stepper = Callable[[Node, list[RunValue], Run], list[RunValue]]


def why_void(evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, *, differs: bool) -> str | None:
    """Why the trial says nothing of the graphs, on which they agree or on which `after` `differs`. `before` runs.

    A difference says nothing if an undefined result of `before` flows into it. An agreement is luck if only one graph
    has such a result. The user's own samples always count.
    """
    if trial.sample or not any(map(may_be_undefined, (*before.nodes, *after.nodes))):
        return None
    old = evaluator.evaluate(before, trial, Mode.STRICT)
    try:
        new = evaluator.evaluate(after, trial, Mode.STRICT)
    except GraphcertError:
        new = None

    def first_reason(run: Evaluation, nodes: Iterable[Node]) -> str | None:
        def step(node: Node, operands: list[RunValue], settings: Run) -> list[RunValue]:
            return evaluator.step(node, operands, Mode.STRICT, settings)

        def reason(node: Node) -> str | None:
            operands, results = ([run[name] for name in side if name] for side in (node.reads, node.outputs))
            return why_undefined(node, operands, results, step, trial.run())

        huge_floats = {name for name, dtype in run.unstored.items() if dtypes.is_float(dtype)}
        suspects = (node for node in nodes if may_be_undefined(node) and huge_floats.isdisjoint(node.outputs))
        return next(filter(None, map(reason, suspects)), None)

    if differs or new is None:
        return first_reason(old, _behind_difference(old, new))
    old_reason = first_reason(old, _surplus(before, after))
    new_reason = first_reason(new, _surplus(after, before))
    if old_reason and new_reason:
        return None
    return old_reason or new_reason


def may_be_undefined(node: Node) -> bool:
    """Whether the node, or one inside it, has operands on which its result is undefined."""
    inner = (inner for graph in node.subgraphs for inner in graph.nodes)
    return node.kind in undefined.by_kind() or any(map(may_be_undefined, inner))


def why_undefined(
    node: Node, operands: Sequence[RunValue], results: Sequence[RunValue], step: Stepper, run: Run
) -> str | None:
    """Why the results that a node gave are undefined, or None if they are not.

    If it has subgraphs, `step` runs it again within the limits of `run`, to watch the nodes inside.
    """
    if not node.subgraphs:
        taken, given = ([x.declared() for value in side for x in tensors(value)] for side in (operands, results))
        return undefined.why_undefined(undefined.NodeRun(node, taken, given))
    reasons: list[str | None] = []

    def watched(inner: Node, values: list[RunValue]) -> list[RunValue]:
        outputs = step(inner, values, watching)
        if inner.kind in undefined.by_kind() and not any(reasons[-1:]):
            reasons.append(why_undefined(inner, values, outputs, step, run))
        return outputs

    def inside(body: Graph, feeds: Mapping[str, RunValue]) -> list[RunValue]:
        return walk(body, {**feeds, **{name: hold_weight(weight) for name, weight in body.constants.items()}}, watched)

    watching = replace(run, subgraph=inside, trips=0, work=0, draws=Counter())
    step(node, list(operands), watching)
    return reasons[-1] if reasons else None


def _behind_difference(old: Evaluation, new: Evaluation | None) -> Sequence[Node]:
    """The nodes that the differing outputs need. Floats that both graphs compute alike are no cause of it."""
    if new is None or len(new.graph.outputs) != len(old.graph.outputs):
        return old.graph.nodes
    pairs = list(zip(old.graph.outputs, old.output_digests, new.output_digests))
    needed = old.graph.computing([port.name for port, a, b in pairs if a != b] or [port.name for port, _, _ in pairs])
    theirs = {(node.form, *map(new.digests.get, node.reads)) for node in new.graph.nodes}

    def is_cause(node: Node) -> bool:
        results = (x for name in node.outputs if name and name not in old.unstored for x in tensors(old[name]))
        shared = (node.form, *map(old.digests.get, node.reads)) in theirs
        return not shared or not all(dtypes.is_float(x.dtype) for x in results)

    return [node for node in needed.nodes if may_be_undefined(node) and is_cause(node)]


def _surplus(graph: Graph, other: Graph) -> list[Node]:
    """Its nodes of a form that the other graph lacks."""
    theirs = {node.form for node in other.nodes}
    return [node for node in graph.nodes if node.form not in theirs]
