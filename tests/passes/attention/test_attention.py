"""Attention becomes one op, which onnxruntime runs as it ran the original: on padded and wholly hidden rows too."""

import numpy as np
import onnx
import pytest
from attention_graphs import (
    BIASED,
    CAUSAL,
    FLAGS,
    GUARDED,
    HEADS,
    MERGE,
    PADDING,
    PLAIN,
    PRODUCT,
    ROWS,
    added,
    attention,
    feeds,
    text,
)
from graphs import fired, ops, optimized, proto
from outcomes import assert_agree

import graphcert

STANDARD, RUNTIME = {"opset": 23}, {"target": "onnxruntime"}


def fused(source, options, **sizes):
    before = proto(source, 18)
    result = graphcert.optimize(before, **options)
    certificate = result.certificate
    assert (certificate.rejected, certificate.declined) == ((), ())
    assert all("meaning" in rewrites.proved for rewrites in certificate.rewrites)
    onnx.checker.check_model(result.model, full_check=True)
    assert_agree(before, result.model, [feeds(before, **sizes), feeds(before, B=1, S=1, P=0)])
    return " ".join(ops(result.model))


BOTH = f"{PADDING} {CAUSAL} both = And(keep, earlier)"
MASKS = {
    "none": (attention(), "Attention", "MultiHeadAttention"),
    "causal, so that the guard is dead": (
        attention(ROWS, f"{CAUSAL} {added('endless', 'earlier')}", GUARDED),
        "Attention",
        "MultiHeadAttention",
    ),
    "padding by the lowest float": (
        attention(FLAGS, f"{PADDING} {added('lowest')}"),
        "Unsqueeze Where Shape Concat Expand Attention",
        "Cast MultiHeadAttention",
    ),
    "padding by -inf, with a guard": (
        attention(FLAGS, f"{PADDING} {added('endless')}", GUARDED),
        "Unsqueeze Shape Concat Expand Attention",
        "Cast MultiHeadAttention IsNaN Where",
    ),
    "causal, and padding that is selected": (
        attention(FLAGS, f"{BOTH} m = Where(both, s, lowest)"),
        "Unsqueeze Shape Gather Range Unsqueeze LessOrEqual And Where Attention",
        "Cast MultiHeadAttention",
    ),
    "any floats": (attention(BIASED, "m = Add(s, bias)"), "Equal Where Attention", "MultiHeadAttention"),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(name):
    source, standard, runtime = MASKS[name]
    assert (fused(source, STANDARD), fused(source, RUNTIME)) == (standard, runtime)


def test_a_softcap():
    source = attention(ROWS, "d = Div(s, cap) t = Tanh(d) m = Mul(t, cap)")
    assert fused(source, STANDARD) == "Attention"


DECODER = text(
    "float[B,S,16] q, float[B,S,8] k, float[B,S,8] v, float[B,2,P,4] pk, float[B,2,P,4] pv",
    f"""{HEADS.replace("(q, two)", "(q, four)")} nk = Concat<axis=2>(pk, kh) nv = Concat<axis=2>(pv, vh)
    rk = Gather<axis=1>(nk, twice) rv = Gather<axis=1>(nv, twice) {PRODUCT.replace("(kh)", "(rk)")}
    w = Softmax(s) o = MatMul(w, rv) {MERGE.replace("joined", "wide")}""",
    "float[B,S,16] y, float[B,2,T,4] nk, float[B,2,T,4] nv",
    ", int64[4] four = {0, 0, 4, 4}, int64[3] wide = {0, 0, 16}, int64[4] twice = {0, 0, 1, 1}",
)


def test_the_cache_and_the_groups_move_into_the_op():
    assert fused(DECODER, STANDARD) == "Attention"
    runtime = fused(DECODER, RUNTIME).split()
    assert runtime.count("MultiHeadAttention") == 1 and runtime.count("Transpose") == 2


def test_heads_that_take_turns_in_their_groups_keep_their_repeats():
    assert fused(DECODER.replace("{0, 0, 1, 1}", "{0, 1, 0, 1}"), STANDARD).count("Gather") == 2


def test_values_that_are_joined_the_other_way_round_have_no_cache():
    assert fused(DECODER.replace("(pv, vh)", "(vh, pv)"), STANDARD).count("Concat") == 2


def test_shared_keys_under_a_mask_of_any_length():
    masked = DECODER.replace("w = Softmax(s)", "m = Add(s, bias) w = Softmax(m)")
    assert "MultiHeadAttention" in fused(masked.replace("] pv)", "] pv, float[B,1,S,1] bias)"), RUNTIME)


def test_a_cache_that_an_earlier_node_reads_stays_outside():
    source = DECODER.replace("rk = ", "e = Neg(nk) rk = ").replace("] y,", "] y, float[B,2,T,4] e,")
    assert fused(source, STANDARD).count("Concat") == 2


def test_einsums_with_the_keys_first():
    body = """q4 = Reshape(q, two) k4 = Reshape(k, two) v4 = Reshape(v, two)
        s = Einsum<equation="aecd,abcd->acbe">(k4, q4) w = Softmax(s) o = Einsum<equation="acbe,aecd->abcd">(w, v4)
        y = Reshape(o, joined)"""
    assert fused(text(ROWS, body), RUNTIME) == "MultiHeadAttention"


def projected(masking):
    weights = ", ".join(f"{x:.2f}" for x in np.random.default_rng(0).normal(size=8 * 24))
    body = f"""n = LayerNormalization(x, gain) all = MatMul(n, weights) q, k, v = Split<axis=2, num_outputs=3>(all)
        {HEADS} {PRODUCT} {PADDING} {masking} w = Softmax(m) o = MatMul(w, vh) {MERGE}"""
    constants = f", float[8] gain = {{1, 1, 1, 1, 2, 2, 2, 2}}, float[8,24] weights = {{{weights}}}"
    return text("float[B,S,8] x, bool[B,S] mask", body, constants=constants)


def test_a_mild_fill_is_fused_behind_a_norm_with_the_projections():
    assert fused(projected("m = Where(keep, s, mild)"), RUNTIME) == "LayerNormalization Cast Attention"


@pytest.mark.parametrize(
    "source",
    [
        attention(weights="w = Softmax<axis=2>(m)"),
        attention(weights="raw = Softmax(m) nan = IsNaN(raw) w = Where(nan, half, raw)"),
        attention(FLAGS, f"{PADDING} m = Where(keep, s, mild)"),  # An unbounded score may lie below the fill.
    ],
)
def test_what_only_looks_like_it_stays(source):
    result = graphcert.optimize(proto(source), **RUNTIME)
    assert "Softmax" in ops(result.model) and not result.certificate.rejected


def test_a_nan_that_a_later_guard_waits_for_is_kept():
    merge = f"{MERGE.replace('y =', 'r =')} e = Exp(r) nan = IsNaN(e) y = Where(nan, half, e)"
    source = attention(FLAGS, f"{PADDING} {added('endless')}", merge=merge)
    result = graphcert.optimize(proto(source), **STANDARD)
    assert "Softmax" in ops(result.model) and "guard" in result.certificate.declined[0].how
    assert "MultiHeadAttention" in fused(source, RUNTIME)


@pytest.mark.parametrize(
    ("masking", "weights"), [(f"{PADDING} m = Where(keep, s, lowest)", PLAIN), ("m = Identity(s)", GUARDED)]
)
def test_a_nan_that_the_block_drops_is_not_let_through(masking, weights):
    """A key of zeros has no direction. With an epsilon it has one."""
    unit = f"n = ReduceL2(kh, last) u = Div(kh, n) {PRODUCT.replace('(kh)', '(u)')}"
    result = graphcert.optimize(proto(attention(FLAGS, masking, weights, product=unit)), **RUNTIME)
    assert "Softmax" in ops(result.model) and "NaN" in result.certificate.declined[0].how
    safe = unit.replace("u = Div(kh, n)", "e = Max(n, half) u = Div(kh, e)")
    assert "MultiHeadAttention" in fused(attention(FLAGS, masking, weights, product=safe), RUNTIME)


def test_a_guard_behind_a_mask_of_any_floats_stays():
    assert fused(attention(BIASED, "m = Add(s, bias)", GUARDED), STANDARD) == "Equal Where Attention IsNaN Where"


def test_sums_around_a_coarse_fill_keep_their_order():
    source = attention(
        f"{BIASED}, bool[B,S] mask", f"{PADDING} t = Add(s, bias) b = Where(keep, zero, mild) m = Add(t, b)"
    )
    assert "Softmax" in ops(graphcert.optimize(proto(source.replace("-10000", "-1e9")), **RUNTIME).model)


def test_fp16():
    source = attention(product=PRODUCT.replace("Mul(p, half)", "Identity(p)"))
    before = proto(source.replace("float[", "float16["))
    after = graphcert.optimize(before, **RUNTIME).model
    assert ops(after) == ["MultiHeadAttention"]
    assert_agree(before, after)


def test_empty_inputs_keep_working_unless_an_opset_is_asked_for():
    source = attention()
    by_default = optimized(source, 23)
    assert "Softmax" in ops(by_default.model)
    assert by_default.certificate.hints == (
        "attention is written out in 1 place; to fuse it, give --target onnxruntime, "
        "or --opset 23 for the standard's op",
    )
    assert fired(optimized(source, 23, dims={"B": (1, 64), "S": (1, 512)})) >= {"attention"}
    (warning,) = graphcert.optimize(proto(source, 23), opset=23).certificate.warnings
    assert "empty batch" in warning
    assert_agree(proto(source), optimized(source, **RUNTIME).model)


def test_onnx_is_told_the_width_of_the_values():
    """Its inference would take it for 0, and then refuse the product that follows."""
    body = f"""shape = Shape(q) e = Exp(flat) v = Reshape(e, shape) {HEADS} {PRODUCT} w = Softmax(s) o = MatMul(w, vh)
        {MERGE.replace("y =", "r =")} y = MatMul(r, square)"""
    source = text("float[B,S,8] q, float[B,S,8] k, float[N] flat, float[8,8] square", body)
    result = graphcert.optimize(proto(source), **STANDARD)
    assert "Attention" in ops(result.model) and not result.certificate.rejected
    onnx.checker.check_model(result.model, full_check=True)
