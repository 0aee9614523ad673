"""The record of one rewrite, which is all that the rules and the checker exchange."""

from dataclasses import dataclass

from graphcert.graph.ir import Graph


@dataclass(frozen=True, eq=False)
class Window:
    """The part of a graph that one application of a rule changed.

    `before` holds the node that was replaced and the nodes that the rule looked through to justify that; `after` holds
    what took its place. They have the same inputs, whose types are the facts assumed at the window's edge.
    """

    rule: str
    node: str
    before: Graph
    after: Graph
