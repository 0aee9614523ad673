"""Rules on one 16-bit float, tried on every value that it has.

If both terms read one and the same element of an fp16 or bf16 input, they are computed on all 65,536 bit patterns, in
strict and in exact mode. That settles what no algebra can: whether one rounds much worse, or overflows sooner. Terms
that read anything else, or that cannot be computed, give None.
"""

from typing import NamedTuple

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array, DType
from graphcert.verify.proof import ground, integers
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.terms import Term, TooHard, subterms

_MAX_CONSTANTS = 256
_ALLOWANCE = 8
"""`after` may be off by so many times the error of `before`, or so many ulps if that is more."""


class Enumerated(NamedTuple):
    """`same` floats, though a zero may change sign. `safe`: finite wherever `before` is, and about as accurate."""

    same: bool
    safe: bool


def enumerated(reasoner: Reasoner, a: Term, b: Term, dtype: DType, facts: Premises) -> Enumerated | None:
    """How the terms compare on every value. `dtype` is theirs.

    None unless both are functions of one such float, and of few constants.
    """
    parts = list(subterms([a, b], lambda x: x.kind != "load"))
    loads = [x for x in parts if x.kind == "load"]
    source = loads[0].holds if loads else None
    if source is None or source.itemsize != 2 or not all(reasoner.exact.same(loads[0], x, facts) for x in loads):
        return None
    try:
        grid = ground.grid(x for x in parts if x.ground)
        if integers.count(variable.args[0] for variable in grid) > _MAX_CONSTANTS:
            return None
        with np.errstate(all="ignore"):
            values = np.arange(1 << 16, dtype=np.uint16).view(source).astype(FLOAT64).reshape(-1, *[1] * len(grid))
        given = grid | dict.fromkeys(loads, values)
        old, old_exact, new, new_exact = np.broadcast_arrays(
            *(ground.evaluate(x, given, strict=strict).astype(FLOAT64) for x in (a, b) for strict in (True, False))
        )
    except TooHard:
        return None
    same = bool(((old == new) | (np.isnan(old) & np.isnan(new))).all())
    if not a.is_float:  # They were compared as float64, which cannot tell larger integers apart.
        return Enumerated(same and max(-a.low, a.high, -b.low, b.high) < 1 << 53, False)
    with np.errstate(all="ignore"):
        allowed = _ALLOWANCE * np.maximum(np.abs(old - old_exact), _ulps(old_exact, dtype))
        # Where `before` itself overflows, `after` need only be right in meaning.
        safe_if_finite = np.where(np.isfinite(old), np.abs(new - old_exact) <= allowed, np.isfinite(new_exact))
        safe_otherwise = np.isnan(old_exact) | (new_exact == old_exact)
    return Enumerated(same, bool(np.where(np.isfinite(old_exact), safe_if_finite, safe_otherwise).all()))


def _ulps(values: Array, dtype: DType) -> Array:
    bits, least, _ = dtypes.float_format(dtype)
    return np.asarray(np.ldexp(1.0, np.frexp(np.maximum(np.abs(values), 2.0**least))[1] - 1 - bits))
