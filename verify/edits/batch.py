"""The check of a freed batch: at its old size the model is equivalent, and at any other each row is the original's."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.domain import InputAxis, with_sizes
from graphcert.graph.errors import InputError, UnsupportedError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import tensor_type
from graphcert.graph.window import PARTS, Evidence, Finding
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify import pairing
from graphcert.verify.edits.independence import Obstacle, independence
from graphcert.verify.edits.row_by_row import Layout, row_by_row
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.inputs.distributions import BRIEF, MIXED, NORMAL, TAME
from graphcert.verify.inputs.generate import Inputs, special_numbers
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.judge.guard import acquits
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import Void, judge
from graphcert.verify.models.comparison import MIN_TRIALS, compare
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.search.hinted import Hinted

_SIZES = (3, 2, 1, 5)
_MOST_ROWS = 300
_STYLES = (NORMAL, MIXED, NORMAL, *BRIEF, MIXED, MIXED, TAME[0])


class NotFreed(InputError):
    """The graph with a free batch `is_wrong`, or else cannot be checked."""

    def __init__(self, name: str, problem: str, node: Node | None = None, *, is_wrong: bool = True) -> None:
        where = f"{node.kind} {node.label!r}: " if node else ""
        super().__init__(f"cannot free {name!r}: {where}{problem}")
        self.is_wrong = is_wrong


@dataclass(frozen=True)
class FreedBatch:
    """The evidence `at_old_size`, and that for the `rows` at all others."""

    at_old_size: Evidence
    rows: Evidence
    warnings: tuple[str, ...]


def check_freed(
    original: Graph, freed: Graph, axes: Collection[InputAxis], name: str, options: SearchOptions
) -> FreedBatch:
    """`freed` has the dim `name` at these `axes`, which have one fixed size in `original`. The options are for that.

    Raises `NotFreed`, with a node if one is to blame, unless both claims are proved or tested.
    """
    try:
        return _Check(original, freed, axes, name, options).run()
    except UnsupportedError as error:
        raise NotFreed(name, f"the result cannot be checked, since {error}", is_wrong=False) from None


class _Check:
    def __init__(
        self, original: Graph, freed: Graph, axes: Collection[InputAxis], name: str, options: SearchOptions
    ) -> None:
        self._original = pairing.plain(original)
        bounds = {**options.domain.sizes_in(original), name: (1, dims.MAX_DIM)}
        self._freed = with_sizes(pairing.plain(freed), bounds)
        self._axes = axes
        self._name = name
        self._options = options
        self._analyzer = Analyzer()
        shapes = {port.name: tensor_type(port.type).shape or () for port in original.inputs}
        (self._old_size,) = {dims.bounds(shapes[input_][axis])[0] for input_, axis in axes}

    def run(self) -> FreedBatch:
        self._options.progress("following the rows")
        proof = independence(self._freed, self._axes, dims.symbol(self._name, 1))
        if isinstance(proof, Obstacle) and proof.mixes:
            raise NotFreed(self._name, "it mixes the rows of the batch", proof.node)
        old = compare(self._original, with_sizes(self._freed, {self._name: (self._old_size,) * 2}), self._options)
        if old.verdict != "equivalent":
            problem = old.finding.message if old.finding else f"it cannot be checked, since {old.evidence.how}"
            node, is_wrong = old.blame.node if old.blame else None, old.verdict == "different"
            raise NotFreed(self._name, f"the rows are not all treated alike: {problem}", node, is_wrong=is_wrong)
        inners = {} if isinstance(proof, Obstacle) else proof
        passed = self._tried(inners, proof if isinstance(proof, Obstacle) else None)
        how = "each row is what the original gives for it alone"
        rows = Evidence(
            "proved", f"{how}, since no primitive combines two", len(passed), tuple(distinct(passed)), None, PARTS
        )
        if isinstance(proof, Obstacle):
            where = f"; the proof stops at {proof.node.kind} {proof.node.label!r}" if proof.node else ""
            rows = replace(rows, kind="tested", how=how + where, proved=())
        at_old_size = replace(old.evidence, how=f"at {self._name}={self._old_size}: {old.evidence.how}")
        return FreedBatch(at_old_size, rows, (*old.warnings, *self._folded_outputs(inners, passed[0])))

    def _tried(self, inners: Mapping[str, Dim], obstacle: Obstacle | None) -> list[Sizes]:
        """The sizes of the trials that found nothing. Behind a proof one is enough, and the guard may acquit it."""
        evaluator, terms = Evaluator(), JudgeOptions(analyzer=self._analyzer)
        passed, reason = [], "it runs at no other size"
        suspect = obstacle.node if obstacle else None
        for trial in chain(self._trials(), self._hinted_trials()):
            size = trial.sizes[self._name]
            self._options.progress(f"comparing rows at {self._name}={size}")
            rows = row_by_row(self._original, self._axes, self._old_size, size, self._layouts(inners, trial.sizes))
            is_acquitted = obstacle is None and acquits(evaluator.outputs, rows, self._freed, trial)
            outcome = None if is_acquitted else judge(evaluator, rows, self._freed, trial, terms)
            if isinstance(outcome, Finding):
                problem = f"a row is not what the original gives for it alone: {outcome.message}"
                raise NotFreed(self._name, problem, suspect)
            if isinstance(outcome, Void):
                reason = outcome.reason
                continue
            passed.append(trial.sizes)
            if obstacle is None:
                return passed
        if sum(sizes[self._name] > 1 for sizes in passed) < MIN_TRIALS:
            raise NotFreed(self._name, f"the rows cannot be checked, since {reason}", suspect, is_wrong=False)
        return passed

    @cached_property
    def _inputs(self) -> Inputs:
        specials = special_numbers(self._original.nodes, self._original.constants.values())
        return Inputs(self._freed, self._analyzer, self._options.domain, self._options.seed, specials)

    def _hinted_trials(self) -> Iterator[Trial]:
        """At the sizes of the batch at which the freed graph may change its ways. Each costs a copy for every row.

        Raises `NotFreed` for a size at which shape analysis shows it to fail, since no trial is made there.
        """
        freed, plan = self._freed, self._inputs.sizes
        for least in plan.ordinary()[:1]:
            for size in (*range(1, _MOST_ROWS), *(1 << power for power in range(9, 21))):
                if not plan.allows({**least, self._name: size}):
                    raise NotFreed(self._name, f"it does not run at {self._name}={size}")
        for owed in Hinted(self._inputs, [flow_of(freed, self._analyzer)], [freed], set(freed.all_nodes())).solved():
            if owed.points and owed.plan and (size := owed.plan.sizes[self._name]) > 1:
                if size > _MOST_ROWS:
                    raise NotFreed(self._name, f"{owed.what} is too large to try", is_wrong=False)
                yield owed.plan.trial(self._inputs, NORMAL)

    def _trials(self) -> Iterator[Trial]:
        inputs = self._inputs
        for turn, style in enumerate(_STYLES):
            size = _SIZES[turn % len(_SIZES)]
            if sizes := inputs.sizes.solve(
                {**inputs.sizes.primes(turn % 2, strided=True), self._name: size}, [self._name]
            ):
                yield inputs.trial(sizes, style, override=False)
        # A sample's rows in another order and number, where generated inputs may not run.
        for sample in self._options.samples:
            for size in _SIZES:
                picked = [row % self._old_size for row in range(size, 0, -1)]
                rows = {input_: sample.inputs[input_].take(picked, axis) for input_, axis in self._axes}
                yield replace(sample, inputs={**sample.inputs, **rows}, sizes={**sample.sizes, self._name: size})

    def _layouts(self, inners: Mapping[str, Dim], sizes: Sizes) -> dict[str, Layout]:
        """Where no proof says otherwise, the rows of an output must follow one another."""
        types, layouts = self._analyzer.analyze(self._freed).types, {}
        one = {**sizes, self._name: 1}
        for port in self._freed.outputs:
            name = port.name
            # Where analysis loses sight of the batch, as in a Loop, the trials test the declared shape.
            for axis, dim in (pair for t in (port.type, types[name]) for pair in enumerate(tensor_type(t).shape or ())):
                if self._name in (symbol.name for symbol in dims.symbols(dim)):
                    numbers = dims.static(dims.substitute(size, one) for size in (dim, inners.get(name, dim)))
                    if numbers is None or 0 in numbers:
                        raise UnsupportedError(f"the shape of the output {name!r} depends on data")
                    layouts[name] = Layout(axis, numbers[0] // numbers[1], numbers[1])
        return layouts

    def _folded_outputs(self, inners: Mapping[str, Dim], sizes: Sizes) -> Iterator[str]:
        for name, layout in self._layouts(inners, sizes).items():
            if layout.outer * layout.inner > 1:
                order = "follow one another" if layout.outer == 1 else "are interleaved"
                rows = f"its rows {order} along axis {layout.axis}"
                yield f"the output {name!r} has no axis for {self._name!r} alone: {rows}"
