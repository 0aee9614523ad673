"""Runs of primitives that are one common op. A definition that is built on a Softmax should be lowered to one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphcert.graph import dims, dtypes
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor


@dataclass(frozen=True)
class Idiom:
    """The op, applied to `operand` and then to `constants`: vectors of integers, or floats of its own type."""

    op: str
    operand: Tensor
    constants: Sequence[Sequence[int] | float] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)


def recognized(y: Tensor) -> Idiom | None:
    if y.function is None or not dtypes.is_float(y.dtype):
        return None
    return _softmax(y) or _mean(y) or _sigmoid(y) or _softplus(y) or _relu(y) or _square(y)


def _is(x: Tensor, number: dims.Dim) -> bool:
    return isinstance(x.prim, prim.Number) and x.prim.value == number


def _reduced(y: Tensor, combiner: prim.Combiner) -> tuple[Tensor, tuple[int, ...]] | None:
    """The operand and the axes, if this is a reduction that keeps its axes."""
    inner = y.args[0] if isinstance(y.prim, prim.Reshape) else y
    if not isinstance(inner.prim, prim.Reduce) or inner.combiner != combiner:
        return None
    x, axes = inner.args[0], inner.prim.axes
    return (x, axes) if y.shape == tuple(1 if i in axes else size for i, size in enumerate(x.shape)) else None


def _softmax(y: Tensor) -> Idiom | None:
    weights = y.args[0]
    if y.function != "div" or weights.function != "exp" or weights.args[0].function != "sub":
        return None
    x, top = weights.args[0].args
    total = _reduced(y.args[1], "add")
    if total is None or total[0] is not weights or len(total[1]) != 1 or _reduced(top, "max") != (x, total[1]):
        return None
    return Idiom("Softmax", x, attrs={"axis": total[1][0]})


def _mean(y: Tensor) -> Idiom | None:
    total = _reduced(y.args[0], "add") if y.function == "div" else None
    if total is None:
        return None
    x, axes = total
    return Idiom("ReduceMean", x, [axes]) if _is(y.args[1], dims.product(x.shape[i] for i in axes)) else None


def _sigmoid(y: Tensor) -> Idiom | None:
    if y.function != "div" or not _is(y.args[0], 1) or y.args[1].function != "add":
        return None
    one, power = y.args[1].args
    if not _is(one, 1) or power.function != "exp" or power.args[0].function != "neg":
        return None
    return Idiom("Sigmoid", power.args[0].args[0])


def _softplus(y: Tensor) -> Idiom | None:
    positive = _relu(y.args[0]) if y.function == "add" else None
    rest = y.args[-1]
    for function in ("log1p", "exp", "neg", "abs"):
        if rest.function != function:
            return None
        rest = rest.args[0]
    return Idiom("Softplus", rest) if positive and positive.operand is rest else None


def _square(y: Tensor) -> Idiom | None:
    """Runtimes look for a Pow when they fuse a norm."""
    return Idiom("Pow", y.args[0], [2.0]) if y.function == "mul" and y.args[0] is y.args[1] else None


def _relu(y: Tensor) -> Idiom | None:
    return Idiom("Relu", y.args[0]) if y.function == "max" and _is(y.args[1], 0) else None
