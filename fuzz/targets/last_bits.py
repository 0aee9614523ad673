"""Differences that are no finding, since no two correct implementations agree on the last bits of these floats.

The judge measures noise in float64, so it has none to offer for that type. Nor does it know that another library's
cosine leaves 1e-8 where ours gives 0.
"""

from dataclasses import replace

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.window import Finding
from graphcert.interp.values import Held
from graphcert.verify.differences import flat, mismatch
from graphcert.verify.elementwise import distance
from graphcert.verify.evaluation import Evaluation

_ROOM = {4: 2.0**-21, 8: 2.0**-44}
"""How far a float of so many bytes may be off, as a share of its size: 4 ulps, and 256."""


def in_float64(finding: Finding, old: Evaluation, new: Evaluation) -> bool:
    """Whether two strict runs differ only in the last bits of float64 outputs."""
    if finding.kind not in ("value", "accuracy") or mismatch(old, new):
        return False
    differing = [(x, y) for x, y in zip(flat(old.outputs), flat(new.outputs)) if distance(x, y).any()]
    return bool(differing) and all(x.dtype == FLOAT64 and _is_near(x.array, y.array) for x, y in differing)


def with_folds_of(before: Graph, run: Evaluation, after: Graph) -> Graph | None:
    """`before`, with each constant that it computes as `after` has folded it, if that differs only in last bits.

    `run` is a strict one of `before`. It is None if there is no such constant.
    """
    known, kept = set(before.constants), {weight.digest for weight in before.constants.values()}
    folds = [weight for weight in after.constants.values() if weight.digest not in kept]
    nodes, taken = [], dict[str, Weight]()
    for node in before.nodes:
        fold = None
        if known.issuperset(node.reads):
            known.update(node.outputs)
            x = run[node.outputs[0]] if len(node.outputs) == 1 else None
            if isinstance(x, Held) and dtypes.is_float(x.dtype):
                fold = next((weight for weight in folds if _is_near(x.declared(), weight.array)), None)
        if fold is None:
            nodes.append(node)
        else:
            taken[node.outputs[0]] = fold
    return replace(before, nodes=tuple(nodes), constants={**before.constants, **taken}) if taken else None


def _is_near(x: Array, y: Array) -> bool:
    """A small element may have the error of the large ones beside it, up to that of a 1."""
    if (x.dtype, x.shape) != (y.dtype, y.shape) or x.dtype.itemsize not in _ROOM:
        return False
    room = _ROOM[x.dtype.itemsize]
    floor = min(1.0, float(np.abs(x[np.isfinite(x)]).max(initial=0)))
    with np.errstate(all="ignore"):
        return bool(np.isclose(y, x, room, room * floor, equal_nan=True).all())
