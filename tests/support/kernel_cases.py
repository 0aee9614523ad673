"""Graphs that between them need every kind of kernel. `T` stands for a float type, and R and C for sizes."""

import numpy as np
import onnx.parser

from graphcert.graph.read import read_model
from graphcert.interp.values import hold
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge.runs import RunTerms, judge_run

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
    "integers": """(int32[R,C] a, int32[C,3] b, uint8[R,C] u) => (int32[R,3] p, int32[R,C] q, uint8[R,C] w, bool[R,C] l)
        <int32 k = {-3}> { p = MatMul(a, b) d = Div(a, k) m = Mod(a, k) q = Sub(d, m) s = Mul(u, u) w = Sub(u, s)
          l = Less(a, q) }""",
}
CASES = ONE_KERNEL | OTHERS


def case(name, dtype):
    text = CASES[name].replace("T[", f"{dtype}[").replace(" T ", f" {dtype} ")
    return read_model(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 22]> g {text}')).graph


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
