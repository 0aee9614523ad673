"""Valid models with their inputs, and random damage to their files."""

from pathlib import Path

import numpy as np
import onnx
from node_cases import CASES, plain
from op_cases import FAMILIES, Case

CORPUS = Path(__file__).parents[1] / "corpus" / "models"
INTEGERS = (0, 1, 2, 3, 5, 17, -1, -2, -3, -9, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-40, 1e30, -1e30, float("inf"), float("-inf"), float("nan"))
TEXTS = ("", "x", "none", "max", "SAME_UPPER", "linear", "reverse", "...->", "ii", "ü", "a\0b", "{0}", "y#0", "N")
CALLS = """<ir_version: 10, opset_import: ["" : 18, "l" : 1]> g (float[N] x, bool c) => (float[N] y) {
    t = l.F<s = 2.0>(x, c) y = l.G(t) }
    <domain: "l", opset_import: ["" : 17, "l" : 1]> F <s> (a, c) => (b) { b = If(c) <
        then_branch = t () => (p) { p = l.G<s: float = @s>(a) }, else_branch = e () => (q) { q = Neg(a) }> }
    <domain: "l", opset_import: ["" : 18]> G <s: float = 0.5> (a) => (b) { b = Elu<alpha: float = @s>(a) }"""
NODE_TESTS = {}
for _case in CASES.values():
    if _case.model.ByteSize() < 5000:
        NODE_TESTS.setdefault(_case.model.graph.node[-1].op_type, []).append(_case)


class _SeededCase(Case):
    def integer(self, low, high):
        return self.draw.randint(low, high)


def valid(rng):
    """A model, and inputs for it. Some of a node test's inputs become constants, for analysis and rules to see."""
    source = rng.random()
    if source < 0.003:
        path = rng.choice(sorted(CORPUS.glob("*.onnx"), key=lambda p: (p.stat().st_size, p))[:4])
        return onnx.load(path), dict(np.load(path.with_suffix(".a.npz")))
    if source < 0.06:
        return onnx.parser.parse_model(CALLS), {"x": np.float32([-1, 2]), "c": np.array(True)}
    if source < 0.35:
        case = _SeededCase(rng)
        rng.choice(list(FAMILIES.values()))(case)
        return case.model(), dict(case.feeds)
    case = rng.choice(NODE_TESTS[rng.choice(sorted(NODE_TESTS))])
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = {port.name: x for port, x in zip(model.graph.input, plain(case.data_sets[0][0]))}
    for port in list(model.graph.input):
        if port.type.HasField("tensor_type") and isinstance(feeds.get(port.name), np.ndarray) and rng.random() < 0.4:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
    return model, feeds


def damaged(rng, model, feeds):
    """The bytes of a changed copy of the model, and inputs that fit its changed ports."""
    model, feeds = onnx.ModelProto.FromString(model.SerializeToString()), dict(feeds)
    if rng.random() < 0.25:
        return _bytes(rng, bytearray(model.SerializeToString())), feeds
    original = model.SerializeToString()
    while model.SerializeToString() == original or rng.random() < 0.3:
        graphs = list(_graphs(model.graph))
        change = rng.choice([_attribute, _attribute, _attribute, _weight, _weight, _input, _input, _wiring, _header])
        if model.functions and rng.random() < 0.7:
            function = rng.choice(model.functions)
            body = onnx.GraphProto(node=function.node)
            change(rng, model, rng.choice(list(_graphs(body))), feeds)
            function.ClearField("node")
            function.node.extend(body.node)
        else:
            change(rng, model, rng.choice(graphs), feeds)
    return model.SerializeToString(), feeds


def _bytes(rng, content):
    at, other, kind = rng.randrange(len(content)), rng.randrange(len(content)), rng.random()
    if kind < 0.5:
        content[at] ^= 1 << rng.randrange(8)
    elif kind < 0.75:
        content[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF])
    elif kind < 0.8:
        del content[at:]
    else:
        size = rng.randint(1, 12)
        content[at : at + size] = content[other : other + rng.choice([size, size, 0])]
    return bytes(content)


def _graphs(graph):
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def _edit(rng, items, values):
    """Change, add or remove one item of a list."""
    kind = rng.random()
    if not items or kind < 0.15:
        items.append(rng.choice(values))
    elif kind < 0.3:
        del items[rng.randrange(len(items))]
    elif kind < 0.35:
        del items[:]
    else:
        items[rng.randrange(len(items))] = rng.choice(values)


def _attribute(rng, model, graph, feeds):
    if not graph.node:
        return
    node = rng.choice(graph.node)
    if onnx.defs.has(node.op_type) and rng.random() < 0.4:
        formal = onnx.defs.get_schema(node.op_type).attributes
        for name in rng.sample(sorted(formal), min(len(formal), 1)):
            node.attribute.extend([onnx.AttributeProto(name=name, type=formal[name].type.value)])
    if not node.attribute:
        return
    found, kind = rng.choice([node.attribute[-1], rng.choice(node.attribute)]), rng.random()
    if kind < 0.08:
        node.attribute.remove(found)
    elif kind < 0.14:
        found.type = rng.randrange(15)
    elif found.type == found.INT:
        found.i = rng.choice([*INTEGERS, rng.randrange(28)])
    elif found.type == found.FLOAT:
        found.f = rng.choice(FLOATS)
    elif found.type == found.STRING:
        found.s = rng.choice(TEXTS).encode()
    elif found.type == found.TENSOR:
        _tensor(rng, found.t)
    elif found.type == found.STRINGS:
        _edit(rng, found.strings, [text.encode() for text in TEXTS])
    elif found.type in (found.INTS, found.FLOATS):
        _edit(rng, *((found.ints, INTEGERS) if found.type == found.INTS else (found.floats, FLOATS)))


def _array(rng, array):
    kind = rng.random()
    with np.errstate(all="ignore"):
        if kind < 0.55 and array.size and array.dtype.kind in "iuf":
            array = array.copy()
            value = rng.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
            array.flat[rng.randrange(array.size)] = np.array(value).astype(array.dtype)
        elif kind < 0.7 and array.dtype.kind in "iufb":
            array = array.astype(rng.choice(["f2", "f4", "f8", "i1", "i4", "i8", "u8", "?", "c8"]))
        else:
            shape = list(array.shape)
            _edit(rng, shape, [0, 0, 1, 1, 2, 3, 7])
            array = np.resize(array, shape) if array.size else array
    return array


def _tensor(rng, tensor):
    if rng.random() < 0.08:
        _edit(rng, tensor.dims, INTEGERS)
    elif rng.random() < 0.08:
        tensor.data_type = rng.randrange(30)
    else:
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, OverflowError, MemoryError):  # It is damaged already.
            return
        tensor.CopyFrom(onnx.numpy_helper.from_array(_array(rng, array), tensor.name))


def _weight(rng, model, graph, feeds):
    if graph.initializer:
        _tensor(rng, rng.choice(graph.initializer))


def _input(rng, model, graph, feeds):
    if not graph.input:
        return
    port = rng.choice(graph.input)
    shape = port.type.tensor_type.shape.dim
    if isinstance(feeds.get(port.name), np.ndarray) and rng.random() < 0.7:
        x = feeds[port.name] = _array(rng, feeds[port.name])
        sizes = [rng.choice([size, size, f"d{size}"]) for size in x.shape]
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), sizes))
    elif shape and rng.random() < 0.4:
        rng.choice(shape).dim_value = rng.choice(INTEGERS)
    elif shape and rng.random() < 0.4:
        rng.choice(shape).dim_param = rng.choice(TEXTS)
    elif rng.random() < 0.5:
        port.type.tensor_type.elem_type = rng.randrange(30)
    else:
        port.type.tensor_type.ClearField("shape") if rng.random() < 0.7 else port.ClearField("type")


def _wiring(rng, model, graph, feeds):
    names = ["", "fresh", *(v.name for v in (*graph.input, *graph.initializer))]
    names += [name for node in graph.node for name in node.output]
    kind = rng.random()
    if kind < 0.5 and graph.node:
        _edit(rng, rng.choice(graph.node).input, names)
    elif kind < 0.7 and graph.node:
        _edit(rng, rng.choice(graph.node).output, names[:2])
    elif kind < 0.8 and graph.node:
        rng.choice(graph.node).op_type = rng.choice(sorted(NODE_TESTS))
    else:
        ports = rng.choice([graph.input, graph.output])
        if ports and rng.random() < 0.5:
            del ports[rng.randrange(len(ports))]
        else:
            ports.add(name=rng.choice(names))


def _header(rng, model, graph, feeds):
    kind = rng.random()
    if kind < 0.8:
        rng.choice(model.opset_import).version = rng.choice([*range(1, 31), *INTEGERS])
    elif kind < 0.9:
        model.ir_version = rng.choice(INTEGERS)
    elif graph.node:
        rng.choice(graph.node).domain = rng.choice(["ai.onnx", "com.microsoft", "ai.onnx.ml", "custom"])
        model.opset_import.add(domain=graph.node[-1].domain or "custom", version=1)
