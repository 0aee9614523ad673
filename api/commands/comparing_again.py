"""Checking what has no trail, by comparing its two models: a report of `verify`, or a certificate of format 1."""

from collections.abc import Iterator, Mapping
from typing import Any

from graphcert.arguments import checked_effort
from graphcert.commands.saved import Given, only, set_values
from graphcert.commands.verify import Question, Verification, verified
from graphcert.graph.ir import Model
from graphcert.graph.read import Source
from graphcert.results.certificate_check import CertificateCheck
from graphcert.results.json_fields import plain
from graphcert.results.verification import grounds, headline
from graphcert.results.wording import counted
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.proof.links import Link, Links


def of_format_1(saved: Mapping[str, Any], before: Source, after: Source, given: Given) -> CertificateCheck:
    """Its dims are known to be those that the second model records."""
    options = SearchOptions(seed=saved["seed"], progress=given.progress)
    question = Question((saved["options"]["dims"], given.ranges, given.mask), given.inputs)
    found = verified(before, after, question, options)
    if found.verdict != "equivalent":
        return _not_equivalent(found, given.advice(saved))
    unconfirmed = "the evidence for each rewrite is not confirmed, since format 1 does not hold the rewrites"
    message = f"the models are equivalent ({found.evidence}), but {unconfirmed}"
    return CertificateCheck("valid", False, message, *_domain(found))


def of_report(saved: Mapping[str, Any], before: Source, after: Source, new: Model, given: Given) -> CertificateCheck:
    """The proof follows the report's chain, and guesses no pair of its own. The trials are all made again."""
    asked, chain = saved["options"], [Link(*link) for link in saved["chain"]]
    options = SearchOptions(
        seed=saved["seed"],
        nonfinite=asked["nonfinite"],
        progress=given.progress,
        effort=max(1, checked_effort(asked["effort"])),
        links=Links(chain),
    )
    edits = set_values(asked, new.graph), asked["freeze"], asked["dynamic"]
    stated = given.dims, given.ranges, given.mask
    question = Question(stated, given.inputs, saved["outputs"], *edits, asked["trust_declared"])
    found = verified(before, after, question, options)
    if found.verdict != "equivalent":
        return _not_equivalent(found, given.advice(saved))
    unproved = (link for link in chain if link not in options.links.proved)
    doubts = [*_doubts(saved, found, given), *(f"{x.after!r} is not proved equal to {x.before!r}" for x in unproved)]
    if doubts:
        message = f"a claim is not confirmed: {doubts[0]}{given.advice(saved)}"
        return CertificateCheck("inconclusive", False, message, *_domain(found))
    message = f"along a chain of {counted(len(chain), 'pair')}, {headline(found)}: {grounds(found)}"
    return CertificateCheck("valid", True, message, *_domain(found))


def _doubts(saved: Mapping[str, Any], found: Verification, given: Given) -> Iterator[str]:
    if saved["evidence"] == "proved" != found.evidence:
        yield "the models are only tested, and not proved"
    yield from (f"the {part} is not proved" for part in saved["proved"] if part not in found.proved)
    yield from (f"it does not say that {text}" for text in found.assumptions if text not in saved["assumptions"])
    if found.to_json()["domain"] != saved["domain"]:
        yield "its field 'domain' is not the one that was checked"
    if found.trials < saved["trials"] or any(sizes not in plain(found.sizes) for sizes in saved["sizes"]):
        yield f"there were {found.trials} trials, and not the {saved['trials']} at the sizes that are claimed"
    if saved["options"]["samples"] and not given.inputs:
        yield "its samples were not run"


def _not_equivalent(found: Verification, advice: str) -> CertificateCheck:
    message = f"comparing the models is {found.verdict}: {found.message}{advice}"
    return CertificateCheck(
        "invalid" if found.verdict == "different" else "inconclusive", False, message, *_domain(found)
    )


def _domain(found: Verification) -> tuple[Any, Any, Any, tuple[str, ...]]:
    """The last fields of a `CertificateCheck`."""
    return found.dims, found.ranges, found.masks, (*only(found.outputs), *found.assumptions)
