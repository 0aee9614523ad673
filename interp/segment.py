"""A run of nodes as one tape, for one binding of their inputs' shapes or with symbols in them."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import DType
from graphcert.interp.compiled.codes import Region
from graphcert.interp.faults import FaultSites
from graphcert.interp.lowering import Lowering, is_folded
from graphcert.interp.sizes import Binding, Size, settled_shape
from graphcert.interp.tape import Tape
from graphcert.interp.tracer import Stretch, Trace, members, trace
from graphcert.interp.values import STORAGES, Fresh, Held, Mode, RunValue, hold, tensors
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor

_ARRAY_TYPES = {storage: dtype for dtype, storage in reversed(STORAGES.items())}


class _Output(NamedTuple):
    """A tensor that is the whole of the `slot`-th array among the tape's inputs and results."""

    slot: int
    dtype: DType
    shape: tuple[Size, ...]
    known: tuple[Size, ...] | None

    def bound(self, binding: Binding) -> _Output:
        known = self.known and tuple(map(binding, self.known))
        return _Output(self.slot, self.dtype, tuple(map(binding, self.shape)), known)


class Folded(NamedTuple):
    """A tensor whose elements follow from the symbols. One that is empty need not have any that are `known`."""

    dtype: DType
    shape: tuple[Size, ...]
    known: tuple[Size, ...] | None

    def bound(self, binding: Binding) -> Held:
        known = self.known and tuple(map(binding, self.known))
        return hold(np.array(known or (), self.dtype).reshape(tuple(map(binding, self.shape))), known)


_Made: TypeAlias = _Output | Folded | Held


class Head(NamedTuple):
    """`read` are the inputs whose values decided a shape. The largest node output has as many elements as
    one of `largest`. `work` counts the steps on single elements, and `size` the words of code. If it `rounds`, the
    modes may differ.
    """

    end: int
    inputs: tuple[str, ...]
    read: frozenset[str]
    largest: tuple[Size, ...]
    work: Size = 0
    size: int = 0
    rounds: bool = True

    def bound(self, binding: Binding) -> Head:
        return self._replace(largest=tuple(map(binding, self.largest)), work=binding(self.work))


class Segment(Protocol):
    @property
    def head(self) -> Head: ...

    def run(self, env: MutableMapping[str, RunValue], seed: int, amplitude: float) -> None:
        """Adds the outputs to `env`."""


@dataclass(frozen=True, eq=False)
class TapeSegment:
    head: Head
    tape: Tape
    results: Sequence[tuple[tuple[Size, ...], DType]]
    outputs: Mapping[str, _Made | list[_Made]]
    kept: Sequence[Held]

    def run(self, env: MutableMapping[str, RunValue], seed: int, amplitude: float) -> None:
        held = [tensor for name in self.head.inputs for tensor in tensors(env[name])]
        held += [Fresh(np.empty(shape, dtype), dtype) for shape, dtype in self.results]
        self.tape.run([tensor.address for tensor in held], seed, amplitude)

        def built(output: _Made) -> Held:
            if isinstance(output, Held):
                return output
            assert isinstance(output, _Output)
            whole = held[output.slot]
            if (whole.dtype, whole.shape) == (output.dtype, output.shape) and whole.known is output.known is None:
                return whole
            array = whole.array.reshape(output.shape)
            # A cast that changes no bits, as from int64 to uint64, leaves the buffer of the old type.
            alike = STORAGES.get(output.dtype) is STORAGES[array.dtype]
            return Held(array.view(output.dtype) if alike else array, output.dtype, output.known)

        for name, output in self.outputs.items():
            env[name] = tuple(map(built, output)) if isinstance(output, list) else built(output)

    def bound(self, binding: Binding) -> TapeSegment | None:
        """With numbers for its symbols. None if they pass a limit."""
        tape = self.tape.bound(binding)
        if tape is None:
            return None

        def made(output: _Made) -> _Made:
            return output if isinstance(output, Held) else output.bound(binding)

        results = [(tuple(map(binding, shape)), dtype) for shape, dtype in self.results]
        outputs = {name: list(map(made, y)) if isinstance(y, list) else made(y) for name, y in self.outputs.items()}
        return replace(self, head=self.head.bound(binding), tape=tape, results=results, outputs=outputs)


def for_a_tape(stretch: Stretch, *, noisy: bool = False) -> Trace:
    with taking_loops(True):
        return trace(stretch, noisy=noisy)


def lower(stretch: Stretch, mode: Mode, threads: int) -> Segment:
    return assemble(for_a_tape(stretch, noisy=mode is Mode.JITTER), mode, threads)


def assemble(traced: Trace, mode: Mode, threads: int) -> TapeSegment:
    tracer, sites = traced.tracer, FaultSites(traced.labels)
    lowering = Lowering(mode, threads, members(traced.wanted.values()), sites)
    largest = traced.largest(without=lowering.unmade)
    for index, results in enumerate(traced.results):
        for x in results:
            lowering.lower(x, index)
    arrays: list[tuple[tuple[int, ...], DType]] = []

    def output(x: Tensor) -> _Made:
        shape = settled_shape(x.shape)
        known = None if x.known is None else tuple(x.values())
        if known is not None and is_folded(x):
            folded = Folded(x.dtype, shape, known)
            return folded if dims.static(known) is None else folded.bound(Binding({}))
        view = lowering.whole(x)
        if view.buffer.region == Region.ARENA:
            view.buffer.region = Region.FIRST_VALUE + tracer.slots + len(arrays)
            exact = STORAGES.get(x.dtype) is view.storage
            arrays.append((shape, x.dtype if exact else _ARRAY_TYPES[view.storage]))
        return _Output(view.buffer.region - Region.FIRST_VALUE, x.dtype, shape, known)

    outputs = {name: list(map(output, v)) if isinstance(v, tuple) else output(v) for name, v in traced.wanted.items()}
    tape = lowering.assembler.finish(sites)
    head = Head(traced.end, tuple(tracer.inputs), tracer.read, largest, tape.work, tape.length, lowering.rounds)
    return TapeSegment(head, tape, arrays, outputs, lowering.kept)
