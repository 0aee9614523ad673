"""Graphs that between them need every kind of kernel. `T` stands for a float type, and R and C for sizes."""

import math
import re

import numpy as np
import onnx.parser

from graphcert.graph.dtypes import BFLOAT16
from graphcert.graph.read import read_model
from graphcert.interp.values import hold
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge.runs import RunTerms, judge_run

_TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": BFLOAT16, "double": np.float64}
LAST = "int64[1] last = {-1}"
ONE_KERNEL = {
    "chain": "(T[R,C] x, T[R,C] z, T[C] b) => (T[R,C] y) { a = Add(x, b) s = Sigmoid(a) m = Mul(a, s) y = Mul(m, z) }",
    "softmax": "(T[R,C] x, T[1,C] m) => (T[R,C] y) { a = Add(x, m) y = Softmax(a) }",
    "softmax by parts": f"""(T[R,C] x) => (T[R,C] y) <{LAST}>
        {{ m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s) }}""",
    "layer norm": "(T[R,C] x, T[C] g, T[C] b) => (T[R,C] y) { y = LayerNormalization(x, g, b) }",
    "layer norm by parts": f"""(T[R,C] x, T[C] g, T e) => (T[R,C] y) <{LAST}>
        {{ m = ReduceMean(x, last) c = Sub(x, m) s = Mul(c, c) v = ReduceMean(s, last) p = Abs(e) a = Add(v, p)
           d = Sqrt(a) n = Div(c, d) y = Mul(n, g) }}""",
    "residual and rms norm": f"""(T[R,C] x, T[R,C] z, T[C] g) => (T[R,C] h, T[R,C] y)
        <{LAST}, float two = {{2}}, float eps = {{0.000001}}>
        {{ h = Add(x, z) w = Cast<to=1>(h) s = Pow(w, two) v = ReduceMean(s, last) a = Add(v, eps) d = Sqrt(a)
           r = Reciprocal(d) n = Mul(w, r) t = CastLike(n, x) y = Mul(g, t) }}""",
}
"""Each of these is one launch, and is bound by memory."""

OTHERS = {
    "softmax down columns": "(T[R,C] x) => (T[R,C] y) { y = Softmax<axis=0>(x) }",
    "views": """(T[R,C] x) => (T[?,?] y) <int64[4] p = {1, 0, 2, 3}, int64[1] a = {-1}, int64[1] z = {-999},
        int64[1] s = {-2}> { t = Transpose(x) d = Pad(t, p) f = Slice(d, a, z, a, s) y = Concat<axis=0>(f, f) }""",
    "many parts": "(T[R,C] x) => (T[R,?] y) { n = Neg(x) y = Concat<axis=1>(x, n, x, n, x, n, x, n) }",
    "products": """(T[2,R,C] x, T[2,R,C] k, T[C,3] w, T[3] b) => (T[2,R,R] s, T[?,3] y)
        { t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(x, t) f = Flatten<axis=2>(x) y = Gemm<alpha=0.5>(f, w, b) }""",
    "convolutions": """(T[2,4,R,C] x, T[4,1,3,3] d, T[6,2,2,1] w, T[6] b, T[6,2,2,2] u) => (T[2,2,?,?] y)
        { e = Conv<group=4, pads=[1, 1, 1, 1]>(x, d) c = Conv<group=2, strides=[1, 2], pads=[1, 0, 0, 0]>(e, w, b)
          y = ConvTranspose<strides=[2, 1]>(c, u) }""",
    "pools": """(T[1,2,R,C] x) => (T[1,2,?,?] m, int64[1,2,?,?] i, T[1,2,?,?] a, T[1,2,1,1] g)
        { m, i = MaxPool<kernel_shape=[2, 2], pads=[1, 1, 0, 0]>(x) g = GlobalAveragePool(x)
          a = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(x) }""",
    "resize": """(T[1,2,R,C] x) => (T[1,2,?,?] n, T[1,2,?,?] l) <float[4] s = {1, 1, 2, 1.5}>
        { n = Resize(x, "", s) l = Resize<mode="linear">(x, "", s) }""",
    "gather and scatter": """(T[R,C] x, int64[5,C] i, T[5,C] u) => (T[R,C] s, T[R,C] a, T[R,C] m, T[5,C] g)
        { s = ScatterElements(x, i, u) a = ScatterElements<reduction="add">(x, i, u)
          m = ScatterElements<reduction="max">(x, i, u) g = GatherElements(a, i) }""",
    "running sums": "(T[R,C] x) => (T[R,C] y, int64[R,1] a) <int64 k = {0}> { y = CumSum(x, k) a = ArgMax<axis=1>(x) }",
    "recurrent": "(T[3,R,C] x, T[1,8,C] w, T[1,8,2] r) => (T[3,1,R,2] y) { y = LSTM<hidden_size=2>(x, w, r) }",
    "sign of a zero": """(T[R,C] x) => (T[R,C] z, T[R,C] y) <float eighth = {0.125}, float zero = {0}>
        { k = CastLike(eighth, x) o = CastLike(zero, x) s = Mul(x, o) z = Mul(s, k) y = Reciprocal(z) }""",
    "integers": """(int32[R,C] a, int32[C,3] b, uint8[R,C] u) => (int32[R,3] p, int32[R,C] q, uint8[R,C] w, bool[R,C] l)
        <int32 k = {-3}> { p = MatMul(a, b) d = Div(a, k) m = Mod(a, k) q = Sub(d, m) s = Mul(u, u) w = Sub(u, s)
          l = Less(a, q) }""",
}


def weight(name, *shape):
    """A constant of the type T, as a declaration in which `values` stands for its elements."""
    return f"T[{','.join(map(str, shape))}] {name} = values({math.prod(shape)})"


def attention(middle, inputs=""):
    """Written out, with two heads of 24."""
    return f"""(T[2,2,C,24] q, T[2,2,C,24] k, T[2,2,C,40] v{inputs}) => (T[2,C,2,40] y)
        <{LAST}, float root = {{5}}, float least = {{-10000}}>
        {{ t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) r = CastLike(root, q) s = Div(p, r) {middle}
           o = MatMul(w, v) y = Transpose<perm=[0, 2, 1, 3]>(o) }}"""


TILED = {
    "product and epilogue": f"""(T[R,C,72] x, T[R,C,136] z) => (T[R,C,136] y)
        <{weight("w", 72, 136)}, {weight("b", 136)}>
        {{ p = MatMul(x, w) a = Add(p, b) s = Sigmoid(a) g = Mul(a, s) y = Add(g, z) }}""",
    "products of odd sizes": """(T[R,C,R] x, T[R,R,C] z, T[C,R] w) => (T[R,C,C] p, T[R,R,R] y, T[R,R,C] u)
        { p = MatMul(x, z) t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(t, w) n = MatMul(t, p) u = Neg(n) }""",
    "residual block": f"""(T[2,8,R,C] x) => (T[2,16,?,?] y, T[2,16,1,1] g)
        <{weight("a", 16, 8, 3, 3)}, {weight("b", 16)}, {weight("c", 16, 8, 1, 1)}, {weight("d", 16, 8, 3, 2)}>
        {{ e = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, a, b) f = Relu(e) s = Conv<strides=[2, 2]>(x, c)
           h = Conv<group=2, pads=[1, 2, 1, 0], dilations=[1, 2]>(f, d, b) t = Add(h, s) y = Relu(t)
           m = MaxPool<kernel_shape=[2, 2], pads=[1, 1, 0, 0]>(y) g = GlobalAveragePool(m) }}""",
    "attention written out": attention("a = Add(s, m) w = Softmax(a)", ", T[2,1,1,C] m"),
    "attention by parts": attention(
        """n = CastLike(least, q) h = Less(m, m) g = Not(h) u = Trilu<upper=0>(g) a = Where(u, s, n)
           top = ReduceMax(a, last) d = Sub(a, top) e = Exp(d) z = ReduceSum(e, last) w = Div(e, z)""",
        ", T[C,C] m",
    ),
    "fused attention": """(T[2,C,64] q, T[2,C,32] k, T[2,C,32] v, T[2,2,R,16] pk, T[2,2,R,16] pv) => (y, nk, nv)
        { y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=4.0>(q, k, v, , pk, pv) }""",
    "a step of decoding": f"""(T[1,1,64] x, T[1,2,C,16] pk, T[1,2,C,16] pv) => (y, nk, nv)
        <{weight("a", 64, 64)}, {weight("b", 64, 32)}, {weight("c", 64, 32)}, {weight("d", 64, 64)}>
        {{ q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c)
           o, nk, nv = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, , pk, pv) p = MatMul(o, d) y = Add(p, x) }}""",
    "weights of 4 bits": f"""(T[1,128] x, T[C,128] z) => (T[1,24] y, T[C,24] u)
        <uint8[24,4,16] w = bytes(1536), {weight("s", 24, 4)}, uint8[24,2] o = bytes(48)>
        {{ y = com.microsoft.MatMulNBits<K=128, N=24, block_size=32>(x, w, s, o)
           u = com.microsoft.MatMulNBits<K=128, N=24, block_size=32>(z, w, s) }}""",
    "split sums": """(T[R,C,8] x) => (T[1,1,1] s, T[1,1,8] m, T[R,C,8] y) <int64[2] front = {0, 1}>
        { s = ReduceSum(x) m = ReduceMax(x, front) y = Sub(x, m) }""",
    "transposes": """(T[C,R,24] x, T[C,C] z) => (T[R,24,C] y, T[C,C] u)
        { t = Transpose<perm=[1, 2, 0]>(x) y = Neg(t) u = Transpose(z) }""",
    "a depthwise convolution, transposed": f"""(T[1,16,R,C] x) => (T[1,R,C,16] y) <{weight("w", 16, 1, 3, 3)}>
        {{ c = Conv<group=16, pads=[1, 1, 1, 1]>(x, w) y = Transpose<perm=[0, 2, 3, 1]>(c) }}""",
    "sorting": """(T[R,C] x) => (T[R,2] y, int64[R,2] i, T[2,C] u, int64[2,C] j) <int64[1] k = {2}>
        { r = Round(x) y, i = TopK(r, k) u, j = TopK<axis=0, largest=0>(r, k) }""",
}
"""These have the kernels of large tensors if an engine's `direct_work` is 0."""

CASES = ONE_KERNEL | OTHERS | TILED


def case(name, dtype):
    rng = np.random.default_rng(0)

    def elements(match):
        """The parser takes 16-bit floats by their bits."""
        if match[1] == "bytes":
            array = rng.integers(0, 256, int(match[2]))
        else:
            array = (rng.standard_normal(int(match[2])) / 4).astype(_TYPES[dtype])
            array = array.view(np.uint16) if array.itemsize == 2 else array
        return f"{{{', '.join(map(str, array.tolist()))}}}"

    text = re.sub(r"(values|bytes)\((\d+)\)", elements, CASES[name])
    text = text.replace("T[", f"{dtype}[").replace(" T ", f" {dtype} ")
    opsets = f'"" : {23 if "Attention" in text else 22}, "com.microsoft" : 1'
    return read_model(onnx.parser.parse_model(f"<ir_version: 11, opset_import: [{opsets}]> g {text}")).graph


def types_of(name):
    """Those that its ops take."""
    lacking = {"weights of 4 bits": ("bfloat16", "double"), "sorting": ("bfloat16",)}.get(name, ())
    return [dtype for dtype in _TYPES if dtype not in lacking]


def feeds(graph, rows, columns):
    """Integers lie within the rows, as indices must."""
    rng, sizes = np.random.default_rng(0), {"R": rows, "C": columns}

    def array(type_):
        shape = [sizes.get(str(dim), dim) for dim in type_.shape]
        whole = type_.dtype.kind in "iu"
        return np.asarray(rng.integers(-rows, rows, shape) if whole else rng.standard_normal(shape, np.float32))

    return {port.name: array(port.type).astype(port.type.dtype) for port in graph.inputs}


def problem(engine, graph, arrays):
    """How the engine's outputs fall short of the interpreter's, if they do."""
    trial = Trial(arrays, sample=True)
    outputs = engine.run(graph, {name: hold(array) for name, array in arrays.items()}, trial.run())
    return judge_run(Evaluator(), graph, trial, [hold(x.declared()) for x in outputs], RunTerms(own=True))
