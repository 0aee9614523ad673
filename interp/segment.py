"""A run of nodes as one tape, for one binding of their inputs' shapes."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from graphcert.graph.dtypes import DType
from graphcert.interp.compiled.codes import Region
from graphcert.interp.faults import FaultSites
from graphcert.interp.lowering import Lowering, is_folded
from graphcert.interp.tape import Tape
from graphcert.interp.tracer import Stretch, Trace, members, trace
from graphcert.interp.values import STORAGES, Held, Mode, RunValue, hold, tensors
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor

_ARRAY_TYPES = {storage: dtype for dtype, storage in reversed(STORAGES.items())}


class _Output(NamedTuple):
    """A tensor that is the whole of the `slot`-th array among the tape's inputs and results."""

    slot: int
    dtype: DType
    shape: tuple[int, ...]
    known: tuple[float, ...] | None


class Head(NamedTuple):
    """`read` are the inputs whose values decided a shape. `largest` counts the elements of the largest node output,
    `work` the steps on single elements, and `size` the words of code. If it `rounds`, the modes may differ.
    """

    end: int
    inputs: tuple[str, ...]
    read: frozenset[str]
    largest: int
    work: int = 0
    size: int = 0
    rounds: bool = True


class Segment(Protocol):
    @property
    def head(self) -> Head: ...

    def run(self, env: MutableMapping[str, RunValue], seed: int, amplitude: float) -> None:
        """Adds the outputs to `env`."""


@dataclass(frozen=True, eq=False)
class TapeSegment:
    head: Head
    tape: Tape
    results: Sequence[tuple[tuple[int, ...], DType]]
    outputs: Mapping[str, _Output | Held | list[_Output | Held]]
    kept: Sequence[Held]

    def run(self, env: MutableMapping[str, RunValue], seed: int, amplitude: float) -> None:
        held = [tensor for name in self.head.inputs for tensor in tensors(env[name])]
        held += [Held(np.empty(shape, dtype), dtype) for shape, dtype in self.results]
        self.tape.run([tensor.address for tensor in held], seed, amplitude)

        def built(output: _Output | Held) -> Held:
            if isinstance(output, Held):
                return output
            whole = held[output.slot]
            if whole.signature == (output.dtype, whole.array.dtype, output.shape, output.known):
                return whole
            array = whole.array.reshape(output.shape)
            # A cast that changes no bits, as from int64 to uint64, leaves the buffer of the old type.
            alike = STORAGES.get(output.dtype) is STORAGES[array.dtype]
            return Held(array.view(output.dtype) if alike else array, output.dtype, output.known)

        for name, output in self.outputs.items():
            env[name] = tuple(map(built, output)) if isinstance(output, list) else built(output)


def lower(stretch: Stretch, mode: Mode, threads: int) -> Segment:
    with taking_loops(True):
        traced = trace(stretch, noisy=mode is Mode.JITTER)
    return assemble(traced, mode, threads)


def assemble(traced: Trace, mode: Mode, threads: int) -> Segment:
    tracer, sites = traced.tracer, FaultSites(traced.labels)
    lowering = Lowering(mode, threads, members(traced.wanted.values()), sites)
    largest = traced.largest(without=lowering.unmade)
    for index, results in enumerate(traced.results):
        for x in results:
            lowering.lower(x, index)
    arrays: list[tuple[tuple[int, ...], DType]] = []

    def output(x: Tensor) -> _Output | Held:
        shape: tuple[int, ...] = x.shape  # type: ignore[assignment]  # The interpreter's dims are integers.
        known = None if x.known is None else tuple(x.values())
        if is_folded(x):
            return hold(np.array(known, x.dtype).reshape(shape), known)
        view = lowering.whole(x)
        if view.buffer.region == Region.ARENA:
            view.buffer.region = Region.FIRST_VALUE + tracer.slots + len(arrays)
            exact = STORAGES.get(x.dtype) is view.storage
            arrays.append((shape, x.dtype if exact else _ARRAY_TYPES[view.storage]))
        return _Output(view.buffer.region - Region.FIRST_VALUE, x.dtype, shape, known)

    outputs = {name: list(map(output, v)) if isinstance(v, tuple) else output(v) for name, v in traced.wanted.items()}
    tape = lowering.assembler.finish(sites)
    head = Head(traced.end, tuple(tracer.inputs), tracer.read, largest, tape.work, len(tape.code), lowering.rounds)
    return TapeSegment(head, tape, arrays, outputs, lowering.kept)
