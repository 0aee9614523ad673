"""What `optimize` does for `--opset` and `--lower`: it reads them, orders the work, and declares the result."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx

from graphcert.arguments import matching
from graphcert.graph import dtypes
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model, schema, standard_domain
from graphcert.graph.types import tensor_type
from graphcert.ops import registry
from graphcert.passes.edits.opsets.conversion import NoWay
from graphcert.passes.edits.opsets.draft import Goal
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass
from graphcert.verify.rewrites.conversion_check import ConversionCheck

_OLDEST_OPSET = 7
"""Broadcasting had other rules before it, and onnxruntime runs nothing older."""
_OLDEST_IR = 4
"""The first in which a constant need not be an input."""


@dataclass(frozen=True)
class Conversion:
    """`opset` and `lower` are what was asked for, of a model at the opset `start`."""

    opset: int | None
    lower: tuple[str, ...]
    start: int
    goal: Goal

    @staticmethod
    def asked(model: Model, opset: int | None, lower: Collection[str]) -> "Conversion":
        if opset is not None and (type(opset) is not int or not _OLDEST_OPSET <= opset <= registry.NEWEST_OPSET):
            raise InputError(f"opset takes a number from {_OLDEST_OPSET} to {registry.NEWEST_OPSET}, not {opset!r}")
        if isinstance(lower, str):
            raise InputError(f"lower takes a list of ops, not {lower!r}")
        names = tuple(sorted(set(map(str, lower))))
        without = frozenset(kind for name in names for kind in _kinds(model.graph, name))
        return Conversion(opset, names, model.opset, Goal(opset or model.opset, without))

    @property
    def _is_asked(self) -> bool:
        return self.opset is not None or bool(self.lower)

    def made(self, manager: PassManager, check: ConversionCheck, graph: Graph, passes: Sequence[Pass]) -> Graph:
        """The graph at the goal.

        The passes remove many a node that has no way there, and make constants of the operands of others. So they run
        first, unless the opset only rises and every node follows. Those that fuse wait for the goal.
        """
        goal = self.goal
        if not self._is_asked:
            return graph
        if goal.opset >= self.start and graph.kinds.isdisjoint(goal.without):
            with suppress(NoWay):
                return manager.convert(graph, goal, check.window)
        lacking = (kind for kind in registry.definitions() if "." not in kind and not schema(kind, goal.opset))
        manager.unwanted = frozenset({*goal.without, *lacking})
        return manager.convert(manager.run(graph, [own for own in passes if not own.waits]), goal, check.window)

    def declared(self, model: Model) -> Model:
        """The converted model with the imports that it now needs, and the oldest IR version that has them."""
        if not self._is_asked:
            return model
        nodes = list(model.graph.all_nodes())
        for node in (node for node in nodes if node.kind in self.goal.without):
            raise InputError(f"{node.kind} {node.label!r} cannot be lowered: another flag needs it")
        shell = onnx.ModelProto.FromString(model.source)
        versions = {standard_domain(imported.domain): imported.version for imported in shell.opset_import}
        used = {node.domain for node in nodes}
        emptied = {kind.rpartition(".")[0] for kind in self.goal.without} - used
        versions = {domain: version for domain, version in versions.items() if domain not in emptied}
        versions[""] = self.goal.opset
        del shell.opset_import[:]
        shell.opset_import.extend(onnx.helper.make_opsetid(*imported) for imported in sorted(versions.items()))
        needed = max(onnx.helper.find_min_ir_version_for(shell.opset_import, ignore_unknown=True), _OLDEST_IR)
        may_be_older = self.goal.opset < self.start and not _has_late_types(model.graph)
        shell.ir_version = needed if may_be_older else max(needed, shell.ir_version)
        return replace(model, opset=self.goal.opset, source=shell.SerializeToString())


def _kinds(graph: Graph, name: str) -> list[str]:
    """The kinds of node that a name or a glob means. Without a domain, it means the op of that name in every one."""
    standard = {rules.name for rules in onnx.defs.get_all_schemas() if not rules.domain}
    ops = {kind: kind.rpartition(".")[2] for kind in (*standard, *registry.definitions())}
    ops |= {node.kind: node.op for node in graph.all_nodes()}
    kinds = [kind for kind, op in ops.items() if matching((kind, op), name)]
    if not kinds:
        raise InputError(f"there is no op {name!r} to lower; local functions are always inlined, and need no flag")
    return kinds


def _has_late_types(graph: Graph) -> bool:
    """Whether it stores or takes a type that came with a later IR version. Ops of other domains may, at any opset."""
    weights = (weight for inner in graph.graphs() for weight in (*inner.constants.values(), *inner.defaults.values()))
    types = [*(weight.type for weight in weights), *(port.type for port in (*graph.inputs, *graph.outputs))]
    known = (dtype for type_ in types if (dtype := tensor_type(type_).dtype) is not None)
    return any(dtypes.to_onnx(dtype) > onnx.TensorProto.BFLOAT16 for dtype in known)
