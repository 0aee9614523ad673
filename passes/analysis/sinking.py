"""Which nodes should compute in another order of axes, so that fewer Transposes are left.

No single step shows that: a Transpose may have to pass a whole block, with branches, before it meets its inverse. So
the choice is made for the whole graph at once, for each permutation that occurs in it:

1. From each Transpose by it, the order that undoes it spreads forwards, through every node that can take that order.
   Those nodes are the *candidates*. Each either stays or moves.
2. A value then needs one Transpose for each order in which it is read, other than that in which it is made. So the
   best choice for a connected group of candidates is a minimum cut.
3. A group's choice stands only if it leaves no more nodes and no more moved bytes, and fewer of either.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.ir import Graph, Node
from graphcert.graph.traversal import nearest_first, needs_first
from graphcert.graph.types import UNKNOWN
from graphcert.passes.analysis.cuts import source_side
from graphcert.passes.analysis.reordering import Order, inverse, is_free, is_unchanged, moved, permutation, untransposed
from graphcert.passes.scope import Scope
from graphcert.passes.value import Unknown, Value

Plan: TypeAlias = dict[str, tuple[int, Order]]
"""For each node that moves, by its first result: the slot of an operand, and the order in which to read that."""

_Form: TypeAlias = tuple[str, Order]
"""A value that no Transpose makes, and an order. The order that it has is written as the empty one."""

_USUAL_DIM, _LONG_DIM = 32, 4096
_NODE_PRICES = (1, 1 << 60)
"""What a node counts for, in bytes. The cut for the fewest bytes is tried first, and then that for the fewest nodes."""
_MOVED, _STAYS = "moved", "stays"


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A node that would read the operand in `slot` in `order`. It would then read `reads`, and make `makes`."""

    node: Node
    slot: int
    order: Order
    reads: Sequence[_Form]
    makes: Order
    extra: int


@dataclass(frozen=True)
class _Reading:
    """A use of a value in an order. With a `user`, it happens only if that moves, or only if it stays."""

    order: Order
    user: _Candidate | None = None
    if_moved: bool = False


def plan(scope: Scope) -> Plan:
    """For the graph as it was when the sweep began."""
    nodes = dict.fromkeys(node for users in scope.users.values() for node in users)
    if not any(node.kind == "Transpose" for node in nodes):
        return {}
    survey = _Survey(scope, nodes)
    chosen: Plan = {}
    claimed: set[str] = set()
    for by in survey.permutations():
        for group in survey.groups(by):
            if claimed.isdisjoint(group.readings) and (movers := group.best()):
                claimed.update(group.readings)
                chosen |= {next(filter(None, c.node.outputs)): (c.slot, c.order) for c in movers}
    return chosen


def _form(x: Value, order: Order | None = None) -> _Form:
    if order is None and x.op != "Transpose":
        return x.name, ()
    if order is not None and x.rank < len(order):  # It gets more axes first, so no other reader shares that Transpose.
        name, own = _form(x)
        return name, (*order, *own)
    source, order = untransposed(x, order or tuple(range(x.rank)))
    return source.name, () if is_unchanged(order) else order


class _Survey:
    """A copy of the sweep's scope, in which every node has its types and moves can be tried out."""

    def __init__(self, scope: Scope, nodes: Collection[Node]) -> None:
        makers = {name: node for node in nodes for name in node.outputs if name}
        self.nodes = tuple(needs_first(nodes, lambda node: [makers[name] for name in node.reads if name in makers]))
        given = {name: scope.types.get(name, UNKNOWN) for name in scope.users if name not in makers}
        self.scope = Scope(Graph((), (), self.nodes, scope.constants), scope.workshop, given, scope.outer)
        for node in self.nodes:
            self.scope.offer(node)
        # What each node reads, and under None what the graph gives out. A Transpose only stands for its operand.
        self.reads: dict[Node | None, Sequence[str]] = {n: n.reads for n in self.nodes if not self._is_transpose(n)}
        self.reads[None] = [name for name, count in scope.uses.items() if count > self.scope.uses[name]]
        self.scope.uses.update(self.reads[None])
        self.readers: defaultdict[str, list[tuple[Node | None, Order]]] = defaultdict(list)
        for reader, names in self.reads.items():
            for name, order in map(self.form, names):
                self.readers[name].append((reader, order))

    def value(self, node: Node) -> Value:
        return Value(self.scope, next(filter(None, node.outputs), ""))

    def form(self, name: str) -> _Form:
        try:
            return _form(Value(self.scope, name))
        except Unknown:
            return name, ()

    def _is_transpose(self, node: Node) -> bool:
        return node.kind == "Transpose" and self.form(node.outputs[0])[0] != node.outputs[0]

    def permutations(self) -> list[Order]:
        return list(dict.fromkeys(permutation(self.value(node)) for node in self.nodes if node not in self.reads))

    def groups(self, by: Order) -> Iterator["_Group"]:
        candidates = self._candidates(by)
        touched = {
            c: [*(self.form(name)[0] for name in c.node.reads if self._counts(name)), *filter(None, c.node.outputs)]
            for c in candidates.values()
        }
        touching = defaultdict(list)
        for candidate, names in touched.items():
            for name in names:
                touching[name].append(candidate)
        done: set[_Candidate] = set()
        for first in (c for c in touched if c not in done):
            members = list(nearest_first([first], lambda c: [other for name in touched[c] for other in touching[name]]))
            done.update(members)
            readings = {
                name: [
                    *(_Reading(order, candidates.get(reader)) for reader, order in self.readers[name]),
                    *(_Reading(order, c, True) for c in touching[name] for read, order in c.reads if read == name),
                ]
                for name in dict.fromkeys(name for c in members for name in touched[c])
            }
            with suppress(Unknown):
                yield _Group(members, readings, {name: self._bytes(name) for name in readings})

    def _counts(self, name: str) -> bool:
        """Constants are transposed ahead of time."""
        return name not in self.scope.constants

    def _bytes(self, name: str) -> Dim:
        x = Value(self.scope, name)
        return dims.product(x.shape) * x.dtype.itemsize

    def _candidates(self, by: Order) -> dict[Node | None, _Candidate]:
        offered: dict[str, Order] = {}  # The order in which each value is, or would be, at hand.
        candidates: dict[Node | None, _Candidate] = {}
        for node in self.nodes:
            if node not in self.reads:
                if permutation(self.value(node)) == by and offered.get(node.inputs[0]) != by:
                    offered[node.outputs[0]] = inverse(by)
                continue
            slots = [slot for slot, name in enumerate(node.inputs) if name in offered]
            for slot in sorted(slots, key=lambda slot: -len(offered[node.inputs[slot]]))[:1]:
                with suppress(Unknown):
                    candidate = candidates[node] = self._candidate(node, slot, offered[node.inputs[slot]])
                    offered.update(
                        dict.fromkeys(filter(None, node.outputs) if candidate.makes else (), candidate.makes)
                    )
                self.scope.discard_drafts()
        return candidates

    def _candidate(self, node: Node, slot: int, order: Order) -> _Candidate:
        move = moved(self.value(node), slot, order)
        operands = {at: Value(self.scope, name) for at, name in enumerate(node.inputs) if name}
        reads = [_form(x, order if at in move.slots and not is_free(x, order) else None) for at, x in operands.items()]
        return _Candidate(node, slot, order, reads, () if is_unchanged(move.order) else move.order, move.extra)


class _Group:
    """Candidates that share values. `readings` and `sizes` are of all values that they read or make."""

    def __init__(
        self, members: Sequence[_Candidate], readings: Mapping[str, Sequence[_Reading]], sizes: Mapping[str, Dim]
    ) -> None:
        self.members = members
        self.readings = readings
        self._sizes = sizes
        self._makers = {name: member for member in members for name in member.node.outputs}
        self._symbols = dims.symbols(*sizes.values())

    def best(self) -> list[_Candidate]:
        """Those that should move."""
        for price in _NODE_PRICES:
            side = source_side(self._edges(price), _MOVED, _STAYS)
            movers = [member for member in self.members if member in side]
            if not movers or self._is_gain(set(movers)):
                return movers
        return []

    def _edges(self, price: int) -> Iterator[tuple[Hashable, Hashable, float]]:
        """A network in which a cut weighs what the Transposes cost, or in rare cases more."""
        yield from ((member, _STAYS, member.extra * price) for member in self.members)
        for name, readings in self.readings.items():
            maker, weight = self._makers.get(name), price + self._at(self._sizes[name])
            made_if_moved = maker.makes if maker else ()
            certain = {reading.order for reading in readings if reading.user is None}
            users = defaultdict(list)
            for reading in readings:
                if reading.order not in certain or not reading.if_moved:
                    users[reading.order, reading.if_moved].append(reading.user or _STAYS)
            for (order, if_moved), readers in users.items():
                joint = name, order, if_moved  # Through it, one Transpose serves all these readers.
                if order == made_if_moved == ():
                    continue
                if if_moved:
                    yield joint, maker if order == made_if_moved else _STAYS, weight
                    yield from ((reader, joint, math.inf) for reader in readers)
                elif order == made_if_moved:
                    yield _MOVED, maker, weight
                else:
                    yield _MOVED if order else maker, joint, weight
                    yield from ((joint, reader, math.inf) for reader in readers)

    def _transposed(self, movers: Collection[_Candidate]) -> list[str]:
        """The value behind each Transpose that there would be."""
        names = []
        for name, readings in self.readings.items():
            maker = self._makers.get(name)
            orders = {reading.order for reading in readings if (reading.user in movers) == reading.if_moved}
            names += [name] * len(orders - {maker.makes if maker and maker in movers else ()})
        return names

    def _is_gain(self, movers: Collection[_Candidate]) -> bool:
        """Bytes are compared at usual sizes, and with each dim in turn far longer than the others."""
        old, new = self._transposed(()), self._transposed(movers)
        nodes = len(old) - len(new) - sum(mover.extra for mover in movers)
        saved = dims.total([self._sizes[name] for name in old]) - dims.total([self._sizes[name] for name in new])
        gains = [nodes, self._at(saved), *(self._at(saved, symbol.name) for symbol in self._symbols)]
        return min(gains) >= 0 and max(gains[:2]) > 0

    def _at(self, size: Dim, long: str = "") -> int:
        wanted = {s: _LONG_DIM if s.name == long else _USUAL_DIM for s in dims.symbols(size)}
        return dims.bounds(dims.substitute(size, {s.name: min(max(n, s.low), s.high) for s, n in wanted.items()}))[0]
