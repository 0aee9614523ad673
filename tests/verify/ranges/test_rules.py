"""What range analysis proves of convolutions, activations, masks, caches and loops, and the near misses of each."""

import itertools
import math
import random

import pytest
from graphs import graph

from graphcert.graph import dims
from graphcert.graph.domain import input_symbols, with_sizes
from graphcert.ops.analysis import Analyzer
from graphcert.verify.ranges import integers
from graphcert.verify.ranges.analysis import prove_ranges

CONSTANTS = """int64[1] last = {-1}, int64[1] second = {1}, float zero = {0}, float one = {1}, float half = {0.5},
    float root = {1.4142135}, float hidden = {-inf}, float[2,1,1] gains = {1, 100}, int64 i0 = {0}, int64 i1 = {1},
    float[2,2,1,1] mix = {1, 0, 0, 0.01}, float[2,1,2,2] each = {1, 1, 1, 1, 0.01, 0.01, 0.01, 0.01}"""
IMAGE = "float[N,2,H,W] x"


def proofs(inputs, body, halves="none", masks=None, **ranges):
    subject = graph(f"({inputs}) => (y) <{CONSTANTS}> {{ {body} }}", 23).computing(["y"])
    subject = with_sizes(subject, {symbol.name: (1, 512) for symbol in input_symbols(subject)})
    return prove_ranges(subject, Analyzer(), {"x": (-1, 1)} | ranges, halves, masks=masks)


def bounds(*args, **options):
    return proofs(*args, **options)["y"].bounds


@pytest.mark.parametrize(
    ("step", "peaks"),
    [
        ("Conv(g, mix)", [1, 1]),
        ("Conv<group=2, pads=[1,1,1,1]>(g, each)", [4, 4]),
        ("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(g)", [1, 100]),
        ("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1>(g)", [1, 100]),
        ("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(g)", [1, 100]),
        ("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(g)", [9, 900]),
        ("GlobalAveragePool(g)", [1, 100]),
    ],
)
def test_each_channel_of_an_image_keeps_its_own_bound(step, peaks):
    y = bounds(IMAGE, f"g = Mul(x, gains) y = {step}")
    assert y.is_finite
    assert y.magnitude.ravel() == pytest.approx(peaks, rel=0.04)  # A long sum may err by 3%.


def test_a_window_may_lie_wholly_in_the_padding():
    assert bounds(IMAGE, "y = MaxPool<kernel_shape=[2,2], pads=[2,0,0,0]>(x)").range.low == -math.inf


@pytest.mark.parametrize(
    ("body", "least"),
    [
        ("s = Sigmoid(x) y = Mul(x, s)", -0.279),
        ("y = Gelu(x)", -0.17),
        ('y = Gelu<approximate="tanh">(x)', -0.17),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", -0.17),
        ("y = HardSwish(x)", -0.375),
        ("y = Mish(x)", -0.309),
        ("y = Elu(x)", -1),
    ],
)
@pytest.mark.parametrize("halves", ["none", "all"])
def test_an_activation_dips_only_a_little(body, least, halves):
    low, high = bounds("float[N,4] x", body, halves, x=(-200, 200)).range
    assert least * 1.15 < low <= least
    assert high == pytest.approx(200, rel=0.01)


def test_a_gate_from_other_elements_does_not():
    assert bounds("float[4,4] x", "t = Transpose(x) s = Sigmoid(t) y = Mul(x, s)", x=(-200, 200)).range.low <= -200


SCORES = "float[B,S,S] x, int64[B,S] m"
KEYS = "b = Cast<to=9>(m) keys = Unsqueeze(b, second)"
CASTS = "h = Cast<to=10>(p) c = Cast<to=1>(h)"
CAUSAL = "s = Shape(m) n = Gather(s, i1) r = Range(i0, n, i1) q = Unsqueeze(r, second) causal = LessOrEqual(r, q)"


@pytest.mark.parametrize(
    ("shown", "kinds"),
    [
        ("v = Identity(keys)", {"right", "left", "ones"}),
        ("f = Cast<to=1>(keys) off = Sub(one, f) h = Cast<to=9>(off) v = Not(h)", {"right", "left", "ones"}),
        ("v = And(keys, causal)", {"right", "ones"}),  # A query in the padding on the left sees no key.
        ("v = Identity(causal)", {"right", "left", "ones", "any"}),
        ("v = Transpose<perm=[0,2,1]>(keys)", {"ones"}),
        ("v = Less(r, q)", set()),
    ],
)
def test_a_softmax_is_a_number_under_the_masks_that_show_it_a_key(shown, kinds):
    body = f"{KEYS} {CAUSAL} {shown} w = Where(v, x, hidden) y = Softmax(w)"
    finite = {kind for kind in ("right", "left", "ones", "any") if bounds(SCORES, body, masks={"m": kind}).is_finite}
    assert finite == kinds


def test_a_guarded_softmax_mixes_its_values_under_any_mask():
    body = f"{KEYS} w = Where(keys, x, hidden) p = Softmax(w) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, x)"
    y = bounds(SCORES, body)
    assert (y.range.peak, y.nan) == (pytest.approx(1, rel=1e-3), False)
    assert bounds(SCORES, body.replace("n, zero", "n, one")).range.peak >= 512
    assert bounds(SCORES, body.replace("IsNaN(p)", "IsNaN(w)")).nan
    assert not bounds(SCORES, body.replace("g = Where(n, zero, p)", f"{CASTS} g = Where(n, zero, c)"), "declared").nan


@pytest.mark.parametrize(("kind", "is_safe"), [("right", True), ("left", True), ("ones", True), ("any", False)])
def test_a_mean_over_a_mask_is_finite_if_each_row_holds_a_one(kind, is_safe):
    body = """s = Shape(x) u = Unsqueeze(m, last) e = Expand(u, s) f = Cast<to=1>(e) t = Mul(x, f)
        total = ReduceSum(t, second) count = ReduceSum(f, second) y = Div(total, count)"""
    assert proofs("float[B,S,4] x, int64[B,S] m", body, "all", {"m": kind})["y"].is_safe == is_safe


def test_every_query_of_a_step_sees_a_key_in_its_cache():
    inputs = "float[1,S,32] x, float[1,1,P,8] past, int32[1] lengths, int64[T] m"
    body = """s = Shape(m) total = Cast<to=6>(s)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            x, "", "", past, past, lengths, total)"""
    assert all(proof.is_safe for proof in proofs(inputs, body, "all", past=(-8, 8)).values())
    assert bounds(inputs, body, past=(-8, 8)).range.peak == pytest.approx(8, rel=1e-3)


def test_the_least_of_a_dim_holds_at_every_size():
    draw = random.Random(0)
    a, b = dims.symbol("a", 0, 3), dims.symbol("b", 1, 4)
    flags = [dims.is_zero(a - b), dims.is_positive(a), 1 - dims.is_zero(a), dims.is_zero(a) * dims.is_zero(b - 2)]
    for _ in range(100):
        flag, value = draw.choice(flags), draw.randrange(2)
        dim = sum(draw.randint(-3, 3) * math.prod(draw.choices([a, b, flag, 1, 1], k=2)) for _ in range(3))
        least = integers._lowest(dim, flag, value)
        for sizes in ({"a": i, "b": j} for i, j in itertools.product(range(4), range(1, 5))):
            assert dims.substitute(flag, sizes) != value or dims.substitute(dim, sizes) >= least


def test_the_members_of_a_sequence_keep_their_bounds():
    body = "g = Mul(x, gains) parts = SplitToSequence<axis=1>(g) y = SequenceAt(parts, i0)"
    assert bounds(IMAGE, body).range == (-1, 1)


def test_a_constant_that_fp16_holds_may_still_decide_a_shape():
    assert bounds(IMAGE, "n = Add(one, one) y = Range(zero, n, half)", "all").range == (0, 1.5)


def test_an_if_keeps_the_bounds_of_channels():
    branches = "then_branch = a () => (p) { p = Mul(x, gains) }, else_branch = b () => (q) { q = Neg(x) }"
    assert list(bounds(f"{IMAGE}, bool c", f"y = If<{branches}>(c)").high.ravel()) == [1, 100]


def loop(step, start="x"):
    body = f"body (i, on, h) => (more, next, row) {{ more = Identity(on) row = Neg(h) {step} }}"
    return f'y, rows = Loop<body = {body}>(n, "", {start})'


@pytest.mark.parametrize(
    ("step", "peak"),
    [
        ("s = Add(h, x) next = Tanh(s)", 1),
        ("s = Mul(h, half) next = Add(s, x)", 4),
        ("c = Cast<to=1>(i) next = Max(h, c)", 99),
        ("next = Add(h, x)", math.inf),
        ("next = Add(h, h)", math.inf),
    ],
)
def test_a_loop_is_bounded_if_its_body_keeps_an_invariant(step, peak):
    proved = proofs("float[4] x, int64 n", loop(step), "all", n=(0, 100))
    assert all(proof.is_safe for proof in proved.values()) == (peak < math.inf)
    for name in ("y", "rows"):
        assert peak / 2 <= proved[name].range.peak <= peak * 2


def test_a_scan_is_too():
    body = "body (h, slice) => (next, row) { s = Mul(h, half) next = Add(s, slice) row = Neg(next) }"
    y = bounds("float[T,4] x, float[4] z", f"last_state, y = Scan<num_scan_inputs=1, body={body}>(z, x)", z=(0, 0))
    assert y.is_finite
    assert 2 <= y.range.peak < 8


def test_a_wide_value_that_a_loop_carries_from_fp16_is_exposed():
    inputs, step = "float[4] x, int64 n", "r = Sqrt(h) t = Tanh(x) narrow = Cast<to=10>(t) next = Cast<to=1>(narrow)"
    assert not proofs(inputs, loop(step), "declared", x=(-1, 1))["r"].is_safe
    start = "narrow = Cast<to=10>(x) wide = Cast<to=1>(narrow)"
    assert not proofs(inputs, f"{start} {loop('r = Sqrt(h) next = Neg(h)', 'wide')}", "declared")["r"].is_safe
