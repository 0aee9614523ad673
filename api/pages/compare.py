"""The page of `compare`."""

from graphcert.pages.arrays import array_rows
from graphcert.pages.frame import render, tone_of
from graphcert.results import comparison as wording
from graphcert.results.comparison import RuntimeReportData
from graphcert.results.invocation import Invocation


def page(report: RuntimeReportData, invocation: Invocation) -> str:
    """The verdict, the wrong nodes among their neighbours, and the inputs that show it."""
    inputs = list(array_rows(report.counterexample))
    tone = tone_of(report.exit_code, "tested")
    return render("compare", tone, invocation, report=report, wording=wording, around=report._around, inputs=inputs)
