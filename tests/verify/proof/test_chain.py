"""Proofs between two whole models, by a chain of windows."""

from pathlib import Path

import pytest
from graphs import graph, proto

import graphcert
from graphcert.fuzz.case import Case
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.graph.domain import input_symbols, with_sizes
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.chain import prove_chain
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals

MODELS = Path(__file__).parents[2] / "corpus" / "models"
HEAD = """(float[N,4] x) => (float[N,4] y) <float k = {3}, float r = {0.33333334}, float z = {0}, float far = {1e30},
    int64[1] one = {1}, int64[1] end = {1000000}, int64[1] zero = {0}>"""


def level(before, after):
    old, new = (graph(f"{HEAD} {{ {body} }}") for body in (before, after))
    old = with_sizes(old, {s.name: (1, s.high) for s in input_symbols(old)})
    return prove_chain(
        old, new, Prover(Analyzer(), Proposals()), lambda: Probe(Bench(), old, Case(b"")).both(new), {}, Links()
    ).level


def layers(*bodies):
    names = ["x", *(f"v{i}" for i in range(1, len(bodies))), "y"]
    return " ".join(body.format(x=x, y=y) for body, x, y in zip(bodies, names, names[1:]))


SOFTMAX = "{y} = Softmax({x})"
SPELLED = """{y}m = ReduceMax({x}, one) {y}d = Sub({x}, {y}m) {y}e = Exp({y}d)
    {y}s = ReduceSum({y}e, one) {y} = Div({y}e, {y}s)"""
DIVIDED, MULTIPLIED, PLUS_ZERO, COPIED = (
    "{y} = Div({x}, k)",
    "{y} = Mul({x}, r)",
    "{y} = Add({x}, z)",
    "{y} = Identity({x})",
)


def test_a_deep_model_is_proved_window_by_window():
    assert level(layers(*[SPELLED] * 40), layers(*[SOFTMAX] * 40)) is Level.IDENTICAL


def test_one_wrong_window_spoils_the_chain():
    wrong = "{y} = Softmax<axis=0>({x})"
    assert level(layers(*[SPELLED] * 9), layers(*[SOFTMAX] * 4, wrong, *[SOFTMAX] * 4)) < Level.MEANING


def test_values_that_only_a_run_found_equal_are_not_merged():
    assert level(layers("{y} = Slice({x}, zero, end)", SOFTMAX), layers(COPIED, SOFTMAX)) is Level.NOTHING


def test_an_unused_node_must_run_too():
    assert level("y = Abs(x)", "y = Abs(x) unused = Gather(x, one)") is Level.NOTHING
    assert level("y = Abs(x)", "y = Abs(x) unused = Gather(x, zero)") is Level.IDENTICAL


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("{y} = Tanh({x})", Level.RESCALED),
        ("{y} = Floor({x})", Level.NOTHING),
        ("{y} = Sqrt({x})", Level.MEANING),
        ("{y} = Mul({x}, far)", Level.MEANING),
    ],
)
def test_a_rounding_must_stay_a_rounding(then, expected):
    assert level(layers(DIVIDED, then), layers(MULTIPLIED, then)) is expected


@pytest.mark.parametrize(
    ("then", "expected"),
    [("{y} = Reciprocal({x})", Level.MEANING), (SOFTMAX, Level.IDENTICAL), ("{y} = Tanh({x})", Level.UNSIGNED)],
)
def test_the_sign_of_a_zero_must_not_reach_a_divisor(then, expected):
    assert (
        level(layers("{y} = Neg({x})", PLUS_ZERO, then), layers("{y} = Neg({x})", "{y} = Max({x}, {x})", then))
        is expected
    )


def test_only_the_same_operations_are_proved_with_nonfinite():
    before, after = (proto(f"{HEAD} {{ {layers(body)} }}") for body in (DIVIDED, MULTIPLIED))
    assert graphcert.verify_rewrite(before, after).evidence == "proved"
    found = graphcert.verify_rewrite(before, after, nonfinite=True)
    assert (found.evidence, found.proved) == ("tested", ("interface",))


@pytest.mark.parametrize("name", ["dlrm_ts", "gpt2_kv_dy"])
def test_an_optimized_model_is_proved_against_its_original(name):
    source = MODELS / f"{name}.onnx"
    found = graphcert.verify_rewrite(source, graphcert.optimize(source).model)
    assert (found.verdict, found.evidence) == ("equivalent", "proved")
    assert found.proved == ("interface", "meaning", "safety")
