"""Attention in ONNX text, in parts that tests vary, and inputs on which its masks matter."""

import numpy as np

LOWEST = "-3.4028234663852886e38"
CONSTANTS = f"""int64[4] apart = {{0, 0, -1, 4}}, int64[4] two = {{0, 0, 2, 4}}, int64[3] joined = {{0, 0, 8}},
    int64[2] middle = {{1, 2}}, int64[1] last = {{-1}}, int64 none = {{0}}, int64 one = {{1}}, float zero = {{0}},
    float half = {{0.5}}, float cap = {{3}}, float lowest = {{{LOWEST}}}, float endless = {{-inf}},
    float mild = {{-10000}}"""

HEADS = " ".join(f"{x}4 = Reshape({x}, two) {x}h = Transpose<perm=[0, 2, 1, 3]>({x}4)" for x in "qkv")
PRODUCT = "kt = Transpose<perm=[0, 1, 3, 2]>(kh) p = MatMul(qh, kt) s = Mul(p, half)"
PADDING = "keep = Unsqueeze(mask, middle)"
CAUSAL = """sizes = Shape(q) n = Gather(sizes, one) at = Range(none, n, one) here = Unsqueeze(at, last)
    earlier = LessOrEqual(at, here)"""
PLAIN = "w = Softmax(m)"
GUARDED = "raw = Softmax(m) nan = IsNaN(raw) w = Where(nan, zero, raw)"
MERGE = "ot = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(ot, joined)"

ROWS = "float[B,S,8] q, float[B,S,8] k, float[B,S,8] v"
FLAGS = f"{ROWS}, bool[B,S] mask"
BIASED = f"{ROWS}, float[B,1,S,S] bias"


def added(fill, keep="keep"):
    return f"b = Where({keep}, zero, {fill}) m = Add(s, b)"


def text(inputs, body, outputs="float[B,S,8] y", constants=""):
    return f"({inputs}) => ({outputs}) <{CONSTANTS} {constants}> {{ {body} }}"


def attention(inputs=ROWS, masking="m = Identity(s)", weights=PLAIN, *, product=PRODUCT, merge=MERGE):
    """`masking` makes `m` of the scores `s`, and `weights` makes `w` of that."""
    return text(inputs, f"{HEADS} {product} {masking} {weights} o = MatMul(w, vh) {merge}")


def feeds(model, **sizes):
    """Three rows of a mask: padded on the right, on the left, and throughout."""
    rng, sizes = np.random.default_rng(0), {"B": 3, "S": 5, "P": 2, **sizes}
    sizes["T"] = sizes["S"] + sizes["P"]
    arrays = {}
    for port in model.graph.input:
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in port.type.tensor_type.shape.dim]
        keep = np.ones((3, shape[-1]), bool)
        keep[0, -1:], keep[1, :-1], keep[2] = False, False, False
        if port.name == "mask":
            arrays[port.name] = keep[: shape[0]]
        elif port.name == "bias":
            hidden = np.where(keep, 0, np.finfo(np.float32).min)[: shape[0], None, None]
            arrays[port.name] = (rng.normal(size=shape) + hidden).astype(np.float32)
        else:
            arrays[port.name] = rng.normal(size=shape).astype(np.float32)
    return arrays
