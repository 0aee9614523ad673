"""What a series of runs in fp16 shows: how large each tensor gets, which are lost, and which loss is to blame."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphcert.graph.ir import Graph, Node
from graphcert.graph.ranges import Range
from graphcert.ops.narrow_insides import inside_name
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.overflow import Examination, Overflow
from graphcert.verify.fp16.wide_run import Ranges
from graphcert.verify.ranges.analysis import ProvedRange

Status: TypeAlias = Literal["proved_safe", "overflows", "unknown"]


@dataclass(frozen=True)
class Culprit:
    """The first `loss` that harms an output on the `trial`, and the `range` there of the tensor in which it began.

    An input or a weight that does not fit is laid to the first `node` that reads it, if there is one.
    """

    loss: Overflow
    node: Node | None
    range: Range
    trial: Trial


@dataclass(frozen=True)
class Measurements:
    """The sum of so many `trials`: the `ranges` of the finite values, and the names of those `lost` in any of them."""

    trials: int
    ranges: Mapping[str, Range]
    lost: frozenset[str]
    culprit: Culprit | None


@dataclass(frozen=True)
class TensorRange:
    """What is known of one tensor, which `node` makes.

    `proved` holds for the whole domain. `measured` is of the finite values in the trials.
    """

    node: str | None
    status: Status
    proved: Range
    measured: Range | None


def measure(runs: Iterable[Examination]) -> Measurements:
    """The runs summed up. None is taken after the first that shows a harmful overflow, so a search ends there."""
    trials = 0
    ranges = Ranges()
    lost: set[str] = set()
    for run in runs:
        trials += 1
        for name, extent in run.ranges.items():
            ranges.take(name, extent)
        lost.update(loss.value for loss in run.losses)
        lost.update(inside_name(loss.node) for loss in run.losses if loss.node and loss.inside)
        if run.culprit:
            return Measurements(trials, ranges, frozenset(lost), _culprit(run, run.culprit))
    return Measurements(trials, ranges, frozenset(lost), None)


def tensor_ranges(graph: Graph, proofs: Mapping[str, ProvedRange], measured: Measurements) -> dict[str, TensorRange]:
    """Each fp16 tensor, and each wider one after them that may not be finite."""
    makers = {name: node.label for node in graph.all_nodes() for name in (*node.outputs, inside_name(node))}
    tensors = {}
    for name, proof in proofs.items():
        status: Status = "proved_safe" if proof.is_safe else "unknown"
        if name in measured.lost:
            status = "overflows"
        if proof.half or (proof.exposed and status != "proved_safe"):
            tensors[name] = TensorRange(makers.get(name), status, proof.range, measured.ranges.get(name))
    return tensors


def _culprit(run: Examination, loss: Overflow) -> Culprit:
    readers = (node for node in run.graph.all_nodes() if loss.value in node.inputs)
    node = loss.node or next(readers, None)
    began_in = inside_name(node) if node and loss.inside else loss.value
    return Culprit(loss, node, run.ranges[began_in], run.trial)
