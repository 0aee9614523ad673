"""A saved certificate, or a report of `verify`: reading it, and whether two models are those that it names."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jsonschema
import numpy as np
from google.protobuf.message import DecodeError

from graphcert.arguments import DimBounds, Masks, ValueBounds
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.ir import Graph, Model
from graphcert.graph.read import Source
from graphcert.results import fingerprints
from graphcert.results.certificate import FORMAT, Certificate
from graphcert.results.verification import VerificationData
from graphcert.verify.inputs.feeds import Feeds
from graphcert.verify.trail.weights import weight_of, weights_in

Saved: TypeAlias = Certificate | VerificationData | Mapping[str, Any] | str | os.PathLike[str]

_MAX_BYTES = 1 << 31
_MAX_PIPED = 1 << 26
"""Of a file that does not say its size."""


@dataclass(frozen=True)
class Given:
    """What the user gives to a check. The ranges and masks that a certificate states play no part in it."""

    dims: DimBounds | None
    ranges: ValueBounds | None
    mask: Masks | None
    inputs: Sequence[Feeds] | Feeds
    progress: Callable[[str], None]

    def advice(self, saved: Mapping[str, Any]) -> str:
        """The end of a message, which names the flags that the certificate was made with and that are not given."""
        domain = saved["domain"]
        used = {"--inputs": saved["options"]["samples"], "--range": domain["ranges"], "--mask": domain.get("masks")}
        used["--dim"] = is_report(saved) and saved["options"]["dims"]  # The result of `optimize` records its own.
        own = self.inputs, self.ranges, self.mask, self.dims
        flags = [flag for flag, given in zip(used, own) if used[flag] and not given]
        return f"; it was made with {' and '.join(flags)}, so pass the same" if flags else ""


class _NamedModel(NamedTuple):
    """What a certificate says of one of its two models, which messages call by `name`."""

    name: str
    sha256: str
    data: list[str]
    nodes: int | None


def read_certificate(certificate: Saved) -> Mapping[str, Any]:
    """The certificate's JSON. Raises `InputError` unless it follows the schema."""
    name, text = _name_and_text(certificate)
    try:
        saved: Mapping[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{name} is not a certificate: it is not JSON, or it is cut short") from None
    if isinstance(saved, dict) and isinstance(saved.get("format"), int) and saved["format"] > FORMAT:
        raise InputError(f"{name} has the format {saved['format']}, which needs a later graphcert")
    schema = json.loads(resources.files("graphcert").joinpath("certificate.schema.json").read_bytes())
    if isinstance(saved, dict) and is_report(saved):
        if saved["verdict"] != "equivalent" or "chain" not in saved:
            cause = "only `verify` writes one that can, for an `equivalent` without --lossy; run that again"
            raise InputError(f"{name} is a report that cannot be checked: {cause}")
        schema = {"$ref": "#/$defs/report", "$defs": schema["$defs"]}
    if fault := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(saved)):
        problem = f"{fault.json_path}: {fault.message[:200]}"
        raise InputError(f"{name} is not a certificate of `optimize`, or a report of `verify`: {problem}")
    return saved


def is_report(saved: Mapping[str, Any]) -> bool:
    return "verdict" in saved


def _name_and_text(certificate: Saved) -> tuple[str, bytes]:
    """What messages call it, and its JSON as a file would hold it."""
    if isinstance(certificate, Certificate | VerificationData):
        certificate = certificate.to_json()
    if isinstance(certificate, Mapping):
        return "this", json.dumps(certificate).encode()
    try:
        with Path(certificate).open("rb") as file:
            return str(certificate), file.read(min(os.fstat(file.fileno()).st_size or _MAX_PIPED, _MAX_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {certificate}: {error.strerror}") from None


def mismatch(saved: Mapping[str, Any], before: tuple[Source, Model], after: tuple[Source, Model]) -> str | None:
    """How the models, each as it is given and as it is read, are not the certificate's."""
    first = _NamedModel("the first model", saved["sha256_before"], saved["data_before"], saved.get("nodes_before"))
    second = _NamedModel("the second model", saved["sha256_after"], saved["data_after"], saved.get("nodes_after"))
    return next(_mismatches(first, second, *before), None) or next(_mismatches(second, first, *after), None)


def _mismatches(named: _NamedModel, other: _NamedModel, source: Source, model: Model) -> Iterator[str]:
    """The ways in which a model is not the `named` one."""
    digest = fingerprints.sha256(source)
    if digest != named.sha256 and digest == other.sha256:
        yield "give the original first, then the result"
    elif digest != named.sha256:
        yield f"{named.name} is not the one that it was made for"
    if list(fingerprints.of_data(model.data_files)) != named.data:
        yield f"the external data of {named.name} has changed"
    if named.nodes not in (None, model.graph.node_count):
        yield f"{named.name} has {model.graph.node_count:,} nodes, not {named.nodes:,}"


def only(outputs: Sequence[str] | None) -> list[str]:
    """What a verdict on these outputs takes for granted."""
    return [f"no output counts but {', '.join(map(repr, outputs))}"] if outputs else []


def set_values(options: Mapping[str, Any], result: Graph) -> dict[str, Array]:
    """What `--set` made of each input."""

    def array(saved: Mapping[str, Any]) -> Array:
        if "weight" in saved:
            return weight_of(saved["weight"], weights_in([result])).array
        return np.array(saved["elements"], object).reshape(saved["shape"])

    try:
        return {name: array(saved) for name, saved in options.get("set", {}).items()}
    except (ValueError, TypeError, LookupError, DecodeError, ModelError):
        raise InputError("this is not a certificate of `optimize`: a value in its `set` cannot be read") from None
