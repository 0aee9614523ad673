"""Each row of the tables of refusals has a node that onnxruntime does refuse, and `verify` acts on it."""

import numpy as np
import onnx
import pytest
from graphs import proto, run_onnxruntime

import graphcert
from graphcert.graph.read import read_model
from graphcert.ops import refusals
from graphcert.ops.analysis import Analyzer
from graphcert.ops.disputes import Use

SHAPES = {"m": (4, 4), "s": (1, 4, 4), "x": (1, 1, 4, 4), "v": (1, 1, 2, 2, 2), "h": (1, 1, 2, 2, 2, 2)}
SHAPES |= {"k": (1, 1, 2, 2), "w3": (1, 12, 4), "grid": (1, 1, 1, 1, 3), "row": (1, 4), "b": (4,)}
PORTS = ", ".join(f"float[{','.join(map(str, shape))}] {name}" for name, shape in SHAPES.items())
FEEDS = {name: np.ones(shape, np.float32) for name, shape in SHAPES.items()}
CONSTANTS = """<int64 zero = {0}, float one = {1}, int64[2] halves = {2, 2}, int64[4] pads = {0, 4, 0, 0},
    float[4] channels = {1, 2, 2, 2}, float[4] twice = {1, 1, 2, 2}, uint8[3] points = {0, 0, 0},
    uint8[1,1,2,2] q = {1, 2, 3, 4}, uint8[2,1,1,1] qk = {1, 2}, uint8[2] two_points = {0, 1}, uint8 point = {0},
    float[1,1,1,2] pixel = {0, 0}, int64[0] none = {}>"""

MALFORMED = [
    (18, "y = CumSum<exclusive=2>(m, zero)"),
    (18, "y = CumSum<reverse=2>(m, zero)"),
    (18, "y, i = MaxPool<kernel_shape=[2,2], storage_order=2>(x)"),
    (18, "y = Mod<fmod=2>(m, m)"),
    (18, "y = NonMaxSuppression<center_point_box=2>(s, s)"),
    (18, "y = MaxPool<kernel_shape=[2,2], pads=[2,0,0,0]>(x)"),
    (18, "y = ConvTranspose<output_padding=[1,1]>(x, k)"),
    (18, "y = RNN(s, s, s)"),
    (20, 'y = GridSample<mode="bilinear">(x, pixel)'),
    (18, "y = LRN<size=2>(x)"),
    (18, 'y = Squeeze(x, "")'),
    (23, "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)"),
    (18, "y = Mod(m, m)"),
    (18, "y, z = Split<num_outputs=2>(m, halves)"),
    (18, "y = QuantizeLinear(m, b, points)"),
    (21, "y = QuantizeLinear(m, m)"),
]
LEGAL = [
    (18, 'y = Conv<auto_pad="SAME_UPPER", dilations=[2,2]>(x, k)'),
    (18, "y = ConvInteger(q, qk, point, two_points)"),
    (18, "y = MaxPool<kernel_shape=[1,1,1,1]>(h)"),
    (18, "y = Pad(one, none)"),
    (18, 'y = Pad<mode="reflect">(m, pads)'),
    (18, 'y = Resize<mode="linear">(x, , channels)'),
    (18, "y = Resize<antialias=1>(x, , twice)"),
    (20, 'y = GridSample<mode="cubic">(v, grid)'),
    (10, "y = Clip<min=1.0, max=0.0>(m)"),
    (18, "y = RNN<hidden_size=4, layout=1>(s, s, s)"),
    (18, "y = GRU<hidden_size=4, clip=0.0>(s, w3, w3)"),
    (18, "y = LRN<size=1>(v)"),
    (18, "y = LRN<size=1, alpha=0.0>(x)"),
    (23, "y = Attention<scale=-1.0>(x, x, x)"),
    (23, "y = Attention(x, x, x, row)"),
    (23, "y = Attention(x, x, x, , x, x)"),
    (19, "y = Cast<to=10, saturate=0>(m)"),
    (21, "y = QuantizeLinear<block_size=2>(m, one)"),
    (22, "y = RandomUniformLike(m)"),
]


def model(body, opset=18):
    return proto(f"({PORTS}) => (y) {CONSTANTS} {{ {body} }}", opset)


def words(table, opset, body):
    graph = read_model(model(body, opset)).graph
    types = Analyzer().analyze(graph.computing([])).types | {name: x.type for name, x in graph.constants.items()}
    (node,) = graph.nodes
    return list(table(Use(node, [types[name] if name else None for name in node.inputs])))


@pytest.mark.parametrize(("opset", "body"), MALFORMED + LEGAL)
def test_onnxruntime_refuses_it(opset, body):
    run_onnxruntime(model("y = Neg(m)", opset), FEEDS)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnxruntime(model(body, opset), FEEDS)


@pytest.mark.parametrize(
    ("rows", "table", "examples"),
    [
        (refusals.REQUIREMENTS, refusals.unmet_requirements, MALFORMED),
        (refusals.UNSUPPORTED, refusals.unsupported_forms, LEGAL),
    ],
)
def test_each_row_has_an_example(rows, table, examples):
    assert [words(table, *example) for example in examples] == [[row.words] for row in rows]


def image(body, opset=18):
    return proto(f"(float[N,1,6,6] x, float[1,1,3,3] k) => (float[?,?,?,?] y) {{ {body} }}", opset)


PADDED = "y = Conv<pads=[2,2,2,2], dilations=[2,2]>(x, k)"
SAME = 'y = Conv<auto_pad="SAME_UPPER", dilations=[2,2]>(x, k)'


def test_a_legal_form_that_onnxruntime_refuses_is_never_equivalent():
    report = graphcert.verify_rewrite(image(PADDED), image(SAME))
    assert (report.verdict, report.exit_code) == ("inconclusive", 3)
    assert "onnxruntime does not run a convolution with SAME padding" in report.message


def test_it_is_different_if_it_also_computes_something_else():
    assert graphcert.verify_rewrite(image(PADDED.replace("y =", "c =") + " y = Neg(c)"), image(SAME)).exit_code == 1


def test_it_is_no_obstacle_if_the_original_has_it_too():
    assert graphcert.verify_rewrite(image(SAME), image(SAME)).verdict == "equivalent"


def reflected(pad, crop=0):
    constants = f"int64[2] pads = {{{pad}, {pad}}}, int64[2] crops = {{{-crop}, {-crop}}}"
    return proto(f"""(float[N] x) => (float[?] y) <{constants}> {{
        p = Pad<mode="reflect">(x, pads) y = Pad(p, crops) }}""")


@pytest.mark.parametrize("pad", [1, 200])
def test_a_doubt_in_the_original_excuses_no_refusal_at_other_sizes(pad):
    dims = {"N": (pad + 1, 4096)}
    assert graphcert.verify_rewrite(reflected(pad), reflected(2 * pad, pad)).verdict == "inconclusive"
    assert graphcert.verify_rewrite(reflected(pad), reflected(2 * pad, pad), dims=dims).verdict == "inconclusive"
    assert graphcert.verify_rewrite(reflected(2 * pad, pad), reflected(pad), dims=dims).verdict == "equivalent"


def test_a_doubt_in_the_original_excuses_no_certain_refusal():
    def with_fixed_part(pads, crops):
        constants = f"int64[2] one = {{1, 1}}, int64[2] pads = {{{pads}}}, int64[2] crops = {{{crops}}}"
        return proto(f"""(float[N] x, float[3] z) => (float[?] y, float[5] w) <{constants}> {{
            y = Pad<mode="reflect">(x, one) p = Pad<mode="reflect">(z, pads) w = Pad(p, crops) }}""")

    report = graphcert.verify_rewrite(with_fixed_part("1, 1", "0, 0"), with_fixed_part("3, 3", "-2, -2"))
    assert report.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'y = Resize<mode="linear">(x, "", doubled)',
            "a = Shape(x) b = Cast<to=1>(a) c = Mul(b, doubled) d = Cast<to=7>(c)"
            ' y = Resize<mode="linear">(x, "", "", d)',
        ),
        (
            'y = Resize<mode="linear", axes=[2, 3]>(x, "", s)',
            'c = Concat<axis=0>(ones, s) y = Resize<mode="linear">(x, "", c)',
        ),
    ],
)
def test_a_doubt_that_fixed_sizes_dispel_is_no_obstacle(before, after):
    constants = "float[4] doubled = {1, 1, 2, 2}, float[2] ones = {1, 1}"
    sides = (
        proto(f"(float[N,2,H,W] x, float[2] s) => (float[?,?,?,?] y) <{constants}> {{ {body} }}")
        for body in (before, after)
    )
    dims = dict.fromkeys("NHW", (1, 64))
    assert graphcert.verify_rewrite(*sides, dims=dims, ranges={"s": (1, 3)}).verdict == "equivalent"


def test_no_rule_may_bring_one_in():
    @graphcert.rule("Conv(x, k)")
    def same_padding(root, x, k):
        return root.attr("pads") and graphcert.build("Conv", x, k, auto_pad="SAME_UPPER", dilations=(2, 2))

    result = graphcert.optimize(image(PADDED), rules=[same_padding])
    assert "SAME_UPPER" not in str(result.model)
    assert [declined.rule for declined in result.certificate.declined] == ["same_padding"]


def test_an_operand_of_too_low_a_rank_is_different():
    before, after = (
        proto(f"(float[N,4] x) => (float[N,4] y) {{ y = {op}(x) }}") for op in ("Identity", "GlobalMaxPool")
    )
    assert graphcert.verify_rewrite(before, after).kind == "failure"


def test_a_file_without_an_ir_version_is_different():
    after = onnx.ModelProto.FromString(image(PADDED).SerializeToString())
    after.ClearField("ir_version")
    assert graphcert.verify_rewrite(image(PADDED), after).kind == "failure"


def test_heads_are_not_counted_where_onnxruntime_runs_the_body():
    body = "c = Cast<to=7>(m) y = Attention<q_num_heads=2>(x, x, x, c)"
    run_onnxruntime(model(body, 23), FEEDS)
    typed = proto(f"({PORTS}, int64[4,4] c) => (y) {{ y = Attention<q_num_heads=2>(x, x, x, c) }}", 23)
    graph = read_model(typed).graph
    types = {port.name: port.type for port in graph.inputs}
    assert not list(refusals.unmet_requirements(Use(graph.nodes[0], [types[name] for name in "xxxc"])))


@pytest.mark.parametrize(("shape", "batch"), [("N,H,W,3", 1), ("N,H,W,C", 2)])
def test_a_doubt_excuses_nothing_if_the_original_runs_only_where_its_dims_differ(shape, batch):
    ports = f"(float[{shape}] x) => (float[?,?,?,?] y)"
    first = proto(f"""{ports} <int64[4] s = {{{batch},3,4,4}}> {{
        t = Transpose<perm=[0,3,1,2]>(x) r = Resize<mode="cubic">(t, , , s) y = Transpose<perm=[0,2,3,1]>(r) }}""")
    last = proto(f'{ports} <int64[4] s = {{{batch},4,4,3}}> {{ y = Resize<mode="cubic">(x, , , s) }}')
    assert "onnxruntime does not run" in graphcert.verify_rewrite(first, last, effort=0).message
    result = graphcert.optimize(first, passes=["layout"], effort=0)
    assert len(result.model.graph.node) == 3 and not result.certificate.declined
