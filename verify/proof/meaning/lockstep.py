"""Proving the meaning of one whole model against another, by tracing the second in step with the first.

`before` is traced whole. Then each node of `after` is traced, and shown to run. One run of both suggests which tensor
of `before` its result may equal. If that is proved the result *is* that tensor from then on, so a node that both models
apply to it is one step, and needs no proof. A result that finds no partner stays as it is, and becomes part of the
terms of later values. So a fused op is compared with all the nodes that it stands for, at their first common value.

A merged value may differ in its rounding and in folded constants. It is *blurred*, as is all that follows from it, and
a blurred float must reach no step. The proof stops there, at a node that may fail, or once too many pairs have failed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice

from graphcert.graph import claims, dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import Domain
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.window import WIDE_MARGIN
from graphcert.ops import prim
from graphcert.ops.analysis import as_type
from graphcert.ops.insides import insides
from graphcert.ops.tensor import Tensor, between
from graphcert.verify.proof import integers
from graphcert.verify.proof.alignment import CANDIDATES, Runs
from graphcert.verify.proof.attempt import Attempt, Level, is_possible, paired
from graphcert.verify.proof.audit import audit
from graphcert.verify.proof.folds import WrongFold
from graphcert.verify.proof.hints import Hints
from graphcert.verify.proof.integers import ONE
from graphcert.verify.proof.links import Link, Links
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.meaning.cut_elements import CutElements, Note
from graphcert.verify.proof.meaning.frontier import History
from graphcert.verify.proof.meaning.proportion import ProportionMatcher
from graphcert.verify.proof.prover import Obstacle, Proof, Prover
from graphcert.verify.proof.terms import TooHard
from graphcert.verify.proof.trace import Fails, Guard, Sealed, SideValue, TracedNode, TracedSide, members

_MAX_CASES = 3
"""One If may be followed both ways, as a merged decoder's must. Each case is a proof of the whole model."""

_MAX_FAILED = 12
"""So many pairs in a row may fail, since a run can suggest values that are only near each other."""

_NOTES = {
    Note.HIDDEN_KEYS: "a key that a mask hides has the weight 0, as it has in every float type",
    Note.ABSORBED: "a mask of about the lowest float absorbs the score that it is added to, as it does in float32",
    Note.MARGIN: f"float inputs are within ±{WIDE_MARGIN:.0e}",
}
_FROM_THE_FRONT = "no index counts from the end of its table"


def prove_meaning(before: Graph, after: Graph, prover: Prover, runs: Runs, domain: Domain, links: Links) -> Proof:
    """Whether `after` runs wherever `before` does, and gives the same reals. They have the same inputs."""
    try:
        with claims.recording() as made:
            lockstep = _Lockstep(before, after, prover, runs, domain, links)
            level = lockstep.level()
    except ModelError:  # A run says what is wrong with such a model.
        return Proof(Level.NOTHING)
    except WrongFold as refuted:
        return Proof(Level.NOTHING, error=str(refuted))
    if level is Level.VACUOUS or (level and not audit(made)):
        return Proof(Level.NOTHING)
    obstacle = None if level >= Level.MEANING else lockstep.obstacle
    return Proof(level, assumed=lockstep.assumed, obstacle=obstacle, bounds_guards=True)


class _Lockstep(Attempt):
    """`obstacle` is the first thing that could not be proved since the last pair that could."""

    def __init__(self, before: Graph, after: Graph, prover: Prover, runs: Runs, domain: Domain, links: Links) -> None:
        self._history = History()
        self._cut_elements = CutElements(self._history.is_activation)
        super().__init__(before, after, (), prover.analyzer, prover.propose, self._cut_elements, _MAX_CASES)
        self.obstacle: Obstacle | None = None
        self._both_runs = runs
        self._domain = domain
        self._links = links
        self._old_values: dict[str, Tensor] = {}
        self._old_steps: Mapping[TracedNode, None] = {}
        self._guards: list[Guard] = []
        self._indices: list[Tensor] = []
        self._matched: set[Tensor] = set()
        self._blurred: set[str] = set()
        self._failed = 0
        self._counts_from_front = False
        self._notes: set[Note] = set()

    @property
    def assumed(self) -> tuple[str, ...]:
        notes = [words for note, words in _NOTES.items() if note in self._notes]
        return (*notes, *[_FROM_THE_FRONT] * self._counts_from_front)

    def _compared(self, taken: Mapping[Dim, bool]) -> Level:
        trace = partial(self._tracer.side, inputs=self._inputs, taken=taken, closed=self._is_shared)
        try:
            old = trace(self._before, seen=self._record)
        except Fails:
            return Level.VACUOUS
        facts = self._start(old, taken)
        possible = is_possible(facts, [self._elements.dim(dim) for dim in self._stated])
        if not possible:
            return Level.NOTHING if possible is None else Level.VACUOUS
        try:
            new = trace(self._after, twin=partial(self._twin, old, lambda: facts), seen=self._merged)
        except Fails:
            return Level.NOTHING
        level = Level.MEANING
        for old_port, new_port, x, y in zip(self._before.outputs, self._after.outputs, old.outputs, new.outputs):
            pairs = paired([x], [y])
            self._reasoner = Reasoner(self._elements)
            if pairs is None or not all(self._same_type(*pair, facts) for pair in pairs):
                raise self._stopped(Obstacle("pair", new_port.name, old_port.name))
            if level is Level.MEANING and not all(self._likeness(*pair) for pair in pairs):
                self.obstacle = self.obstacle or Obstacle("pair", new_port.name, old_port.name)
                level = Level.INTERFACE
        self._notes |= self._cut_elements.notes if level is Level.MEANING else set()
        return level

    def _record(self, node: Node, step: TracedNode) -> Sequence[SideValue]:
        """Note a step of `before`."""
        self._history.record(step)
        self._old_values.update((name, x) for name, x in zip(node.outputs, step.results) if isinstance(x, Tensor))
        return step.results

    def _start(self, old: TracedSide, taken: Mapping[Dim, bool]) -> Premises:
        """Tell the terms all that holds of the inputs wherever `before` runs in this case, and give the facts."""
        elements = self._cut_elements
        inputs = {name: x for name, x in self._inputs.items() if isinstance(x, Tensor)}
        elements.restart({x: self._ends(name, x) for name, x in inputs.items() if x.dtype.kind not in "OSUc"})
        elements.masks = {inputs[name]: kind for name, kind in self._domain.masks.items() if name in inputs}
        self._old_steps, self._blurred = old.steps, set()
        self._matched = {x for step in old.steps for x in members(step.results)}
        self._guards = [guard for step in old.steps for guard in step.guards]
        self._indices = [x for guard in self._guards for x in self._limit_indices(guard)]
        elements.facts = (*self._facts(old, taken), *(fact for guard in self._guards for fact in self._at_ends(guard)))
        return elements.facts

    def _ends(self, name: str, x: Tensor) -> tuple[float, float]:
        greatest = dtypes.float_format(x.dtype)[2] if dtypes.is_float(x.dtype) else math.inf
        least, most = (-greatest, greatest) if dtypes.is_float(x.dtype) else dtypes.integer_range(x.dtype)
        # A default need not lie in the range.
        ranges = {} if name in self._before.defaults else self._domain.ranges
        low, high = (0, 1) if name in self._domain.masks else ranges.get(name, (least, most))
        return max(low, least), min(high, most)

    def _limit_indices(self, guard: Guard) -> Iterator[Tensor]:
        """If every element of an input is an index into a table, it lies within that table. Gives that input."""
        x, limits = guard.tensor, self._cut_elements.limits
        while isinstance(x.prim, prim.Rounding | prim.Reshape | prim.Transpose):
            x = x.args[0]
        if x in limits and isinstance(guard.size, int):
            limits[x] = max(limits[x][0], -guard.size), min(limits[x][1], guard.size - 1)
            yield x

    def _at_ends(self, guard: Guard) -> Premises:
        """What a guard on counted positions says of the sizes, as that a mask is as long as the keys."""
        shape = tuple(map(self._elements.dim, guard.shape))
        if all(size.low > 0 or dims.bounds(dim)[0] > 0 for size, dim in zip(shape, guard.shape)):
            with suppress(TooHard):
                self._cut_elements.cut_at(self._history.frontier([guard.tensor], [guard.tensor]))
                demand = self._demand(guard, tuple(integers.subtract(size, ONE) for size in shape))
                return (demand,) if integers.is_of_sizes(demand) and demand.low <= 0 else ()
        return ()

    def _merged(self, node: Node, step: TracedNode) -> Sequence[SideValue]:
        """The results of a node of `after`, each as the tensor of `before` that it is proved to equal, if any."""
        self._history.record(step)
        if step not in self._old_steps and not self._is_sure_to_run(step):
            raise self._stopped(Obstacle("run", node.label))
        if not self._blurred.isdisjoint(node.reads):
            if self._has_step(node, step):
                raise self._stopped(Obstacle("step", node.label))
            self._blurred.update(name for name, x in zip(node.outputs, step.results) if _has_floats(x))
        return [self._partner(name, x, step) if name else x for name, x in zip(node.outputs, step.results)]

    def _is_sure_to_run(self, step: TracedNode) -> bool:
        """Fused ops take no negative index. If that is all that stands in the way, it is assumed and said."""
        if not step.requirements and not step.guards:
            return True
        elements = self._cut_elements

        def runs() -> bool:
            guarded = [guard.tensor for guard in (*self._guards, *step.guards)] if step.guards else []
            elements.cut_at(self._history.frontier(guarded, guarded))
            self._reasoner = Reasoner(elements)
            return self._runs(step, self._guards, elements.facts)

        if runs():
            return True
        negative = [x for x in self._indices if elements.limits[x][0] < 0 <= elements.limits[x][1]]
        elements.limits.update({x: (0, elements.limits[x][1]) for x in negative})
        self._counts_from_front |= bool(negative)
        return bool(negative) and runs()

    def _has_step(self, node: Node, step: TracedNode) -> bool:
        """Whether a last bit of a blurred operand may decide something. Of boxes, only a recurrence is smooth."""
        operands = dict(zip(node.reads, step.operands))
        if step.box:
            types = {name: x.type if isinstance(x, Sealed) else as_type(x) for name, x in operands.items()}
            results = () if node.subgraphs else insides(node, types).results
            return not results or any(x.prim != prim.Opaque("recurs") for x in results)
        blurred = set(members([x for name, x in operands.items() if name in self._blurred]))
        if any(x.known is not None for x in blurred):  # The trace may have read its numbers.
            return True
        for x in between(members(step.operands), members(step.results)):
            if blurred.isdisjoint(x.args) or self._tests_a_finite_value(x):
                continue
            if not dtypes.is_float(x.dtype) or x.traits.jumps:
                return True
            blurred.add(x)
        return False

    def _tests_a_finite_value(self, x: Tensor) -> bool:
        """Whether it asks if a value is NaN, and that is ruled out."""
        return x.function == "eq" and x.args[0] is x.args[1] and self._cut_elements.is_finite(x.args[0])

    def _partner(self, name: str, y: SideValue, step: TracedNode) -> SideValue:
        if not isinstance(y, Tensor) or y in self._matched or not self._history.is_activation(y):
            return y
        activations = filter(self._history.is_activation, members(step.operands))
        if self._history.is_view(y) and self._matched.issuperset(activations):
            self._matched.add(y)  # It adds nothing that a later pair could not see through.
            return y
        partners = self._links.partners("step", name, partial(self._guessed, name))
        for old in islice((old for old in partners if self._old_values.get(old) in self._matched), CANDIDATES):
            if likeness := self._likeness(self._old_values[old], y, is_blurred=name in self._blurred):
                self._blurred.update([name] if likeness < Level.UNSIGNED else [])
                self._failed, self.obstacle = 0, None
                self._links.add(Link("step", old, name))
                return self._old_values[old]
            self._failed += 1
            self.obstacle = self.obstacle or Obstacle("pair", name, old)
            if self._failed > _MAX_FAILED:
                raise TooHard
        return y

    def _guessed(self, name: str) -> list[str]:
        """A run shows no value inside a branch. There the same name is the only hint, and most tools keep those."""
        is_shown = self._hints is not None and name in self._after.producers
        return self._hints.like(name) if self._hints and is_shown else [name]

    @cached_property
    def _hints(self) -> Hints | None:
        runs = self._both_runs()
        return None if runs is None else Hints(*runs, list(self._before.producers))

    def _likeness(self, x: Tensor, y: Tensor, *, is_blurred: bool = True) -> Level:
        """`UNSIGNED` for the same operations, `MEANING` for the same reals, and otherwise `NOTHING`."""
        facts = self._cut_elements.facts
        self._reasoner = Reasoner(self._elements)
        with suppress(TooHard):
            if self._same_type(x, y, facts):
                if 0 in x.shape:
                    return Level.UNSIGNED
                for cuts in self._frontiers(x, y):
                    self._cut_elements.cut_at(cuts)
                    a, b, inside = self._terms(x, y, facts)
                    if not is_blurred and self._reasoner.exact.same(a, b, inside):
                        return Level.UNSIGNED
                    if ProportionMatcher(Reasoner(self._elements), x.dtype).same(a, b, inside):
                        return Level.MEANING
        return Level.NOTHING

    def _frontiers(self, x: Tensor, y: Tensor) -> Iterator[set[Tensor]]:
        """The nearest, and then one behind its products. Of a packed product, only some parts may have been merged."""
        nearest = self._history.frontier([x], [y])
        yield nearest
        if products := set(filter(self._history.is_sum, nearest)):
            yield self._history.frontier([x], [y], products)

    def _stopped(self, obstacle: Obstacle) -> TooHard:
        self.obstacle = self.obstacle or obstacle
        return TooHard()


def _has_floats(value: SideValue) -> bool:
    return isinstance(value, Sealed) or any(dtypes.is_float(x.dtype) for x in members([value]))
