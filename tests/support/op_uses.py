"""Single nodes with their operands: a valid use of each op, then varied in all that its schema allows."""

import random
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import attention_uses
import fused_uses
import ml_uses
import numpy as np
import onnx
from graphs import run
from node_cases import CASES, plain
from op_cases import FAMILIES, Case
from single_ops import with_microsoft

from graphcert.fuzz.generate.builder import Builder
from graphcert.fuzz.generate.moves.table import moves
from graphcert.graph import dims, dtypes
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Node, Port, schema
from graphcert.graph.read import read_model
from graphcert.graph.write import fill_node
from graphcert.ops import registry

_MAX_ELEMENTS = 4096
_TYPES = "float32 float64 float16 int64 int32 int16 int8 uint8 uint16 uint32 uint64 bool".split()
_NEED_SIZES = {"EmbedLayerNormalization", "GatherBlockQuantized", "MatMulNBits"}
"""onnxruntime does not load these unless the sizes of their operands are stated."""
_WITHOUT_A_SOURCE = """(float[2,3,4] x, float[4] b, float[3,4] m, float[4,4] w, float[1,2,4,4] image,
    float[2,2,2,3] kernel, float[2] maps, uint8[3,4] q, uint8[4,4] qw, float s, uint8 z) => (float y) {
    y = RandomNormal<shape=[2, 3]>()  y1 = RandomUniform<shape=[2, 3]>()  y2 = RandomNormalLike(x)
    y3 = RandomUniformLike(x)  y4 = Multinomial<sample_size=2>(m)  y5 = Optional(x)
    y6 = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, b)
    y7 = com.microsoft.Gelu(x)  y8 = com.microsoft.BiasGelu(x, b)  y9 = com.microsoft.FastGelu(x, b)
    y10 = com.microsoft.QuickGelu<alpha=0.5>(x)  y11 = com.microsoft.BiasSoftmax<axis=1, is_inner_broadcast=0>(x, m)
    y12 = com.microsoft.FusedConv<activation="Relu", strides=[1, 2], dilations=[1, 1], pads=[0, 1, 1, 0],
        auto_pad="NOTSET">(image, kernel, maps)
    y13 = com.microsoft.FusedGemm<activation="Tanh", alpha=0.5, beta=2.0, transA=0, transB=1>(m, w, b)
    y14 = com.microsoft.FusedMatMul<alpha=0.5, transA=0, transB=0, transBatchA=0, transBatchB=0>(x, w)
    y15 = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, x, b, b, b)
    y16 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, b, b)
    y17 = com.microsoft.MatMulIntegerToFloat(q, qw, s, s, z, z, b)
    y18 = com.microsoft.DynamicQuantizeMatMul(m, qw, s, z, b) }"""
"""The ops that ONNX's node tests, the fuzzer's moves and the families of `op_cases` all leave out."""


@dataclass(frozen=True)
class Use:
    """An operand is an array, a list of them for a sequence, or None if it is left out."""

    node: Node
    operands: tuple

    @property
    def rules(self):
        return schema(self.node.op, self.node.opset, self.node.domain)

    @property
    def feeds(self):
        return {name: x for name, x in zip(self.node.inputs, self.operands) if name}

    def changed(self, operands=None, outputs=None, **fields):
        operands = list(self.operands if operands is None else operands)
        while operands and operands[-1] is None:
            operands.pop()
        inputs = tuple("" if x is None else f"x{i}" for i, x in enumerate(operands))
        kept = map(bool, self.node.outputs) if outputs is None else outputs
        names = tuple(f"y{i}" if wanted else "" for i, wanted in enumerate(kept))
        return Use(replace(self.node, inputs=inputs, outputs=names, name="", source=b"", **fields), tuple(operands))

    def model(self):
        """It states no sizes, so that onnxruntime's kernel decides them and not onnx's shape inference."""
        helper, node = onnx.helper, self.node

        def port(name, x):
            if isinstance(x, list):
                return helper.make_tensor_sequence_value_info(name, dtypes.to_onnx(x[0].dtype) if x else 1, None)
            shape = x.shape if node.op in _NEED_SIZES else [None] * x.ndim
            return helper.make_tensor_value_info(name, dtypes.to_onnx(x.dtype), shape)

        inputs = [port(name, x) for name, x in self.feeds.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.outputs if name]
        graph = helper.make_graph([fill_node(onnx.NodeProto(), node)], "g", inputs, outputs)
        imports = [helper.make_opsetid(*pair) for pair in {"": 18, node.domain: node.opset}.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=imports)

    def __str__(self):
        node = self.node
        lines = [f"  {name}: {described(x)}" for name, x in self.feeds.items()]
        return "\n".join([f"{node.outputs} = {node.kind}-{node.opset} {dict(node.attrs)} {node.inputs}", *lines])


def described(x):
    if isinstance(x, list):
        return f"[{', '.join(map(described, x))}]"
    if not isinstance(x, np.ndarray):
        return str(x)
    return f"{x.dtype}{list(x.shape)} {np.array2string(x.ravel(), 1000, 6, threshold=40)}"


def drawn(kind, rng):
    """A use of an op. One that was varied may well be invalid."""
    sources = (_from_node_tests, _from_moves, _from_families, _written_out, agreeing)
    sources = [source for source in sources if source.has(kind)]
    assert sources, f"no use of {kind} is known: name it in a move, or add a node to _WITHOUT_A_SOURCE"
    use = next(filter(None, (rng.choice(sources)(kind, rng) for _ in range(200))))
    changes = rng.sample(_CHANGES, rng.choice([0, 1, 1, 2, 2, 3, 4]))
    for change in sorted(changes, key=_CHANGES.index):
        use = change(use, rng)
    return use


def _source(has):
    def mark(function):
        function.has = has
        return function

    return mark


def _uses_in(graph, feeds):
    """Each node of a graph, with the operands that it gets in a run."""
    names = [*graph.constants, *graph.defaults, *feeds, *graph.producers]
    with suppress(GraphcertError):
        values = dict(zip(names, run(replace(graph, outputs=tuple(map(Port, names))), feeds)))
        return [Use(node, tuple(map(values.get, node.inputs))).changed() for node in graph.nodes if not node.subgraphs]
    return []


@cache
def _node_tests():
    uses = defaultdict(list)
    for case in (case for case in CASES.values() if len(case.model.graph.node) == 1):
        graph = read_model(case.model).graph
        feeds = dict(zip((port.name for port in graph.inputs), plain(case.data_sets[0][0])))
        (node,) = graph.nodes
        operands = tuple(np.asarray(x) if isinstance(x, np.generic) else x for x in map(feeds.get, node.inputs))
        if not node.subgraphs and all(x.size <= 8 * _MAX_ELEMENTS for x in operands if isinstance(x, np.ndarray)):
            uses[node.kind].append(Use(node, operands).changed())
    return dict(uses)


@_source(lambda kind: kind in _node_tests())
def _from_node_tests(kind, rng):
    return rng.choice(_node_tests()[kind])


@_source(lambda kind: kind in moves())
def _from_moves(kind, rng):
    g = Builder(rng.randint(11, 24), dtypes.FLOAT32)
    g.rng.seed(rng.random())
    with g.attempt():
        moves()[kind](g, g.input(g.dtype, g.shape()))
        graph, sizes = g.finish().graph, {name: rng.randint(1, 7) for name in "NMK"}
        return _pick(kind, _uses_in(graph, _feeds(graph, sizes, rng)), rng)


def _feeds(graph, sizes, rng):
    def array(type_):
        return _ordinary([dims.substitute(dim, sizes) for dim in type_.shape], type_.dtype, rng)

    return {port.name: array(port.type) for port in graph.inputs if port.name not in graph.defaults}


def _pick(kind, uses, rng):
    return rng.choice([use for use in uses if use.node.kind == kind] or [None])


class _SeededCase(Case):
    def __init__(self, family, rng):
        self.integer = rng.randint
        super().__init__(None)
        FAMILIES[family](self)


@cache
def _families():
    """For each op, the families that draw it."""
    rng, families = random.Random(0), defaultdict(set)
    for family in FAMILIES:
        for _ in range(60):
            for node in _SeededCase(family, rng).nodes:
                families[node.op_type].add(family)
    return {kind: sorted(names) for kind, names in families.items()}


@_source(lambda kind: kind in _families())
def _from_families(kind, rng):
    cases = (_SeededCase(rng.choice(_families()[kind]), rng) for _ in range(200))
    case = next((case for case in cases if any(node.op_type == kind for node in case.nodes)), None)
    return case and _pick(kind, _uses_in(read_model(case.model()).graph, case.feeds), rng)


@cache
def _written():
    return read_model(with_microsoft(_WITHOUT_A_SOURCE)).graph


@_source(lambda kind: kind in _written().kinds)
def _written_out(kind, rng):
    feeds = _feeds(_written(), {}, rng)
    node = next(node for node in _written().nodes if node.kind == kind)
    return Use(node, tuple(map(feeds.get, node.inputs))).changed()


_OPSETS = {"LabelEncoder": 2, "TreeEnsemble": 5}
_AGREEING = attention_uses.USES | fused_uses.USES | ml_uses.USES


@_source(lambda kind: kind in _AGREEING)
def agreeing(kind, rng):
    operands, attrs, outputs = _AGREEING[kind](attention_uses.Draws(rng))
    domain, _, op = kind.rpartition(".")
    return Use(Node(op, (), ("y",) * outputs, _OPSETS.get(op, 1), attrs, domain=domain), ()).changed(operands)


def _ordinary(shape, dtype, rng):
    """Quarters and small integers, so that ties are common and sums are exact."""
    low, high = (-12, 12) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    whole = np.random.default_rng(rng.getrandbits(32)).integers(max(low, -12), min(high, 12) + 1, shape)
    return np.asarray(whole / 4 if dtypes.is_float(dtype) else whole, dtype)


def versions(kind):
    """The first opset of each version of an op that has a definition."""
    domain, _, op = kind.rpartition(".")
    opsets = {"": range(7, registry.NEWEST_OPSET + 1), "ai.onnx.ml": range(1, 6)}.get(domain, [1])
    defined = [opset for opset in opsets if registry.is_implemented(Node(op, (), (), opset, domain=domain))]
    rules = [schema(op, opset, domain) for opset in defined]
    sinces = [found and found.since_version for found in rules]
    return [opset for opset, since, earlier in zip(defined, sinces, [-1, *sinces]) if since != earlier]


def _other_opset(use, rng):
    """What is an attribute in one version and an input in the other moves along."""
    opset = rng.choice(versions(use.node.kind))
    old, new = use.rules, schema(use.node.op, opset, use.node.domain)
    if old is None or new is None:
        return use.changed(opset=opset)
    attrs, operands = dict(use.node.attrs), list(use.operands)
    if [formal.name for formal in old.inputs] != [formal.name for formal in new.inputs]:
        slots = [formal.name.lower() for formal in new.inputs]
        named = {formal.name.lower(): x for formal, x in zip(old.inputs, operands) if x is not None}
        for name in attrs.keys() & slots:
            named[name] = np.array(attrs[name], operands[0].dtype if isinstance(attrs[name], float) else None)
        for name in named.keys() & new.attributes.keys():
            values, kind = named[name].ravel().tolist(), new.attributes[name].type.name
            if values:
                values = list(map(float if kind.startswith("FLOAT") else int, values))
                attrs[name] = tuple(values) if kind.endswith("S") else values[0]
        operands = [*operands[:1], *map(named.get, slots[1:])]
    attrs = {name: value for name, value in attrs.items() if name in new.attributes}
    return use.changed(operands, list(map(bool, use.node.outputs))[: new.max_output], opset=opset, attrs=attrs)


def _other_attributes(use, rng):
    attrs, formals = dict(use.node.attrs), use.rules.attributes if use.rules else {}
    share = rng.choice([0.25, 0.5, 0.8])
    for name in sorted({*attrs, *formals}):
        if rng.random() < share and (value := _attribute(use, name, formals.get(name), rng)) is not None:
            attrs[name] = value
        elif name in formals and not formals[name].required and rng.random() < 0.1:
            attrs.pop(name, None)
    if attrs.get("auto_pad", "NOTSET") != "NOTSET":
        attrs.pop("pads", None)
    return use.changed(attrs=attrs)


def _attribute(use, name, formal, rng):
    """A value of the attribute's type: one that ONNX's tests use, one that its description names, or a small one."""
    current = use.node.attr(name)
    seen = [other.node.attrs[name] for other in _node_tests().get(use.node.kind, ()) if name in other.node.attrs]
    seen += [] if current is None else [current]
    kind = formal.type.name if formal else {int: "INT", float: "FLOAT", tuple: "INTS"}.get(type(current))
    rank = next((x.ndim for x in use.operands if isinstance(x, np.ndarray)), 2)
    if kind == "INT" and "axis" in name:
        return rng.randint(-rank, max(rank - 1, 0))
    if kind == "INT":
        return rng.choice([0, 1] if set(seen) <= {0, 1} else [*seen, *[1, 2, 3] * (len(seen) // 3 + 1)])
    if kind == "FLOAT":
        return rng.choice([0.0, 0.25, 0.5, 1.0, 1.5, 3.0, -0.5])
    if kind == "INTS" and name in ("axes", "perm"):
        order = rng.sample(range(rank), rank)
        return tuple(order if name == "perm" else (a - rank * rng.randint(0, 1) for a in order[: rng.randint(1, 3)]))
    if kind == "INTS":
        length = len(current) if current else max(rank - 2, 1) * (1 + (name == "pads"))
        return tuple(rng.randint(0, 2) if "pad" in name else rng.randint(1, 3) for _ in range(length))
    words = re.findall(r"""["'`](\w+)["'`]|\b([A-Z]+_[A-Z]+|VALID)\b""", formal.description) if formal else []
    return rng.choice([*_distinct(seen), *("".join(word) for word in words if kind == "STRING")] or [None])


def _distinct(values):
    return list(dict.fromkeys(value for value in values if isinstance(value, str | tuple)))


def _arrays(use):
    return [i for i, x in enumerate(use.operands) if isinstance(x, np.ndarray)]


def other_sizes(use, rng):
    """An axis gets a new size, and mostly so do the axes of that size in the other operands."""
    operands = list(use.operands)
    for _ in range(rng.randint(1, 2)):
        axes = [(i, axis) for i in _arrays(use) for axis in range(operands[i].ndim)]
        if not axes:
            break
        slot, axis = rng.choice([(i, axis) for i, axis in axes if i == axes[0][0] or rng.random() < 0.3])
        old, new, everywhere = (
            operands[slot].shape[axis],
            rng.choice([0, 1, 1, 2, 3, 4, 5, 7, 8, 17]),
            rng.random() < 0.7,
        )
        for i, other in axes:
            x = operands[i]
            follows = everywhere and x.shape[other] == old and (i != slot or rng.random() < 0.3)
            if ((i, other) == (slot, axis) or follows) and old and x.size // old * new <= 8 * _MAX_ELEMENTS:
                operands[i] = np.take(x, np.arange(new) % old, other)
    return use.changed(operands)


def _formal(use, slot):
    return use.rules.inputs[min(slot, len(use.rules.inputs) - 1)]


def _other_types(use, rng):
    if not use.rules or not _arrays(use):
        return use
    formal = _formal(use, rng.choice(_arrays(use)))
    dtype = rng.choice([name for name in _TYPES if registry.schema_type(np.dtype(name)) in formal.types] or [None])
    slots = [i for i in _arrays(use) if _formal(use, i).type_str == formal.type_str]
    if dtype is None or any(use.operands[i].dtype.hasobject for i in slots):
        return use
    with np.errstate(all="ignore"):
        cast = {
            i: np.asarray(np.abs(x) if dtype[0] == "u" else x).astype(dtype) for i in slots for x in [use.operands[i]]
        }
    return use.changed([cast.get(i, x) for i, x in enumerate(use.operands)])


def _numeric(use):
    return [i for i in _arrays(use) if use.operands[i].dtype.name in _TYPES]


def _other_values(use, rng):
    """New floats, or one integer moved a little, as an amount or an index may be."""
    operands = list(use.operands)
    for i in (i for i in _numeric(use) if rng.random() < 0.5 and operands[i].size):
        x = operands[i].copy()
        if x.dtype.kind == "i" and i:
            x.flat[rng.randrange(x.size)] = rng.randint(-3, 5)
        operands[i] = x if x.dtype.kind == "i" and i else _ordinary(x.shape, x.dtype, rng)
    return use.changed(operands)


def _extreme_values(use, rng):
    """Infinities and NaNs, or the ends of an integer type, in the first operand or in one of its type."""
    slots = [i for i in _numeric(use) if use.operands[i].size and use.operands[i].dtype.kind != "b"]
    alike = [i for i in slots if i == 0 or (use.rules and _formal(use, i).type_str == _formal(use, 0).type_str)]
    if not alike:
        return use
    slot = rng.choice([alike[0], *alike])
    x = use.operands[slot].copy()
    low, high = (0, 0) if x.dtype.kind == "f" else dtypes.integer_range(x.dtype)
    pool = (
        rng.choice([[np.inf], [-np.inf], [np.nan], [np.inf, -np.inf]]) if x.dtype.kind == "f" else [low, high, high - 2]
    )
    for _ in range(rng.choice([1, 2, x.size])):
        x.flat[rng.randrange(x.size)] = rng.choice(pool)
    return use.changed([x if i == slot else old for i, old in enumerate(use.operands)])


def _fewer_operands(use, rng):
    if not use.rules:
        return use
    optional = [i for i in range(len(use.operands)) if _formal(use, i).option.name == "Optional"]
    outputs = [formal.option.name == "Single" or rng.random() < 0.6 for formal in use.rules.outputs]
    while outputs and not outputs[-1]:
        outputs.pop()
    variadic = any(formal.option.name == "Variadic" for formal in use.rules.outputs)
    operands = [None if i in optional and rng.random() < 0.4 else x for i, x in enumerate(use.operands)]
    return use.changed(operands, outputs if outputs and not variadic else None)


_CHANGES = [_other_opset, _other_attributes, _other_attributes, other_sizes, _other_types, _other_values]
_CHANGES += [_extreme_values, _fewer_operands]
