"""Runs graphs on a device. It is the interpreter with plans in place of tapes, so control flow and caching are shared.

Each stretch of nodes is traced to primitives, and then goes through these modules in turn:

    recasting   rewrites the primitives that suit a GPU badly
    dataflow    records who uses each tensor, and which lie in memory
    planner     decides what is stored, by a kernel or by BLAS
    fusion      works out one kernel, as a `program` of values at positions (`index`)
    render      writes that as HIP
    plan        groups the kernels into launches, places the buffers, and runs them

A value on the device is a `Resident`. The inputs' symbolic sizes are marked `Varying`, so that a new size makes a new
plan, but as a rule compiles nothing.

A node that has no kernel runs on the host, with one warning for each op. A run fails as the interpreter's does, or with
a `DeviceError` from the device.
"""

import logging
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import Array, DType
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.traversal import reached
from graphcert.graph.types import TensorType, Type
from graphcert.interp import plans
from graphcert.interp.compiled.codes import Region
from graphcert.interp.faults import FaultSites
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.segment import Head, Segment, lower
from graphcert.interp.tracer import Stretch, Trace, members, trace
from graphcert.interp.values import STORAGES, Held, InMemory, Mode, RunValue, hold, hold_weight, tensors
from graphcert.kernels.dataflow import Dataflow, is_output, operands, shape_of, size_of
from graphcert.kernels.device import Device, Memory
from graphcert.kernels.index import Varying
from graphcert.kernels.plan import DeviceState, LaunchCost, Plan, launches
from graphcert.kernels.planner import Planner
from graphcert.kernels.recasting import DIRECT_WORK, dots, join_products, order_scatters
from graphcert.kernels.resident import Resident, resident
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor

_WIDEST_LOAD = 16


class _DeviceOutput(NamedTuple):
    """A tensor that is the whole of the `slot`-th among the plan's inputs and results."""

    slot: int
    dtype: DType
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _PlanSegment:
    """`used` are the inputs that it reads on the device, and `results` the sizes of what it writes there."""

    head: Head
    plan: Plan
    used: frozenset[int]
    results: Sequence[int]
    outputs: Mapping[str, _DeviceOutput | Held | list[_DeviceOutput | Held]]
    engine: "Engine"

    def run(self, env: MutableMapping[str, RunValue], seed: int, amplitude: float) -> None:
        device = self.engine.device
        given = [x for name in self.head.inputs for x in tensors(env[name])]
        memories = [resident(device, x).memory if i in self.used else Memory(0, None) for i, x in enumerate(given)]
        memories += map(device.allocate, self.results)
        self.engine.execute(self.plan, [memory.address for memory in memories])

        def built(output: _DeviceOutput | Held) -> Held:
            if isinstance(output, Held):
                return output
            return Resident(device, output.dtype, output.shape, memories[output.slot])

        for name, output in self.outputs.items():
            env[name] = tuple(map(built, output)) if isinstance(output, list) else built(output)


class Engine(Interpreter):
    """Unless it `fuses`, each node is launched on its own. `cost` adds up over all runs.

    `on_host` has the ops that were left to the interpreter, for want of a kernel.
    """

    def __init__(self, device: Device, *, fuses: bool = True, direct_work: int = DIRECT_WORK) -> None:
        super().__init__(Mode.STRICT)
        self._planner = plans.Planner(self._segment, None)
        self.device = device
        self.cost = LaunchCost(0, 0)
        self.on_host: set[str] = set()
        self._fuses = fuses
        self._direct_work = direct_work if fuses else 0
        self._workshop = DeviceState(device)
        self._weights: WeakKeyDictionary[Weight, Held] = WeakKeyDictionary()
        self._derived: dict[Hashable, Resident] = {}

    def adopt(self, value: Any) -> Held | None:
        """An array that is on the device already. It is copied only if it is not aligned for wide loads."""
        adopted = self.device.adopt(value)
        if adopted is None:
            return None
        memory, dtype, shape, strides = adopted
        if strides is not None:
            raise InputError(
                "an input on the GPU is not contiguous; pass cupy.ascontiguousarray(x), or x.contiguous() in PyTorch"
            )
        held = Resident(self.device, dtype, shape, memory)
        if memory.address % _WIDEST_LOAD and held.nbytes:
            held = Resident(self.device, dtype, shape, self.device.allocate(held.nbytes))
            self.device.copy(held.memory.address, memory.address, held.nbytes)
        return held

    def run(self, graph: Graph, feeds: Mapping[str, RunValue], run: Run) -> list[RunValue]:
        marked = dict(feeds)
        for port in graph.inputs:
            held = feeds.get(port.name)
            if isinstance(held, Held) and held.dtype in STORAGES:
                held = marked[port.name] = resident(self.device, held)
                held.shape = _marked(held.shape, port.type)
        return super().run(graph, marked, run)

    def execute(self, plan: Plan, addresses: Sequence[int]) -> None:
        self.cost = LaunchCost(self.cost.launches + plan.cost.launches, self.cost.traffic + plan.cost.traffic)
        plan.run(addresses)

    def _weight(self, weight: Weight) -> Held:
        if weight not in self._weights:
            held = hold_weight(weight)
            self._weights[weight] = resident(self.device, held) if held.dtype in STORAGES else held
        return self._weights[weight]

    def _direct(self, node: Node, inputs: Sequence[RunValue | None], run: Run) -> list[RunValue]:
        self._warn(node)
        return super()._direct(node, inputs, run)

    def _segment(self, stretch: Stretch) -> Segment:
        traced = trace(stretch, _has_kernels)
        largest = traced.largest()  # Nothing is planned past the limit.
        if traced.end > stretch.start:
            return self._planned(traced, largest)
        self._warn(stretch.nodes[stretch.start])
        return lower(replace(stretch, nodes=stretch.nodes[: stretch.start + 1]), self.mode, 1)

    def _warn(self, node: Node) -> None:
        if node.kind not in self.on_host:
            self.on_host.add(node.kind)
            logging.getLogger("graphcert").warning(
                "warning: %s has no kernel for this use, and runs on the host", node.kind
            )

    def _derive(self, key: Hashable, dtype: DType, shape: tuple[int, ...], make: Callable[[], Array]) -> InMemory:
        return InMemory(self._derived.setdefault(key, Resident(self.device, dtype, shape, make)), None)

    def _planned(self, traced: Trace, largest: tuple[Dim, ...]) -> Segment:
        tracer, wanted = traced.tracer, members(traced.wanted.values())
        order_scatters(wanted)
        in_kernels = dots(wanted, self._direct_work)
        if self._fuses:
            join_products(wanted, in_kernels, self._derive)
        sites = FaultSites(traced.labels)
        nodes = {x: sites.site(x, i) for i, results in enumerate(traced.results) for x in _inside(results)}
        planner = Planner(Dataflow(wanted, in_kernels), nodes, self._derive, fuses=self._fuses)
        results: list[int] = []

        def output(x: Tensor) -> _DeviceOutput | Held:
            if not operands(x):
                known = tuple(x.values())
                return hold(np.array(known, x.dtype).reshape(shape_of(x)), None if x.known is None else known)
            buffer = planner.whole(x).buffer
            if buffer.region == Region.ARENA:
                buffer.region = Region.FIRST_VALUE + tracer.slots + len(results)
                results.append(buffer.size)
            return _DeviceOutput(buffer.region - Region.FIRST_VALUE, x.dtype, shape_of(x))

        # The last first, since its kernel may store earlier ones on its way.
        placed = {x: output(x) for x in sorted(wanted, key=nodes.__getitem__, reverse=True)}
        outputs = {
            name: [placed[x] for x in v] if isinstance(v, tuple) else placed[v] for name, v in traced.wanted.items()
        }
        steps = launches(planner.steps, merges=self._fuses)
        plan = Plan(steps, lambda b: resident(self.device, planner.constants[b]).memory, sites, self._workshop)
        used = {buffer.region - Region.FIRST_VALUE for step in steps for buffer in step.reads}
        used |= {x.slot for x in placed.values() if isinstance(x, _DeviceOutput)}
        head = Head(traced.end, tuple(tracer.inputs), tracer.read, largest)
        return _PlanSegment(head, plan, frozenset(used), results, outputs, self)


def _marked(shape: tuple[int, ...], stated: Type) -> tuple[int, ...]:
    """Every size varies but those that the model states as numbers."""
    dims = stated.shape if isinstance(stated, TensorType) else None
    if dims is None or len(dims) != len(shape):
        return tuple(map(Varying, shape))
    return tuple(size if isinstance(dim, int) else Varying(size) for size, dim in zip(shape, dims))


def _inside(results: Sequence[Tensor]) -> set[Tensor]:
    """The primitives of one node."""
    return reached(results, lambda x: (arg for arg in x.args if not is_output(arg)))


def _has_kernels(results: Sequence[Tensor]) -> bool:
    """There are none for sorting, or for types of fewer than 8 bits, 8-bit floats and strings."""
    inside = _inside(results)
    types = {y.dtype for x in inside for y in (x, *x.args)}
    return types <= STORAGES.keys() and not any(isinstance(x.prim, prim.Argsort) and size_of(x) for x in inside)
