"""Running graphs node by node, with results keyed by content, so that only what changed is computed again.

A `Trial` is one set of inputs, and an `Evaluation` is one graph run on it. Each value is known by the digest of its
content. The `Evaluator` that they share maps a node's form and the digests of its operands to the digests of its
results, and keeps the latest values themselves. However large they are, a run keeps each until its last use, and the
outputs of the latest runs stay. Any other that was dropped is computed again when it is asked for.

A node that fails raises the interpreter's error, with the node on it.
"""

from __future__ import annotations

import hashlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from graphcert.graph.arrays import flattened
from graphcert.graph.dtypes import Array, DType
from graphcert.graph.errors import GraphcertError, UnsupportedError
from graphcert.graph.ir import Graph, Node, Port, Weight, content_digest
from graphcert.graph.limits import MAX_ELEMENTS, MAX_TRIPS
from graphcert.graph.traversal import reached
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import ABSENT, Held, Mode, RunValue, from_arrays, hold, hold_weight, tensors
from graphcert.interp.workers import default_threads
from graphcert.ops.registry import is_pure

V = TypeVar("V")

STORE_BYTES = 384 << 20
_ENDLESS_RUNS, _FEW_TRIPS = 2, 200
"""After so many runs that passed the limit on trips, the rest get little more than any run has needed to end."""
_RECENT = 32
_LATEST = 4
"""Runs whose outputs are kept, whatever their size. The judge looks at so many together."""
_NODE_WORK = 70_000
_WORD_WORK = 4_000
_TRIP_WORK = 40_000


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of inputs. `fixed` are those whose elements follow from the sizes; `sample` marks the user's own.

    Only a sample has `others`: lists of arrays for sequences, and None for empty optionals.
    An `extreme` trial has a NaN, an infinity or the lowest float in an input, since the graph seems to expect one.
    """

    inputs: Mapping[str, Array]
    sizes: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    fixed: Collection[str] = ()
    sample: bool = False
    max_elements: int = MAX_ELEMENTS
    max_trips: int = MAX_TRIPS
    others: Mapping[str, Sequence[Array] | None] = field(default_factory=dict)
    extreme: bool = False

    @staticmethod
    def given(values: Mapping[str, Any], sizes: Mapping[str, int], seed: int, *, sample: bool) -> Trial:
        others = {name: x for name, x in values.items() if x is None or isinstance(x, list)}
        arrays = {name: x for name, x in values.items() if name not in others}
        return Trial(arrays, sizes, seed, sample=sample, others=others)

    @property
    def values(self) -> dict[str, Array | Sequence[Array] | None]:
        return {**self.inputs, **self.others}

    @property
    def saved(self) -> dict[str, Array]:
        """All of its inputs, as an .npz file holds them."""
        return flattened(self.values)

    @cached_property
    def held(self) -> Mapping[str, RunValue]:
        arrays = {name: hold_weight(Weight(x)) if name in self.fixed else hold(x) for name, x in self.inputs.items()}
        return {**arrays, **{name: from_arrays(x) for name, x in self.others.items()}}

    @cached_property
    def digests(self) -> Mapping[str, bytes]:
        return {name: _digest(value) for name, value in self.held.items()}

    def run(self, shake: int = 0) -> Run:
        return Run(self.seed, shake, max_elements=self.max_elements, max_trips=self.max_trips)


def _digest(value: RunValue) -> bytes:
    if isinstance(value, tuple):
        return hashlib.sha256((b"absent" if value is ABSENT else b"sequence") + b"".join(map(_digest, value))).digest()
    return content_digest(value.array) + repr((value.dtype.num, value.known)).encode()


def _size(value: RunValue) -> int:
    return sum(held.array.nbytes + 400 for held in tensors(value))


def work_of(run: Run, calls: int) -> int:
    """What so many calls of the interpreter have done on a run, in roughly nanoseconds."""
    return run.work + _WORD_WORK * run.lowered + _NODE_WORK * calls


class Evaluator:
    """Keeps the digest of every result, and as many of the results themselves as fit in a fixed amount of memory."""

    def __init__(self, capacity: int = STORE_BYTES) -> None:
        self.capacity = capacity
        self.steps = 0
        self._endless_runs = self._most_trips = 0
        self._overhead = 0
        self._interpreters = {mode: Interpreter(mode, default_threads()) for mode in Mode}
        self.results: dict[Hashable, list[bytes]] = {}
        self.trips: dict[bytes, int] = {}
        """For the digest of a loop's result, how many trips it took."""
        self._store: OrderedDict[bytes, RunValue] = OrderedDict()
        self._stored_bytes = 0
        self.latest_outputs: deque[Mapping[bytes, RunValue]] = deque(maxlen=_LATEST)
        self._recent: dict[tuple[Graph, Trial, Mode], Evaluation] = {}
        self._weights: WeakKeyDictionary[Weight, Held] = WeakKeyDictionary()

    @property
    def work(self) -> int:
        """What it has done, in roughly nanoseconds. Budgets use this and not the clock, so that results repeat."""
        return self.steps + self._overhead

    def evaluate(self, graph: Graph, trial: Trial, mode: Mode) -> Evaluation:
        """Run the graph, or raise if it does not run.

        The last few evaluations are kept, since one pass's result is the next one's input.
        """
        key = graph, trial, mode
        evaluation = self._recent.pop(key, None) or Evaluation(self, graph, trial, mode)
        self._recent[key] = evaluation
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        return evaluation

    def stored_outputs(self, graph: Graph, trial: Trial, mode: Mode) -> list[RunValue]:
        return self.evaluate(graph, trial, mode).outputs

    def bundled(self, graph: Graph, trial: Trial) -> Graph:
        """The graph with the nodes that it takes one at a time. Only `bundles.py` ties any together."""
        return graph

    def outputs(self, graph: Graph, trial: Trial, mode: Mode) -> list[RunValue]:
        """Run the graph for its outputs alone, on whole tapes. Nothing is hashed or kept.

        A tape fuses nodes and stores little, so this is the way to run a large graph. Only an `UnsupportedError` has
        the node on it.
        """
        try:
            return self.taped(graph, trial.held, mode, trial.run())
        except UnsupportedError:  # A tape does not say which of its nodes is to blame.
            run = trial.run()
            return walk(graph, self.start(graph, trial), lambda node, operands: self.step(node, operands, mode, run))

    def taped(self, graph: Graph, feeds: Mapping[str, RunValue], mode: Mode, run: Run) -> list[RunValue]:
        """Run a graph on whole tapes, and count its work. The charge for each node stands for its planning too."""
        start, trips = run.work, run.trips
        self._limit_trips(run)
        try:
            results = self._interpreters[mode].run(graph, feeds, run)
            self._most_trips = max(self._most_trips, run.trips)
            return results
        except GraphcertError:
            self._endless_runs += run.trips > run.max_trips
            raise
        finally:
            self.steps += run.work - start
            self._overhead += _NODE_WORK * len(graph.nodes) + _TRIP_WORK * (run.trips - trips)

    def step(self, node: Node, operands: list[RunValue], mode: Mode, run: Run) -> list[RunValue]:
        """Run one node, and count its work."""
        start, lowered, trips = run.work, run.lowered, run.trips
        self._limit_trips(run)
        try:
            results = self._interpreters[mode].step(node, operands, run)
            if node.subgraphs:
                self._most_trips = max(self._most_trips, run.trips)
            return results
        except GraphcertError as error:
            self._endless_runs += error.node is None and run.trips > run.max_trips
            error.node = node
            raise
        finally:
            self.steps += run.work - start
            self._overhead += _NODE_WORK + _WORD_WORK * (run.lowered - lowered) + _TRIP_WORK * (run.trips - trips)

    def _limit_trips(self, run: Run) -> None:
        is_generated = run.max_trips < MAX_TRIPS  # Only such trials have a lower limit.
        if is_generated and self._endless_runs >= _ENDLESS_RUNS:
            run.max_trips = min(run.max_trips, max(2 * self._most_trips, _FEW_TRIPS))

    def held(self, weight: Weight) -> Held:
        return self._weights.get(weight) or self._weights.setdefault(weight, hold_weight(weight))

    def recall(self, digest: bytes) -> RunValue | None:
        if digest not in self._store:
            return next((outputs[digest] for outputs in self.latest_outputs if digest in outputs), None)
        self._store.move_to_end(digest)
        return self._store[digest]

    def remember(self, digest: bytes, value: RunValue) -> None:
        if digest not in self._store:
            self._store[digest] = value
            self._stored_bytes += _size(value)
        while self._stored_bytes > self.capacity:
            self._stored_bytes -= _size(self._store.popitem(last=False)[1])

    def forget(self) -> None:
        self._store.clear()
        self._recent.clear()
        self.latest_outputs.clear()
        self._stored_bytes = 0

    def start(self, graph: Graph, trial: Trial) -> dict[str, RunValue]:
        defaults = {name: hold(weight.array) for name, weight in graph.defaults.items()}
        return {**defaults, **trial.held, **{name: self.held(weight) for name, weight in graph.constants.items()}}


def walk(graph: Graph, env: dict[str, V], step: Callable[[Node, list[V]], list[V]]) -> list[V]:
    """Take `step` for each node, dropping each value after its last use."""
    last_use = {name: node for node in graph.nodes for name in node.reads}
    outputs = [port.name for port in graph.outputs]
    for node in graph.nodes:
        env.update(zip(node.outputs, step(node, [env[name] for name in node.reads])))
        for name in node.reads:
            if last_use[name] is node and name not in outputs:
                env.pop(name, None)
    return [env[name] for name in outputs]


class Evaluation:
    """All values of a graph on one trial, in strict or exact mode."""

    unstored: Mapping[str, DType] = {}
    """The values that are too large to ask for without need, with their types."""

    def __init__(self, evaluator: Evaluator, graph: Graph, trial: Trial, mode: Mode) -> None:
        self.graph = graph
        self._evaluator = evaluator
        self._trial = trial
        self._mode = mode
        self._run = trial.run()
        digests = self.digests = {name: weight.digest + b"default" for name, weight in graph.defaults.items()}
        digests.update(trial.digests)
        digests.update({name: weight.digest for name, weight in graph.constants.items()})
        results, tag = evaluator.results, mode.value
        last_use: dict[str, Node | None] = {name: node for node in graph.nodes for name in node.reads}
        last_use.update((port.name, None) for port in graph.outputs)
        live: dict[str, RunValue] = {}
        for node in graph.nodes:
            key: tuple[Hashable, ...] = (node.form, *[digests[name] for name in node.reads])
            given = results.get((key, tag)) or results.get(key)
            if given is None and not is_pure(node):
                key = (*key, node.stream, trial.seed)
                given = results.get((key, tag)) or results.get(key)
            if given is None:
                operands = [live[name] if name in live else self[name] for name in node.reads]
                self._run.rounded = False
                earlier_trips = self._run.trips
                values = self._step(node, operands)
                # What needs no rounding, such as moving data, is the same in both modes.
                given = results[(key, tag) if self._run.rounded else key] = list(map(_digest, values))
                for digest, value in zip(given, values):
                    evaluator.remember(digest, value)
                    if node.subgraphs:
                        evaluator.trips[digest] = self._run.trips - earlier_trips
                live.update((name, value) for name, value in zip(node.outputs, values) if name in last_use)
            digests.update(zip(node.outputs, given))
            for name in node.reads if live else ():
                if last_use[name] is node:
                    live.pop(name, None)
        if live:
            evaluator.latest_outputs.append({digests[name]: value for name, value in live.items()})

    @property
    def outputs(self) -> list[RunValue]:
        return [self[port.name] for port in self.graph.outputs]

    @property
    def trips(self) -> int:
        """How many its loops take in all, also where their results were known already."""
        results = (next(filter(None, node.outputs), "") for node in self.graph.nodes if node.subgraphs)
        return sum(self._evaluator.trips.get(self.digests[name], 0) for name in results if name)

    @property
    def output_digests(self) -> list[bytes]:
        return [self.digests[port.name] for port in self.graph.outputs]

    def __getitem__(self, name: str) -> RunValue:
        value = self.at_hand(name)
        return self._recompute(name) if value is None else value

    def at_hand(self, name: str) -> RunValue | None:
        """None if it would have to be computed again."""
        if name in self.graph.constants:
            return self._evaluator.held(self.graph.constants[name])
        if name in self._trial.held:
            return self._trial.held[name]
        if name in self.graph.defaults:
            return hold(self.graph.defaults[name].array)
        return self._evaluator.recall(self.digests[name])

    def _step(self, node: Node, operands: list[RunValue]) -> list[RunValue]:
        self._run.draws.clear()
        return self._evaluator.step(node, operands, self._mode, self._run)

    def _recompute(self, name: str) -> RunValue:
        """Run again as much as it takes to get back a value that was dropped."""
        env: dict[str, RunValue] = {}
        missing: set[Node] = set()

        def needs(wanted: str) -> Sequence[str]:
            if (value := self.at_hand(wanted)) is not None:
                env[wanted] = value
                return ()
            missing.add(self.graph.producers[wanted])
            return self.graph.producers[wanted].reads

        reached([name], needs)

        def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
            values = self._step(node, operands)
            for output, value in zip(node.outputs, values):
                if output:
                    self._evaluator.remember(self.digests[output], value)
            return values

        part = Graph((), (Port(name),), tuple(n for n in self.graph.nodes if n in missing))
        return walk(part, env, step)[0]
