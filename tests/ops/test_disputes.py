"""A disputed form decides nothing, and neither does an undefined result. onnxruntime is the judge."""

import numpy as np
import pytest
from graphs import graph, ops, proto, run_onnxruntime

import graphcert
from graphcert.ops.agreement import agreed, second_reading
from graphcert.ops.analysis import Analyzer

DILATED = 'MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">'
"""Of 8 elements the standard makes 8, and onnxruntime 6."""

RAMP = np.arange(8, dtype="f").reshape(1, 1, 8)


def assert_optimized_alike(text, feeds):
    model = proto(text)
    result = graphcert.optimize(model, inputs=feeds)
    assert result.certificate.rejected == ()
    for old, new in zip(run_onnxruntime(model, feeds), run_onnxruntime(result.model, feeds), strict=True):
        np.testing.assert_array_equal(new, old, strict=True)
    return result


def verdict(before, after, **options):
    return graphcert.verify_rewrite(proto(before), proto(after), **options)


@pytest.mark.parametrize(
    ("node", "size"),
    [
        (f"{DILATED}(x)", 8),
        ('AveragePool<kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1>(x)', 7),
        ("LpPool<kernel_shape=[3], strides=[2]>(x)", 2),
        ('ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, w)', 3),
        ("Slice(x, last, greatest, last, last)", 3),
    ],
)
def test_a_disputed_size_is_not_baked_in(node, size):
    text = f"""(float[1,1,{size}] x) => (int64 y)
        <float[1,1,1] w = {{1}}, int64[1] last = {{-1}}, int64[1] greatest = {{9223372036854775807}}>
        {{ p = {node} y = Size(p) }}"""
    result = assert_optimized_alike(text, {"x": RAMP[..., :size]})
    assert "p" not in [info.name for info in result.model.graph.value_info]


def test_a_size_is_no_fact_if_a_window_may_not_fit():
    subject = graph("(float[1,1,L] x) => (float[1,1,?] p) { p = MaxPool<kernel_shape=[2], strides=[2]>(x) }")
    assert str(Analyzer().analyze(subject).types["p"]) == "float32[1, 1, (L // 2)]"
    assert "L" not in str(agreed(Analyzer()).analyze(subject).types["p"])


def test_a_pool_whose_window_always_fits_is_not_disputed():
    subject = graph(
        "(float[N,1,L] x) => (float[N,1,?] y) { y = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x) }"
    )
    assert second_reading(subject, Analyzer()).graph is subject


@pytest.mark.parametrize(
    ("constants", "nodes", "result"),
    [
        ("float[1,1,4] c = {1, 2, 3, 4}", f"y = {DILATED}(c)", "float[1,1,?]"),
        ("float[5] c = {1, 5, 2, 4, 3}, int64[1] k = {3}", "y, i = TopK<sorted=0>(c, k)", "float[3]"),
        ("int32[2] c = {2147483647, 5}", "y = ReduceSum(c)", "int32[1]"),
        ("int32[1] c = {100000}, int32[1] e = {3}", "y = Pow(c, e)", "int32[1]"),
        ("float[1] c = {inf}, float low = {0}", "y = Clip(c, low)", "float[1]"),
        ("float[3] c = {1, nan, 2}", "y = ArgMax(c)", "int64[1]"),
        ("float[1] c = {3e9}", "y = Cast<to=6>(c)", "int32[1]"),
        ("float[1,2] c = {1, 2}, float[2] s = {1, 1.25}", 'y = Resize<mode="linear">(c, "", s)', "float[1,2]"),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_what_is_disputed_or_undefined_is_not_folded(constants, nodes, result, inside):
    op = nodes.split("= ", 1)[1].split("(")[0].split("<")[0]
    if inside:
        body = f"(int64 trip, bool go) => (bool on, {result} y) {{ on = Identity(go) {nodes} }}"
        constants += ", int64 once = {1}, bool yes = {1}"
        nodes, result = f"all = Loop(once, yes) <body = b {body}>", result.replace("[", "[1,")
    text = f"() => ({result} {'all' if inside else 'y'}) <{constants}> {{ {nodes} }}"
    optimized = assert_optimized_alike(text, {})
    assert op.encode() in optimized.model.SerializeToString()


def test_a_range_of_floats_ahead_of_a_step_is_not_folded():
    text = """(float[1] x) => (float[?] y) <float a = {0}, float b = {9.95}, float c = {0.1}>
        { r = Range(a, b, c) f = Floor(r) y = Add(f, x) }"""
    assert "Range" in ops(assert_optimized_alike(text, {"x": np.zeros(1, "f")}).model)


def test_a_disputed_op_is_folded_where_the_readings_agree():
    text = "() => (float[2] y) <float[2] c = {-1, 2}, float low = {0}> { y = Clip(c, low) }"
    assert ops(assert_optimized_alike(text, {}).model) == []


def test_a_branch_that_only_the_standard_forbids_is_kept():
    text = """(float[1,2] x, bool c) => (float[1,2] y) <int64[1] n = {2}> { y = If(c) <
        then_branch = a () => (float[1,2] p) { p = ReverseSequence<batch_axis=0, time_axis=-1>(x, n) },
        else_branch = b () => (float[1,2] q) { q = Neg(x) }> }"""
    feeds = {"x": RAMP[0, :, :2], "c": np.array(True)}
    assert run_onnxruntime(graphcert.optimize(proto(text)).model, feeds)[0].tolist() == [[1, 0]]


FOR_ONNXRUNTIME = f"""(float[1,1,L] x) => (float[1,1,1] y) <float[6,1] w = {{1, 2, 3, 4, 5, 6}}>
    {{ p = {DILATED}(x) m = MatMul(p, w) %s }}"""


def test_a_model_that_runs_only_as_onnxruntime_reads_it_is_optimized_and_judged():
    before = FOR_ONNXRUNTIME % "r = Relu(m) y = Relu(r)"
    result = assert_optimized_alike(before, {"x": RAMP})
    assert ops(result.model) == ["MaxPool", "MatMul", "Relu"] and result.certificate.whole_graph.kind == "tested"
    for last, expected in {"Relu": "equivalent", "Abs": "different"}.items():
        after = FOR_ONNXRUNTIME % f"y = {last}(m)"
        assert verdict(before, after, dims={"L": (8, 8)}).verdict == expected
        assert verdict(before, after, inputs={"x": RAMP}).verdict == expected


POOLED = "(float[1,1,%s] x) => (float[1,1,?] y) <int64[3] eight = {1, 1, 8}, int64[1] k = {3}, float low = {0}> { %s }"


@pytest.mark.parametrize(
    ("size", "before", "after"),
    [
        (8, f"y = {DILATED}(x)", "y = MaxPool<kernel_shape=[3], dilations=[2], pads=[2, 2]>(x)"),
        (8, f"y = {DILATED}(x)", "y = MaxPool<kernel_shape=[3], dilations=[2], pads=[1, 1]>(x)"),
        (8, f"y = {DILATED}(x)", f"p = {DILATED}(x) y = Reshape(p, eight)"),
        (8, "y, i = TopK(x, k)", "y, i = TopK<sorted=0>(x, k)"),
        (8, "e = Exp(x) y = Clip(e, low)", "y = Exp(x)"),
        (
            "L",
            'y = MaxPool<kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1>(x)',
            "y = MaxPool<kernel_shape=[2], strides=[2]>(x)",
        ),
    ],
)
def test_a_pair_that_is_equal_by_one_reading_is_inconclusive(size, before, after):
    result = verdict(POOLED % (size, before), POOLED % (size, after))
    assert result.verdict == "inconclusive" and "runtimes disagree on" in result.message


def test_the_same_holds_inside_a_branch():
    text = """(float[5] x, bool c) => (float[?] y) <int64[1] k = {3}> { y = If(c) <
        then_branch = a () => (float[?] p) { p, i = TopK<sorted=%d>(x, k) },
        else_branch = b () => (float[?] q) { q = Neg(x) }> }"""
    assert verdict(text % 1, text % 0).verdict == "inconclusive"


@pytest.mark.parametrize("node", [f"p = {DILATED}(x)", "p, i = TopK<sorted=0>(x, k)"])
def test_an_unchanged_disputed_node_does_not_stop_a_verdict(node):
    before = POOLED % (8, f"{node} n = Neg(p) y = Abs(n)")
    same = verdict(before, POOLED % (8, f"{node} y = Abs(p)"))
    assert same.verdict == "equivalent"
    assert verdict(before, POOLED % (8, f"{node} y = Relu(p)")).verdict == "different"


def test_two_spellings_of_one_disputed_form_are_proved_equal():
    before = POOLED % ("L", "y = MaxPool<kernel_shape=[2], strides=[2]>(x)")
    result = verdict(before, POOLED % ("L", 'y = MaxPool<kernel_shape=[2], strides=[2], auto_pad="VALID">(x)'))
    assert (result.verdict, result.evidence) == ("equivalent", "proved")


def test_a_foreign_fold_of_an_undefined_result_is_not_equivalent():
    text = "(int64[1] x) => (int64[1] y) <float[3] c = {1, nan, 2}, int64[1] folded = {1}> { %s }"
    assert verdict(text % "a = ArgMax(c) y = Add(x, a)", text % "y = Add(x, folded)").verdict == "inconclusive"


def test_an_undefined_result_hides_no_difference_in_another_output():
    text = "(float[N] x) => (int64[1] a, float[N] y) <float[3] c = {1, nan, 2}> { a = ArgMax(c) y = %s(x) }"
    assert verdict(text % "Abs", text % "Relu").verdict == "different"


def test_a_squeeze_may_take_any_number_of_axes():
    subject = graph("(float[1,1,3] x, int64[K] axes) => (y) { y = Squeeze(x, axes) }")
    assert second_reading(subject, Analyzer()).forms


@pytest.mark.parametrize(("edges", "folds"), [("low, high", True), ("high, low", False)])
def test_bands_whose_edges_are_out_of_order_are_not_folded(edges, folds):
    constants = "int64 bins = {3}, int64 n = {11}, int64 rate = {8000}, float low = {0}, float high = {3900}"
    text = f"() => (float[6,3] y) <{constants}> {{ y = MelWeightMatrix(bins, n, rate, {edges}) }}"
    assert ("MelWeightMatrix" not in ops(assert_optimized_alike(text, {}).model)) == folds
