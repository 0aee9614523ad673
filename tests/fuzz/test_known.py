"""`--known`: a run fails only for what is new, and says what is fixed."""

import json
import shutil
from pathlib import Path

import pytest
from command import command
from given_cases import case
from hunting import SUPPORT

from graphcert.fuzz import store
from graphcert.fuzz.case import Failure, Subject
from graphcert.fuzz.known import Known, read_known
from graphcert.graph.errors import InputError

TARGET = "changing_passes:has_faults"
WRONG, RAISED = "wrong-Erf-to-Sin", "crash-ValueError-cannot-fuse-of-rank-at"
REFUSED = "crash-ValueError-the-operand-has-no-static-shape"


def saved(op, out):
    """A case as the first release saved it, with no key and no script."""
    failure = Failure(case(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}"), "value", "", f"old {op}", 1)
    folder = store.save(failure, Subject(TARGET), out)
    (folder / "case.json").write_text(json.dumps({"format": 1, "nodes": 1, "seed": 0, "order": []}))
    return folder


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Tries only the saved cases, with these faults. It gives the exit code, the report and the words."""
    monkeypatch.chdir(SUPPORT)

    def run(faults, report, *args, name="fuzz", graphs=0):
        monkeypatch.setenv("FAULTS", faults)
        words = [name, *["--target"] * (name == "fuzz"), TARGET, "--jobs", 1, "--graphs", graphs]
        code, out, err = command(capsys, *words, "--out", tmp_path / "out", "--json", tmp_path / report, *args)
        return code, json.loads((tmp_path / report).read_text()), out + err

    return run


def lists(report):
    return [report[name] for name in ("new", "known", "fixed", "not_seen")]


def test_a_report_is_the_baseline_of_the_next_run(run, tmp_path):
    folders = [saved(op, tmp_path / "out") for op in ("Abs", "Erf")]
    code, report, said = run("Abs:raise Erf:wrong", "first.json")
    assert (code, lists(report)) == (1, [[WRONG, RAISED], [], [], []]) and f"key: {WRONG}" in said
    assert all((folder / "repro.py").is_file() for folder in folders)

    shutil.rmtree(tmp_path / "out")
    page = tmp_path / "page.html"
    code, report, said = run("Erf:wrong", "second.json", "--known", tmp_path / "first.json", "--html", page)
    assert (code, lists(report)) == (0, [[], [WRONG], [RAISED], []])
    assert f"fixed: {RAISED}" in said and "known value" in said and RAISED in page.read_text()

    code, report, _ = run("Abs:refuse Erf:wrong", "third.json", "--known", tmp_path / "first.json")
    assert (code, lists(report)) == (1, [[REFUSED], [WRONG], [], [RAISED]])


def test_a_report_without_keys_is_known_by_its_folders(run, tmp_path):
    folder = saved("Erf", tmp_path / "out")
    failures = [{"dir": str(folder), "kind": "value", "message": "output 'y' is off by 1"}]
    (tmp_path / "old.json").write_text(json.dumps({"format": 1, "failures": failures}))
    code, report, _ = run("Erf:wrong", "new.json", "--known", tmp_path / "old.json")
    assert (code, lists(report)) == (0, [[], [WRONG], [], []])


def test_another_bug_on_a_known_case_is_new():
    known = Known("wrong-Add-Mul-to-Gemm", frozenset(["wrong-Add-Mul-to-Gemm"]))
    signatures = ("wrong | Add Mul -> Einsum", "wrong | Mul", "broken | Add Mul -> Gemm")
    assert [known.is_still(Failure(None, "value", "", text, 1)) for text in signatures] == [True, False, False]


def test_certify_goes_on_past_a_known_finding(run, tmp_path):
    saved("Abs", tmp_path / "out")
    (tmp_path / "known.txt").write_text(f"{RAISED}\nwrong-Cos\n")
    code, report, said = run("Abs:raise", "r.json", "--known", tmp_path / "known.txt", name="certify", graphs=20)
    assert (code, report["certified"]) == (0, False) and report["graphs"] >= 20
    assert RAISED in said and "failed, as known" in said
    assert lists(report) == [[], [RAISED], [], ["wrong-Cos"]]


@pytest.mark.parametrize(
    ("folder", "kind", "message", "key"),
    [
        ("wrong-Erf-Sin-0a1b2c3d", "value", "", WRONG),
        ("wrong-Softmax-nothing-0a1b2c3d", "value", "", "wrong-Softmax"),
        ("crash-0a1b2c3d", "crash", "it raised ValueError at a.py:7: cannot fuse 'v3' of rank 2 at 0x7f", RAISED),
        ("abort-Erf-0a1b2c3d", "abort", "it died (SIGSEGV)", "abort-SIGSEGV-Erf"),
        ("interface-input-gone-0a1b2c3d", "interface", "", "interface-unused-inputs"),
    ],
)
def test_a_report_without_keys_or_folders_is_known_by_its_words(folder, kind, message, key, tmp_path):
    path = tmp_path / "old.json"
    path.write_text(json.dumps({"format": 1, "failures": [{"dir": folder, "kind": kind, "message": message}]}))
    assert key in read_known(path, tmp_path)[0].keys


def test_a_list_may_have_comments_and_come_from_windows(tmp_path):
    (tmp_path / "known").write_bytes(f"\ufeff# ours\r\n\r\n  {WRONG}  # reported\r\nkey: {RAISED}".encode())
    assert [finding.name for finding in read_known(tmp_path / "known", tmp_path)] == [WRONG, RAISED]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read"),
        (b"\xff\xfe", "not UTF-8"),
        (b"these are ours", "line 1"),
        (b"{", "not JSON"),
        (b'{"format": 1, "failures": [3]}', "not a report"),
        (b'{"format": 7}', "newer"),
        (b'{"format": 1, "failures": [{"key": "a-b", "case": {"model": "x"}}]}', "damaged"),
    ],
)
def test_a_file_that_lists_no_findings_is_refused(content, cause, tmp_path):
    path = Path(tmp_path, "known")
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_known(path, tmp_path)
