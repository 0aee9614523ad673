"""Testing one rewrite on its own, on generated inputs at the sizes that its edge allows."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.types import MAX_TRACKED, TensorType, dims_of, specialized
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.ops.analysis import Analyzer
from graphcert.verify import bits, structure, styles
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs import Inputs, special_numbers
from graphcert.verify.judge import FP16_MARGIN, Void, judge
from graphcert.verify.proof.attempt import Suspect
from graphcert.verify.ranges.analysis import prove_ranges
from graphcert.verify.sizes import Sizes, calls, distinct, either_side, hints
from graphcert.verify.structure import constants_in
from graphcert.verify.styles import Style

_STORE_BYTES = 64 << 20
_MAX_SCALES = 5  # A shorter list of floats may decide a shape, as Resize's scales do.
_MIN_TRIALS = 3
_MAX_HINTED = 12
_MAX_TURNS = 4
_ROOMY = 64
_HINTED_ELEMENTS = 1 << 18
_BUDGET = 1 << 23
"""Elements of input, over all of a window's trials, after which it gets only the least number."""


class _Try(NamedTuple):
    """One that is `needed` is run at any cost."""

    sizes: Sizes
    style: Style
    needed: bool
    chosen: Mapping[str, Array] | None = None


class Sampler:
    """Windows of one form, such as those of identical layers, are tested once.

    One that differs from a tested window only in the numbers of its weights is not tried at every size again.
    """

    def __init__(self, analyzer: Analyzer, seed: int) -> None:
        self._evaluator = Evaluator(_STORE_BYTES)
        self._analyzer = analyzer
        self._seed = seed
        self._layouts: set[Hashable] = set()
        self._known: dict[Hashable, Evidence | Finding] = {}

    def test(self, window: Window, suspects: Sequence[Suspect] = ()) -> Evidence | Finding:
        """Raises if an op cannot be run."""
        before, after = window.before, window.after
        magnitudes = tuple(window.magnitudes.get(port.name) for port in before.inputs)
        key = _form(before, after, _kept(before, after)), magnitudes
        if key not in self._known:
            self._known[key] = self._test(window, suspects)
        return self._known[key]

    def _test(self, window: Window, suspects: Sequence[Suspect]) -> Evidence | Finding:
        before, after, magnitudes = window.before, window.after, window.magnitudes
        layout = _form(before, after, lambda weight: weight.array.size > _MAX_SCALES)
        nodes = [*before.all_nodes(), *after.all_nodes()]
        constants = constants_in(nodes, before, after)
        specials = special_numbers(nodes, constants)
        inputs = Inputs(before, self._analyzer, Domain(ranges=magnitudes), self._seed, specials, either_sign=True)
        passed: list[Sizes] = []
        spent, reason = 0, "no sizes meet its requirements"
        tested = layout in self._layouts
        planned = _for_values(inputs) if tested else _schedule(inputs, before, hints(nodes, constants), passed)
        for sizes, style, needed, chosen in chain(planned, _suspected(inputs, suspects)):
            if spent > _BUDGET and not needed and len(passed) >= _MIN_TRIALS:
                continue
            for attempt in (style, *(styles.TAME if needed else ())):
                outcome = judge(self._evaluator, before, after, inputs.trial(sizes, attempt, chosen=chosen))
                spent += inputs.largest(sizes)
                if isinstance(outcome, Finding):
                    return outcome
                if not isinstance(outcome, Void):
                    passed.append(sizes)
                    break
                reason = outcome.reason
                if outcome.refusal:
                    return Evidence("unchecked", reason)
        if sum(0 not in sizes.values() for sizes in passed) < _MIN_TRIALS:
            return Evidence("unchecked", f"too few trials ran: {reason}")
        self._layouts.add(layout)
        assumed = "".join(f", assuming magnitudes from {low:.3g} to {high:.5g}" for low, high in magnitudes.values())
        return Evidence(
            "tested",
            f"run on generated inputs{assumed}",
            len(passed),
            tuple(distinct(passed)),
            self._is_bounded(window),
        )

    def _is_bounded(self, window: Window) -> bool | None:
        after, types = window.after, self._analyzer.analyze(window.after).types
        halves = [name for name, type_ in types.items() if getattr(type_, "dtype", 0) == dtypes.FLOAT16]
        if not halves:
            return None
        floats = {
            name: dtype
            for name, t in types.items()
            if (dtype := getattr(t, "dtype", None)) is not None and dtypes.is_float(dtype)
        }
        ends = {name: min(FP16_MARGIN, window.magnitudes.get(name, (0, FP16_MARGIN))[1]) for name in floats}
        proofs = prove_ranges(after, self._analyzer, {name: (-end, end) for name, end in ends.items()})
        made = (name for node in after.all_nodes() for name in node.outputs if name)
        return all(proofs[name].range.peak < math.inf for name in made if proofs[name].half)


def _schedule(inputs: Inputs, before: Graph, suggested: list[int], passed: list[Sizes]) -> Iterator[_Try]:
    """`passed` grows as the trials are run."""
    plan = inputs.sizes
    ordinary = plan.ordinary()
    if not ordinary:
        return
    edge = calls(dim for port in before.inputs for dim in dims_of(port.type))
    turning = plan.meeting(condition for call in islice(edge, _MAX_TURNS) for condition in either_side(call))
    limit = max(_HINTED_ELEMENTS, inputs.largest(ordinary[0]))
    hinted = [sizes for sizes in islice(plan.around(suggested), 4 * _MAX_HINTED) if inputs.largest(sizes) <= limit]
    needed = distinct([*ordinary, *plan.empty(), *(sizes for sizes in turning if inputs.largest(sizes) <= limit)])
    others = distinct([*needed, *plan.edges(), *hinted[-_MAX_HINTED:]])[len(needed) :]
    for sizes in [*needed, *ordinary[:1] * (_MIN_TRIALS - len(ordinary))]:
        yield _Try(sizes, styles.NORMAL, True)
    for sizes, style in zip(others, cycle(styles.ALL)):
        yield _Try(sizes, style, False)
    # Where every output follows from the shapes, values cannot matter to `before`. A few show if they do to `after`.
    results = [inputs.facts.types[port.name] for port in before.outputs]
    planned = set(plan.symbols)
    by_shape = all(
        isinstance(t, TensorType) and t.elements is not None and set(dims.symbols(*dims_of(t))) <= planned
        for t in results
    )
    roomy = next((sizes for sizes in passed if 0 not in sizes.values()), ordinary[0])
    if inputs.largest(roomy) < _ROOMY:  # A few elements would seldom hold the one value that matters.
        wide = (plan.solve({**roomy, s.name: _ROOMY}, [s.name]) for s in plan.symbols)
        roomy = next((sizes for sizes in wide if sizes and _ROOMY <= inputs.largest(sizes) <= limit), roomy)
    for style in styles.ALL[1 : 3 if by_shape else None]:
        yield _Try(roomy, style, False)
    if bits.reads_bits(before):
        yield from (_Try(roomy, style, True) for style in styles.SIGNED_ZEROS)


def _suspected(inputs: Inputs, suspects: Iterable[Suspect]) -> Iterator[_Try]:
    for sizes, chosen in filter(None, (suspect.for_inputs(inputs) for suspect in suspects)):
        if inputs.largest(sizes) <= _BUDGET:
            yield _Try(sizes, styles.NORMAL, True, chosen)


def _for_values(inputs: Inputs) -> Iterator[_Try]:
    return (_Try(sizes, style, True) for sizes in inputs.sizes.ordinary()[:1] for style in styles.BRIEF)


def _kept(before: Graph, after: Graph) -> Callable[[Weight], bool]:
    """Large weights that the rewrite leaves as they are."""
    both = {w.digest for w in before.constants.values()} & {w.digest for w in after.constants.values()}
    return lambda weight: weight.digest in both and weight.array.size > MAX_TRACKED


def _form(before: Graph, after: Graph, ignored: Callable[[Weight], bool]) -> Hashable:
    """Equal for windows that differ only in names, and in the numbers of the ignored float weights."""
    slots: dict[bytes, int] = {}

    def leaf(weight: Weight) -> bytes:
        array = weight.array
        if not dtypes.is_float(array.dtype) or not ignored(weight):
            return weight.digest
        return repr((slots.setdefault(weight.digest, len(slots)), array.dtype.num, array.shape)).encode()

    symbols = dims.symbols(*(dim for port in before.inputs for dim in dims_of(port.type)))
    renamed = {s.name: dims.symbol(str(i), s.low, s.high) for i, s in enumerate(symbols)}
    positions = {port.name: i.to_bytes(4) for i, port in enumerate(before.inputs)}
    sides = [(graph, structure.hashes(graph, positions, leaf)) for graph in (before, after)]
    outputs = tuple(found[port.name] for graph, found in sides for port in graph.outputs)
    return outputs, tuple(specialized(port.type, renamed) for port in before.inputs)
