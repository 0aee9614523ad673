"""The repair as a whole: rewrites first, then the choice of types."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphcert.graph.dtypes import FLOAT16, DType
from graphcert.graph.ir import Graph, Names, Node
from graphcert.graph.ranges import HALF_NORMAL
from graphcert.graph.window import Window
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.passes.fp16.choice import TypeChoice, choose
from graphcert.passes.fp16.retyping import Rounded, retyped
from graphcert.passes.fp16.survey import LARGE_WEIGHT, Basis, Survey, simplified
from graphcert.passes.rules.precision import divide_before_squaring, divide_inside_mean
from graphcert.passes.rules.stable_norms import deviations_before_squares, groups_as_instances
from graphcert.passes.scope import Workshop
from graphcert.passes.sweep import Sweep

_TERM_ROOM = 16
"""The mean's terms must on average be this many times the least normal number."""


@dataclass(frozen=True)
class Request:
    """What the user asks for. The nodes that give a value in `keep` stay wide.

    The inputs and outputs in each group of `ports` become narrow together, if they all can.
    """

    half: DType = FLOAT16
    keep: Collection[str] = ()
    ports: Sequence[Collection[str]] = ()


@dataclass(frozen=True)
class Repair:
    """`products` counts the matrix products, and `half_products` those in fp16. It `narrows` if it gains anything.

    `origins` has the value that each new one stands for. `wide_ports` were asked to be narrow, and are not.
    """

    graph: Graph
    repairs: Mapping[str, int]
    products: int
    half_products: int
    narrows: bool
    origins: Mapping[str, str]
    wide_ports: tuple[str, ...]


class Gain(NamedTuple):
    """The shares of the `products` and of all `nodes` that are narrow. A graph without products goes by its nodes."""

    products: float
    nodes: float


class Converter:
    """Makes repairs of one graph on one basis, which differ in the nodes that they are told to keep wide."""

    def __init__(self, graph: Graph, opset: int, analyzer: Analyzer, basis: Basis, request: Request) -> None:
        def surveyed(graph: Graph) -> Survey:
            return Survey(graph, analyzer, basis, request.half)

        self._request = request
        self._masks = basis.masks
        self._rewrites = Counter[str]()
        self._rounded = Rounded()
        plain = simplified(graph, surveyed(graph))
        stable, spelled_out = _stabilized(plain, opset, analyzer, self._rewrites)
        self._survey = survey = surveyed(_divided_first(surveyed(stable), request, opset, analyzer, self._rewrites))
        self._ranges = dict(survey.ranges)
        self._always = [node for name in (*spelled_out, *request.keep) for node in survey.making(name)]

    def repair(self, kept: Collection[Node] = ()) -> Repair:
        survey, choice = self._survey, self._choice(kept)
        narrow_ports = {name for group in self._request.ports if self._may_narrow(group, choice) for name in group}
        result = retyped(survey, choice, self._rounded, narrow_ports)
        wide = sum(not kinds.only_casts(node) and not kinds.only_measures(node) for node in choice.wide)
        repairs = dict(self._rewrites + choice.repairs + Counter({"node in float32": wide}))
        counts = len(survey.multiplying), len(survey.multiplying - choice.wide)
        wide_ports = tuple(name for group in self._request.ports for name in group if name not in narrow_ports)
        return Repair(
            result.graph, repairs, *counts, _narrows(survey, choice, result.graph), result.origins, wide_ports
        )

    @cached_property
    def gain(self) -> Gain:
        """Of the plain repair."""
        survey, choice = self._survey, self._choice(())
        computing = {node for node in survey.nodes if survey.floats(node.outputs)}
        products = survey.multiplying or computing
        narrow = computing - choice.wide - choice.restores.keys()
        return Gain(len(products - choice.wide) / max(len(products), 1), len(narrow) / max(len(computing), 1))

    @cached_property
    def wide_graph(self) -> Graph:
        """All in float32, with its values named as in a repair."""
        return retyped(self._survey, TypeChoice(set(self._survey.nodes)), Rounded()).graph

    def behind(self, repair: Repair, values: Sequence[str]) -> list[Node]:
        """The nodes to keep wide so that these values of a repair are not rounded. The last must reach its users so."""
        old = [repair.origins.get(name, name) for name in values]
        nodes = [*(node for name in old for node in self._survey.making(name)), *self._survey.carrying(old[-1])]
        return [node for node in dict.fromkeys(nodes) if self._survey.floats(node.inputs + node.outputs)]

    def is_costly(self, node: Node) -> bool:
        """Whether it makes the model slower or larger by any weight if it is wide."""
        return node in self._survey.multiplying or not self._survey.large_weights.isdisjoint(node.inputs)

    def _choice(self, kept: Collection[Node]) -> TypeChoice:
        self._survey.ranges = dict(self._ranges)
        return choose(self._survey, [*self._always, *kept])

    def _may_narrow(self, ports: Collection[str], choice: TypeChoice) -> bool:
        """Not if one does not fit, may hold a mask's lowest float, or is read or made for the sake of its digits."""
        survey = self._survey
        inputs = {port.name for port in survey.graph.inputs}
        for name in ports:
            nodes = survey.users[name] if name in inputs else survey.making(name)
            is_given_back = name in inputs and name in survey.outputs
            if survey.is_large(name) or survey.is_tiny(name) or name in self._masks or is_given_back:
                return False
            if any(node in choice.precise and not kinds.only_measures(node) for node in nodes):
                return False
        return True


def _narrows(survey: Survey, choice: TypeChoice, result: Graph) -> bool:
    """Whether a product or a large weight is in fp16, or in a graph without products any node that could be.

    Such a graph may be one guard from end to end. A plain conversion breaks it, so to keep it wide is its repair.
    """
    if any(x.array.dtype == survey.half and x.array.size > LARGE_WEIGHT for x in result.constants.values()):
        return True
    narrow = {node for node in survey.nodes if node not in choice.wide and survey.floats(node.outputs)}
    narrow = {node for node in narrow if not node.subgraphs}
    if survey.multiplying:
        return not narrow.isdisjoint(survey.multiplying)
    computes = not all(survey.does(node).only_moves for node in narrow)
    return computes or (bool(narrow or choice.guarded) and not choice.unfit)


def _stabilized(graph: Graph, opset: int, analyzer: Analyzer, made: Counter[str]) -> tuple[Graph, set[str]]:
    """The graph without the norms that fail on a flat input, and the values that take their place.

    Those have no ranges, so they stay in float32, as the standard keeps a norm's insides.
    """
    results: set[str] = set()

    def admit(window: Window) -> bool:
        made["norm spelled out"] += 1
        results.update(port.name for port in window.before.outputs)
        return True

    workshop = Workshop(opset, Names.of(graph), analyzer, {})
    stable = Sweep([groups_as_instances, deviations_before_squares], workshop, admit).over(graph)
    old = {name for node in graph.all_nodes() for name in node.outputs} - results
    return stable, {name for node in stable.all_nodes() for name in node.outputs} - old


def _divided_first(survey: Survey, request: Request, opset: int, analyzer: Analyzer, made: Counter[str]) -> Graph:
    """The two rules for squares, where the square does not fit but the result does."""

    def admit(window: Window) -> bool:
        (square, *_), result = window.before.nodes, window.before.outputs[0].name
        x = square.inputs[0]
        helps = survey.is_large(square.outputs[0]) and len(survey.users[square.outputs[0]]) == 1
        if x in window.magnitudes:
            low, high = window.magnitudes[x]
            terms_are_normal = survey.range(result).low >= _TERM_ROOM * low**2 and low >= math.sqrt(HALF_NORMAL)
            helps &= survey.range(x).peak <= high and terms_are_normal
        helps &= not survey.is_large(x) and not survey.is_large(result)
        helps &= not any(name in request.keep for node in window.before.nodes for name in node.outputs)
        made[window.rule] += helps
        return helps

    workshop = Workshop(opset, Names.of(survey.graph), analyzer, {})
    return Sweep([divide_before_squaring, divide_inside_mean], workshop, admit).over(survey.graph)
