import hashlib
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

import graphcert

EXAMPLE = Path(__file__).parents[3] / "examples" / "transformer.onnxtxt"
MODEL = "(float[N,2] x, int64[N] i) => (float[N,2] file) { a = Identity(x) file = Gather(a, i) }"
GOOD = {"x": np.ones((3, 2), np.float32), "i": np.arange(3)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(MODEL), "m.onnx")
    Path("out").write_text("earlier")
    return tmp_path


def assert_refused(capsys, cause, *args):
    files = set(Path().iterdir())
    code, out, err = command(capsys, *args)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert (Path("out").read_text(), set(Path().iterdir())) == ("earlier", files)


def test_optimize_writes_the_model_and_its_certificate(folder, capsys):
    code, out, _ = command(capsys, "optimize", EXAMPLE, "out", "--json", "c.json", "--dim", "seq=1:64")
    report = json.loads(Path("c.json").read_text())
    assert (code, report["format"], report["rejected"]) == (0, 2, [])
    assert f"{report['nodes_before']} -> {report['nodes_after']} nodes" in out
    assert report["nodes_after"] == len(onnx.load("out").graph.node) < report["nodes_before"]
    assert report["sha256_after"] == hashlib.sha256(Path("out").read_bytes()).hexdigest()
    assert report["sha256_before"] == hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()
    assert report["domain"]["dims"]["seq"] == [1, 64]
    assert report["output_shapes"]["logits"][1:] == [
        {"size": "seq", "min": 1, "max": 64},
        {"size": 16, "min": 16, "max": 16},
    ]
    assert report["output_shapes"]["logits"][0]["max"] is None
    assert {entry["evidence"] for entry in report["rewrites"]} <= {"proved", "tested"}
    assert all(entry["pass"] and entry["rule"] and entry["count"] for entry in report["rewrites"])


def test_run_takes_numpy_default_widths(folder, capsys):
    np.savez("in.npz", x=np.arange(6.0).reshape(3, 2), i=np.int32([2, 0, -1]))
    assert command(capsys, "run", "m.onnx", "--inputs", "in.npz", "--output", "out")[0] == 0
    np.testing.assert_array_equal(np.load("out")["file"], np.float32([[4, 5], [0, 1], [4, 5]]), strict=True)


def test_an_extra_array_is_ignored_with_a_note(folder, capsys, caplog):
    np.savez("in.npz", labels=np.arange(3), **GOOD)
    assert command(capsys, "run", "m.onnx", "--inputs", "in.npz", "--output", "out")[0] == 0
    np.testing.assert_array_equal(np.load("out")["file"], GOOD["x"])
    assert command(capsys, "optimize", "m.onnx", "out", "--inputs", "in.npz")[0] == 0
    assert caplog.messages == ["note: the model has no input 'labels'; ignored in 'in.npz'"] * 2


def test_passes_lists_every_rule(capsys):
    code, out, _ = command(capsys, "passes")
    assert code == 0
    assert all(rule.name in out for found in graphcert.list_passes() for rule in found.rules)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (proto(MODEL).SerializeToString()[:40], "truncated"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (proto("(float[2] x, int64[2] i) => (float[2] y) { y = Add(x, i) }").SerializeToString(), "one type"),
        (proto("(float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }").SerializeToString(), "do not broadcast"),
    ],
)
def test_a_bad_model(folder, capsys, content, cause):
    if content is not None:
        Path("bad.onnx").write_bytes(content)
    assert_refused(capsys, cause, "optimize", "bad.onnx", "out")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": GOOD["x"]}, "'i' is missing"),
        ({"x": GOOD["x"], "z": GOOD["i"]}, "no input 'z'"),
        ({**GOOD, "i": np.zeros(3)}, "'i' is float64"),
        ({**GOOD, "x": np.full((3, 2), 1e300)}, "do not fit"),
        ({**GOOD, "x": np.ones((3, 5), np.float32)}, "has the shape [3, 5]"),
        ({**GOOD, "i": np.array([0, 1, 3])}, "index 3 is out of range"),
        ({**GOOD, "i": np.array([0, 1, None])}, "allow_pickle"),
    ],
)
def test_bad_inputs(folder, capsys, arrays, cause):
    np.savez("in.npz", **arrays)
    assert_refused(capsys, cause, "run", "m.onnx", "--inputs", "in.npz", "--output", "out")
    assert_refused(capsys, cause, "optimize", "m.onnx", "out", "--inputs", "in.npz")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dim", "M=3"], "no symbolic dim 'M'"),
        (["--dim", "N=5:2"], "empty"),
        (["--dim", "N=-1"], "between 0 and"),
        (["--dim", "N"], "NAME=N"),
        (["--range", "x=a:b"], "NAME=LO:HI"),
        (["--passes", "fold,nonsense"], "no pass or rule 'nonsense'"),
        (["--inputs", "m.onnx"], "not an .npz file"),
        (["--json", "nowhere/c.json"], "no folder"),
        (["--json", "m.onnx"], "also uses that file"),
        (["--seed", "-1"], "0 or more"),
    ],
)
def test_bad_flags(folder, capsys, flags, cause):
    assert_refused(capsys, cause, "optimize", "m.onnx", "out", *flags)


def test_names_stay_text_on_a_terminal(folder, capsys):
    model = proto("(float[2] x) => (float[2] y) { y = custom.Thing(x) }")
    model.graph.node[0].name = "[red]\x1b[2J"
    onnx.save(model, "m.onnx")
    out = command(capsys, "optimize", "m.onnx", "out")[1]
    assert "[red]" in out
    assert "\x1b" not in out


def test_a_warm_run_compiles_nothing_and_the_result_does_not_depend_on_hash_order(folder):
    graphcert.Session("m.onnx").run(None, GOOD)
    script = f"""
import sys, graphcert
print(graphcert.optimize({str(EXAMPLE)!r}).certificate.to_json())
assert not {{"numba", "onnxruntime", "onnx.reference"}} & sys.modules.keys()"""
    runs = [
        subprocess.run(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True, check=True
        )
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout
