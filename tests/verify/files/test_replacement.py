"""A file is judged as a runtime would load it. onnxruntime says of each case whether it does."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import ops, proto, run_onnxruntime

import graphcert
from graphcert.graph.formats import parse_text

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
FEEDS = {"x": X, "c": np.array(True)}
PLAIN = "{ a = Relu(x) y = Neg(a) }"
BRANCHES = "y = If(c) <then_branch = t () => (%s) { %s }, else_branch = e () => (float[N,4] b) { b = Abs(x) }>"
LOOP = "<int64 n = {2}> { y = Loop(n, c, x) <body = b (int64 i, bool go, %s s) => (bool on, %s t) { %s }> }"
TRIP = "on = Identity(go) t = Neg(s)"
POOL = "<int64[1] z = {0}, int64[6] p = {0,0,2,0,0,0}> { u = Unsqueeze(x, z) %s y = Squeeze(m, z) }"


def model(body, output="float[?,?]", opset=18):
    return proto(f"(float[N,4] x, bool c) => ({output} y) {body}", opset)


def branches(result, then):
    return "{ " + BRANCHES % (result, then) + " }"


def loads(candidate):
    """With onnxruntime's own rewrites, which are where a declared shape does harm."""
    try:
        return onnxruntime.InferenceSession(candidate.SerializeToString()).run(None, FEEDS)
    except Exception:
        return None


REFUSED = {
    "dangling": (PLAIN, "{ y = Neg(a) }"),
    "dangling in a branch": (branches("float[N,4] a", "a = Neg(x)"), branches("float[N,4] a", "a = Neg(gone)")),
    "no output": (PLAIN, "{ a = Relu(x) z = Neg(a) }"),
    "cycle": (PLAIN, "{ a = Relu(y) y = Neg(a) }"),
    "written twice": (PLAIN, "{ a = Relu(x) a = Relu(x) y = Neg(a) }"),
    "written again in a branch": (
        branches("float[N,4] a", "a = Neg(x)"),
        "{ a = Abs(x) " + BRANCHES % ("float[N,4] a", "a = Neg(x)") + " }",
    ),
    "outer value as a branch's output": (branches("float[N,4] a", "a = Identity(x)"), branches("float[N,4] x", "")),
    "node name twice": (PLAIN, "{ [n] a = Relu(x) [n] y = Neg(a) }"),
    "node name twice in a branch": (
        branches("float[N,4] a", "r = Relu(x) a = Neg(r)"),
        branches("float[N,4] a", "[n] r = Relu(x) [n] a = Neg(r)"),
    ),
    "declared type": (PLAIN, f"<float16[N,4] a> {PLAIN}"),
    "declared type in a branch": (branches("float[N,4] a", "a = Neg(x)"), branches("double[N,4] a", "a = Neg(x)")),
    "declared size in a branch": (
        branches("float[N,4] a", "a = Neg(x)"),
        "{ " + (BRANCHES % ("float[1,4] a", "a = Neg(x)")).replace("[N,4] b", "[1,4] b") + " }",
    ),
    "declared type of a loop's state": (
        LOOP % ("float[N,4]", "float[N,4]", TRIP),
        LOOP % ("double[]", "double[]", TRIP),
    ),
    "operand type": ("<float k = {2}> { y = Mul(x, k) }", "<double k = {2}> { y = Mul(x, k) }"),
    "operand type in a dead node": (PLAIN, "{ a = Relu(x) dead = Add(x, c) y = Neg(a) }"),
    "scalar k": ("<int64[1] k = {2}> { y, i = TopK(x, k) }", "<int64 k = {2}> { y, i = TopK(x, k) }"),
    "computed scalar k": (
        "{ k = Shape<start=1>(x) y, i = TopK(x, k) }",
        "<int64 one = {1}> { s = Shape(x) k = Gather(s, one) y, i = TopK(x, k) }",
    ),
    "scalar axes": ("<int64[1] k = {1}> { y = ReduceSum(x, k) }", "<int64 k = {1}> { y = ReduceSum(x, k) }"),
    "op of a later opset": (PLAIN, "{ a = Gelu(x) y = Neg(a) }"),
    "attribute of an earlier opset": ("<int64[1] k = {1}> { y = ReduceMax(x, k) }", "{ y = ReduceMax<axes=[1]>(x) }"),
    "domain with no import": (PLAIN, "{ a = vendor.Relu(x) y = Neg(a) }"),
    "pad as large as the kernel": (
        POOL % "w = Pad(u, p) m = AveragePool<kernel_shape=[2]>(w)",
        POOL % "m = AveragePool<kernel_shape=[2], pads=[2,0], count_include_pad=1>(u)",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_onnxruntime_refuses_is_different(name):
    before, after = map(model, REFUSED[name])
    assert loads(before) and not loads(after)
    verification = graphcert.verify_rewrite(before, after)
    assert (verification.verdict, verification.kind, verification.exit_code) == ("different", "failure", 1)
    assert verification.to_json()["message"] and verification.to_html()


def test_an_output_that_is_declared_as_another_type():
    before, after = model("{ y = Abs(x) }"), model("{ y = Cast<to=11>(x) }")
    assert not loads(after)
    assert graphcert.verify_rewrite(before, after).kind == "failure"


def test_a_false_size_that_onnxruntime_believes():
    body = "{ a = Relu(x) y = Shape(a) }"
    before, after = model(body, "int64[2]"), model(f"<float[1,4] a> {body}", "int64[2]")
    assert (loads(before)[0].tolist(), loads(after)[0].tolist()) == ([3, 4], [1, 4])
    assert graphcert.verify_rewrite(before, after).kind == "failure"
    assert graphcert.verify_rewrite(before, after, dims={"N": 1}).verdict == "equivalent"


@pytest.mark.parametrize(
    "after",
    [
        model(f"<float[N,5] a> {PLAIN}"),
        model(f"<float[7] a> {PLAIN}"),
        model(f"<int64[2] gone> {PLAIN}"),
        model(PLAIN, "float[1,4]"),
        model("{ y = Neg(a) a = Relu(x) }"),
    ],
    ids=["stale size", "stale rank", "value that is gone", "size of an output", "unsorted"],
)
def test_what_onnxruntime_tolerates_is_no_difference(after):
    np.testing.assert_array_equal(loads(after)[0], -np.maximum(X, 0))
    assert graphcert.verify_rewrite(model(PLAIN), after).evidence == "proved"


def test_a_rule_that_the_original_breaks_too_is_no_difference():
    before, after = model("{ [n] a = Relu(x) [n] y = Neg(a) }"), model("{ [m] b = Relu(x) [m] y = Neg(b) }")
    assert graphcert.verify_rewrite(before, after).verdict == "equivalent"


def test_an_invalid_original_is_an_error():
    with pytest.raises(graphcert.GraphcertError, match="nothing computes 'a'"):
        graphcert.verify_rewrite(model("{ y = Neg(a) }"), model(PLAIN))


@pytest.mark.parametrize(
    ("ports", "words"),
    [
        ("(float[2] b, float[2] a) => (float[2] p, float[2] q)", "inputs come in another order: 'b' stands at"),
        ("(float[2] a, float[2] b) => (float[2] q, float[2] p)", "outputs come in another order: 'q' stands at"),
        ("(float[2] a, float[2] b) => (float[2] p, float[2] q, float[2] p)", "position 2, where nothing was"),
    ],
)
def test_order_is_part_of_the_interface(ports, words):
    body = "{ p = Abs(a) q = Neg(b) }"
    before = proto(f"(float[2] a, float[2] b) => (float[2] p, float[2] q) {body}")
    verification = graphcert.verify_rewrite(before, proto(f"{ports} {body}"))
    assert (verification.verdict, verification.kind) == ("different", "interface")
    assert words in verification.message


def test_an_input_with_a_default_has_no_position():
    before, after = (
        proto(f"({inputs}) => (float[2] y) {{ y = Add(a, w) }}")
        for inputs in ("float[2] a, float[2] w = {1, 2}", "float[2] w = {1, 2}, float[2] a")
    )
    assert graphcert.verify_rewrite(before, after).verdict == "equivalent"


def test_a_rule_whose_result_onnxruntime_refuses_is_rolled_back():
    @graphcert.rule("ReduceSum(x, axes)")
    def scalar_axes(x, axes):
        return graphcert.build("ReduceSum", x, np.array(1)) if axes.shape else None

    result = graphcert.optimize(model("<int64[1] k = {1}> { y = ReduceSum(x, k) }"), rules=[scalar_axes])
    assert [rejection.kind for rejection in result.certificate.rejected] == ["failure"]
    np.testing.assert_array_equal(loads(result.model)[0], X.sum(1, keepdims=True))


def test_optimize_lets_no_stale_size_of_an_output_reach_other_nodes():
    before = proto(
        "(float[N,4] x, bool c) => (float[1,4] y, float[?] z) { a = Relu(x) y = Identity(a) z = custom.Use(a) }"
    )
    result = graphcert.optimize(before).model
    assert ops(result) == ["Relu", "Use"]
    assert not result.graph.output[0].type.tensor_type.shape.dim[0].HasField("dim_value")


def test_optimize_writes_nothing_if_fixing_a_dim_makes_the_file_unloadable(tmp_path):
    before = model("<float[2,4] w = {1,2,3,4,5,6,7,8}> " + branches("float[?,4] a", "a = Add(x, w)"))
    fixed = onnx.ModelProto.FromString(before.SerializeToString())
    fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    run_onnxruntime(before, {"x": X, "c": np.array(False)})
    with pytest.raises(Exception, match="Incompatible dimensions"):
        run_onnxruntime(fixed, {"x": X, "c": np.array(False)})
    with pytest.raises(graphcert.GraphcertError, match="the result is not written"):
        graphcert.optimize(before, tmp_path / "out.onnx", dims={"N": 3}, passes=())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "Deform_TRT<groups=1>(i)"),
        (13, "GroupNormalization<eps=0.1, num_groups=2>(i)"),
        (13, "Upsample<scale=2>(i)"),
        (13, 'Relu<plugin_version="1">(i)'),
    ],
)
def test_a_plugin_in_the_default_domain_is_passed_through(opset, node):
    before = model(f"{{ i = Identity(x) p = {node} q = Identity(p) y = Relu(q) }}", opset=opset)
    result = graphcert.optimize(before)
    written, original = result.model.graph.node[0], before.graph.node[1]
    assert ops(result.model) == [original.op_type, "Relu"]
    assert (written.domain, list(written.attribute)) == ("", list(original.attribute))
    assert list(result.certificate.not_run) == ["p"]
    assert graphcert.verify_rewrite(before, result.model).verdict == "equivalent"
    with pytest.raises(graphcert.GraphcertError, match=f"{original.op_type} .plugin. is not implemented"):
        graphcert.Session(before).run(None, FEEDS)


@pytest.mark.parametrize(
    ("imports", "body"),
    [
        ('"" : 18', "{ i = Identity(x) y = com.microsoft.Gelu(i) }"),
        ('"" : 18', branches("float[N,4] a", "i = Identity(x) a = com.microsoft.Gelu(i)")),
        ('"com.microsoft" : 1', "{ i = Identity(x) y = Relu(i) }"),
        (
            '"" : 18',
            "<float[2] s = {2, 3}, float[2] b = {1, -1}, int64[1] z = {2}> { i = Identity(x) u = Unsqueeze(i, z) "
            "n = GroupNormalization<num_groups=2>(u, s, b) y = Squeeze(n, z) }",
        ),
    ],
    ids=["domain not imported", "in a branch", "default domain not imported", "GroupNormalization 18"],
)
def test_what_onnxruntime_reads_is_read(imports, body):
    before = parse_text(
        f"<ir_version: 10, opset_import: [{imports}]> g (float[N,4] x, bool c) => (float[N,4] y) {body}"
    )
    (expected,) = run_onnxruntime(before, FEEDS)
    result = graphcert.optimize(before).model
    assert "Identity" not in onnx.printer.to_text(result)
    np.testing.assert_allclose(run_onnxruntime(result, FEEDS)[0], expected, rtol=1e-6)
    np.testing.assert_allclose(graphcert.Session(before).run(None, FEEDS)[0], expected, atol=1e-5)
    assert graphcert.verify_rewrite(before, result).verdict == "equivalent"
    assert graphcert.verify_rewrite(result, before).verdict == "equivalent"


def test_an_fp16_repair_declares_no_size_that_only_its_bounds_give():
    before = model("<float k = {2}> { a = Mul(x, k) y = Relu(a) }")
    after = graphcert.fix_fp16(before, dims={"N": 2}, ranges={"x": (-8, 8)}).model
    assert not [info.name for info in after.graph.value_info if info.type.tensor_type.shape.dim]
    np.testing.assert_array_equal(loads(after)[0], np.maximum(2 * X, 0))


def test_local_functions_that_name_their_nodes_load():
    after = parse_text("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[N,4] x, bool c) => (float[?,?] y) { a = local.F(x) b = local.F(a) y = local.F(b) }
        <domain: "local", opset_import: ["" : 18]> F (p) => (q) { [n] q = Neg(p) }""")
    assert loads(after)
    assert graphcert.verify_rewrite(model("{ y = Neg(x) }"), after).verdict == "equivalent"


@pytest.mark.parametrize(
    ("declared", "is_true"),
    [
        ("float[N,4] q", False),
        ("float[K,4] a, float[K,4] q", False),
        ("float[N,4] a, float[K,4] q, float[K,4] s", True),
    ],
)
def test_a_name_that_is_declared_for_two_sizes(declared, is_true):
    body = "{ a = Relu(x) b = ReduceSum(a) z = Concat<axis=0>(x, x) q = Add(z, b) s = Softmax(q) y = Neg(s) }"
    after = model(f"<{declared}> {body}")
    assert bool(loads(after)) == is_true
    assert graphcert.verify_rewrite(model(body), after).verdict == ("equivalent" if is_true else "different")


DOUBLED = "(float[N] x) => (float[?] y%s) %s { c = Concat<axis=0>(x, x) %s f = Cast<to=1>(s) y = Div(c, f) }"


def test_a_fixed_size_for_an_expression_of_dims_is_false():
    before, after = (proto(DOUBLED % ("", declared, "s = Shape(c)")) for declared in ("", "<float[6] c>"))
    assert "declared as [6]" in graphcert.verify_rewrite(before, after).message


@pytest.mark.parametrize("twin", ["Concat<axis=0>(x, x)", "Tile(x, two)"])
def test_no_shape_comes_to_be_read_off_an_output_that_is_falsely_declared(twin):
    before = proto(DOUBLED % (", float[6] c", "<int64[1] two = {2}>", f"d = {twin} s = Shape(d)"))
    feeds = {"x": np.float32([1, 2])}
    assert run_onnxruntime(graphcert.optimize(before).model, feeds)[0].tolist() == [0.25, 0.5, 0.25, 0.5]


def test_one_false_size_does_not_excuse_another():
    text = """(float[N] x) => (float[?] y) <int64[1] p = {-1}, %s> {
        e = Reshape(x, p) t = Reshape(e, p) s = Shape(%s) f = Cast<to=1>(s) y = Div(t, f) }"""
    before = proto(text % ("float[6] e", "x"))
    assert graphcert.verify_rewrite(before, before).verdict == "equivalent"
    for declared, measured in (("float[5] t", "x"), ("float[6] e", "t")):
        assert graphcert.verify_rewrite(before, proto(text % (declared, measured))).verdict == "inconclusive"
