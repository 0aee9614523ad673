"""The interpreter: it runs a graph on the CPU, in one of the modes of `values.py`.

A graph runs as a series of segments. A segment is a stretch of nodes that is traced to primitives (`tracer`), lowered
(`lowering`) to a `tape`, and kept for inputs of such shapes (`plans`). Between the segments stand the nodes that cannot
be traced, such as control flow and direct ops, which run one at a time. Values pass by name, in an `env` of
`RunValue`s.

It raises `RunError` where the graph fails on these inputs, and `ModelError` where a node is not valid ONNX; both name
the node. A `LimitError` says that the `Run` has passed a limit, and an `UnsupportedError` that we lack an op.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from graphcert.graph.dtypes import INT64
from graphcert.graph.errors import LimitError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node, Port, Weight
from graphcert.graph.limits import MAX_ELEMENTS, MAX_TRIPS, REPLANNED_TRIPS
from graphcert.interp import strings, symbolic
from graphcert.interp.control import Control
from graphcert.interp.placement import just_in_time
from graphcert.interp.plans import Planner, SegmentCache
from graphcert.interp.segment import Segment, assemble, for_a_tape, lower
from graphcert.interp.tracer import STAND_IN, Stretch, blame, is_traced
from graphcert.interp.values import (
    ABSENT,
    Held,
    Maps,
    Mode,
    RunValue,
    from_arrays,
    handed_over,
    hold,
    hold_weight,
    tensors,
    to_arrays,
)
from graphcert.ops import kinds, registry
from graphcert.ops.ml.numbering import states_strings
from graphcert.ops.standard.creation import stated_constant
from graphcert.ops.standard.random import survivors
from graphcert.ops.tensor import Tensor, constant, opaque

_NO_MEMORY = "the run needs more memory than there is"


@dataclass
class Run:
    """The settings of one run, and what it has used up.

    `seed` fixes what random ops draw, each from its own stream. `shake` and `amplitude` (in ulps) steer jitter mode.
    `work` counts steps on single elements, and `lowered` the words of new tapes.
    `rounded` is set once anything has run on which the modes may differ.
    Whoever wants to see each node of a subgraph runs those with `subgraph`.
    """

    seed: int = 0
    shake: int = 0
    amplitude: float = 1.0
    max_elements: int = MAX_ELEMENTS
    max_trips: int = MAX_TRIPS
    max_work: float = float("inf")
    trips: int = 0
    work: int = 0
    lowered: int = 0
    rounded: bool = False
    draws: Counter[str] = field(default_factory=Counter)
    subgraph: Callable[[Graph, Mapping[str, RunValue]], list[RunValue]] | None = None
    _lowered_by_last_trip: int = 0

    def generator(self, node: Node) -> np.random.Generator:
        stream = node.stream
        self.draws[stream] += 1
        key = int.from_bytes(hashlib.sha256(stream.encode()).digest()[:8])
        return np.random.default_rng([self.seed, key, self.draws[stream]])

    def trip(self) -> None:
        self.trips += REPLANNED_TRIPS if self.lowered > self._lowered_by_last_trip else 1
        self._lowered_by_last_trip = self.lowered
        self.expect_trips(0)

    def expect_trips(self, count: float) -> None:
        if self.trips + count > self.max_trips:
            raise LimitError(f"loops pass the limit of {self.max_trips:,} trips")

    def spend(self, elements: int, work: int) -> None:
        self.work += work
        if elements > self.max_elements:
            raise LimitError(f"a tensor of {elements:,} elements passes the limit of {self.max_elements:,}")
        if self.work > self.max_work:
            raise LimitError("the run passes the limit on work")


class _Program:
    """A graph as it is run: its nodes in their order, and the segments that start at each."""

    def __init__(self, graph: Graph, held: Callable[[Weight], Held]) -> None:
        self.constants = {name: held(weight) for name, weight in graph.constants.items()}
        self.defaults = {name: held(weight).as_data() for name, weight in graph.defaults.items()}
        self.nodes = just_in_time(graph)
        self.last_use = {name: i for i, node in enumerate(self.nodes) for name in node.reads}
        self.last_use.update({port.name: len(self.nodes) for port in graph.outputs})
        self._segments: defaultdict[int, SegmentCache] = defaultdict(SegmentCache)
        self._planning = Lock()

    def segment(self, start: int, env: Mapping[str, RunValue], planner: Planner, run: Run) -> Segment:
        with self._planning:
            cache = self._segments[start]
            if segment := cache.known(env):
                return segment
            stretch = Stretch(
                self.nodes, start, env, self.constants, self._is_needed_after, max(run.max_elements, MAX_ELEMENTS)
            )
            segment, lowered = cache.new(stretch, planner)
        run.lowered += lowered
        return segment

    def _is_needed_after(self, name: str, end: int) -> bool:
        return self.last_use.get(name, -1) >= end


class Interpreter:
    """Runs graphs in one mode, and keeps their tapes for as long as the graphs live."""

    def __init__(self, mode: Mode, threads: int = 1) -> None:
        self.mode = mode
        # The noise of jitter mode depends on the sizes, and on which elements are known.
        tape = partial(assemble, mode=mode, threads=threads)
        plan = None if mode is Mode.JITTER else partial(symbolic.plan, mode=mode, tracing=for_a_tape, lower=tape)
        self._planner = Planner(partial(lower, mode=mode, threads=threads), plan)
        self._programs: WeakKeyDictionary[Graph, _Program] = WeakKeyDictionary()
        self._stand_ins: dict[bytes, Graph] = {}

    def adopt(self, value: object) -> Held | None:
        """A caller's array that can be used where it lies, though it is not in the host's memory."""
        return None

    def shared(self, value: RunValue) -> object:
        """An output for the caller, left in the memory that it lies in."""
        return handed_over([value])[0]

    def run(self, graph: Graph, feeds: Mapping[str, RunValue], run: Run) -> list[RunValue]:
        """`feeds` holds the graph's inputs and captures."""
        program = self._programs.get(graph) or self._programs.setdefault(graph, _Program(graph, self._weight))
        env: dict[str, RunValue] = {**program.constants, **program.defaults, **feeds}
        nodes, start = program.nodes, 0
        try:
            while start < len(nodes):
                node = nodes[start]
                if is_traced(node, env):
                    segment = program.segment(start, env, self._planner, run)
                    head = segment.head
                    run.spend(max(head.largest), head.work)
                    run.rounded |= head.rounds
                    segment.run(env, run.shake, run.amplitude)
                    used, start = head.inputs, head.end
                else:
                    env.update(zip(node.outputs, self.step(node, [env[name] for name in node.reads], run)))
                    used, start = node.reads, start + 1
                for name in used:
                    if program.last_use[name] < start:
                        env.pop(name, None)
        except MemoryError:
            raise LimitError(_NO_MEMORY) from None
        return [env[port.name] for port in graph.outputs]

    def step(self, node: Node, operands: Sequence[RunValue], run: Run) -> list[RunValue]:
        """Run one node on the values of its `reads`. An output that is left out comes back as an empty sequence."""
        try:
            return self._step(node, operands, run)
        except (RunError, ModelError) as error:
            raise type(error)(f"{blame(node)}{error}") from None
        except MemoryError:
            raise LimitError(blame(node) + _NO_MEMORY) from None

    def _step(self, node: Node, operands: Sequence[RunValue], run: Run) -> list[RunValue]:
        env = dict(zip(node.reads, operands))
        if is_traced(node, env):
            graph = self._stand_ins.get(node.form) or self._stand_ins.setdefault(node.form, _stand_in(node))
            results = iter(self.run(graph, {port.name: x for port, x in zip(graph.inputs, operands)}, run))
            return [next(results) if name else () for name in node.outputs]
        if node.kind in registry.CONTROL_FLOW:
            return Control(node, env, run.subgraph or partial(self.run, run=run), run).results()
        if any(isinstance(x, Maps) for x in operands) and not kinds.is_identity(node):
            raise UnsupportedError(f"{node.kind} is not implemented for maps")
        if kinds.makes_maps(node):
            return [_maps(node, operands)]
        if registry.definition(node).direct:
            return self._direct(node, [env[name] if name else None for name in node.inputs], run)
        return self._special(node, env, run)

    def _weight(self, weight: Weight) -> Held:
        return hold_weight(weight)

    def _special(self, node: Node, env: Mapping[str, RunValue], run: Run) -> list[RunValue]:
        """An op that is traced as a rule, but not on these operands."""
        operands = [env[name] for name in node.reads]
        if kinds.is_identity(node):
            return operands
        if stated := stated_constant(node):
            return [hold(stated.array)]
        _check_types(node, [env[name] if name else None for name in node.inputs])
        if any(x is ABSENT for x in operands):
            raise ModelError("not valid ONNX: it does not take an optional")
        if kinds.only_rearranges(node):
            return [_rearranged(node, operands)]
        if states_strings(node):
            return strings.with_numbered_attributes(node, tensors(operands[0])[0], partial(self._step, run=run))
        if kinds.training_flag(node):
            return self._with_drawn_mask(node, env, run)
        return strings.as_numbers(node, operands, lambda numbers: self._step(node, numbers, run))

    def _with_drawn_mask(self, node: Node, env: Mapping[str, RunValue], run: Run) -> list[RunValue]:
        """A Dropout in training mode. With its mask as one more operand, it is traced like any other node."""
        operands = [env[name] for name in node.reads]
        (x,) = tensors(operands[0])
        ratio = tensors(env[node.inputs[1]])[0].declared() if node.inputs[1] else None
        kept = hold(survivors(x.shape, ratio, run.generator(node), node.attrs.get("seed")))
        return self._step(replace(node, inputs=(*node.inputs, f"{node.inputs[0]} kept")), [*operands, kept], run)

    def _direct(self, node: Node, inputs: Sequence[RunValue | None], run: Run) -> list[RunValue]:
        definition = registry.definition(node)
        _check_types(node, inputs)
        extras = {"rng": run.generator(node)} if definition.draws else {}
        given = (None if x is None else to_arrays(x) for x in inputs)
        arrays = [tuple(x) if isinstance(x, list) else x for x in given]
        # What goes into or out of an optional stays as it is, and is not rounded to its declared type.
        handed = {id(array): x for array, x in zip(arrays, inputs) if x is not None and kinds.handles_optionals(node)}
        made = registry.call(definition.function, node, arrays, **extras)
        results = [handed[id(y)] if id(y) in handed else from_arrays(y) for y in made]
        read, written = ([x.size for value in side if value for x in tensors(value)] for side in (inputs, results))
        run.spend(max(written, default=0), sum(read) + sum(written))
        return results


def _rearranged(node: Node, operands: Sequence[RunValue]) -> RunValue:
    """These ops never look inside a sequence's members, so their definitions take them as they are held."""
    position = kinds.position_slot(node)
    given = [constant(tensors(x)[0].declared()) if i == position else x for i, x in enumerate(operands)]
    (result,) = registry.call(registry.definition(node).function, node, given)
    return hold(np.array(result.scalar(), INT64)) if isinstance(result, Tensor) else cast(RunValue, result)


def _maps(node: Node, operands: Sequence[RunValue]) -> Maps:
    """The values stay as they are held, and are not rounded to their declared type."""
    _check_types(node, operands)
    x = tensors(operands[0])[0]
    ((keys, values),) = registry.call(registry.definition(node).function, node, [x.array])
    return Maps((hold(keys), Held(values, x.dtype)))


def _check_types(node: Node, inputs: Sequence[RunValue | None]) -> None:
    registry.check_types(node, [opaque(x.dtype, x.shape) if isinstance(x, Held) else x for x in inputs])


def _stand_in(node: Node) -> Graph:
    """A graph that serves every node of the same form."""
    inputs = tuple(name and f"in{i}" for i, name in enumerate(node.inputs))
    outputs = tuple(name and f"out{i}" for i, name in enumerate(node.outputs))
    ports = (tuple(Port(name) for name in side if name) for side in (inputs, outputs))
    return Graph(next(ports), next(ports), (replace(node, inputs=inputs, outputs=outputs, name=STAND_IN),))
