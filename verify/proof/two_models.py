"""Proving one whole model against another. Three arguments are tried, and the one that gets furthest is the proof.

1. Small models are one window.
2. A chain of windows can show all three parts, where the models differ by small rewrites.
3. Tracing both in step can show the meaning, where they are spelled in wholly different ways.
"""

from dataclasses import replace

from graphcert.graph.domain import Domain
from graphcert.graph.ir import Graph
from graphcert.verify.proof.alignment import Runs, with_inputs_of
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.chain import prove_chain
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.meaning.lockstep import prove_meaning
from graphcert.verify.proof.prover import Proof, Prover

_AT_ONCE = 48
"""Models of up to so many nodes together are first tried as one window."""


def prove_models(before: Graph, after: Graph, prover: Prover, runs: Runs, domain: Domain, links: Links) -> Proof:
    """How far `after` is proved to replace `before` within the domain, at every size that their inputs state.

    `after` takes the inputs of `before`, and may have more, with defaults. The outputs are in the same order.
    """
    after = with_inputs_of(before, after)
    small = before.node_count + after.node_count <= _AT_ONCE
    whole = prover.prove(before, after) if small else Proof(Level.NOTHING)
    if whole.from_one:
        whole = replace(whole, level=Level.NOTHING, from_one=False)
    if whole.is_whole or whole.error:
        return whole
    chained = prove_chain(before, after, prover, runs, domain.value_bounds, links)
    best = replace(chained if chained.level > whole.level else whole, suspects=whole.suspects or chained.suspects)
    if best.level >= Level.MEANING:
        return best
    meant = prove_meaning(before, after, prover, runs, domain, links)
    if meant.error:
        return meant
    if meant.level > best.level:
        return meant if meant.level is Level.MEANING else replace(meant, suspects=best.suspects)
    return replace(best, obstacle=meant.obstacle)
