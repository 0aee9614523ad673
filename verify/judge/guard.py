"""The guard: a quick look at whether two graphs agree on a trial, where there is other evidence that they do.

It draws no samples of noise, and takes two runs if they give the same bits and a third if not. It can only
acquit. Whatever it doubts goes to the judge, which takes many runs.
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph
from graphcert.interp.values import ABSENT, Held, Mode, RunValue, tensors
from graphcert.verify.differences import flat, is_nan
from graphcert.verify.elementwise import distance, ulps
from graphcert.verify.evaluation import Trial

_ROOM = 4
"""How many times the error of `before` that of `after` may be."""

_SHARES = (0.1, 0.5, 0.9, 0.99, 1.0)
"""The quantiles at which errors are compared."""

_CEILINGS = (2.0**8, 2.0**16, 2.0**24)
"""The elements up to each size are also compared on their own. The errors of masked scores, say, would hide theirs."""


@np.errstate(all="ignore")
def acquits(
    outputs: Callable[[Graph, Trial, Mode], Sequence[RunValue]], before: Graph, after: Graph, trial: Trial
) -> bool:
    """Whether both run, and `after` gives the same as `before` or is about as close to what `before` means."""
    try:
        was, now = (outputs(graph, trial, Mode.STRICT) for graph in (before, after))
        if _layout(was) != _layout(now):
            return False
        old, new = flat(was), flat(now)
        if is_all_nan(old):
            return False
        differing = [i for i, (x, y) in enumerate(zip(old, new)) if not _is_same(x, y)]
        if not differing:
            return True
        exact = outputs(before, trial, Mode.EXACT)
    except GraphcertError:
        return False
    truth = flat(exact)
    return _layout(exact) == _layout(was) and all(is_as_accurate(old[i], new[i], truth[i]) for i in differing)


def is_all_nan(outputs: Sequence[Held]) -> bool:
    """Such a run shows nothing, since anything may take the place of a NaN."""
    return any(x.size for x in outputs) and all(is_nan(x).all() for x in outputs)


def _layout(outputs: Sequence[RunValue]) -> list[object]:
    return [(x is ABSENT, isinstance(x, tuple), [(y.dtype, y.shape) for y in tensors(x)]) for x in outputs]


def _is_same(old: Held, new: Held) -> bool:
    return np.array_equal(old.array, new.array) or not distance(old, new).any()


def is_as_accurate(old: Held, new: Held, truth: Held) -> bool:
    """An element that is no finite number in one of the three runs must be the same in both real ones."""
    if not dtypes.is_float(old.dtype):
        return False
    own, theirs = distance(old, truth), distance(new, truth)
    finite = np.isfinite(own) & np.isfinite(theirs) & np.isfinite(truth.array)
    own = np.maximum(own, ulps(truth) / 2)
    if not finite.all() and distance(old, new)[~finite].any():
        return False
    sizes = np.abs(truth.array)
    groups = {int(group.sum()): group for group in (*(finite & (sizes <= most) for most in _CEILINGS), finite)}
    return all(_is_within(theirs[group], own[group]) for count, group in groups.items() if count)


def _is_within(errors: Array, allowed: Array) -> bool:
    """Both are sorted in place."""
    ranks = [int(share * (errors.size - 1)) for share in _SHARES]
    errors.sort()
    allowed.sort()
    return bool((errors[ranks] <= _ROOM * allowed[ranks]).all())
