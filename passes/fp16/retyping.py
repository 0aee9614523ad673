"""Writing a graph with each node in the chosen float type, and casts where the types meet."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from graphcert.graph.ir import Graph, Names, Node, Port, Weight
from graphcert.graph.types import tensor_type
from graphcert.graph.write import value_info
from graphcert.ops import kinds
from graphcert.ops.fp16_support import attributes_for, statistics
from graphcert.passes.fp16.choice import TypeChoice
from graphcert.passes.fp16.survey import Survey

_INNER_TYPES = ("stash_type", "softmax_precision")
"""The attributes that say in which type a fused op keeps its insides."""


def _widened(code: object) -> object:
    return dtypes.to_onnx(FLOAT32) if code == dtypes.to_onnx(FLOAT16) else code


@dataclass(frozen=True)
class Retyped:
    """`origins` has, for each value of the new `graph`, the old value that it stands for."""

    graph: Graph
    origins: Mapping[str, str]


class Rounded:
    """The weights in other types, each made once however many repairs are tried."""

    def __init__(self) -> None:
        self._made: dict[tuple[Weight, DType], Weight] = {}

    def __call__(self, weight: Weight, dtype: DType) -> Weight:
        if weight.array.dtype != dtype and (weight, dtype) not in self._made:
            with np.errstate(over="ignore"):
                self._made[weight, dtype] = Weight(weight.array.astype(dtype))
        return self._made.get((weight, dtype), weight)


def retyped(survey: Survey, choice: TypeChoice, rounded: Rounded, narrow_ports: Collection[str] = ()) -> Retyped:
    """Its inputs and outputs keep their names, and their types but for the `narrow_ports`."""
    graph = survey.graph
    types = {port.name: survey.half if port.name in narrow_ports else survey.dtype(port.name) for port in graph.inputs}
    whole = _Whole(survey, choice, rounded, Names.of(graph))
    writer = _Retyper(whole, {name: (name, dtype) for name, dtype in types.items()}, {})
    writer.write_nodes(graph)
    result = writer.finished(graph, [survey.half if port.name in narrow_ports else None for port in graph.outputs])
    inputs = tuple(_in_type(port, survey.half) if port.name in narrow_ports else port for port in graph.inputs)
    defaults = {name: rounded(x, survey.half) if name in narrow_ports else x for name, x in graph.defaults.items()}
    return Retyped(replace(result, inputs=inputs, constants=whole.constants, defaults=defaults), whole.origins)


def _in_type(port: Port, dtype: DType) -> Port:
    info = value_info(port)
    info.type.tensor_type.elem_type = dtypes.to_onnx(dtype)
    return Port(port.name, replace(tensor_type(port.type), dtype=dtype), info.SerializeToString())


@dataclass(frozen=True)
class _Whole:
    """What the writers of a graph and of its subgraphs share. All `constants` end up in the main graph."""

    survey: Survey
    choice: TypeChoice
    rounded: Rounded
    names: Names
    constants: dict[str, Weight] = field(default_factory=dict)
    stored: dict[Hashable, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)


class _Retyper:
    """`made` has, for each old value, its new name and type. `versions` are the casts and scalings that exist."""

    def __init__(
        self, whole: _Whole, made: Mapping[str, tuple[str, DType | None]], versions: Mapping[Hashable, str]
    ) -> None:
        self._whole = whole
        self._survey = whole.survey
        self._choice = whole.choice
        self._names = whole.names
        self._made = dict(made)
        self._versions = dict(versions)
        self._nodes: list[Node] = []
        self._opset = next((node.opset for node in whole.survey.nodes if not node.domain), 13)

    def write_nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            self._node(node)

    def finished(self, graph: Graph, types: Sequence[DType | None]) -> Graph:
        """With the nodes that are written, and outputs of these types. None leaves one as it is declared."""
        given = {*(port.name for port in graph.inputs), *graph.captures}
        own = {port.name for port in graph.outputs} - given
        wanted = {port.name: dtype or self._survey.dtype(port.name) for port, dtype in zip(graph.outputs, types)}
        typed = {name: self._as(name, dtype) for name, dtype in wanted.items()}
        # An output's name is taken from the version that is not given out, and goes to the one that is.
        written = {name for node in self._nodes for name in node.outputs}
        renames = {
            name: self._names.fresh(f"{name}_inner") for name in wanted if name in written and typed[name] != name
        }
        copies = []
        for name in (name for name in wanted if name in own and typed[name] != name):
            if typed[name] in written and typed[name] not in renames and typed[name] not in own:
                renames[typed[name]] = name
            else:
                copies.append(Node("Identity", (renames.get(typed[name], typed[name]),), (name,), self._opset))
        self._whole.origins.update({new: self._whole.origins.get(old, old) for old, new in renames.items()})
        ports = (port if dtype is None else _in_type(port, dtype) for port, dtype in zip(graph.outputs, types))
        outputs = tuple(replace(port, name=typed[port.name]) if port.name in given else port for port in ports)
        nodes = (*(node.renamed(renames) for node in self._nodes), *copies)
        return replace(graph, outputs=outputs, nodes=nodes, constants={}, annotations=())

    def _node(self, node: Node) -> None:
        survey, choice = self._survey, self._choice
        dtype = FLOAT32 if node in choice.wide else survey.half
        floats, results = survey.floats(node.inputs), survey.floats(node.outputs)
        if kinds.only_casts(node) and floats and results and node.inputs[0] not in survey.constants:
            self._made[node.outputs[0]] = self._made[node.inputs[0]]  # Its users cast it as they need.
            return
        slots = (slot for slot, name in enumerate(node.inputs) if name in floats)
        takes_type = any(survey.takes_either_float(node, slot) for slot in slots)
        retyped_attrs = attributes_for(node, dtype, like_operand=takes_type) if results and not node.subgraphs else None
        following = set(results) - set(statistics(node)) if takes_type or retyped_attrs else set()
        inputs = tuple(self._operand(node, slot, dtype) for slot in range(len(node.inputs)))
        attrs = node.attrs if retyped_attrs is None else retyped_attrs
        if dtype == FLOAT32 and not statistics(node):
            attrs = {name: _widened(value) if name in _INNER_TYPES else value for name, value in attrs.items()}
        new = replace(node, inputs=inputs, attrs=attrs)
        if node.subgraphs:
            new, following = self._with_bodies(new, node)
        self._nodes.append(new)
        types = (dtype if name in following else survey.dtype(name) for name in node.outputs)
        self._made.update(zip(node.outputs, zip(node.outputs, types)))
        if restore := choice.restores.get(node):
            wide = self._scaled(self._as(node.outputs[0], FLOAT32), np.array(restore, FLOAT32))
            self._made[node.outputs[0]] = wide, FLOAT32

    def _with_bodies(self, new: Node, old: Node) -> tuple[Node, set[str]]:
        """The node with its subgraphs converted, and those of its results that are narrow now.

        An If gives a narrow result where all its branches do. What a loop takes, carries and gives keeps its type.
        """
        survey, writers = self._survey, {}
        for body in old.subgraphs:  # What one makes is not seen outside it, so each has a writer of its own.
            given = {port.name: (port.name, survey.dtype(port.name)) for port in body.inputs}
            writers[body] = _Retyper(self._whole, self._made | given, self._versions)
            writers[body].write_nodes(body)
        narrow = set()
        for i, name in enumerate(old.outputs if old.kind == "If" and old not in self._choice.wide else ()):
            if survey.floats((name,)) and all(writers[body].is_narrow(body.outputs[i].name) for body in writers):
                narrow.add(name)

        def finished(body: Graph) -> Graph:
            results = (*old.outputs, *[""] * len(body.outputs))[: len(body.outputs)]
            return writers[body].finished(body, [survey.half if name in narrow else None for name in results])

        return new.map_subgraphs(finished), narrow

    def is_narrow(self, name: str) -> bool:
        """An empty constant is, such as what a decoder's branch gives for a cache that it leaves alone."""
        if name in self._survey.constants:
            return not self._survey.constants[name].array.size
        return self._made[name][1] == self._survey.half

    def _operand(self, node: Node, slot: int, dtype: DType) -> str:
        name, survey = node.inputs[slot], self._survey
        if not survey.floats((name,)):
            return self._as(name, None) if name else ""
        if kinds.only_measures(node) and name in self._made:
            return self._made[name][0]
        changes = self._choice.scales.get((node, slot), 1.0), self._choice.floors.get((node, slot))
        return self._as(name, dtype if survey.takes_either_float(node, slot) else survey.dtype(name), *changes)

    def _as(self, name: str, dtype: DType | None, scale: float = 1.0, floor: float | None = None) -> str:
        weight = self._survey.constants.get(name)
        if weight is not None:
            return self._weight(name, weight, dtype, scale, floor)
        current, made = self._made[name]
        for change, number in ((self._scaled, scale if scale != 1 else None), (self._floored, floor)):
            if number is None:
                continue
            key = current, change.__name__, number
            if key not in self._versions:
                self._versions[key] = change(current, np.array(number, made))
            current = self._versions[key]
        return current if dtype is None or dtype == made else self._cast(current, dtype)

    def _scaled(self, name: str, factor: dtypes.Array) -> str:
        return self._build("Mul", (name, self._constant(f"{name}_factor", factor)), self._names.fresh(f"{name}_scaled"))

    def _floored(self, name: str, floor: dtypes.Array) -> str:
        result = self._names.fresh(f"{name}_floored")
        if self._opset < 8:  # Max does not broadcast yet.
            return self._build("Clip", (name,), result, min=float(floor))
        return self._build("Max", (name, self._constant(f"{name}_floor", floor)), result)

    def _cast(self, name: str, dtype: DType) -> str:
        if (name, dtype) not in self._versions:
            self._versions[name, dtype] = self._build(
                "Cast", (name,), self._names.fresh(f"{name}_{dtype}"), to=dtypes.to_onnx(dtype)
            )
        return self._versions[name, dtype]

    def _weight(self, name: str, weight: Weight, dtype: DType | None, scale: float, floor: float | None) -> str:
        """A large one is stored once, and whoever needs another type casts it. Runtimes fold that as they load."""
        whole, changed = self._whole, scale != 1 or floor is not None
        dtype = weight.array.dtype if dtype is None else dtype
        stored = self._stored_type(name) if name in self._survey.large_weights and not changed else dtype
        key = weight, stored, scale, floor
        if key not in whole.stored:
            if changed:
                weight = Weight(np.maximum(weight.array.astype(FLOAT64) * scale, -np.inf if floor is None else floor))
            is_free = name not in whole.constants and name not in self._survey.outputs
            whole.stored[key] = name if is_free else self._names.fresh(f"{name}_{stored}")
            whole.constants[whole.stored[key]] = whole.rounded(weight, stored)
        return whole.stored[key] if stored == dtype else self._cast(whole.stored[key], dtype)

    def _stored_type(self, name: str) -> DType:
        """Narrow, unless it does not fit or a reader is wide for the sake of its digits."""
        survey, choice = self._survey, self._choice
        weight = survey.constants[name]
        aliases = survey.aliases[weight]
        readers = (node for alias in aliases for node in survey.users[alias] if not kinds.only_measures(node))
        is_exact = any(node in choice.wide and node not in choice.tolerant for node in readers)
        is_unfit = any(survey.is_large(x) or survey.is_tiny(x) or x in survey.outputs for x in aliases)
        return weight.array.dtype if is_exact or is_unfit else survey.half

    def _constant(self, stem: str, array: dtypes.Array) -> str:
        name = self._names.fresh(stem)
        self._whole.constants[name] = Weight(array)
        return name

    def _build(self, op: str, inputs: tuple[str, ...], output: str, **attrs: float) -> str:
        """A node that gives another version of its first operand."""
        self._nodes.append(Node(op, inputs, (output,), self._opset, attrs))
        self._whole.origins[output] = self._whole.origins.get(inputs[0], inputs[0])
        return output
