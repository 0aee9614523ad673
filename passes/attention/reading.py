"""One attention block, as a fused op would have it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

import numpy as np

from graphcert.graph.dims import Dim, Shape
from graphcert.graph.traversal import nearest_first
from graphcert.passes.analysis.reordering import transposed
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.attention import masks
from graphcert.passes.attention.block import Block, block_ending_in
from graphcert.passes.attention.heads import Cache, Operand, Operands, cache_of, grouped
from graphcert.passes.attention.masks import Pattern
from graphcert.passes.attention.probe import Probe
from graphcert.passes.value import Unknown, Value

_MAX_BEHIND = 24


class Guess(IntEnum):
    """How much is left outside the fused op. Each is tried if the prover has refused the one before."""

    NOTHING = 0
    THE_MASK = 1
    THE_CACHE = 2


@dataclass(frozen=True)
class Reading:
    """`caches` are those of the keys and the values, if both have one. Without a `pattern` the mask stays as it is."""

    root: Value
    block: Block
    queries: Operand
    keys: Operand
    values: Operand
    caches: tuple[Cache, Cache] | None
    pattern: Pattern | None
    scale: float

    @property
    def shape(self) -> Shape:
        """That of the scores: batch, heads, queries and keys."""
        return *self.queries.shape[:3], self.keys.shape[2]

    @property
    def new(self) -> tuple[Operand, Operand]:
        """The keys and the values that are not in the cache yet."""
        return (self.caches[0].new, self.caches[1].new) if self.caches else (self.keys, self.values)

    @property
    def pasts(self) -> list[Value]:
        return [cache.past for cache in self.caches or ()]

    @property
    def is_aligned(self) -> bool:
        """Whether each query has a new key of its own, as the causal form of every fused op assumes."""
        return self.new[0].shape[2] == self.queries.shape[2]

    def result(self, heads: Value, mask_edge: list[Value]) -> Value:
        """What stands for the root, given the fused op's result. `mask_edge` is what it takes of the mask as it is."""
        root, order = self.root, self.block.order
        result = transposed(reshaped(root, heads, tuple(root.shape[axis] for axis in np.argsort(order))), order)
        *scored, values = (operand.source for operand in (self.queries, *self.new))
        sources = [values, *(_behind_norms(scored) if self.block.scores.needs_bounds else scored)]
        root.scope.look_through([root.name, result.name], {x.name for x in (*sources, *self.pasts, *mask_edge)})
        return result

    def mask_edge(self) -> list[Value]:
        """The addends, or the flags of those that only switch between two numbers."""
        values = (addend.value for addend in self.block.scores.addends)
        return [switch.flags if (switch := masks.switch_of(x)) else x for x in values]


def reading_of(root: Value, guess: Guess) -> Reading:
    """The rule does not apply if `root` ends no attention."""
    block, probe = block_ending_in(root), Probe()
    scores = block.scores
    leading = scores.frames[0][:-2]
    batch, heads = grouped(leading, scores.frames, scores.queries, probe)
    q, k = (
        Operands(x, leading, batch, heads, probe, is_turned=is_turned, scaled=True)
        for x, is_turned in ((scores.queries, False), (scores.keys, True))
    )
    mixed = tuple(root.shape[axis] for axis in np.argsort(block.order))[:-2]
    v = Operands(block.values, mixed, batch, heads, probe, is_turned=False, scaled=False)
    repeats = k.repeats if k.repeats == v.repeats else 1
    queries, keys, values = q.found(), k.found(repeats, as_heads=True), v.found(repeats, as_heads=True)
    old_keys, old_values = (cache_of(x, root, probe) if guess < Guess.THE_CACHE else None for x in (keys, values))
    caches = (old_keys, old_values) if old_keys and old_values and _go_together(old_keys, old_values) else None
    if not caches:
        keys, values = k.found(repeats), v.found(repeats)
    scale = scores.scale * queries.factor * keys.factor
    if not 1e-30 < scale < 1e30:
        raise Unknown
    shape = (*queries.shape[:3], keys.shape[2])
    pattern = masks.pattern_of(scores.addends, shape, probe) if guess < Guess.THE_MASK or not scores.addends else None
    return Reading(root, block, queries, keys, values, caches, pattern, _rounded(scale, queries.shape[3]))


def _go_together(keys: Cache, values: Cache) -> bool:
    return keys.present != values.present and keys.new.shape[:3] == values.new.shape[:3]


def _behind_norms(operands: list[Value]) -> list[Value]:
    """What the nearest norms take. A norm bounds all that follows it, whatever it is given."""

    def is_norm(x: Value) -> bool:
        return x.op.endswith(("LayerNormalization", "RMSNormalization"))

    def made_of(x: Value) -> list[Value]:
        return [] if is_norm(x) else [y for y in x.args if y.dtype == x.dtype and not y.is_constant]

    behind = list(islice(nearest_first(operands, made_of), _MAX_BEHIND))
    if len(behind) == _MAX_BEHIND:
        raise Unknown
    return [x.args[0] for x in behind if is_norm(x)]


def _rounded(scale: float, size: Dim) -> float:
    """In float32. Two rounded roots of the usual scale give the usual scale."""
    usual = float(np.float32(1 / math.sqrt(size))) if isinstance(size, int) else 0
    return usual if math.isclose(scale, usual, rel_tol=2.0**-23) else float(np.float32(scale))
