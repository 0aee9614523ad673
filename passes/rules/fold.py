"""Compute ahead of time what depends on no input."""

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.errors import RunError, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Held, Mode, hold_weight
from graphcert.ops import kinds
from graphcert.ops.registry import is_pure
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value

_MAX_TRIPS = 1_000
_MAX_WORK = 1 << 31


@rule(
    "_",
    example="(float[N,2] x) => (float[N,2] y) <float[2] a = {1, 4}> { r = Sqrt(a) y = Mul(x, r) }",
)
def fold_constants(root: Value) -> Replacement:
    """A node of constants becomes its result. Random ops, quantization and overridable defaults stay."""
    scope, node = root.scope, root.node
    weights = [scope.weight(name) for name in node.reads]
    quantizes = node.op in ("QuantizeLinear", "DequantizeLinear") or (node.domain and kinds.quantized_operands(node))
    if not all(weights) or node.op == "Constant" or quantizes or not is_pure(node):
        return None
    operands = [hold_weight(weight) for weight in weights if weight]
    freed = {name for name in node.reads if scope.uses[name] == node.reads.count(name) and name not in scope.outer}
    # The engine holds every rewrite to the budget. This spares computing what it would refuse.
    room = int(scope.workshop.budget.each) + sum(Value(scope, name).array.nbytes for name in freed)
    sizes = [dims.product(y.type.shape or ()) * y.dtype.itemsize for y in root.outputs]
    if dims.at_most(sum(sizes), room) is False:
        return None

    def results(mode: Mode) -> list[Held]:
        run = Run(max_elements=room, max_trips=_MAX_TRIPS, max_work=_MAX_WORK)
        values = scope.workshop.interpreters[mode].step(node, operands, run)
        return [x for name, x in zip(node.outputs, values) if name and isinstance(x, Held)]

    try:
        strict = results(Mode.STRICT)
        if len(strict) < len(root.outputs) or not all(map(_faithful, strict, results(Mode.EXACT))):
            return None
    except (RunError, UnsupportedError):
        return None
    return [x.declared() for x in strict]


def _faithful(strict: Held, exact: Held) -> bool:
    """A runtime that computes more widely would not overflow, or round to another integer; a fold must not fix that."""
    if not dtypes.is_float(strict.dtype):
        return np.array_equal(strict.array, exact.array)
    return strict.array is exact.array or np.array_equal(np.isfinite(strict.array), np.isfinite(exact.array))


@rule(
    "If(condition)",
    example="""(float[N,4] x) => (float[N,4] y) <bool c = {1}> { y = If(c) <
        then_branch = a () => (float[N,4] p) { p = Abs(x) }, else_branch = b () => (float[N,4] q) { q = Neg(x) }> }""",
)
def known_branch(root: Value, condition: Value) -> Replacement:
    """An If whose condition is known becomes the branch that it takes."""
    if condition.dims not in ((0,), (1,)):
        return None
    return _inlined(root, root.node.attrs["then_branch" if condition.dims == (1,) else "else_branch"])


@rule(
    "If(_)",
    example="""(float[N,4] x, bool c) => (float[N,4] y) <int64[1] past = {4}> { y = If(c) <
        then_branch = a () => (float[N,4] p) { p = Abs(x) },
        else_branch = b () => (float[N,1] q) { q = Gather<axis=1>(x, past) }> }""",
)
def impossible_branch(root: Value) -> Replacement:
    """An If with a branch that runs at no size becomes the other.

    Once its shapes are constants, runtimes would refuse to load the model for that branch's sake.
    """
    analyzer, node = root.scope.workshop.analyzer, root.node
    possible = [
        branch
        for branch, given in zip(node.subgraphs, analyzer.infer(node, root.scope.types).bodies)
        if not analyzer.analyze(branch.computing([port.name for port in branch.outputs]), given).failure
    ]
    return _inlined(root, possible[0]) if len(possible) == 1 else None


def _inlined(root: Value, branch: Graph) -> list[Value]:
    root.scope.draft_graph(branch)
    return [Value(root.scope, port.name) for port, name in zip(branch.outputs, root.node.outputs) if name]
