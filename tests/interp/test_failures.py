"""Bad data fails the run with a message, before any memory is touched that is not the tape's."""

import numpy as np
import pytest
from graphs import graph, run
from stepping import run_by_steps

from graphcert.graph.errors import LimitError, RunError

pytestmark = pytest.mark.parametrize("execute", [run, run_by_steps])


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("body", ["Gather(x, i)", "GatherElements(x, i)", "ScatterElements(x, i, i)"])
def test_an_index_out_of_range(execute, index, body):
    subject = graph(f"(int64[N] x, int64[M] i) => (int64[?] y) {{ y = {body} }}")
    with pytest.raises(RunError, match=f"'y': index {index} is out of range for a dim of 3"):
        execute(subject, {"x": np.arange(3), "i": np.array([0] * 600 + [index])})


def test_nothing_can_be_gathered_from_an_empty_axis(execute):
    subject = graph("(float[N] x, int64[M] i) => (float[M] y) { y = Gather(x, i) }")
    assert execute(subject, {"x": np.zeros(0, "f"), "i": np.arange(0)})[0].shape == (0,)
    with pytest.raises(RunError, match="index 0 is out of range for a dim of 0"):
        execute(subject, {"x": np.zeros(0, "f"), "i": np.arange(1)})


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("name", ["int8", "int64", "uint64"])
def test_an_integer_divided_by_zero(execute, op, name):
    subject = graph(f"({name}[N] x) => ({name}[N] z) {{ a = Add(x, x) y = {op}(a, x) z = Add(y, y) }}")
    with pytest.raises(RunError, match=f"{op} 'y': an integer is divided by 0"):
        execute(subject, {"x": np.array([1] * 600 + [0], name)})


def test_the_least_integer_divided_by_minus_one_wraps(execute):
    subject = graph("(int64[1] a, int64[1] b) => (int64[1] q, int64[1] r) { q = Div(a, b) r = Mod(a, b) }")
    assert execute(subject, {"a": np.array([-(2**63)]), "b": np.array([-1])}) == [-(2**63), 0]


@pytest.mark.parametrize("shape", [[2**40], [2**20, 2**20], [2**32, 2**32], [2**62, 0], [2**40, 2**40, 0]])
def test_a_huge_shape(execute, shape):
    with pytest.raises(LimitError):
        execute(graph("(int64[R] s) => (float[?] y) { y = ConstantOfShape(s) }"), {"s": np.array(shape)})


def test_a_negative_shape(execute):
    with pytest.raises(RunError, match="cannot hold -1"):
        execute(graph("(int64[1] s) => (float[?] y) { y = ConstantOfShape(s) }"), {"s": np.array([-1])})


@pytest.mark.parametrize("limit", [{"max_elements": 1 << 20}, {"max_work": 1e6}])
def test_a_run_has_limits_of_its_own(execute, limit):
    subject = graph("(int64[2] s) => (float[?,?] y) { x = ConstantOfShape(s) y = MatMul(x, x) }")
    with pytest.raises(LimitError):
        execute(subject, {"s": np.array([20_000, 20_000])}, **limit)


def test_shapes_that_do_not_fit(execute):
    subject = graph("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }")
    with pytest.raises(RunError, match=r"Add 'y': the shapes \[\[2\], \[3\]\] do not broadcast"):
        execute(subject, {"a": np.zeros(2, "f"), "b": np.zeros(3, "f")})
