"""Planting an example of a rewrite in a random graph: as it is, or as a near miss."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from graphcert.fuzz.generate.builder import Builder, Ingredient, Val
from graphcert.fuzz.generate.draws import SYMBOLS, Rejected
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, Array, DType
from graphcert.graph.formats import parse_text
from graphcert.graph.ir import Graph, Node, Port, Weight, schema
from graphcert.graph.read import read_model
from graphcert.graph.types import TensorType
from graphcert.passes import catalog
from graphcert.passes.rule import Rule
from graphcert.verify.pairing import plain

FAMILIES = [
    family.split()
    for family in (
        "Add Sub Mul Div Max Min Pow",
        "Relu Abs Neg Floor Ceil Round Sign Sigmoid Tanh Exp Erf Sqrt Reciprocal LeakyRelu Identity Log",
        "Less LessOrEqual Greater GreaterOrEqual Equal",
        "And Or Xor",
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp",
        "Softmax LogSoftmax Hardmax",
        "MaxPool AveragePool LpPool",
        "Conv ConvTranspose",
        "Max Min Sum Mean",
    )
]
_VARIADIC = ("Concat", "Max", "Min", "Sum", "Mean")
_SCALARS_FROM = {"Clip": 1, "Pad": 2}
_SPLITS = ("split", "num_outputs")
_NOT_FLIPPED = ("stash_type", "group", "training_mode")
_CAST_TARGETS = ("float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool")
_WORDS = {"mode": ("constant", "reflect", "edge", "nearest", "linear"), "auto_pad": ("SAME_UPPER", "SAME_LOWER")}


@cache
def _parsed(text: str, opset: int) -> Graph:
    return plain(read_model(parse_text(f'<ir_version: 10, opset_import: ["" : {opset}]> example {text}')).graph)


def examples_of(rules: Sequence[Rule]) -> dict[str, Graph]:
    return {rule.name: _parsed(rule.example, rule.opset) for rule in rules if rule.example}


def built_in_examples() -> dict[str, Graph]:
    return examples_of([rule for pass_ in catalog.built_in() for rule in pass_.rules])


def plant(g: Builder, example: Graph, x: Val) -> Val:
    """The example takes `x` as an input if that fits."""
    return _Planter(g, example, x).copy(example)[-1]


def _data_operands(node: Node) -> list[str]:
    """Those whose type goes with the data's, unlike axes, indices and scales."""
    rules = schema(node.op, node.opset, "")
    formals = [formal.type_str for formal in rules.inputs] if rules else ["T"]  # As onnxruntime's own norms.
    kinds = (formals[min(i, len(formals) - 1)] for i in range(len(node.inputs)))
    return [name for name, kind in zip(node.inputs, kinds) if not kind.startswith(("tensor", "Tind"))]


class _Planter:
    """Besides a few slips, it may change the type of the data, and what the dims are."""

    def __init__(self, g: Builder, example: Graph, x: Val) -> None:
        self._g = g
        stated = [getattr(port.type, "dtype", None) for port in example.inputs]
        numeric = [dtype for dtype in stated if dtype is not None and dtype != BOOL]
        self._old = next(filter(dtypes.is_float, numeric), next(iter(numeric), FLOAT32))
        usual = x.dtype if dtypes.is_float(x.dtype) else g.dtype
        self._new = g.choice(*(usual,) * 6, *(self._old,) * 5, FLOAT16, FLOAT16, FLOAT32, INT64, INT32)
        # With all dims equal, another axis or transposition still runs.
        self._side = g.choice(2, 3) if g.chance(0.15) else None
        self._dims: dict[Dim, Dim] = {}
        self._values: dict[str, Ingredient] = {"": None}
        parts = [part for graph in example.graphs() for part in (*graph.nodes, *graph.constants, *graph.inputs)]
        parts += [node for node in example.nodes if node.attrs]
        self._slips = g.rng.sample(parts, min(len(parts), g.choice(0, 1, 1, 1, 2, 2, 3)))
        self._leading = (g.dim(),) * g.chance(0.08)
        for port in example.inputs:
            self._values[port.name] = self._input(port, x)

    def copy(self, graph: Graph) -> list[Val]:
        data = {name for node in graph.all_nodes() for name in _data_operands(node)}
        for name, weight in graph.constants.items():
            array = self._retyped(weight.array) if name in data else weight.array
            varied = self._nearly(array, name in data) if name in self._slips else array
            shared = sum(node.inputs.count(name) for node in graph.all_nodes()) > 1
            self._values[name] = self._g.value(varied) if shared and name in data else varied
        for node in graph.nodes:
            self._values.update(zip(node.outputs, self._node(node)))
        return [self._g.value(self._values[port.name]) for port in graph.outputs]

    def _dtype(self, dtype: DType) -> DType:
        return self._new if dtype == self._old else dtype

    def _retyped(self, array: Array) -> Array:
        if array.dtype != self._old:
            return array
        if self._side:
            array = np.resize(array, [size if size == 1 else self._side for size in array.shape])
        values = array.astype(np.float64)
        whole = np.copysign(np.ceil(np.abs(values)), values)  # A divisor must not become 0.
        return self._g.array(self._new, values if dtypes.is_float(self._new) else whole)

    def _input(self, port: Port, x: Val) -> Val:
        g, type_ = self._g, port.type
        if not isinstance(type_, TensorType) or type_.dtype is None or type_.shape is None:
            raise Rejected
        dtype, wanted = self._dtype(type_.dtype), type_.shape
        if self._side:
            wanted = tuple(dim if dim == 1 else self._side for dim in wanted)
        if x not in self._values.values() and (x.dtype, x.rank) == (dtype, len(wanted)):
            bound = {old: new for old, new in zip(wanted, x.shape) if not isinstance(old, int)} | self._dims
            if tuple(bound.get(dim, dim) for dim in wanted) == x.shape:
                self._dims = bound
                return x
        for dim in wanted:
            if not isinstance(dim, int):
                self._dims.setdefault(dim, g.dim() if g.chance(0.25) else SYMBOLS[len(self._dims) % len(SYMBOLS)])
        shape = [self._dims.get(dim, dim) for dim in wanted]
        if port in self._slips and shape:
            shape[g.axis(len(shape))] = g.choice(1, g.dim(), g.choice(*SYMBOLS))
        first = len(self._values) == 1
        value = g.operand(dtype, [*self._leading * first, *shape], constant=0 if first else 0.3)
        return g.op(g.choice("Neg", "Relu", "Tanh"), value) if dtypes.is_float(dtype) and g.chance(0.1) else value

    def _nearly(self, array: Array, is_data: bool) -> Ingredient:
        """Another number, shape or standing for a constant."""
        g, floats = self._g, dtypes.is_float(array.dtype)
        how = g.choice(*("number",) * 6, "reversed", *("wider", "wider", "input", "noise") * (is_data and floats))
        if how == "wider":
            return np.broadcast_to(array, (g.choice(1, 2), *(1,) * g.integer(0, 3 - min(array.ndim, 3)), *array.shape))
        if how == "input":
            return g.input(array.dtype, array.shape) if g.chance(0.5) else g.constant(array, overridable=True)
        if how == "noise":
            return g.noise(array.dtype, array.shape or (g.choice(1, 2, 4),))
        if how == "reversed" and array.size > 1:
            return array[::-1].copy()
        values = array.astype(np.float64).reshape(-1)
        at = g.integer(0, values.size - 1)
        old = values[at]
        if floats:
            values[at] = g.choice(old * 1.004 + 1e-4, old * 0.98, old + 1, -old, 0, old * 300, g.number(array.dtype))
        else:
            values[at] = g.choice(old - 1, old + 1, old + 3, -old, 0, g.integer(-4, 8), g.choice(20, 64, 100, 1000))
        return g.array(array.dtype, values.reshape(array.shape))

    def _node(self, node: Node) -> list[Val]:
        g, kind = self._g, node.op
        operands = [self._values[name] for name in node.inputs]
        keywords = {name: self._attribute(name, value) for name, value in node.attrs.items()}
        old = schema(node.op, node.opset, "")
        slips = ["op", "order", "shared", *("attribute",) * 3 * bool(old and old.attributes)]
        slip = g.choice(*slips, *("more",) * 2 * (kind in _VARIADIC)) if node in self._slips else ""
        if slip == "op":
            kind = g.choice(*g.choice(*[family for family in FAMILIES if kind in family] or [[kind]]))
        elif slip == "order":
            operands[-2:] = operands[-2:][::-1]
        elif slip == "attribute":
            keywords |= self._other_attribute(node, keywords)
        elif slip == "more":
            first = g.value(operands[0])
            operands.insert(g.integer(0, len(operands)), g.operand(first.dtype, first.shape))
        new = schema(kind, g.opset, "")
        for i, formal in enumerate(old.inputs[: len(operands)] if old and new else ()):
            if new and formal.name in new.attributes:  # This opset still has it as an attribute.
                keywords[formal.name], operands[i] = operands[i], None
        scalars = operands[_SCALARS_FROM.get(kind, len(operands)) :][: 2 if kind != "Pad" else 1]
        g.need(not any(x.shape for x in scalars if isinstance(x, Val | np.ndarray)))
        if kind == "Split" and g.opset >= 18:
            g.need(any(x is not None for x in (*operands[1:], *map(keywords.get, _SPLITS))))
        results = g.ops(kind, len(node.outputs), *operands, **keywords)
        if slip == "shared":
            g.expose(results[0])
        return results

    def _attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, Graph):
            self._g.need(not value.inputs)
            return self._g.subgraph((), lambda: self.copy(value))
        if isinstance(value, Weight):
            return self._retyped(value.array)
        return dtypes.to_onnx(self._dtype(dtypes.from_onnx(value))) if name == "to" else value

    def _other_attribute(self, node: Node, keywords: Mapping[str, Any]) -> dict[str, Any]:
        g, rules = self._g, schema(node.op, node.opset, "")
        if rules is None or not rules.attributes or node.op == "Constant":
            return {}
        name = g.choice(*sorted(rules.attributes))
        kind, value = rules.attributes[name].type, keywords.get(name, node.attr(name))
        data = self._values[node.inputs[0]] if node.inputs else None
        rank = data.rank if isinstance(data, Val) else 1
        if name == "to":
            return {name: dtypes.to_onnx(np.dtype(g.choice(*_CAST_TARGETS)))}
        if name == "perm":
            return {name: g.rng.sample(range(rank), rank)}
        if name in ("axis", "start", "end"):
            return {name: g.axis(max(rank, 1))}
        if name in _WORDS:
            g.need("pads" not in keywords or name != "auto_pad")
            return {name: g.choice(*_WORDS[name])}
        if kind == onnx.defs.OpSchema.AttrType.FLOAT:
            return {name: g.choice(0.5, 2, 0.1, (value or 1) * 1.01)}
        if kind == onnx.defs.OpSchema.AttrType.INT and value in (0, 1) and name not in _NOT_FLIPPED:
            return {name: 1 - value}
        if name in ("pads", "strides", "dilations") and dims.at_most(3, rank):
            least, count = (0, 2 * (rank - 2)) if name == "pads" else (1, rank - 2)
            return {name: [g.integer(least, 2) for _ in range(count)]}
        return {}
