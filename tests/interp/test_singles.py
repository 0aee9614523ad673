"""Float32 lanes give the bits of float64 lanes that round after each step."""

import numpy as np
import pytest
from graphs import graph, run

from graphcert.interp import assembler
from graphcert.interp.compiled.codes import Instruction

BODIES = {
    "arithmetic": "a = Add(x, w) b = Mul(a, x) c = Div(b, w) d = Sub(c, x) e = Abs(d) f = Neg(e) y = Mul(f, half)",
    "functions": "a = Exp(x) b = Tanh(w) c = Erf(x) d = Sqrt(w) y = Sum(a, b, c, d)",
    "orders": "a = Max(x, w) b = Min(x, half) c = Less(a, b) d = Where(c, a, b) e = Equal(x, w) y = Where(e, half, d)",
    "given flags": "y = Where(flags, x, w)",
    "softmax": "a = Mul(x, w) y = Softmax(a)",
    "sums over rows": "t = Transpose(x) y = ReduceSum(t, last)",
    "greatest": "y = ReduceMax(x, last)",
    "picked rows": "a = Gather(x, ids) y = Add(a, w)",
}


def awkward(seed, *shape):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape) * rng.choice([1, 1, 1, 30, 1e-40, 1e-20, 1e20], shape)
    x.flat[:: x.size // 2 + 1][:1] = np.nan
    x.flat[3:9] = np.inf, -np.inf, 0.0, -0.0, 0.5, 1e-45
    return x.astype(np.float32)


@pytest.mark.parametrize("length", [9, 512, 1300])
@pytest.mark.parametrize("name", BODIES)
def test_the_bits_are_the_same(name, length, monkeypatch):
    ports = "(float[R,L] x, float[L] w, bool[R,1] flags, int64[3] ids) => (float[?,?] y)"
    subject = graph(f"{ports} <float half = {{0.5}}, int64[1] last = {{-1}}> {{ {BODIES[name]} }}")
    x, w = awkward(0, 11, length), np.nan_to_num(awkward(1, length)[::-1])
    feeds = {"x": x, "w": w, "flags": np.arange(11)[:, None] % 3 == 0, "ids": np.array([10, 0, -2])}
    kinds, emit = set(), assembler.Assembler._emit
    monkeypatch.setattr(assembler.Assembler, "_emit", lambda *args: kinds.add(args[1]) or emit(*args))
    results = []
    for least in 0, np.inf:
        kinds.clear()
        monkeypatch.setattr(assembler, "_LEAST_SINGLES", least)
        (y,) = run(subject, feeds)
        assert (Instruction.SINGLES in kinds) == (least == 0)
        results.append(np.where(np.isnan(y), np.nan, y).tobytes())
    assert results[0] == results[1]
