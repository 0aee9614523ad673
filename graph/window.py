"""What the rules and the checker exchange: the record of a rewrite, and what was found of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type

Kind: TypeAlias = Literal["interface", "failure", "shape", "value", "overflow", "accuracy"]
Part: TypeAlias = Literal["interface", "meaning", "safety"]
PARTS: tuple[Part, ...] = ("interface", "meaning", "safety")
"""Of the definition of equivalence."""

FP16_MARGIN, WIDE_MARGIN = 4096.0, 1e15
"""Float safety is owed only while the values around a rewrite stay below these. Beyond, any reordering may overflow."""


@dataclass(frozen=True, eq=False)
class Origins:
    """Where the types in one graph come from. A subgraph's are handed down by a node of an `outer` graph."""

    producers: Mapping[str, Node]
    types: Mapping[str, Type]
    outer: "tuple[Origins, Node] | None" = None


@dataclass(frozen=True, eq=False)
class Window:
    """The part of a graph that one application of a rule changed.

    `before` holds the node that was replaced and the nodes that the rule looked through to justify that; `after` holds
    what took its place. They have the same inputs, whose types are the facts assumed at the window's edge.

    `magnitudes` is a precondition on some inputs: float safety is claimed only while their absolute values lie there.
    Without `origins`, the inputs are a model's own. One that `is_guess` may be made only if its meaning is proved.
    """

    rule: str
    node: str
    before: Graph
    after: Graph
    magnitudes: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    origins: Origins | None = None
    is_guess: bool = False


@dataclass(frozen=True)
class Evidence:
    """`how` says in words what was shown, or for `unchecked` why nothing was. `sizes` are those of the trials.

    `bounded` is None unless the rewrite computes in fp16. Then it says whether range analysis proves that it cannot
    overflow within the margin of float safety. `proved` are the parts that are proved: all three, if it is `proved`.
    """

    kind: Literal["proved", "tested", "unchecked"]
    how: str
    trials: int = 0
    sizes: tuple[Mapping[str, int], ...] = ()
    bounded: bool | None = None
    proved: tuple[Part, ...] = ()


@dataclass(frozen=True, eq=False)
class Finding:
    """A way in which `after` may not replace `before`."""

    kind: Kind
    message: str


@dataclass(frozen=True)
class Rejection:
    """A pass that was rolled back. `node` is empty where only the whole graph showed the fault."""

    pass_name: str
    rules: tuple[str, ...]
    node: str
    kind: str
    message: str


@dataclass(frozen=True, eq=False)
class Splice:
    """A window that was made, and how it went into the graph.

    The node that is replaced is the one whose first result is `at`. The `new` values of `after` are those that the
    graph did not have, each with the name that it got there.
    """

    pass_name: str
    window: Window
    evidence: Evidence
    at: str
    new: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Stage:
    """What happened between two runs of a graph: the splices of one `sweep` over its nodes, in their order.

    A `conversion` is a sweep that also takes every node to the `opset`. A stage of the `whole` graph has one window,
    with that graph as its `before`.
    """

    kind: Literal["sweep", "conversion", "whole"]
    splices: Sequence[Splice]
    opset: int | None = None
