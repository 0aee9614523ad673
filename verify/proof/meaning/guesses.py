"""Proving a window that a rule has guessed at, such as an attention block against one fused op.

Either both sides do the same operations, or their terms are compared as those of two transformers are. That shows the
meaning for operands within `MARGIN`. An input that is only added to scores may also be `-inf` or the lowest float,
in a whole row too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphcert.graph import dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import FLOAT32, DType
from graphcert.graph.ir import Graph
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.ops.tensor import Tensor
from graphcert.verify.proof import integers
from graphcert.verify.proof.attempt import Attempt, Level
from graphcert.verify.proof.folds import Proposer
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.meaning.cut_elements import CutElements
from graphcert.verify.proof.meaning.proportion import ProportionMatcher
from graphcert.verify.proof.prover import Proof, Prover
from graphcert.verify.proof.terms import Term, TooHard
from graphcert.verify.proof.trace import Guard, TracedSide
from graphcert.verify.reliance.masks import additive_masks

MARGIN = 1e9
"""The scores of such operands are small enough for the lowest float32 to absorb them."""


class GuessProver(Prover):
    def _prove(self, before: Graph, after: Graph, assumed: Sequence[Dim]) -> Proof:
        same = self._by(_SameOperations, before, after, assumed)
        if same.level is not Level.INTERFACE or same.error:
            return same
        attempts: list[_SameMeaning] = []

        def attempt(*arguments: Any) -> Attempt:
            attempts.append(_SameMeaning(*arguments))
            return attempts[-1]

        meant = self._by(attempt, before, after, assumed)
        if meant.level < Level.MEANING:
            return same
        return replace(meant, bounds_guards=True, margin=MARGIN, loses_nan=any(one.loses_nan for one in attempts))


class _SameOperations(Attempt):
    """The costlier arguments cannot see through a softmax."""

    def _by_value(self, a: Term, b: Term, dtype: DType, facts: Premises) -> Level:
        return Level.INTERFACE


class _SameMeaning(Attempt):
    """It `loses_nan` if it has shown nothing for the rows in which `before` is NaN."""

    def __init__(
        self, before: Graph, after: Graph, assumed: Sequence[Dim], analyzer: Analyzer, propose: Proposer
    ) -> None:
        self._cut_elements = CutElements(lambda x: False)
        super().__init__(before, after, assumed, analyzer, propose, self._cut_elements, max_cases=1)
        self._masks = additive_masks(flow_of(before, analyzer))
        self.loses_nan = False

    def _facts(self, old: TracedSide, taken: Mapping[Dim, bool]) -> Premises:
        elements = self._cut_elements
        floats = {name: x for name, x in self._inputs.items() if isinstance(x, Tensor) and dtypes.is_float(x.dtype)}
        masks = {x for name, x in floats.items() if name in self._masks and x.dtype == FLOAT32}
        greatest = {x: min(MARGIN, dtypes.float_format(x.dtype)[2]) for x in floats.values()}
        elements.restart({x: (-math.inf if x in masks else -end, end) for x, end in greatest.items()}, MARGIN)
        elements.additive_masks = masks
        elements.facts = super()._facts(old, taken)
        return elements.facts

    def _values(self, x: Tensor, y: Tensor, facts: Premises, guards: Sequence[Guard]) -> Level:
        if 0 in x.shape or 0 in y.shape:
            return Level.MEANING

        def is_same(facts: Premises) -> bool:
            return ProportionMatcher(Reasoner(self._elements), x.dtype).same(a, b, facts)

        try:
            a, b, facts = self._terms(x, y, facts)
            if is_same(facts):
                return Level.MEANING
            is_nan = self._cut_elements.nan_flag(a)
            if is_nan is not None and is_nan.high and is_same((*facts, integers.negation(is_nan))):
                self.loses_nan = True
                return Level.MEANING
        except TooHard:
            pass
        return Level.INTERFACE
