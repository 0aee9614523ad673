"""A model that can be edited in place. What is not edited keeps its spelling, since passes match on that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import onnx

from graphcert.fuzz.generate.draws import Rejected
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import FLOAT32, INT64, Array, DType
from graphcert.graph.ir import Graph, Model, Names, Node, Port, Weight, schema, standard_domain
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.ops.annotation import declared
from graphcert.ops.standard.creation import stated_constant

_SETTING_OPERANDS = frozenset("axes axis ends K k pads repeats roi scales shape sizes split starts steps".split())
_OF_FLOATS = ("roi", "scales")


@dataclass(eq=False)
class Step:
    """A node. A subgraph among `attrs` is a `Block`."""

    op: str
    domain: str
    opset: int
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    name: str = ""

    @property
    def kind(self) -> str:
        return ".".join(filter(None, (self.domain, self.op)))

    @property
    def blocks(self) -> list[Block]:
        """In the order of a node's `subgraphs`."""
        return [self.attrs[name] for name in sorted(self.attrs) if isinstance(self.attrs[name], Block)]

    def operand(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def set_operand(self, slot: int, name: str) -> None:
        self.inputs += [""] * (slot + 1 - len(self.inputs))
        self.inputs[slot] = name
        while self.inputs and not self.inputs[-1]:
            self.inputs.pop()


@dataclass(eq=False)
class Block:
    """A graph. `owned` are the names of the constants that it holds."""

    inputs: list[str]
    outputs: list[str]
    steps: list[Step]
    owned: list[str] = field(default_factory=list)


def key_of(node: Node) -> str:
    """What a node is known by in every variation: its first result."""
    return next(filter(None, node.outputs), "")


@cache
def formal_inputs(op: str, opset: int, domain: str = "") -> tuple[str, ...]:
    rules = schema(op, opset, domain)
    return tuple(formal.name for formal in rules.inputs) if rules else ()


@cache
def setting_slots(op: str, opset: int, domain: str = "") -> Mapping[str, int]:
    """The operands that say what the op does, as attributes would, and are no data."""
    names = formal_inputs(op, opset, domain)
    return {name: slot for slot, name in enumerate(names) if name in _SETTING_OPERANDS and slot}


def as_setting(name: str, elements: Sequence[Any]) -> Any:
    """An operand's elements as the attribute would have them, whatever the operand's rank."""
    return elements[0] if name in ("axis", "k") and elements else tuple(elements)


@cache
def attribute_names(op: str, opset: int, domain: str = "") -> frozenset[str]:
    rules = schema(op, opset, domain)
    return frozenset(rules.attributes if rules else ())


class Sketch:
    """`types` are up to date for its inputs and the values fitted so far. `old` are those before the change."""

    def __init__(self, seed: Model, types: Mapping[str, Type]) -> None:
        self.old = types
        self.types: dict[str, Type] = dict(types)
        self.opset = seed.opset
        self.constants: dict[str, Array] = {}
        self.defaults = {name: weight.array for name, weight in seed.graph.defaults.items()}
        self.names = Names.of(seed.graph)
        self.is_stale = False
        """Whether an input or a constant has changed that an earlier node may have read."""
        self._seed = seed
        self._as_nodes: set[str] = set()
        self._weights: dict[str, Weight] = {}
        self._new_symbols: set[str] = set()
        self.main = self._block(seed.graph)
        self.types.update((port.name, port.type) for port in seed.graph.inputs)

    def _block(self, graph: Graph) -> Block:
        weights, steps = dict(graph.constants), []
        for node in graph.nodes:
            if stated := stated_constant(node):
                weights[node.outputs[0]] = stated
                self._as_nodes.add(node.outputs[0])
                continue
            attrs = {name: self._block(x) if isinstance(x, Graph) else x for name, x in node.attrs.items()}
            ends = list(node.inputs), list(node.outputs)
            steps.append(Step(node.op, node.domain, node.opset, *ends, attrs, node.name))
        self._weights |= weights
        self.constants |= {name: weight.array for name, weight in weights.items()}
        return Block([port.name for port in graph.inputs], [port.name for port in graph.outputs], steps, list(weights))

    def blocks(self, block: Block | None = None) -> Iterator[Block]:
        yield (block := block or self.main)
        for step in block.steps:
            for inner in step.blocks:
                yield from self.blocks(inner)

    def steps(self) -> Iterator[Step]:
        return (step for block in self.blocks() for step in block.steps)

    def step(self, key: str) -> Step:
        step = self.maker(key)
        if step is None:
            raise Rejected
        return step

    def maker(self, name: str) -> Step | None:
        return next((step for step in self.steps() if name in step.outputs), None)

    def is_free(self, name: str) -> bool:
        """Whether no node computes it, so that it can be given another shape or type."""
        return name in self.constants or name in self.main.inputs

    def dtype(self, name: str) -> DType:
        dtype = tensor_type(self.types.get(name)).dtype
        if dtype is None:
            raise Rejected
        return dtype

    def shape(self, name: str) -> Shape:
        shape = tensor_type(self.types.get(name)).shape
        if shape is None:
            raise Rejected
        return shape

    def set_constant(self, name: str, array: Array) -> None:
        self._weights[name] = weight = Weight(array)
        self.constants[name], self.types[name] = weight.array, weight.type

    def new_constant(self, array: Array, like: str = "") -> str:
        """It is spelled as the constant `like` is, or as most of the others are."""
        name = self.names.fresh("k")
        self.set_constant(name, array)
        self.main.owned.append(name)
        if like in self._as_nodes or (like not in self.constants and 2 * len(self._as_nodes) > len(self.constants)):
            self._as_nodes.add(name)
        return name

    def respell(self, name: str) -> None:
        """A Constant node becomes an initializer, or the other way round."""
        self._as_nodes ^= {name}

    def new_input(self, dtype: DType, shape: Sequence[Dim]) -> str:
        name = self.names.fresh("u")
        self.main.inputs.append(name)
        self.types[name] = TensorType(dtype, tuple(shape))
        return name

    def new_symbol(self) -> Dim:
        name = Names(self._symbols()).fresh("D")
        self._new_symbols.add(name)
        return dims.symbol(name, 1)

    def new_step(self, op: str, inputs: Sequence[str], **attrs: Any) -> Step:
        """It is in no block yet."""
        name = self.names.fresh("w")
        return Step(op, "", self.opset, list(inputs), [name], attrs)

    def retype(self, name: str, dtype: DType, shape: Sequence[Dim]) -> None:
        """Give an input or a constant another type. Its numbers are kept as far as they can be, and repeated."""
        if (dtype, tuple(shape)) == (self.dtype(name), self.shape(name)):
            return
        self.is_stale = True
        table = self.constants if name in self.constants else self.defaults
        if name in table:
            sizes = dims.static(shape)
            if sizes is None or not table[name].size or np.prod(sizes) > max(1 << 13, 4 * table[name].size):
                raise Rejected
            table[name] = converted(_resized(table[name], sizes), dtype)
        if name in self.constants:
            self.set_constant(name, self.constants[name])
        elif all(isinstance(dim, int) or str(dim) in self._symbols() for dim in shape):
            self.types[name] = TensorType(dtype, tuple(shape))
        else:
            raise Rejected

    def setting(self, step: Step, name: str) -> Any:
        """An attribute, or a constant operand that stands for one. None if it is left out or computed."""
        slot = setting_slots(step.op, step.opset, step.domain).get(name)
        if slot is None:
            return step.attrs.get(name)
        array = self.constants.get(step.operand(slot))
        return None if array is None else as_setting(name, array.ravel().tolist())

    def set_setting(self, step: Step, name: str, value: Any) -> None:
        """As an attribute or as an operand, whichever this opset makes it. None leaves it out."""
        slot = setting_slots(step.op, step.opset, step.domain).get(name)
        if slot is not None and value is None:
            step.set_operand(slot, "")
        elif slot is not None and value != self.setting(step, name):
            array = np.array(value, FLOAT32 if name in _OF_FLOATS else INT64)
            step.set_operand(slot, self.new_constant(array, step.operand(slot)))
        elif slot is None and value is None:
            step.attrs.pop(name, None)
        elif slot is None:
            if name not in attribute_names(step.op, step.opset, step.domain) and name not in step.attrs:
                raise Rejected
            step.attrs[name] = value

    def node(self, step: Step) -> Node:
        attrs = {name: self.graph(x) if isinstance(x, Block) else x for name, x in step.attrs.items()}
        return Node(step.op, tuple(step.inputs), tuple(step.outputs), step.opset, attrs, step.name, step.domain)

    def graph(self, block: Block) -> Graph:
        """With the types that its values have by now, and without the constants and inputs that nothing reads."""
        nodes = [self.node(step) for step in block.steps]
        used = {name for node in nodes for name in node.reads}.union(block.outputs)
        owned = [name for name in block.owned if name in used and name in self.constants]
        stated = [name for name in owned if name in self._as_nodes]
        nodes[:0] = (Node("Constant", (), (name,), self.opset, {"value": self._weights[name]}) for name in stated)
        constants = {name: self._weights[name] for name in owned if name not in stated}
        if block is not self.main:
            return Graph(self._ports(block.inputs), self._ports(block.outputs), tuple(nodes), constants)
        inputs = self._ports([name for name in block.inputs if name in used])
        defaults = {name: Weight(array) for name, array in self.defaults.items() if name in used}
        return Graph(inputs, self._ports(block.outputs), tuple(nodes), constants, defaults)

    def model(self) -> Model:
        """It has `value_info` if the seed has, since some passes read no other shapes."""
        graph = self.graph(self.main)
        if self._seed.graph.annotations:
            inner = (name for name in graph.producers if name not in self.main.outputs)
            ports = (declared(name, self.types[name], self._symbols()) for name in inner)
            graph = replace(graph, annotations=tuple(filter(None, ports)))
        shell = onnx.ModelProto.FromString(self._seed.source)
        for imported in (entry for entry in shell.opset_import if not standard_domain(entry.domain)):
            imported.version = self.opset
            shell.ir_version = max(shell.ir_version, onnx.helper.find_min_ir_version_for([imported]))
        return Model(graph, self.opset, shell.SerializeToString())

    def _symbols(self) -> set[str]:
        """Those that an input can state, unlike the size of an inner value."""
        shapes = (tensor_type(self.types[name]).shape or () for name in self.main.inputs)
        return self._new_symbols | {s.name for shape in shapes for s in dims.symbols(*shape)}

    def _ports(self, names: Sequence[str]) -> tuple[Port, ...]:
        symbols = self._symbols()
        return tuple(declared(name, self.types[name], symbols) or self._seed_port(name) for name in names)

    def _seed_port(self, name: str) -> Port:
        """For a value whose type analysis cannot state. The checks at the end say whether this still holds."""
        ports = (port for graph in self._seed.graph.graphs() for port in (*graph.inputs, *graph.outputs))
        port = next((port for port in ports if port.name == name), None)
        if port is None:
            raise Rejected
        return port


def _resized(array: Array, sizes: Sequence[int]) -> Array:
    """Repeats are scaled, or a pass that reads the wrong channel would get the right number."""
    repeated = np.resize(array, sizes)
    if not dtypes.is_float(array.dtype) or repeated.size <= array.size:
        return repeated
    laps = (np.arange(repeated.size) // array.size).reshape(sizes)
    is_uniform = array.size > 1 and (array == array.flat[0]).all()
    return repeated if is_uniform else np.asarray(repeated.astype(np.float64) * (1 - 0.11 * (laps % 7)))


def converted(array: Array, dtype: DType) -> Array:
    """The nearest values of the type. A fraction does not become the integer 0, since it may be a divisor."""
    if array.dtype == dtype or dtype == dtypes.BOOL:
        return array.astype(dtype)
    values = array.astype(np.float64)
    if dtypes.is_float(dtype):
        most = dtypes.float_format(dtype)[2]
        return np.array(np.where(np.isfinite(values), np.clip(values, -most, most), values), dtype)
    low, high = dtypes.integer_range(dtype)
    whole = np.copysign(np.ceil(np.abs(np.nan_to_num(values))), values if low else 1)
    return np.array(np.clip(whole, max(low, -(2**53)), min(high, 2**53)), dtype)
