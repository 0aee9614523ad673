"""What the JSON reports of `optimize`, `verify` and `fp16` have in common."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.ir import Graph

_KEYS = {"pass_name": "pass"}
"""The key of each field that Python does not allow to have that name."""


def as_json(version: int, result: Any, *, without: Collection[str] = ()) -> dict[str, Any]:
    """The report of a result, which is a dataclass: its `format`, and its fields but for those that it goes `without`.

    The fields `dims` and `ranges` become the `domain`, with `masks` if there are any.
    """
    report = {"format": version, **_fields(result, without)}
    report["domain"] = {"dims": report.pop("dims"), "ranges": report.pop("ranges")}
    if masks := report.pop("masks"):
        report["domain"]["masks"] = masks
    return report


def assumed_dims(graph: Graph, domain: Domain) -> dict[str, tuple[int, int]]:
    """The bounds of each dim: those that the user states, or else those of the graph's own symbol."""
    return {symbol.name: (symbol.low, symbol.high) for symbol in input_symbols(graph)} | dict(domain.dims)


def _fields(record: Any, without: Collection[str] = ()) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record) if field.name not in without)
    return {_KEYS.get(name, name): plain(getattr(record, name)) for name in names}


def plain(value: Any) -> Any:
    """The value as dicts and lists, with None for each infinity and NaN, such as the open end of a range."""
    if dataclasses.is_dataclass(value):
        return _fields(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
