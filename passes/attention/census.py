"""Counting the attention that a graph has written out, so that `optimize` can say which flag would fuse it."""

from graphcert.graph.ir import Graph, Names
from graphcert.ops.analysis import Analyzer
from graphcert.passes.attention.block import PRODUCT_PATTERN, block_ending_in
from graphcert.passes.rule import rule
from graphcert.passes.scope import Workshop
from graphcert.passes.sweep import Sweep
from graphcert.passes.value import Value


def count_blocks(graph: Graph, opset: int, analyzer: Analyzer) -> int:
    """In subgraphs too."""
    ends: set[str] = set()

    @rule(PRODUCT_PATTERN)
    def note_block(root: Value) -> None:
        block_ending_in(root)
        ends.add(root.name)

    if "Softmax" in graph.kinds:
        Sweep([note_block], Workshop(opset, Names.of(graph), analyzer, {}), lambda window: False).over(graph)
    return len(ends)
