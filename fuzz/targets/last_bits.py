"""Differences that are no finding, since no two correct implementations agree on the last bits of these floats.

The judge measures noise in float64, so it has none to offer for that type. Nor does it know that another library's
cosine leaves 1e-8 where ours gives 0.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from graphcert.fuzz.generate.families import FITTED, WEIGHTED, WITH_SINGLES
from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, is_float
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph, Node, Port, Weight
from graphcert.graph.window import FP16_MARGIN, WIDE_MARGIN, Finding
from graphcert.interp.values import Held, Mode, tensors
from graphcert.verify.differences import flat, is_nan, mismatch
from graphcert.verify.elementwise import distance
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.hashing import all_constants

AS_IN_FLOAT32 = "float64 no better than float32"
_SINGLE, _DOUBLE = 2.0**-21, 2.0**-40
"""How far a float32 and a float64 may be off, as a share of its size: by 4 ulps, and in the 12th digit."""
_STASHES_SINGLES = onnx.TensorProto.FLOAT
_LARGEST_FLOOR = {_SINGLE: 1.0, _DOUBLE: 1024.0}
"""A small element may have the error of the large ones beside it, but a mask's constant must not excuse a wrong 1."""


def in_float64(finding: Finding, old: Evaluation, new: Evaluation) -> bool:
    """Whether two strict runs differ only in the last bits of float64 outputs."""
    if finding.kind not in ("value", "accuracy") or mismatch(old, new):
        return False
    was, now = ({node.kind for node in run.graph.all_nodes()} for run in (old, new))
    return _agree(flat(old.outputs), flat(new.outputs), _SINGLE if WITH_SINGLES & (was - now) else _DOUBLE)


def as_in_float32(expected: Sequence[Held], given: Sequence[Held]) -> bool:
    """Whether only float64 tensors differ, and only by a few ulps of float32. That is a finding, but a single one."""
    return [(x.dtype, x.shape) for x in expected] == [(y.dtype, y.shape) for y in given] and _agree(
        expected, given, _SINGLE, 1.0
    )


def _agree(expected: Sequence[Held], given: Sequence[Held], room: float, least: float = 0.0) -> bool:
    differing = [(x, y) for x, y in zip(expected, given) if distance(x, y).any()]
    return bool(differing) and all(x.dtype == FLOAT64 and _is_near(x.array, y.array, room, least) for x, y in differing)


def with_folds_of(before: Graph, run: Evaluation, after: Graph) -> Graph | None:
    """`before`, with each constant that it computes as `after` has folded it, if that differs only in last bits.

    `run` is a strict one of `before`. It is None if there is no such constant.
    """
    known, kept = set(before.constants), {weight.digest for weight in before.constants.values()}
    folds = [weight for weight in after.constants.values() if weight.digest not in kept]
    nodes, taken = [], dict[str, Weight]()
    rough: set[str] = set()  # What a norm computes in float32 is no better than that, whatever its type.
    used = {name for node in before.nodes for name in node.reads} | {port.name for port in before.outputs}

    def fold_of(node: Node, name: str) -> Weight | None:
        x = run[name]
        if not isinstance(x, Held) or x.dtype not in (FLOAT32, FLOAT64):
            return None
        room = _SINGLE if x.dtype == FLOAT32 or name in rough else _DOUBLE
        least = 1.0 if node.op in FITTED else 0.0
        return next((weight for weight in folds if _is_near(x.declared(), weight.array, room, least)), None)

    for node in before.nodes:
        found = {}
        if known.issuperset(node.reads):
            known.update(node.outputs)
            if node.attr("stash_type") == _STASHES_SINGLES or not rough.isdisjoint(node.reads):
                rough.update(node.outputs)
            found = {} if _stays(node, after) else {y: fold_of(node, y) for y in node.outputs if y and y in used}
        if found and all(found.values()):
            taken |= {name: fold for name, fold in found.items() if fold}
        else:
            nodes.append(node)
    return replace(before, nodes=tuple(nodes), constants={**before.constants, **taken}) if taken else None


def with_inner_folds_of(evaluator: Evaluator, before: Graph, after: Graph) -> Graph | None:
    """The same for the fitted functions of constants in subgraphs, which a run of `before` does not show."""
    known, folds = ({k: w for body in side.graphs() for k, w in body.constants.items()} for side in (before, after))

    def is_folded(node: Node) -> bool:
        if node.kind not in FITTED or node.outputs[0] not in folds or not known.keys() >= set(node.reads):
            return False
        alone = Graph((), (Port(node.outputs[0]),), (node,), {name: known[name] for name in node.reads})
        (x,) = flat(evaluator.evaluate(alone, Trial.given({}, {}, 0, sample=False), Mode.STRICT).outputs)
        return x.dtype == FLOAT32 and _is_near(x.declared(), folds[node.outputs[0]].array, _SINGLE, 1.0)

    def folded(body: Graph) -> Graph:
        taken = {node.outputs[0]: folds[node.outputs[0]] for node in body.nodes if node in inner}
        nodes = tuple(node.map_subgraphs(folded) for node in body.nodes if node not in inner)
        return replace(body, nodes=nodes, constants={**body.constants, **taken})

    inner = set(filter(is_folded, set(before.all_nodes()).difference(before.nodes)))
    return folded(before) if inner else None


def in_a_window(evaluator: Evaluator, before: Graph, after: Graph, trial: Trial) -> bool:
    """Whether `after` gives what `before` would if the windows that it folds were off by the error of a cosine.

    A window's ends are 0 only up to that error, and whatever is folded with it may magnify them, as Sign does.
    """
    windows = [node for node in before.nodes if node.op.endswith("Window") and node.inputs[0] in before.constants]
    windows = [node for node in windows if not _stays(node, after)]
    if not windows:
        return False
    run, rest = evaluator.evaluate(before, trial, Mode.STRICT), tuple(n for n in before.nodes if n not in windows)
    values = {node.outputs[0]: tensors(run[node.outputs[0]])[0].declared() for node in windows}
    runs = [run]
    for shift in (-_SINGLE, _SINGLE):
        moved = {name: Weight((x + shift).astype(x.dtype)) for name, x in values.items()}
        graph = replace(before, nodes=rest, constants={**before.constants, **moved})
        with suppress(RunError):
            runs.append(evaluator.evaluate(graph, trial, Mode.STRICT))
    new = evaluator.evaluate(after, trial, Mode.STRICT)
    if any(mismatch(other, new) for other in runs):
        return False
    for y, *xs in zip(flat(new.outputs), *(flat(other.outputs) for other in runs)):
        ends = np.stack([x.array for x in xs])
        if ((y.array < ends.min(0)) | (y.array > ends.max(0)) | (is_nan(y) & (ends == ends).all(0))).any():
            return False
    return True


def folds_huge_weights(before: Graph, after: Graph) -> bool:
    """Whether a constant past the margin went into new weights. No fold of such a one can keep every sum finite."""
    was, now = all_constants(before), all_constants(after)
    old = {weight.digest for weight in was.values()}
    read = {now[name].digest for node in after.all_nodes() for name in node.reads if name in now}
    weights = (now.get(name) for node in after.all_nodes() if node.kind in WEIGHTED for name in node.inputs)
    has_huge_weights = any(_is_huge(weight) for weight in weights if weight and weight.digest not in old)
    return has_huge_weights and any(_is_huge(weight) for weight in was.values() if weight.digest not in read)


def _is_huge(weight: Weight) -> bool:
    margin = FP16_MARGIN if weight.array.dtype == FLOAT16 else WIDE_MARGIN
    return is_float(weight.array.dtype) and not (np.abs(weight.array.astype(FLOAT64)) <= margin).all()


def _stays(node: Node, after: Graph) -> bool:
    """An optimizer may fold a node and keep its twin, such as one that makes an output."""
    other = after.producers.get(node.outputs[0])
    return other is not None and other.kind == node.kind


def _is_near(x: Array, y: Array, room: float, least: float = 0.0) -> bool:
    """No element has less room than one of the size `least`."""
    if (x.dtype, x.shape) != (y.dtype, y.shape):
        return False
    floor = min(_LARGEST_FLOOR[room], float(np.abs(x[np.isfinite(x)]).max(initial=least)))
    with np.errstate(all="ignore"):
        return bool(np.isclose(y, x, room, room * floor, equal_nan=True).all())
