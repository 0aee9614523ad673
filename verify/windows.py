"""Checking one rewrite on its own: by a proof if there is one, and otherwise by running it."""

from dataclasses import replace

from graphcert.graph.errors import ModelError, RunError, UnsupportedError
from graphcert.graph.window import PARTS, Evidence, Finding, Window
from graphcert.ops.analysis import Analyzer
from graphcert.verify import structure
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.audit import Edges
from graphcert.verify.proof.prover import SLIP, Proof, Prover
from graphcert.verify.sampling import Sampler
from graphcert.verify.validity import invalid_node

_IDENTICAL = Evidence("proved", "both sides are the same expression", proved=PARTS)


class WindowChecker:
    def __init__(self, analyzer: Analyzer, seed: int) -> None:
        self._edges = Edges(analyzer)
        self._prover = Prover(analyzer)
        self._sampler = Sampler(analyzer, seed)

    def check(self, window: Window) -> Evidence | Finding:
        if structure.is_same(window.before, window.after):
            return _IDENTICAL
        problem = invalid_node(window.after, window.before)
        if problem:
            return Finding("failure", f"it builds a node that is not valid ONNX: {problem}")
        proof = self._proof(window)
        if proof.error:
            return Evidence("unchecked", proof.error)
        if proof.is_whole and not proof.from_one:
            bounded = True if proof.level is Level.ENUMERATED else None
            return Evidence("proved", proof.how, bounded=bounded, proved=PARTS)
        try:
            found = self._sampler.test(window, proof.suspects)
        except (UnsupportedError, ModelError, RunError) as error:
            return Evidence("unchecked", str(error))
        if isinstance(found, Finding) or found.kind == "unchecked" or not proof.parts:
            return found
        if proof.is_whole:
            return replace(found, kind="proved", how=f"{proof.how}, for dims of 1 or more; run at 0", proved=PARTS)
        return replace(found, how=f"{found.how}; {proof.partly}", proved=proof.parts)

    def keeps_bits(self, window: Window) -> bool:
        """Whether both sides are proved to give the very same floats, down to the sign of a zero."""
        return structure.is_same(window.before, window.after) or self._proof(window).level is Level.IDENTICAL

    def _proof(self, window: Window) -> Proof:
        names = [port.name for port in window.before.inputs]
        edge = True if window.origins is None else self._edges.audit(window.origins, names)
        if not edge:
            return Proof(Level.NOTHING, error=SLIP if edge is False else None)
        return self._prover.prove(window.before, window.after)
