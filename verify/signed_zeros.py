"""Where a graph tells 0 from -0, so that no rewrite may turn one into the other.

The two zeros are the same real number, and `x + 0` may usually become `x`, although that keeps a -0 which the sum made
into 0. Two kinds of node show the difference:

- A divisor: 1 / 0 and 1 / -0 are as far apart as two floats can be.
- A reader of bits: a BitCast, or a cast to a string. It shows the last bit of every other float too.

One walk goes back from such nodes, and collects the names of the floats in which a change shows. An integer ends it.
On the way back from a divisor, so does a node whose primitives hide the sign, as those of `x * x` or `exp(x)` do. A
node that cannot be traced hides nothing, and a value of unknown type is taken to be a float. That is why the walk is
over nodes, and not over `ops/flow.py`, which guesses unknown types.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property

from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type, tensor_type
from graphcert.graph.window import Window
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.propagation import carried


class _Sink(Enum):
    """The kind of node from which a walk goes back."""

    DIVISOR = auto()
    BIT_READER = auto()


def reads_bits(graph: Graph, types: Mapping[str, Type]) -> bool:
    """Whether some node, in a subgraph too, may tell the two zeros apart by their bits or their text."""
    return any(kinds.reads_bits(node, types) for node in graph.all_nodes())


class SignedZeros:
    """Follows a graph through its rewrites, and objects to those that may change a zero whose sign shows.

    It serves one pass over `graph`, and `admit` is called for each rewrite that the pass makes. Most passes keep every
    bit, so the graph is looked at only once there is a question.
    """

    def __init__(self, graph: Graph, analyzer: Analyzer) -> None:
        self._graph = graph
        self._analyzer = analyzer
        self._levels: dict[Hashable, Level] = {}
        self._admitted: list[Window] = []
        self._new_reach_divisor = False

    @cached_property
    def _known(self) -> set[str]:
        return _all_values([self._graph])

    @cached_property
    def _types(self) -> Mapping[str, Type]:
        return all_types(self._graph, self._analyzer)

    @cached_property
    def _has_reader(self) -> bool:
        return reads_bits(self._graph, self._types)

    @cached_property
    def _behind_reader(self) -> set[str]:
        return self._walk(_Sink.BIT_READER, self._graph, None, (), set())

    @cached_property
    def _behind_divisor(self) -> set[str]:
        return self._walk(_Sink.DIVISOR, self._graph, None, (), set())

    def reaches_divisor(self, names: Iterable[str]) -> bool:
        """Whether a zero in one of these values may reach a divisor with its sign."""
        return not self._behind_divisor.isdisjoint(names)

    def objection(self, window: Window) -> str | None:
        """Why the rewrite must not be made, given that it is not proved to keep every bit. None if it may be."""
        admitted, self._admitted = self._admitted, []
        for earlier in admitted:
            self._follow(earlier)
        # Nothing is known of a value that the pass under way has made, so its bits may be read.
        results = [port.name for port in window.before.outputs]
        if self._has_reader and any(name in self._behind_reader or name not in self._known for name in results):
            return "it may change the bits of a float that reaches a BitCast or becomes a string"
        constants = window.after.constants
        for name in self._results_behind_divisor(window):
            if name not in constants or not constants[name].array.all():
                return "it may change the sign of a zero that reaches a divisor"
        return None

    def admit(self, window: Window) -> None:
        """Take note of a rewrite that is made."""
        if window.after.inputs or window.after.nodes:  # A mere constant leads nothing on, and may be large.
            self._admitted.append(window)

    def _follow(self, window: Window) -> None:
        """A rewrite may lead further values to a divisor.

        A new value gets its name only later. So once one reaches a divisor, all that this pass makes are taken to.
        """
        results = self._results_behind_divisor(window)
        shown = self._walk(_Sink.DIVISOR, window.after, None, results, set())
        self._behind_divisor.update(shown & self._known)
        renamed = {name for name in results if name in window.after.producers and name not in window.before.producers}
        self._new_reach_divisor |= bool(shown - self._known - renamed - window.after.constants.keys())

    def _results_behind_divisor(self, window: Window) -> list[str]:
        """By their names in `after`."""
        return [
            new.name
            for old, new in zip(window.before.outputs, window.after.outputs)
            if old.name in self._behind_divisor or (self._new_reach_divisor and old.name not in self._known)
        ]

    def _walk(
        self, sink: _Sink, graph: Graph, given: Mapping[str, Type] | None, ends: Sequence[str], shown: set[str]
    ) -> set[str]:
        """Add to `shown` the floats that reach a sink in the graph, or one of its `ends`.

        `given` are the types that a subgraph is handed.
        """
        if not ends and not any(self._is_sink(sink, node) for node in graph.all_nodes()):
            return shown
        types = self._analyzer.analyze(graph, given).types
        shown.update(_floats(ends, types))
        for node in reversed(graph.nodes):
            reached = not shown.isdisjoint(node.outputs)
            if sink is _Sink.BIT_READER:  # No node hides all bits, and control flow is taken as a whole.
                if reached or self._is_sink(sink, node) or any(reads_bits(g, self._types) for g in node.subgraphs):
                    shown.update(_floats(node.reads, types), _all_values(node.subgraphs))
            elif node.subgraphs:
                self._walk_bodies(node, types, reached, shown)
            elif reached or self._is_sink(sink, node):
                # A division whose own result reaches no divisor may give either zero, but not either infinity.
                harmless = Level.IDENTICAL if reached else Level.UNSIGNED
                shown.update(name for name in _floats(node.reads, types) if self._level(node, types, name) < harmless)
        return shown

    def _is_sink(self, sink: _Sink, node: Node) -> bool:
        return kinds.divides(node) if sink is _Sink.DIVISOR else kinds.reads_bits(node, self._types)

    def _walk_bodies(self, node: Node, types: Mapping[str, Type], reached: bool, shown: set[str]) -> None:
        """Go back from the divisors in the node's subgraphs, and from their outputs if those matter."""
        for body, given in zip(node.subgraphs, self._analyzer.infer(node, types).bodies, strict=True):
            taken = [port.name for port in body.inputs]
            if not reached and shown.isdisjoint(taken):
                self._walk(_Sink.DIVISOR, body, given, (), shown)
            if reached or not shown.isdisjoint(taken):  # What one trip gives, the next one takes.
                self._walk(_Sink.DIVISOR, body, given, [port.name for port in body.outputs], shown)
                shown.update(_floats(filter(None, node.inputs), types))

    def _level(self, node: Node, types: Mapping[str, Type], name: str) -> Level:
        """How alike the node's results are if the zeros of this operand change their sign."""
        slots = tuple(map(node.inputs.index, (name, *node.inputs)))  # Which operand it is, and which are the same.
        key = node.form, tuple(types[read] for read in node.reads), slots
        if key not in self._levels:
            self._levels[key] = carried(node, types, {name: Level.UNSIGNED})
        return self._levels[key]


def _all_values(graphs: Iterable[Graph]) -> set[str]:
    return {name for graph in graphs for inner in graph.graphs() for name in inner.defined}


def _floats(names: Iterable[str], types: Mapping[str, Type]) -> list[str]:
    """Those that are floats, or may be."""
    typed = ((name, tensor_type(types[name]).dtype) for name in names)
    return [name for name, dtype in typed if dtype is None or dtypes.is_float(dtype)]
