"""The values in which a graph relies on more than arithmetic over the reals, and so on every bit.

There are four ways: a reproducible float reaches a step, a huge shift rounds, a guard waits for an infinity or a NaN,
or a mask takes scores to the end of the range. A rewrite that is equal over the reals may break each of them, unless it
does the very same operations.
"""

from collections.abc import Container

from graphcert.graph.ir import Graph, Node
from graphcert.graph.window import Window
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of, names, upstream
from graphcert.ops.registry import is_pure
from graphcert.verify.hashing import nodes_only_in
from graphcert.verify.reliance.guards import guarded_values, guards
from graphcert.verify.reliance.masks import masked_scores
from graphcert.verify.reliance.shifts import shifts
from graphcert.verify.reliance.steps import steps_of

STEP = "it may change the bits of a float that all runtimes compute alike, and that reaches a step"
_SHIFT = "it may undo a huge shift that rounds on purpose"
_GUARD = "it may change what a guard against infinity or NaN sees"
_MASK = "it may change what becomes of a score that -inf or the lowest float hides"


def relied_on(graph: Graph, analyzer: Analyzer, *, with_guards: bool = True) -> dict[str, str]:
    """Each such value, with why a rewrite of it is in doubt."""
    flow = flow_of(graph, analyzer)
    reasons = dict.fromkeys(steps_of(graph, analyzer).kept, STEP)
    reasons |= dict.fromkeys(guarded_values(flow) if with_guards else (), _GUARD)
    reasons |= dict.fromkeys(masked_scores(flow), _MASK)
    return reasons | {name: _SHIFT for shift in shifts(flow) for name in shift.span}


def inner_constants(graph: Graph) -> set[str]:
    """The values that follow from constants alone, and serve only to make other such values.

    Whatever their bits decide shows in those, in every run.
    """
    fixed, used = set(graph.constants), {port.name for port in graph.outputs}
    for node in graph.nodes:
        if fixed.issuperset(node.reads) and is_pure(node):
            fixed.update(node.outputs)
        else:
            used.update(node.reads)
    return fixed - used


class Reliance:
    """Serves one pass over `graph`. The graph is looked at only once a rewrite turns up that changes bits."""

    def __init__(self, graph: Graph, analyzer: Analyzer) -> None:
        self._graph = graph
        self._analyzer = analyzer
        self._reasons: dict[str, str] | None = None
        self._known = {name for inner in graph.graphs() for name in inner.defined}
        self._admitted: list[Window] = []
        self._for_new_values: str | None = None

    def admit(self, window: Window) -> None:
        if len(window.after.nodes) > 1:  # Otherwise it makes no value but those that it replaces.
            self._admitted.append(window)

    def objection(self, window: Window, covers_insides: bool = False) -> str | None:
        """Why the window must keep its bits, if it must. A proof that `covers_insides` has its guards and masks in it.

        A new value gets its name only later. So once one may be relied on, all that this pass makes are taken to be.
        """
        while self._admitted and not self._for_new_values:
            earlier = self._admitted.pop()
            if len(nodes_only_in(earlier.after, earlier.before)) > 1:
                self._for_new_values = self._reason(earlier)
        return self._reason(window, (_GUARD, _MASK) if covers_insides else ())

    def objection_to_losing_nan(self, window: Window) -> str | None:
        """A NaN spreads through sums too, so any later guard may be waiting for it, and any comparison shows it."""
        flow = flow_of(self._graph, self._analyzer)
        tests = (point.source for point in flow.points if point.name and not point.is_float)
        comparisons = [test for test in tests if test.traits.compares and test.args[0].is_float]
        awaited = names(upstream([*guards(flow), *comparisons]))
        return _GUARD if any(p.name in awaited or p.name not in self._known for p in window.before.outputs) else None

    def _reason(self, window: Window, covered: Container[str] = ()) -> str | None:
        if self._reasons is None:
            self._reasons = relied_on(self._graph, self._analyzer)
        removed = (inner for node in nodes_only_in(window.before, window.after) for inner in _with_inner(node))
        results = [port.name for port in window.before.outputs]
        for name in (*results, *(name for node in removed for name in node.outputs)):
            reason = self._reasons.get(name) if name in self._known else name and self._for_new_values
            if reason and (name in results or reason not in covered):
                return reason
        return None


def _with_inner(node: Node) -> list[Node]:
    return [node, *(inner for body in node.subgraphs for inner in body.all_nodes())]
