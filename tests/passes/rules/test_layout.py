import pytest
from graphs import ops, optimized, proto
from outcomes import becomes, stays

import graphcert

CONSTANTS = """<float[3] bias = {1, -2, 3}, float[3,3,1,1] w = {1, 2, 3, 4, 5, 6, 7, 8, -9}, float tenth = {0.1},
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1}, int64[2] spatial = {1, 2},
    int64[2] starts = {0, 1}, int64[2] ends = {9, 3}, int64 first = {0}, int64 third = {2}, int64[2,1] picks = {2, 0},
    int64[8] pads = {0, 1, 0, 0, 0, 2, 1, 0}, int64[4] repeats = {1, 2, 3, 1}, float[4] twice = {1, 2, 2, 1},
    float[3] scales = {0.1, 0.2, 0.3}, int8[3] zeros = {1, 2, 3}, int8 origin = {0}, int64[3] rows = {0, -1, 3}>"""


def between(body, rank=4, dtype="float", inputs=""):
    """`body` makes `u` from `t`, which has its channels last. The result has them first again."""
    back = {3: [0, 2, 1], 4: [0, 3, 1, 2], 5: [0, 4, 1, 2, 3]}[rank]
    return f"""(float[N,3,4,W] x {inputs}) => ({dtype}[{",".join("?" * rank)}] y) {CONSTANTS}
        {{ t = Transpose<perm=[0, 2, 3, 1]>(x) {body} y = Transpose<perm={back}>(u) }}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Add(t, bias) m = Mul(a, tenth) u = Max(m, a)", "Add Mul Max"),
        ("u = PRelu(t, bias)", "PRelu"),
        ("u = Softsign(t)", "Softsign"),
        ("u = Softmax(t)", "Softmax"),
        ("u = LogSoftmax<axis=1>(t)", "LogSoftmax"),
        ("u = ReduceMean(t, spatial)", "ReduceMean"),
        ("u = CumSum<reverse=1>(t, third)", "CumSum"),
        ("e = Exp(t) u = Concat<axis=3>(e, t)", "Exp Concat"),
        ("a, b = Split<axis=1, num_outputs=2>(t) u = Sub(a, b)", "Split Sub"),
        ("u = Pad(t, pads)", "Pad"),
        ('u = Pad<mode="edge">(t, pads)', "Pad"),
        ('u = Pad(t, spatial, "", last)', "Pad"),
        ("u = Slice(t, starts, ends)", "Slice"),
        ("u = Slice(t, one, two, last)", "Slice"),
        ("u = Gather<axis=3>(t, starts)", "Gather"),
        ("u = Tile(t, repeats)", "Tile"),
        ('u = Resize(t, "", twice)', "Resize"),
        ('u = Resize<mode="linear">(t, "", twice)', "Resize"),
        ("q = QuantizeLinear(t, tenth, origin) u = DequantizeLinear(q, tenth, origin)", None),
        ("q = QuantizeLinear<axis=3>(t, scales, zeros) u = DequantizeLinear<axis=3>(q, scales, zeros)", None),
        ("b = DequantizeLinear(zeros, tenth) u = Add(t, b)", "DequantizeLinear Add"),
    ],
)
def test_transposes_cancel_across(body, expected):
    becomes(between(body), expected or "QuantizeLinear DequantizeLinear")


@pytest.mark.parametrize(
    ("body", "rank", "dtype", "expected"),
    [
        ("u = ReduceMax<keepdims=0>(t, one)", 3, "float", "ReduceMax"),
        ("u = ArgMax<axis=2, keepdims=0>(t)", 3, "int64", "ArgMax"),
        ("u = Gather<axis=1>(t, first)", 3, "float", "Gather"),
        ("u = Gather<axis=1>(t, picks)", 5, "float", "Gather"),
        ("r = Reshape(t, rows) u = Softmax(r)", 3, "float", "Reshape Softmax"),
    ],
)
def test_the_order_follows_a_change_of_rank(body, rank, dtype, expected):
    becomes(between(body, rank, dtype), expected)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("u = LayerNormalization(t, bias)", 18),
        ("u = Softmax<axis=2>(t)", 11),
        ("u = Trilu(t)", 18),
        ("u = GlobalAveragePool(t)", 18),
        ("u = MatMul(t, square)", 18),
    ],
)
def test_an_op_that_works_along_axes_it_does_not_name_stays(body, opset):
    model = optimized(between(body, inputs=", float[3,3] square"), opset).model
    assert [node.op_type for node in model.graph.node].count("Transpose") == 2


def test_one_transpose_of_another_operand_takes_the_place_of_two():
    becomes(between("u = Add(t, z)", inputs=", float[N,4,W,3] z"), "Transpose Add")


def test_a_shape_is_read_from_the_other_side():
    text = """(float[N,C,W] x) => (float[N,C,W] y, int64[3] s)
        { t = Transpose<perm=[0, 2, 1]>(x) r = Relu(t) s = Shape(r) y = Transpose<perm=[0, 2, 1]>(r) }"""
    becomes(text, "Relu Shape Gather", passes=["layout"])


def test_a_transpose_moves_behind_what_shrinks_its_value():
    text = "(float[N,8,W] x) => (float[W,1,N] y) { t = Transpose(x) y = ReduceMax<axes=[1]>(t) }"
    becomes(text, "ReduceMax Transpose", 13)


@pytest.mark.parametrize(
    "text",
    [
        "(float[N,W] x) => (float[W,N] y) { t = Transpose(x) y = Relu(t) }",
        "(float[N,4] x) => (float[2,N] y, float[2,N] z) { t = Transpose(x) y, z = Split<num_outputs=2>(t) }",
        "(float[N,W] x) => (float[W,N] t, float[W,N] y) { t = Transpose(x) y = Relu(t) }",
        """(float[N,W] x, float[W,N] a, float[W,N] b, float[W,N] c) => (float[N,W] y)
            { t = Transpose(x) s = Sum(t, a, b, c) y = Transpose(s) }""",
        # Two small Transposes would become a large one.
        """(float[N,1,4] a, float[1,M,4] b) => (float[4,M,N] y)
            { p = Transpose(a) q = Transpose(b) y = Add(p, q) }""",
    ],
)
def test_nothing_moves_without_a_gain(text):
    stays(text)


def test_a_resize_that_onnxruntime_would_refuse_is_not_made():
    text = """(float[N,6,6,3] x) => (float[N,3,3,3] y) <float[4] half = {1, 1, 0.5, 0.5}>
        { t = Transpose<perm=[0, 3, 1, 2]>(x) r = Resize<mode="cubic">(t, "", half)
          y = Transpose<perm=[0, 2, 3, 1]>(r) }"""
    stays(text)


def test_a_network_with_its_channels_last_keeps_only_the_first_transpose():
    def conv(x, y):
        return f"""{x}_first = Transpose<perm=[0, 3, 1, 2]>({x}) {y}_first = Conv({x}_first, w)
            {y} = Transpose<perm=[0, 2, 3, 1]>({y}_first)"""

    text = f"""(float[N,H,W,3] x) => (float[N,3] y) {CONSTANTS} {{
        {conv("x", "a")} b = Relu(a) {conv("b", "c")} pooled = ReduceMean(c, spatial) {conv("pooled", "d")}
        gate = Sigmoid(d) e = Mul(c, gate) f = Add(e, b) y = ReduceMean<keepdims=0>(f, spatial) }}"""
    becomes(text, "Transpose Conv Relu Conv ReduceMean Conv Sigmoid Mul Add ReduceMean")


def test_transposes_cancel_inside_a_branch():
    text = """(float[N,4] x, bool c) => (float[N,4] y) { y = If(c) <
        then_branch = a () => (float[N,4] p) { t = Transpose(x) s = Softmax(t) p = Transpose(s) },
        else_branch = b () => (float[N,4] q) { q = Neg(x) }> }"""
    becomes(text, "If Softmax Neg")


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax"])
def test_a_reduction_whose_axes_change_places_is_proved(op):
    text = f"""(float[N,3,3,W] x) => (float[N] y)
        {{ t = Transpose<perm=[0, 3, 2, 1]>(x) y = {op}<axes=[1, 2, 3], keepdims=0>(t) }}"""
    result = optimized(text, 11)
    assert [(found.rule, found.evidence) for found in result.certificate.rewrites] == [("sink_transpose", "proved")]


def test_a_product_keeps_the_order_of_its_factors():
    before = proto("(float[40,2] x) => (float[1,1] y) { t = Transpose(x) y = ReduceProd(t) }")
    after = proto("(float[40,2] x) => (float[1,1] y) { y = ReduceProd(x) }")
    assert ops(graphcert.optimize(before).model) == ["Transpose", "ReduceProd"]
    assert graphcert.verify_rewrite(before, after, effort=0).evidence != "proved"


def test_a_scalar_has_no_axis_to_rename():
    model = proto("(float x) => (uint8 y) <float s = {0.05}> { t = Transpose(x) y = QuantizeLinear(t, s) }")
    assert not graphcert.optimize(model, passes=["sink_transpose"]).certificate.rejected
