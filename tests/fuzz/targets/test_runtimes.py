"""Runtimes as the targets of a campaign."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from graphs import proto

from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.targets.runtimes import runtime_target

RUNTIMES = """
import graphcert

def right(model, inputs):
    return graphcert.Session(model).run(None, inputs)

def declining(model, inputs):
    raise graphcert.Unsupported("nothing is implemented")

def wrong(model, inputs):
    for node in model.graph.node:
        node.op_type = "Softsign" if node.op_type == "Tanh" else node.op_type
    return right(model, inputs)
"""
BLOCK = "(float[N,3] x, float[2] unread) => (float[N,3] y) { a = Relu(x) t = Tanh(a) y = Mul(t, x) }"


def examined(runtime, text, opset=18):
    target = runtime_target(Subject(runtime, role="runtime"))
    return target.examine(Case(proto(text, opset).SerializeToString()), False, lambda: None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(RUNTIMES)
    return tmp_path


@pytest.mark.parametrize(("name", "code", "outcome"), [("right", 0, "judged"), ("declining", 3, "declined")])
def test_the_exit_code(name, code, outcome, folder, capsys):
    words = "--runtime", f"mine.py:{name}", "--graphs", 12, "--jobs", 1, "--json", "report.json"
    assert command(capsys, "fuzz", *words)[0] == code
    assert json.loads(Path("report.json").read_text())[outcome] >= 10


def test_a_finding_has_a_script_that_fails_until_it_is_fixed(folder, capsys):
    onnx.save(proto(BLOCK), "model.onnx")
    assert command(capsys, "reduce", "model.onnx", "--runtime", "mine.py:wrong", "--out", "found")[0] == 1
    (script,) = Path("found").glob("*Tanh*/repro.py")
    assert "EXPECTED = " in script.read_text() and "ACTUAL = " in script.read_text()
    assert "but got" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    Path("mine.py").write_text(RUNTIMES + "wrong = right\n")
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0


def test_onnxruntime_declines_what_it_has_no_kernel_for():
    assert examined("onnxruntime", BLOCK).outcome == "judged"
    assert examined("onnxruntime", "(double[N] x) => (double[N] y) { y = Tan(x) }").outcome == "declined"


def test_a_refusal_is_known_by_its_words_alone():
    text = '(float[%d] %s) => (float[?] y) <int64[2] p = {%d, 0}> { y = Pad<mode="reflect">(%s, p) }'
    texts = [text % (size, name, size + 1, name) for size, name in ((2, "x1"), (3, "pixels_2"))]
    assert examined("onnxruntime", texts[0]).outcome == "declined"  # That form is in our table of its refusals.
    first, second = (examined("faulty_runtimes:right", text).failure for text in texts)
    assert first.kind == "crash" and first.signature == second.signature
    assert "Pad reflect" in first.signature and ".cc" not in first.signature


def test_onnxruntime_may_refuse_a_form_that_it_reads_in_its_own_way():
    pool = 'y = MaxPool<kernel_shape=[2,1], auto_pad="SAME_LOWER", strides=[1,2]>(x)'
    assert examined("onnxruntime", f"(float[2,3,8,8] x) => (float[2,3,8,4] y) {{ {pool} }}").failure is None


def test_an_integer_may_stay_whole_through_a_cast_to_fp16():
    text = """(int32[64] x) => (int32[64] y) <int32 k = {3989}> {
        s = Max(x, k) h = Cast<to=10>(s) n = Neg(h) y = Cast<to=6>(n) }"""
    assert examined("onnxruntime", text).failure is None


def test_zeros_that_lose_their_sign_are_one_cause(folder):
    Path("mine.py").write_text(RUNTIMES + "def unsigned(model, inputs): return [abs(y) for y in right(model, inputs)]")
    start = "(float[8] x) => (float[8] y) <float zero = {-0.0}> { a = Abs(x) z = Mul(a, zero) %s }"
    faults = [examined("mine.py:unsigned", start % last).failure for last in ("y = Reciprocal(z)", "y = Div(a, z)")]
    assert [fault.key for fault in faults] == ["wrong-sign-of-a-zero"] * 2
    assert examined("mine.py:unsigned", start % "m = Min(z, a) y = Reciprocal(m)").failure is None


def test_what_the_standard_leaves_open_is_undecided():
    text = "(float[2] x) => (int8[2] y) <float k = {1000}> { c = Cos(x) s = Add(c, k) y = Cast<to=3>(s) }"
    assert examined("onnxruntime", text).outcome == "undecided"


GUARD = """
import sys

def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        open("network", "w").close()
        raise OSError("no network in this test")

sys.addaudithook(refuse)
"""
THROUGH_GRAPHCERT = f"""
import numpy as np, onnx.parser, graphcert
from graphcert.fuzz.runtimes import by_name

def model(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]> g ' + text)

assert graphcert.compare(model({BLOCK!r}), "openvino", effort=0).verdict == "equivalent"
assert "float64" in graphcert.compare(model({BLOCK.replace("float", "double")!r}), "openvino").message
passed_on = graphcert.compare(model("(float[2] x) => (float[2] y) {{ y = Dropout(x) }}"), "openvino", effort=0)
assert passed_on.verdict == "equivalent" or "another name" in passed_on.message
open("source.py", "w").write(by_name.runtime("openvino", "").source)
"""
AS_A_SCRIPT = f"""
import numpy as np, onnx.parser
from source import run

model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]> g ' + {BLOCK!r})
assert run(model, {{"x": np.ones((1, 3), "float32"), "unread": np.ones(2, "float32")}})[0].shape == (1, 3)
"""


def test_openvino_never_loads_its_telemetry(tmp_path):
    """A double stands in for the telemetry, so that nothing can be sent even if this fails."""
    (tmp_path / "openvino_telemetry.py").write_text("open('loaded', 'w').close()\nraise ImportError\n")
    (home := tmp_path / "home").mkdir()

    def traces(code):
        subprocess.run(
            [sys.executable, "-c", GUARD + code], cwd=tmp_path, env={**os.environ, "HOME": str(home)}, check=True
        )
        return [name for name in ("loaded", "network") if (tmp_path / name).exists()] + list(home.glob("intel*"))

    assert traces(THROUGH_GRAPHCERT) == []
    assert traces(AS_A_SCRIPT) == []
    assert traces("import openvino") == ["loaded"]


def test_the_source_for_onnxruntime_gives_its_results():
    scope, x = {}, np.ones((1, 3), np.float32)
    exec(runtime_target(Subject("onnxruntime", role="runtime")).call.source, scope)
    np.testing.assert_allclose(scope["run"](proto(BLOCK), {"x": x, "unread": x[0, :2]})[0], np.tanh(x), 1e-6)
