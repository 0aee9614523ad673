"""A stretch of nodes as a plan on a device, with how its inputs and results pass from and to the rest of a run."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from graphcert.graph.dtypes import DType
from graphcert.interp.segment import Folded, Head
from graphcert.interp.sizes import Binding, Size
from graphcert.interp.values import Held, RunValue, tensors
from graphcert.kernels.caches import grown
from graphcert.kernels.device import Device, Memory, Placed
from graphcert.kernels.plan import Plan, Sizes
from graphcert.kernels.resident import Resident, resident

_UNUSED = Memory(0, None)


@dataclass
class LaunchCost:
    """`traffic` is the bytes that the launches read and write, each element once a launch."""

    launches: int = 0
    traffic: int = 0


class Output(NamedTuple):
    """A tensor that is the whole of the `slot`-th among the plan's inputs and results."""

    slot: int
    dtype: DType
    shape: tuple[Size, ...]


class Grown(NamedTuple):
    """A result that starts with the input in this `slot`, and is longer along the `axis`."""

    slot: int
    axis: int
    shape: tuple[Size, ...]


@dataclass(eq=False)
class Fresh:
    """It owns the memory of a plan's result."""

    memory: Memory
    is_claimed: bool = False

    def claim(self) -> bool:
        """Whether the caller may have it, which is so only once."""
        was_claimed, self.is_claimed = self.is_claimed, True
        return not was_claimed


Made: TypeAlias = Output | Folded


@dataclass(frozen=True, eq=False)
class DeviceSegment:
    """`used` are the inputs that it reads on the device. Of each of its `results` it has the bytes, or how it grows.

    It runs once it is bound, and so has `sizes`. Each run adds to the `cost`.
    """

    head: Head
    plan: Plan
    used: frozenset[int]
    results: Sequence[Size | Grown]
    outputs: Mapping[str, Made | list[Made]]
    device: Device
    cost: LaunchCost
    sizes: Sizes | None = None

    def bound(self, binding: Binding) -> DeviceSegment:
        return replace(self, head=self.head.bound(binding), sizes=self.plan.sizes(binding))

    def run(self, env: MutableMapping[str, RunValue], seed: int, amplitude: float) -> None:
        assert self.sizes
        device, binding = self.device, self.sizes.binding
        given = [x for name in self.head.inputs for x in tensors(env[name])]
        memories = [resident(device, x).memory if i in self.used else _UNUSED for i, x in enumerate(given)]
        caches: dict[int, Placed] = {}
        for result in self.results:
            if isinstance(result, Grown):
                cache = grown(device, given[result.slot], result.axis, tuple(map(binding, result.shape)))
                caches[len(memories)] = cache
                memories.append(cache.memory)
            else:
                memory = device.allocate(binding(result))
                memories.append(Memory(memory.address, Fresh(memory)))
        self.cost.launches += len(self.plan.steps)
        self.cost.traffic += self.sizes.traffic
        self.plan.run(self.sizes, [memory.address for memory in memories])

        def built(made: Made) -> Held:
            if isinstance(made, Folded):
                return made.bound(binding)
            placed = caches.get(made.slot) or Placed(
                memories[made.slot], made.dtype, tuple(map(binding, made.shape)), None
            )
            return Resident(device, made.dtype, placed.shape, placed)

        for name, made in self.outputs.items():
            env[name] = tuple(map(built, made)) if isinstance(made, list) else built(made)
