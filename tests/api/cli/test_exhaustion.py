"""The real command under caps on memory and disk, and stopped halfway."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import proto

import graphcert
from graphcert.interp.interpreter import Run
from graphcert.verify.inputs import generate

MAIN = "from graphcert.cli.app import main; main()"
CAPPED = """
import resource, sys
from graphcert.cli.app import main
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for line in sys.stdin:
    sys.argv = ["graphcert", *line.split()]
    try:
        main()
    except SystemExit as stop:
        print("exit", stop.code, flush=True)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(script, *args, **options):
    options = {"stdout": subprocess.PIPE, "env": {**os.environ, "OPENBLAS_NUM_THREADS": "1"}, **options}
    return subprocess.run([sys.executable, "-c", script, *args], stderr=subprocess.PIPE, text=True, **options)


def endless(step):
    body = f"b (int64 i, bool k, p) => (bool l, q) {{ l = Identity(k) q = {step} }}"
    return f'c = Constant<value = bool {{1}}>() h = Loop("", c, x) <body = {body}>'


HUGE = {
    "s = Constant<value_ints = [1099511627776]>() h = ConstantOfShape(s)": "passes the limit",
    "s = Constant<value_ints = [1099511627776]>() h = Expand(x, s)": "passes the limit",
    "s = Constant<value_ints = [1099511627776]>() h = Tile(x, s)": "passes the limit",
    "s = Constant<value_ints = [0, 1099511627776]>() h = Pad(x, s)": "passes the limit",
    "o = Constant<value_float = 1.0>() e = Constant<value_float = 1e15>() h = Range(o, e, o)": "passes the limit",
    "h = RandomNormal<shape = [1000000000]>()": "more memory than there is",
    "h = Split<num_outputs = 2147483647>(x)": "num_outputs is",
    "h = Constant<value = float[1000000, 1000000] {1}>()": "damaged",
    "h = If(x) <a = g () => () {" * 50 + "}>" * 50: "nest more than",
    endless("Neg(p)"): "100,000 trips",
    endless("Concat<axis = 0>(p, x)"): "100,000 trips",
}


def test_what_is_huge_or_endless_ends_in_every_command():
    np.save("x.npy", np.float32([1]))
    lines = []
    for i, body in enumerate(HUGE):
        for op in ("Add", "Sub"):
            head = '<ir_version: 10, opset_import: ["" : 18]> g (float[1] x) => (float[?] y)'
            Path(f"{op}{i}.txt").write_text(f"{head} {{ {body} y = {op}(h, x) }}")
        lines += [f"run Add{i}.txt --inputs x.npy --output y.npz", f"verify Add{i}.txt Sub{i}.txt"]
        lines += [f"fp16 Add{i}.txt", f"optimize Add{i}.txt out.onnx"]
    done = python(CAPPED, input="\n".join(lines))
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    codes = [int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("exit")]
    errors = iter(line for line in done.stderr.splitlines() if line.startswith("error"))
    for i, cause in enumerate(HUGE.values()):
        found = codes[4 * i : 4 * i + 4]
        assert found in ([2, 3, 3, 0], [2, 2, 2, 2], [2, 3, 2, 2], [2, 3, 3, 2]), (cause, found)
        assert cause in next(errors)
        assert all(next(errors) for _ in range(found.count(2) - 1))


def test_running_out_of_memory_is_one_line():
    model = proto("(float[1] x) => (float[?] y) { y = Add(x, w) }")
    parts = onnx.numpy_helper.from_array(np.float32([1]), "w"), onnx.numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [1 << 30]))
    onnx.save(model, "m.onnx")
    done = python(CAPPED, input="optimize m.onnx out.onnx")
    assert (done.stdout, done.stderr) == ("exit 2\n", "error: this needs more memory than there is\n")


def with_data(factor):
    """A model file that is larger than its data file."""
    model = proto("(float[1] x) => (float[2000] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(2000, dtype="f") * factor, "w"))
    model.doc_string = "." * 20_000
    onnx.save(model, f"{factor}.onnx", save_as_external_data=True, location=f"{factor}.bin")
    return f"{factor}.onnx"


AT_SYNC = """
import itertools, os, signal
calls, sync = itertools.count(1), os.fsync
os.fsync = lambda file: signal.raise_signal({}) if next(calls) == {} else sync(file)
"""
SIZE_LIMIT = """
import resource, sys, graphcert.commands.optimize
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
"""


@pytest.mark.parametrize(
    ("setup", "code", "message"),
    [
        (SIZE_LIMIT.format(4000), 2, ".data: File too large\n"),
        (SIZE_LIMIT.format(15_000), 2, "out.onnx: File too large\n"),
        (AT_SYNC.format(signal.SIGKILL, 2), -signal.SIGKILL, ""),
        (AT_SYNC.format(signal.SIGINT, 1), 130, ""),
        (AT_SYNC.format(signal.SIGTERM, 2), 143, ""),
    ],
    ids=["full in the data", "full in the model", "killed between the two", "interrupted", "terminated"],
)
def test_a_write_that_is_cut_short_leaves_the_earlier_model_whole(setup, code, message):
    graphcert.optimize(with_data(2), "out.onnx")
    source = with_data(3)
    earlier = {path: path.read_bytes() for path in Path().iterdir()}
    done = python(setup + MAIN, "optimize", source, "out.onnx")
    assert (done.returncode, done.stderr.count("\n")) == (code, message.count("\n")), done.stderr
    assert done.stderr.endswith(message)
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert set(Path().iterdir()) == set(earlier) or code == -signal.SIGKILL
    assert graphcert.Session("out.onnx").run(None, {"x": [1.0]})[0][1] == 2


def test_an_interrupt_inside_a_library_call_is_no_internal_error():
    setup = """import ctypes, signal, graphcert.graph.read
class Interrupted:
    from_param = staticmethod(lambda _: signal.raise_signal(signal.SIGINT))
call = ctypes.CDLL(None).abs
call.argtypes = [Interrupted]
graphcert.graph.read.read_model = lambda *_: call(1)
"""
    done = python(setup + MAIN, "optimize", with_data(2), "out.onnx")
    assert (done.returncode, done.stderr) == (130, "")


def test_a_closed_pipe_changes_no_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stdout:
        done = python(MAIN, "verify", with_data(2), "2.onnx", stdout=stdout)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_stdout_is_one_line():
    with open("/dev/full", "w") as stdout:
        done = python(MAIN, "passes", stdout=stdout)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: No space left on device\n")


def test_a_search_gives_up_on_a_loop_that_is_not_seen_to_be_endless(monkeypatch):
    trips = []
    monkeypatch.setattr(generate, "MAX_GENERATED_TRIPS", 50)
    monkeypatch.setattr("graphcert.verify.evaluation._FEW_TRIPS", 3)
    monkeypatch.setattr(Run, "trip", lambda run, trip=Run.trip: (trips.append(1), trip(run)))
    body = endless("Neg(p)").replace("Identity(k)", "Equal(i, i)")
    found = graphcert.check_fp16(proto(f"(float[1] x) => (float[1] y) {{ {body} y = Add(h, x) }}"))
    assert found.exit_code == 3
    assert 2 * 51 < len(trips) < 5 * 51
