"""A repair on inputs that its samples lack. onnxruntime must run it, and strict mode shows what fp16 hardware gives."""

import numpy as np
import onnx
import pytest
from command import command
from graphs import proto, run_onnxruntime

import graphcert
from graphcert.graph.domain import Domain
from graphcert.graph.read import read_model
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.positions import far_positions

RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 8)).astype(np.float32)
CONSTANTS = {
    "w": (RNG.standard_normal((8, 8)) / 3).astype(np.float32),
    "last": np.array([-1]),
    "first": np.array([0]),
    "axis": np.array(0),
    **{
        name: np.float32(number)
        for name, number in {"zero": 0, "one": 1, "half": -0.5, "tiny": 1e-12, "eps": 1e-5, "nearly": 1 - 1e-7}.items()
    },
}
ROWS = "float[N,8] x"


def model_of(inputs, body, opset=18, **constants):
    model = proto(f"({inputs}) => (float[?,?] y) {{ {body} }}", opset)
    used = {name: x for name, x in (CONSTANTS | constants).items() if f" {name}" in body or f"({name}" in body}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in used.items())
    return model


def check(model, unseen, **options):
    repair = graphcert.fix_fp16(model, **options)
    assert repair.report.exit_code == 0, repair.report.repair
    (want,) = run_onnxruntime(model, unseen)
    assert np.isfinite(want).all()
    for (got,) in (run_onnxruntime(repair.model, unseen), graphcert.Session(repair.model).run(None, unseen)):
        np.testing.assert_allclose(got, want, rtol=0.02, atol=0.02 * np.median(np.abs(want)) + 2e-3)
    return repair.report.repair


@pytest.mark.parametrize(
    "guarded",
    [
        "n = ReduceL2(h, last) c = Clip(n, tiny) g = Div(h, c)",
        "n = ReduceL2(h, last) c = Max(tiny, n) r = Reciprocal(c) g = Mul(h, r)",
        "s = ReduceSumSquare(h, last) a = Add(s, tiny) r = Pow(a, half) g = Mul(r, h)",
        "s = Mul(h, h) m = ReduceMean(s, last) a = Add(m, tiny) r = Sqrt(a) g = Div(h, r)",
        "s = Mul(h, h) m = ReduceMean(s, last) r = Sqrt(m) a = Add(r, eps) i = Div(one, a) g = Mul(h, i)",
        "n = ReduceL1(h, last) ok = Greater(n, zero) c = Where(ok, n, tiny) g = Div(h, c)",
        "n = ReduceL2(h, last) c = Clip(n, tiny) e = Mul(c, c) s = Mul(h, h) g = Div(s, e)",
        "n = ReduceL2(h, last) e = Mul(n, n) c = Max(e, tiny) s = Mul(h, h) u = ReduceSum(s, last) g = Div(u, c)",
        "s = Mul(h, h) m = ReduceSum(s, last) a = Add(m, tiny) l = Log(a) g = Add(h, l)",
        "n = ReduceL2(h, last) t = Constant<value = bool {1}>() c = If(t) <then_branch = a () => (float[?,1] p)"
        " { p = Max(n, tiny) }, else_branch = b () => (float[?,1] q) { q = Identity(n) }> g = Div(h, c)",
    ],
)
def test_an_epsilon_guards_rows_that_are_zero_or_small(guarded):
    """Behind the shift, no input of zeros reaches the guard."""
    model = model_of(ROWS, f"d = Sub(x, one) h = MatMul(d, w) {guarded} y = Identity(g)")
    rows = np.float32([[1] * 8, [1 + 2**-10] + [1] * 7, X[0]])
    assert check(model, {"x": rows}, inputs={"x": X}).half_products == 1


def test_a_table_ahead_of_a_guarded_norm_is_still_narrowed():
    body = "h = Gather(table, ids) n = ReduceL2(h, last) c = Max(n, tiny) y = Div(h, c)"
    model = model_of("int64[N] ids", body, table=np.tile(X, (100, 1)))
    weights = graphcert.fix_fp16(model, inputs={"ids": np.arange(3)}).model.graph.initializer
    assert [weight.data_type for weight in weights if weight.name == "table"] == [onnx.TensorProto.FLOAT16]


def test_a_clamp_below_one_stays_below_it():
    body = "h = MatMul(x, w) p = Sigmoid(h) c = Min(p, nearly) q = Sub(one, c) y = Log(q)"
    check(model_of(ROWS, body), {"x": 6 * X}, inputs={"x": X})


SCORES = "t = Transpose(x) s = MatMul(x, t) {} y = MatMul(p, x)"
BIAS = "f = Cast<to=1>(keep) i = Sub(one, f) b = Mul(i, fill)"
HIDDEN = np.tril(np.ones((6, 6), np.int64), -1)


@pytest.mark.parametrize("fill", [-1e4, -1e9, -3.4028235e38])
@pytest.mark.parametrize(
    "masked",
    [
        f"{BIAS} a = Add(s, b) p = Softmax(a)",
        "k = Cast<to=9>(keep) a = Where(k, s, fill) p = Softmax(a)",
        f"{BIAS} a = Add(b, s) m = ReduceMax(a, last) d = Sub(a, m) e = Exp(d) z = ReduceSum(e, last) p = Div(e, z)",
    ],
)
def test_a_mask_hides_a_whole_row(masked, fill):
    model = model_of(f"{ROWS}, int64[N,N] keep", SCORES.format(masked), fill=np.float32(fill))
    sample = {"x": X / 3, "keep": np.ones_like(HIDDEN)}
    assert check(model, {"x": X / 3, "keep": HIDDEN}, inputs=sample).half_products == 2


def test_two_masks_keep_their_depths():
    masked = f"{BIAS} u = Trilu(b) v = Add(b, u) a = Add(s, v) p = Softmax(a)"
    model = model_of(f"{ROWS}, int64[N,N] keep", SCORES.format(masked), fill=np.float32(-1e9))
    check(model, {"x": X / 4, "keep": np.flip(HIDDEN) * 0}, inputs={"x": X / 4, "keep": HIDDEN + HIDDEN.T})


def test_a_row_of_infinities_is_still_caught():
    masked = "b = Where(keep, zero, fill) a = Add(s, b) q = Softmax(a) n = IsNaN(q) p = Where(n, zero, q)"
    model = model_of(f"{ROWS}, bool[N,N] keep", SCORES.format(masked), fill=np.float32(-np.inf))
    check(model, {"x": X / 4, "keep": HIDDEN > 0}, ranges={"x": (-1, 1)}, dims={"N": (1, 8)})


def test_a_float_input_that_is_added_to_scores_may_be_the_lowest_float():
    model = model_of(f"{ROWS}, float[N,N] b", SCORES.format("a = Add(s, b) p = Softmax(a)"))
    lowest = np.where(HIDDEN, 0, np.finfo(np.float32).min).astype(np.float32)
    check(model, {"x": X / 3, "b": lowest}, inputs={"x": X / 3, "b": np.zeros_like(lowest)})


@pytest.mark.parametrize(("mask", "bias"), [("float[N,N] keep", "b = Identity(keep)"), ("int64[N,N] keep", BIAS)])
def test_a_fused_attention_hides_a_whole_row(mask, bias):
    body = f"h = MatMul(x, w) q = Unsqueeze(h, heads) {bias} a = Attention(q, q, q, b) y = Squeeze(a, heads)"
    model = model_of(f"{ROWS}, {mask}", body, 23, heads=np.array([0, 1]), fill=np.float32(-1e9))
    added = np.where(HIDDEN, 0, -1e9).astype(np.float32)
    sample, unseen = (np.ones_like(HIDDEN), HIDDEN) if bias == BIAS else (np.zeros_like(added), added)
    assert check(model, {"x": X, "keep": unseen}, inputs={"x": X, "keep": sample}).half_products == 1


def test_a_mean_of_no_elements_is_still_zero():
    pooled = "m = Mul(h, f) s = ReduceSum(m, first) n = ReduceSum(f, first) c = Clip(n, tiny) y = Div(s, c)"
    model, keep = model_of(f"{ROWS}, bool[N,1] keep", f"h = MatMul(x, w) f = Cast<to=1>(keep) {pooled}"), X[:, :1] < 9
    check(model, {"x": X, "keep": ~keep}, inputs={"x": X, "keep": keep})


def test_a_product_that_a_fill_reaches_is_widened():
    body = "h = MatMul(x, w) a = Where(keep, h, fill) m = ReduceMax(a, first) y = MatMul(m, w)"
    model = model_of(f"{ROWS}, bool[N,1] keep", body, fill=np.float32(-1e9))
    keep = np.ones((6, 1), bool)
    assert check(model, {"x": X, "keep": ~keep}, inputs={"x": X, "keep": keep}).half_products == 1


@pytest.mark.parametrize("scatter", ["ScatterND", "ScatterElements"])
def test_many_duplicate_indices_add_up(scatter):
    width = 1 if scatter == "ScatterND" else 8
    body = f'h = MatMul(x, w) p = Sigmoid(h) y = {scatter}<reduction="add">(table, at, p)'
    model = model_of(f"{ROWS}, int64[N,{width}] at", body, table=np.zeros((6, 8), np.float32))
    unseen = {"x": np.tile(X, (1000, 1)), "at": np.zeros((6000, width), np.int64)}
    check(model, unseen, inputs={"x": X, "at": np.arange(6)[:, None].repeat(width, 1)})


LONG = {"x": np.tile(X, (500, 1))}


def test_a_running_sum_keeps_its_terms():
    body = "h = MatMul(x, w) p = Sigmoid(h) c = CumSum(p, axis) e = CumSum<exclusive=1>(p, axis) y = Sub(c, e)"
    check(model_of(ROWS, body), LONG, inputs={"x": X})


@pytest.mark.parametrize("options", [{"inputs": {"x": X}}, {"ranges": {"x": (-3, 3)}}])
@pytest.mark.parametrize(
    "grows",
    [
        "s = ReduceSum(p, first) q = Mul(s, s) y = Sqrt(q)",
        "s = ReduceSum(p, first) a = Add(s, p) y = Sub(a, s)",
    ],
)
def test_the_ends_of_a_dim_are_tried(grows, options):
    check(model_of(ROWS, f"h = MatMul(x, w) p = Sigmoid(h) {grows}"), LONG, dims={"N": (1, 3000)}, **options)


def test_an_end_that_is_too_large_to_try_is_named(monkeypatch):
    monkeypatch.setattr("graphcert.verify.inputs.edge_inputs.LARGEST", 1000)
    report = graphcert.fix_fp16(model_of(ROWS, "y = MatMul(x, w)"), inputs={"x": X}, dims={"N": (1, 800)}).report
    assert "tested up to N=100;" in report.warnings[0]


def test_a_stated_range_counts_beside_the_samples():
    model = model_of(ROWS, "h = MatMul(x, w) s = Mul(h, h) y = Sqrt(s)")
    check(model, {"x": 300 * X}, inputs={"x": X}, ranges={"x": (-1000, 1000)})


@pytest.mark.parametrize("step", ["Floor", "Round"])
def test_a_float_that_reaches_a_step_keeps_its_bits(step):
    body = f"a = Abs(size) c = Max(a, one) r = Sqrt(c) m = Mul(r, r) f = {step}(m) g = Sub(f, size)"
    body += " h = MatMul(x, w) y = Add(h, g)"
    model, sizes = model_of(f"{ROWS}, float[N,1] size", body), np.float32([[799], [1066], [2051], [3001], [5], [7]])
    check(model, {"x": X, "size": sizes}, inputs={"x": X, "size": np.full((6, 1), 4, np.float32)})


def test_a_huge_logit_hides_no_error():
    body = "h = MatMul(x, w) l = Add(h, bias) y = Where(legal, l, fill)"
    model = model_of(f"{ROWS}, bool[N,8] legal", body, bias=-1000 * CONSTANTS["w"].sum(0), fill=np.float32(-1e9))
    repair = graphcert.fix_fp16(model, inputs={"x": X + 1000, "legal": X > 0.5})
    assert (repair.model, repair.report.exit_code) == (None, 3) and repair.report.repair.error > 0.1


def test_a_conversion_of_nothing_is_not_written(capsys, tmp_path):
    onnx.save(model_of(ROWS, "h = MatMul(x, w) y = Sin(h)"), tmp_path / "m.onnx")
    code, out, _ = command(capsys, "fp16", tmp_path / "m.onnx", "--fix", tmp_path / "f.onnx")
    assert (
        (code, (tmp_path / "f.onnx").exists()) == (3, False)
        and "nothing could be converted" in out
        and "safe" not in out
    )


@pytest.mark.parametrize("mixed", ["Add(a, b)", "Sub(a, b)"])
def test_the_search_tries_the_corners(mixed):
    text = f"(float16[N,2048] a, float16[N,2048] b) => (float16[1,1] y) {{ m = {mixed} y = ReduceSum(m) }}"
    report = graphcert.check_fp16(proto(text), ranges={"a": (-1, 1), "b": (-1, 1)}, dims={"N": (1, 16)})
    assert report.verdict == "overflow" and report.witness["a"].shape == (16, 2048)


@pytest.mark.parametrize("mask", ["int64", "float"])
def test_a_count_reaches_its_cast_unrounded(mask):
    body = "h = MatMul(x, w) f = Cast<to=1>(keep) n = ReduceSum(f) i = Cast<to=7>(n) j = Add(i, last) y = Gather(h, j)"
    model, keep = model_of(f"{ROWS}, {mask}[N] keep", body), np.arange(3000) < 2051
    dtype = np.int64 if mask == "int64" else np.float32
    check(model, LONG | {"keep": keep.astype(dtype)}, inputs={"x": X, "keep": np.ones(6, dtype)})


def test_the_greatest_of_large_integers_is_found_unrounded():
    body = "h = MatMul(x, w) f = Cast<to=1>(ids) i = ArgMax(f) y = Gather(h, i)"
    model = model_of(f"{ROWS}, int64[N] ids", body)
    check(model, {"x": X, "ids": np.arange(6) + 40000}, inputs={"x": X, "ids": np.arange(6)})


def test_an_odd_size_is_tried_beside_an_even_end():
    model = model_of(ROWS, "y = MatMul(x, w)")
    trials = [graphcert.fix_fp16(model, inputs={"x": X}, dims={"N": (1, end)}).report.trials for end in (4095, 4096)]
    assert trials[1] == trials[0] + 1


@pytest.mark.parametrize(("fill", "ranges"), [(-1e9, {}), (-1e4, {"b": (-1e4, 0)}), (-500, {"b": (-500, 0)})])
@pytest.mark.parametrize(
    "masked",
    ["a = Add(s, b)", "u = Add(s, b) a = Div(u, two)", "u = Mul(b, two) a = Add(u, s)", "u = Neg(b) a = Sub(s, u)"],
)
def test_a_mask_is_known_however_it_is_scaled_or_bounded(masked, fill, ranges):
    model = model_of(f"{ROWS}, float[N,N] b", SCORES.format(f"{masked} p = Softmax(a)"), two=np.float32(2))
    added = np.where(HIDDEN, 0, fill).astype(np.float32)
    repair = check(model, {"x": X / 3, "b": added}, inputs={"x": X / 3, "b": 0 * added}, ranges=ranges)
    assert repair.half_products == 2


def test_a_variance_that_cancels_on_a_flat_input_is_not_written():
    body = "m = MatMul(x, w) q = Mul(x, x) s = MatMul(q, w) n = Mul(m, m) v = Sub(s, n) e = Add(v, one) y = Sqrt(e)"
    model = model_of("float[N,9] x", body, w=np.full((9, 2), 1 / 9, np.float32))
    image = np.random.default_rng(0).uniform(0, 255, (6, 9)).astype(np.float32)
    assert graphcert.fix_fp16(model, inputs={"x": image}).model is None


@pytest.mark.parametrize("index", ["i = Identity(ids)", "j = Cast<to=7>(ids) i = Sub(j, last)"])
@pytest.mark.parametrize(
    ("scale", "use"),
    [(1e-7, "n = ReduceL2(e, last) c = Max(n, tiny) u = Div(e, c)"), (300, "s = Mul(e, e) u = Sqrt(s)")],
)
def test_a_row_that_the_samples_lack_is_checked(index, scale, use):
    table = np.tile(X, (100, 1))
    table[77] *= scale
    model = model_of("int32[N] ids", f"{index} e = Gather(table, i) {use} y = MatMul(u, w)", table=table)
    check(model, {"ids": np.int32([76, 77])}, inputs={"ids": np.int32([1, 2, 3])})


def test_the_search_tries_the_largest_row():
    table = np.ones((5000, 2), np.float32)
    table[77] = 300
    model = model_of("int64[1] ids", "e = Gather(table, ids) y = Mul(e, e)", table=table)
    assert graphcert.check_fp16(model).witness["ids"].tolist() == [77]


def test_a_full_mask_is_tried_at_full_length():
    body = "f = Cast<to=1>(keep) h = MatMul(x, w) a = Mul(h, f) t = Transpose(a) y = MatMul(t, a)"
    model, sample = model_of(f"{ROWS}, bool[N,1] keep", body), np.tile(8 * X, (10, 1))
    unseen = {"x": 8 * LONG["x"], "keep": np.ones((3000, 1), bool)}
    check(model, unseen, inputs={"x": sample, "keep": np.arange(60)[:, None] < 1}, dims={"N": (1, 3000)})


def test_quiet_powers_keep_their_bits_up_to_a_floor():
    body = "h = MatMul(x, w) p = Mul(h, h) m = MatMul(p, mel) c = Max(m, tiny) y = Log(c)"
    model = model_of(ROWS, body, mel=np.abs(CONSTANTS["w"]))
    assert check(model, {"x": X / 20000}, inputs={"x": X}).half_products == 1


def test_a_branch_that_no_input_takes_stays_wide():
    body = """r = Mul(rate, rate) c = Equal(r, rare)
        y = If(c) <else_branch = a () => (float[?,?] p) { p = MatMul(x, w) },
        then_branch = b () => (float[?,?] q) { s = Add(x, far) m = MatMul(s, w) q = Sub(m, shift) }>"""
    constants = {"rare": np.array(11025**2), "far": np.float32(300), "shift": 300 * CONSTANTS["w"].sum(0)}
    model, ranges = model_of(f"{ROWS}, int64 rate", body, **constants), {"x": (-4, 4), "rate": (8000, 16000)}
    repair = check(model, {"x": X, "rate": np.array(11025)}, inputs={"x": X, "rate": np.array(16000)}, ranges=ranges)
    assert (repair.half_products, repair.repairs["node that no input reached"]) == (1, 3)


@pytest.mark.parametrize(
    ("norm", "opset", "count"),
    [
        ("GroupNormalization<num_groups=2>(h, scale, bias)", 18, 2),
        ("GroupNormalization<num_groups=2>(h, scale, bias)", 21, 4),
        ("MeanVarianceNormalization(h)", 18, 0),
    ],
)
def test_a_norm_that_fails_on_a_flat_input_is_never_proved_and_is_spelled_out(norm, opset, count):
    constants = {"k": np.abs(X[:4, :4, None, None]) / 3, "scale": X[0, :count], "bias": X[1, :count]}
    model = model_of("float[1,4,8,8] x", f"h = Conv(x, k) n = {norm} y = Flatten(n)", opset, **constants)
    report = graphcert.check_fp16(model, ranges={"x": (0, 255)})
    assert report.verdict != "proved_safe" and "flat input" in report.warnings[-1]
    image = np.random.default_rng(0).uniform(0, 255, (1, 4, 8, 8)).astype(np.float32)
    repair = graphcert.fix_fp16(model, ranges={"x": (0, 255)})
    assert repair.report.repair.repairs["norm spelled out"] == 1
    np.testing.assert_allclose(*(run_onnxruntime(side, {"x": image}) for side in (repair.model, model)), atol=0.02)
    for level in np.linspace(1, 255, 12):
        assert np.isfinite(run_onnxruntime(repair.model, {"x": np.full_like(image, level)})).all()


def test_a_model_that_is_one_guard_is_written_wide():
    model = model_of(ROWS, "n = ReduceL2(x, last) c = Clip(n, tiny) y = Div(x, c)")
    check(model, {"x": np.float32([[0] * 8, X[0]])}, inputs={"x": X})


def test_a_model_that_must_stay_wide_throughout_is_not_written():
    repair = graphcert.fix_fp16(model_of(ROWS, "a = Mul(x, half) y = Floor(a)"), inputs={"x": X})
    assert (repair.model, repair.report.exit_code) == (None, 3)


RATES = (10000 ** -(np.arange(8) / 8)).astype(np.float32)
NEAR, FAR = np.arange(6), np.arange(6) + 30001


@pytest.mark.parametrize(("kind", "dtype"), [("int64", np.int64), ("float", np.float32)])
@pytest.mark.parametrize(
    ("angles", "rates"),
    [
        ('a = Einsum<equation="i,j->ij">(p, rates)', RATES),
        ("u = Unsqueeze(p, last) a = MatMul(u, rates)", RATES[None]),
        ("u = Unsqueeze(p, last) v = Concat<axis=1>(u, u) a = MatMul(v, rates)", np.stack([RATES, RATES / 4])),
    ],
)
def test_angles_stay_wide_whichever_product_makes_them(angles, rates, kind, dtype):
    body = f"p = Cast<to=1>(at) {angles} c = Cos(a) h = MatMul(x, w) y = Mul(h, c)"
    model = model_of(f"{ROWS}, {kind}[N] at", body, rates=rates)
    repair = check(model, {"x": X, "at": FAR.astype(dtype)}, inputs={"x": X, "at": NEAR.astype(dtype)})
    assert (repair.half_products, repair.products) == (1, 2)


def test_an_outer_product_of_positions_is_a_position():
    body = 'p = Cast<to=1>(at) a = Einsum<equation="i,j->ij">(p, rates) m = ReduceMin(a, first) d = Sub(a, m)'
    model = model_of(f"{ROWS}, int64[N] at", f"{body} h = MatMul(x, w) y = Add(h, d)", rates=RATES)
    check(model, {"x": X, "at": FAR}, inputs={"x": X, "at": NEAR})


@pytest.mark.parametrize("ranges", [{}, {"at": (0, 1500)}])
def test_the_check_tries_far_positions(ranges):
    body = "p = Cast<to=1>(at) h = MatMul(x, w) a = Add(h, p) y = Sub(a, p)"
    model = model_of(f"{ROWS}, int64[N,1] at", body)
    check(model, {"x": X, "at": NEAR[:, None] + 1400}, inputs={"x": X, "at": NEAR[:, None]}, ranges=ranges)


@pytest.mark.parametrize(
    ("use", "sample", "last"),
    [
        ("y = Cast<to=1>(at)", [2, 3], 4099),
        ("p = Cast<to=1>(at) y = Cos(p)", [0, 1], 4099),
        ("p = Cast<to=1>(at) e = Gather(w, at) y = Add(e, p)", [2, 3], 7),
        ("y = Gather(w, at)", [2, 3], None),
        ("y = Cast<to=1>(at)", [0, 1], None),
        ("y = Cast<to=1>(at)", [-2, 3], None),
    ],
)
def test_a_position_is_shifted_but_no_index_mask_or_signal(use, sample, last):
    flow = flow_of(read_model(model_of("int64[N,1] at", use)).graph, Analyzer())
    changes = far_positions(flow, Trial({"at": np.array(sample)[:, None]}, {"N": 2}, 0), Domain())
    assert [change["at"].ravel().tolist() for change in changes] == ([[last - 1, last]] if last else [])


def test_a_dequantized_type_that_is_stated_still_loads():
    body = "a = Abs(codes) q = DequantizeLinear<output_dtype=1>(a, step) y = MatMul(q, w)"
    feeds = {"codes": (X * 30).astype(np.int8)}
    check(model_of("int8[N,8] codes", body, 23, step=np.float32(0.05)), feeds, inputs=feeds)


def test_a_negative_addend_is_not_taken_for_a_lost_epsilon():
    body = "h = MatMul(x, w) s = Mul(h, h) m = ReduceMean(s, last) a = Add(m, shift) r = Sqrt(a) y = Div(h, r)"
    check(model_of(ROWS, body, shift=np.float32(-0.01)), {"x": X / 2}, inputs={"x": X * 3})


@pytest.mark.parametrize(
    "product",
    [
        'p = Einsum<equation="ij,jk,kl->il">(x, big, w)',
        'p = Einsum<equation="ij,jk,ik->ik">(x, big, x)',
        "p = Gemm(x, big, x)",
        "p = Gemm<alpha=2.0, beta=20000.0>(x, big, x)",
    ],
)
def test_a_scaled_product_is_scaled_back_whatever_its_operands(product):
    model = model_of(ROWS, f"{product} h = MatMul(x, w) y = Add(p, h)", big=CONSTANTS["w"] * 2e4)
    check(model, {"x": X[::-1]}, inputs={"x": X})


@pytest.mark.parametrize(("alpha", "half_products"), [(1e-8, 1), (1e-6, 1), (1e-3, 2)])
def test_a_gemm_stays_wide_if_fp16_would_lose_its_alpha(alpha, half_products):
    body = f"h = MatMul(x, w) g = Mul(h, gain) y = Gemm<alpha={alpha:.8f}>(g, big)"
    model = model_of(ROWS, body, gain=np.float32(30), big=CONSTANTS["w"] * 1000)
    assert check(model, {"x": X[::-1]}, inputs={"x": X}).half_products == half_products
