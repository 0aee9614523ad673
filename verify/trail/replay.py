"""Following a trail from a graph to its result, with every window and every stage checked as `optimize` checks them.

It raises `Misfit` if the trail cannot be followed, and `Refuted` if a check fails.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from graphcert.graph.dtypes import FLOAT16, is_float
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Names, Node, Port
from graphcert.graph.types import tensor_type
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import NEWEST_OPSET
from graphcert.verify.judge.judge import MovedStep
from graphcert.verify.models.comparison import compare
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.proof.forms import window_form
from graphcert.verify.proof.meaning.guesses import MARGIN
from graphcert.verify.rewrites.conversion_check import ConversionCheck
from graphcert.verify.rewrites.pass_check import Checker
from graphcert.verify.rewrites.window_check import WindowChecker
from graphcert.verify.trail.claims import Claim, shortfall
from graphcert.verify.trail.forms import Json
from graphcert.verify.trail.reading import Misfit, Trail
from graphcert.verify.trail.splicing import spliced
from graphcert.verify.trail.weights import weights_in
from graphcert.verify.validity import broken_wiring

_MOST_ROUNDINGS = 4
"""Errors of more rewrites in a row may add up where no ordinary trial looks, so the models get `verify`'s search."""


class Refuted(Exception):
    """A rewrite of the trail is wrong."""


class Replay:
    """`claims` are those of the windows so far, and `doubts` say which of them were not borne out.

    `assumptions` are the magnitudes that windows take for granted. The first of the `seeds` is the certificate's, for
    the trials that it claims. The second is for further ones.
    """

    def __init__(
        self,
        trail: Trail,
        checker: Checker,
        analyzer: Analyzer,
        seeds: tuple[int, int],
        progress: Callable[[str], None],
    ) -> None:
        self.claims: list[Claim] = []
        self.doubts: list[str] = []
        self.assumptions: dict[str, None] = {}
        self._trail = trail
        self._checker = checker
        self._analyzer = analyzer
        self._seed, self._own_seed = seeds
        self._searched: set[Hashable] = set()
        self._assumes_magnitudes = False
        self._roundings = dict[bytes | float, int]()
        """For each stored float, the most rewrites in a row that may have rounded it."""
        self._progress = progress
        self._conversion = ConversionCheck(checker, analyzer, self._seed)

    def result(self, graph: Graph, stages: Sequence[Json]) -> Graph:
        original = graph
        for number, stage in enumerate(stages, 1):
            self._progress(f"stage {number} of {len(stages)}: {graph.node_count:,} nodes")
            after = self._after(graph, stage)
            if finding := self._checker.graphs(graph, after):
                raise Refuted(f"stage {number} of its rewrites is wrong: {finding.message}")
            graph = after
        finding = self._checker.drift(graph, assumes=self._assumes_magnitudes) if stages else None
        if finding is None and max(self._roundings.values(), default=0) > _MOST_ROUNDINGS:
            self._progress("comparing the models")
            finding = self._difference(original, graph, is_safety_owed=not self._assumes_magnitudes)
        if finding:
            raise Refuted(f"its rewrites are wrong together: {finding.message}")
        return graph

    def _after(self, graph: Graph, stage: Json) -> Graph:
        if (stage["kind"] == "conversion") != (stage["opset"] is not None):
            raise Misfit("a conversion, and no other stage, has an opset")
        check = self._checker.window if stage["opset"] is None else self._conversion.window
        if stage["kind"] != "whole":
            return spliced(graph, self._trail, stage, agreed(self._analyzer), partial(self._hold, check=check))
        for entry in stage["windows"]:
            claim, after = self._trail.claim_in(entry), self._trail.graph(entry, graph)
            if broken_wiring(after) or [port.name for port in after.outputs] != [port.name for port in graph.outputs]:
                raise Misfit(f"the graph that {claim.rule} makes is not well formed")
            after = replace(after, outputs=graph.outputs)
            self._hold(Window(claim.rule, "", graph, after), claim, check)
            graph = after
        return graph

    def _hold(self, window: Window, claim: Claim, check: Callable[[Window], Evidence | Finding]) -> None:
        """Checks the window, and holds what is found to the claim."""
        types = {port.name: tensor_type(port.type).dtype for port in window.before.inputs}
        for name, (low, high) in window.magnitudes.items():
            if types.get(name) != FLOAT16:
                raise Misfit(f"{_named(window)} assumes magnitudes of {name!r}, which is no float16 operand of it")
            self._assumes_magnitudes = True
            self.assumptions[f"the operands of {window.rule} have magnitudes from {low:.3g} to {high:.5g}"] = None
        found = self._evidence(window, check(window))
        if found.kind == "tested" and found.trials < claim.evidence.trials:  # One like an earlier one is tried briefly.
            found = self._evidence(window, WindowChecker(self._analyzer, self._seed).check(window))
        if found.kind == "tested" and "meaning" not in found.proved:
            self._search(window)
        if claim.is_guess and found.kind == "tested":
            self.assumptions[f"the operands of {window.rule} lie within ±{MARGIN:.0e}"] = None
        self._count_roundings(window)
        if claim.evidence.kind == "unchecked":
            raise Misfit(f"{_named(window)} is said to be unchecked")
        self.claims.append(claim)
        if doubt := shortfall(found, claim.evidence):
            self.doubts.append(f"{_named(window)}: {doubt}")

    def _count_roundings(self, window: Window) -> None:
        """A rounded number is stored in a constant or an attribute, and its error goes on into what replaces that."""
        old, new = map(_stored_floats, (window.before, window.after))
        if made := new - old:
            count = max((self._roundings.get(x, 0) for x in old - new), default=0)
            count += not self._checker.keeps_bits(window)
            self._roundings |= {x: max(count, self._roundings.get(x, 0)) for x in made}

    def _search(self, window: Window) -> None:
        """For a difference, as `verify` would, and at any magnitude. No claim rests on finding none."""
        form = window_form(window.before, window.after, ignored=lambda weight: False)
        if form in self._searched:
            return
        self._searched.add(form)
        if finding := self._difference(*_as_models(window), is_safety_owed=not window.magnitudes):
            self._evidence(window, finding)

    def _difference(self, before: Graph, after: Graph, *, is_safety_owed: bool) -> Finding | None:
        with suppress(GraphcertError):
            finding = compare(before, after, SearchOptions(seed=self._own_seed)).finding
            is_excused = finding and finding.kind in ("accuracy", "overflow") and not is_safety_owed
            return None if is_excused or isinstance(finding, MovedStep) else finding
        return None

    def _evidence(self, window: Window, outcome: Evidence | Finding) -> Evidence:
        if isinstance(outcome, Finding):
            raise Refuted(f"{_named(window)} is wrong: {outcome.message}")
        return outcome


def _stored_floats(side: Graph) -> set[bytes | float]:
    """Its weights by their digests, and its attributes."""
    weights = {digest for digest, weight in weights_in([side]).items() if is_float(weight.array.dtype)}
    values = (value for node in side.all_nodes() for value in node.attrs.values())
    members = (x for value in values for x in (value if isinstance(value, tuple) else (value,)))
    return {*weights, *(x for x in members if isinstance(x, float))}


def _as_models(window: Window) -> tuple[Graph, Graph]:
    """Its two sides, whose results have the same names."""
    sides = window.before, window.after
    fresh = Names({name for side in sides for graph in side.graphs() for name in graph.defined}).fresh
    ports = tuple(Port(fresh(port.name)) for port in window.before.outputs)

    def named(side: Graph) -> Graph:
        copies = (Node("Identity", (old.name,), (new.name,), NEWEST_OPSET) for old, new in zip(side.outputs, ports))
        return replace(side, nodes=(*side.nodes, *copies), outputs=ports)

    return named(window.before), named(window.after)


def _named(window: Window) -> str:
    return f"the rewrite {window.rule}" + (f" at {window.node!r}" if window.node else "")
