"""The script of a finding fails while the fault is there and passes once it is gone, without graphcert."""

import base64
import math
import zlib

import numpy as np
import onnx
import pytest
from given_cases import failures, run_script

from graphcert.fuzz.repro import literals
from graphcert.fuzz.targets.intended import allowed
from graphcert.graph.dtypes import BFLOAT16

ERF = "(float[N] x) => (float[N] y) { y = Erf(x) }"
NAMES = {"np": np, "onnx": onnx, "inf": math.inf, "nan": math.nan, "zlib": zlib, "base64": base64}


@pytest.mark.parametrize(
    ("name", "fault", "shown"),
    [
        ("has_faults", "Erf:wrong", "but the result gives"),
        ("has_faults", "Erf:dangle", "ValidationError"),
        ("has_faults", "Erf:raise", "cannot fuse"),
        ("renames", "Erf:wrong", "but the result gives"),
    ],
)
def test_a_script_shows_the_fault_until_it_is_fixed(name, fault, shown, monkeypatch, tmp_path):
    monkeypatch.setenv("FAULTS", fault)
    (failure,) = failures(f"changing_passes:{name}", ERF, allowed=allowed(["rename"]))
    code, said = run_script(failure, tmp_path)
    assert code == 1 and shown in said
    assert "parse_model" in failure.script and f"onnx {onnx.__version__}" in failure.script
    monkeypatch.delenv("FAULTS")
    assert run_script(failure, tmp_path) == (0, "The fault is gone.\n")


def test_a_script_shows_a_change_of_the_interface(tmp_path):
    (failure,) = failures("changing_passes:fixes_dims", ERF)
    code, said = run_script(failure, tmp_path)
    assert code == 1 and "the interface was" in said


def test_a_script_shows_what_a_runtime_gives(monkeypatch, tmp_path):
    monkeypatch.setenv("FAULTS", "Erf:wrong")
    (failure,) = failures("changing_passes:runs_with_faults", ERF, role="runtime")
    code, said = run_script(failure, tmp_path)
    assert code == 1 and "but got" in said and "ACTUAL" in failure.script
    monkeypatch.delenv("FAULTS")
    assert run_script(failure, tmp_path)[0] == 0


def test_the_script_of_a_rule_replays_it(tmp_path):
    (failure,) = failures("faulty_passes:wrong_rule", "(float[N] x) => (float[N] y) { a = Abs(x) y = Neg(a) }")
    code, said = run_script(failure, tmp_path, alone=False)
    assert code == 1 and "wrong_rule" in said


def test_names_stay_text(monkeypatch, tmp_path):
    name = "\"''' + str(open('marker', 'w')) + ''' \\\\ é\""
    monkeypatch.setenv("FAULTS", "Erf:wrong")
    (failure,) = failures("changing_passes:has_faults", f"(float[2] x) => (float[2] {name}) {{ {name} = Erf(x) }}")
    code, said = run_script(failure, tmp_path)
    assert code == 1 and "but the result gives" in said and not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "array",
    [
        np.array([math.nan, -math.inf, -0.0, 1e-45, 0.1, 3.4028235e38], np.float32),
        np.array([[0.1, 65504, -0.0]], np.float16),
        np.array([0.1, math.inf, -0.0]).astype(BFLOAT16),
        np.array(0.1),
        np.zeros((2, 0), np.int8),
        np.array([2**64 - 1], np.uint64),
        np.array([True, False]),
        np.array([1j, math.nan], np.complex64),
        np.random.default_rng(0).normal(size=(50, 50)).astype(np.float32),
    ],
    ids=lambda x: f"{x.dtype}{list(x.shape)}",
)
def test_an_array_is_written_exactly(array):
    (again,) = eval(literals.value([array]), NAMES)
    assert (again.dtype, again.shape, again.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_strings_are_written_exactly():
    texts = ["a  b", "'''\n\\", "é"]
    assert eval(literals.value({"s": np.array(texts, object)}), NAMES)["s"].tolist() == texts


def test_a_script_shows_a_false_name_of_a_dim(tmp_path):
    text = "(float[N] x) => (float[?] y) { twice = Concat<axis=0>(x, x) y = Neg(twice) }"
    (failure,) = failures("changing_passes:ties_inner_dims", text, reduces=False)
    code, output = run_script(failure, tmp_path)
    assert (code, "the dim 'N' is 5 in 'x', and 10 in 'twice'" in output) == (1, True)
