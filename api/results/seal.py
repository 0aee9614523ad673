"""The *seal* of a certificate: a checksum, which shows that it was edited or damaged. It is no signature.

It is all that guards the fields which tell of the run and claim nothing of the models, such as `hints`.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

_UNSEALED = ("seal", "made_by")
"""A certificate holds whoever made it."""


def sealed(report: Mapping[str, Any]) -> dict[str, Any]:
    return {**report, "seal": _checksum(report)}


def is_intact(report: Mapping[str, Any]) -> bool:
    return bool(report["seal"] == _checksum(report))


def _checksum(report: Mapping[str, Any]) -> str:
    """Tools for JSON may sort the keys, and make floats of all numbers."""
    fields = json.loads(json.dumps({key: report[key] for key in report if key not in _UNSEALED}), parse_int=float)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
