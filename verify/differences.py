"""Measuring how the outputs of two runs differ, and putting it in words. Whether that matters is for the judge."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.window import Kind
from graphcert.interp.values import ABSENT, Held, RunValue, tensors
from graphcert.verify.elementwise import distance
from graphcert.verify.evaluation import Evaluation


def flat(values: Iterable[RunValue]) -> list[Held]:
    return [numeric(held) for value in values for held in tensors(value)]


def numeric(x: Held) -> Held:
    """Strings as fingerprints, which are compared as integers are. Each fits in a float64."""
    if not x.array.dtype.hasobject:
        return x
    texts = x.array.ravel().tolist()
    prints = {text: int.from_bytes(hashlib.sha256(repr(text).encode()).digest()[:8]) >> 11 for text in set(texts)}
    return Held(np.fromiter(map(prints.__getitem__, texts), dtypes.INT64).reshape(x.shape), x.dtype)


def is_nan(x: Held) -> Array:
    return np.asarray(x.array != x.array)


def mismatch(before: Evaluation, after: Evaluation, *, same_types: bool = True) -> tuple[Kind, str] | None:
    """How the outputs differ in anything but their elements."""
    for port, old, new in zip(before.graph.outputs, before.outputs, after.outputs):
        if (old is ABSENT) != (new is ABSENT):
            return "shape", f"output {port.name!r} is {'' if new is ABSENT else 'not '}an empty optional"
        if isinstance(old, tuple) != isinstance(new, tuple) or len(tensors(old)) != len(tensors(new)):
            return "shape", f"output {port.name!r} holds another number of tensors"
        for x, y in zip(tensors(old), tensors(new)):
            if x.dtype != y.dtype and same_types:
                return "interface", f"output {port.name!r} is {y.dtype} instead of {x.dtype}"
            if x.array.shape != y.array.shape:
                was, now = list(x.array.shape), list(y.array.shape)
                return "shape", f"output {port.name!r} has the shape {now} instead of {was}"
    return None


def where(sizes: Mapping[str, int]) -> str:
    return " at " + ", ".join(f"{name}={size}" for name, size in sizes.items()) if sizes else ""


def widest_gap(label: str, truth: Held, new: Held, gaps: Array, allowed: Array) -> str:
    """In words, the widest of an output's gaps that are not allowed."""
    at = int(np.argmax(np.where(gaps > allowed, gaps, -1)))
    was, now = truth.array.flat[at], new.array.flat[at]
    if not dtypes.is_float(truth.dtype):
        count = f"{np.count_nonzero(gaps > allowed)} of {gaps.size}"
        change = "has other strings" if truth.dtype == dtypes.STRING else f"is {now} where the original gives {was}"
        return f"output {label!r} {change} ({count} elements differ)"
    if not np.isfinite(gaps.flat[at]):
        return f"output {label!r} is {now:.6g} where the original gives {was:.6g}"
    return f"output {label!r} is off by {gaps.flat[at]:.2g} (rounding explains {allowed.flat[at]:.1g})"


def shows(before: Evaluation, after: Evaluation) -> bool:
    """Whether there is a difference when both graphs are really run. The evaluations are strict."""
    old, new = flat(before.outputs), flat(after.outputs)
    with np.errstate(all="ignore"):
        alike = [(x.dtype, x.array.shape) for x in old] == [(y.dtype, y.array.shape) for y in new]
        return not alike or mismatch(before, after) is not None or any(distance(x, y).any() for x, y in zip(old, new))
