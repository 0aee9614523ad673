"""Proving that one side of a window may replace the other.

A `Prover` wraps the attempts of `attempt.py`. It proves windows of one form once, takes size 0 as a case of its own,
has range analysis rule out overflow where constants moved, and audits each fact about dims that was used.

The result is always a `Proof`, whose level says how far it got. To give up is `Level.NOTHING`, and the window may still
be tested. Only a proof with an `error` says that the rewrite must not be made.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from graphcert.graph import claims, dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import input_symbols
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Port
from graphcert.graph.types import MAX_TRACKED, specialized, tensor_type
from graphcert.graph.window import FP16_MARGIN, PARTS, WIDE_MARGIN, Part
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof.attempt import Attempt, Level, Suspect
from graphcert.verify.proof.audit import audit
from graphcert.verify.proof.folds import Proposer, WrongFold
from graphcert.verify.proof.forms import window_form
from graphcert.verify.ranges.analysis import prove_ranges

SLIP = "a fact about dims that it relies on is false"
CONTRADICTION = "its assumptions contradict each other"

_HOW = {
    Level.IDENTICAL: "the same operations on the same elements",
    Level.UNSIGNED: "the same operations on the same elements, but for the sign of a zero",
    Level.ENUMERATED: "equal over the reals, and safe on every 16-bit value",
    Level.RESCALED: f"only constant factors move, and nothing overflows on operands up to {WIDE_MARGIN:.0e}",
}


@dataclass(frozen=True)
class Obstacle:
    """Where a proof about two models stopped short.

    A `pair` of values, `new` in `after` and `old` in `before`, was not shown to be equal. Or the node `new` was not
    shown to `run`, or is a `step` whose operands may differ by a rounding.
    """

    kind: Literal["pair", "run", "step"]
    new: str
    old: str | None = None

    def __str__(self) -> str:
        match self.kind:
            case "pair":
                return f"{self.new!r} was not proved equal to {self.old!r}"
            case "run":
                return f"{self.new!r} was not proved to run"
            case "step":
                return f"a last bit may decide the result of {self.new!r}"


@dataclass(frozen=True)
class Proof:
    """How much is proved of a window.

    With `from_one`, it holds only where no dim is 0. An `error` says why nothing can be claimed of the window at all.
    `suspects` are inputs worth running, at which the proof failed. A proof about two models says in words what it
    has `assumed`, and where it met an `obstacle`. With `bounds_guards` it drops a test for NaN or infinity only where
    range analysis shows the value to be finite. With a `margin` it holds for operands up to that size.
    If it `loses_nan`, a row of scores that are all -inf may give a number where it gave NaN.
    """

    level: Level
    from_one: bool = False
    error: str | None = None
    suspects: tuple[Suspect, ...] = ()
    assumed: tuple[str, ...] = ()
    obstacle: Obstacle | None = None
    bounds_guards: bool = False
    margin: float | None = None
    loses_nan: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        return PARTS[: self.level]

    @property
    def is_whole(self) -> bool:
        """Whether all three parts of equivalence are proved."""
        return self.parts == PARTS

    @property
    def how(self) -> str:
        return _HOW[self.level]

    @property
    def partly(self) -> str:
        """What to say of a proof that is not whole."""
        proved = "the interface and the meaning are" if self.level >= Level.MEANING else "the interface is"
        conditions = ["dims of 1 or more"] * self.from_one
        conditions += [f"operands up to {self.margin:.0e}"] if self.margin else []
        conditions += ["results that were not NaN"] * self.loses_nan
        return f"{proved} proved for {' and '.join(conditions)}" if conditions else f"{proved} proved"


class Prover:
    """Windows of one form are proved once. `wasted` is the work that went into attempts that proved no meaning."""

    def __init__(self, analyzer: Analyzer, propose: Proposer) -> None:
        self.analyzer = agreed(analyzer)
        self.propose = propose
        self.wasted = 0
        self._known: dict[Hashable, Proof] = {}

    def prove(self, before: Graph, after: Graph, assumed: Sequence[Dim] = ()) -> Proof:
        """How far `after` is proved to replace `before`.

        The graphs have the same inputs. `assumed` are conditions on their dims, which are not 0.
        """
        general = _for_any_weights(before, after)
        if general is not None and (proof := self._cached(*general, assumed)).level >= Level.UNSIGNED:
            return proof
        return self._cached(before, after, assumed)

    def _cached(self, before: Graph, after: Graph, assumed: Sequence[Dim]) -> Proof:
        key = window_form(before, after, assumed)
        if key in self._known:
            return replace(self._known[key], suspects=())  # They are in the names of the first window.
        with claims.recording() as made:
            try:
                proof = self._prove(before, after, assumed)
            except WrongFold as refuted:
                return self._known.setdefault(key, Proof(Level.NOTHING, error=str(refuted)))
        sound = audit(made) if proof.level or proof.error else True
        if not sound:  # None means that Z3 cannot tell, which leaves the window to the tests.
            proof = Proof(Level.NOTHING, error=SLIP if sound is False else None)
        self._known[key] = proof
        return proof

    def _prove(self, before: Graph, after: Graph, assumed: Sequence[Dim]) -> Proof:
        return self._by(Attempt, before, after, assumed)

    def _by(self, kind: Callable[..., Attempt], before: Graph, after: Graph, assumed: Sequence[Dim]) -> Proof:
        """Try all sizes at once. If that falls short, try dims of 1 or more, and then each dim at 0.

        Where no dim is 0, the formulas for shapes are much simpler.
        """

        def tried(sizes: Mapping[str, Dim]) -> tuple[Level, Attempt]:
            inputs = tuple(replace(port, type=specialized(port.type, sizes)) for port in before.inputs)
            conditions = [dims.substitute(condition, sizes) for condition in assumed]
            attempt = kind(replace(before, inputs=inputs), after, conditions, self.analyzer, self.propose)
            reached = attempt.level()
            if reached < Level.MEANING:
                self.wasted += attempt.work
            return reached, attempt

        level, first = tried({})
        from_one = False
        if level is Level.VACUOUS:
            return Proof(Level.NOTHING, error=CONTRADICTION)
        filled = {s.name: dims.symbol(s.name, 1, s.high) for s in input_symbols(before) if s.low == 0 and s.high > 1}
        if level < Level.RESCALED and filled:
            when_filled, _ = tried(filled)
            if level < when_filled < Level.VACUOUS:
                level = when_filled
                from_one = any(tried(sizes)[0] < when_filled for sizes in _empty_cases(filled))
        if level is Level.RESCALED and not stays_finite(replace(after, inputs=before.inputs), self.analyzer):
            level = Level.MEANING
        suspects = tuple(first.suspects()) if level < Level.MEANING or from_one else ()
        return Proof(level, from_one, suspects=suspects)


def _empty_cases(filled: Mapping[str, Dim]) -> Iterator[dict[str, Dim]]:
    """All sizes at which some dim is 0, split by which is the first. `filled` has each dim as 1 or more."""
    earlier: dict[str, Dim] = {}
    for name, size in filled.items():
        yield {**earlier, name: 0}
        earlier[name] = size


def stays_finite(
    graph: Graph,
    analyzer: Analyzer,
    names: Iterable[str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> bool:
    """Whether range analysis bounds these values, or all, while the inputs are within the margin of float safety."""
    given = dict(ranges or {})
    for port in graph.inputs:
        dtype = tensor_type(port.type).dtype
        if dtype is not None and dtypes.is_float(dtype):
            margin = FP16_MARGIN if dtype == dtypes.FLOAT16 else WIDE_MARGIN
            low, high = given.get(port.name, (-math.inf, math.inf))
            overlaps = low < margin and high > -margin
            given[port.name] = (max(low, -margin), min(high, margin)) if overlaps else (low, high)
    try:
        proofs = prove_ranges(graph, analyzer, given)
    except ModelError:
        return False
    made = (name for node in graph.all_nodes() for name in node.outputs if name)
    return all(proofs[name].bounds.is_finite for name in (made if names is None else names))


def _for_any_weights(before: Graph, after: Graph) -> tuple[Graph, Graph] | None:
    """The window with the large float weights of both sides as inputs, so that one proof serves every layer.

    None if the sides share no such weight.
    """
    kept = {
        name: weight
        for name, weight in before.constants.items()
        if weight.array.size > MAX_TRACKED and dtypes.is_float(weight.array.dtype)
        if name in after.constants and after.constants[name].digest == weight.digest
    }
    inputs = (*before.inputs, *(Port(name, weight.type) for name, weight in kept.items()))
    first, second = (
        replace(graph, inputs=inputs, constants={n: w for n, w in graph.constants.items() if n not in kept})
        for graph in (before, after)
    )
    return (first, second) if kept else None
