"""Proving one foreign model against another, by a chain of windows from the inputs to the outputs.

A run suggests which values of the two may be equal. Each such pair is proved from the pairs before it, and then counts
as one value. The run is only a hint: a wrong one costs a proof, and cannot make one.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from graphcert.graph import claims, dims, dtypes
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import CLONE_MARK, Graph, Names, Node, Port
from graphcert.graph.types import TensorType, dims_of, tensor_type
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import is_pure
from graphcert.verify import structure
from graphcert.verify.evaluation import Evaluation
from graphcert.verify.proof.attempt import Level, Suspect
from graphcert.verify.proof.audit import audit
from graphcert.verify.proof.drift import carried
from graphcert.verify.proof.hints import Hints
from graphcert.verify.proof.prover import Proof, Prover, stays_finite

Runs = Callable[[], tuple[Evaluation, Evaluation] | None]

_AT_ONCE = 48
"""Models of up to so many nodes together are first tried as one window."""

_MAX_WINDOW = 96
_CANDIDATES = 2
_MAX_WASTED = 10_000


def prove_models(
    before: Graph, after: Graph, analyzer: Analyzer, runs: Runs, ranges: Mapping[str, tuple[float, float]]
) -> Proof:
    """`after` takes the inputs of `before`, and may have more, with defaults. The outputs are in the same order."""
    own = {port.name for port in before.inputs}
    extra = {name: weight for name, weight in after.defaults.items() if name not in own}
    after = replace(after, inputs=before.inputs, constants={**after.constants, **extra}, defaults=before.defaults)
    prover, small = Prover(analyzer), before.node_count + after.node_count <= _AT_ONCE
    whole = prover.prove(before, after) if small else Proof(Level.NOTHING)
    if whole.is_whole or whole.error:
        return whole
    chained = prove_chain(before, after, prover, runs, ranges)
    return replace(chained if chained.level > whole.level else whole, suspects=whole.suspects or chained.suspects)


def prove_chain(
    before: Graph, after: Graph, prover: Prover, runs: Runs, ranges: Mapping[str, tuple[float, float]]
) -> Proof:
    """The graphs have the same inputs."""
    try:
        with claims.recording() as made:
            found = _Chain(before, replace(after, inputs=before.inputs), prover, runs).proof(ranges)
    except ModelError:  # A run says what is wrong with such a model.
        return Proof(Level.NOTHING)
    return found if not found.level or audit(made) else Proof(Level.NOTHING)


class _Chain:
    """The values of `after` get names of their own. Those that are proved are `merged` with one of `before`."""

    def __init__(self, before: Graph, after: Graph, prover: Prover, runs: Runs) -> None:
        self._prover, self._runs = prover, runs
        self._analyzer = analyzer = prover.analyzer
        fresh, inputs = Names.of(before).fresh, {port.name for port in before.inputs}
        defined = (name for graph in after.graphs() for name in graph.defined if name not in inputs)
        names = {name: fresh(f"{name}{CLONE_MARK}") for name in defined}
        self._originals = {new: old for old, new in names.items()}
        self._after = after.renamed(names)
        self._makers: dict[Hashable, Node] = {}
        self._before = self._without_duplicates(before)
        self._order = {name: i for i, name in enumerate(self._before.defined)}
        self._types = analyzer.analyze(self._before).types
        self._new_types = analyzer.analyze(self._after).types
        needed = self._before.computing([port.name for port in self._before.outputs])
        self._required = [found.holds for found in analyzer.analyze(needed).requirements]
        self._constants = {**self._before.constants, **self._after.constants}
        self._merged = {name: name for name in inputs}
        self._levels: dict[str, Level] = {}
        self._covered: set[Node] = set()
        self._bounded: list[str] = []
        self._suspects: tuple[Suspect, ...] = ()

    def proof(self, ranges: Mapping[str, tuple[float, float]]) -> Proof:
        level = self._level()
        rounds = Level.RESCALED <= level <= Level.ENUMERATED
        if rounds and not (self._rounds_alike() and stays_finite(self._after, self._analyzer, self._bounded, ranges)):
            level = Level.MEANING
        return Proof(level, suspects=self._suspects if level < Level.MEANING else ())

    def _rounds_alike(self) -> bool:
        """Whether `after` has each rounded value in one way only, since copies that differ would no longer cancel."""
        hashes = structure.hashes(self._after, structure.by_name(self._after))
        rounded = {old for new, old in self._merged.items() if self._levels.get(new, Level.IDENTICAL) < Level.UNSIGNED}
        ways = {(old, hashes[new]) for new, old in self._merged.items() if old in rounded and new}
        return len(ways) == len(rounded - {""})

    def _level(self) -> Level:
        return self._output_level() if self._merge_nodes() else Level.NOTHING

    def _merge_nodes(self) -> bool:
        """Merge each value of `after` that is proved. False if no proof can get past some node."""
        for node in self._after.nodes:
            level = carried(node, self._new_types, self._levels)
            if level is Level.NOTHING or self._prover.wasted > _MAX_WASTED:
                return False
            self._levels.update(dict.fromkeys(node.outputs, level))
            if level < Level.UNSIGNED:
                self._bounded += filter(None, node.outputs)
            twin = self._makers.get(self._key(node, self._merged, self._after))
            if twin is not None or (node.kind == "Identity" and node.inputs[0] in self._merged):
                self._merged.update(zip(node.outputs, twin.outputs if twin else [self._merged[node.inputs[0]]]))
                self._covered.add(node)
                continue
            for name in filter(None, node.outputs):
                for old in islice(self._candidates(name), _CANDIDATES):
                    if self._merge(old, name):
                        break
        return True

    def _output_level(self) -> Level:
        """Every node of `after` that no proof has covered must be shown to run, too."""
        levels = []
        for old, new in zip(self._before.outputs, self._after.outputs):
            if self._merged.get(new.name) == old.name:
                levels.append(self._levels.get(new.name, Level.IDENTICAL))
                continue
            found = self._window([old.name], [new.name])
            self._suspects = found.suspects or self._suspects
            levels.append(min(found.level, self._levels.get(new.name, Level.IDENTICAL)))
            if not levels[-1]:
                return Level.NOTHING
        unused = (node for node in reversed(self._after.nodes) if node not in self._covered)
        runs = all(self._window([], [], node).level for node in unused)
        return min(levels, default=Level.IDENTICAL) if runs else Level.NOTHING

    def _key(self, node: Node, names: Mapping[str, str], graph: Graph) -> Hashable:
        reads = (graph.constants[n].digest if n in graph.constants else names.get(n, n) for n in node.reads)
        return node.form, "" if is_pure(node) else node.stream, *reads

    def _without_duplicates(self, graph: Graph) -> Graph:
        names: dict[str, str] = {}
        nodes = []
        for node in graph.nodes:
            node = node.renamed(names)
            twin = self._makers.setdefault(self._key(node, {}, graph), node)
            if node.kind == "Identity" or twin is not node:
                names.update(zip(node.outputs, node.inputs if node.kind == "Identity" else twin.outputs))
                names.pop("", None)
            else:
                nodes.append(node)
        self._makers = {key: node for key, node in self._makers.items() if node.kind != "Identity"}
        outputs = tuple(Port(names.get(port.name, port.name)) for port in graph.outputs)
        return replace(graph, nodes=tuple(nodes), outputs=outputs)

    def _merge(self, old: str, new: str) -> bool:
        found = self._window([old], [new], at_least=Level.MEANING)
        if found.level < Level.MEANING:
            self._suspects = self._suspects or found.suspects
            return False
        self._merged[new], self._levels[new] = old, min(self._levels[new], found.level)
        return True

    def _window(
        self, old: Sequence[str], new: Sequence[str], unused: Node | None = None, at_least: Level = Level.INTERFACE
    ) -> Proof:
        """Each side reaches back until both read the same data. What is known of shapes is a fact at the edge."""
        own = self._unmerged(new, unused)
        if own is None:
            return Proof(Level.NOTHING)
        added = [node.renamed({n: self._merged[n] for n in node.reads if n in self._merged}) for node in own]
        new = [self._merged.get(name, name) for name in new]
        # All that Shape takes from its operand is a type.
        sized = {n.inputs[0]: f"{n.inputs[0]}{CLONE_MARK}shape" for n in added if self._measures(n)}
        added = [node.renamed(sized) if self._measures(node) else node for node in added]
        read = {name for name in (*new, *(n for node in added for n in node.reads)) if name in self._order}
        frontiers = set(old), read
        sides = self._reach_back(frontiers) if old else ([], [])
        if sides is None:
            return Proof(Level.NOTHING)
        edge = sorted((frontiers[0] | frontiers[1]) - self._constants.keys(), key=self._order.__getitem__)
        inputs = (*(Port(n, self._types[n]) for n in edge), *(Port(new, self._types[n]) for n, new in sized.items()))
        symbols = set(dims.symbols(*(dim for port in inputs for dim in dims_of(port.type))))
        assumed = [holds for holds in self._required if symbols.issuperset(dims.symbols(holds))]
        found = self._prover.prove(
            self._part(inputs, old, sides[0]), self._part(inputs, new, [*sides[1], *added]), assumed
        )
        if found.from_one:
            return replace(found, level=Level.NOTHING)
        if found.level >= at_least:
            self._covered.update(own)
            if found.level is Level.RESCALED:
                self._bounded += (name for node in own for name in node.outputs if name)
        return found

    def _reach_back(self, frontiers: tuple[set[str], set[str]]) -> tuple[list[Node], list[Node]] | None:
        """Move the frontiers back until they hold the same data. Gives the nodes that each passed, unless too many."""
        sides: tuple[list[Node], list[Node]] = [], []
        while apart := [name for name in frontiers[0] ^ frontiers[1] if self._is_data(name)]:
            node = self._before.producers[max(apart, key=self._order.__getitem__)]
            for frontier, nodes in zip(frontiers, sides):
                if not frontier.isdisjoint(node.outputs):
                    frontier.difference_update(node.outputs)
                    frontier.update(node.reads)
                    nodes.insert(0, node)
            if len(sides[0]) + len(sides[1]) > _MAX_WINDOW:
                return None
        return sides

    def _measures(self, node: Node) -> bool:
        return node.kind in ("Shape", "Size") and self._is_data(node.inputs[0]) and self._has_rank(node.inputs[0])

    def _has_rank(self, name: str) -> bool:
        return tensor_type(self._types[name]).shape is not None

    def _is_data(self, name: str) -> bool:
        """Of `before`, computed, and not known from the shapes alone."""
        if name not in self._before.producers:
            return False
        type_ = self._types[name]
        if not isinstance(type_, TensorType) or type_.elements is None or type_.dtype is None:
            return True
        named = (s for s in dims.symbols(*dims_of(type_)) if s.name.startswith(f"{name}#"))
        return dtypes.is_float(type_.dtype) or any(named)

    def _unmerged(self, names: Sequence[str], unused: Node | None) -> list[Node] | None:
        """The nodes of `after` that these values need beyond the merged ones, in order."""
        found = {unused: None} if unused else {}
        stack = [*names, *(unused.reads if unused else ())]
        while stack:
            name = stack.pop()
            node = None if name in self._merged else self._after.producers.get(name)
            if node is not None and node not in found:
                found[node] = None
                stack += node.reads
            if len(found) > _MAX_WINDOW:
                return None
        return sorted(found, key=self._positions.__getitem__)

    def _part(self, inputs: tuple[Port, ...], outputs: Sequence[str], nodes: Sequence[Node]) -> Graph:
        used = (*outputs, *(name for node in nodes for name in node.reads))
        constants = {name: self._constants[name] for name in used if name in self._constants}
        return Graph(inputs, tuple(map(Port, outputs)), tuple(nodes), constants)

    @cached_property
    def _positions(self) -> Mapping[Node, int]:
        return {node: i for i, node in enumerate(self._after.nodes)}

    @cached_property
    def _hints(self) -> Hints | None:
        runs = self._runs()
        computed = [*(port.name for port in self._before.inputs), *self._before.producers]
        return None if runs is None else Hints(*runs, computed)

    @cached_property
    def _by_type(self) -> Mapping[object, str]:
        return {self._types[name]: name for name in reversed(list(self._before.producers))}

    def _candidates(self, name: str) -> Iterator[str]:
        type_ = self._new_types[name]
        own = dims.symbols(*dims_of(type_))
        if isinstance(type_, TensorType) and type_.elements is not None and all("#" not in s.name for s in own):
            yield from filter(None, [self._by_type.get(type_)])
        elif self._hints is not None:
            found = self._hints.like(self._originals[name])
            taken = set(self._merged.values()) if len(found) > _CANDIDATES else ()
            yield from sorted(found, key=lambda old: (self._types[old] != type_, old in taken))
