"""A program as the target."""

import os
import shlex
import sys
import time
from pathlib import Path

import pytest
from given_cases import case, failures, run_script
from hunting import hunt

from graphcert.fuzz.targets.program import program
from graphcert.graph.errors import InputError

TOOL = f"{shlex.quote(sys.executable)} changing_passes.py {{in}} {{out}}"
ERF = "(float[2] x) => (float[2] y) { y = Erf(x) }"


@pytest.mark.parametrize(
    ("fault", "kind", "key"),
    [
        ("wrong", "value", "wrong-Erf-to-Sin"),
        ("complain", "crash", "crash-exit-3-error-no-layout-for-giving-up"),
        ("raise", "crash", "crash-exit-1-ValueError-cannot-fuse-of-rank-at"),
        ("segfault", "abort", "abort-SIGSEGV-Erf"),
        ("quit", "crash", "crash-no-output-Erf"),
        ("garble", "failure", "broken-unreadable-output-Erf"),
    ],
)
def test_each_way_to_fail_has_its_key_and_its_script(fault, kind, key, monkeypatch, tmp_path):
    monkeypatch.setenv("FAULTS", f"Erf:{fault}")
    (failure,) = failures(TOOL, ERF, role="command", reduces=False)
    assert (failure.kind, failure.key) == (kind, key)
    assert run_script(failure, tmp_path)[0] == 1


def test_a_program_declines_with_77(monkeypatch):
    monkeypatch.setenv("FAULTS", "Erf:decline")
    harvest = hunt(TOOL, cases=[case(ERF)], role="command")
    assert (harvest.failures, harvest.coverage.counts["passing"]) == ([], 0)


def test_placeholders_stand_within_words_and_no_shell_reads_them(tmp_path):
    command = f"dd if={{in}} of={{out}} status=$(touch {tmp_path}/x)"
    (failure,) = failures(command, ERF, role="command", reduces=False)
    assert "$(touch" in failure.message and not (tmp_path / "x").exists()
    assert hunt("dd if={in} of={out}", cases=[case(ERF)], role="command").coverage.counts["passing"] == 1


def test_a_hang_ends_with_all_that_the_program_started(monkeypatch, tmp_path):
    monkeypatch.setenv("PIDS", str(tmp_path / "pids"))
    command = """sh -c 'sleep 600 & echo $$ $! "$0" >> "$PIDS"; wait' {in} {out}"""
    (failure,) = failures(command, ERF, role="command", reduces=False, patience=0.5)
    *pids, source = (tmp_path / "pids").read_text().splitlines()[0].split()
    assert failure.kind == "hang" and not os.path.exists(source)
    deadline = time.monotonic() + 10
    while any(map(_is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _is_running(pid):
    try:
        return Path("/proc", pid, "stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "needs {in}"),
        ("cp {in} out.onnx", "needs {out}"),
        ("cp '{in} {out}", "no closing quotation"),
        ("cat {in} > {out}", "without a shell"),
        ("no-such-tool {in} {out}", "there is no such program"),
        ("./notes {in} {out}", "not executable"),
        ("notes {in} {out}", "say ./notes"),
    ],
)
def test_a_command_that_cannot_work_is_refused(command, cause, tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(InputError) as refusal:
        program(command, str(tmp_path))
    assert cause in str(refusal.value)
