"""One sweep of a pass's rules over a graph and its subgraphs, from the inputs to the outputs."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcert.graph.ir import Graph, Node, Port, Weight
from graphcert.graph.traversal import needs_first, reached
from graphcert.graph.types import SequenceType, Type
from graphcert.graph.window import Origins, Window
from graphcert.ops.registry import CONTROL_FLOW, is_pure
from graphcert.passes.rule import Replacement, Rule
from graphcert.passes.scope import DRAFT, Scope, Workshop
from graphcert.passes.value import Value

_MAX_REWRITES_PER_NODE = 200


class RuleError(Exception):
    """A rule raised, or does not end."""

    def __init__(self, rule: Rule, node: Node, problem: str) -> None:
        super().__init__(problem)
        self.rule = rule.name
        self.node = node.label


class Sweep:
    """`admit` is shown each window before the rewrite is made, and may decline it.

    `made` has, for each that it admitted, the first result of the node that was replaced and the new values' names.
    """

    def __init__(self, rules: Sequence[Rule], workshop: Workshop, admit: Callable[[Window], bool]) -> None:
        self.made: list[tuple[str, dict[str, str]]] = []
        self.workshop = workshop
        self.admit = admit
        self._rules = rules
        self._by_op: dict[str, list[Rule]] = {}

    def rules_for(self, op: str) -> list[Rule]:
        if op not in self._by_op:
            self._by_op[op] = [rule for rule in self._rules if op in rule.patterns or None in rule.patterns]
        return self._by_op[op]

    def over(self, graph: Graph) -> Graph:
        """The rewritten graph; the same object if no rule fired."""
        return _Editor(self, graph, None, {}, None).run()


class _Editor:
    def __init__(
        self,
        sweep: Sweep,
        graph: Graph,
        given: Mapping[str, Type] | None,
        outer: Mapping[str, Weight],
        parent: tuple[Origins, Node] | None,
    ) -> None:
        self._sweep = sweep
        self._graph = graph
        self._scope = Scope(graph, sweep.workshop, given, outer)
        self._origins = Origins(self._scope.producers, self._scope.types, parent)
        self._pending: list[Node] = []
        self._aliases: dict[str, str] = {}
        self._exported = {port.name: port.name for port in graph.outputs}
        self._changed = False

    def run(self) -> Graph:
        scope = self._scope
        for original in self._graph.nodes:
            self._pending.append(original)
            rewrites = 0
            while self._pending:
                node = self._pending.pop()
                node = self._with_swept_bodies(node.renamed(self._aliases) if self._aliases else node)
                scope.offer(node)
                rules = self._sweep.rules_for(node.kind)
                fired = self._first_to_fire(rules, node) if rules else None
                if fired is None:
                    scope.keep(node)
                    continue
                rewrites += 1
                if rewrites > _MAX_REWRITES_PER_NODE * (1 + sum(g.node_count for g in original.subgraphs)):
                    raise RuleError(fired, node, "the rule keeps rewriting its own result")
        if not self._changed:
            return self._graph
        constants = {name: w for name, w in scope.constants.items() if scope.uses[name] and name not in scope.outer}
        renames = {name: port for name, port in self._exported.items() if name != port}
        return replace(self._graph, nodes=tuple(node.renamed(renames) for node in scope.nodes), constants=constants)

    def _with_swept_bodies(self, node: Node) -> Node:
        if node.kind not in CONTROL_FLOW:
            return node
        scope = self._scope
        outer = {name: scope.constants[name] for name in node.captures if name in scope.constants}
        bodies = zip(node.subgraphs, self._sweep.workshop.analyzer.infer(node, scope.types).bodies)
        swept = {
            graph: _Editor(self._sweep, graph, given, outer, (self._origins, node)).run() for graph, given in bodies
        }
        if all(new is old for old, new in swept.items()):
            return node
        changed = node.map_subgraphs(swept.__getitem__)
        scope.uses.update(changed.reads)
        scope.release(node.reads)
        self._changed = True
        return changed

    def _first_to_fire(self, rules: Sequence[Rule], node: Node) -> Rule | None:
        root = Value(self._scope, node.first_result)
        op = root.op
        for rule in rules:
            if self._try(rule, node, root, op):
                return rule
        return None

    def _try(self, rule: Rule, node: Node, root: Value, op: str) -> bool:
        scope = self._scope
        for guess in range(rule.guesses or 1):
            try:
                try:
                    result = rule.apply(root, op, guess)
                    results = None if result is None else self._results(node, result)
                except Exception as error:
                    raise RuleError(rule, node, f"the rule raised {type(error).__name__}: {error}") from error
                if results is None:
                    return False
                if self._is_made(rule, node, results):
                    return True
            finally:
                scope.discard_drafts()
        return False

    def _is_made(self, rule: Rule, node: Node, results: Mapping[str, str]) -> bool:
        scope = self._scope
        budget, growth = scope.workshop.budget, scope.growth(node, results.values())
        results = {**results, **scope.handed_over}
        if growth > budget.each or not all(
            scope.is_read_only_later(old, node, results.values()) for old in scope.handed_over
        ):
            return False
        if not self._sweep.admit(self._window(rule, node, results)):
            return False
        budget.spend(growth)
        self._commit(node, results)
        return True

    def _results(self, node: Node, result: Replacement) -> dict[str, str] | None:
        """The replacement of each output that is in use; None if that is the node over again."""
        scope = self._scope
        values = list(result) if isinstance(result, list | tuple) else [result]
        names = list(filter(None, node.outputs))
        results: dict[str, str] = {}
        for name, value in zip(names, values + [None] * len(names)):
            if scope.uses[name]:
                if not isinstance(value, Value | np.ndarray | np.generic):
                    raise TypeError(f"its replacement for {name!r} is neither a Value nor an array")
                replacement = (
                    value.name if isinstance(value, Value) else scope.draft_constant(Weight(np.asarray(value)))
                )
                if name in self._exported and (replacement in results.values() or not self._can_export(replacement)):
                    replacement = scope.draft_copy(replacement)
                results[name] = replacement
        return None if any(self._repeats(scope.producers.get(name), node) for name in results.values()) else results

    def _repeats(self, maker: Node | None, node: Node) -> bool:
        scope = self._scope
        if maker is None or maker not in scope.drafts or maker.form != node.form:
            return maker is node
        drafted = scope.draft_constants
        return tuple(scope.first_with_content(drafted[n]) if n in drafted else n for n in maker.reads) == node.reads

    def _can_export(self, name: str) -> bool:
        """Whether a value can take an output's name. A random op's name is also that of its stream."""
        scope = self._scope
        maker = scope.producers.get(name)
        if maker is None:
            return name in scope.draft_constants or (name in scope.constants and name not in scope.outer)
        return name not in self._exported and (is_pure(maker) or name.startswith(DRAFT))

    def _window(self, rule: Rule, node: Node, results: Mapping[str, str]) -> Window:
        scope = self._scope
        inside = self._with_sequence_makers(scope.seen | scope.drafts.keys() | {node})
        sides = [(self._cone(outputs, inside), outputs) for outputs in (tuple(results), tuple(results.values()))]
        edges = []
        for nodes, outputs in sides:
            own = {name for inner in nodes for name in inner.outputs}
            edges.append([name for name in (*(n for inner in nodes for n in inner.reads), *outputs) if name not in own])
        weights = {name: scope.constants.get(name) or scope.draft_constants.get(name) for name in edges[0] + edges[1]}
        inputs = tuple(Port(name, scope.types[name]) for name, weight in weights.items() if weight is None)
        before, after = (
            Graph(inputs, tuple(map(Port, outputs)), nodes, {name: w for name in edge if (w := weights[name])})
            for (nodes, outputs), edge in zip(sides, edges)
        )
        return Window(rule.name, node.label, before, after, dict(scope.magnitudes), self._origins, rule.guesses > 0)

    def _with_sequence_makers(self, nodes: set[Node]) -> set[Node]:
        """The checker makes tensors for a window's edge, so a sequence brings along the node that built it."""
        types, producers = self._scope.types, self._scope.producers

        def makers(node: Node) -> list[Node]:
            return [
                producers[name] for name in node.reads if isinstance(types[name], SequenceType) and name in producers
            ]

        return reached(nodes, makers)

    def _cone(self, names: Iterable[str], inside: Container[Node]) -> tuple[Node, ...]:
        """The nodes among `inside` that these values need, in order."""
        producers = self._scope.producers

        def makers(values: Iterable[str]) -> list[Node]:
            return [producers[name] for name in values if producers.get(name) in inside]

        return tuple(needs_first(makers(names), lambda node: makers(node.reads)))

    def _commit(self, node: Node, results: Mapping[str, str]) -> None:
        scope = self._scope
        added = self._cone(results.values(), scope.drafts)
        stem = next(iter(results), "")
        names = self._name_drafts(results, added, stem)
        kept = {name: name for inner in added for name in inner.outputs if name}
        self._sweep.made.append((node.first_result, kept | names))
        for old, new in results.items():
            target = names.get(new, new)
            if target != old and old not in scope.constants:
                self._aliases[old] = target
                scope.uses[target] += scope.uses.pop(old)
                if old in self._exported:
                    self._exported[target] = self._exported.pop(old)
        for inner in reversed(added):
            placed = inner.renamed(names)
            if not inner.name and node.name:
                label = node.name if stem in placed.outputs else f"{placed.outputs[0]}_node"
                placed = replace(placed, name=label, source=node.source if placed.op == node.op else b"")
            scope.uses.update(placed.reads)
            self._pending.append(placed)
        scope.withdraw(node)
        scope.release(node.reads)
        for old in scope.handed_over:
            scope.remove_maker(old)
        self._changed = True

    def _name_drafts(self, results: Mapping[str, str], added: Sequence[Node], stem: str) -> dict[str, str]:
        """A lasting name for each drafted value: that of what it replaces, if it can. Drafted constants are stored."""
        scope, fresh = self._scope, self._sweep.workshop.names.fresh
        names: dict[str, str] = {}
        for old, new in results.items():
            maker = scope.producers.get(new)
            if maker in scope.drafts and new not in names and (new.startswith(DRAFT) or is_pure(maker)):
                names[new] = old
            elif old in self._exported and (weight := None if maker else scope.weight(new)):
                scope.add_constant(old, weight)
        for new in dict.fromkeys([*results.values(), *(name for inner in added for name in inner.reads)]):
            weight = scope.draft_constants.get(new)
            if weight is None:
                continue
            name = scope.first_with_content(weight)
            if name is None:
                replaced = next((old for old in results if results[old] == new), None)
                name = replaced or (fresh(f"{stem}_const") if new.startswith(DRAFT) else new)
                scope.add_constant(name, weight)
            names[new] = name
        for inner in added:
            names |= {n: fresh(f"{stem}_{inner.op}") for n in inner.outputs if n.startswith(DRAFT) and n not in names}
        return names
