"""Models that the interpreter can run, but whose sequences or optionals have types that no runtime would load."""

import numpy as np
import pytest
from graphs import ops, proto, run_onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph

import graphcert

JOINED = "s = SequenceInsert(e, x) y = ConcatFromSequence<axis=0>(s)"


def model(output, body):
    return proto(f"(float[N] x) => ({output} y) {{ {body} }}")


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        ("float[?]", f"e = SequenceEmpty<dtype=1>() {JOINED}", f"e = SequenceEmpty<dtype=7>() {JOINED}"),
        ("seq(float[N])", "y = SequenceEmpty<dtype=1>()", "y = SequenceEmpty<dtype=7>()"),
        ("optional(float[N])", "y = Optional(x)", "y = Identity(x)"),
        ("float[N]", "y = Abs(x)", "o = Optional(x) y = Abs(o)"),
    ],
)
def test_a_container_of_another_type_is_a_failure(output, right, wrong):
    with pytest.raises((Fail, InvalidGraph)):
        run_onnxruntime(model(output, wrong), {"x": np.ones(2, np.float32)})
    found = graphcert.verify_rewrite(model(output, right), model(output, wrong))
    assert (found.verdict, found.kind) == ("different", "failure")


def test_a_stale_shape_is_none():
    before = model("float[N]", "y = Abs(x)")
    after = model("float[3,3]", "o = Optional(x) g = OptionalGetElement(o) y = Abs(g)")
    assert graphcert.verify_rewrite(before, after).verdict == "equivalent"


def test_a_rule_that_drops_an_optional_is_rolled_back():
    unwrap = graphcert.rule("Optional(x)")(lambda x: x)
    result = graphcert.optimize(model("optional(float[N])", "y = Optional(x)"), rules=[unwrap])
    assert ops(result.model) == ["Optional"]
    assert [rejection.kind for rejection in result.certificate.rejected] == ["failure"]
