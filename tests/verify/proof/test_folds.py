"""A fold is proved only if an evaluator other than the interpreter confirms it."""

import operator
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from fold_sweep import outcome, outcomes
from graphs import graph, ops, proto
from op_cases import FAMILIES
from op_uses import _SeededCase, _uses_in

import graphcert
from graphcert.graph.dtypes import BFLOAT16
from graphcert.graph.ir import Weight
from graphcert.graph.read import read_model
from graphcert.interp import arithmetic, lowering
from graphcert.interp.compiled.codes import Step
from graphcert.ops import elements
from graphcert.verify.proof import folds

RNG = np.random.default_rng(0)
CONSTANTS = {
    "a": RNG.uniform(0.5, 2, (12, 12)).astype(np.float32),
    "b": RNG.uniform(0.5, 2, (12, 12)).astype(np.float32),
    "rows": RNG.permutation(12),
    "whole": np.array([3, 5]),
}


def folding(node, output="float[12,12]"):
    model = proto(f"({output} x) => ({output} y) {{ c = {node} y = Sub(x, c) }}")
    used = model.graph.node[0].input
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in CONSTANTS.items() if n in used)
    return model


def float_step(name, step):
    return lambda patch: patch.setitem(arithmetic._FLOAT_STEPS, name, step)


def wrapped(owner, name, change):
    right = getattr(owner, name)
    return lambda patch: patch.setattr(owner, name, lambda self, *args, **more: right(self, *change(*args), **more))


FAULTS = {
    "sin": (folding("Sin(a)"), float_step("sin", Step.F_COS)),
    "exp": (folding("Exp(a)"), float_step("exp", Step.F_EXPM1)),
    "add": (folding("Add(a, b)"), float_step("add", Step.F_SUB)),
    "inside an op": (folding("Softmax(a)"), float_step("exp", Step.F_COSH)),
    "matmul": (folding("MatMul(a, b)"), wrapped(lowering.Lowering, "_matmul", lambda x, a, b: (x, b, a))),
    "reduction": (
        folding("ReduceSum(a)"),
        wrapped(lowering.Lowering, "_reduce", lambda x, combiner, axes: (x, "max", axes)),
    ),
    "cast": (
        folding("Cast<to=10>(a)", "float16[12,12]"),
        wrapped(arithmetic.Arithmetic, "_cast", lambda term, source, dtype: (term, source, BFLOAT16)),
    ),
    "gather": (
        folding("Gather(a, rows)"),
        wrapped(lowering.Lowering, "_gather", lambda x, axis: (x, 1 - axis)),
    ),
    "followed integers": (
        folding("Add(whole, whole)", "int64[2]"),
        lambda patch: patch.setitem(elements._INTEGER, "add", operator.mul),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fold_by_a_faulty_interpreter_is_not_made(fault, monkeypatch):
    model, damage = FAULTS[fault]
    right = graphcert.optimize(model)
    assert ops(right.model) == ["Sub"]
    assert {rewrites.evidence for rewrites in right.certificate.rewrites} == {"proved"}
    damage(monkeypatch)
    wrong = graphcert.optimize(model)
    assert ops(wrong.model) == ops(model)
    assert "a second evaluator refutes" in wrong.certificate.declined[0].how


def test_verify_is_inconclusive_where_a_faulty_interpreter_agrees_with_a_wrong_fold(monkeypatch):
    model, damage = FAULTS["sin"]
    wrong = graphcert.optimize(folding("Cos(a)")).model
    damage(monkeypatch)
    report = graphcert.verify_rewrite(model, wrong)
    assert report.verdict == "inconclusive"
    assert "a second evaluator refutes" in report.message


def test_a_loop_of_constants_is_folded_and_only_tested():
    text = """() => (float y) <int64 trips = {3}, float two = {2}> { y = Loop(trips, "", two) <body = step
        (int64 i, bool go, float v) => (bool on, float w) { on = Identity(go) w = Mul(v, v) }> }"""
    result = graphcert.optimize(proto(text))
    assert ops(result.model) == []
    assert {rewrites.evidence for rewrites in result.certificate.rewrites if rewrites.rule == "fold_constants"} == {
        "tested"
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_no_right_fold_is_refuted(family):
    rng = random.Random(family)
    cases = (_SeededCase(family, rng) for _ in range(3))
    uses = [use for case in cases for use in _uses_in(read_model(case.model()).graph, case.feeds)]
    assert [str(one) for use in uses for what, one in outcomes(use, rng) if what == "refuted"] == []


def node_of(text, count):
    return graph(f"({', '.join(f'float {name}' for name in 'abc'[:count])}) => (float y) {{ y = {text} }}", 22).nodes[0]


def ulps_away(count):
    """Moves the last element away from 0, or for a negative count towards it."""

    def change(x):
        moved = x.copy()
        bits = moved.reshape(-1).view(f"i{x.itemsize}")
        bits[-1] += count
        return moved

    return change


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, BFLOAT16], ids=lambda t: np.dtype(t).name)
@pytest.mark.parametrize(
    ("text", "most"),
    [
        ("Transpose(a)", 0),
        ("Div(a, b)", 0),
        ("Sqrt(a)", 0),
        ("Cast<to=10>(a)", 0),
        ("Cast<to=7>(a)", 0),
        ("ReduceMax(a)", 0),
        ("Sin(a)", 9),
        ("Pow(a, b)", 9),
        ("Sigmoid(a)", 9),
        ("MatMul(a, b)", 27),
        ("ReduceProd(a)", 290),
        ("ReduceSum(a)", 290),
    ],
)
def test_a_proposal_may_be_off_only_by_what_rounding_explains(text, most, dtype):
    arrays = [CONSTANTS[name].astype(dtype) for name in "ab"[: text.count(",") + 1]]
    if text.startswith("ReduceProd"):
        arrays = [(arrays[0] ** 0.05).astype(dtype)]
    node, is_narrow = node_of(text, len(arrays)), arrays[0].itemsize == 2
    most = min(most, 1) if is_narrow else most
    assert outcome(node, arrays) == "confirmed"
    assert {outcome(node, arrays, ulps_away(way * (most + 1))) for way in (1, -1)} == {"refuted"}


@pytest.mark.parametrize(
    "change",
    [np.abs, np.nan_to_num, lambda x: x * np.nan, lambda x: x.astype(np.float64), lambda x: x[None], lambda x: (x,)],
    ids=["the sign of a zero", "no NaN", "all NaN", "type", "shape", "a sequence"],
)
def test_a_proposal_of_nearly_the_same_elements_is_refuted(change):
    assert outcome(node_of("Transpose(a)", 1), [np.float32([-0.0, 1, np.nan])], change) == "refuted"


@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("ReduceSum(a)", [[1e8, 1, -1e8]]),
        ("ReduceSum(a)", [[3e38, -3e38, 3e38]]),
        ("ReduceProd(a)", [[1e30, 1e-30, 1e30]]),
        ("MatMul(a, b)", [[[3e38, -3e38, 3e38]], [[1], [1], [1]]]),
        ("Exp(a)", [[88.72284]]),
        ("LayerNormalization<epsilon=0.0>(a, b)", [[0.1, 0.1, 0.1], [1, 1, 1]]),
    ],
)
def test_a_result_that_depends_on_the_last_bits_is_not_confirmed(text, arrays):
    assert outcome(node_of(text, len(arrays)), list(map(np.float32, arrays))) == "open"


def test_a_cast_to_bfloat16_rounds_once():
    just_past_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    assert outcome(node_of("Cast<to=16>(a)", 1), [just_past_a_tie]) == "confirmed"
    assert outcome(node_of("Cast<to=16>(a)", 1), [just_past_a_tie], np.ones_like) == "refuted"


def test_a_negative_power_of_an_integer_is_not_confirmed():
    assert outcome(node_of("Pow(a, b)", 2), [np.array([1]), np.array([-1])]) == "open"


def test_a_large_weight_that_is_only_moved_is_not_copied():
    weight = Weight(RNG.integers(0, 1 << 10, (1 << 10, 1 << 10)).astype(np.float16))
    proposed = np.ascontiguousarray(weight.array.T)
    tracemalloc.start()
    folds.confirm(node_of("Transpose(a)", 1), [weight], [proposed])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.array.nbytes
