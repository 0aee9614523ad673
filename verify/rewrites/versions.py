"""The check of a node that only moves to another opset.

Most new versions of an op allow more types or attributes, and change nothing else. Such versions share one definition.
A node that is valid at both is then the same call of the same function, and there is nothing to trace or to run. That
holds of control flow and of ops that depend on data too, into which the prover does not look.
"""

from dataclasses import dataclass, replace

from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.window import PARTS, Evidence, Finding, Window
from graphcert.ops import registry
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.disputes import disputes
from graphcert.verify.files.unsupported import unsupported_flaw
from graphcert.verify.rewrites.pass_check import Checker
from graphcert.verify.validity import node_problem

SAME_DEFINITION = Evidence("proved", "the op has one definition at both opsets", proved=PARTS)

_UNBATCHED_SCAN = 9


@dataclass(frozen=True)
class VersionCheck:
    """Settles such windows, and leaves all else to the `checker`."""

    checker: Checker
    analyzer: Analyzer

    def window(self, window: Window) -> Evidence | Finding:
        return SAME_DEFINITION if only_moves(window, self.analyzer) else self.checker.window(window)

    def graphs(self, before: Graph, after: Graph) -> Finding | None:
        return self.checker.graphs(before, after)


def only_moves(window: Window, analyzer: Analyzer) -> bool:
    before, after = window.before, window.after
    if len(before.nodes) != 1 or len(after.nodes) != 1 or before.nodes[0].opset == after.nodes[0].opset:
        return False
    (old,), (new,) = before.nodes, after.nodes
    if not _is_same_call(old, new) or _wiring(before, old) != _wiring(after, new) or node_problem(new):
        return False
    types = entry_types(before)
    try:
        analyzer.infer(new, types)  # It raises if this version does not take the operands' types.
    except ModelError:
        return False
    return disputes(old, types) == disputes(new, types) and not unsupported_flaw(before, after, analyzer)


def _is_same_call(old: Node, new: Node) -> bool:
    """An attribute that only the later version has may be stated there, with its default."""
    later = max(old.opset, new.opset)
    if replace(old, opset=later).form != replace(new, opset=later).form:
        return False
    if old.kind in registry.CONTROL_FLOW:
        return old.kind != "Scan" or min(old.opset, new.opset) >= _UNBATCHED_SCAN
    return registry.is_implemented(old) and registry.lookup(old.kind, old.opset) is registry.lookup(new.kind, new.opset)


def _wiring(graph: Graph, node: Node) -> tuple[object, ...]:
    """What the node reads, and which of its results the graph gives. A random op's draws go by its output's name."""
    operands = [graph.constants[name].digest if name in graph.constants else name for name in node.reads]
    slots = [node.outputs.index(port.name) if port.name in node.outputs else port.name for port in graph.outputs]
    return operands, slots, "" if registry.is_pure(node) else node.stream
