"""docs/findings.md has a row for each case that benchmarks/findings.py confirms, and a case can fail to confirm."""

import re
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

findings = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "findings.py")))
CASES, PAGE = findings.cases(), findings.PAGE.read_text("utf-8")


def test_the_table_has_the_rows_of_the_cases_and_counts_them_rightly():
    assert findings.rows(PAGE) == [case.row for case in CASES]
    counts = Counter(case.kind for case in CASES)
    stated = re.search(r"these (\d+) faults:\s+(\d+) silent `wrong` results, (\d+) `invalid`\D+(\d+) `crash`", PAGE)
    assert list(map(int, stated.groups())) == [len(CASES), *(counts[kind] for kind in findings.KINDS)]


def test_each_case_is_valid_and_says_what_to_look_for():
    for case in CASES:
        onnx.checker.check_model(case.model, full_check=True)
        assert case.expected if case.kind == "wrong" else case.error, case.name
        assert case.call in findings.RUNTIMES | findings.OPTIMIZERS


@pytest.mark.parametrize(
    ("code", "output", "is_confirmed"),
    [
        (0, f"{findings.CALLING}\ncrash: it got SIGSEGV", True),
        (-11, findings.CALLING, True),
        (-11, "", False),
        (-6, findings.CALLING, False),
        (0, f"{findings.CALLING}\ncrash: ModuleNotFoundError", False),
        (0, f"{findings.CALLING}\nnothing: ", False),
    ],
)
def test_only_the_stated_fault_of_the_tool_confirms_a_row(code, output, is_confirmed):
    case = replace(CASES[0], kind="crash", error="SIGSEGV")
    assert findings.verdict(case, code, output, "")[0] == is_confirmed
