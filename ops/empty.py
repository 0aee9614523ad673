"""Which dims can be 0.

A rewrite must be right when any one dim is 0, but only where the graph runs there. Many graphs do not (a Reshape with
-1 cannot solve for an empty batch), and knowing so frees the rules from a case that never arises.
"""

from collections import Counter

from graphcert.graph.domain import Domain, symbolic_axes, with_sizes
from graphcert.graph.ir import Graph
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer

_MOST_TRIED = 8
"""Each try is an analysis of the whole graph. A table may have an input, and so a dim, for each of its columns."""


def with_sizes_that_run(graph: Graph, domain: Domain, analyzer: Analyzer) -> Graph:
    """The graph with each input dim's range from the domain, and 0 added unless the graph is sure to fail there.

    Only the dims that most axes share are tried at 0. To add 0 for the others is safe, and only holds the rules back.
    """
    stated = domain.sizes_in(graph)
    # A runtime need not run a node that no output uses, so its failure would say nothing.
    needed = graph.computing([port.name for port in graph.outputs])
    axes = Counter(symbol.name for symbol in symbolic_axes(graph).values() if symbol.name not in domain.dims)
    bounds = {name: ends if name in domain.dims else (0, ends[1]) for name, ends in stated.items()}
    for name, _ in axes.most_common(_MOST_TRIED):
        if agreed(analyzer).analyze(with_sizes(needed, {**stated, name: (0, 0)}), to_the_end=False).failure:
            bounds[name] = stated[name]
    return with_sizes(graph, bounds)
