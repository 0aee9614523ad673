"""Lower bounds on integers that an op demands to be at least some dim.

A fused attention demands that a row's length is at least that of the step, and then takes the one from the other.
Intervals lose that the difference is not negative, and with it that every query sees a key. So such a bound is kept as
a dim until the subtraction is done.
"""

import itertools
import math
from collections.abc import Mapping

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT64
from graphcert.ops import prim
from graphcert.ops.demands import demand_of
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Bounds

_EXACT = 2**53
_MAX_STEPS = 4
_MAX_ATOMS = 6


def as_demanded(x: Tensor, plain: Bounds, known: Mapping[Tensor, Bounds]) -> Bounds:
    """The `plain` bounds of a choice between integers, raised to what a run that does not fail gives it."""
    if x.dtype != INT64:
        return plain
    flag, least = _scalar(x.args[0]), None
    if (demanded := _demanded(x)) is not None:
        least = _lowest(demanded)
    elif flag is not None:
        chosen, otherwise = (_floor(option, known, _MAX_STEPS) for option in x.args[1:])
        if chosen is not None and otherwise is not None:
            least = min(_lowest(chosen, flag, 1), _lowest(otherwise, flag, 0))
    if least is None or abs(least) >= _EXACT or least > plain.high.min():  # In the last case no run succeeds.
        return plain
    return plain.within(least, math.inf)


def _scalar(x: Tensor) -> Dim | None:
    return x.known.item() if x.known is not None and x.known.size == 1 else None


def _demanded(x: Tensor) -> Dim | None:
    """The dim that each element of `x` must reach, if `x` is the result of `demands.within`."""
    if x.function != "where" or demand_of(x.args[0]) is None or x.args[1] is not x.args[2]:
        return None
    table, index = x.args[0].args
    if table.shape != (1,) or index.function != "where" or _scalar(index.args[2]) != 1:
        return None
    holds = index.args[0]  # Where it does not, the index is out of range.
    for check in holds.args if holds.function == "and" else [holds]:
        if check.function == "le" and check.args[1] is x.args[1]:
            return _scalar(check.args[0])
    return None


def _floor(x: Tensor, known: Mapping[Tensor, Bounds], steps: int) -> Dim | None:
    """A dim that no element of `x` is below."""
    if (value := _scalar(x)) is not None:
        return value
    if not steps or x not in known or known[x].range.peak >= _EXACT:  # Past that it may have wrapped.
        return None
    if isinstance(x.prim, prim.Reshape | prim.Broadcast):
        return _floor(x.args[0], known, steps - 1)
    if x.function in ("add", "sub") and (other := _scalar(x.args[1])) is not None:
        own = _floor(x.args[0], known, steps - 1)
        return None if own is None else own + other if x.function == "add" else own - other
    return _demanded(x)


def _lowest(dim: Dim, flag: Dim = 0, value: int = 0) -> float:
    """A number that `dim` is not below while the `flag`, which is 0 or 1, has that `value`.

    A polynomial that is linear in each of its atoms is least at a corner of their bounds.
    """
    polynomial, condition = dims.terms(dim), dims.terms(flag)
    atoms = list(dict.fromkeys(atom for monomial in (*polynomial, *condition) for atom in monomial))
    is_linear = all(len(set(monomial)) == len(monomial) for monomial in polynomial)
    has_only_corners = all(atom.high - atom.low <= 1 for monomial in condition for atom in monomial)
    if not (is_linear and has_only_corners) or len(atoms) > _MAX_ATOMS:
        return dims.bounds(dim)[0]
    least = math.inf
    for corner in itertools.product(*((atom.low, atom.high) for atom in atoms)):
        at = dict(zip(atoms, corner))
        own, flagged = (
            sum(factor * math.prod(at[atom] for atom in monomial) for monomial, factor in terms.items())
            for terms in (polynomial, condition)
        )
        least = min(least, own) if bool(flagged) == bool(value) else least
    return least
