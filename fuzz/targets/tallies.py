"""What one rewrite adds to a rule's tally: which nodes it replaced, its form, and the trials that really tested it."""

import hashlib
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from graphcert.fuzz.coverage import Proved, Reach, Tally, raise_to
from graphcert.fuzz.report import has_halves
from graphcert.fuzz.variation.facets import facets_of
from graphcert.fuzz.variation.sketch import key_of
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type, tensor_type
from graphcert.graph.window import PARTS, Part
from graphcert.interp.values import Held, tensors
from graphcert.ops import kinds
from graphcert.verify.evaluation import Evaluation
from graphcert.verify.hashing import all_constants


def replaced_nodes(before: Graph, after: Graph) -> list[Node]:
    """The live nodes that `after` has no longer, or has with other constants. Names and order do not count.

    If there are none, those that it has wired differently.
    """
    old, new = live(before), live(after)
    (own, around), (their_own, their_around) = _described(old), _described(new)
    moved = Counter(around.values()) - Counter(their_around.values())
    gone = Counter(own.values()) - Counter(their_own.values())
    fewer = Counter(form for form, *_ in own.values()) - Counter(form for form, *_ in their_own.values())
    rewired = [node for node in own if around[node] in moved]
    fresh = set(their_own.values()) - set(own.values())

    def only_gained_constants(node: Node) -> bool:
        """As the reader of a fold does."""
        return any(all(was in (None, now) for was, now in zip_longest(own[node], other)) for other in fresh)

    lost = [node for node in rewired if own[node] in gone]
    changed = [node for node in lost if own[node][0] in fewer or not only_gained_constants(node)]
    return changed or rewired or _behind_new(old, own, their_own)


def live(graph: Graph) -> Graph:
    """Without the nodes that no output needs, in its subgraphs too."""
    needed = graph.computing([port.name for port in graph.outputs])
    return replace(needed, nodes=tuple(node.map_subgraphs(live) for node in needed.nodes))


def _described(graph: Graph) -> tuple[dict[Node, tuple[Hashable, ...]], dict[Node, Hashable]]:
    """Each node by itself with its constants, and also with what makes its other operands."""
    digests = {name: weight.digest for name, weight in all_constants(graph).items()}
    nodes = [node for node in graph.all_nodes() if not kinds.is_constant(node)]
    own: dict[Node, tuple[Hashable, ...]] = {
        node: (node.kind if node.subgraphs else node.form, *map(digests.get, node.inputs)) for node in nodes
    }
    marks: dict[str, Hashable] = {port.name: port.name for port in graph.inputs}
    marks |= {name: (own[node], slot) for node in nodes for slot, name in enumerate(node.outputs)}
    return own, {node: (own[node], *map(marks.get, node.inputs)) for node in nodes}


def _behind_new(graph: Graph, own: Mapping[Node, Hashable], theirs: Mapping[Node, Hashable]) -> list[Node]:
    """A pass that only adds nodes at the end has rewritten those that gave the outputs."""
    adds = Counter(theirs.values()) - Counter(own.values())
    makers = (graph.producers.get(port.name) for port in graph.outputs if adds)
    return [node for node in dict.fromkeys(makers) if node and node in own]


def form_of(old: Sequence[Node], new: Sequence[Node], before: Graph, types: Mapping[str, Type]) -> bytes:
    """Equal for rewrites of the same nodes, on the same constants and types, into the same nodes."""
    marks: dict[str, Hashable] = {name: weight.digest for name, weight in all_constants(before).items()}
    symbols: dict[Hashable, int] = {}
    for name in (name for node in old for name in node.reads if name not in marks):
        type_ = tensor_type(types.get(name))
        shape = [dim if isinstance(dim, int) else (symbols.setdefault(dim, len(symbols)),) for dim in type_.shape or ()]
        marks[name] = str(type_.dtype), *shape
    return digest([[(node.form, *map(marks.get, node.reads)) for node in old], [node.form for node in new]])


def digest(form: object) -> bytes:
    return hashlib.sha256(repr(form).encode()).digest()[:12]


def proved_of(parts: Collection[Part]) -> Proved:
    return Proved.ALL if set(parts) == set(PARTS) else Proved.MEANING if "meaning" in parts else Proved.NOTHING


def reaching(run: Evaluation) -> frozenset[str]:
    """The values that a run computed, and from which elements flowed to an output.

    That leaves out empty tensors, a branch that was not taken, a loop of no trips, and what is only measured.
    """

    def is_filled(name: str) -> bool:
        return name not in run.digests or any(x.array.size for x in tensors(run[name]))

    def entered(node: Node) -> Sequence[Graph]:
        if node.kind == "If":
            flag = run[node.inputs[0]] if node.inputs[0] in run.digests else None
            return [node.subgraphs[bool(flag.array.any())]] if isinstance(flag, Held) else ()
        return node.subgraphs if run.trips or node.kind not in ("Loop", "Scan") else ()

    reached: set[str] = set()

    def walk(graph: Graph) -> None:
        reached.update(filter(is_filled, (port.name for port in graph.outputs)))
        for node in (node for node in reversed(graph.nodes) if not reached.isdisjoint(node.outputs)):
            reached.update(node.outputs)
            if not kinds.only_measures(node):
                reached.update(filter(is_filled, filter(None, node.inputs)))
            for body in entered(node):
                walk(body)

    walk(run.graph)
    return frozenset(reached - {""})


def tally_of(nodes: Sequence[Node], types: Mapping[str, Type], trials: Sequence[frozenset[str]]) -> Tally:
    """Of one graph on which a rule has rewritten these nodes. The `trials` are what each was `reaching`."""
    keys = set(map(key_of, nodes))
    halves = {key_of(node) for node in nodes if has_halves(map(types.get, (*node.reads, *node.outputs)))}
    counted, with_halves = (sum(not names.isdisjoint(trial) for trial in trials) for names in (keys, halves))
    tally = Tally(1, counted, fp16_fired=bool(halves), fp16_trials=with_halves, graphs=1, undecided=not counted)
    for node in nodes:
        reach = Reach.REWRITTEN if any(key_of(node) in trial for trial in trials) else Reach.UNDECIDED
        raise_to(tally.facets, ((facet, reach) for facet in facets_of(node, types)))
    return tally
