"""Results that grow in place, as a decoder's keys and values do.

A result that is an input with something joined to its end gets memory with room to spare. When that result comes back
as the input, only the new part is written. Nothing that an earlier result shows is ever written to, so each keeps its
value: if a result is fed back twice, or cut short, it is copied to new memory.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from graphcert.graph.dtypes import DType
from graphcert.graph.ir import Port
from graphcert.graph.types import TensorType
from graphcert.interp.layout import row_major
from graphcert.interp.sizes import at_most, settled
from graphcert.interp.values import STORAGES, Held, InMemory
from graphcert.kernels.dataflow import Dataflow, operands
from graphcert.kernels.device import Device, Memory, Placed
from graphcert.kernels.resident import Resident, resident
from graphcert.ops import prim
from graphcert.ops.demands import within
from graphcert.ops.primitives import strided
from graphcert.ops.tensor import Tensor, where

_LEAST_ROOM = 256


class Growth(NamedTuple):
    """A `result` that is the input in this `slot`, and more along the `axis`."""

    result: Tensor
    slot: int
    axis: int


@dataclass(eq=False)
class Room:
    """It owns the memory of a cache. `shape` is that of the latest result in it."""

    memory: Memory
    length: int
    dtype: DType
    strides: tuple[int, ...]
    shape: tuple[int, ...]


class Overwriting(Exception):
    """A cache that was to grow in place needs some of its past written over. No result has changed."""


def as_appends(wanted: Iterable[Tensor]) -> set[Tensor]:
    """A cache with a length for each row keeps that much of its past. Mostly that is all, and it is then a Concat.

    Such results are rewritten, and this gives the checks that fail where it is not so.
    """
    checks = set()
    for x in (result.args[0] for result in wanted if operands(result)):
        if x.function != "where" or x.args[0].function != "lt" or not isinstance(x.args[1].prim, prim.Pad):
            continue
        (places, kept), past = x.args[0].args, x.args[1].args[0]
        axes = [axis for axis, (old, new) in enumerate(zip(past.shape, x.shape)) if old != new]
        is_appended = len(axes) == 1 and x.args[1].shape == x.shape and all(n == 0 for n in x.args[1].prim.before)
        counts = isinstance(places.prim, prim.Reshape) and isinstance(places.args[0].prim, prim.Iota)
        if not is_appended or not counts or not isinstance(past.prim, InMemory) or kept.known is not None:
            continue
        (axis,) = axes
        if places.shape != tuple(size if i == axis else 1 for i, size in enumerate(x.shape)):
            continue
        held = past.shape[axis]
        if at_most(x.shape[axis], held):  # A preallocated cache, whose size only seems to be another.
            continue
        checked = within(kept, "", held, None, usual=(held, held))
        new = strided(where(places < checked, *x.args[1:]), axis, held, settled(x.shape[axis] - held))
        x.prim, x.args = prim.Concat(axis), (past, new)
        checks.add(checked.args[0])
    return checks


def growths(flow: Dataflow, wanted: Iterable[Tensor], inputs: Mapping[Tensor, Port]) -> dict[Tensor, Growth]:
    """By their Concat. A cache is one of the model's `inputs` with a dynamic axis of tokens in its middle."""
    found: dict[Tensor, Growth] = {}
    for result in wanted:
        x, views = flow.base(result)
        if not isinstance(x.prim, prim.Concat) or not operands(x) or any(view.shape != x.shape for view in views):
            continue
        past, axis = x.args[0].prim, x.prim.axis
        is_plain = all(isinstance(view.prim, prim.Rounding) for view in views) and flow.storage(x) is STORAGES[x.dtype]
        is_cache = x.args[0] in inputs and 0 < axis < x.rank - 1 and _is_dynamic(inputs[x.args[0]], axis)
        slot = past.slot if isinstance(past, InMemory) and is_cache else None
        if is_plain and slot is not None and all(slot != other.slot for other in found.values()):
            found[x] = Growth(result, slot, axis)
    return found


def _is_dynamic(port: Port, axis: int) -> bool:
    shape = port.type.shape if isinstance(port.type, TensorType) else None
    return shape is None or axis >= len(shape) or not isinstance(shape[axis], int)


def room_for(length: int) -> int:
    """At most half as much again, so a token is copied three times on average."""
    power = 1 << (max(length, _LEAST_ROOM) - 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= max(length, _LEAST_ROOM) else power


def grown(device: Device, past: Held, axis: int, shape: tuple[int, ...]) -> Placed:
    """Memory for a result of this shape that starts with the `past`, and whose rest is yet to be written."""
    length, placed = room_for(shape[axis]), past.placed if isinstance(past, Resident) else None
    room = placed.memory.owner if placed else None
    if placed and isinstance(room, Room) and (room.length, room.shape, room.dtype) == (length, past.shape, past.dtype):
        is_whole = placed.memory.address == room.memory.address and placed.strides in (room.strides, _dense(room, axis))
        if is_whole and room.strides[axis - 1] == length * room.strides[axis]:
            room.shape = shape
            return Placed(placed.memory, past.dtype, shape, room.strides)
    whole = (*shape[:axis], length, *shape[axis + 1 :])
    strides = tuple(stride * past.dtype.itemsize for stride in row_major(whole))
    room = Room(device.allocate(whole[0] * strides[0]), length, past.dtype, strides, shape)
    if size := past.shape[axis] * strides[axis]:
        source = resident(device, past).memory
        device.copy(room.memory.address, source.address, size, math.prod(shape[:axis]), strides[axis - 1], size)
    return Placed(Memory(room.memory.address, room), past.dtype, shape, strides)


def _dense(room: Room, axis: int) -> tuple[int, ...] | None:
    """None if an array over the room counts as contiguous, which is how a device then reports its strides."""
    return None if room.shape[axis] == room.length or math.prod(room.shape[:axis]) == 1 else room.strides
