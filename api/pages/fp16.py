"""The page of `fp16`."""

from graphcert.pages import error_plot
from graphcert.pages.arrays import array_rows
from graphcert.pages.frame import render, tone_of
from graphcert.pages.plot import peak_text, plotted
from graphcert.results import accuracy
from graphcert.results import fp16 as wording
from graphcert.results.fp16 import Fp16ReportData
from graphcert.results.invocation import Invocation

_LISTED = 12


def page(report: Fp16ReportData, invocation: Invocation) -> str:
    """The verdict, a plot of how large the tensors get, and the nodes around the first overflow."""
    scene, tensors = report._scene, report.tensors
    tone = tone_of(report.exit_code, "proved" if report.verdict == "proved_safe" else "tested")

    def urgency(name: str) -> tuple[bool, bool, float]:
        """The culprit comes first, then what else overflows, and then the largest."""
        tensor = tensors[name]
        shown = tensor.proved if report.verdict == "proved_safe" else tensor.measured
        return name != scene.culprit, tensor.status != "overflows", -shown.peak if shown else 0

    largest = sorted((name for name in tensors if name in scene.fp16 or name == scene.culprit), key=urgency)
    return render(
        "fp16",
        tone,
        invocation,
        report=report,
        wording=wording,
        accuracy=accuracy,
        error_plot=report.repair and error_plot.plotted(report.repair.sources, report.repair.max_error),
        scene=scene,
        plot=plotted(tensors, scene),
        largest={name: tensors[name] for name in largest[:_LISTED]},
        wide=sorted(scene.wide.items(), key=lambda item: -len(item[1])),
        peak_text=peak_text,
        inputs=list(array_rows(report.witness)),
    )
