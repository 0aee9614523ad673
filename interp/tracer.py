"""Traces a stretch of nodes to one graph of primitives, for their inputs' shapes, which may have symbols.

Each operand from outside is an `InMemory` tensor, and a `Rounding` marks each node's output. A trace ends before a node
that is not traced, or whose shape depends on a value that the trace computes. If that happens at its first node, the
value is at hand: it is `read`, and becomes part of the `signature` under which the segment is cached.

Shapes that do not fit raise `RunError`, and types that the op does not take `ModelError`, each with the node's name. A
shape that depends on more data than is worth reading raises `UnsupportedError`.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import STRING
from graphcert.graph.errors import LimitError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Node
from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.graph.traversal import reached
from graphcert.interp.jitter import with_noise
from graphcert.interp.sizes import checked_size
from graphcert.interp.values import ABSENT, Held, InMemory, Maps, RunValue, tensors
from graphcert.ops import kinds, prim, registry
from graphcert.ops.ml.numbering import states_strings
from graphcert.ops.narrow_insides import Opened, marked
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, objects

STAND_IN = "(stand-in)"
_SHORT = 16
_MAX_READ = 1 << 12


class Form(NamedTuple):
    """What a trace takes a tensor for."""

    shape: Shape
    known: Sequence[Dim | float] | None


@dataclass(frozen=True)
class Stretch:
    """The nodes from `start` on, and the values that they may use. `needed_after` says if a value outlives a node.

    `forms` have symbols for some numbers of those values.
    """

    nodes: Sequence[Node]
    start: int
    env: Mapping[str, RunValue]
    constants: Mapping[str, Held]
    needed_after: Callable[[str, int], bool]
    max_elements: int
    forms: Mapping[str, Sequence[Form]] = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    """`results` has each node's outputs, `labels` each node's name in messages, and `wanted` what is needed later."""

    end: int
    results: Sequence[Sequence[Tensor]]
    labels: Sequence[str]
    wanted: Mapping[str, Traced]
    tracer: "Tracer"
    max_elements: int = MAX_ELEMENTS

    def largest(self, without: Collection[Tensor] = ()) -> tuple[Dim, ...]:
        """The sizes of the results that may be the largest. A `LimitError` names the node."""
        sizes: set[Dim] = set()
        for label, results in zip(self.labels, self.results):
            try:
                sizes.update(checked_size(x.shape, self.max_elements) for x in results if x not in without)
            except LimitError as error:
                raise LimitError(f"{label}{error}") from None
        varying = [size for size in sizes if isinstance(size, dims.Expr)]
        return max([0, *(size for size in sizes if isinstance(size, int))]), *varying


def signature(env: Mapping[str, RunValue], inputs: Sequence[str], read: Collection[str]) -> Hashable:
    """A segment serves every environment with the same signature."""
    values = [env[name] for name in inputs]
    shapes = [v.signature if isinstance(v, Held) else (v is ABSENT, *(item.signature for item in v)) for v in values]
    return *shapes, *(item.array.tobytes() for name in read for item in tensors(env[name]))


def known_of(held: Held, is_read: bool) -> Sequence[float] | None:
    return held.declared().ravel().tolist() if is_read and held.known is None else held.known


def is_traced(node: Node, env: Mapping[str, RunValue]) -> bool:
    """Not control flow, a direct op, a Dropout that has yet to draw, or what handles strings, maps or an empty
    optional. Nor what only picks from or adds to a long sequence, since a trace takes time for each member.

    `env` lacks only what earlier nodes of the same trace compute.
    """
    if node.kind in registry.CONTROL_FLOW or registry.definition(node).direct or states_strings(node):
        return False
    if kinds.is_constant(node):
        weight = node.attrs.get("value")
        return weight.array.dtype != STRING if weight else not any("string" in name for name in node.attrs)
    if flag := kinds.training_flag(node):
        training = env.get(flag)
        if not isinstance(training, Held) or training.array.any():
            return False
    if kinds.only_rearranges(node) and isinstance(items := env.get(node.inputs[0]), tuple) and len(items) > _SHORT:
        return False
    for name in node.inputs:
        value = env.get(name, ())
        if value is ABSENT or isinstance(value, Maps) or (value != () and tensors(value)[0].dtype.hasobject):
            return False
    return True


def blame(node: Node) -> str:
    """The start of a message about a node. A stand-in serves many nodes, so its caller names the right one."""
    return f"{node.kind} {node.label!r}: " if node.name != STAND_IN else ""


def members(values: Iterable[Traced]) -> list[Tensor]:
    return [x for value in values for x in (value if isinstance(value, tuple) else (value,))]


def trace(
    stretch: Stretch, accepts: Callable[[Sequence[Tensor]], bool] = lambda results: True, *, noisy: bool = False
) -> Trace:
    """Up to a node that is not traced or not accepted, or a shape that depends on what it computes.

    A `noisy` trace is for jitter mode.
    """
    nodes, start = stretch.nodes, stretch.start
    tracer = Tracer(stretch.env, stretch.constants, stretch.forms)
    end, results = start, []
    while end < len(nodes) and is_traced(nodes[end], stretch.env):
        try:
            outputs = tracer.trace(nodes[end], noisy)
        except ValueNeeded as need:
            if end > start:
                break
            tracer = Tracer(stretch.env, stretch.constants, stretch.forms, tracer.read_for(need.tensor, nodes[end]))
            continue
        except (RunError, ModelError) as error:
            raise type(error)(f"{blame(nodes[end])}{error}") from None
        if not accepts(members(outputs.values())):
            break
        results.append(outputs)
        end += 1
    wanted = {name: value for outputs in results for name, value in outputs.items() if stretch.needed_after(name, end)}
    labels = list(map(blame, nodes[start:end]))
    return Trace(end, [members(outputs.values()) for outputs in results], labels, wanted, tracer, stretch.max_elements)


class Tracer:
    """`inputs` are the values that it took from the environment, `slots` their tensors, and `read` those it read."""

    def __init__(
        self,
        env: Mapping[str, RunValue],
        constants: Mapping[str, Held],
        forms: Mapping[str, Sequence[Form]],
        read: frozenset[str] = frozenset(),
    ) -> None:
        self.read = read
        self.inputs: list[str] = []
        self.slots = 0
        self._env = env
        self._constants = constants
        self._forms = forms
        self._traced: dict[str, Traced] = {}

    def trace(self, node: Node, noisy: bool) -> dict[str, Traced]:
        operands = [self.operand(name) if name else None for name in node.inputs]
        registry.check_types(node, operands)
        called = node.closed if isinstance(node, Opened) else node
        results = registry.call(registry.definition(node).function, called, operands)
        if noisy:
            given = members(x for x in operands if x is not None)
            results = [with_noise(y, given) if isinstance(y, Tensor) else y for y in results]
        if isinstance(node, Opened):
            left_out = [()] * (len(called.outputs) - len(results))
            results = [*results, *left_out, tuple(marked(operands, results))]
        outputs = {
            name: tuple(map(self._result, value)) if isinstance(value, tuple) else self._result(value)
            for name, value in zip(node.outputs, results)
            if name
        }
        self._traced.update(outputs)
        return outputs

    def read_for(self, needed: Tensor, node: Node) -> frozenset[str]:
        """The inputs to read so that `needed` becomes known."""
        unknown = reached([needed], lambda x: (arg for arg in x.args if arg.known is None))
        names = {name for name, value in self._traced.items() if value in unknown}
        if names <= self.read or any(isinstance(x.prim, InMemory) and x.prim.held.size > _MAX_READ for x in unknown):
            raise UnsupportedError(f"{node.kind} cannot be run with an operand of shape {list(needed.shape)}")
        return self.read | names

    def _result(self, x: Tensor) -> Tensor:
        return Tensor(prim.Rounding(), (x,), x.dtype, x.shape, x.known)

    def operand(self, name: str) -> Traced:
        if name not in self._traced:
            baked = name in self._constants and name not in self.read
            value = self._constants[name] if baked else self._env[name]
            if not baked:
                self.inputs.append(name)
            helds, is_read = tensors(value), name in self.read
            forms = self._forms.get(name) or [Form(held.shape, known_of(held, is_read)) for held in helds]
            sources = tuple(self._source(held, form, baked) for held, form in zip(helds, forms))
            self._traced[name] = sources if isinstance(value, tuple) else sources[0]
        return self._traced[name]

    def _source(self, held: Held, form: Form, baked: bool) -> Tensor:
        slot = None if baked else self.slots
        if not baked:
            self.slots += 1
        known = None if form.known is None else objects(form.known, held.shape)
        return Tensor(InMemory(held, slot), (), held.dtype, form.shape, known)
