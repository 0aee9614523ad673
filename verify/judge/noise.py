"""How far rounding alone moves a graph's outputs.

A *sample* is one run with rounding errors drawn at random: the interpreter's jitter mode moves what the primitives
compute, and the `Shaker` moves chosen inputs and constants. A `Spread` keeps, for each element of each output, the
furthest that any sample went. A sample that fails, or whose shapes move, says nothing and is dropped.

What two graphs compute in the same way has the same bits in their exact runs. So where only the rewritten nodes are
shaken, a sample starts from those values. That is cheaper, and a chaotic stretch ahead of a rewrite then hides nothing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Held, Mode, RunValue
from graphcert.verify.bundles import Bundle, members
from graphcert.verify.differences import flat
from graphcert.verify.elementwise import distance, shaken, ulps
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial, walk
from graphcert.verify.hashing import all_constants

_SEEDING_ELEMENTS = 256
_LARGE = 1 << 21

NodeRunner = Callable[[Node, list[RunValue]], list[RunValue]]
Shared = Callable[[Graph], tuple[Collection[Node], Evaluation]]
"""For one of two graphs: its nodes whose results the other computes too, and its exact run."""


def new_floats(graph: Graph, other: Graph) -> dict[str, Weight]:
    """The float constants that `other` lacks."""
    theirs = {weight.digest for weight in all_constants(other).values()}
    own = all_constants(graph).items()
    return {name: weight for name, weight in own if weight.digest not in theirs and dtypes.is_float(weight.array.dtype)}


def rounded_constants(graph: Graph, other: Graph) -> set[str]:
    """The constants that may be rounded results: `other` lacks them, and they use their last bits."""
    stated = {x for node in other.all_nodes() for x in node.attrs.values() if isinstance(x, float)}
    new = new_floats(graph, other).items()
    return {name for name, x in new if _uses_last_bits(x) and not (x.array.size == 1 and x.array.item() in stated)}


def rounded_attributes(graph: Graph, other: Graph) -> set[Node]:
    """The nodes whose float attributes may be rounded results, as Gemm's alpha is when a division went into it."""
    theirs = {node.form for node in other.all_nodes()}
    floats = ((node, x) for node in graph.all_nodes() if node.form not in theirs for x in node.attrs.values())
    return {node for node, x in floats if isinstance(x, float) and _uses_last_bits(Weight(np.array(x, np.float32)))}


def _uses_last_bits(weight: Weight) -> bool:
    dtype = weight.array.dtype
    if dtype.itemsize < 2:
        return False
    lower_half = (1 << dtypes.float_format(dtype)[0] // 2) - 1
    return bool((weight.array.reshape(-1).view(f"u{dtype.itemsize}") & lower_half).any())


class Shaker:
    """Draws samples on one trial. The `settled` values, as `Steps.settled` gives them, keep their strict results."""

    def __init__(
        self,
        evaluator: Evaluator,
        trial: Trial,
        settled: Mapping[str, bool] | None = None,
        shared: Shared | None = None,
    ) -> None:
        self._evaluator = evaluator
        self._trial = trial
        self._settled = settled or {}
        self._shared = shared
        self._rng = np.random.default_rng(trial.seed)
        self._strict: dict[Node, list[tuple[list[RunValue], list[RunValue]]]] | None = None
        self._parts: dict[Hashable, tuple[Graph, dict[str, RunValue]]] = {}

    def outputs(
        self,
        graph: Graph,
        mode: Mode,
        results: float,
        named: Collection[str] = (),
        by: float = 0,
        region: Collection[Node] | None = None,
    ) -> list[Held] | None:
        """With inexact results moved by about `results` ulps, and the values in `named` by `by`. None if it fails.

        Given a `region`, only the results and the inexact operands of its nodes move by more than float64's own ulp.
        """
        run = self._trial.run(int(self._rng.integers(1 << 62)))
        stored = all_constants(graph) if named else {}
        bodies = (body for node in region or () for body in node.subgraphs)
        inner = {node for body in bodies for node in body.all_nodes()}
        strict = {node: iter(visits) for node, visits in self._strict_visits(graph).items()}

        def read(name: str, value: RunValue) -> RunValue:
            # Moved as they are read, so that no second copy of all the weights is held.
            if name not in named or not isinstance(value, Held):
                return value
            return (_moved_by_whole_ulps if name in stored else moved)(value, by, mode, run.shake)

        def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
            is_shaken = region is None or node in inner or any(member in region for member in members(node))
            is_control = bool(node.subgraphs) and not isinstance(node, Bundle)
            run.amplitude = results if is_shaken else 0
            # What a subgraph captures is moved where it is read in there.
            own = node.inputs if is_control else node.reads
            operands = [read(name, x) if name in own else x for name, x in zip(node.reads, operands)]
            if region is not None and is_shaken and not is_control:
                operands = [_moved_if_inexact(x, results, run.shake) for x in operands]
            values = self._step(node, operands, mode, run)
            visit = next(strict[node], None) if node in strict else None
            return values if visit is None else self._kept_settled(node, operands, values, *visit)

        is_local = mode is Mode.JITTER and (region is not None or not results)
        try:
            part, given = self._reached(graph, named, region or ()) if is_local else self._whole(graph)
            return flat(self._walk(part, given, run, step, read))
        except RunError:
            return None

    def _step(self, node: Node, operands: list[RunValue], mode: Mode, run: Run) -> list[RunValue]:
        """Jitter costs several exact runs, so a large node that is not shaken goes without.

        A tape with noise inside cannot work by blocks. So of a bundle it is the operands and results that move.
        """
        if not isinstance(node, Bundle):
            is_quiet = mode is Mode.JITTER and not run.amplitude and _is_plain(node, operands)
            return self._evaluator.step(node, operands, Mode.EXACT if is_quiet else mode, run)
        feeds, quiet = dict(zip(node.reads, operands)), replace(run, subgraph=None)
        values = self._evaluator.taped(node.body, feeds, Mode.EXACT if mode is Mode.JITTER else mode, quiet)
        return [_moved_if_inexact(x, run.amplitude, run.shake) for x in values] if mode is Mode.JITTER else values

    def _whole(self, graph: Graph) -> tuple[Graph, dict[str, RunValue]]:
        """A graph to walk, and the values to start from."""
        return self._evaluator.bundled(graph, self._trial), self._evaluator.start(graph, self._trial)

    def _reached(
        self, graph: Graph, named: Collection[str], region: Collection[Node]
    ) -> tuple[Graph, dict[str, RunValue]]:
        """The same, without the shared nodes that nothing moved reaches.

        Those that give the region its operands are run too, since an exact run saturates where a sample does not.
        """
        if self._shared is None:
            return self._whole(graph)
        key = graph, frozenset(named), frozenset(region)
        if key not in self._parts:
            (whole, given), (shared, exact) = self._whole(graph), self._shared(graph)
            operands = {name for node in region for name in node.reads}
            moving, nodes = set(named), []
            for node in whole.nodes:
                is_own = any(member not in shared or member in region for member in members(node))
                if is_own or not moving.isdisjoint(node.reads) or not operands.isdisjoint(node.outputs):
                    moving.update(node.outputs)
                    nodes.append(node)
            reads = [*(name for node in nodes for name in node.reads), *(port.name for port in whole.outputs)]
            made = {name for node in nodes for name in node.outputs}
            given |= {name: exact[name] for name in reads if name in whole.producers and name not in made}
            constants = {name: whole.constants[name] for name in reads if name in whole.constants}
            self._parts[key] = replace(whole, nodes=tuple(nodes), constants=constants), given
        return self._parts[key]

    def _walk(
        self,
        graph: Graph,
        given: Mapping[str, RunValue],
        run: Run,
        step: NodeRunner,
        read: Callable[[str, RunValue], RunValue],
    ) -> list[RunValue]:
        """Take `step` for each node, in subgraphs too, and `read` the outputs."""

        def through(body: Graph, feeds: Mapping[str, RunValue]) -> list[RunValue]:
            constants = {name: self._evaluator.held(weight) for name, weight in body.constants.items()}
            return list(map(read, (port.name for port in body.outputs), walk(body, {**feeds, **constants}, step)))

        run.subgraph = through
        return through(graph, given)

    def _strict_visits(self, graph: Graph) -> dict[Node, list[tuple[list[RunValue], list[RunValue]]]]:
        """For each node with a settled result, its operands and results each time that a strict run gets there."""
        if self._strict is None:
            visits = self._strict = defaultdict(list)
            run = self._trial.run()

            def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
                values = self._step(node, operands, Mode.STRICT, run)
                if not self._settled.keys().isdisjoint(node.outputs):
                    visits[node].append((operands, values))
                return values

            if self._settled:
                self._walk(*self._whole(graph), run, step, lambda name, value: value)
        return self._strict

    def _kept_settled(
        self, node: Node, operands: list[RunValue], values: list[RunValue], were: list[RunValue], strict: list[RunValue]
    ) -> list[RunValue]:
        """A float that gets past the step takes the noise of the operands along."""
        kept = []
        for name, value, result in zip(node.outputs, values, strict):
            if self._settled.get(name) and isinstance(result, Held):
                pairs = zip(flat(operands), flat(were))
                drifts = [distance(x, y) for x, y in pairs if dtypes.is_float(x.dtype) and x.shape == y.shape]
                drift = sum(drift if drift.shape == result.shape else drift.max(initial=0) for drift in drifts)
                noise = (drift + ulps(result)) * self._rng.uniform(-1, 1)
                result = Held(np.asarray(result.array + noise, FLOAT64), result.dtype, result.known)
            kept.append(result if name in self._settled else value)
        return kept


def _is_plain(node: Node, operands: Sequence[RunValue]) -> bool:
    """Whether it works on large tensors of a type beside whose noise that of float64 is nothing."""
    held = [x for x in operands if isinstance(x, Held)]
    return not node.subgraphs and any(x.size >= _LARGE for x in held) and all(x.dtype != FLOAT64 for x in held)


def moved(value: Held, by: float, mode: Mode, shake: int) -> Held:
    """Zeros and infinities stay. What decides a shape stays too, since that is read from `known`."""
    array = shaken(value, by, _seed(value, shake)) if dtypes.is_float(value.dtype) else None
    if array is None:
        return value
    return Held(array.astype(value.dtype, copy=False) if mode is Mode.STRICT else array, value.dtype, value.known)


def _moved_by_whole_ulps(constant: Held, by: float, mode: Mode, shake: int) -> Held:
    """It stays a number of its type. Any other would shift the grid to which a sum with it is rounded."""
    near = moved(constant, by, mode, shake).array
    rounded = near.astype(constant.dtype).astype(near.dtype)
    return Held(np.where(np.isinf(rounded), near, rounded), constant.dtype, constant.known)


def _moved_if_inexact(value: RunValue, by: float, shake: int) -> RunValue:
    if not isinstance(value, Held) or value.dtype == FLOAT64 or not dtypes.is_float(value.dtype):
        return value
    array = shaken(value, by, _seed(value, shake), only_inexact=True) if value.array.dtype == FLOAT64 else None
    return value if array is None else Held(array, value.dtype, value.known)


def _seed(value: Held, shake: int) -> int:
    """Equal tensors move alike. Others must not, or their errors could cancel in every sample."""
    first = value.array.flat[:_SEEDING_ELEMENTS].astype(FLOAT64)
    return int.from_bytes(hashlib.sha256(b"%d %d " % (shake, value.size) + first.tobytes()).digest()[:7])


class Spread:
    """`widths` has, for each element of each output, the furthest that one ulp of noise has moved it so far."""

    def __init__(self, center: Sequence[Held]) -> None:
        self.widths = [np.zeros(held.array.shape) for held in center]
        self.samples = 0

    def add(self, sample: Sequence[Held] | None, center: Sequence[Held], by: float) -> None:
        """The sample was drawn with noise of `by` ulps."""
        self.samples += 1
        if sample is not None and [x.array.shape for x in sample] == [x.shape for x in self.widths]:
            for width, x, y in zip(self.widths, sample, center):
                distance(x, y, factor=1 / by, into=width)
