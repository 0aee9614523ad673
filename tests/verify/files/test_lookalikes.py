"""Files that read as the same expression, and that onnxruntime runs otherwise."""

import numpy as np
import onnx
import pytest
from graphs import proto

import graphcert

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"


def calling(domain, op):
    """A local function of this name, whose body is Relu."""
    model = proto(RELU)
    model.graph.node[0].op_type, model.graph.node[0].domain = op, domain
    body = [onnx.helper.make_node("Relu", ["i"], ["o"])]
    model.functions.append(onnx.helper.make_function(domain, op, ["i"], ["o"], body, model.opset_import[:1]))
    if domain not in [imported.domain for imported in model.opset_import]:
        model.opset_import.add(domain=domain, version=1)
    return model


@pytest.mark.parametrize(
    ("domain", "op", "verdict"),
    [("", "Abs", "different"), ("ai.onnx.ml", "Binarizer", "different"), ("mine", "Abs", "equivalent")],
)
def test_an_op_goes_before_a_function_of_its_name(domain, op, verdict):
    assert graphcert.verify_rewrite(proto(RELU), calling(domain, op)).verdict == verdict


def test_a_function_in_onnxruntimes_domain_is_refused():
    with pytest.raises(graphcert.GraphcertError, match="rename it"):
        graphcert.optimize(calling("com.microsoft", "Gelu"))


@pytest.mark.parametrize(
    ("text", "open_", "fixed"),
    [
        ("(float[N] x) => (int64[2] y) %s { a = NonZero(x) y = Shape(a) }", "", "<int64[1,3] a>"),
        (
            """(float[2] x, int64 n) => (int64[?,1] y) { z, y = Loop(n, , x) <body = b (int64 i, bool c, float[%s] s)
                => (bool d, float[?] t, int64[1] o) { d = Identity(c) t = Concat<axis=0>(s, s) o = Shape(s) }> }""",
            "?",
            "2",
        ),
    ],
)
def test_a_size_that_varies_may_not_be_declared(text, open_, fixed):
    found = graphcert.verify_rewrite(proto(text % open_), proto(text % fixed))
    assert (found.verdict, "onnxruntime believes" in found.message) == ("inconclusive", True)


def test_an_input_never_hashes_as_a_weight():
    before, after = (proto(f"(float[1] x, float[1] v) => (float[1] y) {{ y = Add(x, {x}) }}") for x in "vk")
    before.graph.input[1].name = before.graph.node[0].input[1] = after.graph.input[1].name = "11(1,)AAAA"
    after.graph.initializer.append(onnx.numpy_helper.from_array(np.frombuffer(b"AAAA", np.float32), "k"))
    assert graphcert.verify_rewrite(before, after).verdict == "different"
