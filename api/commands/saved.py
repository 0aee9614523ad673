"""A saved certificate: reading it, and whether two models are those that it names."""

import json
import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jsonschema
import numpy as np

from graphcert.graph.dtypes import Array
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Model
from graphcert.graph.read import Source
from graphcert.results import fingerprints
from graphcert.results.certificate import FORMAT, Certificate

Saved: TypeAlias = Certificate | Mapping[str, Any] | str | os.PathLike[str]

_MAX_BYTES = 1 << 31
_MAX_PIPED = 1 << 26
"""Of a file that does not say its size."""


class _NamedModel(NamedTuple):
    """What a certificate says of one of its two models, which messages call by `name`."""

    name: str
    sha256: str
    data: list[str]
    nodes: int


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
            return str(certificate), file.read(min(os.fstat(file.fileno()).st_size or _MAX_PIPED, _MAX_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {certificate}: {error.strerror}") from None


def mismatch(saved: Mapping[str, Any], before: tuple[Source, Model], after: tuple[Source, Model]) -> str | None:
    """How the models, each as it is given and as it is read, are not the certificate's."""
    first = _NamedModel("the first model", saved["sha256_before"], saved["data_before"], saved["nodes_before"])
    second = _NamedModel("the second model", saved["sha256_after"], saved["data_after"], saved["nodes_after"])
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
    if model.graph.node_count != named.nodes:
        yield f"{named.name} has {model.graph.node_count:,} nodes, not {named.nodes:,}"


def set_values(options: Mapping[str, Any]) -> dict[str, Array]:
    """What `--set` made of each input."""
    try:
        return {name: np.array(x["elements"], object).reshape(x["shape"]) for name, x in options.get("set", {}).items()}
    except (ValueError, TypeError):
        raise InputError(
            "this is not a certificate of `optimize`: a value in its `set` does not fit its shape"
        ) from None
