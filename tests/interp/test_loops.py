"""Recurrences as loops on the tape, and huge operands by blocks. Neither may change a bit."""

import numpy as np
import pytest
from conversions import normal
from graphs import graph, run

from graphcert.interp import blocks
from graphcert.interp.assembler import Assembler
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, hold
from graphcert.ops import repetition

LSTM = """(T[S,B,3] x, T[2,20,3] w, T[2,20,5] r, T[2,40] b, int32[B] n) => (T[?,?,?,?] y, T[?,?,?] h, T[?,?,?] c)
    { y, h, c = LSTM<hidden_size=5, direction="bidirectional">(x, w, r, b, n) }"""
GRU = """(T[S,B,3] x, T[2,20,3] w, T[2,20,5] r, T[2,40] b, int32[B] n) => (T[?,?,?,?] y) <int64[1] a = {0},
    int64[1] z = {15}, int64[1] one = {1}> { v = Slice(w, a, z, one) q = Slice(r, a, z, one)
    y = GRU<hidden_size=5, direction="bidirectional">(x, v, q) }"""


def recurrent_feeds(steps, dtype):
    shapes = {"x": (steps, 2, 3), "w": (2, 20, 3), "r": (2, 20, 5), "b": (2, 40)}
    return {name: normal(*shape).astype(dtype) for name, shape in shapes.items()} | {"n": np.int32([steps, 4])}


def spent(subject, feeds, threads=1):
    budget = Run()
    outputs = Interpreter(Mode.STRICT, threads).run(subject, {name: hold(x) for name, x in feeds.items()}, budget)
    return budget, [x.array for x in outputs]


@pytest.mark.parametrize("mode", [Mode.STRICT, Mode.EXACT])
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize("text", [LSTM, GRU])
def test_a_loop_gives_the_bits_of_its_unrolled_steps(text, name, dtype, mode, monkeypatch):
    text, feeds = text.replace("T[", f"{name}["), recurrent_feeds(9, dtype)
    looped = run(graph(text), feeds, mode)
    monkeypatch.setattr(repetition, "_LEAST_LOOPED", 100)
    for got, want in zip(looped, run(graph(text), feeds, mode), strict=True):
        assert np.array_equal(got, want) and np.abs(want).max() > 0.1


def test_a_longer_recurrence_is_more_work_but_no_more_code():
    subject = graph(LSTM.replace("T[", "float["))
    short, long = (spent(subject, recurrent_feeds(steps, np.float32))[0] for steps in (20, 200_000))
    assert short.lowered == long.lowered and long.work > 5000 * short.work


def test_threads_share_the_trips_of_a_wide_recurrence():
    subject = graph("(float[S,B,4] x, float[1,300,4] w, float[1,300,300] r) => (float[?,?,?,?] y) { y = RNN(x, w, r) }")
    feeds = {"x": normal(40, 64, 4), "w": normal(1, 300, 4), "r": normal(1, 300, 300) / 30}
    assert np.array_equal(spent(subject, feeds)[1], spent(subject, feeds, threads=3)[1])


ATTENTIONS = {
    "spelled": "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) m = Mul(s, half) p = Softmax(m) y = MatMul(p, k)",
    "masked": """t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) m = Add(s, bias) e = Exp(m) z = ReduceSum(e, last)
        p = Div(e, z) y = MatMul(p, k)""",
    "fused": "y = Attention(q, k, k)",
    "causal": "y = Attention<is_causal=1>(q, k, k)",
    "grouped": "g = ReduceMax(k, heads) y = Attention<is_causal=1>(q, g, g)",
    "fused and masked": "y = Attention(q, k, k, bias)",
}
ATTENTION = """(float[B,H,S,4] q, float[B,H,S,4] k, float[S,S] bias) => (float[B,H,S,4] y{})
    <float half = {{0.5}}, int64[1] last = {{-1}}, int64[1] heads = {{1}}> {{ {} }}"""


@pytest.mark.parametrize("length", [96, 107])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_by_blocks_stores_no_scores_and_gives_the_same_bits(name, length, monkeypatch):
    text = ATTENTION.format("", ATTENTIONS[name])
    feeds = {"q": normal(2, 3, length, 4), "k": normal(2, 3, length, 4, seed=2), "bias": normal(length, length)}
    (whole,) = spent(graph(text, 23), feeds)[1]
    monkeypatch.setattr(blocks, "HUGE", 1000)
    monkeypatch.setattr(blocks, "_BLOCK", 1000)
    sizes, allocate = [], Assembler.allocate
    monkeypatch.setattr(Assembler, "allocate", lambda *args: sizes.append(np.prod(args[2])) or allocate(*args))
    assert np.array_equal(spent(graph(text, 23), feeds)[1][0], whole)
    assert max(sizes) < 2 * length * length


def test_scores_that_are_an_output_too_are_still_made(monkeypatch):
    monkeypatch.setattr(blocks, "HUGE", 1000)
    monkeypatch.setattr(blocks, "_BLOCK", 1000)
    feeds = {"q": normal(1, 2, 96, 4), "k": normal(1, 2, 96, 4, seed=2), "bias": normal(96, 96)}
    y, p = spent(graph(ATTENTION.format(", float[B,H,S,S] p", ATTENTIONS["spelled"]), 23), feeds)[1]
    np.testing.assert_allclose(y, p @ feeds["k"], atol=1e-5)
