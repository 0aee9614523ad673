"""The edits as users meet them: flags, certificates, hints, and the lines that reports offer."""

import html
import json
import re
import shlex

import numpy as np
import onnx
import pytest
from command import command
from graphs import ops, proto, run_onnxruntime

import graphcert
from graphcert.results.seal import sealed

SWITCH = """(float[1,4] x, int64 rate, float[1] k) => (float[1,2,2] y, float[1,4] z)
    <int64 high = {16000}, float[1] k = {2}, int64[3] s = {1, 2, 2}> {
    c = Equal(rate, high) two = Add(k, k) z = Mul(x, two)
    b = If<then_branch = t () => (float[1,4] p) { p = Relu(z) }, else_branch = e () => (float[1,4] q) { q = Neg(z) }>(c)
    y = Reshape(b, s) }"""
PLUGIN = """(float[N,4] x) => (float[N,4] y) <float[N,4] p, float half = {HALF}>
    { p = custom.Plugin(x) s = Shape(p) r = Reshape(p, s) y = Mul(r, half) }"""
RULES = """from graphcert import build, rule

@rule("Neg(x)")
def times_minus_one(x):
    return x * -1.0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(SWITCH), "switch.onnx")
    onnx.save(proto(PLUGIN.replace("HALF", "0.5")), "plugin.onnx")
    (tmp_path / "rules.py").write_text(RULES)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("switch.onnx --set rate=16000 --freeze --outputs y", ["outputs", "set", "freeze"]),
        ("switch.onnx --set rate=1,k=[3] --dynamic *[0]=n --dim n=32", ["set", "dynamic_old_size", "dynamic_rows"]),
        ("switch.onnx --dynamic x[0]=n --rules rules.py", ["dynamic_old_size", "dynamic_rows"]),
        ("plugin.onnx --trust-declared", []),
    ],
)
def test_the_offered_lines_confirm_an_edit(folder, capsys, line, rules):
    for report in ([], ["--json", "c.json"]):
        source, *flags = line.split()
        assert command(capsys, "optimize", source, "out.onnx", *flags, *report, "--html", "page.html")[0] == 0
        offered = re.search(r"graphcert ((verify|check) [^<]*)", (folder / "page.html").read_text())[1]
        code, out, _ = command(capsys, *shlex.split(html.unescape(offered)))
        assert (code, out.startswith("valid: made again" if report else "equivalent")) == (0, True)
    rewrites = json.loads((folder / "c.json").read_text())["rewrites"]
    assert [row["rule"] for row in rewrites if row["pass"] == "edits"] == rules


def test_a_batch_is_fixed_anew_and_freed_again():
    fixed = graphcert.optimize(proto(SWITCH), dynamic={"x[0]": "n"}, dims={"n": 3}).model
    assert [port.type.tensor_type.shape.dim[0].dim_value for port in (fixed.graph.input[0], *fixed.graph.output)] == [
        3
    ] * 3
    again = graphcert.optimize(fixed, dynamic={"x[0]": "n"}).model
    y, _ = graphcert.Session(again).run(None, {"x": np.ones((5, 4), np.float32), "rate": np.array(1)})
    assert y.tolist() == [[[-4, -4], [-4, -4]]] * 5


def test_no_size_is_read_off_an_input_that_the_branch_does_not_need():
    model = proto("""(float[T] unused, float[1,T] x, bool c) => (float[1,T] y) { y = If<
        then_branch = t () => (float[1,T] p) { p = Add(x, unused) },
        else_branch = e () => (float[1,T] q) { s = Shape(x) z = ConstantOfShape(s) q = Add(x, z) }>(c) }""")
    result = graphcert.optimize(model, dynamic={"x[0]": "n"}, passes=["cleanup"], effort=0)
    feeds = {"unused": np.zeros(7, np.float32), "x": np.ones((3, 2), np.float32), "c": np.array(False)}
    assert run_onnxruntime(result.model, feeds)[0].tolist() == [[1, 1]] * 3


def test_a_certificate_for_another_value_is_invalid():
    result = graphcert.optimize(proto(SWITCH), set={"rate": 16000, "k": -np.inf})
    saved = json.loads(json.dumps(result.certificate.to_json(), allow_nan=False))
    assert graphcert.check_certificate(saved, proto(SWITCH), result.model).replayed
    saved["options"]["set"]["rate"]["elements"] = [8000]
    assert graphcert.check_certificate(saved, proto(SWITCH), result.model).verdict == "invalid"


def test_one_number_fills_an_input_of_any_size():
    model = proto("(float[N,2] x, float[N,1] m) => (float[N,3] y) { y = Concat<axis=1>(x, m) }")
    (y,) = run_onnxruntime(graphcert.optimize(model, set={"m": 7}).model, {"x": np.zeros((2, 2), np.float32)})
    assert y.tolist() == [[0, 0, 7]] * 2
    with pytest.raises(graphcert.GraphcertError, match="pass --dim N=2"):
        graphcert.optimize(model, set={"m": [[1], [2]]})


def test_samples_are_those_of_the_edited_model():
    options = {"set": {"rate": 1}, "dynamic": {"x[0]": "n"}}
    sample = {"x": np.ones((3, 4), np.float32)}
    result = graphcert.optimize(proto(SWITCH), inputs=[sample, {**sample, "rate": np.array(1)}], **options)
    assert {"n": 3} in result.certificate.whole_graph.sizes
    with pytest.raises(graphcert.GraphcertError, match="another value for 'rate'"):
        graphcert.optimize(proto(SWITCH), inputs={**sample, "rate": np.array(2)}, **options)


def test_verify_names_the_flag_for_an_input_that_is_gone():
    for options, flag in (({"freeze": True}, "--freeze"), ({"set": {"rate": 1}}, "--set rate=VALUE")):
        result = graphcert.verify_rewrite(proto(SWITCH), graphcert.optimize(proto(SWITCH), **options).model)
        assert (result.verdict, result.warnings[0].endswith(flag)) == ("different", True)


def test_declared_types_are_believed_only_on_request():
    model, other = (proto(PLUGIN.replace("HALF", half)) for half in ("0.5", "0.25"))
    assert "Shape" in ops(graphcert.optimize(model).model)
    result = graphcert.optimize(model, trust_declared=True)
    assumption = "as the file declares, 'p' is float32[N, 4]"
    assert (ops(result.model), f"assumed: {assumption}" in result.certificate.warnings) == (["Plugin", "Mul"], True)
    assert graphcert.verify_rewrite(model, result.model).verdict == "inconclusive"
    assert assumption in graphcert.verify_rewrite(model, result.model, trust_declared=True).assumptions
    assert graphcert.verify_rewrite(model, other, trust_declared=True).verdict == "inconclusive"


def test_fp16_judges_what_follows_a_declared_type():
    model = proto("(float[4] x) => (float[4] y) <float[4] p> { p = custom.Plugin(x) y = Exp(p) }")
    verdicts = [
        graphcert.check_fp16(model, ranges={"x": (0, 1)}, trust_declared=trust).verdict for trust in (False, True)
    ]
    assert verdicts == ["none_found", "overflow"]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (SWITCH, ["--freeze"]),
        (PLUGIN.replace("HALF", "0.5"), ["--trust-declared"]),
        ("(float[2] x, float[2] k) => (float[2] y) <float[2] k = {2, 3}> { y = Mul(x, k) }", []),
        ("(float[2] x) => (float[2] y) <float[2] p> { p = custom.Plugin(x) y = Exp(p) }", []),
        ("(float[2] x) => (float[2] y) { p = custom.Plugin(x) s = Shape(p) y = Reshape(p, s) }", []),
    ],
)
def test_a_flag_is_named_only_where_it_helps(text, flags):
    hints = " ".join(graphcert.optimize(proto(text)).certificate.hints)
    assert re.findall(r"--freeze|--trust-declared", hints) == flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set rate=1.5", "'rate' is int64, and cannot be set to '1.5'"),
        ("--set x=[1,2]", "has the shape [2], but the input is float32[1, 4]"),
        ("--set x=[1,", "takes a list as JSON writes it"),
        ("--set speed=1", "no input 'speed'"),
        ("--set x=absent.npy", "cannot read absent.npy"),
        ("--dynamic x=n", "takes 'INPUT[AXIS]=NAME'"),
        ("--dynamic x[2]=n", "no input 'x' with an axis 2"),
        ("--dynamic x[0]=32", "needs a name"),
        ("--dynamic k[0]=n", "has a default"),
        ("--dynamic x[1]=n", "cannot free 'n': Reshape 'y'"),
        ("--rules absent.py", "cannot read absent.py"),
        ("--rules empty.py", "defines no rule"),
        ("--rules broken.py", "broken.py, line 2: ZeroDivisionError"),
    ],
)
def test_a_bad_edit_writes_nothing(folder, capsys, flags, message):
    (folder / "empty.py").write_text("")
    (folder / "broken.py").write_text("\n1 / 0")
    code, _, error = command(capsys, "optimize", "switch.onnx", "out.onnx", *flags.split())
    assert (code, message in error, (folder / "out.onnx").exists()) == (2, True, False)


def test_a_size_is_not_read_off_an_input_that_has_a_default():
    text = "(float[N] w, float[N] x, float[N] v) => (float[?] y) <float[1] w = {7}> { y = Concat<axis=0>(w, x, v) }"
    result = graphcert.optimize(proto(text), set={"v": 1})
    assert run_onnxruntime(result.model, {"x": np.float32([2, 3])})[0].tolist() == [7, 2, 3, 1, 1]


def test_a_wrong_freed_graph_is_invalid():
    model = proto("(float[1,4] x) => (float[1,4] y) <int64[2] s = {1, 4}> { r = Reshape(x, s) y = Softmax(r) }")
    result = graphcert.optimize(model, dynamic={"x[0]": "n"}, passes=[])
    saved = result.certificate.to_json()
    nodes = saved["trail"]["forms"][saved["trail"]["freed"]["n"]["form"]]["after"]["nodes"]
    assert graphcert.check_certificate(sealed(saved), model, result.model).verdict == "valid"
    nodes[-1]["attributes"] = {"axis": 0}
    check = graphcert.check_certificate(sealed(saved), model, result.model)
    assert (check.verdict, "mixes the rows" in check.message) == ("invalid", True)


@pytest.mark.parametrize(("body", "most"), [("y = Add(x, k)", 5000), ("m = Neg(k) y = Add(x, m)", 60_000)])
def test_a_large_value_is_not_listed(body, most):
    model, k = proto(f"(float[8192] x, float[8192] k) => (float[8192] y) {{ {body} }}"), np.linspace(1, 2, 8192)
    result = graphcert.optimize(model, set={"k": k})
    report = graphcert.verify_rewrite(model, result.model, set={"k": k})
    for saved in (result.certificate.to_json(), report.to_json()):
        assert len(json.dumps(saved)) < most
        assert graphcert.check_certificate(saved, model, result.model).replayed
    saved["options"]["set"]["k"]["weight"] = {"sha256": "0" * 64}
    with pytest.raises(graphcert.GraphcertError, match="cannot be read"):
        graphcert.check_certificate(saved, model, result.model)
