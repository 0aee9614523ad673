"""Running a graph on trials of which some may not suit it, for as much work as they are worth."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from graphcert.graph.errors import RunError
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.sizes import distinct

R = TypeVar("R")

_WORK_FOR_A_KIND = 1.9e9
_LEAST_OF_A_KIND = 2
_ORDINARY = 3


class Trying(Generic[R]):
    """`run` makes one run, and raises `RunError` if the graph fails on the trial."""

    def __init__(self, runner: Fp16Runner, run: Callable[[Fp16Runner, Trial], R]) -> None:
        self._runner = runner
        self._run = run

    def given(self, samples: Sequence[Trial], progress: Callable[[str], None]) -> Iterator[R]:
        """The user's own, on which it must run."""
        for i, trial in enumerate(samples):
            progress(f"running sample {i + 1}")
            try:
                yield self._run(self._runner, trial)
            except RunError as error:
                raise RunError(f"the model does not run on the sample inputs: {error}") from None

    def each(self, trials: Iterable[Trial]) -> Iterator[R]:
        """Those on which it runs."""
        for trial in trials:
            with suppress(RunError):
                yield self._run(self._runner, trial)

    def first(self, trials: Iterable[Trial]) -> Iterator[R]:
        """The first on which it runs, if any."""
        return itertools.islice(self.each(trials), 1)

    def affordable(self, trials: Iterable[Trial]) -> Iterator[R]:
        """The first few whatever they cost, and more until a fixed amount of work is done."""
        evaluator = self._runner.evaluator
        start = evaluator.work
        for i, trial in enumerate(trials):
            if i >= _LEAST_OF_A_KIND and evaluator.work - start > _WORK_FOR_A_KIND:
                return
            yield from self.each([trial])

    def ordinary(self, inputs: Inputs) -> Iterator[R]:
        """Generated values of ordinary size, at small sizes."""
        roomy = inputs.sizes.solve({name: size + 6 for name, size in inputs.sizes.primes(strided=True).items()})
        for sizes in (distinct([roomy, *inputs.sizes.ordinary()]) * _ORDINARY)[:_ORDINARY]:
            styles = (distributions.NORMAL, *distributions.TAME)
            yield from self.first(inputs.trial(sizes, style, override=False) for style in styles)
