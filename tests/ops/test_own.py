"""Ops that users define."""

import numpy as np
import pytest
from graphs import ops, proto

import graphcert
from graphcert import apply, op


def model(body, result="float[N,4] y"):
    return proto(f"(float[N,4] x) => ({result}) <float two = {{2}}> {{ {body} }}")


X = np.arange(8, dtype="f").reshape(2, 4)


def run(subject):
    return graphcert.Session(subject).run(None, {"x": X})


def test_a_definition_is_used_from_then_on_and_can_be_replaced():
    pair = model("y = Mul(x, two)"), model("y = custom.Twice(x)")
    assert graphcert.verify_rewrite(*pair).verdict == "inconclusive"
    op("custom.Twice")(lambda x: x * 3)
    assert graphcert.verify_rewrite(*pair).verdict == "different"
    op("custom.Twice")(lambda x: x * 2)
    report = graphcert.verify_rewrite(*pair)
    assert (report.evidence, report.warnings) == ("proved", ("this rests on your own definition of custom.Twice",))


def test_dims_arrays_and_several_outputs():
    @op("custom.Pairs")
    def pairs(x, *, offset=0.0):
        paired = apply("Reshape", x, [x.shape[0], 2, x.shape[1] // 2])
        return apply("ReduceSum", paired, [-1], keepdims=0) + offset, apply("Gather", x, np.array([3, 0]), axis=1)

    sums, ends = run(model("y, z = custom.Pairs<offset=1.0>(x)", "float[N,2] y, float[N,2] z"))
    assert (sums.tolist(), ends.tolist()) == ([[2, 6], [10, 14]], [[3, 0], [7, 4]])


def test_an_input_that_is_left_out_is_none():
    op("custom.Shifted")(lambda x, shift: apply("Cast", x if shift is None else x + shift, to=x.dtype))
    assert np.array_equal(run(model("y = custom.Shifted(x)"))[0], X)


def test_verify_blames_the_definition_and_not_the_model():
    op("custom.Mixed")(lambda x: apply("Max", x, 0))
    with pytest.raises(graphcert.GraphcertError, match=r"the definition of custom\.Mixed fails"):
        graphcert.verify_rewrite(model("y = Relu(x)"), model("y = custom.Mixed(x)"))


def test_a_plugin_in_the_default_domain():
    op("Cubed")(lambda x: apply("Pow", x, 3.0))
    assert np.array_equal(run(model("y = Cubed(x)"))[0], X**3)


def test_optimize_folds_it_and_says_so():
    op("custom.Halved")(lambda x: x / 2)
    result = graphcert.optimize(model("one = custom.Halved(two) s = Sin(x) y = Mul(s, one)"))
    assert ops(result.model) == ["Sin"] and "custom.Halved" in result.certificate.warnings[-1]


def test_an_overflow_inside_a_half_model_is_found():
    op("custom.Squared")(lambda x: x * x)
    report = graphcert.check_fp16(model("y = custom.Squared(x)"), ranges={"x": (-300, 300)})
    assert report.verdict == "overflow" and "custom.Squared" in report.warnings[-1]


@pytest.mark.parametrize("name", ["Relu", "ai.onnx.Relu", "com.microsoft.Gelu", "ai.onnx.ml.Scaler", "", "custom."])
def test_no_built_in_op_is_replaced(name):
    with pytest.raises(graphcert.GraphcertError):
        op(name)


MISTAKES = {
    "must return tensors": lambda x: np.zeros(4),
    "no truth value": lambda x: x if x > 0 else -x,
    "apply 'Equal'": lambda x: apply("Where", x == 0, x, x),
    "two types": lambda x: x + apply("Cast", x, to=7),
    "0.5 is no int64": lambda x: apply("Cast", apply("Cast", x, to=7) * 0.5, to=x.dtype),
    "operands of one type": lambda x: apply("Max", x, 0),
    "Nonsense is not implemented": lambda x: apply("Nonsense", x),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_in_a_definition_is_named(words):
    op("custom.Mistaken")(MISTAKES[words])
    with pytest.raises(graphcert.GraphcertError, match=words):
        run(model("y = custom.Mistaken(x)"))


def test_a_file_may_define_an_op_and_no_rule(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text('from graphcert import op\n\n\n@op("com.example.FromAFile")\ndef twice(x):\n    return x + x\n')
    subject = model("n = Neg(x) m = Neg(n) y = com.example.FromAFile(m)")
    result = graphcert.optimize(subject, rules=path)
    assert (len(result.model.graph.node), result.certificate.not_run) == (1, {})
