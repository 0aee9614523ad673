"""Trying the GPU's kernels on one case, on a card or in the simulator, against the interpreter."""

import random
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.generate.planting import built_in_examples
from graphcert.fuzz.report import Report, Target, failure, model_of
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.graph import dtypes
from graphcert.graph.errors import GraphcertError, InputError
from graphcert.graph.ir import Graph
from graphcert.graph.window import Finding
from graphcert.interp.values import Held, from_arrays, hold
from graphcert.kernels.device import Device
from graphcert.kernels.engine import Engine
from graphcert.kernels.gpu import Gpu
from graphcert.kernels.recasting import DIRECT_WORK
from graphcert.kernels.simulator import Simulator
from graphcert.verify.differences import flat, where
from graphcert.verify.elementwise import distance
from graphcert.verify.judge.judge import Void, judge_run

DEVICES = ("gpu", "sim")


class Kernels(Target):
    """The simulator runs with its checks on, at either wave size."""

    def __init__(self, device: str) -> None:
        self.rules: Sequence[str] = ()
        self.examples: Mapping[str, Graph] = built_in_examples()
        self._simulators = [Simulator(wave, checked=True, cache=False) for wave in (32, 64) if device == "sim"]
        self._bench = Bench()

    @cached_property
    def _gpu(self) -> Device:
        """Opened on first use, since a driver does not survive a fork."""
        return Gpu()

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        graph, counted = model_of(case).graph, 0
        rng = random.Random(case.seed)
        device = rng.choice(self._simulators) if self._simulators else self._gpu
        # These graphs are so small that their batched products would otherwise never reach BLAS.
        engine = Engine(device, fuses=rng.random() < 0.9, direct_work=rng.choice([0, DIRECT_WORK]))
        for trial, strict in Probe(self._bench, graph, case, empty=True, extra=2).running(graph):
            witness = replace(case, inputs=trial.saved)
            try:
                values = engine.run(graph, {name: from_arrays(x) for name, x in trial.values.items()}, trial.run())
                outputs = [hold(x.declared()) for x in flat(values)]
            except GraphcertError as error:
                return Report("judged", failure(witness, graph, "failure", f"{error}{where(trial.sizes)}"))
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                message = f"it raised {error!r} in {frame.name}"
                return Report("judged", failure(witness, graph, "crash", message, frame.name))
            if not self._simulators:
                outputs = list(map(_unflushed, outputs, flat(strict.outputs)))
            outcome = judge_run(self._bench.evaluator, graph, trial, outputs)
            if isinstance(outcome, Finding):
                return Report("judged", failure(witness, graph, outcome.kind, outcome.message))
            counted += not isinstance(outcome, Void)
        return Report("judged" if counted else "undecided")


def _unflushed(x: Held, strict: Held) -> Held:
    """CuPy has the GPU flush float32's denormals to 0."""
    if x.shape != strict.shape or not dtypes.is_float(x.dtype):
        return x
    return hold(np.where(distance(x, strict) < np.finfo(np.float32).tiny, strict.declared(), x.declared()))


def runtime_target(subject: Subject) -> Target:
    if subject.target not in DEVICES:
        raise InputError(f"there is no runtime {subject.target!r}; give {' or '.join(DEVICES)}")
    return Kernels(subject.target)
