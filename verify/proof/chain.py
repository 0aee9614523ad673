"""Proving one foreign model against another, by a chain of windows from the inputs to the outputs.

A run suggests which values of the two may be equal. Each such pair is proved from the pairs before it, and then counts
as one value. The run is only a hint: a wrong one costs a proof, and cannot make one.

Each value of `after` has a level, which is the lower of its own window's and of what its operands carry on to it. The
chain gives up, with `Level.NOTHING`, where a difference reaches a step or a divisor, where an output finds no proof, or
once too much work has been wasted on wrong pairs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from graphcert.graph import claims
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Node
from graphcert.verify import hashing
from graphcert.verify.proof.alignment import CANDIDATES, Alignment, Runs
from graphcert.verify.proof.attempt import Level, Suspect
from graphcert.verify.proof.audit import audit
from graphcert.verify.proof.links import Link, Links
from graphcert.verify.proof.propagation import carried
from graphcert.verify.proof.prover import Proof, Prover, stays_finite

_MAX_WASTED = 10_000
_MAX_FAILED = 12
"""So many pairs in a row may fail. Past a real difference all do, in ever larger windows."""


def prove_chain(
    before: Graph, after: Graph, prover: Prover, runs: Runs, ranges: Mapping[str, tuple[float, float]], links: Links
) -> Proof:
    """The proof window by window, however small the graphs are. They have the same inputs."""
    try:
        with claims.recording() as made:
            proof = _Chain(before, replace(after, inputs=before.inputs), prover, runs, links).proof(ranges)
    except ModelError:  # A run says what is wrong with such a model.
        return Proof(Level.NOTHING)
    return proof if not proof.level or audit(made) else Proof(Level.NOTHING)


class _Chain:
    """One pass over the nodes of `after`, which merges each value with one of `before` that it is proved to equal.

    A node is covered once it is shown to run. The bounded values are those that round otherwise than in `before`, which
    range analysis must show to be finite.
    """

    def __init__(self, before: Graph, after: Graph, prover: Prover, runs: Runs, links: Links) -> None:
        self._links = links
        self._prover, self._analyzer = prover, prover.analyzer
        self._alignment = alignment = Alignment(before, after, prover.analyzer, runs)
        self._before, self._after, self._merged = alignment.before, alignment.after, alignment.merged
        self._levels: dict[str, Level] = {}
        self._covered: set[Node] = set()
        self._bounded: list[str] = []
        self._suspects: tuple[Suspect, ...] = ()
        self._failed = 0

    def proof(self, ranges: Mapping[str, tuple[float, float]]) -> Proof:
        level = self._level()
        rounds = Level.RESCALED <= level <= Level.ENUMERATED
        if rounds and not (self._rounds_alike() and stays_finite(self._after, self._analyzer, self._bounded, ranges)):
            level = Level.MEANING
        return Proof(level, suspects=self._suspects if level < Level.MEANING else ())

    def _rounds_alike(self) -> bool:
        """Whether `after` has each rounded value in one way only, since copies that differ would no longer cancel."""
        hashes = hashing.hashes(self._after, hashing.by_name(self._after))
        rounded = {old for new, old in self._merged.items() if self._levels.get(new, Level.IDENTICAL) < Level.UNSIGNED}
        ways = {(old, hashes[new]) for new, old in self._merged.items() if old in rounded and new}
        return len(ways) == len(rounded - {""})

    def _level(self) -> Level:
        return self._output_level() if self._merge_nodes() else Level.NOTHING

    def _merge_nodes(self) -> bool:
        """Merge each value of `after` that is proved. False if no proof can get past some node."""
        for node in self._after.nodes:
            level = carried(node, self._alignment.new_types, self._levels)
            if level is Level.NOTHING or self._prover.wasted > _MAX_WASTED or self._failed > _MAX_FAILED:
                return False
            self._levels.update(dict.fromkeys(node.outputs, level))
            if level < Level.UNSIGNED:
                self._bounded += filter(None, node.outputs)
            if self._alignment.merge_twin(node):
                self._covered.add(node)
                continue
            for name in filter(None, node.outputs):
                self._find_partner(name)
        return True

    def _find_partner(self, name: str) -> None:
        alignment = self._alignment
        partners = self._links.partners("window", alignment.originals[name], partial(alignment.candidates, name))
        for old in islice(filter(alignment.types.__contains__, partners), CANDIDATES):
            if self._merge(old, name):
                self._links.add(Link("window", old, alignment.originals[name]))
                return

    def _output_level(self) -> Level:
        """The lowest level of an output. Every node of `after` that no proof has covered must be shown to run, too."""
        levels = []
        for old, new in zip(self._before.outputs, self._after.outputs):
            if self._merged.get(new.name) == old.name:
                levels.append(self._levels.get(new.name, Level.IDENTICAL))
                continue
            proof = self._window([old.name], [new.name])
            self._suspects = proof.suspects or self._suspects
            levels.append(min(proof.level, self._levels.get(new.name, Level.IDENTICAL)))
            if not levels[-1]:
                return Level.NOTHING
        unused = (node for node in reversed(self._after.nodes) if node not in self._covered)
        runs = all(self._window([], [], node).level for node in unused)
        return min(levels, default=Level.IDENTICAL) if runs else Level.NOTHING

    def _merge(self, old: str, new: str) -> bool:
        """Try to prove that two values are equal, and merge them if so."""
        proof = self._window([old], [new], at_least=Level.MEANING)
        self._failed = self._failed + 1 if proof.level < Level.MEANING else 0
        if self._failed:
            self._suspects = self._suspects or proof.suspects
            return False
        self._merged[new], self._levels[new] = old, min(self._levels[new], proof.level)
        return True

    def _window(
        self, old: Sequence[str], new: Sequence[str], unused: Node | None = None, at_least: Level = Level.INTERFACE
    ) -> Proof:
        """The proof of the window that ends at these values. If it is `at_least` so good, it covers its nodes."""
        cut = self._alignment.cut(old, new, unused)
        if cut is None:
            return Proof(Level.NOTHING)
        proof = self._prover.prove(cut.before, cut.after, cut.assumed)
        if proof.from_one:
            return replace(proof, level=Level.NOTHING)
        if proof.level >= at_least:
            self._covered.update(cut.own)
            if proof.level is Level.RESCALED:
                self._bounded += (name for node in cut.own for name in node.outputs if name)
        return proof
