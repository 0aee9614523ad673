"""Random ops draw the same numbers in two graphs that are compared."""

import numpy as np
import pytest
from graphs import graph, run
from stepping import run_by_steps

from graphcert.interp.values import Mode

A, B = "a = RandomNormal<shape=[8]>()", "b = RandomNormal<shape=[8]>()"


def drawing(body, outputs="float[8] a"):
    return graph(f"() => ({outputs}) {{ {body} }}")


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("execute", [run, run_by_steps])
def test_the_seed_alone_fixes_the_draws(mode, execute):
    (want,) = run(drawing(A), {}, seed=1)
    assert (execute(drawing(A), {}, mode, seed=1, shake=5)[0] == want).all()
    assert (execute(drawing(A), {}, mode, seed=2)[0] != want).all()


def test_each_node_has_its_own_stream_wherever_it_stands():
    a, b = run(drawing(f"{B} {A}", "float[8] a, float[8] b"), {})
    assert (a != b).all() and (a == run(drawing(A), {})[0]).all()


def test_a_renamed_node_can_keep_its_stream():
    np.testing.assert_array_equal(run(drawing(B, "float[8] b").renamed({"b": "a@@copy"}), {}), run(drawing(A), {}))


def test_each_trip_draws_anew():
    subject = graph(f"""(int64 n) => (float[?,8] y) {{
        y = Loop(n, "") <body = g (int64 i, bool c) => (bool d, float[8] a) {{ d = Identity(c) {A} }}> }}""")
    assert len(np.unique(run(subject, {"n": 3})[0])) == 24
