"""The infinities and NaNs that a mask makes in float32, which are the original's own and no overflow.

A mask of -inf that no fp16 value enters into makes scores -inf, and a softmax of a wholly hidden row NaN, whatever type
the scores came from. So those values need not be finite. All that is computed from them further must be, and so must an
output, which is the case if a guard takes the NaNs out or `--mask` leaves a key visible.
"""

from collections.abc import Mapping
from dataclasses import replace

from graphcert.graph.ir import Graph
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.ops.summary import Summary
from graphcert.verify.ranges.analysis import ProvedRange


def excusing_masks(graph: Graph, analyzer: Analyzer, proofs: Mapping[str, ProvedRange]) -> dict[str, ProvedRange]:
    """The proofs, in which such values are not `exposed`."""
    excused, types = dict(proofs), all_types(graph, analyzer)
    outputs = {port.name for inner in graph.graphs() for port in inner.outputs}
    for node in graph.all_nodes():
        name = node.outputs[0]
        if name not in excused or name in outputs or excused[name].is_safe:
            continue
        result, operands = excused[name], [excused[read] for read in node.reads]
        if not all(x.is_safe for x in operands) or all(x.bounds.is_finite for x in operands):
            continue
        does = Summary(node, types)
        is_masked = not result.half and (does.function == "add" or does.only_moves) and _only_sinks(result)
        is_weighed = (does.is_softmax or does.only_moves) and result.range.peak <= 1.01
        if is_masked or is_weighed:
            excused[name] = replace(result, exposed=False)
    return excused


def _only_sinks(scores: ProvedRange) -> bool:
    return not scores.bounds.nan and scores.range.high < float("inf")
