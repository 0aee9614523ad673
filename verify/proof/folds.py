"""Confirming what a node of constants gives.

The prover takes such a node's results as constants, and needs the very bits that a fold would store. It cannot compute
those, since the last bits of a sine or of a long sum are the interpreter's own. So the interpreter *proposes* them, and
is not trusted: `evaluator.py` encloses each result anew, and the proposal must lie within.

A proposal that lies outside is a `WrongFold`, which shows a fault in graphcert itself. One that the evaluator cannot
follow, or encloses only loosely, is `TooHard`.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Node, Weight
from graphcert.ops import registry, undefined
from graphcert.ops.tensor import Tensor, ValueNeeded, constant
from graphcert.verify.proof.enclosures import MAX_INEXACT, Enclosure, at_ends
from graphcert.verify.proof.evaluator import evaluate
from graphcert.verify.proof.terms import TooHard

Folded: TypeAlias = Array | tuple[Array, ...]
"""A tensor or a sequence, in its declared type."""

Proposer: TypeAlias = Callable[[Node, Sequence[Weight], int], Sequence[Folded] | None]
"""What a node gives for each of its outputs, on these operands. None if it fails, or needs more than so many elements.

`verify/proposals.py` has the interpreter's.
"""

_T = TypeVar("_T")

_LOOSE = 2.0**-10
"""An enclosure wider than this share of the tensor's largest element, and than two of its ulps, confirms nothing."""


class WrongFold(Exception):
    def __init__(self, node: Node) -> None:
        super().__init__(f"a second evaluator refutes what graphcert computes for a {node.kind} of constants")


def is_undefined(node: Node, operands: Sequence[Weight], results: Sequence[Folded]) -> bool:
    """Whether the standard gives the node no result here. A no holds only once the `results` are confirmed."""
    if node.kind not in undefined.by_kind():
        return False
    run = undefined.NodeRun(node, [weight.array for weight in operands], _members(node, results))
    return undefined.why_undefined(run) is not None


def confirm(node: Node, operands: Sequence[Weight], proposed: Sequence[Folded]) -> None:
    """Raises unless the node may give the `proposed` results on these operands."""
    if node.subgraphs:
        raise TooHard
    arrays = _members(node, proposed)
    definition, given = registry.definition(node), iter(operands)
    inputs = [next(given).array if name else None for name in node.inputs]
    try:
        if definition.direct:  # Its definition is NumPy already.
            made = registry.call(definition.function, node, inputs)
            results = [tuple(map(constant, y)) if isinstance(y, tuple) else constant(np.asarray(y)) for y in made]
        else:
            results = registry.call(definition.function, node, [x if x is None else constant(x) for x in inputs])
    except (GraphcertError, ValueNeeded):
        raise TooHard from None
    if len(proposed) != len(results) or _types(node, proposed) != _types(node, results):
        raise WrongFold(node)
    room = max(MAX_INEXACT, sum(x.size for x in (*arrays, *inputs) if x is not None))
    pairs = list(zip(arrays, evaluate(_members(node, results), room), strict=True))
    with np.errstate(all="ignore"):
        if not all(_lies_within(*pair) for pair in pairs):
            raise WrongFold(node)
        if any(_is_loose(*pair) for pair in pairs):
            raise TooHard


def _members(node: Node, values: Sequence[_T | tuple[_T, ...]]) -> list[_T]:
    """The tensors of the outputs that the node names."""
    named = (value for name, value in zip(node.outputs, values) if name)
    return [x for value in named for x in (value if isinstance(value, tuple) else (value,))]


def _types(node: Node, values: Sequence[Folded | Tensor | tuple[Tensor, ...]]) -> list[object]:
    named = (value for name, value in zip(node.outputs, values) if name)
    return [[(y.dtype, y.shape) for y in x] if isinstance(x, tuple) else (x.dtype, x.shape) for x in named]


def _lies_within(proposed: Array, enclosure: Enclosure) -> bool:
    """A NaN may have any bits."""
    if not dtypes.is_float(proposed.dtype):
        return bool(np.array_equal(proposed, enclosure.low))
    low, high = at_ends(lambda end: end.astype(proposed.dtype, copy=False), enclosure)
    if enclosure.is_exact:
        bits = f"u{proposed.itemsize}"
        doubtful = proposed.view(bits) != low.view(bits)
    else:
        doubtful = ~((low <= proposed) & (proposed <= high))
    return not doubtful.any() or bool((np.isnan(proposed[doubtful]) & np.isnan(low[doubtful])).all())


def _is_loose(proposed: Array, enclosure: Enclosure) -> bool:
    if enclosure.is_exact:
        return False
    low, high = (end[np.isfinite(end)].astype(FLOAT64) for end in enclosure)
    share = max(_LOOSE, 2 * 2.0 ** -dtypes.float_format(proposed.dtype)[0])
    return bool((high - low).max(initial=0) > share * np.abs(low).max(initial=0))
