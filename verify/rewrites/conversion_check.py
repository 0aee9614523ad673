"""The check of a window of `--opset` or `--lower`. Unlike a rule's, it cannot be left out if it is hard to check.

Most are checked as any other window is. Five kinds need more:

- Most new versions of an op allow more types or attributes, and change nothing else. Such versions share one
  definition, so a node that is valid at both is the same call of the same function. That holds of control flow and of
  ops that depend on data too, into which the prover does not look.
- To restate a node, as when an attribute becomes an input, or to unroll a loop, regroups no arithmetic. So where the
  prover cannot follow that, a test will do even if the graph relies on the bits.
- An op may have a step inside, as GridSample has a floor. Its operands stay as they are, so a test will do there too,
  if it gives floats on whose bits no two runtimes agree, or if nothing in the window rounds.
- A disputed form may be lowered to the very operations of its second reading. That keeps every bit that onnxruntime
  gives, so a test will do for the first.
- Behind an op that has no definition, the type or rank of an operand may be unknown. The window is then checked for
  each of several.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from graphcert.graph import dims
from graphcert.graph.dtypes import BOOL, FLOAT32, INT64
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Node, Port, schema
from graphcert.graph.types import TensorType
from graphcert.graph.window import PARTS, Evidence, Finding, Window
from graphcert.ops import kinds, registry
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.disputes import disputes
from graphcert.ops.flow import flow_of
from graphcert.verify.files.unsupported import unsupported_flaw
from graphcert.verify.judge.judge import MovedStep
from graphcert.verify.proof.attempt import Level
from graphcert.verify.reliance import values
from graphcert.verify.reliance.origins import Origin, origins
from graphcert.verify.rewrites.pass_check import Checker
from graphcert.verify.rewrites.window_check import SAME_EXPRESSION, WindowChecker
from graphcert.verify.validity import node_problem

SAME_DEFINITION = Evidence("proved", "the op has one definition at both opsets", proved=PARTS)

_UNBATCHED_SCAN = 9
_TYPES = (FLOAT32, INT64, BOOL)
_MAX_RANK = 6
_MAX_CHOICES = 1 << 12


class ConversionCheck:
    def __init__(self, checker: Checker, analyzer: Analyzer, seed: int) -> None:
        self._checker = checker
        self._analyzer = analyzer
        self._alone = WindowChecker(analyzer, seed)

    def window(self, window: Window) -> Evidence | Finding:
        if _only_moves(window, self._analyzer):
            return SAME_DEFINITION
        verdict = self._checker.window(window)
        if isinstance(verdict, Finding) or verdict.kind != "unchecked":
            return verdict
        if any(map(_is_vague, window.before.inputs)):
            return self._for_each_type(window) or verdict
        has_no_bits = verdict.how == values.STEP and self._has_no_bits_to_keep(window)
        if _keeps_arithmetic(window) or has_no_bits or self._spells_second_reading(window):
            return self._on_its_own(window) or verdict
        return verdict

    def _on_its_own(self, window: Window) -> Evidence | Finding | None:
        """Without asking what the graph around it relies on. None if that settles nothing."""
        verdict = self._alone.check(window)
        is_open = isinstance(verdict, MovedStep) or (isinstance(verdict, Evidence) and verdict.kind == "unchecked")
        return None if is_open else verdict

    def _spells_second_reading(self, window: Window) -> bool:
        old, new = (second_reading(side, self._analyzer) for side in (window.before, window.after))
        reread = replace(window, before=old.graph, after=new.graph)
        return bool(old.forms) and self._alone.proof(reread).level is Level.IDENTICAL

    def _has_no_bits_to_keep(self, window: Window) -> bool:
        old, new = (flow_of(side, self._analyzer) for side in (window.before, window.after))
        computed = (point for point in (*old.points, *new.points) if point.is_float and point.args and not point.name)
        if all(point.traits.exact for point in computed):
            return True
        origin = origins(old, frozenset(port.name for port in window.before.inputs))
        results = (old.values[port.name] for port in window.before.outputs)
        return all(point.is_float and origin[point] >= Origin.NOISY for point in results)

    def _for_each_type(self, window: Window) -> Evidence | Finding | None:
        count = 0
        for typed in _typed(window, self._analyzer):
            verdict = self._on_its_own(typed)
            if not isinstance(verdict, Evidence):
                return verdict
            if not (
                verdict is SAME_EXPRESSION
                or _keeps_arithmetic(typed)
                or self._alone.proof(typed).level is Level.IDENTICAL
            ):
                return None  # The graph may rely on its bits.
            count += 1
        how = f"checked for each rank up to {_MAX_RANK}, since the type or rank of an operand is not known"
        return Evidence("tested", how, count) if count else None


def _is_vague(port: Port) -> bool:
    return isinstance(port.type, TensorType) and (port.type.dtype is None or port.type.shape is None)


def _typed(window: Window, analyzer: Analyzer) -> Iterator[Window]:
    """The window with each choice of ranks on which `before` runs, and for each the first types on which it does.

    Further types follow if `after` takes them too. If it does not, the converted model fails to load.
    """

    def choices(port: Port) -> list[list[Port]]:
        type_ = port.type
        if not isinstance(type_, TensorType) or not _is_vague(port):
            return [[port]]
        sizes = tuple(dims.symbol(f"{port.name}#axis{axis}") for axis in range(_MAX_RANK))
        shapes = [sizes[:rank] for rank in range(_MAX_RANK + 1)] if type_.shape is None else [type_.shape]
        kinds = _TYPES if type_.dtype is None else (type_.dtype,)
        return [[Port(port.name, TensorType(dtype, shape)) for dtype in kinds] for shape in shapes]

    def runs(graph: Graph) -> bool:
        try:
            return not analyzer.analyze(graph).failure
        except ModelError:
            return False

    for ranked in itertools.islice(itertools.product(*map(choices, window.before.inputs)), _MAX_CHOICES):
        befores = (replace(window.before, inputs=inputs) for inputs in itertools.product(*ranked))
        for number, before in enumerate(filter(runs, befores)):
            after = replace(window.after, inputs=before.inputs)
            if not number or runs(after):
                yield replace(window, before=before, after=after)


def _keeps_arithmetic(window: Window) -> bool:
    """Whether a node is restated, or each new node is a copy of one in a subgraph or only moves elements."""
    old, new = _changed(window)
    copied = {inner.form for node in old for body in node.subgraphs for inner in body.nodes}
    if not copied:
        return _restated(window) is not None
    return all(node.form in copied or kinds.only_moves(node) for node in new)


def _changed(window: Window) -> tuple[list[Node], list[Node]]:
    """The nodes that only `before` has, and those that only `after` has."""
    old, new = window.before.nodes, window.after.nodes
    shared = set(old) & set(new)
    return [node for node in old if node not in shared], [node for node in new if node not in shared]


def _restated(window: Window) -> tuple[Node, Node] | None:
    """The two nodes, if one became one of the same op, or of the op that the standard has put in its place."""
    match _changed(window):
        case [old], [new] if old.opset != new.opset:
            newest = (schema(node.op, registry.NEWEST_OPSET) for node in (old, new))
            return (old, new) if old.kind == new.kind or any(rules and rules.deprecated for rules in newest) else None
    return None


def _only_moves(window: Window, analyzer: Analyzer) -> bool:
    if not (pair := _restated(window)):
        return False
    (old, new), before, after = pair, window.before, window.after
    if not _is_same_call(old, new) or _wiring(before, old) != _wiring(after, new) or node_problem(new):
        return False
    types = {**entry_types(after), **analyzer.analyze(before).types}  # A constant may have a new name.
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
