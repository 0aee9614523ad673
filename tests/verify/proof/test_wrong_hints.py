"""A run only suggests pairs of values. Here it says that all are equal, which must make no false proof."""

from types import SimpleNamespace

import pytest
from graphs import graph

from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.types import TensorType
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof import chain
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.meaning.lockstep import prove_meaning
from graphcert.verify.proof.propagation import carried
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals


def proved(prove, head, bodies, domain):
    sides = [graph(f"{head} {{ {body} }}", 20) for body in bodies]
    runs = [SimpleNamespace(digests=dict.fromkeys(side.defined, b""), unstored=()) for side in sides]
    return prove(*sides, Prover(Analyzer(), Proposals()), lambda: runs, domain, Links()).level


INTEGERS = "(int64[4] a, int64[4] b) => (int64[4] y)"


def test_a_node_whose_pair_failed_must_still_be_shown_to_run():
    assert proved(chain.prove_chain, INTEGERS, ["y = Abs(a)", "y = Abs(a) u = Add(a, b)"], {}) is Level.IDENTICAL
    assert proved(chain.prove_chain, INTEGERS, ["y = Abs(a)", "y = Abs(a) u = Div(a, b)"], {}) is Level.NOTHING


@pytest.mark.parametrize("verdict", [False, None])
def test_a_chain_stands_only_if_its_dims_pass_the_audit(verdict, monkeypatch):
    monkeypatch.setattr(chain, "audit", lambda claims: verdict)
    assert proved(chain.prove_chain, INTEGERS, ["y = Abs(a)"] * 2, {}) is Level.NOTHING


@pytest.mark.parametrize(("function", "is_proved"), [("Tanh", True), ("Sqrt", False)])
def test_a_last_bit_may_decide_a_test_for_nan(function, is_proved):
    head = "(float[4,4] a, float[4,4] b) => (bool[4,4] y) <float k = {3}>"
    products = "s = Mul(a, k) t = MatMul(s, b)", "s = MatMul(a, b) t = Mul(s, k)"
    bodies = [f"{product} r = {function}(t) y = IsNaN(r)" for product in products]
    assert (proved(prove_meaning, head, bodies, Domain()) >= Level.MEANING) == is_proved


def test_the_sign_of_a_known_zero_shows_in_a_quotient():
    (node,) = graph("(float a, float b) => (float y) { y = Div(a, b) }").nodes
    types = {"a": TensorType(FLOAT32, ()), "b": TensorType(FLOAT32, (), (0.0,))}
    assert carried(node, types, {"b": Level.UNSIGNED}) is Level.NOTHING


@pytest.mark.parametrize(("op", "level"), [("Neg", Level.UNSIGNED), ("Abs", Level.IDENTICAL)])
def test_the_sign_of_a_zero_is_passed_on_until_it_is_hidden(op, level):
    (node,) = graph(f"(float a) => (float y) {{ y = {op}(a) }}").nodes
    assert carried(node, {"a": TensorType(FLOAT32, ())}, {"a": Level.UNSIGNED}) is level
