"""Checking one rewrite on its own, for every size that its edge allows."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import cycle, islice

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.errors import ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.types import MAX_TRACKED, TensorType, dims_of, specialized
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import is_pure
from graphcert.verify import structure, styles
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.inputs import Inputs
from graphcert.verify.judge import Void, judge
from graphcert.verify.noise import flat
from graphcert.verify.sizes import Sizes, distinct, hints
from graphcert.verify.styles import Style
from graphcert.verify.validity import invalid_node

_STORE_BYTES = 64 << 20
_MIN_TRIALS = 3
_MAX_HINTED = 12
_HINTED_ELEMENTS = 1 << 18
_BUDGET = 1 << 24
"""Elements of input, over all of a window's trials, after which it gets only the least number."""

_IDENTICAL = Evidence("proved", "both sides are the same expression")
_RECOMPUTED = Evidence("proved", "it has no inputs, and its constants were computed again")


class WindowChecker:
    """Windows of one form, such as those of identical layers, are checked once."""

    def __init__(self, analyzer: Analyzer, seed: int) -> None:
        self._evaluator = Evaluator(_STORE_BYTES)
        self._analyzer = analyzer
        self._seed = seed
        self._known: dict[Hashable, Evidence | Finding] = {}

    def check(self, window: Window) -> Evidence | Finding:
        before, after = window.before, window.after
        if structure.same_outputs(before, after):
            return _IDENTICAL
        key = _form(before, after), tuple(window.magnitudes.get(port.name) for port in before.inputs)
        if key not in self._known:
            self._known[key] = self._check(window)
        return self._known[key]

    def _check(self, window: Window) -> Evidence | Finding:
        before, after = window.before, window.after
        problem = invalid_node(after, before)
        if problem:
            return Finding("failure", f"it builds a node that is not valid ONNX: {problem}")
        try:
            if not before.inputs and self._recomputes(before, after):
                return _RECOMPUTED
            return self._test(before, after, window.magnitudes)
        except (UnsupportedError, ModelError, RunError) as error:
            return Evidence("unchecked", str(error))

    def _recomputes(self, before: Graph, after: Graph) -> bool:
        if after.nodes or not all(map(is_pure, before.nodes)):
            return False
        results = flat(self._evaluator.evaluate(before, Trial({}), Mode.STRICT).outputs)
        stated = [after.constants[port.name].digest for port in after.outputs]
        return [Weight(held.declared()).digest for held in results] == stated

    def _test(self, before: Graph, after: Graph, magnitudes: Mapping[str, tuple[float, float]]) -> Evidence | Finding:
        inputs = Inputs(before, self._analyzer, Domain(ranges=magnitudes), self._seed, [after], either_sign=True)
        passed: list[Sizes] = []
        spent, reason = 0, "no sizes meet its requirements"
        for sizes, style, needed in _schedule(inputs, before, after):
            if spent > _BUDGET and not needed and len(passed) >= _MIN_TRIALS:
                continue
            for attempt in (style, *(styles.TAME if needed else ())):
                outcome = judge(self._evaluator, before, after, inputs.trial(sizes, attempt))
                spent += inputs.largest(sizes)
                if isinstance(outcome, Finding):
                    return outcome
                if not isinstance(outcome, Void):
                    passed.append(sizes)
                    break
                reason = outcome.reason
                if outcome.lasting:
                    return Evidence("unchecked", reason)
        if sum(0 not in sizes.values() for sizes in passed) < _MIN_TRIALS:
            return Evidence("unchecked", f"too few trials ran: {reason}")
        assumed = "".join(f", assuming magnitudes from {low:.3g} to {high:.5g}" for low, high in magnitudes.values())
        return Evidence("tested", f"run on generated inputs{assumed}", len(passed), tuple(distinct(passed)))


def _schedule(inputs: Inputs, before: Graph, after: Graph) -> Iterator[tuple[Sizes, Style, bool]]:
    """Sizes and styles to try, and whether the trial is needed at any cost."""
    plan = inputs.sizes
    ordinary = plan.ordinary()
    if not ordinary:
        return
    hinted = islice(plan.around(hints(before, after)), 4 * _MAX_HINTED)
    small = [sizes for sizes in hinted if inputs.largest(sizes) <= max(_HINTED_ELEMENTS, inputs.largest(ordinary[0]))]
    needed = distinct([*ordinary, *plan.empty()])
    others = distinct([*needed, *plan.edges(), *small[-_MAX_HINTED:]])[len(needed) :]
    for sizes in [*needed, *ordinary[:1] * (_MIN_TRIALS - len(ordinary))]:
        yield sizes, styles.NORMAL, True
    for sizes, style in zip(others, cycle(styles.ALL)):
        yield sizes, style, False
    # Where every output follows from the shapes, the values cannot matter to `before`; a few show if they do to `after`.
    results = [inputs.facts.types[port.name] for port in before.outputs]
    planned = set(plan.symbols)
    by_shape = all(
        isinstance(t, TensorType) and t.elements is not None and set(dims.symbols(*dims_of(t))) <= planned
        for t in results
    )
    for style in styles.ALL[1 : 3 if by_shape else None]:
        yield ordinary[0], style, False


def _form(before: Graph, after: Graph) -> Hashable:
    """Equal for windows that differ only in names, and in large weights that the rewrite leaves as they are."""
    kept = {w.digest for w in before.constants.values()} & {w.digest for w in after.constants.values()}
    slots: dict[bytes, int] = {}

    def leaf(weight: Weight) -> bytes:
        array = weight.array
        if weight.digest not in kept or array.size <= MAX_TRACKED or not dtypes.is_float(array.dtype):
            return weight.digest
        return repr((slots.setdefault(weight.digest, len(slots)), array.dtype.num, array.shape)).encode()

    symbols = dims.symbols(*(dim for port in before.inputs for dim in dims_of(port.type)))
    renamed = {s.name: dims.symbol(str(i), s.low, s.high) for i, s in enumerate(symbols)}
    positions = {port.name: i.to_bytes(4) for i, port in enumerate(before.inputs)}
    sides = [(graph, structure.hashes(graph, positions, leaf)) for graph in (before, after)]
    outputs = tuple(found[port.name] for graph, found in sides for port in graph.outputs)
    return outputs, tuple(specialized(port.type, renamed) for port in before.inputs)
