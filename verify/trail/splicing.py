"""One stage of a trail: a walk over a graph and its subgraphs that cuts out each window, and puts its other side in.

A certificate says only *where* a window lies and what takes its place. Its nodes are the graph's own, and the types at
its edge come from this walk's analysis. So if each window's two sides are equivalent, the result is equivalent to the
graph. For that a new value may take no name that is in use, but that of the value which it replaces.

It raises `Misfit` where the trail cannot be followed.
"""

from collections import ChainMap, Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from graphcert.graph.ir import PLUGIN, Graph, Node, Port, Weight
from graphcert.graph.runtimes import is_onnxruntime_op, is_plugin
from graphcert.graph.types import Type
from graphcert.graph.window import Origins, Window
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.registry import CONTROL_FLOW, is_pure
from graphcert.ops.standard.creation import stated_constant
from graphcert.verify.trail.claims import Claim
from graphcert.verify.trail.forms import Json
from graphcert.verify.trail.reading import Misfit, Recorded, Trail
from graphcert.verify.validity import broken_wiring


@dataclass
class _Job:
    """What the walks over a graph and its subgraphs share. `taken` are the names that any of them has had."""

    trail: Trail
    entries: deque[Json]
    opset: int | None
    analyzer: Analyzer
    check: Callable[[Window, Claim], None]
    taken: set[str]


def spliced(
    graph: Graph, trail: Trail, stage: Json, analyzer: Analyzer, check: Callable[[Window, Claim], None]
) -> Graph:
    """The graph after a sweep or a conversion. `check` is given each window, ahead of its splice."""
    job = _Job(trail, deque(stage["windows"]), stage["opset"], analyzer, check, set(_names_in([graph])))
    result = _Walk(job, graph, None, {}, None).run()
    if job.entries:
        raise Misfit(f"no node gives {trail.place(job.entries[0])!r} where a window is to replace it")
    return result


class _Walk:
    """Over one graph. `given` are the types that a subgraph is handed, and `outer` the constants around it."""

    def __init__(
        self,
        job: _Job,
        graph: Graph,
        given: Mapping[str, Type] | None,
        outer: Mapping[str, Weight],
        parent: tuple[Origins, Node] | None,
    ) -> None:
        self._job = job
        self._graph = graph
        self._types = entry_types(graph, given)
        self._constants = dict(graph.constants)
        self._weights = ChainMap({}, self._constants, dict(outer))
        """With what Constant nodes give, and the outer ones."""
        self._producers: dict[str, Node] = {}
        self._origins = Origins(self._producers, self._types, parent)
        self._kept: dict[Node, None] = {}
        self._aliases: dict[str, str] = {}
        self._exported = {port.name: port.name for port in graph.outputs}
        """The name of each output, by that of the value which now stands for it."""
        self._once_used = {name for node in graph.nodes for name in node.reads}

    def run(self) -> Graph:
        graph, pending = self._graph, list(reversed(self._graph.nodes))
        while pending:
            node = pending.pop().renamed(self._aliases)
            if node.subgraphs and not self._is_next(node):
                node = self._with_walked_bodies(node)
            if self._is_next(node):
                self._enter(node)
                pending += reversed(self._splice(node, self._job.entries.popleft()))
            else:
                self._kept[self._enter(self._at_the_opset(node))] = None
        if tuple(self._kept) == graph.nodes:
            return graph
        nodes = self._still_used()
        used = {*(name for node in nodes for name in node.reads), *self._exported}
        constants = {name: weight for name, weight in self._constants.items() if name in used}
        renames = {name: port for name, port in self._exported.items() if name != port}
        return replace(graph, nodes=tuple(node.renamed(renames) for node in nodes), constants=constants)

    def _is_next(self, node: Node) -> bool:
        return bool(self._job.entries) and self._job.trail.place(self._job.entries[0]) == node.first_result

    def _enter(self, node: Node) -> Node:
        if lacking := next((name for name in node.reads if name not in self._types), None):
            raise Misfit(f"nothing is left to compute {lacking!r}, which {node.label!r} reads")
        self._types.update(zip(node.outputs, self._job.analyzer.infer(node, self._types).outputs))
        self._producers.update(dict.fromkeys(filter(None, node.outputs), node))
        if weight := stated_constant(node):
            self._weights[node.outputs[0]] = weight
        return node

    def _withdraw(self, node: Node) -> None:
        self._kept.pop(node, None)
        for name in node.outputs:
            for table in (self._producers, self._types, self._weights.maps[0]):
                table.pop(name, None)

    def _with_walked_bodies(self, node: Node) -> Node:
        if (node.kind not in CONTROL_FLOW and self._job.opset is None) or not self._types.keys() >= set(node.reads):
            return node
        outer = {name: self._weights[name] for name in node.captures if name in self._weights}
        bodies = zip(node.subgraphs, self._job.analyzer.infer(node, self._types).bodies)
        done = {body: _Walk(self._job, body, given, outer, (self._origins, node)).run() for body, given in bodies}
        return node if all(new is old for old, new in done.items()) else node.map_subgraphs(done.__getitem__)

    def _at_the_opset(self, node: Node) -> Node:
        """In a conversion, a node without a window must mean the same there."""
        if self._job.opset in (None, node.opset) or node.domain not in ("", PLUGIN):
            return node
        assert self._job.opset is not None
        there = replace(node, opset=self._job.opset)
        was_known, is_known = (is_onnxruntime_op(x.op, x.opset) for x in (node, there))
        if not (is_plugin(there) and was_known == is_known if node.domain == PLUGIN else there.form == node.form):
            raise Misfit(f"{node.kind} {node.label!r} is another op at opset {there.opset}, and no window converts it")
        return there

    def _splice(self, root: Node, entry: Json) -> list[Node]:
        """The new nodes, which are yet to be walked over."""
        claim, recorded = self._job.trail.claim_in(entry), self._job.trail.window(entry, self._producers, self._closed)
        before, after, new = recorded.before, recorded.after, recorded.new
        results = [(old.name, new.get(port.name, port.name)) for old, port in zip(before.outputs, after.outputs)]
        self._require_fit(root, recorded)
        self._take_names(root, recorded)
        self._job.check(
            Window(claim.rule, root.label, before, after, recorded.magnitudes, self._origins, claim.is_guess), claim
        )

        # Besides the root, that may be an earlier node whose result the new ones now compute.
        for node in dict.fromkeys([root, *(self._producers[old] for old, _ in results)]):
            self._withdraw(node)
        for name in (name for name in after.constants if name in new):
            self._add_constant(new[name], after.constants[name])
        for old, target in results:
            self._redirect(old, target)
        added = [node.renamed(new) for node in recorded.added]
        self._once_used.update(name for node in added for name in node.reads)
        return added

    def _closed(self, side: Graph, inputs: Sequence[str]) -> Graph:
        """All else that it reads must be a constant."""
        ports = tuple(Port(name, self._types[name]) for name in inputs)
        weights = {name: self._weights[name] for name in side.captures if name not in inputs}
        return replace(side, inputs=ports, constants={**weights, **side.constants})

    def _require_fit(self, root: Node, recorded: Recorded) -> None:
        before, after = recorded.before, recorded.after
        old_nodes = {*before.nodes, *after.nodes}.difference(recorded.added)
        is_cut_out = all(self._producers.get(node.first_result) is node for node in old_nodes)
        if not is_cut_out or broken_wiring(before) or broken_wiring(after):
            raise Misfit(f"the window at {root.label!r} is no part of the graph")
        results = {port.name for port in before.outputs}
        if not len(results) == len(before.outputs) == len(after.outputs) or not results <= self._producers.keys():
            raise Misfit(f"the results of the window at {root.label!r} do not pair up")

    def _take_names(self, root: Node, recorded: Recorded) -> None:
        """Equal constants may share a name, and those inside the root's subgraphs become free."""
        after, new = recorded.after, recorded.new
        heirs = {own.name for old, own in zip(recorded.before.outputs, after.outputs) if new.get(own.name) == old.name}
        others = new.keys() - heirs
        weights = {(new[name], after.constants[name].digest) for name in others & after.constants.keys()}
        weights -= {(new[name], after.constants[name].digest) for name in heirs & after.constants.keys()}
        names = Counter(name for name, digest in weights if not self._has(name, digest))
        names.update(new[name] for name in others - after.constants.keys())
        names.update(_names_in(body for node in recorded.added for body in node.subgraphs))
        freed = set(_names_in(root.subgraphs))
        for name, count in names.items():
            if count > 1 or not name or (name in self._job.taken and name not in freed):
                raise Misfit(f"the window at {root.label!r} gives a new value the name {name!r}, which is taken")
        self._job.taken.update(names)

    def _has(self, name: str, digest: bytes) -> bool:
        return name in self._weights and name not in self._producers and self._weights[name].digest == digest

    def _add_constant(self, name: str, weight: Weight) -> None:
        if name not in self._weights:
            self._constants[name] = weight
        self._types[name] = weight.type

    def _redirect(self, old: str, target: str) -> None:
        """Later nodes read the `target` instead. An output keeps its name, which that takes once the walk ends."""
        if old == target:
            return
        if old in self._exported and target in self._weights and target not in self._producers:
            self._add_constant(old, self._weights[target])
            return
        self._aliases[old] = target
        self._once_used.add(target)
        if old in self._exported:
            maker = self._producers.get(target)
            if target in self._exported or maker is None or not is_pure(maker):
                raise Misfit(f"{target!r} cannot take the name of the output {old!r}")
            self._exported[target] = self._exported.pop(old)

    def _still_used(self) -> list[Node]:
        """Without the nodes that have lost their last use. One that never had any goes only by a window."""
        used, nodes = set(self._exported), []
        for node in reversed(self._kept):
            if not used.isdisjoint(node.outputs) or self._once_used.isdisjoint(node.outputs):
                used.update(node.reads)
                nodes.append(node)
        return nodes[::-1]


def _names_in(graphs: Iterable[Graph]) -> list[str]:
    return [name for graph in graphs for inner in graph.graphs() for name in inner.defined]
