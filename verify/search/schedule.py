"""The trials on which two foreign graphs are compared, the most telling first."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice, zip_longest

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import dims_of, tensor_type
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer, Facts
from graphcert.ops.flow import Flow, Point
from graphcert.ops.narrow_insides import roles
from graphcert.ops.registry import CONTROL_FLOW
from graphcert.verify import signed_zeros
from graphcert.verify.evaluation import Trial
from graphcert.verify.hashing import constants_in, constants_of
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.distributions import Style
from graphcert.verify.inputs.generate import SPARE_ELEMENTS, Inputs
from graphcert.verify.inputs.mask_patterns import with_masks_kept
from graphcert.verify.inputs.sizes import SizePlan, Sizes, calls, distinct, either_side, hints
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.prover import Proof
from graphcert.verify.search.regions import changed_tables, looked_up_axes

_ROUNDS = 3
_LARGE = (17, 67, 259, 1031)
_MAX_POSITIONS = 4
_FEW_ROWS = 16
_NEEDED_EMPTY = 8
"""So many dims are tried at 0 whatever it costs, where a difference there is only a warning."""


@dataclass(frozen=True, eq=False)
class TrialPlan:
    """A trial that is `needed` is run whatever it costs, and falls back on tamer values if it must."""

    sizes: Sizes
    style: Style = distributions.NORMAL
    needed: bool = False
    override: bool = True
    chosen: Mapping[str, Array] | None = None
    bend: Callable[[Trial], Trial] | None = None

    @staticmethod
    def of(trial: Trial) -> "TrialPlan":
        """For a trial that is made already."""
        return TrialPlan(trial.sizes, bend=lambda _: trial)

    def trial(self, inputs: Inputs, style: Style) -> Trial:
        """In one of its `styles`. `bend` has the last word on the values, but for the domain's masks."""
        trial = inputs.trial(self.sizes, style, override=self.override, chosen=self.chosen)
        return with_masks_kept(self.bend(trial), inputs.domain) if self.bend else trial

    @property
    def is_ordinary(self) -> bool:
        """Whether it has no values that were chosen to show something."""
        return self.style is distributions.NORMAL and not self.chosen and self.bend is None

    @property
    def styles(self) -> tuple[Style, ...]:
        """To try in turn, until a trial counts."""
        return (self.style, *distributions.TAME) if self.needed else (self.style,)


@dataclass(frozen=True, eq=False)
class Compared:
    """One of two graphs, with the nodes that the other lacks.

    `graph` is the `whole` with the nodes of its subgraphs among its own, each loop as on its first trip. It guides
    guesses only. `facts` has the types of those too, in the dims of the first graph.
    """

    whole: Graph
    graph: Graph
    facts: Facts
    rewritten: Sequence[Node]

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.whole, self.facts.types)

    @cached_property
    def results(self) -> list[str]:
        """What the rewritten nodes give."""
        return [name for node in self.rewritten for name in node.outputs]

    @cached_property
    def changed(self) -> list[Point]:
        """The points of the rewritten nodes."""
        nodes = set(self.rewritten)
        return [point for point in self.flow.points if point.node in nodes]


def opened(whole: Graph, facts: Facts, rewritten: Sequence[Node], analyzer: Analyzer) -> Compared:
    nodes, changed = list(whole.nodes), dict.fromkeys(rewritten)
    types, constants = dict(facts.types), dict(whole.constants)
    for node in nodes:  # The list grows, so nested subgraphs are reached too.
        known = node.kind in CONTROL_FLOW and not facts.failure
        for body, given in zip(node.subgraphs, analyzer.infer(node, types).bodies if known else ()):
            types = {**analyzer.analyze(body, given).types, **types}
            constants |= constants_of(body)
            skipped = 2 if node.kind == "Loop" else 0  # The count of trips and the condition.
            carried = zip(filter(None, node.inputs[skipped:]), body.inputs[skipped:])
            nodes += [*(Node("Identity", (name,), (port.name,), node.opset) for name, port in carried), *body.nodes]
            changed |= dict.fromkeys(body.nodes if node in changed else ())
    graph = replace(whole, nodes=tuple(nodes), constants=constants)
    return Compared(whole, graph, replace(facts, types=types), list(changed))


def schedule(
    inputs: Inputs,
    before: Compared,
    after: Compared,
    hinted: Iterable[TrialPlan],
    prove: Callable[[], Proof],
    has_work: Callable[[], bool],
    *,
    nonfinite: bool,
) -> Iterator[TrialPlan]:
    """The `hinted` plans get their share of the budget. The proof is asked for only after the first trial.

    It takes work to find sizes and values, so no optional plan is made unless it `has_work` left. Behind a whole proof
    nothing is searched for: the ordinary trials guard the prover, and size 0 may lie outside the domain.
    """
    plan = inputs.sizes
    ordinary = plan.ordinary()
    if not ordinary:
        return
    first = ordinary[0]
    roomy = plan.roomy(first)
    for i, sizes in enumerate([*ordinary, *[first] * (3 - len(ordinary))]):
        is_needed = i == 0 or not prove().is_whole or (i == 1 and bool(before.graph.defaults))
        yield TrialPlan(sizes, needed=is_needed, override=i == 1)
    odd = distributions.NONFINITE if nonfinite else ()
    yield from (TrialPlan(roomy, style, needed=True) for style in odd)
    if signed_zeros.reads_bits(before.graph, before.facts.types):
        yield from (TrialPlan(roomy, style, needed=True) for style in distributions.SIGNED_ZEROS)
    searches = not prove().is_whole
    yield from _changed_rows(inputs, before, after, roomy) if searches else ()
    yield from (TrialPlan(roomy, style, needed=True) for style in _for_float_safety(after, searches=searches))
    if searches:
        parting = [sizes for _, sizes in parting_sizes(inputs, before, after)] + _one_sided_turns(inputs, before, after)
        yield from (TrialPlan(sizes, needed=prove().level < Level.MEANING) for sizes in distinct(parting))
        yield from _while(has_work, _varied(inputs, before, after, roomy, hinted))
    empty = plan.empty()
    is_stated = any(low <= 0 for low, _ in inputs.domain.dims.values())
    yield from (TrialPlan(sizes, needed=True) for sizes in islice(empty, None if is_stated else _NEEDED_EMPTY))
    yield from _while(has_work, map(TrialPlan, empty))
    if searches and has_work():
        yield from map(TrialPlan, distinct([plan.solve(dict.fromkeys(first, 0), usual=False)]))
        # An input of few elements has had few draws so far.
        again = (*distributions.ALL, *odd * 2, distributions.MIXED, distributions.MIXED) * _ROUNDS
        yield from _while(has_work, map(TrialPlan, cycle([roomy, *ordinary]), again))


def _for_float_safety(after: Compared, *, searches: bool) -> list[Style]:
    """Most losses of it show on these. They are needed, since a costly pair's budget would end before their turn."""
    styles = [distributions.THOUSANDS, distributions.SMALL] if searches else []
    types = (after.facts.types[name] for node in after.rewritten for name in node.outputs if name)
    if searches and any(tensor_type(type_).dtype == dtypes.FLOAT16 for type_ in types):
        styles += distributions.TENS, distributions.HUNDREDS  # In the thousands, `before` may overflow too.
    if any(roles(node, after.facts.types) for node in after.rewritten):  # These overflow far inside the margin.
        styles += distributions.THOUSANDS, distributions.LARGE_SUMS
    return list(dict.fromkeys(styles))


def _varied(
    inputs: Inputs, before: Compared, after: Compared, roomy: Sizes, hinted: Iterable[TrialPlan]
) -> Iterator[TrialPlan]:
    """Optional trials, of all styles and of many sizes."""
    plan = inputs.sizes
    suggested = hints(constants_in([*before.rewritten, *after.rewritten], before.graph, after.graph))
    large = (plan.solve({**plan.primes(), s.name: size}, [s.name]) for size in _LARGE for s in plan.leading)
    yield from _in_turns(
        (TrialPlan(roomy, style, override=i % 4 > 0) for i, style in enumerate(distributions.ALL, 1)),
        (TrialPlan(sizes) for sizes in plan.edges()),
        (TrialPlan(sizes) for sizes in plan.around(suggested)),
        (
            TrialPlan(sizes, style)
            for sizes in large
            if sizes
            for style in (distributions.NORMAL, distributions.LARGE_SUMS)
        ),
        hinted,
        _all_rows(inputs, before, after),
        [TrialPlan(roomy, distributions.ENDS) for _ in range(_ROUNDS) if any(_integer_inputs(before))],
    )


def _while(has_work: Callable[[], bool], plans: Iterator[TrialPlan]) -> Iterator[TrialPlan]:
    while has_work() and (plan := next(plans, None)):
        yield plan


def _in_turns(*sources: Iterable[TrialPlan]) -> Iterator[TrialPlan]:
    """So that each kind gets its share of a budget that ends early."""
    return filter(None, chain.from_iterable(zip_longest(*sources)))


def _integer_inputs(side: Compared) -> Iterator[tuple[str, tuple[Dim, ...]]]:
    for port in side.graph.inputs:
        type_ = tensor_type(side.facts.types[port.name])
        if type_.dtype is not None and dtypes.is_integer(type_.dtype):
            yield port.name, type_.shape or ()


def _all_rows(inputs: Inputs, before: Compared, after: Compared) -> Iterator[TrialPlan]:
    """Every index of a rewritten look-up at once, for a table that has no twin or an index that is computed."""
    lookups = (point.tensor for point in (*before.changed, *after.changed) if isinstance(point.prim, prim.Gather))
    counts = {x.args[0].shape[axis] for x in lookups for axis in looked_up_axes(x)}
    ones = dict.fromkeys(inputs.sizes.primes(), 1)
    for rows in sorted(count for count in counts if isinstance(count, int) and _FEW_ROWS < count <= SPARE_ELEMENTS):
        for name, shape in _integer_inputs(before):
            grown = (inputs.sizes.solve({**ones, s.name: rows}, [s.name]) for s in dims.symbols(*shape))
            fitting = inputs.indices[name].high if name in inputs.indices else rows
            chosen = {name: np.arange(min(rows, fitting + 1) if isinstance(fitting, int) else rows)}
            for sizes in distinct(grown)[:1]:
                yield TrialPlan(sizes, distributions.TAME[0], chosen=chosen)
                yield TrialPlan(sizes, distributions.THOUSANDS, chosen=chosen)  # One huge row may overflow.


def _changed_rows(inputs: Inputs, before: Compared, after: Compared, sizes: Sizes) -> Iterator[TrialPlan]:
    """An input that indexes a changed table is given the rows. A table of positions needs a dim that reaches them."""
    for table in changed_tables(before.changed, after.changed):
        ends = {name: bounds.high for name, bounds in inputs.indices.items()}
        fitting = {name: high for name, high in ends.items() if isinstance(high, int) and high < table.size}
        # An index that is shifted on its way has that much less room.
        exact = {name: high for name, high in fitting.items() if high == max(fitting.values())}
        for name, high in exact.items():
            room = dims.substitute(dims.product(tensor_type(before.facts.types[name]).shape or ()), sizes)
            rows = np.maximum(table.rows - (table.size - 1 - high), 0)
            for start in range(0, _MAX_POSITIONS * room, room) if isinstance(room, int) and room else ():
                if start < len(rows):
                    yield TrialPlan(
                        sizes, distributions.TAME[0], needed=True, chosen={name: rows[start : start + room]}
                    )
        if table.size - 1 not in exact.values():
            reaching = sizes_reaching(inputs.sizes, int(table.rows[0]))
            yield from (TrialPlan(reached, distributions.TAME[0], needed=True) for reached in reaching)


def sizes_reaching(plan: SizePlan, position: int) -> list[Sizes]:
    """Each dim in turn long enough to have that position, with the others as small as they go."""
    ones = dict.fromkeys(plan.primes(), 1)
    return distinct(plan.solve({**ones, s.name: position + 1}, [s.name]) for s in plan.leading)


def parting_sizes(inputs: Inputs, before: Compared, after: Compared) -> Iterator[tuple[str, Sizes]]:
    """Sizes at which analysis says that `after` fails or gives another shape, each with what it says."""
    granted = {need.holds for need in before.facts.requirements}
    unmet = (1 - need.holds for need in after.facts.requirements if need.holds not in granted)
    yield from (("the second model seems to fail", sizes) for sizes in inputs.sizes.meeting(unmet))
    for old, new in zip(before.graph.outputs, after.graph.outputs):
        was, now = tensor_type(before.facts.types[old.name]), tensor_type(after.facts.types[new.name])
        unequal = (1 - dims.is_zero(a - b) for a, b in zip(dims_of(was), dims_of(now)))
        changing = [*inputs.sizes.meeting(unequal)]
        unequal = (1 - dims.is_zero(a - b) for a, b in zip(was.shape or (), now.shape or ()))
        changing += inputs.sizes.meeting(unequal, far=True)
        yield from ((f"output {old.name!r} seems to change", sizes) for sizes in changing)


def _one_sided_turns(inputs: Inputs, before: Compared, after: Compared) -> list[Sizes]:
    """Sizes at which only one side's dims change course. Unlike thresholds, these may move several dims."""
    own, theirs = (
        dict.fromkeys(calls(d for t in side.facts.types.values() for d in dims_of(t))) for side in (before, after)
    )
    lonely = [*(call for call in own if call not in theirs), *(call for call in theirs if call not in own)]
    return inputs.sizes.meeting(condition for call in lonely for condition in either_side(call))
