"""A plan with symbols gives what a tape for the very sizes gives: the same bits, known elements and failures."""

import os
import random
from pathlib import Path

import numpy as np
import op_sweep
import op_uses
import pytest
from graphs import graph
from hypothesis import given, settings

from graphcert.fuzz import models
from graphcert.graph import dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError, LimitError, RunError
from graphcert.graph.ir import Weight
from graphcert.graph.read import read_model
from graphcert.interp import interpreter, plans, symbolic
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, from_arrays, hold, hold_weight, tensors
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator, walk
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs

MODELS = Path(__file__).parents[1] / "corpus" / "models"
DRAWS = int(os.environ.get("PLAN_DRAWS", 40))


def bits(x):
    """Those of a NaN are free, and so is the type that floats are held in."""
    if not dtypes.is_float(x.dtype):
        return x.array.tolist()
    wide = x.array.astype(np.float64)
    return np.where(np.isnan(wide), np.nan, wide).tobytes()


def outcome(call, *args):
    try:
        return [(x.dtype, x.shape, repr(x.known), bits(x)) for y in call(*args) for x in tensors(y)]
    except GraphcertError as error:
        return type(error)


@pytest.fixture
def planned(monkeypatch):
    """How each tape came about, in order."""
    made, lower, plan = [], interpreter.lower, symbolic.plan

    def planning(*args, **settings):
        found = plan(*args, **settings)
        made.append("symbols" if found else "refused")
        return found

    monkeypatch.setattr(interpreter, "lower", lambda *args, **kept: made.append("numbers") or lower(*args, **kept))
    monkeypatch.setattr(symbolic, "plan", planning)
    return made


@pytest.fixture(scope="module")
def eager():
    """A plan is made at every chance."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "_STAKE", 0)
        yield


def trials(subject, rng, count, sizes):
    inputs = Inputs(subject, Analyzer(), Domain(), 0)
    for _ in range(count):
        wish = {s.name: rng.choice(sizes) for s in inputs.sizes.symbols}
        if (at := wish if inputs.sizes.allows(wish) else None) is not None and inputs.largest(at) < 1 << 18:
            yield inputs.trial(at, distributions.NORMAL)


@pytest.mark.usefixtures("eager")
@given(models())
@settings(max_examples=DRAWS)
def test_random_graphs_whole_and_node_by_node(model):
    subject, rng = read_model(model).graph, random.Random(model.ByteSize())
    mode = rng.choice([Mode.STRICT, Mode.EXACT])
    kept = Interpreter(mode, 2)

    def by_nodes(machine, trial):
        run = trial.run()
        return walk(subject, Evaluator().start(subject, trial), lambda node, xs: machine.step(node, xs, run))

    for trial in trials(subject, rng, 8, (0, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 33, 70)):
        whole = [outcome(machine.run, subject, trial.held, trial.run()) for machine in (kept, Interpreter(mode))]
        assert whole[0] == whole[1]
        assert outcome(by_nodes, kept, trial) == outcome(by_nodes, Interpreter(mode), trial)


@pytest.mark.usefixtures("eager")
def test_each_op_at_other_sizes():
    """Small integers are given as constants, as the operands that decide shapes are."""

    def operand(x):
        is_small = isinstance(x, np.ndarray) and x.dtype.kind == "i" and x.size <= 8
        return hold_weight(Weight(x)) if is_small else from_arrays(x)

    rng = random.Random(DRAWS)
    for kind in rng.choices(op_sweep.KINDS, k=5 * DRAWS):
        first, mode = op_uses.drawn(kind, rng), rng.choice([Mode.STRICT, Mode.EXACT])
        kept = Interpreter(mode)
        for use in [first, *(op_uses.other_sizes(first, rng) for _ in range(6))] if first.operands else ():
            operands = [operand(x) for x in use.operands if x is not None]
            old, new = (
                outcome(machine.step, use.node, operands, Run(max_elements=1 << 20))
                for machine in (Interpreter(mode), kept)
            )
            assert new == old, f"{first}\n{use}"


@pytest.mark.parametrize("name", ["bert_ts", "gpt2_kv_dy", "gpt2_kv_ts", "gru_lm_ts"])
def test_an_export_is_planned_once_for_all_lengths(name, planned):
    subject = read_model(MODELS / f"{name}.onnx").graph
    inputs = Inputs(subject, Analyzer(), Domain(), 0)
    names = [s.name for s in inputs.sizes.symbols]
    steps = [inputs.sizes.solve({s: n + 2 * i for i, s in enumerate(names)}) for n in (3, 5, 6, 9, 11)]
    feeds = [inputs.trial(sizes, distributions.NORMAL).held for sizes in steps]
    expected = [outcome(Interpreter(Mode.STRICT).run, subject, feed, Run()) for feed in feeds]
    kept = Interpreter(Mode.STRICT)
    planned.clear()
    assert [outcome(kept.run, subject, feed, Run()) for feed in feeds] == expected
    assert all(isinstance(results, list) for results in expected)
    assert planned == ["numbers", "symbols"]


def calling(text, mode=Mode.STRICT):
    subject, machine = graph(text), Interpreter(mode)
    return lambda **feeds: machine.run(subject, {name: hold(x) for name, x in feeds.items()}, Run())[0]


def ones(*shape):
    return np.ones(shape, np.float32)


def test_sizes_that_do_not_fit_fail_with_their_numbers(planned):
    call = calling("(float[A] a, float[B] b) => (float[?] y) { c = Concat<axis=0>(a, a) y = Add(c, b) }")
    assert [call(a=ones(n), b=ones(2 * n)).shape for n in (2, 3, 4)] == [(4,), (6,), (8,)]
    assert planned == ["numbers", "symbols"]
    with pytest.raises(RunError, match=r"\[\[8\], \[9\]\] do not broadcast"):
        call(a=ones(4), b=ones(9))


def test_a_dim_that_comes_to_1_broadcasts():
    call = calling("""(float[A] a, float[B] b) => (float[?] y) <int64[1] one = {1}, int64[1] end = {99}> {
        c = Slice(a, one, end) y = Add(c, b) }""")
    for n, m in (4, 3), (5, 4), (2, 6), (6, 5):
        a, b = np.arange(n, dtype=np.float32), np.arange(m, dtype=np.float32)
        assert call(a=a, b=b).array.tolist() == (a[1:] + b).tolist()


def test_a_resize_to_the_size_that_it_has_spreads_no_infinity():
    call = calling("""(float[N] x) => (float[4] y) <int64[1] sizes = {4}> {
        r = Resize<mode="linear">(x, "", "", sizes) y = Neg(r) }""")
    for n in 2, 3, 5:
        call(x=ones(n))
    assert call(x=np.array([1, np.inf, 2, 3], np.float32)).array.tolist() == [-1, -np.inf, -2, -3]


HISTORIES = {
    "a product of sizes that wraps": (
        """(float[N] x) => (int64 y) <int64 k = {16777216}, int64 m = {1000003}> {
        n = Size(x) s = Mul(n, n) t = Mul(s, k) y = Mod(t, m) }""",
        (2, 3, 1_000_000),
    ),
    "an index that only a shape needs": (
        """(float[N] x) => (int64[1] y) <int64 zero = {0}, int64 one = {1}, float[4] b = {1, 2, 3, 4}> {
        n = Size(x) i = Range(zero, n, one) g = Gather(b, i) y = Shape(g) }""",
        (2, 3, 6),
    ),
    "a size as an exponent": (
        """(float[N] x) => (double[?] y) <double a = {0.1}, double b = {900}, double c = {0.013}> {
        r = Range(a, b, c) n = Shape(x) y = Pow(r, n) }""",
        (4, 5, 2),
    ),
    "the sign of a known zero": (
        """(float[N] x) => (int64 y) <int64 three = {3}, float zero = {0}, float one = {1}, float low = {-1}> {
        n = Size(x) d = Sub(n, three) f = Cast<to=1>(d) u = Mul(f, zero) i = NonZero(x)
        r = Div(one, u) m = Min(r, one) c = Max(m, low) y = Cast<to=7>(c) }""",
        (4, 2),
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_earlier_runs_change_nothing(name):
    text, lengths = HISTORIES[name]
    subject, kept = graph(text), Interpreter(Mode.STRICT)
    for length in lengths:
        feeds = {"x": hold(ones(length))}
        assert outcome(kept.run, subject, feeds, Run()) == outcome(Interpreter(Mode.STRICT).run, subject, feeds, Run())


def test_a_bound_plan_keeps_the_limits():
    call = calling("(float[A,1] a) => (float[1,1] y) { t = Transpose(a) p = Mul(a, t) y = ReduceSum(p) }")
    assert [call(a=ones(n, 1)).array.item() for n in (2, 3, 4)] == [4, 9, 16]
    with pytest.raises(LimitError, match="Mul"):
        call(a=ones(40_000, 1))


def test_a_float_that_follows_from_a_size_is_rounded_in_exact_mode_too():
    text = """(float[N] x) => (float[N] y) <float tenth = {0.7}> { n = Size(x) f = Cast<to=1>(n) m = Mul(f, tenth)
        i = Cast<to=7>(m) g = Cast<to=1>(i) y = Mul(x, g) }"""
    call = calling(text, Mode.EXACT)
    assert [call(x=ones(n)).array[0] for n in (3, 4, 10)] == [2, 2, 7]


def test_a_sum_has_the_same_bits_whatever_the_rows_around_it():
    call = calling("(double[N,L] x) => (double[N,1] y) <int64[1] last = {1}> { y = ReduceSum(x, last) }")
    for length in 100, 700:
        x = np.random.default_rng(0).standard_normal((9, length))
        assert call(x=x).array.tolist() == [call(x=row[None]).array[0].tolist() for row in x]
