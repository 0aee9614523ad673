"""What a trail says of a window, as JSON, and whether the evidence that is gathered again bears that out."""

from collections.abc import Iterable
from typing import NamedTuple

from graphcert.graph.window import Evidence, Splice, Stage
from graphcert.verify.rewrites.window_test import without_cropping
from graphcert.verify.trail.forms import Json

SIZES_SHOWN = 8


class Claim(NamedTuple):
    """That a `rule` of a pass made a rewrite with this `evidence`. One that `is_guess` is proved within a margin."""

    pass_name: str
    rule: str
    evidence: Evidence
    is_guess: bool = False

    def to_json(self) -> Json:
        own = self.evidence
        shown = {"evidence": own.kind, "how": own.how, "trials": own.trials, "proved": list(own.proved)}
        shown |= {"sizes": list(map(dict, own.sizes[:SIZES_SHOWN])), "bounded": own.bounded, "guess": self.is_guess}
        return {"pass": self.pass_name, "rule": self.rule, **shown}

    @staticmethod
    def of(saved: Json) -> "Claim":
        return Claim(saved["pass"], saved["rule"], evidence_of(saved), saved["guess"])


def claim_of(splice: Splice) -> Claim:
    return Claim(splice.pass_name, splice.window.rule, splice.evidence, splice.window.is_guess)


def claims_of(stages: Iterable[Stage]) -> list[Claim]:
    return [claim_of(splice) for stage in stages for splice in stage.splices]


def evidence_of(saved: Json) -> Evidence:
    sizes, proved = tuple(saved["sizes"]), tuple(saved.get("proved", ()))
    return Evidence(saved["evidence"], saved["how"], saved["trials"], sizes, saved.get("bounded"), proved)


def shortfall(found: Evidence, claimed: Evidence) -> str | None:
    """What is claimed and was not found, if anything. More trials than are claimed will do, and so will a proof."""
    if claimed.kind == "unchecked":
        return "it is said to be unchecked, and to have had trials" if claimed.trials or claimed.sizes else None
    if claimed.bounded and not found.bounded:
        return "it is not proved to stay within fp16"
    if (found.kind, claimed.kind) == ("proved", "tested"):
        return None
    if found.kind == "unchecked":
        return f"it cannot be checked: {found.how}"
    if found.kind != claimed.kind:
        return "it is only tested, and not proved"
    if missing := [part for part in claimed.proved if part not in found.proved]:
        return f"its {missing[0]} is not proved"
    if found.trials < claimed.trials or any(sizes not in found.sizes for sizes in claimed.sizes):
        return f"it had {found.trials} trials, and not the {claimed.trials} at the sizes that are claimed"
    return None if claimed.how in (found.how, without_cropping(found.how)) else f"what holds is this: {found.how}"
