"""`check_certificate`: does a saved certificate hold for these two models?

Anybody can write a certificate, so nothing in it is believed. Its trail is followed from the first model to the second,
and each claim is established again (`confirming.py`). A report of `verify` and a certificate of format 1 have no trail,
so their models are compared (`comparing_again.py`).
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphcert.arguments import DimBounds, Masks, ValueBounds, stated_domain
from graphcert.commands.comparing_again import of_format_1, of_report
from graphcert.commands.confirming import confirmed
from graphcert.commands.dynamic import batches, with_free_interface
from graphcert.commands.own_files import run_file
from graphcert.commands.saved import Given, Saved, is_report, mismatch, read_certificate
from graphcert.graph.domain_metadata import recorded_dims
from graphcert.graph.ir import Model
from graphcert.graph.read import Source, read_model
from graphcert.results import seal
from graphcert.results.certificate_check import CertificateCheck
from graphcert.verify.inputs import ties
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

    `certificate` is the object, its JSON, or the path of that. It may also be a report of `verify_rewrite`. The
    domain is that of the models, with `dims`, `ranges` and `mask`, and `inputs` adds samples. The files among `rules`
    are run, for the ops that they define; no rule is needed.
    """
    saved = read_certificate(certificate)
    for item in rules if isinstance(rules, Sequence) and not isinstance(rules, str) else [rules]:
        if isinstance(item, str | os.PathLike):
            run_file(Path(item))
    progress("reading the models")
    old, new = read_model(before), read_model(after)
    problem = mismatch(saved, (before, old), (after, new))
    if problem := problem or (None if is_report(saved) else _overreach(saved, old, new, dims)):
        return CertificateCheck("invalid", False, problem)
    given = Given(dims, ranges, mask, inputs, progress)
    if not is_report(saved) and saved["format"] == 1:
        return of_format_1(saved, before, after, given)
    result = of_report(saved, before, after, new, given) if is_report(saved) else confirmed(saved, old, new, given)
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
    interface = ties.untied(interface, set(map(tuple, saved["trail"]["untied"] if "trail" in saved else ())))
    sizes = stated_domain(replace(old, graph=interface), wanted, None, None).dims
    for name, (low, high) in recorded.items():
        if name in sizes and not low <= sizes[name][0] <= sizes[name][1] <= high:
            return f"the second model holds only for {name}={low}:{high}"
    return None
