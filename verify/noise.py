"""How far rounding alone moves a graph's outputs. This sets the judge's allowance, element by element."""

import zlib
from collections.abc import Container, Mapping, Sequence

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.interp.values import Held, Mode, Value
from graphcert.verify.differences import distance, flat, ulp
from graphcert.verify.evaluation import Evaluator, Trial, walk
from graphcert.verify.structure import all_constants

_UNDERFLOWING = frozenset({"Exp", "Softmax", "Sigmoid", "Softplus"})
_SATURATING = frozenset({"Softmax", "Sigmoid", "Tanh", "Erf"})
_OVERFLOWING = frozenset({"Exp", "Sinh", "Cosh"})
_SEEDING_ELEMENTS = 256


def rounded_constants(graph: Graph, other: Graph) -> list[str]:
    """The constants that may be rounded results: `other` lacks them, and they use their last bits."""
    theirs = {weight.digest for weight in all_constants(other).values()}
    stated = {x for node in other.all_nodes() for x in node.attrs.values() if isinstance(x, float)}
    new = ((name, found) for name, found in all_constants(graph).items() if found.digest not in theirs)
    return [name for name, x in new if _uses_last_bits(x) and not (x.array.size == 1 and x.array.item() in stated)]


def rounded_attributes(graph: Graph, other: Graph) -> set[Node]:
    """The nodes whose float attributes may be rounded results, as Gemm's alpha is when a division went into it."""
    theirs = {node.form for node in other.all_nodes()}
    floats = ((node, x) for node in graph.all_nodes() if node.form not in theirs for x in node.attrs.values())
    return {node for node, x in floats if isinstance(x, float) and _uses_last_bits(Weight(np.array(x, np.float32)))}


def _uses_last_bits(weight: Weight) -> bool:
    dtype = weight.array.dtype
    if not dtypes.is_float(dtype) or dtype.itemsize < 2:
        return False
    lower_half = (1 << dtypes.float_format(dtype)[0] // 2) - 1
    return bool((weight.array.reshape(-1).view(f"u{dtype.itemsize}") & lower_half).any())


class Shaker:
    """Runs graphs on one trial with rounding errors drawn at random."""

    def __init__(self, evaluator: Evaluator, trial: Trial) -> None:
        self._evaluator = evaluator
        self._trial = trial
        self._rng = np.random.default_rng(trial.seed)

    def outputs(
        self,
        graph: Graph,
        mode: Mode,
        results: float,
        named: Container[str] = (),
        by: float = 0,
        region: Container[Node] | None = None,
    ) -> list[Held] | None:
        """With inexact results moved by about `results` ulps, and the values in `named` by `by`. None if it fails.

        Given a `region`, only the results and the inexact operands of its nodes move by more than float64's own ulp.
        """
        run = self._trial.run(int(self._rng.integers(1 << 62)))

        def read(name: str, value: Value) -> Value:
            # Moved as they are read, so that no second copy of all the weights is held.
            return moved(value, by, mode, run.shake) if name in named and isinstance(value, Held) else value

        bodies = (body for node in graph.nodes if region and node in region for body in node.subgraphs)
        inner = {node for body in bodies for node in body.all_nodes()}

        def inside(body: Graph, feeds: Mapping[str, Value]) -> list[Value]:
            constants = {name: self._evaluator.held(weight) for name, weight in body.constants.items()}
            return list(map(read, (port.name for port in body.outputs), walk(body, {**feeds, **constants}, step)))

        def step(node: Node, operands: list[Value]) -> list[Value]:
            shaken = region is None or node in region or node in inner
            run.amplitude = results if shaken else 0
            # What a subgraph captures is moved where it is read in there.
            operands = [read(name, x) if name in node.inputs else x for name, x in zip(node.reads, operands)]
            if region is not None and shaken and not node.subgraphs:
                operands = [_moved_if_inexact(x, results, run.shake) if isinstance(x, Held) else x for x in operands]
            first, *rest = self._evaluator.step(node, operands, mode, run)
            if mode is Mode.JITTER:
                first = self._unabsorbed(node, operands, self._unsaturated(node, first))
            return [first, *rest]

        run.subgraph = inside
        try:
            values = walk(graph, self._evaluator.start(graph, self._trial), step)
        except RunError:
            return None
        return flat(map(read, (port.name for port in graph.outputs), values))

    def folded(self, graph: Graph, region: Container[Node]) -> list[Held] | None:
        """Exact, but with the region's nodes of constants and shapes computed as a fold does. None if it has none.

        Jitter moves a node's result by its own ulp, which misses what cancels inside the node.
        """
        constants, folds = set(graph.constants), set()
        for node in graph.nodes:
            if node.kind in ("Shape", "Size"):
                constants.update(node.outputs)
            elif constants.issuperset(node.reads):
                constants.update(node.outputs)
                if node in region and node.reads:
                    folds.add(node)
        run = self._trial.run()

        def step(node: Node, operands: list[Value]) -> list[Value]:
            return self._evaluator.step(node, operands, Mode.STRICT if node in folds else Mode.EXACT, run)

        try:
            return flat(walk(graph, self._evaluator.start(graph, self._trial), step)) if folds else None
        except RunError:
            return None

    def _unabsorbed(self, node: Node, operands: Sequence[Value], value: Value) -> Value:
        """A sum that lost a whole term even in float64 only looks exact. The true one is within an ulp of that type."""
        if node.kind not in ("Add", "Sub", "Sum") or not isinstance(value, Held) or value.array.dtype != FLOAT64:
            return value
        least = np.spacing(np.abs(value.array))
        lost = np.zeros(value.array.shape, bool)
        for term in flat(operands):
            lost |= (np.abs(term.array) < least) & (term.array != 0)
        if not lost.any():
            return value
        array = np.where(lost, value.array + least * self._rng.choice([-1, 1], lost.shape), value.array)
        return Held(np.require(array, FLOAT64, ["C"]), value.dtype, value.known)

    def _unsaturated(self, node: Node, value: Value) -> Value:
        """Where float64 itself has run out, the result only looks exact. Move it to where the true one may lie."""
        if node.kind not in _UNDERFLOWING | _SATURATING | _OVERFLOWING or not isinstance(value, Held):
            return value
        array = value.array
        for kinds, end, low, high in (
            (_UNDERFLOWING, 0.0, 1e-300, 1e-290),
            (_SATURATING, 1.0, 1 - 2.0**-40, 1.0),
            (_OVERFLOWING, np.inf, 1e290, 1e300),
        ):
            stuck = np.abs(array) == end if node.kind in kinds else np.False_
            if stuck.any():
                array = np.where(stuck, np.copysign(self._rng.uniform(low, high, array.shape), array), array)
        return value if array is value.array else Held(np.require(array, FLOAT64, ["C"]), value.dtype, value.known)


def moved(value: Held, by: float, mode: Mode, shake: int) -> Held:
    """Zeros and infinities stay. What decides a shape stays too, since that is read from `known`."""
    if not dtypes.is_float(value.dtype):
        return value
    array = value.array.astype(FLOAT64)
    # Equal tensors move alike. Others must not, or their errors could cancel in every sample.
    rng = np.random.default_rng([shake, array.size, zlib.crc32(array.flat[:_SEEDING_ELEMENTS].tobytes())])
    step = np.minimum(by * ulp(array, value.dtype), np.abs(array))
    array = np.where(np.isfinite(array), array + step * rng.uniform(-1, 1, array.shape), array)
    return Held(np.asarray(array.astype(value.dtype) if mode is Mode.STRICT else array), value.dtype, value.known)


def inexact(value: Held) -> Array:
    """Which elements the declared type cannot hold."""
    return np.asarray((value.declared() != value.array) & (value.array == value.array))


def _moved_if_inexact(value: Held, by: float, shake: int) -> Held:
    if value.array.dtype != FLOAT64 or not (where := inexact(value)).any():
        return value
    shifted = moved(value, by, Mode.JITTER, shake).array
    return Held(np.asarray(np.where(where, shifted, value.array)), value.dtype, value.known)


class Spread:
    """For each element of each output, the allowance that the samples so far have earned."""

    def __init__(self, center: Sequence[Held]) -> None:
        self.allowance = [np.zeros(held.array.shape) for held in center]
        self.samples = 0

    def add(self, sample: Sequence[Held] | None, center: Sequence[Held], factor: float) -> None:
        """A sample that failed, or whose shapes moved, says nothing of any element."""
        if sample is not None and [x.array.shape for x in sample] == [x.shape for x in self.allowance]:
            for allowance, x, y in zip(self.allowance, sample, center):
                np.maximum(allowance, factor * distance(x, y), out=allowance)
