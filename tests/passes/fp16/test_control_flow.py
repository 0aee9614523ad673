"""Converting branches, loops and decoders, and the nodes around an op that cannot be run."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from conversions import assert_close, converted, normal, stored, weight, with_weights
from graphs import ops, run_onnxruntime

import graphcert

MODELS = Path(__file__).parents[2] / "corpus" / "models"
W, X = weight(72, 72), normal(6, 72)
BRANCHES = """y = If(c) <then_branch = t () => (float[?,72] p) { p = MatMul(x, w) },
    else_branch = e () => (float[?,72] q) { r = Relu(x) m = MatMul(r, w) q = Mul(m, gain) }>"""


@pytest.mark.parametrize(
    ("setting", "condition", "seen", "unseen"),
    [
        ("bool k", "c = Identity(k)", {"k": np.array(True)}, {"k": np.array(False)}),
        ("int64 k", "n = Equal(k, rare) c = Not(n)", {"k": np.array(16000)}, {"k": np.array(11025)}),
        ("bool k", "s = Size(x) c = Greater(s, row)", {"k": np.array(True)}, {"k": np.array(True), "x": X[:1]}),
    ],
)
def test_the_other_branch_is_found_and_its_weight_stored_once(setting, condition, seen, unseen):
    text = f"(float[N,72] x, {setting}) => (float[N,72] y) {{ {condition} {BRANCHES} }}"
    model = with_weights(text, w=W, gain=np.float32(1e5), rare=np.array(11025), row=np.array(72))
    fixed = converted(model, {"x": X} | unseen, inputs={"x": X} | seen)
    assert (fixed.report.repair.half_products, stored(fixed.model)) == (2, ["float16"])


def test_a_weight_that_an_untested_branch_reads_is_stored_once_with_all_its_digits():
    condition = "s = ReduceSum<keepdims=0>(x) d = Sub(s, rare) a = Abs(d) c = Greater(a, gain)"
    text = f"(float[N,72] x) => (float[N,72] y) {{ {condition} {BRANCHES} }}"
    fixed = converted(with_weights(text, w=W, gain=np.float32(0.5), rare=np.float32(777)), inputs={"x": X})
    assert (fixed.report.repair.half_products, stored(fixed.model)) == (1, ["float32"])


LOOP = """(float[N,72] x, int64 n) => (float[N,72] y, float[?,N,72] rows) {{ y, rows = Loop(n, "", x) <body = b
    (int64 i, bool c, float[N,72] h) => (bool d, float[N,72] g, float[N,72] row) {{ d = Identity(c) {} }}> }}"""


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        ("m = MatMul(h, w) a = Add(m, x) g = Tanh(a) row = Identity(m)", 20),
        ("m = MatMul(x, w) row = Sigmoid(m) g = Add(h, row)", 3000),
        ("m = MatMul(h, w) l = Mul(m, gain) s = Mul(l, l) r = Sqrt(s) row = Div(r, gain) g = Tanh(m)", 3),
    ],
)
def test_a_loops_body_is_converted_but_for_its_running_sums_and_what_does_not_fit(body, trips):
    model = with_weights(LOOP.format(body), w=W, gain=np.float32(500))
    fixed = converted(model, {"x": X[:1], "n": np.array(trips)}, inputs={"x": X, "n": np.array(3)})
    assert (fixed.report.repair.half_products, stored(fixed.model)) == (1, ["float16"])
    onnx.checker.check_model(fixed.model, full_check=True)


def test_a_scans_body_is_converted():
    text = """(float[72] s, float[N,72] x) => (float[72] y, float[N,72] rows) { y, rows = Scan(s, x) <num_scan_inputs=1,
        body = b (float[72] h, float[72] e) => (float[72] g, float[72] row)
        { m = MatMul(h, w) a = Add(m, e) g = Tanh(a) row = Relu(a) }> }"""
    feeds = {"s": X[0], "x": X}
    assert converted(with_weights(text, w=W), feeds, inputs=feeds).report.repair.half_products == 1


def merged_decoder(gain):
    """Only the branch that reads the cache multiplies by `gain`."""
    text = """(int64[1,S] ids, float[1,P,72] past, bool[1] cached) => (float[1,S,80] scores, float[1,T,72] present) {
        e = Gather(table, ids) k = MatMul(e, w)
        h, present = If(cached) <
            else_branch = a () => (float[1,?,72] p, float[1,?,72] q) { p = Tanh(k) q = Identity(k) },
            then_branch = b () => (float[1,?,72] u, float[1,?,72] v) { v = Concat<axis=1>(past, k)
                m = ReduceMean(v, one) l = Mul(m, gain) r = Div(l, gain) t = Add(r, k) u = Tanh(t) }>
        scores = MatMul(h, head) }"""
    return with_weights(text, table=normal(80, 72), w=W, head=weight(72, 80), one=np.array([1]), gain=np.float32(gain))


FIRST = {"ids": np.array([[3, 1, 4]]), "past": np.zeros((1, 0, 72), np.float32), "cached": np.array([False])}
LATER = {"ids": np.array([[5]]), "past": normal(1, 4, 72), "cached": np.array([True])}


@pytest.mark.parametrize("half_io", [False, True])
def test_both_branches_of_a_merged_decoder_are_measured_from_its_first_step(half_io):
    fixed = converted(merged_decoder(1e6), FIRST, LATER, inputs=FIRST, half_io=half_io)
    repair = fixed.report.repair
    assert (repair.steps, repair.half_products, repair.errors["scores"].rows, repair.wide_ports) == (8, 2, 11, ())
    assert fixed.model.graph.input[1].type.tensor_type.elem_type == (10 if half_io else 1)


def test_an_overflow_in_a_decoders_second_step_is_found():
    assert graphcert.check_fp16(merged_decoder(1), inputs=FIRST).verdict == "none_found"
    report = graphcert.check_fp16(merged_decoder(1e6), inputs=FIRST)
    assert report.verdict == "overflow" and report.witness["past"].shape == (1, 3, 72)


def test_a_conversion_that_is_wrong_only_with_a_cache_is_different():
    wrong = merged_decoder(1)
    (then_branch,) = (x.g for x in wrong.graph.node[2].attribute if x.name == "then_branch")
    then_branch.node[4].op_type = "Sub"
    verification = graphcert.verify_rewrite(merged_decoder(1), wrong, inputs=FIRST, lossy=True)
    assert (verification.verdict, verification.sources[0].node) == ("different", "t")


def test_a_decoder_with_a_cache_is_proved_safe_by_the_flag_that_its_report_names():
    path, bounds = MODELS / "gpt2_kv_dy.onnx", {"dims": {"*": (1, 16)}, "mask": {"attention_mask": "any"}}
    report = converted(path, inputs=MODELS / "gpt2_kv_dy.a.npz", **bounds).report
    assert report.unproved.flag == "--range 'past_*=LO:HI'"
    report = converted(path, ranges={"past_*": (-8, 8)}, **bounds).report
    assert (report.verdict, report.repair.half_products) == ("proved_safe", report.repair.products)


def around_inverse(declared=""):
    text = f"""(float[72,72] x) => (float[72,72] y) {declared} {{ a = MatMul(x, u) t = Add(a, eye)
        i = com.microsoft.Inverse(t) b = Mul(i, gain) m = MatMul(b, w) y = Relu(m) }}"""
    model = with_weights(text, u=W / 8, eye=np.eye(72, dtype=np.float32), gain=np.float32(2), w=weight(72, 72, seed=3))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("declared", ["", "<float[72,72] i>"])
@pytest.mark.parametrize(("ranges", "half_products"), [({}, 1), ({"i": (-4, 4)}, 2)])
def test_what_follows_an_unknown_op_is_narrowed_only_within_a_range(declared, ranges, half_products):
    model, feeds = around_inverse(declared), {"x": normal(72, 72)}
    fixed = graphcert.fix_fp16(model, inputs=feeds, ranges=ranges)
    report = fixed.report
    assert (report.repair.half_products, stored(fixed.model)) == (half_products, ["float16"] * 3)
    assert (report.verdict, list(report.repair.errors)) == ("none_found", ["y"]) and "Inverse" in report.warnings[0]
    got, want = (run_onnxruntime(side, feeds)[0] for side in (fixed.model, model))
    assert np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)


def test_an_overflow_ahead_of_an_unknown_op_is_found_and_none_is_made_up_behind_it():
    model = around_inverse()
    assert graphcert.check_fp16(model, inputs={"x": normal(72, 72) * 1e6}).verdict == "overflow"
    report = graphcert.check_fp16(model, ranges={"x": (-1, 1)})
    assert (report.verdict, report.exit_code) == ("none_found", 0) and "cannot be" in report.message
    assert graphcert.check_fp16(model, ranges={"x": (-1, 1), "i": (-6e4, 6e4)}).node == "b"


def test_a_result_whose_type_nothing_tells_is_left_with_all_that_follows():
    text = "(float[N,72] x) => (float[N,72] y) { a = MatMul(x, w) z = mine.Op(a) f = Cast<to=1>(z) y = MatMul(f, u) }"
    model = with_weights(text, w=W, u=weight(72, 72, seed=3))
    model.opset_import.append(onnx.helper.make_opsetid("mine", 1))
    result = converted(model, inputs={"x": X}).model
    assert (ops(result)[-3:], stored(result)) == (["Op", "Cast", "MatMul"], ["float16", "float32"])


def test_an_overflow_in_a_4_bit_product_is_found_and_repaired():
    text = """(float[N,32] x) => (float[N,8] y) { h = Cast<to=10>(x)
        [q4] m = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(h, packed, scales)
        n = SimplifiedLayerNormalization<epsilon=1e-5>(m, gamma) y = Cast<to=1>(n) }"""
    packed = np.random.default_rng(0).integers(0, 256, (8, 1, 16), np.uint8)
    model = with_weights(text, packed=packed, scales=np.full(8, 4000, np.float16), gamma=np.ones(8, np.float16))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    feeds = {"x": X[:, :32].copy()}
    assert graphcert.check_fp16(model, inputs=feeds).node == "q4"
    result = converted(model, inputs=feeds).model
    assert np.isclose(np.square(graphcert.Session(result).run(None, feeds)[0]).mean(-1), 1, atol=0.01).all()
    assert_close(result, result, feeds)


def with_microsoft(model):
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("declared", ["", "<float[2,5000] d>"])
@pytest.mark.parametrize("sampled", [False, True])
def test_an_unknown_ops_result_may_be_far_longer_than_its_operand(declared, sampled):
    text = f"""(float[2,8] x) => (float[2,8] y) {declared} {{ d = com.microsoft.CDist(x, c) g = Add(d, gain)
        s = Sigmoid(g) t = ReduceSum(s, last) u = Mul(t, gain) h = MatMul(x, w) y = Mul(h, u) }}"""
    model = with_microsoft(
        with_weights(text, c=normal(5000, 8), gain=np.float32(20), last=np.array([-1]), w=weight(8, 8))
    )
    feeds = {"x": normal(2, 8)}
    report = converted(model, inputs=feeds | ({"d": np.abs(normal(2, 5000))} if sampled else {})).report
    assert report.repair.half_products == 1 and "u" not in report.tensors


@pytest.mark.parametrize(("branch", "half_products"), [("Mul(h, gain)", 1), ("Transpose<perm=[0,1]>(h)", 2)])
def test_what_follows_a_branch_that_no_input_takes_has_room_for_it(branch, half_products):
    text = f"""(float[N,72] x, int64 k) => (float[N,72] y) {{ h = MatMul(x, w) s = Mul(k, k) c = Equal(s, rare)
        r = If(c) <then_branch = t () => (float[?,72] p) {{ p = {branch} }},
            else_branch = e () => (float[?,72] q) {{ q = Identity(h) }}> y = MatMul(r, w) }}"""
    model = with_weights(text, w=W, gain=np.float32(32768), rare=np.array(97**2))
    fixed = converted(model, {"x": X, "k": np.array(97)}, inputs={"x": X, "k": np.array(1)})
    assert fixed.report.repair.half_products == half_products
