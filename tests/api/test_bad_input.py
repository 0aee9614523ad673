import json
import math

import numpy as np
import onnx
import pytest
from command import command
from graphs import proto

import graphcert


def pair(type_):
    head = f"({type_}[N] x) => ({type_}[N] y)"
    return proto(f"{head} {{ a = Transpose(x) y = Transpose(a) }}"), proto(f"{head} {{ y = Identity(x) }}")


@pytest.mark.parametrize(
    ("type_", "ends"),
    [
        ("float", (math.inf, math.inf)),
        ("float", (math.nan, 1)),
        ("float", "wide"),
        ("float16", (1e6, 1e7)),
        ("int64", (0.2, 0.8)),
        ("uint8", (-5, -1)),
        ("bool", (2, 3)),
    ],
)
def test_a_range_with_no_value_in_it_is_refused(type_, ends):
    with pytest.raises(graphcert.GraphcertError, match="'x'"):
        graphcert.verify_rewrite(*pair(type_), ranges={"x": ends})


@pytest.mark.parametrize("type_", ["float", "int64", "bool"])
def test_reports_are_valid_json_with_open_ranges_and_numpy_numbers(type_):
    before, after = pair(type_)
    options = {"ranges": {"x": (np.float32(0), math.inf)}, "dims": {"N": np.int64(3)}, "seed": np.int64(1)}
    found = graphcert.verify_rewrite(before, after, **options), graphcert.optimize(before, **options).certificate
    for report in found:
        domain = json.loads(json.dumps(report.to_json(), allow_nan=False))["domain"]
        assert domain == {"dims": {"N": [3, 3]}, "ranges": {"x": [0, None]}}


def test_an_output_with_no_name_is_refused():
    model = pair("float")[0]
    model.graph.output.add(name="")
    with pytest.raises(graphcert.GraphcertError, match="nothing computes the output ''"):
        graphcert.optimize(model)


@pytest.mark.parametrize(("domain", "opset"), [("ai.onnx", 18), ("", 99)])
def test_a_missing_operand_is_refused_however_the_standard_is_named(domain, opset):
    model = proto("(float[N] x) => (float[N] y) { y = Identity() }", opset)
    model.graph.node[0].domain = domain
    with pytest.raises(graphcert.GraphcertError, match="input"):
        graphcert.verify_rewrite(model, model)


def test_a_file_name_that_is_too_long_is_one_line(tmp_path, capsys):
    onnx.save(pair("float")[0], tmp_path / "a.onnx")
    code, _, error = command(capsys, "optimize", tmp_path / "a.onnx", tmp_path / ("x" * 300))
    assert (code, error.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    "body",
    [
        "y = Loop(n, c, x) <body = b (int64 i, bool k, float[2] p, float[2] q) => (bool l, float[2] r)"
        " { l = Identity(k) r = Add(p, q) }>",
        "y, z = If(c) <then_branch = a () => (float[2] p) { p = Abs(x) },"
        " else_branch = b () => (float[2] q) { q = Neg(x) }>",
    ],
)
def test_a_subgraph_that_does_not_fit_its_node_is_refused(body):
    with pytest.raises(graphcert.GraphcertError, match="does not fit"):
        graphcert.optimize(proto(f"(float[2] x, int64 n, bool c) => (float[2] y) {{ {body} }}"))


ODD_NAMES = '(float["a=b:c",N] "in:0=") => (float[?,?] y) { y = Neg("in:0=") }'


@pytest.mark.parametrize(
    ("flags", "field", "want"),
    [
        (["--dim", " N = 2 : 1_000 "], "dims", {"N": [2, 1000]}),
        (["--dim", "N=\N{FULLWIDTH DIGIT EIGHT}"], "dims", {"N": [8, 8]}),
        (["--dim", "a=b:c=1:4"], "dims", {"a=b:c": [1, 4]}),
        (["--range", "in:0==\N{MINUS SIGN}1e3:+.5"], "ranges", {"in:0=": [-1000, 0.5]}),
        (["--specialize", "N = 1, 1_0,"], "specialize", {"N": [1, 10]}),
        (["--passes", " fold , cleanup,"], "passes", ["cleanup", "fold"]),
    ],
)
def test_odd_spellings_of_flags(tmp_path, capsys, flags, field, want):
    onnx.save(proto(ODD_NAMES), tmp_path / "m.onnx")
    assert command(capsys, "optimize", tmp_path / "m.onnx", tmp_path / "o", "--json", tmp_path / "c", *flags)[0] == 0
    report = json.loads((tmp_path / "c").read_text())
    assert {**report["domain"], **report["options"]}[field] == want


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--dim", "N=1e3"),
        ("--dim", "N=1,024"),
        ("--dim", "N=1:2:3"),
        ("--range", "x=0,5:1"),
        ("--specialize", "N=1,024"),
    ],
)
def test_a_number_that_could_be_misread_is_refused(capsys, flag, value):
    code, _, error = command(capsys, "optimize", "m.onnx", "out.onnx", flag, value)
    assert (code, flag in error, value in error) == (2, True, True)
