"""How far the values of a graph extend when nothing is rounded to fp16. A repair rests on these ranges.

A measured range is widened by some headroom, since other inputs will go further. A proved range needs next to none.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from graphcert.graph.domain import Domain
from graphcert.graph.ir import Graph
from graphcert.graph.ranges import Range
from graphcert.graph.traversal import reached
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Flow, Point, downstream, flow_of, names
from graphcert.ops.narrow_insides import inside_name
from graphcert.verify.ranges.analysis import Narrowed, ProvedRange, prove_ranges
from graphcert.verify.ranges.bounds import between, union

HEADROOM = 4.0
"""Values may be this many times larger or smaller than on the sample inputs. Their squares get its square."""

_PROOF_ROOM = 1.02
"""For the roundings that the repair adds."""


def with_headroom(graph: Graph, analyzer: Analyzer, measured: Mapping[str, Range]) -> dict[str, Range]:
    """The measured ranges, widened. What follows from constants alone is left as it is."""
    squares = _squares(flow_of(graph, analyzer))
    rooms = {port.name: HEADROOM for port in graph.inputs}
    for node in graph.all_nodes():
        if any(name in rooms for name in node.reads):
            room = HEADROOM if squares.isdisjoint(node.outputs) else HEADROOM**2
            rooms.update(dict.fromkeys((*node.outputs, inside_name(node)), room))
    return {name: _widened(extent, rooms.get(name, 1)) for name, extent in measured.items()}


def proofs(graph: Graph, analyzer: Analyzer, domain: Domain, narrowed: Narrowed) -> dict[str, ProvedRange]:
    """What holds within the domain by the standard, and also where onnxruntime reads a disputed form otherwise."""
    first = prove_ranges(graph, analyzer, domain.ranges, narrowed, masks=domain.masks)
    reread = second_reading(graph, analyzer)
    second = prove_ranges(reread.graph, analyzer, domain.ranges, narrowed, masks=domain.masks) if reread.forms else {}
    for name in first.keys() & second.keys():
        both = union([between(*x.range, x.bounds.nan) for x in (first[name], second[name])])
        first[name] = replace(first[name], bounds=both)
    return first


def proved(graph: Graph, analyzer: Analyzer, domain: Domain) -> dict[str, Range]:
    """Ranges that hold for all inputs within the domain."""
    stated = {name for inner in graph.graphs() for name in (*inner.constants, *(port.name for port in inner.inputs))}
    ranges = {}
    for name, proof in proofs(graph, analyzer, domain, "none").items():
        room = 1 if name in stated else _PROOF_ROOM
        low, high = proof.range
        ranges[name] = Range(min(low * room, low), high * room)
    return ranges


def _widened(extent: Range, room: float) -> Range:
    low = extent.low * room if extent.low < 0 else extent.low / room
    high = extent.high * room if extent.high > 0 else extent.high / room
    return Range(low, high)


def _squares(flow: Flow) -> set[str]:
    """The values that are squares or other powers, and their sums and means."""
    data = downstream(flow.inputs)

    def totals(point: Point) -> Iterator[Point]:
        for user in point.users:
            averages = user.function == "div" and user.args[1] not in data
            if averages or "add" in (user.function, user.combiner) or point in user.copied:
                yield user

    powers = (point for point in flow.points if point.squared or point.function == "pow")
    return names(reached(powers, totals))
