"""`check_certificate`: does a saved certificate hold for these two models?

Anybody can write a certificate, so nothing in it is believed. Its evidence is gathered again: the rewrites are
*replayed* on the first model, and must give the second. Where they cannot be, the two models are compared.
"""

import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jsonschema
import numpy as np

from graphcert.commands.optimize import Optimized, list_passes, optimize
from graphcert.commands.own_rules import RuleSources, own_rules
from graphcert.commands.verify import Verification, verify_rewrite
from graphcert.graph.domain_metadata import stamped_domain
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Model
from graphcert.graph.read import Source, read_model
from graphcert.passes.rule import Rule
from graphcert.results import fingerprints
from graphcert.results.certificate import FORMAT, Certificate
from graphcert.results.certificate_check import CertificateCheck
from graphcert.verify import hashing
from graphcert.verify.inputs.feeds import Feeds

Saved: TypeAlias = Certificate | Mapping[str, Any] | str | os.PathLike[str]

_MAX_BYTES = 1 << 26
_EVIDENCE = ("rewrites", "rejected", "declined", "not_run", "output_shapes", "domain")
"""The fields that a replay must give again."""
_TRUSTING = ", if the types that the first model declares are right"


class _NamedModel(NamedTuple):
    """What a certificate says of one of its two models, which messages call by `name`."""

    name: str
    sha256: str
    data: list[str]
    nodes: int


def check_certificate(
    certificate: Saved,
    before: Source,
    after: Source,
    *,
    inputs: Sequence[Feeds] | Feeds = (),
    rules: RuleSources = (),
    progress: Callable[[str], None] = lambda step: None,
) -> CertificateCheck:
    """Whether the certificate was made for these models, and its evidence can be gathered again.

    `certificate` is the object, its JSON, or the path of that. `inputs` are samples and `rules` are your own, as
    `optimize` takes them.
    """
    saved = _read(certificate)
    progress("reading the models")
    old, new = read_model(before), read_model(after)
    first = _NamedModel("the first model", saved["sha256_before"], saved["data_before"], saved["nodes_before"])
    second = _NamedModel("the second model", saved["sha256_after"], saved["data_after"], saved["nodes_after"])
    for problem in (*_mismatches(first, second, before, old), *_mismatches(second, first, after, new)):
        return CertificateCheck("invalid", False, problem)

    options = saved["options"]
    masks = saved["domain"].get("masks")
    settings = {"ranges": _ranges(saved), "mask": masks, "inputs": inputs, "seed": saved["seed"], "progress": progress}
    settings |= _edits(options)
    again = _replayed(before, options, own_rules(rules), settings)
    if again is None:
        obstacle = "it names rules that are not built in; pass yours with --rules"
    elif not _is_same_model(again._result, new):
        obstacle = "they now give another model"
    else:
        fresh = again.certificate.to_json()
        differs = next((name for name in _EVIDENCE if fresh[name] != saved[name]), None)
        if differs is None:
            return _confirmed(again.certificate)
        same_code = saved["made_by"]["code"] == fingerprints.maker().code
        if same_code and options["samples"] == again.certificate.options.samples:
            message = f"its field {differs!r} is not what the rewrites give when made again"
            return CertificateCheck("invalid", False, message)
        obstacle = f"its field {differs!r} is not what they now give"
    bounds = {name: ends for name, ends in saved["domain"]["dims"].items() if name in options["dims"]}
    return _by_comparison(
        verify_rewrite(before, after, dims=bounds, **settings), obstacle, trusting=settings["trust_declared"]
    )


def _confirmed(certificate: Certificate) -> CertificateCheck:
    counts = Counter[str]()
    for rewrites in certificate.rewrites:
        counts[rewrites.evidence] += rewrites.count
    message = f"made again, {counts['proved']} rewrites are proved and {counts['tested']} tested"
    return CertificateCheck("valid", True, message + _TRUSTING * certificate.options.trust_declared)


def _by_comparison(compared: Verification, obstacle: str, *, trusting: bool) -> CertificateCheck:
    """The verdict where the `obstacle` kept a replay from giving one."""
    if compared.verdict == "equivalent":
        unconfirmed = f"the evidence for each rewrite is not confirmed, since {obstacle}"
        equivalent = f"the models are equivalent ({compared.evidence}){_TRUSTING * trusting}"
        return CertificateCheck("valid", False, f"{equivalent}, but {unconfirmed}")
    message = f"comparing the models is {compared.verdict}: {compared.message}"
    return CertificateCheck("invalid" if compared.verdict == "different" else "inconclusive", False, message)


def _read(certificate: Saved) -> Mapping[str, Any]:
    """The certificate's JSON. Raises `InputError` unless it follows the schema."""
    name, text = _name_and_text(certificate)
    try:
        saved: Mapping[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{name} is not a certificate: it is not JSON, or it is cut short") from None
    if isinstance(saved, dict) and isinstance(saved.get("format"), int) and saved["format"] > FORMAT:
        raise InputError(f"{name} has the format {saved['format']}, which needs a later graphcert")
    schema = json.loads(resources.files("graphcert").joinpath("certificate.schema.json").read_bytes())
    try:
        jsonschema.validate(saved, schema)
    except jsonschema.ValidationError as error:
        problem = f"{error.json_path}: {error.message[:200]}"
        raise InputError(f"{name} is not a certificate of `optimize`: {problem}") from None
    return saved


def _name_and_text(certificate: Saved) -> tuple[str, bytes]:
    """What messages call it, and its JSON as a file would hold it."""
    if isinstance(certificate, Certificate):
        certificate = certificate.to_json()
    if isinstance(certificate, Mapping):
        return "this", json.dumps(certificate).encode()
    try:
        with Path(certificate).open("rb") as file:
            return str(certificate), file.read(_MAX_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {certificate}: {error.strerror}") from None


def _ranges(saved: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """The ranges of the inputs, in which JSON has a null for an open end."""
    return {
        name: (-math.inf if low is None else low, math.inf if high is None else high)
        for name, (low, high) in saved["domain"]["ranges"].items()
    }


def _mismatches(named: _NamedModel, other: _NamedModel, source: Source, model: Model) -> Iterator[str]:
    """The ways in which a model is not the `named` one."""
    digest = fingerprints.sha256(source)
    if digest != named.sha256 and digest == other.sha256:
        yield "give the original first, then the result"
    elif digest != named.sha256:
        yield f"{named.name} is not the one that it was made for"
    if list(fingerprints.of_data(model.data_files)) != named.data:
        yield f"the external data of {named.name} has changed"
    if model.graph.node_count != named.nodes:
        yield f"{named.name} has {model.graph.node_count:,} nodes, not {named.nodes:,}"


def _edits(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for the edits that `optimize` and `verify` share. Earlier certificates lack these options."""
    try:
        values = {
            name: np.array(x["elements"], object).reshape(x["shape"]) for name, x in options.get("set", {}).items()
        }
    except (ValueError, TypeError):
        raise InputError(
            "this is not a certificate of `optimize`: a value in its `set` does not fit its shape"
        ) from None
    flags = {name: options.get(name, False) for name in ("freeze", "trust_declared")}
    return {"outputs": options.get("outputs"), "set": values, "dynamic": options.get("dynamic"), **flags}


def _replayed(
    before: Source, options: Mapping[str, Any], rules: Sequence[Rule], settings: Mapping[str, Any]
) -> Optimized | None:
    """The first model optimized again as the certificate says; None if that needs rules that are not at hand."""
    given = {rule.name: rule for rule in rules}
    known = {name for own in list_passes() for name in (own.name, *(rule.name for rule in own.rules))}
    known |= {"custom", *options["rules"]} if options["rules"] else set()
    if not given.keys() >= set(options["rules"]) or not known.issuperset(
        [*(options["passes"] or ()), *options["skip"], *options["enable"]]
    ):
        return None
    return optimize(
        before,
        dims=options["dims"],
        passes=options["passes"],
        skip=options["skip"],
        enable=options["enable"],
        specialize=options["specialize"],
        rules=[given[name] for name in options["rules"]],
        target=options.get("target"),
        opset=options.get("opset"),
        lower=options.get("lower", ()),
        **settings,
    )


def _is_same_model(ours: Model, theirs: Model) -> bool:
    return _interface(ours) == _interface(theirs) and hashing.is_same(ours.graph, theirs.graph)


def _interface(model: Model) -> tuple[object, ...]:
    """Its ports as they are declared, its defaults, and the sizes that it holds for."""
    graph = model.graph
    ports = [(port.name, port.source) for port in (*graph.inputs, *graph.outputs)]
    defaults = {name: weight.digest for name, weight in graph.defaults.items()}
    return ports, defaults, stamped_domain(model).dims
