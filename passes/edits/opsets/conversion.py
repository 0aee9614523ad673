"""The walk that takes each node of a graph to a `Goal`.

A node carries its own opset, so nodes are converted one at a time, and the graph means something all the while. Each
step is a window. What it yields is converted in turn, and if that fails the next way to write the node is tried.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphcert.graph.errors import InputError
from graphcert.graph.ir import PLUGIN, Graph, Names, Node, Port, Weight, schema
from graphcert.graph.runtimes import is_onnxruntime_op, is_plugin
from graphcert.graph.traversal import needs_first
from graphcert.graph.types import SequenceType, Type
from graphcert.graph.window import Evidence, Finding, Origins, Splice, Window
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.standard.creation import stated_constant
from graphcert.passes.edits.opsets import lowering, versions
from graphcert.passes.edits.opsets.draft import Draft, Goal, Obstacle, Way


class NoWay(InputError):
    """A node cannot be taken to the goal."""


def converted(
    graph: Graph, goal: Goal, analyzer: Analyzer, check: Callable[[Window], Evidence | Finding]
) -> tuple[Graph, list[Splice]]:
    """The graph at the goal, and the steps that took it there. Their pass is the flag: `opset` or `lower`."""
    wrong: dict[Hashable, str] = {}
    while True:
        job = _Job(goal, analyzer, check, Names.of(graph), wrong)
        try:
            return _Walk(job, graph, None, {}, None).run(), job.steps
        except _Restart:
            continue
        except Obstacle as obstacle:
            raise NoWay(str(obstacle)) from None


class _Restart(Exception):
    """A window was wrong. The checker then forgets the others of this walk, so they must be shown to it again."""


@dataclass
class _Job:
    """What the walks over a graph and its subgraphs share. `wrong` says why a way was wrong for a form of node."""

    goal: Goal
    analyzer: Analyzer
    check: Callable[[Window], Evidence | Finding]
    names: Names
    wrong: dict[Hashable, str]
    steps: list[Splice] = field(default_factory=list)


class _Candidate(NamedTuple):
    rule: str
    graph: Graph


@dataclass(frozen=True)
class _Lineage:
    """How a node came to be: the flag that began it, and each rule and kind of node on the way."""

    flag: str = ""
    taken: frozenset[tuple[str, str]] = frozenset()


class _Walk:
    """Over one graph. `given` are the types that a subgraph is handed, and `outer` the constants around it."""

    def __init__(
        self,
        job: _Job,
        graph: Graph,
        given: Mapping[str, Type] | None,
        outer: MutableMapping[str, Weight],
        parent: tuple[Origins, Node] | None,
    ) -> None:
        self._job = job
        self._graph = graph
        self._types = entry_types(graph, given)
        self._constants = dict(graph.constants)
        self._weights = ChainMap({}, self._constants, outer)
        self._producers: dict[str, Node] = {}
        self._origins = Origins(self._producers, self._types, parent)

    def run(self) -> Graph:
        graph = self._graph
        nodes = tuple(self._all(graph, _Lineage()))
        if nodes == graph.nodes:
            return graph
        needed = _needed(replace(graph, nodes=nodes))
        return replace(graph, nodes=nodes, constants={n: w for n, w in self._constants.items() if n in needed})

    def _all(self, graph: Graph, lineage: _Lineage) -> list[Node]:
        needed, nodes = _needed(graph), []
        for node in graph.nodes:
            used = [name for name in node.outputs if name in needed] or list(filter(None, node.outputs))
            nodes += self._one(node, used, lineage)
        return nodes

    def _one(self, node: Node, used: Sequence[str], lineage: _Lineage) -> list[Node]:
        """The nodes at the goal that stand for this one."""
        goal = self._job.goal
        if node.kind in goal.without:
            return self._rewritten(node, used, replace(lineage, flag=lineage.flag or "lower"))
        node = self._with_converted_bodies(node)
        if node.domain not in ("", PLUGIN) or node.opset == goal.opset:
            return self._kept(node)
        there = replace(node, opset=goal.opset)
        if node.domain == PLUGIN:
            _check_plugin(node, there)
            return self._kept(there)
        if versions.is_unchanged(node, goal.opset):
            return self._kept(there)
        return self._rewritten(node, used, replace(lineage, flag=lineage.flag or "opset"))

    def _kept(self, node: Node) -> list[Node]:
        self._types.update(zip(node.outputs, self._job.analyzer.infer(node, self._types).outputs))
        self._producers.update(dict.fromkeys(filter(None, node.outputs), node))
        if weight := stated_constant(node):
            self._weights[node.outputs[0]] = weight
        return [node]

    def _with_converted_bodies(self, node: Node) -> Node:
        if not node.subgraphs:
            return node
        bodies = zip(node.subgraphs, self._job.analyzer.infer(node, self._types).bodies)
        done = {
            body: _Walk(self._job, body, given, self._weights, (self._origins, node)).run() for body, given in bodies
        }
        return node if all(new is old for old, new in done.items()) else node.map_subgraphs(done.__getitem__)

    def _rewritten(self, node: Node, used: Sequence[str], lineage: _Lineage) -> list[Node]:
        job, reasons = self._job, list[str]()
        self._kept(node)  # Its results have types while the ways are tried.
        for rule, after in self._candidates(node, used, reasons):
            if (rule, node.kind) in lineage.taken and not node.subgraphs:
                continue  # It would go round in a circle.
            made = len(job.steps)
            try:
                self._check(lineage.flag, rule, node, after)
                self._constants.update(after.constants)
                self._types.update({name: weight.type for name, weight in after.constants.items()})
                return self._all(after, replace(lineage, taken=lineage.taken | {(rule, node.kind)}))
            except Obstacle as obstacle:
                reasons.append(str(obstacle))
                del job.steps[made:]
                self._origins = replace(self._origins)  # What the checker has noted of the values is stale.
                self._kept(node)
        reasons = list(dict.fromkeys(reasons)) or ["it cannot be written with other ops"]
        if lineage.taken and not node.subgraphs:
            raise Obstacle(f"another form of it needs {node.kind}: {reasons[0]}")
        reason = "; ".join(reasons[:2])
        wanted = "lowered" if node.kind in job.goal.without else f"converted to opset {job.goal.opset}"
        raise Obstacle(f"{node.kind} {node.label!r} cannot be {wanted}: {reason}")

    def _candidates(self, node: Node, used: Sequence[str], reasons: list[str]) -> Iterator[_Candidate]:
        """The ways to write the node, the best first. Why another cannot be taken is added to `reasons`."""
        job = self._job

        def drafted(way: Way) -> _Candidate | None:
            draft = Draft(node, used, job.goal, self._types, self._weights, job.names, job.analyzer)
            results = way(draft)
            return None if results is None else _Candidate(way.__name__, draft.finished(results))

        rules, is_lowered = schema(node.op, job.goal.opset), node.kind in job.goal.without
        is_gone = is_lowered or rules is None or rules.deprecated
        if not is_lowered:
            try:  # The first change that concerns the node is the only one: a later one would pass over it.
                yield next(filter(None, map(drafted, versions.ways(node, job.goal.opset))))
            except Obstacle as obstacle:
                reasons.append(str(obstacle))
        if not is_gone and node.opset < job.goal.opset:
            return  # Who raises the opset does not expect an op that it has to be taken apart.
        for way in [*([] if is_gone else [versions.wider_type]), *lowering.ways(node)]:
            try:
                candidate = drafted(way)
            except Obstacle as obstacle:
                reasons.append(str(obstacle))
                continue
            # A primitive is its own definition. A loop may hold another.
            if candidate and not (is_gone and node.kind in candidate.graph.kinds and not node.subgraphs):
                yield candidate

    def _check(self, flag: str, rule: str, node: Node, after: Graph) -> None:
        job = self._job
        key = rule, node.form, *(self._types[name] for name in node.reads)
        if key in job.wrong:
            raise Obstacle(job.wrong[key])
        window = self._window(rule, node, after)
        outcome = job.check(window)
        if isinstance(outcome, Finding):
            job.wrong[key] = f"{rule} fails its check: {outcome.message}"
            raise _Restart
        if outcome.kind == "unchecked":
            raise Obstacle(f"{rule} is declined: {outcome.how}")
        job.steps.append(Splice(flag, window, outcome, node.first_result, {name: name for name in after.defined}))

    def _window(self, rule: str, node: Node, after: Graph) -> Window:
        """The checker makes tensors for a window's edge, so a sequence brings along the nodes that built it."""

        def sequence_makers(user: Node) -> list[Node]:
            sequences = (name for name in user.reads if isinstance(self._types[name], SequenceType))
            return [self._producers[name] for name in sequences if name in self._producers]

        shared = tuple(needs_first(sequence_makers(node), sequence_makers))
        sides = Graph((), after.outputs, (*shared, node)), replace(after, nodes=(*shared, *after.nodes))
        inputs = tuple(Port(name, self._types[name]) for name in sides[0].captures if name not in self._weights)

        def closed(side: Graph) -> Graph:
            weights = {name: self._weights[name] for name in side.captures if name in self._weights}
            return replace(side, inputs=inputs, constants={**weights, **side.constants})

        return Window(rule, node.label, closed(sides[0]), closed(sides[1]), origins=self._origins)


def _needed(graph: Graph) -> set[str]:
    return {*(name for node in graph.nodes for name in node.reads), *(port.name for port in graph.outputs)}


def _check_plugin(node: Node, there: Node) -> None:
    """A plugin is passed through, unless its name would mean something else at the other opset."""
    was_built_in = is_onnxruntime_op(node.op, node.opset)
    if not is_plugin(there) or was_built_in != is_onnxruntime_op(there.op, there.opset):
        problem = "it is no op of the standard, and its name has another meaning there, or none"
        raise Obstacle(f"{node.op} {node.label!r} cannot be converted to opset {there.opset}: {problem}")
