"""Rewrites 12 and 13: clones for chosen sizes, and the dispatcher's output shapes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import fired, ops, optimized, proto, run_onnxruntime

import graphcert
from graphcert.graph.read import read_model
from graphcert.interp.interpreter import Interpreter

MODELS = Path(__file__).parents[1] / "corpus" / "models"
# The output's height is computed in floats from the batch, so nothing bounds it.
RESIZE = """(float[B,1,4,4] x) => (float[B,1,?,8] y) <float k = {2.5}, int64[1] one = {1}, int64[1] eight = {8}> {
    b = Shape<end=1>(x) f = Cast<to=1>(b) m = Mul(f, k) h = Cast<to=7>(m)
    sizes = Concat<axis=0>(b, one, h, eight) y = Resize(x, "", "", sizes) }"""


def leaves(graph):
    bodies = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [leaf for body in bodies for leaf in leaves(body)] or [graph]


def declared(graph):
    return [dim.dim_value or None for dim in graph.output[0].type.tensor_type.shape.dim]


def bounds(result):
    return [(axis.min, axis.max) for axis in result.certificate.output_shapes["y"]]


def assert_same_at(result, text, *shapes):
    for shape in shapes:
        feeds = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
        want = run_onnxruntime(proto(text), feeds)[0]
        np.testing.assert_array_equal(run_onnxruntime(result.model, feeds)[0], want, strict=True)
        np.testing.assert_array_equal(graphcert.Session(result.model).run(None, feeds)[0], want, strict=True)


def test_each_clone_is_static_and_other_sizes_take_the_dynamic_graph():
    result = optimized(RESIZE, specialize={"B": [2, 4]})
    first, second, fallback = leaves(result.model.graph)
    assert [declared(first), declared(second)] == [[2, 1, 5, 8], [4, 1, 10, 8]]
    assert [[node.op_type for node in leaf.node] for leaf in (first, second)] == [["Resize"], ["Resize"]]
    assert "Mul" in [node.op_type for node in fallback.node]
    assert bounds(result)[2][1] is None
    assert_same_at(result, RESIZE, *((batch, 1, 4, 4) for batch in range(1, 6)))


@pytest.mark.parametrize(("last", "height"), [(2, 5), (3, 7), (4, 10)])
def test_with_no_size_left_the_output_is_bounded_by_the_branches(last, height):
    assert bounds(optimized(RESIZE, dims={"B": (1, last)}))[2][1] is None
    options = {"dims": {"B": (1, last)}, "specialize": {"B": range(1, last + 1)}}
    result = optimized(RESIZE, **options)
    assert [[node.op_type for node in leaf.node] for leaf in leaves(result.model.graph)] == [["Resize"]] * last
    assert bounds(result) == [(1, last), (1, 1), (2, height), (8, 8)]
    assert result.model.graph.output == proto(RESIZE).graph.output
    assert_same_at(result, RESIZE, *((batch, 1, 4, 4) for batch in range(1, last + 1)))
    again = graphcert.optimize(result.model, **options)
    assert (again.model, bounds(again)) == (result.model, bounds(result))
    assert bounds(graphcert.optimize(result.model)) == bounds(result)


def test_shapes_are_left_alone_where_the_ranks_differ():
    result = optimized(
        "(float[B,2] x) => (float[?,?] y) { y = Squeeze(x) }", dims={"B": (1, 2)}, specialize={"B": [1, 2]}
    )
    assert result.certificate.output_shapes == {"y": None}


def test_several_dims_share_the_weights_and_dispatch_directly(monkeypatch):
    source = onnx.load(MODELS / "bert_ts.onnx")
    result = graphcert.optimize(source, specialize={"batch": [1, 2], "seq": [5]})
    assert (result.certificate.rejected, "specialize" in fired(result)) == ((), True)
    assert {"batch": 2, "seq": 5} in result.certificate.whole_graph.sizes
    onnx.checker.check_model(result.model, full_check=True)
    assert len(leaves(result.model.graph)) == 6
    assert all(tensor.ByteSize() < 1000 for leaf in leaves(result.model.graph) for tensor in leaf.initializer)
    assert graphcert.optimize(result.model, specialize={"batch": [1, 2], "seq": [5]}).model == result.model
    session = graphcert.Session(result.model)
    monkeypatch.delattr(Interpreter, "step")  # An If would be run as a step.
    for shape in [(1, 5), (2, 5), (2, 3), (3, 5), (4, 4)]:
        feeds = {port.name: np.ones(shape, np.int64) for port in source.graph.input}
        for outputs in (session.run(None, feeds), run_onnxruntime(result.model, feeds)):
            for got, want in zip(outputs, run_onnxruntime(source, feeds), strict=True):
                np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


def test_a_clone_draws_what_the_original_would():
    text = "(float[B,2] x) => (float[B,2] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    feeds = {"x": np.zeros((2, 2), np.float32)}
    result = optimized(text, specialize={"B": [2]})
    assert "If" in ops(result.model)
    np.testing.assert_array_equal(*(graphcert.Session(m).run(None, feeds)[0] for m in (result.model, proto(text))))


def test_a_fixed_dim_is_written_into_the_model_and_needs_no_dispatch():
    result = optimized(RESIZE, dims={"B": 2}, specialize={"B": [2]})
    assert ops(result.model) == ["Resize"]
    assert read_model(result.model).graph.inputs[0].type.shape == (2, 1, 4, 4)


def test_a_bounded_dim_unlocks_folds_and_is_enforced():
    text = "(float[N] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {64}> { s = Slice(x, a, b) y = Abs(s) }"
    assert ops(optimized(text).model) == ["Slice", "Abs"]
    result = optimized(text, dims={"N": (1, 64)})
    assert (ops(result.model), result.certificate.dims) == (["Abs"], {"N": (1, 64)})
    with pytest.raises(graphcert.GraphcertError, match="N=65, outside"):
        graphcert.Session(result.model).run(None, {"x": np.zeros(65, np.float32)})
    with pytest.raises(graphcert.GraphcertError, match="already optimized for N=1:64"):
        graphcert.optimize(result.model, dims={"N": (1, 65)})


@pytest.mark.parametrize(
    ("cases", "cause"),
    [({"C": [1]}, "no symbolic dim 'C'"), ({"B": [99]}, "outside 1:64"), ({"B": range(1, 40)}, "limited")],
)
def test_bad_sizes_are_refused(cases, cause):
    with pytest.raises(graphcert.GraphcertError, match=cause):
        graphcert.optimize(proto(RESIZE), dims={"B": (1, 64)}, specialize=cases)
