"""Hypothesis strategies for small graphs around one op, mostly valid, with sizes that include 0 and 1."""

import math

import numpy as np
import onnx
from hypothesis import strategies as st

from graphcert.graph import dims, dtypes
from graphcert.graph.types import TensorType

FLOATS = ("float32", "float64", "float16")
WIDE = ("float32", "float64", "int32", "int64")
INTEGERS = ("int64", "int32", "int8", "uint8", "int16", "uint32", "uint64")
NUMBERS = FLOATS + INTEGERS
MOVED = ("float32", "int64", "float16", "uint8", "bool")
ENDS = (2**63 - 1, -(2**63), 2**31 - 1, -(2**31))

FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


class Case:
    """A graph being drawn. `types` gives its inputs symbolic dims, which `sizes` binds."""

    def __init__(self, draw):
        self.draw = draw
        self.rng = np.random.default_rng(self.integer(0, 1 << 16))
        self.opset = self.integer(11, 26)
        self.nodes, self.constants, self.feeds, self.types, self.sizes = [], {}, {}, {}, {}
        self.departure = None

    def __repr__(self):
        return f"{onnx.printer.to_text(self.model())}\n{self.types}\n{self.feeds}"

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def shuffled(self, items):
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def flag(self):
        return self.integer(0, 1)

    def since(self, opset):
        self.opset = max(self.opset, opset)

    def departs(self, condition, how):
        """onnxruntime is not asked where it is known to depart from the standard, or the standard is silent."""
        self.departure = how if condition else self.departure

    def size(self):
        return self.choice(2, 3, 1, 4, 0, 1, 5)

    def shape(self, least=0, most=3):
        return [self.size() for _ in range(self.integer(least, most))]

    def near(self, shape):
        """The same shape, but now and then with one dim drawn anew."""
        changed = self.integer(0, 8 * len(shape))
        return [self.size() if changed == axis + 1 else size for axis, size in enumerate(shape)]

    def narrower(self, shape):
        """A shape that mostly broadcasts to `shape`."""
        return self.near([self.choice(size, size, 1) for size in shape[self.integer(0, len(shape)) :]])

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, least=0):
        order = self.shuffled(range(rank))
        return [axis - rank * self.flag() for axis in order[: self.integer(least, rank)]]

    def data(self, shape, dtype):
        """Quarters and small integers, so that ties are common and sums are exact."""
        whole = self.rng.integers(0 if dtype[0] in "ub" else -12, 2 if dtype == "bool" else 13, shape)
        return np.asarray(whole / 4 if dtype in FLOATS else whole, dtype)

    def input(self, shape, dtype="float32"):
        return self.fed(self.data(shape, dtype))

    def fed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        self.types[name] = TensorType(array.dtype, tuple(map(self._dim, array.shape)))
        return name

    def _dim(self, size):
        """An integer, a symbol of its own, or a symbol shared with the other dims of this size."""
        kind = self.integer(0, 3)
        name = (f"d{len(self.sizes)}", f"n{size}", f"p{size}", "")[kind]
        self.sizes[name] = size
        return dims.symbol(name, low=int(kind == 2 and size > 0)) if name else size

    def constant(self, values, dtype="int64"):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.array(values, dtype)
        return name

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"y{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(onnx.helper.make_node(op, inputs, names, **attributes))
        return names[0]

    def with_axes(self, op, x, axes, since=13, **attributes):
        """For the ops whose axes moved from an attribute to an input."""
        if not axes:
            return self.node(op, x, **attributes)
        if self.opset >= since:
            return self.node(op, x, self.constant(axes), **attributes)
        return self.node(op, x, axes=axes, **attributes)

    def model(self):
        """Every node's outputs are outputs of the graph."""
        helper = onnx.helper
        inputs = [helper.make_tensor_value_info(n, code(x.dtype), [None] * x.ndim) for n, x in self.feeds.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for node in self.nodes for name in node.output]
        constants = [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])


def code(dtype):
    return dtypes.to_onnx(np.dtype(dtype))


@st.composite
def cases(draw, name):
    case = Case(draw)
    FAMILIES[name](case)
    return case


def _typed(c, op, *candidates):
    """One of the types that the op's first input takes at the case's opset."""
    allowed = onnx.defs.get_schema(op, c.opset).inputs[0].types
    return c.choice(*(t for t in candidates if f"tensor({onnx.TensorProto.DataType.Name(code(t)).lower()})" in allowed))


@family
def unary(c):
    names = "Abs Neg Sign Exp Log Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Floor Ceil Round"
    op = c.choice(*names.split(), "Erf", "Reciprocal", "IsNaN", "IsInf", "Not", "BitwiseNot", "Identity")
    c.since(18 if op == "BitwiseNot" else 11)
    attributes = {"detect_negative": c.flag(), "detect_positive": c.flag()} if op == "IsInf" else {}
    x = c.data(c.shape(), _typed(c, op, *NUMBERS, "bool"))
    if op in ("IsNaN", "IsInf"):
        x = np.select([x > 2, x > 1, x < -1], [np.nan, np.inf, -np.inf], x).astype(x.dtype)
    c.node(op, c.fed(x), **attributes)


@family
def activations(c):
    plain = {"Relu": 11, "Sigmoid": 11, "Softplus": 11, "Softsign": 11, "HardSwish": 14, "Mish": 18, "Dropout": 12}
    tuned = {
        "LeakyRelu": (11, "alpha"),
        "Elu": (11, "alpha"),
        "Celu": (12, "alpha"),
        "ThresholdedRelu": (11, "alpha"),
        "Swish": (24, "alpha"),
        "Selu": (11, "alpha", "gamma"),
        "HardSigmoid": (11, "alpha", "beta"),
        "Shrink": (11, "bias", "lambd"),
    }
    op = c.choice(*plain, *tuned, "Gelu")
    since, *names = tuned.get(op, [plain.get(op, 20)])
    c.since(since)
    attributes = {name: c.choice(0.25, 1.0, 1.5) for name in names if c.flag()}
    attributes |= {"approximate": c.choice("none", "tanh")} if op == "Gelu" else {}
    c.node(op, c.input(c.shape(), _typed(c, op, *FLOATS, "int32", "int8")), **attributes)


@family
def broadcasting(c):
    oldest = "Add Sub Mul Div Mod Pow Equal Less Greater And Or Xor BitShift PRelu"
    first_opsets = dict.fromkeys(oldest.split(), 11)
    first_opsets |= {"LessOrEqual": 12, "GreaterOrEqual": 12, "BitwiseAnd": 18, "BitwiseOr": 18, "BitwiseXor": 18}
    op = c.choice(*first_opsets)
    c.since(first_opsets[op])
    shape, dtype = c.shape(), _typed(c, op, *NUMBERS, "bool")
    a, b = c.data(shape if op == "PRelu" else c.narrower(shape), dtype), c.data(c.narrower(shape), dtype)
    attributes = {"fmod": int(dtype in FLOATS or c.flag())} if op == "Mod" else {}
    if op in ("Div", "Mod"):
        b = np.where(b == 0, 5, b).astype(dtype)
    if op == "Pow":
        b = np.asarray(abs(b) % 4, c.choice(dtype, "float32", "int64") if c.opset >= 12 else dtype)
    if op == "BitShift":
        b, attributes = np.asarray(b % 8), {"direction": c.choice("LEFT", "RIGHT")}
    wider = b.ndim > a.ndim or any(m == 1 != n for m, n in zip(a.shape[::-1], b.shape[::-1]))
    c.departs(op == "PRelu" and wider, "it broadcasts the data to the slope as well")
    c.node(op, c.fed(a), c.fed(b), **attributes)


@family
def several_operands(c):
    op, shape = c.choice("Where", "Max", "Min", "Sum", "Mean", "Clip"), c.shape()
    dtype = c.choice(*WIDE) if op == "Where" else _typed(c, op, *NUMBERS)
    if op == "Where":
        c.node(op, *(c.input(c.narrower(shape), t) for t in ("bool", dtype, dtype)))
    elif op == "Clip":
        c.node(op, c.input(shape, dtype), *(c.input([], dtype) if c.flag() else "" for _ in range(2)))
    else:
        c.node(op, *(c.input(c.narrower(shape), dtype) for _ in range(c.integer(1, 3))))


@family
def casts(c):
    source, target = c.choice(*NUMBERS, "bool"), c.choice(*NUMBERS, "bool")
    x = c.data(c.shape(), source)
    if source in INTEGERS:
        x = np.asarray(x.astype("int64") * c.choice(1, 21, 3001, 1 << 29)).astype(source)
    elif target[0] == "u":  # A float that is out of range has no defined result.
        x = np.asarray(abs(x))
    if c.opset >= 15 and c.flag():
        c.node("CastLike", c.fed(x), c.input([1], target))
    else:
        c.node("Cast", c.fed(x), to=code(target))


@family
def reductions(c):
    op = "Reduce" + c.choice("Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    shape, since = c.shape(), 13 if op == "ReduceSum" else 18
    dtype = _typed(c, op, *(FLOATS if "Log" in op else WIDE))
    axes, attributes = c.axes(len(shape)), {"keepdims": c.flag()}
    attributes |= {"noop_with_empty_axes": c.flag()} if c.opset >= since else {}
    if op == "ReduceMean" and 0 in shape:
        dtype = "float32"
        c.departs(True, "the mean of nothing is undefined")
    c.departs(op == "ReduceProd" and "int" in dtype and math.prod(shape) > 8, "integer products saturate")
    c.with_axes(op, c.input(shape, dtype), axes, since, **attributes)


@family
def along_an_axis(c):
    op, shape = c.choice("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "CumSum", "TopK"), c.shape(1)
    x, axis = c.input(shape, _typed(c, op, *WIDE)), c.axis(len(shape))
    if op == "CumSum":
        c.node(op, x, c.constant(axis, c.choice("int64", "int32")), exclusive=c.flag(), reverse=c.flag())
    elif op == "TopK":
        c.node(op, x, c.constant([c.integer(0, 3)]), outputs=2, axis=axis, largest=c.flag())
    elif op.startswith("Arg"):
        c.node(op, x, axis=axis, keepdims=c.flag(), **({"select_last_index": c.flag()} if c.opset >= 12 else {}))
    else:
        c.node(op, x, axis=axis)


@family
def products(c):
    (m, k, n), batch, dtype = c.shape(3), c.shape(0, 2), c.choice(*WIDE)
    if c.flag():
        left, right = c.choice([*c.narrower(batch), m, k], [k]), c.choice([*c.narrower(batch), k, n], [k])
        c.node("MatMul", c.input(left, dtype), c.input(c.near(right), dtype))
        return
    turn_a, turn_b, dtype = c.flag(), c.flag(), c.choice(*FLOATS)
    operands = [[k, m] if turn_a else [m, k], c.near([n, k] if turn_b else [k, n]), c.narrower([m, n])]
    factors = {"alpha": c.choice(1.0, 0.5, 0.0), "beta": c.choice(1.0, -2.0, 0.0)}
    c.node("Gemm", *(c.input(s, dtype) for s in operands[: c.integer(2, 3)]), transA=turn_a, transB=turn_b, **factors)


@family
def einsum(c):
    c.since(12)
    sizes, batch = {label: c.size() for label in "ijkA"}, c.shape(0, 2)
    terms = ["".join(c.choice(*sizes) for _ in range(c.integer(1, 3))) for _ in range(c.integer(1, 3))]
    output = c.shuffled(sorted(set("".join(terms))))
    dots, dtype = "..." if batch else "", c.choice(*WIDE)
    equation = ",".join(dots + term for term in terms)
    equation += f"->{dots}{''.join(output[: c.integer(0, len(output))])}" if c.flag() else ""
    shapes = [[*(c.choice(size, 1) for size in batch), *map(sizes.get, term)] for term in terms]
    c.departs(any(0 in shape for shape in shapes), "it crashes on some empty operands")
    c.departs("A" in equation and "->" not in equation, "it refuses capitals in an implicit output")
    c.node("Einsum", *(c.input(shape, dtype) for shape in shapes), equation=equation)


@family
def reshape(c):
    shape = c.shape()
    target = c.choice(shape, shape[::-1], [math.prod(shape[:2]), *shape[2:]], [*shape, 1], c.shape())
    target = [c.choice(size, size, size, 0, -1) for size in target]
    attributes = {"allowzero": c.flag()} if c.opset >= 14 else {}
    c.departs(bool(attributes.get("allowzero")) and {0, -1} <= set(target), "it refuses a constant 0 beside a -1")
    c.node("Reshape", c.input(shape, c.choice(*MOVED)), c.constant(target), **attributes)


@family
def rearranging(c):
    op, shape = c.choice("Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Tile", "Shape", "Size"), c.shape()
    rank = len(shape)
    x = c.input([c.choice(1, size) for size in shape] if op == "Squeeze" else shape, c.choice(*MOVED))
    if op == "Squeeze":
        c.with_axes(op, x, c.axes(rank))
    elif op == "Unsqueeze":
        added = c.integer(1, 2)
        c.with_axes(op, x, c.axes(rank + added, least=added)[:added])
    elif op == "Flatten":
        c.node(op, x, axis=c.integer(-rank, rank))
    elif op == "Transpose":
        c.node(op, x, perm=c.shuffled(range(rank)) if rank and c.flag() else None)
    elif op == "Expand":
        c.node(op, x, c.constant([*c.shape(0, 1), *c.near([c.choice(size, 1) for size in shape])]))
    elif op == "Tile":
        c.node(op, x, c.constant([c.integer(0, 3) for _ in shape]))
    else:
        c.node(
            op, x, **({"start": c.integer(-4, 4), "end": c.integer(-4, 4)} if op == "Shape" and c.opset >= 15 else {})
        )


@family
def joining_and_splitting(c):
    shape, dtype = c.shape(1), c.choice(*MOVED)
    axis, lengths = c.axis(len(shape)), c.shape(1)

    def resized(size):
        return [size if i == axis % len(shape) else old for i, old in enumerate(shape)]

    if c.flag():
        shapes = [c.near(resized(size)) for size in lengths]
        others = {tuple(np.delete(s, axis)) for s in shapes}
        c.departs(len(others) > 1 and any(0 in s for s in shapes), "it joins empty tensors of any shape")
        c.node("Concat", *(c.input(s, dtype) for s in shapes), axis=axis)
        return
    x, count = c.input(c.near(resized(sum(lengths))), dtype), len(lengths)
    if c.flag():
        c.node("Split", x, outputs=count, axis=axis, num_outputs=count if c.opset >= 18 else None)
    elif c.opset >= 13:
        c.node("Split", x, c.constant(lengths), outputs=count, axis=axis)
    else:
        c.node("Split", x, outputs=count, axis=axis, split=lengths)


@family
def slices(c):
    shape = c.shape(1)
    axes = c.axes(len(shape), least=1)
    starts, ends = ([c.integer(-7, 7) if c.integer(0, 3) < 3 else c.choice(*ENDS) for _ in axes] for _ in range(2))
    steps = [c.choice(1, -1, 2, -2, 3, -5, ENDS[0], ENDS[1]) for _ in axes]
    to_the_end = any(step < 0 and end in (ENDS[0], ENDS[2]) for end, step in zip(ends, steps))
    c.departs(to_the_end, "it takes the greatest integer to mean the far end, even when stepping backwards")
    operands = [starts, ends, axes, steps][: c.choice(4, 4, 3, 2)]
    c.node("Slice", c.input(shape, c.choice(*MOVED)), *map(c.constant, operands))


@family
def creation(c):
    op, dtype = c.choice("Range", "ConstantOfShape", "EyeLike", "OneHot", "Trilu"), c.choice(*WIDE)
    if op == "Range":
        c.node(op, *(c.constant(c.data([], dtype), dtype) for _ in range(3)))
    elif op == "ConstantOfShape":
        value = onnx.numpy_helper.from_array(c.data([1], dtype)) if c.flag() else None
        c.node(op, c.node("Shape", c.input(c.shape())), value=value)
    elif op == "EyeLike":
        c.node(op, c.input(c.shape(2, 2), dtype), k=c.integer(-5, 5), dtype=c.choice(None, 1, 7))
    elif op == "OneHot":
        shape, kind = c.shape(1, 2), c.choice("int64", "float32")
        depth = c.constant(c.integer(1, 9), kind)
        c.node(op, c.input(shape, kind), depth, c.input([2], c.choice(kind, "float32")), axis=c.axis(len(shape) + 1))
    else:
        c.since(14)
        c.node(op, c.input(c.shape(2), dtype), c.input([], "int64") if c.flag() else "", upper=c.flag())


def _indices(c, shape, size):
    """In range, if there is a range. Otherwise a constant, so that analysis can see the fault."""
    if size:
        return c.fed(np.asarray(c.rng.integers(-size, size, shape)))
    return c.constant(np.zeros([min(n, 2) for n in shape]))


@family
def gathers(c):
    op, shape = c.choice("Gather", "GatherElements", "GatherND"), c.shape(1)
    x, axis = c.input(shape, c.choice(*MOVED)), c.axis(len(shape))
    if op == "Gather":
        indices = c.constant(c.shape(0, 2)) if c.flag() else _indices(c, c.shape(0, 2), shape[axis])
        c.node(op, x, indices, axis=axis)
    elif op == "GatherElements":
        c.node(op, x, _indices(c, c.near(shape), shape[axis]), axis=axis)
    else:
        batch = c.integer(0, len(shape) - 1) if c.opset >= 12 else 0
        depth = c.integer(1, len(shape) - batch)
        indices = _indices(c, [*shape[:batch], *c.shape(0, 1), depth], min(shape[batch : batch + depth]))
        c.departs(0 in shape[batch : batch + depth], "it does not check indices into an empty tensor")
        c.node(op, x, indices, batch_dims=batch or None)


@family
def scatters(c):
    shape, dtype = c.shape(1), c.choice(*WIDE, "uint8")
    reduction = c.choice(None, *["add", "mul"] * (c.opset >= 16), *["max", "min"] * (c.opset >= 18))
    x = c.input(shape, dtype)
    if c.flag():
        axis, updated = c.axis(len(shape)), c.near(shape)
        if reduction or updated[axis] > shape[axis] or not shape[axis]:
            updated[axis] = min(updated[axis], shape[axis])
        picks = c.rng.random(updated).argsort(axis) if reduction is None else c.rng.integers(0, 2, updated)
        indices = c.fed(picks % max(shape[axis], 1) - shape[axis] * c.flag())
        c.node("ScatterElements", x, indices, c.input(updated, dtype), axis=axis, reduction=reduction)
    else:
        depth = c.integer(1, len(shape))
        places = np.argwhere(np.ones(shape[:depth]))
        chosen = c.rng.permutation(np.tile(places, (2 if reduction else 1, 1)))[: c.size()]
        updates = c.input(c.near([len(chosen), *shape[depth:]]), dtype)
        c.node("ScatterND", x, c.fed(chosen - np.array(shape[:depth]) * c.flag()), updates, reduction=reduction)


@family
def sequences_in_tensors(c):
    shape, dtype = c.shape(2), c.choice(*MOVED)
    if c.flag():
        time = c.flag()
        lengths = c.fed(c.rng.integers(0, shape[time] + 1, c.near([shape[1 - time]])))
        c.node("ReverseSequence", c.input(shape, dtype), lengths, time_axis=time, batch_axis=1 - time)
        return
    c.since(24)
    axis, mode = c.integer(1, len(shape) - 1), c.choice("linear", "circular")
    update = [c.size() if i == axis else size for i, size in enumerate(shape)]
    starts = c.rng.integers(0, 9 if mode == "circular" else max(shape[axis] - update[axis], 0) + 1, shape[:1])
    c.node("TensorScatter", c.input(shape, dtype), c.input(update, dtype), c.fed(starts), axis=axis, mode=mode)


@family
def pads(c):
    shape, dtype = c.shape(1), c.choice(*WIDE)
    mode = c.choice("constant", "edge", "reflect", *["wrap"] * (c.opset >= 19))
    axes = c.axes(len(shape), least=1) if c.opset >= 18 and c.flag() else None
    sizes = shape if axes is None else [shape[axis] for axis in axes]
    amounts = [c.choice(0, 1, 2, -1, 4, -2) for _ in range(2 * len(sizes))]
    fill = c.input([], dtype) if c.flag() else ""
    for size, a, b in zip(sizes, amounts, amounts[len(sizes) :]):
        kept = size + min(a, 0) + min(b, 0)
        c.departs(mode != "constant" and (kept < 1 or 0 in shape), "it refuses some empty results")
        c.departs(mode == "reflect" and max(a, b) >= kept, "it reflects once at most, where NumPy goes on")
    c.node("Pad", c.input(shape, dtype), c.constant(amounts), fill, *([c.constant(axes)] if axes else []), mode=mode)


@family
def sequences(c):
    shape, dtype = c.shape(1), c.choice("float32", "int64")
    x, axis = c.input(shape, dtype), c.axis(len(shape))
    split = c.choice(None, c.integer(1, 3), c.near([shape[axis] // 2, shape[axis] - shape[axis] // 2]))
    if c.flag():
        keepdims = c.flag()
        c.departs(isinstance(split, int) and not keepdims, "it heeds keepdims when split is a scalar")
        items = c.node("SplitToSequence", x, "" if split is None else c.constant(split), axis=axis, keepdims=keepdims)
    else:
        items = c.node("SequenceConstruct", x, *(c.input(c.near(shape), dtype) for _ in range(c.integer(0, 2))))
        for _ in range(c.integer(0, 2)):
            operands = c.choice(["SequenceErase", items], ["SequenceInsert", items, x])
            items = c.node(*operands, *([c.constant(c.integer(-2, 2))] if c.flag() else []))
    c.node("SequenceLength", items)
    if c.flag():
        c.node("SequenceAt", items, c.constant(c.integer(-2, 2)))
    else:
        empty = any(not x.size for x in c.feeds.values()) or (isinstance(split, list) and 0 in split)
        c.departs(empty, "it joins empty tensors of any shape")
        c.node("ConcatFromSequence", items, axis=0, new_axis=c.flag())


@family
def quantization(c):
    op, shape = c.choice("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"), c.shape(1)
    if op == "DynamicQuantizeLinear":
        c.node(op, c.fed(c.rng.normal(c.choice(0, 4, -4), 1, shape).astype("float32") * c.choice(1, 0)), outputs=3)
        return
    dtype, axis, block = c.choice("uint8", "int8", *["int16"] * (c.opset >= 21)), c.axis(len(shape)), c.integer(1, 3)
    blocks = [-(-size // block) if i == axis % len(shape) else size for i, size in enumerate(shape)]
    layouts = [([], {}), ([shape[axis]], {"axis": axis}), (blocks, {"axis": axis, "block_size": block})]
    layout, attributes = c.choice(*layouts[: 1 + (c.opset >= 13) + (c.opset >= 21)])
    c.departs("block_size" in attributes and layout == [1], "it refuses a vector that is a single block")
    scale = c.fed(np.asarray(2.0 ** c.rng.integers(-7, 2, layout), "float32"))
    x = c.input(shape, "float32" if op == "QuantizeLinear" else dtype)
    c.node(op, x, scale, c.input(layout, dtype) if c.flag() else "", **attributes)


@family
def quantized_products(c):
    (m, k, n), dtype = c.shape(3), c.choice("uint8", "int8")
    a, b, columns = c.input([*c.shape(0, 1), m, k], "uint8"), c.input([*c.near([k]), n], dtype), c.choice([], [n])
    c.departs(k == 0, "it leaves a sum of no products uninitialized")
    a_zero, b_zero = c.input([], "uint8"), c.input(columns, dtype)
    if c.flag():
        c.node("MatMulInteger", a, b, *[a_zero, b_zero][: c.integer(0, 2)])
        return
    scales = [c.fed(np.asarray(2.0 ** c.rng.integers(-2, 2, layout), "float32")) for layout in ([], columns, [])]
    c.node("QLinearMatMul", a, scales[0], a_zero, b, scales[1], b_zero, scales[2], c.input([], "uint8"))


@family
def selection(c):
    op, shape = c.choice("NonZero", "Compress", "Unique", "NonMaxSuppression"), c.shape(1)
    axis = c.choice(None, c.axis(len(shape)))
    if op == "NonZero":
        c.node(op, c.input(shape, c.choice("float32", "int64", "bool")))
    elif op == "Compress":
        length = c.integer(0, math.prod(shape) if axis is None else shape[axis])
        c.node(op, c.input(shape, c.choice(*MOVED)), c.input([length], "bool"), axis=axis)
    elif op == "Unique":
        c.departs(0 in shape, "it crashes on some empty tensors")
        c.node(op, c.fed(c.data(shape, c.choice("float32", "int64")) // 6), outputs=4, axis=axis, sorted=c.flag())
    else:
        (batches, classes, count), centered = c.shape(3), c.flag()
        boxes = c.fed(c.rng.uniform(0, 4, [batches, count, 4]).astype("float32"))
        limits = [c.constant([c.size()]), *(c.constant([c.choice(0.1, 0.5, 0)], "float32") for _ in range(2))]
        scores = c.input(c.near([batches, classes, count]))
        c.node(op, boxes, scores, *limits[: c.integer(1, 3)], center_point_box=centered)


@family
def shape_arithmetic(c):
    """Dims read, computed with, and then used as another op's shape."""
    c.since(13)
    shape = c.shape(1)
    x = c.input(shape)
    sizes = c.node("Shape", x)
    numbers = [c.node("Gather", sizes, c.constant([c.axis(len(shape))])) for _ in range(2)]

    def number():
        return c.constant([c.integer(-3, 4)]) if c.integer(0, 2) == 2 else c.choice(*reversed(numbers))

    def pair():
        return c.node("Concat", number(), number(), axis=0)

    for _ in range(c.integer(0, 4)):
        op = c.choice("Sub", "Add", "Mul", "Div", "Mod", "Min", "Max", "Where", "Neg", "Abs", "Cast", "ReduceProd")
        if op == "Where":
            numbers.append(c.node(op, c.node(c.choice("Equal", "Less"), number(), number()), number(), number()))
        elif op == "Cast":
            numbers.append(c.node(op, c.node(op, number(), to=code(c.choice("int32", "bool", "int8"))), to=7))
        elif op == "ReduceProd":
            numbers.append(c.node(op, c.node("Slice", sizes, c.constant([c.integer(-2, 0)]), c.constant([9]))))
        else:
            operands = [number() for _ in range(1 if op in ("Neg", "Abs") else 2)]
            numbers.append(c.node(op, *operands, fmod=c.flag() if op == "Mod" else None))
    use = c.choice("Slice", "Reshape", "Range", "Expand", "Pad", "Split", "Tile", "ConstantOfShape", "TopK")
    if use == "Slice":
        c.node(use, x, number(), number(), c.constant([c.axis(len(shape))]), c.constant([c.choice(1, -1, 2, -2)]))
    elif use == "Reshape":
        c.node(use, x, c.node("Concat", number(), c.choice(c.constant([-1]), number()), axis=0))
    elif use == "Range":
        c.node(use, *(c.node("Squeeze", number()) for _ in range(3)))
    elif use == "Pad":
        mode = c.choice("constant", "edge", "reflect")
        c.departs(mode != "constant", "it refuses some of the amounts that may come out")
        c.node(use, c.input([c.size()]), pair(), mode=mode)
    elif use == "Split":
        c.node(use, x, pair(), outputs=2)
    elif use == "TopK":
        c.node(use, x, number(), outputs=2)
    else:
        c.node(use, *([] if use == "ConstantOfShape" else [c.input(c.shape(2, 2))]), pair())
