"""Checking one rewrite on its own: by a proof if there is one, and otherwise by running it.

A rewrite that has a disputed form in it must pass by both readings, or else it is declined. So is one that
brings in a form which onnxruntime does not run.
"""

import math
from dataclasses import replace
from functools import lru_cache

from graphcert.graph import dtypes
from graphcert.graph.errors import ModelError, RunError, UnsupportedError
from graphcert.graph.types import tensor_type
from graphcert.graph.window import FP16_MARGIN, PARTS, Evidence, Finding, Window
from graphcert.ops.agreement import agreed, disagreement, second_reading
from graphcert.ops.analysis import Analyzer
from graphcert.verify import hashing
from graphcert.verify.files.unsupported import unsupported_flaw
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.audit import Edges
from graphcert.verify.proof.meaning.guesses import GuessProver
from graphcert.verify.proof.prover import SLIP, Proof, Prover
from graphcert.verify.proposals import Proposals
from graphcert.verify.ranges.analysis import prove_ranges
from graphcert.verify.rewrites.window_test import Sampler
from graphcert.verify.validity import invalid_node

SAME_EXPRESSION = Evidence("proved", "both sides are the same expression", proved=PARTS)


class WindowChecker:
    def __init__(self, analyzer: Analyzer, seed: int) -> None:
        self._analyzer = analyzer
        self._edges = Edges(agreed(analyzer))
        self._prover = Prover(analyzer, Proposals())
        self._guess_prover = GuessProver(analyzer, Proposals())
        self._sampler = Sampler(analyzer, seed)
        self._proof = lru_cache(2)(self._prove)

    def check(self, window: Window) -> Evidence | Finding:
        if hashing.is_same(window.before, window.after):
            return SAME_EXPRESSION
        problem = invalid_node(window.after, window.before)
        if problem:
            return Finding("failure", f"it builds a node that is not valid ONNX: {problem}")
        first = self._by_one_reading(window)
        if not isinstance(first, Evidence) or first.kind == "unchecked":
            return first
        if flaw := unsupported_flaw(window.before, window.after, self._analyzer):
            return Evidence("unchecked", f"onnxruntime does not run {flaw.rule}")
        old, new = (second_reading(graph, self._analyzer) for graph in (window.before, window.after))
        if not old.forms and not new.forms:
            return first
        second = self._by_one_reading(replace(window, before=old.graph, after=new.graph))
        if not isinstance(second, Evidence) or second.kind == "unchecked":
            return Evidence("unchecked", disagreement(old, new))
        return min(first, second, key=lambda evidence: len(evidence.proved))

    def _by_one_reading(self, window: Window) -> Evidence | Finding:
        proof = self._proof(window)
        if proof.error:
            return Evidence("unchecked", proof.error)
        if window.is_guess and proof.level < Level.MEANING:
            return Evidence("unchecked", "it is made only if its meaning is proved, and that failed")
        if proof.is_whole and not proof.from_one:
            # Enumeration shows that nothing new overflows, which is less than that nothing does.
            bounded = self._is_bounded(window) if proof.level is Level.ENUMERATED else None
            return Evidence("proved", proof.how, bounded=bounded, proved=PARTS)
        try:
            verdict = self._sampler.test(window, proof)
        except (UnsupportedError, ModelError, RunError) as error:
            return Evidence("unchecked", str(error))
        if isinstance(verdict, Finding) and window.is_guess:
            return Evidence("unchecked", verdict.message)
        if isinstance(verdict, Finding) or verdict.kind == "unchecked":
            return verdict
        verdict = replace(verdict, bounded=self._is_bounded(window))
        if not proof.parts:
            return verdict
        if proof.is_whole:
            return replace(verdict, kind="proved", how=f"{proof.how}, for dims of 1 or more; run at 0", proved=PARTS)
        return replace(verdict, how=f"{verdict.how}; {proof.partly}", proved=proof.parts)

    def proof(self, window: Window) -> Proof:
        """How alike the two sides are proved to be, unless they are the same expression."""
        return self._proof(window)

    def _prove(self, window: Window) -> Proof:
        names = [port.name for port in window.before.inputs]
        edge = True if window.origins is None else self._edges.audit(window.origins, names)
        if not edge:
            return Proof(Level.NOTHING, error=SLIP if edge is False else None)
        return (self._guess_prover if window.is_guess else self._prover).prove(window.before, window.after)

    def _is_bounded(self, window: Window) -> bool | None:
        """Whether no fp16 value of `after` overflows on inputs within the margin. None if it has no such value."""
        after = window.after
        dtype_of = {name: tensor_type(type_).dtype for name, type_ in self._analyzer.analyze(after).types.items()}
        floats = {name: dtype for name, dtype in dtype_of.items() if dtype is not None and dtypes.is_float(dtype)}
        if dtypes.FLOAT16 not in floats.values():
            return None
        ends = {name: min(FP16_MARGIN, window.magnitudes.get(name, (0, FP16_MARGIN))[1]) for name in floats}
        proofs = prove_ranges(after, self._analyzer, {name: (-end, end) for name, end in ends.items()})
        made = (name for node in after.all_nodes() for name in node.outputs if name)
        return all(proofs[name].range.peak < math.inf for name in made if proofs[name].half)
