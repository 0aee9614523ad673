"""The trials on which two foreign graphs are compared, the most telling first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice, zip_longest

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import TensorType, dims_of
from graphcert.ops.analysis import Facts
from graphcert.verify import styles
from graphcert.verify.inputs import Inputs
from graphcert.verify.regions import changed_tables
from graphcert.verify.sizes import Sizes, calls, distinct, either_side, hints
from graphcert.verify.structure import constants_in
from graphcert.verify.styles import Style

_ROOMY = 4
_ROUNDS = 3
_LARGE = (17, 67, 259, 1031)
_MAX_THRESHOLDS = 16
_MAX_POSITIONS = 4
_COMPARING = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual Min Max Clip And Where If".split())
_POLES = frozenset("Div Reciprocal Sqrt Log Sign".split())


@dataclass(frozen=True, eq=False)
class Plan:
    """A trial that is `needed` is run whatever it costs, and falls back on tamer values if it must."""

    sizes: Sizes
    style: Style = styles.NORMAL
    needed: bool = False
    override: bool = True
    chosen: Mapping[str, Array] | None = None


@dataclass(frozen=True, eq=False)
class Side:
    graph: Graph
    facts: Facts
    rewritten: Sequence[Node]


def schedule(inputs: Inputs, before: Side, after: Side, *, nonfinite: bool) -> Iterator[Plan]:
    plan = inputs.sizes
    ordinary = plan.ordinary()
    if not ordinary:
        return
    first = ordinary[0]
    roomy = plan.solve({name: size + _ROOMY for name, size in first.items()}) or first
    for i, sizes in enumerate([*ordinary, *[first] * (3 - len(ordinary))]):
        yield Plan(sizes, needed=True, override=i == 1)
    odd = styles.NONFINITE * nonfinite
    yield from (Plan(roomy, style, needed=True) for style in odd)
    yield from _changed_rows(inputs, before, after, roomy)
    yield from (Plan(sizes, needed=True) for sizes in _where_shapes_part(inputs, before, after))
    nodes = [*_with_bodies(before.rewritten), *_with_bodies(after.rewritten)]
    suggested = hints(nodes, constants_in(nodes, before.graph, after.graph))
    large = (plan.solve({**plan.primes(), s.name: size}, [s.name]) for size in _LARGE for s in plan.symbols)
    yield from _in_turns(
        (Plan(roomy, style, override=i % 4 > 0) for i, style in enumerate(styles.ALL, 1)),
        (Plan(sizes) for sizes in plan.edges()),
        (Plan(sizes) for sizes in plan.around(suggested)),
        (Plan(sizes, style) for sizes in large if sizes for style in (styles.NORMAL, styles.LARGE_SUMS)),
        _thresholds(before, after, roomy),
    )
    yield from (Plan(sizes, needed=True) for sizes in plan.empty())
    yield from map(Plan, distinct([plan.solve(dict.fromkeys(first, 0), usual=False)]))
    # An input of few elements has had few draws so far.
    again = (*styles.ALL, *odd * 2, styles.MIXED, styles.MIXED) * _ROUNDS
    yield from (Plan(sizes, style) for sizes, style in zip(cycle([roomy, *ordinary]), again))


def _in_turns(*sources: Iterable[Plan]) -> Iterator[Plan]:
    """So that each kind gets its share of a budget that ends early."""
    return filter(None, chain.from_iterable(zip_longest(*sources)))


def _with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from (inner for body in node.subgraphs for inner in body.all_nodes())


def _changed_rows(inputs: Inputs, before: Side, after: Side, sizes: Sizes) -> Iterator[Plan]:
    """An input that indexes a changed table is given the rows. A table of positions needs a dim that reaches them."""
    plan = inputs.sizes
    for table in changed_tables(before.graph, after.graph, before.rewritten, after.rewritten):
        ends = {port.name: inputs.indices[port.name][1] for port in before.graph.inputs if port.name in inputs.indices}
        fitting = {name: high for name, high in ends.items() if isinstance(high, int) and high < table.size}
        # An index that is shifted on its way has that much less room.
        exact = {name: high for name, high in fitting.items() if high == max(fitting.values())}
        for name, high in exact.items():
            type_ = before.facts.types[name]
            room = dims.substitute(dims.product(type_.shape or ()), sizes) if isinstance(type_, TensorType) else 1
            rows = np.maximum(table.rows - (table.size - 1 - high), 0)
            for start in range(0, _MAX_POSITIONS * room, room) if isinstance(room, int) and room else ():
                if start < len(rows):
                    yield Plan(sizes, styles.TAME[0], needed=True, chosen={name: rows[start : start + room]})
        if table.size - 1 not in exact.values():
            ones = dict.fromkeys(plan.primes(), 1)
            reaching = (plan.solve({**ones, s.name: int(table.rows[0]) + 1}, [s.name]) for s in plan.symbols)
            yield from (Plan(found, styles.TAME[0], needed=True) for found in distinct(reaching))


def _where_shapes_part(inputs: Inputs, before: Side, after: Side) -> list[Sizes]:
    """Sizes at which analysis says that `after` fails or gives another shape, or where only one side changes course."""
    granted = {found.holds for found in before.facts.requirements}
    conditions: list[Dim] = [1 - found.holds for found in after.facts.requirements if found.holds not in granted]
    for old, new in zip(before.graph.outputs, after.graph.outputs):
        pairs = zip(dims_of(before.facts.types[old.name]), dims_of(after.facts.types[new.name]))
        conditions += [1 - dims.is_zero(a - b) for a, b in pairs]
    own, theirs = (
        dict.fromkeys(calls(d for t in side.facts.types.values() for d in dims_of(t))) for side in (before, after)
    )
    for call in [*(call for call in own if call not in theirs), *(call for call in theirs if call not in own)]:
        conditions += either_side(call)
    return inputs.sizes.meeting(conditions)


def _thresholds(before: Side, after: Side, sizes: Sizes) -> Iterator[Plan]:
    """Those in the rewritten nodes come first. Any other may still decide whether a rewritten node matters."""
    nodes = [(side, node) for side in (before, after) for node in side.rewritten if node.kind in _COMPARING | _POLES]
    nodes += [(before, node) for node in before.graph.nodes if node.kind in _COMPARING and node not in before.rewritten]
    if not nodes:
        return
    from graphcert.verify.thresholds import solutions  # Z3 is slow to import.

    found = (
        s for side, node in nodes[: 4 * _MAX_THRESHOLDS] for s in solutions(side.graph, side.facts.types, sizes, node)
    )
    seen: set[object] = set()
    for chosen in islice(found, 4 * _MAX_THRESHOLDS):
        key = tuple((name, values[0].item()) for name, values in chosen.items())
        if key not in seen and len(seen) < _MAX_THRESHOLDS:
            seen.add(key)
            yield Plan(sizes, chosen={name: values[:1] for name, values in chosen.items()})
            yield Plan(sizes, chosen=chosen)
