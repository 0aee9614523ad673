"""The first wrong node of `after`, and its counterpart in `before`, on inputs that show a difference.

Values are matched by what they hold, not by name. A rewrite that is right also makes values that `before` lacks, most
often rescaled or rearranged ones. So the search starts at the first value that resembles nothing in `before`, and
steps back from there for as long as the node itself is as it was.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array, DType
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.traversal import reached
from graphcert.graph.window import Finding
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops import kinds
from graphcert.verify.differences import numeric
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.hashing import nodes_only_in
from graphcert.verify.judge.judge import MovedStep
from graphcert.verify.judge.output_error import deviation

_CONFIRMED = 4


@dataclass(frozen=True)
class Blame:
    node: Node
    counterpart: Node | None
    note: str


@dataclass(frozen=True)
class _Profile:
    """What is kept of a tensor, which may itself be dropped.

    Its `sketch` is a few elements, by which the nearest value of the same shape is found. Its `peak` bounds the finite
    magnitudes. Its `moments` are numbers that neither scaling nor reordering changes; a weight's are not worked out.
    """

    dtype: DType
    shape: tuple[int, ...]
    is_known: bool
    sketch: Array
    peak: float
    moments: Array


def first_wrong_node(
    evaluator: Evaluator, before: Graph, after: Graph, trials: tuple[Trial, Trial], finding: Finding
) -> Blame | None:
    """`trials` holds the inputs that show the finding, as each graph takes them."""
    in_real_runs = finding.kind in ("overflow", "accuracy", "failure") or isinstance(finding, MovedStep)
    mode = Mode.STRICT if in_real_runs else Mode.EXACT
    old = evaluator.evaluate(before, trials[0], mode)
    try:
        new = evaluator.evaluate(after, trials[1], mode)
    except GraphcertError as error:
        assert error.node is not None
        reached = replace(after, nodes=after.nodes[: after.nodes.index(error.node)], outputs=())
        return _Locator(old, evaluator.evaluate(reached, trials[1], mode), error.node).blame()
    overflowing = _first_overflow(new) if finding.kind == "overflow" else None
    return Blame(overflowing, None, "where the overflow begins") if overflowing else _Locator(old, new).blame()


def _first_overflow(after: Evaluation) -> Node | None:
    """The node at which the infinity or NaN in an output begins."""

    def is_finite(name: str) -> bool:
        return all(np.isfinite(x.array).all() for x in tensors(after[name]) if dtypes.is_float(x.dtype))

    earliest, names = None, [port.name for port in after.graph.outputs]
    while makers := [after.graph.producers[n] for n in names if n in after.graph.producers and not is_finite(n)]:
        earliest = min(makers, key=after.graph.nodes.index)
        names = list(earliest.reads)
    return earliest


class _Locator:
    """`after` holds the values that `after` got to. If it stopped at a node, that is `failed`."""

    def __init__(self, before: Evaluation, after: Evaluation, failed: Node | None = None) -> None:
        self._before = before
        self._after = after
        self._failed = failed
        self._by_digest: defaultdict[bytes, list[str]] = defaultdict(list)
        self._by_shape: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
        self._by_size: defaultdict[int, list[Array]] = defaultdict(list)
        self._matches: dict[str, list[str]] = {}
        self._old, self._new = _profiles(before, after), _profiles(after, before, only_own=True)
        for name, digest in before.digests.items():
            self._by_digest[digest].append(name)
        for name, profile in self._old.items():
            self._by_shape[profile.shape].append(name)
            if name not in before.graph.constants:
                self._by_size[math.prod(profile.shape)].append(profile.moments)

    def blame(self) -> Blame | None:
        wrong = self._wrong_nodes()
        if not wrong:
            return None
        strange = (node for node in wrong if node is self._failed or any(map(self._is_strange, node.outputs)))
        node = next(strange, wrong[0])
        old = self._counterpart(node, self._expected.get(node))
        changed = set(nodes_only_in(self._after.graph, self._before.graph))
        changed.update(filter(kinds.is_identity, self._after.graph.nodes))
        while old is not None and old.form == node.form:
            others = [(new, was) for new, was in _aligned(node, old, self._matched) if was not in self._matched(new)]
            if not others or any(self._after.graph.producers.get(new) not in changed for new, _ in others):
                break
            new, was = min(others, key=lambda pair: self._is_multiple(*pair))
            node, old = self._after.graph.producers[new], self._before.graph.producers.get(was)
        return Blame(node, old, self._note(node, old))

    @cached_property
    def _output_errors(self) -> list[tuple[str, str, float]]:
        pairs = [] if self._failed else zip(self._before.graph.outputs, self._after.graph.outputs)
        return [(old.name, new.name, self._error(old.name, new.name)) for old, new in pairs]

    @cached_property
    def _tolerance(self) -> float:
        """Below the error in the output, or the wrong values would match too."""
        return max((error for _, _, error in self._output_errors), default=np.inf) / 8

    @cached_property
    def _expected(self) -> dict[Node, Node]:
        old, new = self._before.graph.producers, self._after.graph.producers
        return {new[b]: old[a] for a, b, _ in self._output_errors if a in old and b in new}

    def _error(self, old: str, new: str) -> float:
        x, y = self._before[old], self._after[new]
        if not isinstance(x, Held) or not isinstance(y, Held) or x.array.shape != y.array.shape:
            return 0 if self._before.digests[old] == self._after.digests[new] else np.inf
        if dtypes.is_float(x.dtype) != dtypes.is_float(y.dtype):
            return np.inf
        return deviation(y, x).worst_element

    def _allowed(self, dtype: DType) -> float:
        return min(self._tolerance, 256 * 2.0 ** -dtypes.float_format(dtype)[0], 0.02) if dtypes.is_float(dtype) else 0

    def _matched(self, name: str) -> list[str]:
        """The values of `before` that hold the same."""
        if name not in self._matches:
            equals = self._by_digest[self._after.digests[name]]
            self._matches[name] = list(self._near(name)) if name in self._new else equals
        return self._matches[name]

    def _near(self, name: str) -> Iterator[str]:
        """Most are ruled out by their sketches, and need not be at hand."""
        own = self._new[name]
        gaps = {old: np.abs(self._old[old].sketch - own.sketch) for old in self._by_shape[own.shape]}
        allowed = self._allowed(own.dtype)
        for old in sorted(gaps, key=lambda old: float(gaps[old].sum()))[:_CONFIRMED]:
            is_far = bool(gaps[old].max(initial=0) > allowed * (self._old[old].peak or 1))
            if not is_far and self._error(old, name) <= allowed:
                yield old

    def _is_strange(self, name: str) -> bool:
        """Whether it is data that is no rescaling or rearrangement of a value of `before`."""
        own = self._new.get(name)
        if own is None or own.is_known or self._matched(name):
            return False
        others = self._by_size[math.prod(own.shape)]
        return not any(np.abs(own.moments - other).max() <= self._allowed(own.dtype) for other in others)

    def _is_multiple(self, new: str, old: str) -> bool:
        x, y = _seen(self._before, old), _seen(self._after, new)
        if not isinstance(x, Held) or not isinstance(y, Held) or x.array.shape != y.array.shape:
            return False
        a, b = (_finite(v) / (np.abs(_finite(v)).max(initial=0) or 1) for v in (x, y))
        return bool(np.abs(a - b).max(initial=0) <= self._allowed(y.dtype))

    def _wrong_nodes(self) -> list[Node]:
        """In order: the makers of the wrong outputs, and of each unmatched value that flows into one."""
        producers = self._after.graph.producers
        worst = [new for _, new, error in self._output_errors if error > self._tolerance or error == np.inf]
        failed = [self._failed] if self._failed else []

        def unmatched_makers(node: Node) -> list[Node]:
            return [producers[name] for name in node.reads if name in producers and not self._matched(name)]

        starts = [producers[name] for name in worst if name in producers]
        wrong = reached([*starts, *(maker for node in failed for maker in unmatched_makers(node))], unmatched_makers)
        return [*(node for node in self._after.graph.nodes if node in wrong), *failed]

    def _counterpart(self, node: Node, expected: Node | None) -> Node | None:
        """The node of `before` that shares the most with it, among those whose results `after` did not get."""
        reached = set(self._after.digests.values())
        operands = [set(self._matched(name)) for name in node.reads]
        computed = [name in self._after.graph.producers for name in node.reads]
        shapes = [] if node is self._failed else _shapes(self._after, self._new, node.outputs)

        def likeness(old: Node) -> float:
            shared = sum(1 + fresh for same, fresh in zip(operands, computed) if not same.isdisjoint(old.reads))
            named = bool(node.name) and old.name == node.name
            if not shared and not named and old is not expected and old.op != node.op:
                return 0
            alike = _shapes(self._before, self._old, old.outputs) == shapes
            return (
                shared + 1.5 * (old.op == node.op) + (old.form == node.form) + alike + 3 * named + 2 * (old is expected)
            )

        missing = [old for old in self._before.graph.nodes if self._before.digests[old.outputs[0]] not in reached]
        best = max(missing, key=likeness, default=None)
        return best if best is not None and likeness(best) >= 3 else None

    def _note(self, node: Node, old: Node | None) -> str:
        if old is None:
            return "which computes a value that before does not"
        if old.kind != node.kind:
            return f"where before has {old.kind} {old.label!r}"
        changed = [
            name for name in sorted({*node.attrs, *old.attrs}) if _shown(node.attr(name)) != _shown(old.attr(name))
        ]
        if changed:
            new, was = (", ".join(f"{name}={_shown(side.attr(name))}" for name in changed) for side in (node, old))
            return f"{new} where before has {was}"
        for new, was in _aligned(node, old, self._matched):
            if was not in self._matched(new):
                return f"which takes {_operand(self._after, new)} where before takes {_operand(self._before, was)}"
        return f"which differs from {old.label!r} in before"


def _aligned(node: Node, old: Node, matched: Callable[[str], list[str]]) -> list[tuple[str, str]]:
    """The operands of two nodes in pairs, the other way round if the op allows it and more of them match so."""
    orders = [old.reads, old.reads[::-1]] if kinds.commutes(node) else [old.reads]
    return max(
        (list(zip(node.reads, order)) for order in orders), key=lambda pairs: sum(b in matched(a) for a, b in pairs)
    )


def _seen(values: Evaluation, name: str) -> RunValue:
    """A value that is too large to look at counts as an empty sequence, which only its digest can match."""
    return values[name] if name and name not in values.unstored else ()


def _shapes(values: Evaluation, profiles: Mapping[str, _Profile], names: Iterable[str]) -> list[tuple[int, ...]]:
    return [x.shape for name in names for x in ([profiles[name]] if name in profiles else tensors(_seen(values, name)))]


def _finite(value: Held) -> Array:
    array = numeric(value).array.real.astype(FLOAT64).ravel() if value.array.size else np.zeros(1)
    array[~np.isfinite(array)] = 0
    return array


def _profiles(values: Evaluation, other: Evaluation, *, only_own: bool = False) -> dict[str, _Profile]:
    """Of each tensor, in one pass. One that the other graph has too is not worth computing again."""
    theirs, profiles = set(other.digests.values()), {}
    for name, digest in values.digests.items():
        value = _seen(values, name) if digest not in theirs else None if only_own or not name else values.at_hand(name)
        if isinstance(value, Held):
            profiles[name] = _profile(value, is_weight=name in values.graph.constants)
    return profiles


def _profile(value: Held, *, is_weight: bool) -> _Profile:
    flat = numeric(value).array.reshape(-1).real
    sketch = np.nan_to_num(np.clip(flat[:: max(len(flat) // 16, 1) | 1].astype(FLOAT64), -1e30, 1e30))
    peak, moments = math.inf, np.zeros(3)
    if not is_weight:
        x = _finite(value)
        peak = max(float(x.max()), -float(x.min()))
        x /= peak or 1
        mean = abs(x.mean())
        moments = np.array([np.abs(x, out=x).mean(), np.square(x, out=x).mean(), mean])
    return _Profile(value.dtype, value.shape, value.known is not None, sketch, peak, moments)


def _shown(value: object) -> str:
    if isinstance(value, Graph | Weight):
        return f"<{type(value).__name__.lower()}>"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else "unset" if value is None else str(value)


def _operand(values: Evaluation, name: str) -> str:
    value = _seen(values, name)
    stated = name in values.graph.constants
    if not isinstance(value, Held) or value.array.size > 6 or not (stated or value.known is not None):
        return repr(name)
    return f"{name!r} = {_shown(tuple(value.declared().ravel().tolist()))}"
