"""Runs graphs on a device. It is the interpreter with plans in place of tapes, so control flow and caching are shared.

Each stretch of nodes is traced to primitives, and then goes through these modules in turn:

    recasting   rewrites the primitives that suit a GPU badly
    dataflow    records who uses each tensor, and which lie in memory
    planner     decides what is stored, by a kernel or by BLAS
    fusion      works out one kernel, as a `program` of values at positions (`index`)
    loops       writes that as HIP; `tiled` does for products, attention and transposes
    plan        groups the kernels into launches, places the buffers, and runs them

A value on the device is a `Resident`. Sizes that have been seen to vary become symbols, as in the interpreter, so that
a new size plans and compiles nothing.

A node that has no kernel runs on the host, with one warning for each op. A run fails as the interpreter's does, or with
a `DeviceError` from the device.
"""

import logging
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from graphcert.graph.dtypes import Array, DType
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph, Node, Port, Weight
from graphcert.graph.traversal import needs_first, reached
from graphcert.interp import plans, symbolic
from graphcert.interp.compiled.codes import Region
from graphcert.interp.faults import FaultSites
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.layout import Buffer
from graphcert.interp.segment import Folded, Head, Segment, lower
from graphcert.interp.sizes import Binding, Example, Size, SizeNeeded, at_most, current_binding, settled_shape
from graphcert.interp.tracer import Stretch, Trace, members, trace
from graphcert.interp.values import STORAGES, Held, InMemory, Mode, RunValue, hold_weight, to_arrays
from graphcert.kernels.arguments import KernelBody
from graphcert.kernels.attention import attentions
from graphcert.kernels.blas import Multiplication
from graphcert.kernels.caches import Overwriting, Room, as_appends, growths
from graphcert.kernels.choices import Choices, Way
from graphcert.kernels.dataflow import Dataflow, is_empty, is_output, operands, shape_of
from graphcert.kernels.device import Device, Memory, Placed, Work
from graphcert.kernels.launches import launches
from graphcert.kernels.plan import DeviceState, Plan
from graphcert.kernels.planner import Planner
from graphcert.kernels.products import Products
from graphcert.kernels.recasting import recast
from graphcert.kernels.resident import Resident, resident
from graphcert.kernels.segment import DeviceSegment, Fresh, Grown, LaunchCost, Made, Output
from graphcert.kernels.storing import Storer
from graphcert.kernels.tuning import DIRECT_WORK, Tuning
from graphcert.kernels.weights import is_narrow_weight
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor


class _Sites(FaultSites):
    of_appends: Collection[int] = ()

    def out_of_range(self, site: int, index: int, size: int) -> RunError:
        if site in self.of_appends:
            raise Overwriting
        return super().out_of_range(site, index, size)


class Engine(Interpreter):
    """`fuses` and `direct_work` are those of `Tuning`. Caches among the `growing` inputs grow in place.

    `cost` adds up over all runs, and `plans` counts those that were made. `on_host` has the ops that were left to the
    interpreter, for want of a kernel.
    """

    def __init__(
        self,
        device: Device,
        *,
        fuses: bool = True,
        direct_work: int = DIRECT_WORK,
        products: Way = "auto",
        growing: Sequence[Port] = (),
    ) -> None:
        super().__init__(Mode.STRICT)
        self._planner = plans.Planner(self._segment, self._symbolic_plan)
        self.device = device
        self.cost = LaunchCost()
        self.plans = 0
        self.on_host: set[str] = set()
        self._tuning = Tuning(fuses, direct_work)
        self._growing = growing
        self._expects_appends = bool(growing)
        self._choices = Choices(device, products)
        self._state = DeviceState(device)
        self._weights: WeakKeyDictionary[Weight, Held] = WeakKeyDictionary()
        self._derived: dict[Hashable, Resident] = {}
        self._needing_numbers: WeakSet[Node] = WeakSet()
        """The first nodes of the stretches whose sizes vary, but that cannot be planned with symbols."""

    @property
    def arena_size(self) -> int:
        return self._state.arena_size

    def adopt(self, value: Any) -> Held | None:
        placed = self.device.adopt(value)
        return Resident(self.device, placed.dtype, placed.shape, placed) if placed else None

    def shared(self, value: RunValue) -> Any:
        """An output as the device's own arrays, if it has such of that type.

        It is copied if its memory is also that of a weight, an input or another output. Only caches share theirs.
        """
        if type(value) is tuple:
            return list(map(self.shared, value))
        if not isinstance(value, Held) or value.dtype not in STORAGES:
            return to_arrays(value)
        result = resident(self.device, value)
        owner = result.placed.memory.owner if result.placed else None
        if result.placed and (isinstance(owner, Room) or (isinstance(owner, Fresh) and owner.claim())):
            return self.device.share(result.placed)
        copy = self.device.allocate(max(1, result.nbytes))
        self.device.copy(copy.address, result.memory.address, result.nbytes)
        return self.device.share(Placed(copy, value.dtype, value.shape, None))

    def run(self, graph: Graph, feeds: Mapping[str, RunValue], run: Run) -> list[RunValue]:
        """An input is uploaded once, however many plans read it."""
        self.device.resume()
        feeds, draws = {name: self._resident(value) for name, value in feeds.items()}, run.draws.copy()
        try:
            return super().run(graph, feeds, run)
        except Overwriting:  # As in a batch that is padded on the right, which will then do so at every step.
            self._expects_appends, run.draws = False, draws
            self._programs.clear()
            return super().run(graph, feeds, run)

    def _resident(self, value: RunValue) -> RunValue:
        return resident(self.device, value) if isinstance(value, Held) and value.dtype in STORAGES else value

    def _weight(self, weight: Weight) -> Held:
        if weight not in self._weights:
            held = hold_weight(weight)
            self._weights[weight] = resident(self.device, held) if held.dtype in STORAGES else held
        return self._weights[weight]

    def _direct(self, node: Node, inputs: Sequence[RunValue | None], run: Run) -> list[RunValue]:
        self._warn(node)
        return super()._direct(node, inputs, run)

    def _segment(self, stretch: Stretch) -> Segment:
        traced, first = trace(stretch, _has_kernels), stretch.nodes[stretch.start]
        if traced.end > stretch.start:
            tuning = replace(self._tuning, passes_sizes=first in self._needing_numbers)
            return self._planned(traced, tuning).bound(Binding({}))
        self._warn(first)
        return lower(replace(stretch, nodes=stretch.nodes[: stretch.start + 1]), self.mode, 1)

    def _symbolic_plan(self, stretch: Stretch, example: Example) -> plans.Plan | None:
        tracing, lower = partial(trace, accepts=_has_kernels), partial(self._planned, tuning=self._tuning)
        plan = symbolic.plan(stretch, example, self.mode, tracing, lower)
        if plan is None:
            self._needing_numbers.add(stretch.nodes[stretch.start])
        return plan

    def _warn(self, node: Node) -> None:
        if node.kind not in self.on_host:
            self.on_host.add(node.kind)
            logging.getLogger("graphcert").warning(
                "warning: %s has no kernel for this use, and runs on the host", node.kind
            )

    def _derive(
        self, key: Hashable, dtype: DType, shape: tuple[int, ...], make: Callable[[], Sequence[Array]]
    ) -> Tensor:
        held = self._derived.setdefault(key, Resident(self.device, dtype, shape, make))
        return Tensor(InMemory(held, None), (), dtype, shape)

    def _planned(self, traced: Trace, tuning: Tuning) -> DeviceSegment:
        self.plans += 1
        tracer, wanted = traced.tracer, members(traced.wanted.values())
        _settle(wanted)
        appends = as_appends(wanted) if self._expects_appends else set()
        flow = Dataflow(wanted, recast(wanted, self._derive, tuning))
        fused = list(attentions(flow)) if tuning.fuses else []
        flow.marks.inner.update(x for attention in fused for x in (*attention.between, *attention.masks))
        largest = traced.largest(without=flow.marks.inner)  # Nothing is planned past the limit.
        sites = _Sites(traced.labels)
        nodes = {x: sites.site(x, i) for i, results in enumerate(traced.results) for x in _inside(results)}
        sites.of_appends = {nodes[check] for check in appends}
        given = ((tracer.operand(port.name), port) for port in self._growing if port.name in tracer.inputs)
        growing = growths(flow, wanted, {x: port for x, port in given if isinstance(x, Tensor)})
        storer = Storer(flow, nodes, tuning)

        def constant(buffer: Buffer) -> Memory:
            return resident(self.device, storer.constants[buffer]).memory

        planner = Planner(storer, Products(storer, self._choices, partial(self._rehearsal, constant, sites)))
        planner.plan(fused, growing)
        results: list[Size | Grown] = []

        def result(buffer: Buffer, made: Size | Grown) -> int:
            if buffer.region == Region.ARENA:
                buffer.region = Region.FIRST_VALUE + tracer.slots + len(results)
                results.append(made)
            return int(buffer.region - Region.FIRST_VALUE)

        def output(x: Tensor) -> Made:
            if not operands(x):
                return Folded(x.dtype, shape_of(x), None if x.known is None else tuple(x.values()))
            buffer = planner.whole(x).buffer
            return Output(result(buffer, buffer.size), x.dtype, shape_of(x))

        placed: dict[Tensor, Made] = {}
        for concat, (x, slot, axis) in growing.items():
            placed[x] = Output(result(planner.rooms[concat].buffer, Grown(slot, axis, x.shape)), x.dtype, x.shape)
        # The last first, since its kernel may store earlier ones on its way.
        placed |= {x: output(x) for x in sorted(set(wanted) - placed.keys(), key=flow.order.__getitem__, reverse=True)}
        outputs = {
            name: [placed[x] for x in v] if isinstance(v, tuple) else placed[v] for name, v in traced.wanted.items()
        }
        plan = Plan(launches(storer.steps, merges=tuning.fuses), constant, sites, self._state)
        used = {buffer.region - Region.FIRST_VALUE for buffer in plan.buffers}
        used |= {x.slot for x in placed.values() if isinstance(x, Output)}
        head = Head(traced.end, tuple(tracer.inputs), tracer.read, largest)
        return DeviceSegment(head, plan, frozenset(used), results, outputs, self.device, self.cost)

    def _rehearsal(
        self, constant: Callable[[Buffer], Memory], sites: FaultSites, steps: Sequence[KernelBody | Multiplication]
    ) -> Work:
        """The steps on zeros, for their time alone. Its faults go to a place of its own."""
        state = DeviceState(self.device)
        state.kernels = self._state.kernels
        plan = Plan(launches(steps, merges=True), constant, sites, state)
        sizes = plan.sizes(current_binding())
        largest = max([1, *(sizes.binding(x.size) for x in plan.buffers if x.region > Region.ARENA)])
        inputs, slots = self.device.allocate(largest), max(buffer.region for buffer in plan.buffers)
        self.device.clear(inputs.address, largest)
        self.device.clear(state.arena(sizes.arena_size, 0), sizes.arena_size)
        return lambda: plan.start(sizes, [inputs.address] * slots)


def _settle(wanted: Sequence[Tensor]) -> None:
    """Gives every tensor settled dims, and guards what only a trace with numbers has checked."""
    for x in needs_first(wanted, lambda x: x.args):
        x.shape = settled_shape(x.shape)
        match x.prim:
            case prim.Opaque():
                raise SizeNeeded
            case prim.Strided(axis, start, step) if not is_empty(x):
                ends = start, start + (x.shape[axis] - 1) * step
                if not all(at_most(0, end) and at_most(end + 1, x.args[0].shape[axis]) for end in ends):
                    raise SizeNeeded


def _inside(results: Sequence[Tensor]) -> set[Tensor]:
    """The primitives of one node."""
    return reached(results, lambda x: (arg for arg in x.args if not is_output(arg)))


def _has_kernels(results: Sequence[Tensor]) -> bool:
    """There are none for 8-bit floats and strings. Integers of under 8 bits can only be weights that are widened."""
    inside = _inside(results)
    given = ((x, arg) for x in inside for arg in x.args if arg.dtype not in STORAGES)
    widens = all(x.function in ("cast", "convert") and is_narrow_weight(arg) for x, arg in given)
    return widens and all(x.dtype in STORAGES or is_narrow_weight(x) for x in inside)
