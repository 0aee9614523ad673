"""A plan: all that a device does for one stretch of nodes at one set of sizes, ready to be run again and again.

It is a list of steps, each a `Launch` of kernel bodies or a BLAS `Multiplication`. A buffer is a constant, a place in
the arena that all plans on a device share, or an input or output whose address each run is given. Making a plan
compiles the kernels that are new.

After its last step, a run raises `RunError` if a kernel met an index out of range or divided an integer by 0. Errors
of the device, in compiling or for want of memory, pass through.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphcert.interp.arena import place
from graphcert.interp.compiled.codes import Region
from graphcert.interp.faults import FaultSites
from graphcert.interp.layout import WIDTHS, Buffer
from graphcert.kernels import render
from graphcert.kernels.blas import Multiplication
from graphcert.kernels.device import Access, Device, Memory
from graphcert.kernels.program import FAULT, KernelBody

_MAX_PARTS = 4
_MAX_PARAMETERS = 96
_LOOKBACK = 6


class LaunchCost(NamedTuple):
    """`traffic` is the bytes that the launches read and write, each element once a launch."""

    launches: int
    traffic: int


@dataclass(eq=False)
class Launch:
    """Parts that do not depend on each other, side by side in one grid."""

    parts: list[KernelBody]

    @property
    def reads(self) -> set[Buffer]:
        return {buffer for part in self.parts for buffer in part.reads}

    @property
    def writes(self) -> set[Buffer]:
        return {buffer for part in self.parts for buffer in part.writes}

    @property
    def traffic(self) -> int:
        return sum(part.traffic for part in self.parts)

    def has_room_for(self, part: KernelBody) -> bool:
        parameters = sum(len(other.parameters) for other in (*self.parts, part))
        return len(self.parts) < _MAX_PARTS and parameters <= _MAX_PARAMETERS


PlanStep = Launch | Multiplication


def launches(steps: Sequence[KernelBody | Multiplication], *, merges: bool) -> list[PlanStep]:
    planned: list[PlanStep] = []
    for step in steps:
        if isinstance(step, Multiplication):
            planned.append(step)
        elif merges and (launch := _launch_to_join(step, planned[-_LOOKBACK:])):
            launch.parts.append(step)
        else:
            planned.append(Launch([step]))
    return planned


def _launch_to_join(part: KernelBody, steps: Sequence[PlanStep]) -> Launch | None:
    """The latest that has room, and that the part may run beside."""
    for step in reversed(steps):
        conflicts = (step.writes & (part.reads | part.writes)) | (step.reads & part.writes)
        if conflicts - {FAULT}:
            break
        if isinstance(step, Launch) and step.has_room_for(part):
            return step
    return None


class DeviceState:
    """What all plans on one device share: the compiled kernels, the arena and the place for faults."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.fault = device.allocate(FAULT.size)
        self.kernels: dict[str, Any] = {}
        self._arena: tuple[int, Memory | None] = 0, None
        self.clear_fault()

    def compile(self, sources: Mapping[str, str]) -> None:
        """Those that are new, as one module."""
        new = [name for name in sources if name not in self.kernels]
        if new:
            self.kernels.update(zip(new, self.device.compile(render.module(map(sources.__getitem__, new)), new)))

    def arena(self, size: int) -> int:
        if size > self._arena[0]:
            self._arena = 0, None  # Freed first, so that both need not fit.
            self._arena = size, self.device.allocate(size)
        return self._arena[1].address if self._arena[1] else 0

    def clear_fault(self) -> None:
        self.device.upload(self.fault.address, np.zeros(3, np.int64))


class Plan:
    """`sites` are what faults refer to, and `constants` has the memory of each constant buffer."""

    def __init__(
        self,
        steps: Sequence[PlanStep],
        constants: Callable[[Buffer], Memory],
        sites: FaultSites,
        workshop: DeviceState,
    ) -> None:
        self.steps = steps
        self.cost = LaunchCost(len(steps), int(sum(step.traffic for step in steps)))
        self._sites = sites
        self._workshop = workshop
        buffers: dict[Buffer, None] = {}
        for i, step in enumerate(steps):
            for buffer in _buffers(step):
                if buffer not in buffers:
                    buffer.first = i
                buffer.last = i
                buffers[buffer] = None
        self._may_fault = FAULT in buffers
        self._kept = {buffer: constants(buffer) for buffer in buffers if buffer.region == Region.ABSOLUTE}
        self.arena_size = place(list(buffers))
        sources = {step: render.kernel(step.parts) for step in steps if isinstance(step, Launch)}
        workshop.compile(dict(sources.values()))
        self._kernels = {step: workshop.kernels[name] for step, (name, _) in sources.items()}
        self._outside = [any(buffer.region > Region.ARENA for buffer in _buffers(step)) for step in steps]
        self._calls: list[Callable[[], None]] = []
        self._arena = -1

    def calls(self, values: Sequence[int]) -> list[Callable[[], None]]:
        """One for each step, given the addresses of the inputs and outputs. Only those that use these are made anew."""
        arena = self._workshop.arena(self.arena_size)

        def address(buffer: Buffer) -> int:
            if buffer.region == Region.ARENA:
                return arena + int(buffer.start)
            if buffer.region > Region.ARENA:
                return values[buffer.region - Region.FIRST_VALUE]
            return (self._workshop.fault if buffer is FAULT else self._kept[buffer]).address

        moved, self._arena = arena != self._arena, arena
        self._calls = [
            self._call(step, address) if moved or outside else self._calls[i]
            for i, (step, outside) in enumerate(zip(self.steps, self._outside))
        ]
        return self._calls

    def run(self, values: Sequence[int]) -> None:
        for call in self.calls(values):
            call()
        if self._may_fault:
            fault = np.empty(3, np.int64)
            self._workshop.device.download(self._workshop.fault.address, fault)
            node, index, size = fault.tolist()
            if node:
                self._workshop.clear_fault()
                if size < 0:
                    raise self._sites.divided_by_zero(node - 1)
                raise self._sites.out_of_range(node - 1, index, size)

    def _call(self, step: PlanStep, address: Callable[[Buffer], int]) -> Callable[[], None]:
        device = self._workshop.device
        if isinstance(step, Multiplication):
            a, b, c = (int(address(v.buffer) + v.offset * WIDTHS[v.storage]) for v in (step.a, step.b, step.c))
            return lambda: device.multiply(step.product, a, b, c)
        ends = np.cumsum([part.blocks for part in step.parts], dtype=np.int32)
        values = (value for part in step.parts for _, _, value in part.parameters)
        args = (*ends[:-1], *(np.uint64(address(x)) if isinstance(x, Buffer) else x for x in values))
        kernel = self._kernels[step]
        blocks = int(ends[-1])
        writes = step.writes
        spans = [Access(address(buffer), buffer.size, buffer in writes) for buffer in _buffers(step)]
        return lambda: device.launch(kernel, blocks, args, spans)


def _buffers(step: PlanStep) -> list[Buffer]:
    if isinstance(step, Multiplication):
        return [step.a.buffer, step.b.buffer, step.c.buffer]
    return list(dict.fromkeys(x for part in step.parts for _, _, x in part.parameters if isinstance(x, Buffer)))
