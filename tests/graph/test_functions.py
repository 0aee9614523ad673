import numpy as np
import onnx
import pytest
from graphs import ops, run_onnxruntime

import graphcert
from graphcert.graph.errors import ModelError
from graphcert.graph.formats import parse_text

X = np.float32([-8, 4])


def model(body, *functions):
    head = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]> g (float[N] x) => (float[N] y)'
    return parse_text(f"{head} {{ {body} }} {' '.join(functions)}")


def function(text, imports='"" : 18, "local" : 1', overload=""):
    return f'<domain: "local", overload: "{overload}", opset_import: [{imports}]> {text}'


LEAKY = function("Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }")
OUTER = function("Outer <s> (a) => (b) { b = local.Leaky<slope: float = @s>(a) }")
BRANCH = function("""Branch <s: float = 0.25> (a) => (b) { c = Constant<value = bool {1}>() b = If(c) <
    then_branch = t () => (p) { p = local.Leaky<slope: float = @s>(a) }, else_branch = e () => (q) { q = Neg(a) }> }""")


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("y = local.Leaky(x)", -4),
        ("y = local.Leaky<slope = 2.0>(x)", -16),
        ("y = local.Outer(x)", -4),
        ("t = local.Outer<s = 3.0>(x) y = local.Outer(t)", -12),
        ("y = local.Branch(x)", -2),
        ("t = local.Branch<s = 3.0>(x) y = local.Leaky(t)", -12),
    ],
)
def test_an_attribute_that_a_call_leaves_out_takes_its_default(body, want):
    source = model(body, LEAKY, OUTER, BRANCH)
    untouched = source.SerializeToString()
    result = graphcert.optimize(source).model
    assert (len(result.functions), source.SerializeToString()) == (0, untouched)
    assert run_onnxruntime(result, {"x": X})[0].tolist() == [want, 4]


def test_models_that_differ_only_in_a_default_are_different():
    pair = (model("y = local.Leaky(x)", LEAKY.replace("0.5", slope)) for slope in ("0.5", "0.25"))
    assert graphcert.verify_rewrite(*pair).verdict == "different"


def test_overloads_are_told_apart():
    overloads = (function(f"F (a) => (b) {{ b = {op}(a) }}", overload=op) for op in ("Abs", "Neg"))
    source = model("t = local.F:Abs(x) y = local.F:Neg(t)", *overloads)
    assert graphcert.Session(source).run(None, {"x": X})[0].tolist() == [-8, -4]


def test_a_domain_that_only_a_function_imports_is_kept():
    source = model("y = local.F(x)", function("F (a) => (b) { b = com.microsoft.Gelu(a) }", '"com.microsoft" : 1'))
    result = graphcert.optimize(source).model
    onnx.checker.check_model(result)
    assert (ops(result), run_onnxruntime(result, {"x": X * 9})[0].tolist()) == (["Gelu"], [0, 36])


def test_a_function_may_import_an_older_opset():
    source = model("t = Neg(x) u = local.F(t) y = Neg(u)", function("F (a) => (b) { b = Abs(a) }", '"" : 14'))
    assert graphcert.Session(source).run(None, {"x": X})[0].tolist() == [-8, -4]


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (["F0 (a) => (b) { b = local.F1(a) }", "F1 (a) => (b) { b = local.F0(a) }"], "'F0' calls itself"),
        (["F0 (a) => (b) { b = Abs(a) }", "F0 (a) => (b) { b = Neg(a) }"], "'F0' is defined twice"),
        (["F0 () => (b) { b = RandomNormal<shape = [2]>() }"], "does not fit its call"),
        ([f"F{i} (a) => (b) {{ b = local.F{i + 1}(a) }}" for i in range(500)], "nest more than 64"),
        ([f"F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(60)], "500,000 nodes"),
    ],
)
def test_functions_that_cannot_be_inlined_are_named(functions, cause):
    with pytest.raises(ModelError, match=cause):
        graphcert.Session(model("y = local.F0(x)", *map(function, functions)))
