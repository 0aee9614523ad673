"""Comparing two models that have a disputed form: by the standard's reading, and again by onnxruntime's.

A verdict stands if both readings give it, or if the original runs by only one of them. Otherwise it is `inconclusive`.
"""

from collections.abc import Callable
from dataclasses import replace

from graphcert.graph.errors import ModelError, RunError
from graphcert.graph.ir import Graph
from graphcert.graph.window import Evidence, Finding
from graphcert.ops.agreement import disagreement, second_reading
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.flow import flow_of
from graphcert.verify.bundles import BundlingEvaluator
from graphcert.verify.hashing import shared_nodes
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import judge
from graphcert.verify.models.outcome import Result, SearchOptions
from graphcert.verify.search.regions import rewritten

_SECOND_EFFORT = 0.25
"""Most of the optional trials would only repeat those of the first reading."""


def by_both_readings(
    search: Callable[[Graph, Graph, SearchOptions], Result], before: Graph, after: Graph, options: SearchOptions
) -> Result:
    """`search` gives the verdict by one reading."""
    analyzer = Analyzer()
    old = second_reading(before, analyzer)
    try:
        new = second_reading(after, analyzer, {**entry_types(after), **entry_types(replace(before, constants={}))})
    except ModelError:  # A trial says what is wrong with it.
        return search(before, after, options)
    if not old.forms and not new.forms:
        return search(before, after, options)
    try:
        first = search(before, after, options)
    except RunError:  # The original does not run on a sample.
        return search(old.graph, new.graph, options)
    if first.verdict == "inconclusive":
        return search(old.graph, new.graph, options) if _never_ran(first) and old.forms else first
    if first.verdict == "different" and not options.lossy and _stands(first, old.graph, new.graph, analyzer):
        return first
    try:
        second = search(old.graph, new.graph, replace(options, effort=options.effort * _SECOND_EFFORT))
    except RunError:
        return first
    if second.verdict == first.verdict:
        weaker = min(second, first, key=lambda result: len(result.evidence.proved))
        return replace(weaker, assumptions=tuple(dict.fromkeys((*first.assumptions, *second.assumptions))))
    if second.verdict == "inconclusive":
        return first if _never_ran(second) else second
    equal, differing, reader = (second, first, "the standard") if first.finding else (first, second, "onnxruntime")
    assert differing.finding is not None
    doubt = f"{disagreement(old, new)}; only as {reader} reads it, {differing.finding.message}"
    return replace(equal, verdict="inconclusive", evidence=Evidence("unchecked", doubt, equal.evidence.trials))


def _never_ran(result: Result) -> bool:
    return not result.evidence.trials


def _stands(different: Result, before: Graph, after: Graph, analyzer: Analyzer) -> bool:
    """Whether the counterexample tells these graphs apart too. A difference that needs none always stands."""
    if different.trial is None:
        return True
    evaluator = BundlingEvaluator([flow_of(graph, analyzer) for graph in (before, after)], shared_nodes(before, after))
    terms = JudgeOptions(set(rewritten(before, after)), analyzer=analyzer)
    return isinstance(judge(evaluator, before, after, different.trial, terms), Finding)
