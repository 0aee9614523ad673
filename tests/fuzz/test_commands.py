import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from command import command
from hunting import SUPPORT

import graphcert

MODELS = Path(__file__).parents[1] / "corpus" / "models"


@pytest.fixture
def fuzz(capsys, tmp_path, monkeypatch):
    """Runs a command where the test passes can be imported, and gives its exit code, report and words."""
    monkeypatch.chdir(SUPPORT)

    def run(name, *args):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        jobs = ["--jobs", 1] * (name != "reduce")
        code, out, err = command(capsys, name, *jobs, "--out", tmp_path / "the found", "--json", report, *args)
        return code, json.loads(report.read_text()) if report.exists() else None, out + err

    return run


def test_a_failure_is_saved_replayed_and_tried_first(fuzz):
    code, report, said = fuzz("fuzz", "--target", "wrong_passes:merges_casts", "--graphs", 60)
    failure = report["failures"][0]
    folder = Path(failure["dir"])
    assert (code, report["format"], report["graphs"], failure["nodes"]) == (1, 1, 60, 2)
    assert report["rules"]["wrong_passes:merges_casts"] > 0 and report["ops"]["Cast"] > 0
    inputs = dict(np.load(folder / "inputs.npz"))
    old, new = (graphcert.Session(folder / f"{side}.onnxtxt").run(None, inputs) for side in ("before", "after"))
    assert not all(map(np.array_equal, old, new))
    line = (folder / "replay.txt").read_text().strip()
    assert line in said

    code, report, _ = fuzz(*shlex.split(line)[1:])
    assert (code, report["graphs"], [found["dir"] for found in report["failures"]]) == (1, 0, [str(folder)])

    code, report, _ = fuzz("fuzz", "--target", "wrong_passes:merges_casts", "--seconds", 0)
    assert (code, report["graphs"]) == (1, 0) and str(folder) in [found["dir"] for found in report["failures"]]

    code, report, said = fuzz("fuzz", "--target", f"{SUPPORT}/faulty_passes.py:unchanged", "--graphs", 5)
    assert (code, report["failures"]) == (3, []) and report["replayed"] > 0
    assert "inconclusive: it never fired" in said


@pytest.mark.parametrize(("name", "kind"), [("raises", "crash"), ("aborts", "abort"), ("hangs", "hang")])
def test_a_target_that_dies_is_one_finding_and_the_campaign_goes_on(fuzz, name, kind):
    code, report, _ = fuzz("fuzz", "--target", f"faulty_passes:{name}", "--graphs", 5, "--timeout", 2)
    assert (code, report["graphs"]) == (1, 5)
    assert [(failure["kind"], failure["nodes"]) for failure in report["failures"]] == [(kind, 1)]


def test_the_same_seed_gives_the_same_campaign(fuzz):
    first, second = (fuzz("fuzz", "--graphs", 40, "--seed", 3)[1] for _ in range(2))
    assert {**first, "seconds": 0} == {**second, "seconds": 0}
    assert first["rules"].keys() == {rule.name for found in graphcert.list_passes() for rule in found.rules}


def test_ctrl_c_keeps_what_was_found(tmp_path):
    words = ["fuzz", "--target", "wrong_passes:merges_casts", "--seconds", "600", "--jobs", "1", "--out", tmp_path]
    main = [sys.executable, "-c", "from graphcert.cli.app import main; main()", *words, "--json", tmp_path / "r.json"]
    with subprocess.Popen(main, cwd=SUPPORT, start_new_session=True, stderr=subprocess.PIPE) as process:
        while not list(tmp_path.glob("[!.]*/case.json")):
            assert process.poll() is None
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    report = json.loads((tmp_path / "r.json").read_text())
    assert (process.returncode, report["interrupted"]) == (1, True)
    assert {Path(found["dir"]) for found in report["failures"]} == set(filter(Path.is_dir, tmp_path.iterdir()))


def test_a_real_model_is_reduced(fuzz):
    code, report, _ = fuzz("reduce", MODELS / "bert_ts.onnx", "--target", "faulty_passes:forgets_erf")
    (failure,) = report["failures"]
    assert (code, failure["nodes"]) == (1, 1)
    assert "Erf" in Path(failure["dir"], "before.onnxtxt").read_text()


def test_certify_gives_each_rule_its_evidence(fuzz):
    code, report, said = fuzz("certify", "precision", "faulty_passes:right_rule", "--graphs", 100)
    assert code == 0 and "3 of 3 certified" in said
    assert list(report["rules"]) == ["divide_before_squaring", "divide_inside_mean", "right_rule"]
    for rule in report["rules"].values():
        assert (rule["evidence"], rule["meaning"]["evidence"], rule["fp16"]["evidence"]) == ("tested",) * 3
        assert rule["trials"] >= rule["fp16"]["trials"] >= 3 and rule["failures"] == []


def test_a_pass_that_never_fires_is_not_certified(fuzz):
    code, report, said = fuzz("certify", "faulty_passes:unchanged", "--graphs", 10)
    assert (code, report["rules"]["faulty_passes:unchanged"]["evidence"]) == (3, "unchecked")
    assert "never fired" in said


def test_a_pass_that_only_swaps_operands_has_fired(fuzz):
    code, report, _ = fuzz("certify", "faulty_passes:swaps_addends", "--graphs", 60)
    assert (code, report["rules"]["faulty_passes:swaps_addends"]["evidence"]) == (0, "tested")


def test_a_pass_whose_results_cannot_all_be_run_is_not_certified(fuzz):
    code, report, said = fuzz("certify", "faulty_passes:hides_erf_in_a_plugin", "--graphs", 150)
    (rule,) = report["rules"].values()
    assert (code, rule["evidence"], rule["failures"]) == (3, "unchecked", [])
    assert rule["trials"] >= 3 and rule["unrun"] > 0 and "could not be run" in said


def test_a_pass_that_overflows_fails_fp16_safety(fuzz):
    code, report, _ = fuzz("certify", "wrong_passes:divides_last", "--graphs", 9000)
    rule = report["rules"]["wrong_passes:divides_last"]
    assert (code, rule["certified"], rule["fp16"]["evidence"]) == (1, False, "failed")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["fuzz", "--target", "onnxsimm"], "there is no target 'onnxsimm'"),
        (["fuzz", "--target", "faulty_passes:nothing"], "cannot import faulty_passes:nothing"),
        (["certify", "fussion"], "there is no pass or rule 'fussion'"),
        (["fuzz", "--seconds", "nan"], "--seconds must be 0 or more"),
        (["fuzz", "--allow", "renaming"], "--allow takes unused-inputs, defaults, rename"),
        (["fuzz", "--target", "onnxsim", "--runtime", "sim"], "only one of"),
        (["certify", "fusion", "--command", "cp {in} {out}"], "not both"),
        (["certify", "--command", "no-such-tool {in},{out}"], "cannot run no-such-tool"),
        (["fuzz", "--known", "nowhere"], "cannot read nowhere"),
        (["fuzz", "--seed", -1], "the seed must be"),
        (["fuzz", "--timeout", 0], "the timeout must be"),
        (["fuzz", "--out", "hunting.py/below"], "is not a folder"),
        (["fuzz", "--replay", "nowhere"], "cannot read nowhere/case.json"),
    ],
)
def test_bad_usage_is_named(fuzz, args, cause):
    code, report, said = fuzz(*args)
    assert (code, report) == (2, None) and cause in said


@pytest.mark.parametrize(("text", "cause"), [("{", "not JSON"), ("[]", "not a saved case"), ('{"format": 9}', "newer")])
def test_a_damaged_case_is_named(fuzz, tmp_path, text, cause):
    (tmp_path / "case.json").write_text(text)
    code, _, said = fuzz("fuzz", "--replay", tmp_path)
    assert code == 2 and cause in said
