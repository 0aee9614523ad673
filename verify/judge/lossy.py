"""Judging a deliberate loss of precision: a conversion to fp16, or quantization.

The error is measured over each output as a whole. It must be within the user's budget. It must also be explained: no
larger than what the converted graph's own roundings cause. A trial on which the original does not run is void.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import DType
from graphcert.graph.errors import LimitError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.types import TensorType
from graphcert.graph.window import Finding
from graphcert.interp.values import Mode, RunValue, tensors
from graphcert.ops import kinds
from graphcert.ops.insides import insides
from graphcert.verify.differences import mismatch, where
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.judge.budget import Errors, Yardstick, allowed, worst
from graphcert.verify.judge.judge import Void
from graphcert.verify.judge.roundings import ALLOWANCE, shaken

_SAMPLES = 4
"""The most runs with moved roundings that one trial gets."""

_CHANGED_INTEGERS = 0.1
"""This share of an integer output may always change, as near ties fall the other way."""


def lowers_precision(before: Graph, after: Graph) -> bool:
    """Whether `after` looks like a conversion: it has weights or casts in a narrow type that `before` lacks."""
    return bool(_narrow_types(after) - _narrow_types(before))


def converted(graph: Graph, trial: Trial) -> Trial:
    """The trial's floats in the types that `graph` takes."""
    types = {port.name: port.type.dtype for port in graph.inputs if isinstance(port.type, TensorType)}
    with np.errstate(over="ignore"):
        return replace(trial, inputs={name: x.astype(types.get(name) or x.dtype) for name, x in trial.inputs.items()})


@dataclass(frozen=True)
class Loss:
    """What one trial shows of a conversion: the `errors` of its outputs, and the `truth` that they are of.

    `noise` is the original's own error, where that had to be measured. A `finding` may be about one `output`.
    """

    truth: Sequence[RunValue]
    errors: Errors = field(default_factory=dict)
    noise: Mapping[str, float] = field(default_factory=dict)
    finding: Finding | None = None
    output: str | None = None


def judge_loss(
    evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, yardstick: Yardstick, budget: float
) -> Loss | Void:
    """The `yardstick` is that of `before`."""
    try:
        with np.errstate(all="ignore"):
            loss = _judged(evaluator, before, after, trial, yardstick, budget)
    except (RunError, UnsupportedError) as error:
        return Void(str(error), error if isinstance(error, UnsupportedError) else None)
    if loss.finding is None:
        return loss
    return replace(loss, finding=replace(loss.finding, message=loss.finding.message + where(trial.sizes)))


def _judged(
    evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, yardstick: Yardstick, budget: float
) -> Loss:
    narrow_trial = converted(after, trial)
    exact = evaluator.evaluate(before, trial, Mode.EXACT)
    truth = exact.outputs
    try:
        strict = evaluator.evaluate(after, narrow_trial, Mode.STRICT)
    except LimitError:
        raise
    except (RunError, ModelError) as error:
        return Loss(truth, finding=Finding("failure", f"it fails where the original runs: {error}"))
    if unlike := mismatch(exact, strict, same_types=False):
        return Loss(truth, finding=Finding(*unlike))
    errors = yardstick.errors(strict.outputs, truth)
    for name in (name for name, off in errors.items() if off.largest == math.inf):
        overflow = Finding("overflow", f"output {name!r} is not finite where the original is")
        return Loss(truth, finding=overflow, output=name)

    is_over = worst(errors) > budget
    noise = yardstick.noise(lambda: (evaluator.outputs(before, trial, Mode.STRICT), truth)) if is_over else {}
    for name, off in errors.items():
        if off.error > (most := allowed(budget, noise.get(name, 0))):
            message = f"output {name!r} is off by {off.error:.2%}, and --max-error allows {most:.2%}"
            return Loss(truth, errors, noise, Finding("accuracy", message), name)

    floors = {port.name: _always_allowed(value) for port, value in zip(before.outputs, truth)}
    open_errors = {name: off.error for name, off in errors.items() if off.error > floors[name]}
    for name, explained in _explained(evaluator, after, narrow_trial, yardstick, open_errors).items():
        if errors[name].error > explained and not _may_clip(strict):
            message = (
                f"output {name!r} is off by {errors[name].error:.2%} (its lower precision explains {explained:.2%})"
            )
            return Loss(truth, errors, noise, Finding("accuracy", message), name)
    return Loss(truth, errors, noise)


def _may_clip(values: Evaluation) -> bool:
    """Whether activations that are quantized by a fixed scale reach an end of their type.

    Calibration clips what lies beyond on purpose. That is no rounding, so only the budget can judge it.
    """
    graph = values.graph
    for name in (name for node in graph.nodes for name in kinds.quantized_operands(node) if name in graph.producers):
        x = tensors(values[name])[0]
        is_calibrated = len(graph.producers[name].reads) > 1 and dtypes.is_integer(x.dtype)
        if is_calibrated and np.isin(dtypes.integer_range(x.dtype), x.array).any():
            return True
    return False


def _always_allowed(output: RunValue) -> float:
    types = (x.dtype for x in tensors(output))
    return max(
        (2.0 ** -dtypes.float_format(t)[0] if dtypes.is_float(t) else _CHANGED_INTEGERS for t in types), default=0
    )


def _explained(
    evaluator: Evaluator, graph: Graph, trial: Trial, yardstick: Yardstick, errors: Mapping[str, float]
) -> dict[str, float]:
    """The error that the graph's roundings explain in each of these outputs. It stops once that covers the `errors`.

    An output whose shape moves in every sample, as the length of a spoken text does, is left out.
    """
    explained: dict[str, float] = {}
    for shake in range(_SAMPLES):
        if all(errors[name] <= explained.get(name, 0) for name in errors):
            break
        center = evaluator.evaluate(graph, trial, Mode.EXACT).outputs
        moved_by = yardstick.errors(shaken(evaluator, graph, evaluator.start(graph, trial), trial, shake), center)
        for name in (name for name in errors if moved_by[name].error < math.inf):
            explained[name] = max(explained.get(name, 0), ALLOWANCE * moved_by[name].error)
    return explained


def _narrow_types(graph: Graph) -> set[DType]:
    """Those of its weights and casts that hold numbers in 16 bits or fewer."""
    return {dtype for dtype in _stated_types(graph) if dtype.itemsize <= 2 and dtype != dtypes.BOOL}


def _stated_types(graph: Graph) -> Iterator[DType]:
    """The types of its weights and casts. The graph need not be valid, so each cast is traced by itself."""
    yield from (weight.array.dtype for weight in graph.constants.values())
    for node in filter(kinds.only_casts, graph.nodes):
        yield from (result.dtype for result in insides(node, {}).results)
