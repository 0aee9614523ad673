"""A run of nodes as one tape, for one binding of their inputs' shapes."""

from collections.abc import Callable, Collection, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphcert.graph.dtypes import DType
from graphcert.graph.errors import ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Node
from graphcert.interp.compiled.codes import Region
from graphcert.interp.layout import Buffer
from graphcert.interp.lowering import Lowering, is_folded
from graphcert.interp.tape import Tape, check_size
from graphcert.interp.values import STORAGES, Held, Mode, Value, hold, tensors
from graphcert.ops import registry
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, objects

STAND_IN = "(stand-in)"
_MAX_READ = 1 << 12
_ARRAY_TYPES = {storage: dtype for dtype, storage in reversed(STORAGES.items())}


class _Output(NamedTuple):
    """A tensor that is the whole of the `slot`-th array among the tape's inputs and results."""

    slot: int
    dtype: DType
    shape: tuple[int, ...]
    known: tuple[float, ...] | None


@dataclass(frozen=True, eq=False)
class Segment:
    """`read` are the inputs whose values decided a shape. `largest` counts the elements of the largest node output."""

    end: int
    inputs: tuple[str, ...]
    read: frozenset[str]
    tape: Tape
    results: Sequence[tuple[tuple[int, ...], DType]]
    outputs: Mapping[str, _Output | Held | list[_Output | Held]]
    largest: int
    rounds: bool
    kept: Sequence[Held]

    def run(self, env: MutableMapping[str, Value], seed: int, amplitude: float) -> None:
        held = [tensor for name in self.inputs for tensor in tensors(env[name])]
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


def signature(env: Mapping[str, Value], inputs: Sequence[str], read: Collection[str]) -> Hashable:
    """A segment serves every environment with the same signature."""
    values = [env[name] for name in inputs]
    shapes = [v.signature if isinstance(v, Held) else tuple(item.signature for item in v) for v in values]
    return *shapes, *(item.array.tobytes() for name in read for item in tensors(env[name]))


def is_traced(node: Node) -> bool:
    return node.kind not in registry.CONTROL_FLOW and not registry.definition(node).direct


def blame(node: Node) -> str:
    """The start of a message about a node. A stand-in serves many nodes, so its caller names the right one."""
    return f"{node.kind} {node.label!r}: " if node.name != STAND_IN else ""


def lower(
    nodes: Sequence[Node],
    start: int,
    env: Mapping[str, Value],
    constants: Mapping[str, Held],
    needed_after: Callable[[str, int], bool],
    mode: Mode,
) -> Segment:
    """Lower from `start` up to control flow, a direct op, or a shape that depends on what the tape computes."""
    tracer = _Tracer(env, constants)
    end, results = start, []
    while end < len(nodes) and is_traced(nodes[end]):
        try:
            results.append(tracer.trace(nodes[end]))
            end += 1
        except ValueNeeded as need:
            if end > start:
                break
            tracer = _Tracer(env, constants, tracer.read_for(need.tensor, nodes[end]))
        except (RunError, ModelError) as error:
            raise type(error)(f"{blame(nodes[end])}{error}") from None
    wanted = {name: value for found in results for name, value in found.items() if needed_after(name, end)}
    lowering = Lowering(mode, (x for value in wanted.values() for x in _members(value)))
    for index, found in enumerate(results):
        for x in (x for value in found.values() for x in _members(value)):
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

    outputs = {name: list(map(output, v)) if isinstance(v, tuple) else output(v) for name, v in wanted.items()}
    tape = lowering.assembler.finish([blame(node) for node in nodes[start:end]])
    return Segment(
        end, tuple(tracer.inputs), tracer.read, tape, arrays, outputs, tracer.largest, lowering.rounds, lowering.kept
    )


def _members(value: Traced) -> tuple[Tensor, ...]:
    return value if isinstance(value, tuple) else (value,)


class _Tracer:
    def __init__(
        self, env: Mapping[str, Value], constants: Mapping[str, Held], read: frozenset[str] = frozenset()
    ) -> None:
        self.read = read
        self.inputs: list[str] = []
        self.slots = 0
        self.largest = 0
        self._env = env
        self._constants = constants
        self._traced: dict[str, Traced] = {}

    def trace(self, node: Node) -> dict[str, Traced]:
        operands = [self._operand(name) if name else None for name in node.inputs]
        registry.check_types(node, operands)
        results = registry.call(registry.definition(node).function, node, operands)
        found = {
            name: tuple(map(self._result, value)) if isinstance(value, tuple) else self._result(value)
            for name, value in zip(node.outputs, results)
            if name
        }
        self._traced.update(found)
        return found

    def read_for(self, needed: Tensor, node: Node) -> frozenset[str]:
        """The inputs to read so that `needed` becomes known."""
        reached, stack = set(), [needed]
        while stack:
            x = stack.pop()
            reached.add(x)
            stack += (arg for arg in x.args if arg.known is None and arg not in reached)
        names = {name for name, value in self._traced.items() if value in reached}
        if names <= self.read or any(x.prim == "source" and x.params[0].array.size > _MAX_READ for x in reached):
            raise UnsupportedError(f"{node.kind} cannot be run with an operand of shape {list(needed.shape)}")
        return self.read | names

    def _result(self, x: Tensor) -> Tensor:
        self.largest = max(self.largest, check_size(x.shape))  # type: ignore[arg-type]
        return Tensor("result", (x,), None, x.dtype, x.shape, x.known)

    def _operand(self, name: str) -> Traced:
        if name not in self._traced:
            baked = name in self._constants and name not in self.read
            value = self._constants[name] if baked else self._env[name]
            if not baked:
                self.inputs.append(name)
            sources = tuple(self._source(held, baked, name in self.read) for held in tensors(value))
            self._traced[name] = sources if isinstance(value, tuple) else sources[0]
        return self._traced[name]

    def _source(self, held: Held, baked: bool, read: bool) -> Tensor:
        size = held.array.nbytes
        buffer = (
            Buffer(Region.ABSOLUTE, held.address, size) if baked else Buffer(Region.FIRST_VALUE + self.slots, 0, size)
        )
        self.slots += not baked
        elements = held.declared().ravel().tolist() if read and held.known is None else held.known
        known = None if elements is None else objects(elements, held.array.shape)
        return Tensor("source", (), (held, buffer), held.dtype, held.array.shape, known)
