"""Optimizer passes that are wrong on purpose, for the fuzzer to catch.

Each is a function from a model to a new model, is right in the ordinary case, and has one mistake, which its docstring
names. They share no code with graphcert, as a user's pass would not.
"""

import copy
import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WRONG = {}  # name -> (pass, the text of a graph that it breaks, that graph's opset)
FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def wrong(example, opset=18):
    def register(function):
        WRONG[function.__name__] = (function, example, opset)
        return function

    return register


def attributes(node):
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


def attribute(node, name, default=None):
    return attributes(node).get(name, default)


def operand(node, index):
    return node.input[index] if index < len(node.input) else ""


def subgraphs(node):
    return [a.g for a in node.attribute if a.HasField("g")]


def reads(node):
    """The names that a node reads, and that its subgraphs read."""
    yield from node.input
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def set_nodes(graph, nodes):
    nodes = copy.deepcopy(list(nodes))
    del graph.node[:]
    graph.node.extend(nodes)


def sweep(graph):
    """Removes the nodes that no output needs."""
    live, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if live.intersection(filter(None, node.output)):
            live.update(reads(node))
            kept.append(node)
    set_nodes(graph, reversed(kept))


class Scope:
    """What a rule may ask about a graph and those around it, and where it puts its new nodes."""

    def __init__(self, graph, opset, fresh, outer=None):
        self.opset, self.fresh, self.outer, self.nodes = opset, fresh, outer, []
        inputs = {value.name for value in graph.input}
        self.defaults = {t.name: t for t in graph.initializer if t.name in inputs}
        self.tensors = (outer.tensors if outer else {}) | {t.name: t for t in graph.initializer if t.name not in inputs}
        self.producers = dict(outer.producers) if outer else {}
        self.types = dict(outer.types) if outer else {}
        self.types |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
        self.types |= {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}

    def source(self, name, *ops):
        """The node that makes a value, if it is one of `ops`."""
        node = self.producers.get(name)
        return node if node and node.op_type in ops and not node.domain and node.output[0] == name else None

    def dtype(self, name):
        return self.types.get(name, onnx.TypeProto()).tensor_type.elem_type

    def shape(self, name):
        """A list with None for each dim that is not a number, or None if the rank is unknown."""
        tensor = self.types.get(name, onnx.TypeProto()).tensor_type
        dims = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
        return dims if tensor.HasField("shape") else None

    def constant(self, name):
        tensor = self.tensors.get(name)
        if node := self.source(name, "Constant"):
            ((kind, tensor),) = attributes(node).items()
            if kind.startswith(("value_int", "value_float")):
                return np.array(tensor, np.int64 if "int" in kind else np.float32)
        readable = isinstance(tensor, TensorProto) and tensor.data_location != TensorProto.EXTERNAL
        return numpy_helper.to_array(tensor) if readable else None

    def scalar(self, name):
        array = self.constant(name)
        return array.item() if array is not None and array.ndim == 0 else None

    def ints(self, node, name, index, default=None):
        """A list that is an attribute in early opsets and an input in later ones, or None if it is not constant."""
        if not operand(node, index):
            return attribute(node, name, default)
        array = self.constant(node.input[index])
        return None if array is None else array.ravel().tolist()

    def like(self, name, value):
        return np.asarray(value).astype(helper.tensor_dtype_to_np_dtype(self.dtype(name)))

    def add(self, op, *inputs, **attrs):
        """Adds a node, whose inputs are names or arrays, and returns the name of its output."""
        names = [
            x if isinstance(x, str) else self.add("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        attrs = {name: value for name, value in attrs.items() if value != []}
        self.nodes.append(helper.make_node(op, names, [next(self.fresh)], **attrs))
        return self.nodes[-1].output[0]

    def again(self, node, *inputs, **attrs):
        """Adds a node like `node`, with other inputs and some other attributes."""
        return self.add(node.op_type, *inputs, **attributes(node) | attrs)

    def along(self, op, x, axes, since, **attrs):
        """Adds an op whose axes are an input from opset `since` on."""
        if self.opset >= since:
            return self.add(op, x, np.array(axes, np.int64), **attrs)
        return self.add(op, x, axes=axes, **attrs)


def rewrite(model, ops, rule):
    """A copy of `model` in which each one-output node of `ops` becomes the value that `rule(scope, node)` names."""

    def visit(graph, typed, outer):
        scope, changed = Scope(typed, opset, fresh, outer), False
        for node, typed_node in zip(graph.node, typed.node):
            for inner, typed_inner in zip(subgraphs(node), subgraphs(typed_node)):
                visit(inner, typed_inner, scope)
            start = len(scope.nodes)
            applies = (not ops or node.op_type in ops) and not node.domain and len(node.output) == 1
            if applies and (result := rule(scope, node)):
                if len(scope.nodes) == start or scope.nodes[-1].output[0] != result:
                    scope.add("Identity", result)
                scope.nodes[-1].output[0], changed = node.output[0], True
            else:
                scope.nodes.append(node)
            scope.producers |= {name: new for new in scope.nodes[start:] for name in new.output if name}
        if changed:
            set_nodes(graph, scope.nodes)
            sweep(graph)

    model, taken = copy.deepcopy(model), model.SerializeToString()
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    prefix = next(p for n in itertools.count() if (p := f"new{n}_").encode() not in taken)
    fresh = (f"{prefix}{n}" for n in itertools.count())
    try:
        typed = onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError:
        typed = copy.deepcopy(model)
    with np.errstate(all="ignore"):
        visit(model.graph, typed.graph, None)
    return model


def each(*ops):
    """Makes a pass of a rule for the nodes of `ops`, or for every node."""

    def lift(rule):
        def run(model):
            return rewrite(model, ops, rule)

        for name in ("__module__", "__name__", "__qualname__", "__doc__"):  # `wraps` would copy the signature too
            setattr(run, name, getattr(rule, name))
        return run

    return lift


def either_order(node):
    return itertools.permutations(node.input) if len(node.input) == 2 else ()


def pad_into_window(g, node, pad):
    """`node`, a Conv or a pool, with the spatial padding of the Pad before it added to its own."""
    pads, explicit = g.ints(pad, "pads", 1), attribute(node, "auto_pad", b"NOTSET") == b"NOTSET"
    if not pads or min(pads) < 0 or operand(pad, 3) or not explicit or attribute(node, "ceil_mode"):
        return None
    pads = np.reshape(pads, (2, -1))
    total = pads[:, 2:].ravel() + attribute(node, "pads", 0)
    fits = node.op_type == "Conv" or (total < attribute(node, "kernel_shape") * 2).all()
    return g.again(node, pad.input[0], *node.input[1:], pads=total.tolist()) if fits and not pads[:, :2].any() else None


def fills_zeros(g, pad):
    return not operand(pad, 2) or g.scalar(pad.input[2]) == 0


@wrong("(float[1] x) => (float[1] y) <float[2] c = {1, 1}> { m = Mul(x, c) y = ReduceSum(m) }")
@each("Mul")
def drops_mul_by_ones(g, node):
    """x * ones -> x, though the ones may broadcast x to a larger shape."""
    for x, c in either_order(node):
        if (ones := g.constant(c)) is not None and (ones == 1).all():
            return x
    return None


@wrong("(float[N] x) => (float[N] y) { s = Mul(x, x) y = Sqrt(s) }")
@each("Sqrt")
def cancels_sqrt_of_square(g, node):
    """sqrt(x * x) -> x, which loses the absolute value."""
    square = g.source(node.input[0], "Mul")
    return square.input[0] if square and square.input[0] == square.input[1] else None


@wrong("(int32[N] x) => (int32[N] y) <int32 c = {3}> { q = Div(x, c) y = Mul(q, c) }")
@each("Mul")
def cancels_div_then_mul(g, node):
    """x / c * c -> x, on integers too."""
    for q, c in either_order(node):
        if (div := g.source(q, "Div")) and g.scalar(c) and g.scalar(c) == g.scalar(div.input[1]):
            return div.input[0]
    return None


@wrong("(float[2,2,2] x) => (float[2,2,2] y) { t = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(t) }")
@each("Transpose")
def merges_transposes(g, node):
    """Composes the two permutations in the wrong order."""
    first = g.source(node.input[0], "Transpose")
    if first and (inner := attribute(first, "perm")) and (outer := attribute(node, "perm")):
        return g.add("Transpose", first.input[0], perm=[outer[axis] for axis in inner])
    return None


@wrong("""(float[N] x) => (float[M] y) <int64[1] a = {1}, int64[1] b = {3}, int64[1] c = {5}>
    { s = Slice(x, a, b) y = Slice(s, a, c) }""")
@each("Slice")
def merges_slices(g, node):
    """The second Slice may run past the end of the first."""

    def span(n):
        parts = [g.ints(n, "starts", 1), g.ints(n, "ends", 2), g.ints(n, "axes", 3, [0]), g.ints(n, "steps", 4, [1])]
        plain = all(part and len(part) == 1 for part in parts) and min(parts[0] + parts[1]) >= 0 and parts[3] == [1]
        return [part[0] for part in parts[:3]] if plain else None

    first = g.source(node.input[0], "Slice")
    if not first or not (a := span(first)) or not (b := span(node)) or a[2] != b[2]:
        return None
    start, end = (min(a[0] + offset, 2**63 - 1) for offset in b[:2])
    return g.add("Slice", first.input[0], [start], [end], [a[2]])


@wrong("""(float[N] x) => (float[N] y) <float a = {0}, float b = {1}, float c = {2}, float d = {3}>
    { t = Clip(x, a, b) y = Clip(t, c, d) }""")
@each("Clip")
def merges_clips(g, node):
    """Intersects the two ranges, which may be disjoint."""
    first = g.source(node.input[0], "Clip")
    if not first or any(g.scalar(operand(n, i)) is None for n in (first, node) for i in (1, 2)):
        return None
    low, high = max(first.input[1], node.input[1], key=g.scalar), min(first.input[2], node.input[2], key=g.scalar)
    return g.add("Clip", first.input[0], low, high)


@wrong("(float[N] x) => (double[N] y) { i = Cast<to=6>(x) y = Cast<to=11>(i) }")
@each("Cast")
def merges_casts(g, node):
    """Skips the type in the middle, which may truncate."""
    first = g.source(node.input[0], "Cast")
    return g.again(node, first.input[0]) if first else None


@wrong("(float[N] x) => (float[N] y) { a = Elu<alpha=0.5>(x) b = Elu<alpha=2.0>(x) y = Add(a, b) }")
@each()
def shares_subexpressions(g, node):
    """Takes nodes with the same op and inputs for equal, whatever their attributes."""
    if not node.input or subgraphs(node) or node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout")):
        return None
    twins = (n for n in g.nodes if (n.op_type, n.domain, n.input, len(n.output)) == (node.op_type, "", node.input, 1))
    return next((twin.output[0] for twin in twins), None)


@wrong("(float[N,4] x) => (int64[2] y) { y = Shape(x) }")
@each("Shape")
def folds_shapes(g, node):
    """Takes a symbolic leading dim for a batch of 1."""
    shape = g.shape(node.input[0])
    if not shape or None in shape[1:]:
        return None
    dims = [1 if dim is None else dim for dim in shape][attribute(node, "start", 0) : attribute(node, "end")]
    return g.add("Identity", np.array(dims, np.int64))


@wrong("(float[N] x, float c) => (float[N] y) <float c = {2}> { y = Mul(x, c) }")
@each("Add", "Sub", "Mul", "Div", "MatMul", "Gemm", "Conv")
def inlines_initializers(g, node):
    """An initializer that is also an input is only a default, which the caller may override."""
    inputs = [g.add("Constant", value=g.defaults[name]) if name in g.defaults else name for name in node.input]
    return g.again(node, *inputs) if inputs != list(node.input) else None


@wrong("""(float[N] x, bool c) => (float[N] y) { r = Relu(x)
    y = If<then_branch = t () => (float[N] a) { a = Neg(r) },
           else_branch = e () => (float[N] b) { b = Abs(x) }>(c) }""")
def removes_dead_nodes(model):
    """Unlinks each node that no other reads, forgetting that subgraphs read values of the graph around them."""
    model = copy.deepcopy(model)
    used = {name for node in model.graph.node for name in node.input} | {value.name for value in model.graph.output}
    for node in model.graph.node:
        if operand(node, 0) and len(node.output) == 1 and node.output[0] not in used:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    sweep(model.graph)
    return model


@wrong("""(float[1,1,4] x, float[1,1,2] w) => (float[1,1,5] y) <int64[6] p = {0, 0, 1, 0, 0, 1}>
    { t = Pad<mode="edge">(x, p) y = Conv(t, w) }""")
@each("Conv")
def folds_pad_into_conv(g, node):
    """Ignores the Pad's mode."""
    pad = g.source(node.input[0], "Pad")
    return pad_into_window(g, node, pad) if pad and fills_zeros(g, pad) else None


@wrong("""(float[1,1,4] x) => (float[1,1,5] y) <int64[6] p = {0, 0, 1, 0, 0, 1}>
    { t = Pad(x, p) y = MaxPool<kernel_shape=[2]>(t) }""")
@each("MaxPool")
def folds_pad_into_max_pool(g, node):
    """A Pad fills with zeros, and MaxPool with minus infinity."""
    pad = g.source(node.input[0], "Pad")
    zeros = pad and attribute(pad, "mode", b"constant") == b"constant" and fills_zeros(g, pad)
    return pad_into_window(g, node, pad) if zeros else None


@wrong("""(float[N,1,4] x) => (float[N,1,4] y) <float[1,1,1] w = {2}, float[1] b = {1}, float[1] s = {3}>
    { c = Conv(x, w, b) y = BatchNormalization(c, s, b, b, s) }""")
@each("BatchNormalization")
def folds_batch_norm(g, node):
    """Does not scale the Conv's own bias."""
    if not (conv := g.source(node.input[0], "Conv")) or attribute(node, "training_mode"):
        return None
    arrays = [g.constant(name) for name in (*node.input[1:], *conv.input[1:]) if name]
    if any(array is None for array in arrays) or not g.dtype(x := conv.input[0]):
        return None
    scale, shift, mean, variance, weights, *bias = (array.astype(np.float64) for array in arrays)
    scale = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return g.again(conv, x, g.like(x, (weights.T * scale).T), g.like(x, sum(bias) + shift - mean * scale))


@wrong("(float[N,2] x, float[2,3] w, float[3] c) => (float[N,3] y) { m = Gemm<beta=0.5>(x, w) y = Add(m, c) }")
@each("Add")
def fuses_add_into_gemm(g, node):
    """Keeps the Gemm's beta, which meant nothing while it had no bias."""
    for m, c in either_order(node):
        gemm, bias = g.source(m, "Gemm"), g.shape(c)
        if gemm and not operand(gemm, 2) and bias and None not in bias and bias == (g.shape(m) or [])[-len(bias) :]:
            return g.again(gemm, *gemm.input[:2], c)
    return None


@wrong("(float[2,3,4] x) => (float[3,4,2] y) { t = Transpose<perm=[1,2,0]>(x) y = Softmax(t) }")
@each("Softmax", "LogSoftmax")
def sinks_transpose_below_softmax(g, node):
    """Maps the axis through the inverse of the permutation."""
    first = g.source(node.input[0], "Transpose")
    if g.opset < 13 or not first or not (perm := attribute(first, "perm")):
        return None
    return g.again(first, g.again(node, first.input[0], axis=perm.index(attribute(node, "axis", -1) % len(perm))))


@wrong("(float[N] a, float[N] b) => (bool[N] y) { l = Less(a, b) y = Not(l) }")
@each("Not")
def inverts_comparisons(g, node):
    """not (a < b) -> a > b, which is wrong at a tie."""
    compare = g.source(node.input[0], "Less", "Greater")
    return g.add(compare.op_type, *compare.input[::-1]) if compare else None


@wrong("(float16[N] x) => (float16[N] y) <float16 c = {27648}> { q = Div(x, c) y = Mul(q, x) }")
@each("Mul")
def divides_last(g, node):
    """x / c * y -> x * y / c, whose product overflows in fp16."""
    for q, y in either_order(node):
        if (div := g.source(q, "Div")) and g.dtype(q) in FLOATS and abs(g.scalar(div.input[1]) or 0) > 1:
            return g.add("Div", g.add("Mul", div.input[0], y), div.input[1])
    return None


@wrong("(float16[N] x) => (float16[N] y) <float16 c = {168}> { y = Div(x, c) }")
@each("Div")
def multiplies_by_reciprocal(g, node):
    """x / c -> x * (1 / c), though 1 / c overflows for a c of 1e-5 in fp16."""
    x, c = node.input
    return g.add("Mul", x, g.like(c, 1 / g.scalar(c))) if g.dtype(c) in FLOATS and g.scalar(c) else None


@wrong("(float[N] x) => (float[N] y) { a = Add(x, x) r = Relu(a) y = Sub(r, a) }")
def fuses_relu_in_place(model):
    """Applies a Relu in its producer's buffer, which a later consumer still reads."""
    model = copy.deepcopy(model)
    fusable, overwritten = set(), {}
    for node in model.graph.node:
        node.input[:] = [overwritten.get(name, name) for name in node.input]
        if node.op_type in ("Add", "Mul", "Conv", "Gemm", "MatMul"):
            fusable.update(node.output)
        elif node.op_type == "Relu" and node.input[0] in fusable:
            overwritten[node.input[0]] = node.output[0]
    return model


@wrong("(float[N,3] x) => (float[1,1] y) <float c = {-2}> { m = Mul(x, c) y = ReduceMax(m) }")
@each("ReduceMax", "ReduceMin")
def scales_after_reducing(g, node):
    """max(x * c) -> max(x) * c, for negative c too."""
    mul = g.source(node.input[0], "Mul")
    for x, c in either_order(mul) if mul and g.dtype(node.input[0]) in FLOATS else ():
        if g.scalar(c):
            return g.add("Mul", g.again(node, x, *node.input[1:]), c)
    return None


@wrong("""(float[1,3] x) => (int64[2] y) <int64[1] a = {0}, int64[1] b = {1}>
    { s = Squeeze(x, a) u = Unsqueeze(s, b) y = Shape(u) }""")
@each("Unsqueeze")
def cancels_squeeze_then_unsqueeze(g, node):
    """Compares the number of axes, and not the axes."""
    first = g.source(node.input[0], "Squeeze")
    axes = first and g.ints(first, "axes", 1)
    return first.input[0] if axes and len(axes) == len(g.ints(node, "axes", 1) or ()) else None


@wrong("(float[2] a, float[2] b) => (float[6] y) { c = Concat<axis=0>(a, b) y = Concat<axis=0>(b, c) }")
@each("Concat")
def flattens_concats(g, node):
    """Puts the inner Concat's inputs first, wherever it stood."""
    for index, name in enumerate(node.input):
        if (inner := g.source(name, "Concat")) and attribute(inner, "axis") == attribute(node, "axis"):
            return g.again(node, *inner.input, *node.input[:index], *node.input[index + 1 :])
    return None


@wrong("""(float[2,6] x) => (float[A,B] y) <int64[3] a = {3, 2, 2}, int64[2] b = {0, -1}>
    { r = Reshape(x, a) y = Reshape(r, b) }""")
@each("Reshape")
def merges_reshapes(g, node):
    """A 0 in the second shape copies a dim of the tensor that is skipped."""
    first = g.source(node.input[0], "Reshape", "Flatten", "Squeeze", "Unsqueeze")
    return g.again(node, first.input[0], node.input[1]) if first else None


@wrong("(float[N,3] x) => (float[M,3] y) <int64[1] i = {-1}> { y = Gather(x, i) }")
@each("Gather")
def gathers_by_slicing(g, node):
    """x[[i]] -> x[i : i + 1], which is empty at -1."""
    index = g.constant(node.input[1])
    if index is None or index.shape != (1,):
        return None
    return g.add("Slice", node.input[0], index, index + 1, np.array([attribute(node, "axis", 0)], index.dtype))


@wrong("(float[N] x) => (float[N] y) <float e = {1e-6}> { a = Abs(x) s = Add(a, e) y = Div(x, s) }")
@each("Add")
def drops_add_of_zero(g, node):
    """Takes an epsilon for zero."""
    for x, c in either_order(node):
        if (value := g.scalar(c)) is not None and abs(value) < 1e-4:
            return x
    return None


@wrong("""(float[2,2,2] x) => (float[2] y) <int64[1] a = {0}, int64[1] b = {1}>
    { s = ReduceSum<keepdims=0>(x, a) y = ReduceSum<keepdims=0>(s, b) }""")
@each("ReduceSum", "ReduceMax", "ReduceMin")
def merges_reductions(g, node):
    """Without keepdims, the second reduction counts its axes in a smaller rank."""
    first = g.source(node.input[0], node.op_type)
    if not first or (keep := attribute(node, "keepdims", 1)) != attribute(first, "keepdims", 1):
        return None
    inner, outer = g.ints(first, "axes", 1), g.ints(node, "axes", 1)
    if not inner or not outer or min(inner + outer) < 0:
        return None
    since = 13 if node.op_type == "ReduceSum" else 18
    return g.along(node.op_type, first.input[0], sorted({*inner, *outer}), since, keepdims=keep)


@wrong("(float[N] x) => (float[N] y) <float c = {1.000002}> { y = Mul(x, c) }")
@each("Mul")
def takes_nearly_one_for_one(g, node):
    """Any constant within 20 epsilons of 1."""
    for x, c in either_order(node):
        if g.dtype(c) in (TensorProto.FLOAT, TensorProto.FLOAT16) and g.scalar(c) is not None:
            return x if abs(g.scalar(c) - 1) <= 20 * np.finfo(g.constant(c).dtype).eps else None
    return None


@wrong(
    "(float[N,8] x) => (float[N,1] y) { m = ReduceMean<axes=[1]>(x) d = Sub(x, m) s = Mul(d, d)"
    " y = ReduceMean<axes=[1]>(s) }",
    17,
)
@each("ReduceMean")
def takes_variance_in_one_pass(g, node):
    """E[(x - E[x])^2] -> E[x^2] - E[x]^2, which cancels where the mean is large."""
    square = g.source(node.input[0], "Mul", "Pow")
    is_square = square and (len(set(square.input)) == 1 if square.op_type == "Mul" else g.scalar(square.input[1]) == 2)
    centred = is_square and g.source(square.input[0], "Sub")
    mean = centred and g.source(centred.input[1], "ReduceMean")
    if not mean or mean.input[0] != centred.input[0] or g.dtype(node.input[0]) not in FLOATS:
        return None
    axes = g.ints(node, "axes", 1)
    if not axes or axes != g.ints(mean, "axes", 1) or not all(attribute(n, "keepdims", 1) for n in (node, mean)):
        return None
    x, m = centred.input
    return g.add("Sub", g.again(node, g.add("Mul", x, x), *node.input[1:]), g.add("Mul", m, m))


@wrong("(float[N] x) => (float[N] y) { y = Softplus(x) }")
@each("Softplus")
def spells_softplus_out(g, node):
    """log(exp(x) + 1) overflows."""
    x = node.input[0]
    return g.add("Log", g.add("Add", g.add("Exp", x), g.like(x, 1))) if g.dtype(x) in FLOATS else None


@wrong("(float[2,2,2,2,2,2] x) => (float[2,2,2,2,2,2] y) { e = Exp(x) y = Softmax<axis=-1>(e) }")
@each("Softmax")
def counts_five_axes_at_most(g, node):
    """Makes a negative axis positive, with a table of five."""
    shape, axis = g.shape(node.input[0]), attribute(node, "axis", 0)
    return g.again(node, node.input[0], axis=axis + min(len(shape), 5)) if shape and axis < 0 else None


@wrong(
    "(float[1,1,4,4] x) => (float[1,1,8,8] y) <float[4] s = {1, 1, 2, 2}>"
    ' { r = Resize<mode="linear">(x, "", s) y = Relu(r) }'
)
@each("Relu")
def activates_before_resizing(g, node):
    """That is right for the nearest neighbour, and not for an interpolation."""
    resize = g.source(node.input[0], "Resize")
    crops = resize and attribute(resize, "coordinate_transformation_mode") == b"tf_crop_and_resize"
    return resize and not crops and g.again(resize, g.add("Relu", resize.input[0]), *resize.input[1:])
