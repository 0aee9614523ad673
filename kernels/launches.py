"""Kernel bodies that do not depend on each other share a launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphcert.interp.layout import Buffer
from graphcert.interp.sizes import Size
from graphcert.kernels.arguments import FAULT, KernelBody
from graphcert.kernels.blas import Multiplication

_MAX_PARTS = 4
_MAX_PARAMETERS = 64
_LOOKBACK = 6


@dataclass(eq=False)
class Launch:
    """Its parts stand side by side in one grid."""

    parts: list[KernelBody]

    @property
    def reads(self) -> set[Buffer]:
        return {buffer for part in self.parts for buffer in part.reads}

    @property
    def writes(self) -> set[Buffer]:
        return {buffer for part in self.parts for buffer in part.writes}

    @property
    def traffic(self) -> Size:
        return sum(part.traffic for part in self.parts)

    def has_room_for(self, part: KernelBody) -> bool:
        parts = (*self.parts, part)
        parameters = sum(len(other.parameters) for other in parts)
        return len(parts) <= _MAX_PARTS and parameters <= _MAX_PARAMETERS and not any(x.headers for x in parts)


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


def buffers_of(step: PlanStep) -> list[Buffer]:
    if isinstance(step, Multiplication):
        return [step.a.buffer, step.b.buffer, step.c.buffer]
    return list(dict.fromkeys(x for part in step.parts for _, _, x in part.parameters if isinstance(x, Buffer)))


def _launch_to_join(part: KernelBody, steps: Sequence[PlanStep]) -> Launch | None:
    """The latest that has room, and that the part may run beside."""
    for step in reversed(steps):
        conflicts = (step.writes & (part.reads | part.writes)) | (step.reads & part.writes)
        if conflicts - {FAULT}:
            break
        if isinstance(step, Launch) and step.has_room_for(part):
            return step
    return None
