"""How far a repaired model is from its references, and which of its layers are to blame.

It runs in strict arithmetic. A decoder is given the tokens that the original chose, but its own cache, so that an error
which is stored there counts in every later step.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from graphcert.graph import dtypes
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.verify.fp16.overflow import Examination
from graphcert.verify.fp16.references import Reference, Role
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.judge import error_sources
from graphcert.verify.judge.budget import LOST, Errors, Yardstick, allowed, worst
from graphcert.verify.judge.lossy import converted
from graphcert.verify.judge.output_error import typical_size


@dataclass(frozen=True)
class Outcome:
    """A repair on one reference. There is no `run` if it fails there.

    `needs` is the least budget within which its `errors` lie. That is less than they are where the original is noisy.
    """

    reference: Reference
    run: Examination | None
    errors: Errors
    needs: float


class Accuracy:
    """`original` makes the model in float32 if that is needed, and `first` its first usual run."""

    def __init__(
        self,
        runner: Fp16Runner,
        original: Callable[[], Graph],
        yardstick: Yardstick,
        decoder: Decoder,
        first: Reference,
        budget: float,
    ) -> None:
        self._evaluator = runner.evaluator
        self._original = original
        self._yardstick = yardstick
        self._decoder = decoder
        self._budget = budget
        self._names = [port.name for port in runner.graph.outputs]
        outputs = zip(self._names, map(tensors, first.run.outputs))
        self._usual_sizes = {name: typical_size(members[0]) for name, members in outputs if members}
        self._noise: dict[Reference, dict[str, float]] = {}

    @property
    def noise(self) -> dict[str, float]:
        """The original's own error in each output, on the usual runs where a repair has missed the budget."""
        levels = (item for x, noise in self._noise.items() if x.role == "usual" for item in noise.items())
        return dict(sorted(levels, key=lambda item: item[1]))

    def outcomes(self, repaired: Fp16Runner, references: Sequence[Reference]) -> Iterator[Outcome]:
        """A step is given the original's cache if the one that it follows is not among them."""
        runs: dict[Reference | None, Examination] = {}
        for reference in references:
            trial = reference.run.trial
            if previous := runs.get(reference.follows):
                trial = self._decoder.fed_back(trial, previous.outputs, previous.trial)
            try:
                run = runs[reference] = Examination(repaired, converted(repaired.graph, trial))
            except RunError:
                yield Outcome(reference, None, dict.fromkeys(self._names, LOST), math.inf)
                continue
            errors = self._errors(reference.role, run.outputs, reference.run.outputs)
            yield Outcome(reference, run, errors, self._needs(reference, errors))

    def shares(self, repaired: Graph, reference: Reference) -> list[error_sources.Share]:
        """What each layer adds on one reference."""
        trial = reference.run.trial
        measure = partial(self._worst, reference.role)
        return error_sources.shares(
            self._evaluator, self._original(), repaired, (trial, converted(repaired, trial)), measure
        )

    def _needs(self, reference: Reference, errors: Errors) -> float:
        if self._budget < worst(errors) < math.inf and reference not in self._noise:
            exact = partial(self._evaluator.outputs, self._original(), reference.run.trial, Mode.EXACT)
            self._noise[reference] = self._yardstick.noise(lambda: (reference.run.outputs, exact()))
        noise = self._noise.get(reference, {})
        excused = {name for name, off in errors.items() if off.error <= allowed(self._budget, noise.get(name, 0))}
        return max(
            (min(off.error, self._budget) if name in excused else off.error for name, off in errors.items()), default=0
        )

    def _worst(self, role: Role, outputs: Sequence[RunValue], truth: Sequence[RunValue]) -> float:
        return worst(self._errors(role, outputs, truth))

    def _errors(self, role: Role, outputs: Sequence[RunValue], truth: Sequence[RunValue]) -> Errors:
        """Edges are full of ties, so there no integer counts, and no output whose shape the values decide."""
        if len(outputs) != len(truth):
            return dict.fromkeys(self._names, LOST)
        if role == "usual":
            return self._yardstick.errors(outputs, truth)
        errors = self._yardstick.errors(outputs, truth, self._usual_sizes)
        counted = (
            name for name, x, y in zip(self._names, outputs, truth) if name in errors and _are_alike_floats(x, y)
        )
        return {name: errors[name] for name in counted if role == "edge" or errors[name].error == math.inf}


def _are_alike_floats(result: RunValue, truth: RunValue) -> bool:
    def forms(members: Sequence[Held]) -> list[tuple[int, ...]]:
        return [x.shape for x in members]

    return forms(tensors(result)) == forms(tensors(truth)) and all(dtypes.is_float(x.dtype) for x in tensors(truth))
