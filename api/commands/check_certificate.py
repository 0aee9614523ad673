"""`check_certificate`: does a saved certificate hold for these two models?

Anybody can write a certificate, so nothing in it is believed. Its trail is followed from the first model to the second,
and each claim is established again (`confirming.py`). A certificate of format 1 has no trail, so its models are
compared.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphcert.arguments import DimBounds, Masks, ValueBounds, stated_domain
from graphcert.commands.confirming import Given, confirmed
from graphcert.commands.dynamic import batches, with_free_interface
from graphcert.commands.own_files import run_file
from graphcert.commands.saved import Saved, mismatch, read_certificate, set_values
from graphcert.commands.verify import verify_rewrite
from graphcert.graph.domain_metadata import recorded_dims
from graphcert.graph.ir import Model
from graphcert.graph.read import Source, read_model
from graphcert.results import seal
from graphcert.results.certificate_check import CertificateCheck
from graphcert.verify.inputs.feeds import Feeds


def check_certificate(
    certificate: Saved,
    before: Source,
    after: Source,
    *,
    dims: DimBounds | None = None,
    ranges: ValueBounds | None = None,
    mask: Masks | None = None,
    inputs: Sequence[Feeds] | Feeds = (),
    rules: Sequence[object] | str | os.PathLike[str] = (),
    progress: Callable[[str], None] = lambda step: None,
) -> CertificateCheck:
    """Whether the certificate was made for these models, and each of its claims can be established again.

    `certificate` is the object, its JSON, or the path of that. It must cover the sizes in `dims`. `ranges`, `mask` and
    `inputs` are for the runs of the whole graph, as in `optimize`. The files among `rules` are run, for the ops that
    they define; no rule is needed.
    """
    saved = read_certificate(certificate)
    for item in rules if isinstance(rules, Sequence) and not isinstance(rules, str) else [rules]:
        if isinstance(item, str | os.PathLike):
            run_file(Path(item))
    progress("reading the models")
    old, new = read_model(before), read_model(after)
    if problem := mismatch(saved, (before, old), (after, new)) or _overreach(saved, old, new, dims):
        return CertificateCheck("invalid", False, problem)
    given = Given(ranges, mask, inputs, progress)
    if saved["format"] == 1:
        return _compared(saved, before, after, given)
    result = confirmed(saved, old, new, given)
    if result.verdict == "invalid" or seal.is_intact(saved):
        return result
    cause = "" if result.verdict == "valid" else f", and {result.message}"
    return CertificateCheck("invalid", False, f"it was changed after it was written{cause}")


def _overreach(saved: Mapping[str, Any], old: Model, new: Model, wanted: DimBounds | None) -> str | None:
    """What is wrong, without any run, with what the certificate or the user takes for granted."""
    if saved["whole_graph"]["evidence"] == "proved":
        return "its field 'whole_graph' says that runs are a proof"
    recorded = recorded_dims(new)
    for name, ends in saved["options"]["dims"].items():
        if recorded.get(name) != tuple(ends):
            return f"its field 'options' bounds {name!r} otherwise than the second model does"
    if not wanted:
        return None
    interface = with_free_interface(old.graph, batches(old.graph, saved["options"].get("dynamic")))
    sizes = stated_domain(replace(old, graph=interface), wanted, None, None).dims
    for name, (low, high) in recorded.items():
        if name in sizes and not low <= sizes[name][0] <= sizes[name][1] <= high:
            return f"the second model holds only for {name}={low}:{high}"
    return None


def _compared(saved: Mapping[str, Any], before: Source, after: Source, given: Given) -> CertificateCheck:
    """The first certificates lack some of the options."""
    options = saved["options"]
    found = verify_rewrite(
        before,
        after,
        dims=options["dims"],
        ranges=given.ranges,
        mask=given.mask,
        inputs=given.inputs,
        outputs=options.get("outputs"),
        set=set_values(options),
        freeze=options.get("freeze", False),
        dynamic=options.get("dynamic"),
        trust_declared=options.get("trust_declared", False),
        seed=saved["seed"],
        progress=given.progress,
    )
    domain = found.dims, found.ranges, found.masks, found.assumptions
    if found.verdict == "equivalent":
        unconfirmed = "the evidence for each rewrite is not confirmed, since format 1 does not hold the rewrites"
        return CertificateCheck(
            "valid", False, f"the models are equivalent ({found.evidence}), but {unconfirmed}", *domain
        )
    message = f"comparing the models is {found.verdict}: {found.message}{given.advice(saved)}"
    return CertificateCheck("invalid" if found.verdict == "different" else "inconclusive", False, message, *domain)
