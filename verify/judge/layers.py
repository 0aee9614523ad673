"""A converted graph cut into layers, each of which computes one value of the original.

Values are matched by what they hold. A name only says where to look first, since tools rename values, and keep the name
of one that they have rescaled. The converted graph runs *healed*: each value that has a match is replaced by it. So a
layer reads true operands, and what its result is off by is its own doing.

A grossly wrong value matches nothing, and its layer runs on to the next that does. Such a layer is cut again at the
first value whose healing mends it. A false match, as of a product with the same after its bias, is known by the
opposite: healing it harms the next layer.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BFLOAT16, FLOAT32, FLOAT64, Array
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.traversal import reached
from graphcert.interp.values import Held, Mode, RunValue
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial, walk
from graphcert.verify.judge.roundings import ALLOWANCE, shaken

_SKETCH, _GLANCE, _NEAREST = 1024, 32, 3
"""Values are compared by a sketch of so many elements. The first few pick the nearest ones for that."""

_LEAST_UNNAMED = 4
"""Fewer elements agree by chance."""

_MATCH, _GROSS, _MENDED = 0.25, 0.05, 1 / 3
"""A match is off by at most the first. A layer that is off by the second is cut where that leaves the third of it."""

_NOTABLE, _HARMED = 0.005, 0.8
"""A layer that is off by the first is run on an unhealed operand too. The match is false if that leaves the second."""

_CUTS, _TRIED_IN_A_LAYER = 5, 16


@dataclass(frozen=True, eq=False)
class Layer:
    """The `nodes`, in order, that compute `result`, which stands for the original's `counterpart`.

    `gap` is the result less its counterpart, to three digits, and None if their shapes differ. `local` is about how
    large that is, as a share of the counterpart. It `is_wrong` if that is gross, and its roundings do not explain it.
    """

    nodes: tuple[Node, ...]
    result: str
    counterpart: str
    local: float
    gap: Array | None = field(repr=False)
    is_wrong: bool = False


def layers(evaluator: Evaluator, before: Graph, after: Graph, trials: tuple[Trial, Trial]) -> list[Layer]:
    """Those that add any error, in order. The graphs have no If, and `trials` has the inputs as each takes them."""
    truth = _Original(evaluator.evaluate(before, trials[0], Mode.STRICT))
    cutter = _Cutter(evaluator, truth, after, trials[1])
    with np.errstate(all="ignore"):
        cut = cutter.layers()
        for _ in range(_CUTS):
            joined = [layer for layer in cut if layer.local > _NOTABLE and cutter.join_earlier(layer)]
            if not joined and not [layer for layer in cut if layer.local > _GROSS and cutter.cut_again(layer)]:
                break
            cut = cutter.layers()
        return [replace(layer, is_wrong=cutter.is_wrong(layer)) if layer.local > _GROSS else layer for layer in cut]


class _Original:
    """The floats that the original computes from its inputs, to be looked up by what they hold."""

    def __init__(self, values: Evaluation) -> None:
        self.values = values
        self._sketches: dict[str, Array] = {}
        self._by_shape: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in _varying(values.graph):
            if _is_float(x := values[name]):
                assert isinstance(x, Held)
                self._sketches[name] = _sketch(x)
                self._by_shape[x.shape].append(name)
        self._glances = {
            shape: np.stack([self._sketches[name][:_GLANCE] for name in names])
            for shape, names in self._by_shape.items()
        }

    def __getitem__(self, name: str) -> Held:
        value = self.values[name]
        assert isinstance(value, Held)
        return value

    def matches(self, name: str, x: Held) -> list[str]:
        """The values that `x` may stand for, the likeliest first."""
        alike, sketch = self._by_shape[x.shape], _sketch(x)
        near = []
        if alike and x.size >= _LEAST_UNNAMED:
            order = np.argsort(_distance(sketch[:_GLANCE], self._glances[x.shape]), kind="stable")
            near = [alike[i] for i in order[:_NEAREST]]
        distances = {old: float(_distance(sketch, self._sketches[old])) for old in [name] * (name in alike) + near}
        # A namesake wins unless another is far nearer. Two values of the original may be closer than its rounding.
        ranked = sorted(distances, key=lambda old: distances[old] * (_MENDED if old == name else 1))
        return [old for old in ranked if distances[old] <= _MATCH]

    def resembling(self, name: str, x: Held) -> str | None:
        """The value of which `x` may be a wrong version: its namesake, or else the nearest in direction."""
        alike, sketch = self._by_shape[x.shape], _sketch(x)
        if name in alike or not alike:
            return name if alike else None
        others = np.stack([self._sketches[old] for old in alike])
        return alike[int(np.nan_to_num(np.abs(others @ sketch) / np.linalg.norm(others, axis=1)).argmax())]


class _Cutter:
    """`_forced` are the matches that hold however far off a value is. The outputs are the first."""

    def __init__(self, evaluator: Evaluator, truth: _Original, after: Graph, trial: Trial) -> None:
        self._evaluator = evaluator
        self._truth = truth
        self._after = after
        self._trial = trial
        self._varying = set(_varying(after))
        self._places = {node: i for i, node in enumerate(after.nodes)}
        self._forced = {new.name: old.name for old, new in zip(truth.values.graph.outputs, after.outputs)}
        self._unmatched: set[str] = set()
        self._matched: dict[str, tuple[str, dtypes.DType]] = {}

    def layers(self) -> list[Layer]:
        self._matched.clear()
        cut: list[Layer] = []
        run = self._trial.run()

        def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
            results = self._evaluator.step(node, operands, Mode.STRICT, run)
            return [healed(name, x) if isinstance(x, Held) else x for name, x in zip(node.outputs, results)]

        def healed(name: str, x: Held) -> Held:
            layer = (
                self._layer(name, x) if name in self._varying and name not in self._unmatched and _is_float(x) else None
            )
            if layer is None:
                return x
            cut.extend([layer] if layer.local else [])
            if layer.gap is None:
                return x
            self._matched[name] = layer.counterpart, x.dtype
            return self._healed(name)

        with suppress(RunError):  # The layers up to there still count.
            walk(self._after, self._evaluator.start(self._after, self._trial), step)
        return cut

    def join_earlier(self, layer: Layer) -> bool:
        """Whether an operand of the layer was found to be falsely matched, and is part of it from now on."""
        reads = dict.fromkeys(name for node in layer.nodes for name in node.reads)
        for name in (name for name in reads if name in self._matched and name not in self._forced):
            nodes = sorted({*self._nodes_for(name), *layer.nodes}, key=self._places.__getitem__)
            result = self._run(replace(layer, nodes=tuple(nodes)), {}).get(layer.result)
            if result is not None and _off(result, self._truth[layer.counterpart])[0] < _HARMED * min(layer.local, 1):
                self._unmatched.add(name)
                return True
        return False

    def cut_again(self, layer: Layer) -> bool:
        """Whether a value within the layer was found whose healing mends it."""
        values = self._run(layer, {})
        taken = {old for old, _ in self._matched.values()}
        inner = ((name, x) for name, x in values.items() if name != layer.result and name in self._varying)
        inner = ((name, x) for name, x in inner if name not in self._unmatched)
        guesses = ((name, self._truth.resembling(name, x), x.dtype) for name, x in inner if _is_float(x))
        for name, old, dtype in [guess for guess in guesses if guess[1] and guess[1] not in taken][:_TRIED_IN_A_LAYER]:
            assert old is not None
            result = self._run(layer, {name: Held(self._truth[old].array, dtype)}).get(layer.result)
            if result is not None and _off(result, self._truth[layer.counterpart])[0] < _MENDED * min(layer.local, 1):
                self._forced[name] = old
                return True
        return False

    def is_wrong(self, layer: Layer) -> bool:
        """An error that is the same share of every element is no noise, so it gets no allowance."""
        plain = self._run(layer, {}).get(layer.result)
        with suppress(RunError):
            (moved,) = shaken(self._evaluator, *self._cut_out(layer), self._trial, 0)
            if plain is not None and isinstance(moved, Held):
                noise, truth = _off(moved, plain)[0], self._truth[layer.counterpart]
                return layer.local > ALLOWANCE * noise or _common_share(plain, truth) > max(noise, _GROSS)
        return False

    def _layer(self, name: str, x: Held) -> Layer | None:
        is_forced = name in self._forced
        for old in [self._forced[name]] if is_forced else self._truth.matches(name, x)[:1]:
            if _is_float(self._truth.values[old]):
                local, gap = _off(x, self._truth[old])
                if is_forced or local <= _MATCH:
                    return Layer(self._nodes_for(name) if local else (), name, old, local, gap)
        return None

    def _nodes_for(self, name: str) -> tuple[Node, ...]:
        producers = self._after.producers

        def makers(node: Node) -> Iterator[Node]:
            return (producers[read] for read in node.reads if read in producers and read not in self._matched)

        return tuple(sorted(reached([producers[name]], makers), key=self._places.__getitem__))

    def _healed(self, name: str) -> Held:
        """It keeps its declared type, but is not rounded to that."""
        old, dtype = self._matched[name]
        return Held(self._truth[old].array, dtype)

    def _cut_out(self, layer: Layer) -> tuple[Graph, dict[str, RunValue]]:
        """The layer as a graph, and the values that it starts from."""
        part = replace(self._after, nodes=layer.nodes, outputs=(Port(layer.result),))
        reads = {name for node in layer.nodes for name in node.reads if name in self._matched}
        return part, self._evaluator.start(part, self._trial) | {name: self._healed(name) for name in reads}

    def _run(self, layer: Layer, healed: Mapping[str, Held]) -> dict[str, Held]:
        """The tensors of one layer, as far as it runs."""
        values: dict[str, Held] = {}
        run = self._trial.run()

        def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
            made = self._evaluator.step(node, operands, Mode.STRICT, run)
            results = [healed.get(name, x) for name, x in zip(node.outputs, made)]
            values.update({name: x for name, x in zip(node.outputs, results) if isinstance(x, Held)})
            return results

        with suppress(RunError):
            walk(*self._cut_out(layer), step)
        return values


def _varying(graph: Graph) -> list[str]:
    """The values that follow from the inputs. The error of a weight counts for the layer that reads it."""
    varying = dict.fromkeys(port.name for port in graph.inputs)
    for node in graph.nodes:
        if any(name in varying for name in node.reads):
            varying.update(dict.fromkeys(filter(None, node.outputs)))
    return list(varying)


def _is_float(x: RunValue) -> bool:
    return isinstance(x, Held) and dtypes.is_float(x.dtype) and x.size > 0


@lru_cache(256)
def _places(size: int) -> Array:
    return np.random.default_rng(0).choice(size, min(size, _SKETCH), replace=False)


def _sketch(x: Held) -> Array:
    return np.asarray(np.nan_to_num(x.array.reshape(-1)[_places(x.size)].astype(FLOAT64).clip(-1e39, 1e39)))


def _distance(sketch: Array, truths: Array) -> Array:
    """Each element counts by its own size or the median one, so that masks do not make two tensors alike."""
    sizes = np.abs(truths) + np.abs(sketch)
    typical = np.quantile(sizes, 0.5, -1, keepdims=True, method="lower")
    return np.asarray(2 * np.sqrt(np.mean(np.square((sketch - truths) / (sizes + typical + 1e-300)), -1)))


def _common_share(x: Held, truth: Held) -> float:
    """By how much of the truth `x` is too large or too small as a whole."""
    if x.shape != truth.shape:
        return 0.0
    got, wanted = _sketch(x), _sketch(truth)
    return float(abs((got - wanted) @ wanted) / (wanted @ wanted or 1))


def _off(x: Held, truth: Held) -> tuple[float, Array | None]:
    """A layer's `local` and its `gap`."""
    if x.shape != truth.shape:
        return math.inf, None
    got, wanted = (np.asarray(side.array, FLOAT32).reshape(-1) for side in (x, truth))
    gap = got - wanted
    if not np.isfinite(gap).all():
        counted = np.isfinite(wanted)
        gap, wanted = np.where(counted, gap, 0), np.where(counted, wanted, 0)
    if not gap.any():
        return 0.0, gap
    peak = max(float(wanted.max()), -float(wanted.min())) or 1
    whole = float(np.linalg.norm(gap / peak) / (np.linalg.norm(wanted / peak) or 1))
    local = max(whole, float(_distance(_sketch(x), _sketch(truth)))) if math.isfinite(whole) else math.inf
    return local, gap.astype(BFLOAT16).reshape(x.shape)
