"""The ways to write a node with other ops.

Nearly all are derived: from the standard's function body, or from the op's own definition. A way is written here only
for an op that is a primitive itself, or that is built on an op which should not be taken apart with it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.ops.bodies import function_body, has_body
from graphcert.ops.standard.creation import stated_constant
from graphcert.passes.edits.opsets import unrolling
from graphcert.passes.edits.opsets.draft import Draft, Obstacle, Results, Way
from graphcert.passes.edits.opsets.from_trace import own_definition
from graphcert.passes.edits.opsets.sizes import Sizes

_WRITTEN: defaultdict[str, list[Way]] = defaultdict(
    list, {"If": [unrolling.taken_branch], "Loop": [unrolling.unrolled_loop], "Scan": [unrolling.unrolled_scan]}
)


_CANCELLING = frozenset({"GroupNormalization", "LayerNormalization", "MeanVarianceNormalization"})
"""Their bodies take a variance as `mean(x^2) - mean(x)^2`, which loses every digit where the mean is large."""


def ways(node: Node) -> list[Way]:
    """The op's own definition comes before the standard's body, since the prover can follow it step by step."""
    takes_body = has_body(node) and node.kind not in _CANCELLING
    return list(dict.fromkeys([*_WRITTEN[node.kind], own_definition, *([standard_body] if takes_body else [])]))


def _lowers(kinds: str) -> Callable[[Way], Way]:
    def register(way: Way) -> Way:
        for kind in kinds.split():
            _WRITTEN[kind].append(way)
        return way

    return register


@_lowers("LogSoftmax")  # Its own definition keeps digits that no runtime does, at three times the nodes.
def standard_body(d: Draft) -> Results:
    """The function that the standard gives for the op, with what its operands' types decide folded away."""
    try:
        body = function_body(d.node, [d.type(name) if name else None for name in d.node.inputs], d.goal.opset)
    except GraphcertError as error:
        raise Obstacle(str(error)) from None
    results = iter(_expanded(d, body, dict(zip((port.name for port in body.inputs), filter(None, d.node.inputs)))))
    return [name and next(results) for name in d.node.outputs]


def _expanded(d: Draft, body: Graph, given: Mapping[str, str]) -> Results:
    names = {name: d.fresh("body") for graph in body.graphs() for name in graph.defined} | dict(given)
    names |= {name: d.constant(weight.array) for name, weight in body.constants.items()}
    for node in body.nodes:
        renamed = replace(node.renamed(names), name="")
        first, last = (*renamed.inputs, "")[0], ("", *renamed.inputs)[-1]
        known = d.known(first) if first else None
        if weight := stated_constant(node):
            results: Results = [d.constant(weight.array)]
        elif node.kind == "Identity":
            results = [first]
        elif node.kind == "If" and known is not None:
            results = _expanded(d, node.attrs["then_branch" if known.all() else "else_branch"], names)
        elif node.kind in ("Cast", "CastLike") and d.type(last).dtype is not None and node.attr("saturate") != 0:
            dtype = d.dtype(last) if node.kind == "CastLike" else dtypes.from_onnx(node.attr("to"))
            is_plain = known is not None and dtypes.is_float(dtype) and dtype.itemsize > 1 and not known.ndim
            results = [d.scalar(known.item(), dtype) if is_plain and known is not None else d.cast(first, dtype)]
        else:
            results = d.add(renamed)
        names.update((old, new) for old, new in zip(node.outputs, results) if old)
    return [names[port.name] for port in body.outputs]


# Primitives


@_lowers("Constant")
def initializer(d: Draft) -> Results | None:
    weight = stated_constant(d.node)
    return [d.constant(weight.array)] if weight else None


@_lowers("Sub")
def added_negation(d: Draft) -> Results:
    return [d.op("Add", d.input(0), d.op("Neg", d.input(1)))]


@_lowers("Neg")
def times_minus_one(d: Draft) -> Results:
    return [d.op("Mul", d.input(0), d.scalar(-1, d.dtype(d.input(0))))]


@_lowers("Abs")
def greater_of_both_signs(d: Draft) -> Results:
    return [d.op("Max", d.input(0), d.op("Neg", d.input(0)))]


@_lowers("Clip")
def clamped_at_both_ends(d: Draft) -> Results | None:
    """A bound that is left out is the greatest finite value, so that no infinity gets through."""
    y, dtype = d.input(0), d.dtype(d.input(0))
    if d.node.opset < 11 or (d.input(1) and d.input(2)) or not dtypes.is_float(dtype):
        return None
    most = dtypes.float_format(dtype)[2]
    for op, bound, end in (("Max", d.input(1), -most), ("Min", d.input(2), most)):
        y = d.op(op, y, Sizes(d).reshaped(bound, ()) if bound else d.scalar(end, dtype))
    return [y]


@_lowers("Pow")
def repeated_product(d: Draft) -> Results | None:
    x, exponent = d.node.inputs
    power = d.known(exponent)
    if power is not None and power.size == 1 and power.ndim <= len(d.shape(x)):
        if power.item() == 0.5:
            return [d.op("Sqrt", x)]
        if power.item() in (1, 2, 3, 4):
            return [reduce(lambda a, b: d.op("Mul", a, b), [x] * int(power.item()))]
    return None


@_lowers("Max Min")
def selected_extreme(d: Draft) -> Results | None:
    """Of integers, which have no NaN."""
    if dtypes.is_float(d.dtype(d.input(0))):
        return None
    beats = "Greater" if d.node.op == "Max" else "Less"
    return [reduce(lambda a, b: d.op("Where", d.op(beats, a, b), a, b), d.node.inputs)]


@_lowers("Less Greater")
def mirrored_comparison(d: Draft) -> Results:
    return [d.op("Greater" if d.node.op == "Less" else "Less", *reversed(d.node.inputs))]


@_lowers("LessOrEqual GreaterOrEqual")
def beyond_or_equal(d: Draft) -> Results:
    strict = d.node.op.removesuffix("OrEqual")
    if dtypes.is_float(d.dtype(d.input(0))):
        return [d.op("Or", d.op(strict, *d.node.inputs), d.op("Equal", *d.node.inputs))]
    return [d.op("Not", d.op(strict, *reversed(d.node.inputs)))]


@_lowers("Equal")
def neither_less_nor_greater(d: Draft) -> Results | None:
    a, b = d.node.inputs
    if d.dtype(a) == BOOL:
        return [d.op("Not", d.op("Xor", a, b))]
    tests = [d.op("Less", a, b), d.op("Less", b, a)]
    if dtypes.is_float(d.dtype(a)):
        tests += [d.op("IsNaN", a), d.op("IsNaN", b)]
    return [d.op("Not", reduce(lambda p, q: d.op("Or", p, q), tests))]


@_lowers("Expand")
def tiled(d: Draft) -> Results:
    x, new = d.input(0), d.shape(d.node.outputs[0])
    old = (1,) * (len(new) - len(d.shape(x))) + d.shape(x)
    if any(was not in (1, size) for was, size in zip(old, new)):
        raise Obstacle("it is not known which of its axes it repeats")
    sizes = Sizes(d)
    repeats = sizes.vector([1 if was == size else size for was, size in zip(old, new)])
    return [d.op("Tile", sizes.reshaped(x, old), repeats)]


@_lowers("Expm1")
def expm1_by_tanh(d: Draft) -> Results:
    """`exp(x) - 1` would lose all digits of a small `x`."""
    dtype = d.dtype(d.input(0))
    wide = dtype if dtype == FLOAT64 else FLOAT32
    x = d.cast(d.input(0), wide)
    half = d.op("Tanh", d.op("Mul", x, d.scalar(0.5, wide)))
    return [d.cast(d.op("Mul", half, d.op("Add", d.op("Exp", x), d.scalar(1, wide))), dtype)]


@_lowers("Log1p")
def log1p_by_ratio(d: Draft) -> Results:
    """The logarithm of `1 + x`, corrected by how that sum was rounded."""
    dtype = d.dtype(d.input(0))
    wide = dtype if dtype == FLOAT64 else FLOAT32
    x, one = d.cast(d.input(0), wide), d.scalar(1, wide)
    total = d.op("Add", x, one)
    rounded = d.op("Sub", total, one)
    logarithm = d.op("Log", total)
    corrected = d.op("Mul", logarithm, d.op("Div", x, rounded))
    inexact = d.op("Where", d.op("Equal", total, one), x, corrected)
    return [d.cast(d.op("Where", d.op("Equal", rounded, x), logarithm, inexact), dtype)]


@_lowers("Range")
def range_by_nonzero(d: Draft) -> Results | None:
    """The positions of as many ones as it has elements."""
    start, limit, delta = d.node.inputs
    dtype, step = d.dtype(start), d.known(delta)
    if dtypes.is_float(dtype) or step is None or not step.item():
        return None
    span = d.op("Sub", *(d.cast(x, INT64) for x in ((limit, start) if step.item() > 0 else (start, limit))))
    stride = abs(step.item())
    count = d.op("Max", d.op("Div", d.op("Add", span, [stride - 1]), [stride]), [0])
    places = d.op("Squeeze", d.op("NonZero", d.op("Expand", np.ones((), FLOAT32), count)), [0])
    return [d.op("Add", start, d.op("Mul", d.cast(places, dtype), delta))]


# Ops that are built on a large op of the standard


@_lowers("HardSwish")
def gated_by_hard_sigmoid(d: Draft) -> Results:
    return [d.op("Mul", d.input(0), d.op("HardSigmoid", d.input(0), alpha=float(np.float32(1 / 6)), beta=0.5))]


def _activated(d: Draft, y: str, **attrs: float) -> Results:
    activation = d.node.attrs.get("activation")
    if activation == "Clip":
        return [d.op("Clip", y, *(d.scalar(end, d.dtype(y)) for end in attrs.values()))]
    return [d.op(activation, y, **attrs) if activation else y]


@_lowers("com.microsoft.FusedConv")
def conv_and_activation(d: Draft) -> Results:
    attrs = {name: value for name, value in d.node.attrs.items() if not name.startswith("activation")}
    y = d.op("Conv", *d.node.inputs[:3], **attrs)
    parameters = dict(zip(("alpha", "beta"), d.node.attrs.get("activation_params", ())))
    return _activated(d, d.op("Add", y, d.input(3)) if d.input(3) else y, **parameters)


@_lowers("com.microsoft.FusedGemm")
def gemm_and_activation(d: Draft) -> Results:
    attrs = {name: value for name, value in d.node.attrs.items() if not name.startswith("activation")}
    parameters = {n.removeprefix("activation_"): v for n, v in d.node.attrs.items() if n.startswith("activation_")}
    return _activated(d, d.op("Gemm", *d.node.inputs, **attrs), **parameters)
