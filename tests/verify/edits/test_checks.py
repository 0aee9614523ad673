"""The checks of edits, on results that are wrong on purpose."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import graph

from graphcert import GraphcertError
from graphcert.graph.ir import Weight
from graphcert.verify.edits.batch import check_freed
from graphcert.verify.edits.restriction import check_restricted
from graphcert.verify.models.outcome import SearchOptions

CONSTANTS = "<int64[1] back = {-1}, int64[1] far = {-9999}, int64[1] first = {0}, int64[2] s = {1, 4}, float k = {-4}>"
ORIGINAL = graph("(float[1,4] x) => (float[1,4] y) { y = Neg(x) }", opset=26)


def checked(body):
    freed = graph(f"(float[N,4] x) => (float[N,4] y) {CONSTANTS} {{ {body} }}", opset=26)
    return check_freed(ORIGINAL, freed, [("x", 0)], "N", SearchOptions(effort=0))


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = Abs(x)", "Abs 'y': the rows are not all treated alike"),
        ("r = Slice(x, back, far, first, back) y = Neg(r)", "Slice 'r': it mixes the rows"),
        ("n = Size(x) c = Cast<to=1>(n) d = Div(x, c) y = Mul(d, k)", "a row is not what the original gives"),
        ("r = Reshape(x, s) y = Neg(r)", "Reshape 'r'"),
        ("m = ReduceMax(x, first) r = Max(x, m) y = Neg(r)", "ReduceMax 'm': it mixes the rows"),
    ],
)
def test_a_wrong_freeing_is_refused(body, problem):
    with pytest.raises(GraphcertError, match=problem):
        checked(body)


def test_without_a_proof_the_rows_are_only_tested():
    rows = checked("r = BitCast<to=6>(x) t = BitCast<to=1>(r) y = Neg(t)").rows
    assert (rows.kind, rows.proved) == ("tested", ())
    assert {sizes["N"] for sizes in rows.sizes} == {1, 2, 3, 5}


def test_a_restriction_keeps_the_nodes_and_has_the_value():
    original = graph("(float[2] x, float[2] k) => (float[2] y) { y = Mul(x, k) }")
    edited = replace(original, inputs=original.inputs[:1], constants={"k": Weight(np.float32([3, 3]))})
    assert check_restricted(original, edited, {"k": np.array(3, np.float32)}).kind == "proved"
    with pytest.raises(GraphcertError, match="changed the value 'k'"):
        check_restricted(original, edited, {"k": np.array(2, np.float32)})
    other = replace(edited, nodes=(replace(edited.nodes[0], op="Add"),))
    with pytest.raises(GraphcertError, match="changed the value 'y'"):
        check_restricted(original, other, {"k": np.array(3, np.float32)})


def test_a_restriction_keeps_the_other_inputs():
    original = graph("(float[N] x, float k) => (float[N] y) { y = Mul(x, k) }")
    narrowed = graph("(float[2] x) => (float[2] y) { y = Neg(x) }").inputs
    edited = replace(original, inputs=narrowed, constants={"k": Weight(np.float32(3))})
    with pytest.raises(GraphcertError, match="changed other inputs"):
        check_restricted(original, edited, {"k": np.array(3, np.float32)})


@pytest.mark.parametrize(
    ("given", "constant", "node"),
    [
        (3, "float[2] c = {3, 3}", "Neg(c)"),
        ([[1, 2], [3, 4]], "float[2,2] c = {1, 2, 3, 4}", "Transpose(c)"),
    ],
)
def test_a_fixed_input_is_not_computed_from_its_value(given, constant, node):
    value = np.array(given, np.float32)
    type_ = "float[2,2]" if value.ndim else "float[2]"
    original = graph(f"({type_} k) => ({type_} y) {{ y = Abs(k) }}")
    made = graph(f"() => ({type_} k) <{constant}> {{ k = {node} }}")
    edited = replace(original, inputs=(), nodes=(*made.nodes, *original.nodes), constants=made.constants)
    with pytest.raises(GraphcertError, match="changed the value 'k'"):
        check_restricted(original, edited, {"k": value})
