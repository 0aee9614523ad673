"""Checking what callers pass: bounds on sizes and values, masks, and seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.stated import (
    DimBounds,
    Masks,
    Stated,
    ValueBounds,
    by_dim,
    by_input,
    matching,
    stated_domain,
)

__all__ = [
    "DimBounds",
    "Masks",
    "Stated",
    "ValueBounds",
    "by_dim",
    "by_input",
    "checked_effort",
    "checked_error",
    "checked_seed",
    "matching",
    "stated_domain",
    "with_own_dims",
]


def checked_seed(seed: int) -> int:
    """The seed as an `int`. Raises `InputError` if it is none."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    return int(seed)


def checked_error(max_error: float) -> float:
    """The budget as a `float`. Raises `InputError` unless it is a share, and not a percentage."""
    if not isinstance(max_error, Real) or not 0 < max_error < 1:
        raise InputError(f"--max-error is a share between 0 and 1, such as 0.02 for 2%, not {max_error!r}")
    return float(max_error)


def checked_effort(effort: float) -> float:
    """The effort as a `float`. Raises `InputError` if it is none."""
    if not isinstance(effort, Real) or not 0 <= effort < math.inf:
        raise InputError(f"--effort is a number, 0 or more, not {effort!r}")
    return float(effort)


def with_own_dims(model: Model, samples: Sequence[Mapping[str, Any]], *rewritten: Graph) -> Model:
    """The model with a symbol of its own for each axis whose name these samples or rewrites show to be unreliable."""
    graph = ties.untied(model.graph, ties.contradicted(model.graph, samples))
    return replace(model, graph=ties.untied(graph, ties.exposed(graph, *rewritten)))
