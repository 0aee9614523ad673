"""The page of `verify`."""

from graphcert.graph.window import PARTS
from graphcert.pages import error_plot
from graphcert.pages.arrays import array_rows
from graphcert.pages.frame import Tone, render
from graphcert.results import accuracy
from graphcert.results import verification as wording
from graphcert.results.invocation import Invocation
from graphcert.results.verification import VerificationData


def page(verification: VerificationData, invocation: Invocation) -> str:
    """The verdict, the first wrong node beside its counterpart, and the inputs that show it."""
    tone: Tone = "failed" if verification.verdict == "different" else verification.evidence
    return render(
        "verify",
        tone,
        invocation,
        verification=verification,
        wording=wording,
        accuracy=accuracy,
        error_plot=verification.max_error and error_plot.plotted(verification.sources, verification.max_error),
        scene=verification._scene,
        standing={part: "proved" if part in verification.proved else "tested" for part in PARTS},
        inputs=list(array_rows(verification.counterexample)),
    )
