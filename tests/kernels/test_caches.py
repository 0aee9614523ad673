"""Results that stay on the device, and caches that grow there."""

import numpy as np
import onnx.parser
import pytest
from graphs import proto
from watched import Watched

import graphcert
from graphcert.kernels.caches import room_for

APPEND = """(float[2,3,P,4] past, float[2,3,T,4] new) => (float[2,3,?,4] present, float[2,3,1,4] top) <int64[1] a = {2}>
    { n = Neg(new) present = Concat<axis=2>(past, n) top = ReduceMax(present, a) }"""
GROUPED = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[2,1,16] q, float[2,1,8] k, float[2,1,8] v, float[2,1,P,8] pk, float[2,1,P,8] pv, int32[2] last,
       int64[2,T] mask) => (float[2,1,16] y, float[2,1,T,8] nk, float[2,1,T,8] nv) {
    s = Shape<start=1>(mask) t = Cast<to=6>(s)
    y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, pk, pv, last, t) }"""

rng = np.random.default_rng(0)


def tokens(count):
    return rng.standard_normal((2, 3, count, 4), np.float32)


@pytest.fixture
def step():
    """Appends a token, and checks the results. It gives the new cache and the bytes that were copied."""
    session = graphcert.Session(proto(APPEND), device := Watched(), on_device=True)

    def run(past):
        before, new, old = device.copied, tokens(1), np.array(past)
        present, top = session.run(None, {"past": past, "new": new})
        np.testing.assert_array_equal(present, np.concatenate([old, -new], 2))
        np.testing.assert_array_equal(top, present.max(2, keepdims=True))
        return present, device.copied - before

    return run


def test_a_cache_is_copied_only_when_it_outgrows_its_room(step):
    cache, copies = tokens(250), {}
    for length in range(250, 260):
        cache, copies[length] = step(cache)
    assert {length: size for length, size in copies.items() if size} == {250: 250 * 96, 256: 256 * 96}


def test_a_cache_may_start_empty(step):
    cache, copied = tokens(0), 0
    for _ in range(4):
        cache, more = step(cache)
        copied += more
    assert copied == 0


def test_every_result_keeps_its_value_if_one_is_fed_back_twice(step):
    start, _ = step(tokens(5))
    first, _ = step(start)
    kept = first.copy()
    _, copied = step(start)
    assert copied > 0
    np.testing.assert_array_equal(first, kept)
    assert step(first)[1] == 0


def test_a_cache_may_be_cut_short(step):
    cache, _ = step(tokens(9))
    kept = cache.copy()
    for part in cache[:, :, :4], cache[:, :, 2:], cache[:, :, :0]:
        step(part)
    np.testing.assert_array_equal(cache, kept)


def test_an_input_that_no_pitch_describes_is_refused(step):
    cache, _ = step(tokens(9))
    with pytest.raises(graphcert.GraphcertError, match="not contiguous"):
        step(cache[:, ::-1])


def test_the_room_is_at_most_half_as_much_again():
    assert all(length <= room_for(length) <= 1.5 * length for length in range(256, 9000))


@pytest.mark.parametrize(("padding", "grows"), [(0, True), (2, False)])
def test_a_cache_with_a_length_for_each_row_grows_unless_a_row_is_short(padding, grows):
    model = onnx.parser.parse_model(GROUPED)
    ours, reference = graphcert.Session(model, device := Watched(), on_device=True), graphcert.Session(model)
    caches = [rng.standard_normal((2, 1, 5, 8), np.float32) for _ in "kv"]
    for length in range(5, 9):
        feeds = {name: rng.standard_normal((2, 1, width), np.float32) for name, width in zip("qkv", (16, 8, 8))}
        feeds |= {"last": np.int32([length, length - padding]), "mask": np.ones((2, length + 1), np.int64)}
        kept, device.copied = [x.copy() for x in caches], 0
        results = ours.run(None, feeds | dict(zip(("pk", "pv"), caches)))
        for got, wanted in zip(results, reference.run(None, feeds | dict(zip(("pk", "pv"), kept)))):
            np.testing.assert_allclose(got, wanted, atol=1e-5)
        np.testing.assert_array_equal(caches, kept)
        is_in_place, caches = np.shares_memory(results[1], caches[0]), results[1:]
    assert is_in_place == grows


def test_a_weight_that_is_an_output_cannot_be_changed_through_it():
    text = f"(float[80] x) => (float[80] w, float[80] y) <float[80] w = {{{', '.join('1' * 80)}}}> {{ y = Add(x, w) }}"
    session, feeds = graphcert.Session(proto(text), "sim", on_device=True), {"x": np.zeros(80, np.float32)}
    session.run(None, feeds)[0][:] = 7
    assert [set(x.tolist()) for x in session.run(None, feeds)] == [{1}, {1}]


def test_a_preallocated_cache_takes_each_token():
    model = onnx.parser.parse_model(GROUPED.replace("float[2,1,T,8]", "float[2,1,?,8]"))
    ours, reference = graphcert.Session(model, "sim", on_device=True), graphcert.Session(model)
    for length in range(4, 8):
        feeds = {name: rng.standard_normal((2, 1, width), np.float32) for name, width in zip("qkv", (16, 8, 8))}
        feeds |= {name: rng.standard_normal((2, 1, 16, 8), np.float32) for name in ("pk", "pv")}
        feeds |= {"last": np.int32([length] * 2), "mask": np.ones((2, length + 1), np.int64)}
        for got, wanted in zip(ours.run(None, feeds), reference.run(None, feeds)):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_concat_along_a_fixed_axis_is_no_cache():
    text = "(float[B,3,H] a, float[B,1,H] b) => (float[B,4,H] y) { n = Neg(b) y = Concat<axis=1>(a, n) }"
    feeds = {"a": np.ones((2, 3, 40), np.float32), "b": np.ones((2, 1, 40), np.float32)}
    (y,) = graphcert.Session(proto(text), "sim", on_device=True).run(None, feeds)
    assert y.flags.c_contiguous and y[:, :, 0].tolist() == [[1, 1, 1, -1]] * 2


def test_no_result_shares_memory_with_a_weight_an_input_or_another_result():
    text = f"""(float[80] x, bool c) => (float[1,80] v, float[1,80] y, float[80] a, float[1,80] b)
        <float[80] w = {{{", ".join("1" * 80)}}}> {{
        u = If(c) <then_branch = t () => (o) {{ o = Identity(w) }}, else_branch = e () => (p) {{ p = Neg(x) }}>
        v = Flatten<axis=0>(u) y = Flatten<axis=0>(x) a = Add(x, w) b = Flatten<axis=0>(a) }}"""
    session = graphcert.Session(proto(text), "sim", on_device=True)
    x = session.run(None, {"x": np.zeros(80, np.float32), "c": np.array(True)})[2]
    for _ in range(2):
        for result, expected in zip(session.run(None, {"x": x, "c": np.array(True)}), (1, 1, 2, 2)):
            assert set(result.flat) == {expected}
            result[:] = 7
