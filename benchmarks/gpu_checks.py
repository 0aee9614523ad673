"""Holds a device to the CPU's interpreter: each kind of kernel, and each model at a small size."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from gpu_jobs import Unfinished, finished
from gpu_session import DEVICES, CardRunner, HostRunner
from gpu_timing import TOLERANCES, WARM_RUNS, distance, runs
from gpu_workloads import Workload, build_all

import graphcert
from graphcert.graph.read import read_model
from graphcert.interp.compiled.native import machine
from graphcert.kernels.engine import Engine
from graphcert.verify.elementwise import compiled_sweep

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

from kernel_cases import CASES, ONE_KERNEL, case, feeds, problem, types_of

__all__ = ["CASES", "ONE_KERNEL", "case", "check", "feeds"]

_PRODUCTS = ("own", "blas")
_SIZES = ((5, 24), (3, 130), (3, 2048), (2, 20_001))
_MEMORY_OF_A_WORKER = 2 << 30


def check(
    kind: str, kernels: Sequence[str], models: Sequence[Workload], folder: Path, memory: int, deadline: float
) -> bool:
    """Whether all were checked, and are right. Most of the time goes to compiling, so each core takes a share."""
    machine(), compiled_sweep()  # The interpreter and the judge are compiled once, ahead of the forks.
    build_all(models, folder)
    jobs = {work: partial(_listed, _model_problems, kind, work, folder) for work in models}
    jobs |= {name: partial(_listed, _kernel_problems, kind, name) for name in kernels}
    workers = max(1, min(len(os.sched_getaffinity(0)), memory // _MEMORY_OF_A_WORKER))
    wrong = unchecked = 0
    for subject, problems in finished(jobs, deadline, workers):
        if isinstance(problems, Unfinished):
            unchecked += 1
            print(f"  NOT CHECKED: {subject}: {problems.reason}", flush=True)
        else:
            wrong += bool(problems)
            print("\n".join(f"  WRONG: {subject}, {what}" for what in problems) or f"  right: {subject}", flush=True)
    summary = f"{wrong or 'none'} wrong" + (f", {unchecked} not checked" if unchecked else "")
    print(f"{len(kernels)} kinds of kernel, and {len(models)} small models: {summary}")
    return not wrong and not unchecked


def _listed(problems, *args) -> list[str]:
    return list(problems(*args))


def _kernel_problems(kind: str, name: str) -> Iterator[str]:
    device = DEVICES[kind]()
    for dtype, products in product(types_of(name), _PRODUCTS):
        graph, engine = case(name, dtype), Engine(device, direct_work=0, products=products)
        for size in _SIZES[: 4 if name in ONE_KERNEL else 2]:
            if complaint := problem(engine, graph, feeds(graph, *size)):
                yield f"{dtype} at {size}, {products} products: {complaint}"


def _model_problems(kind: str, work: Workload, folder: Path) -> Iterator[str]:
    """One run is judged as a kernel is. Then some with inputs and results on the device, as they will be timed."""
    device, path = DEVICES[kind](), work.path(folder)
    expected = list(runs(work, HostRunner(graphcert.Session(path, threads=1)), WARM_RUNS))
    for products in _PRODUCTS:
        if complaint := problem(Engine(device, direct_work=0, products=products), read_model(path).graph, work.feeds()):
            yield f"{products} products: {complaint}"
        runner = CardRunner(device, path, products)
        for run, (ours, theirs) in enumerate(zip(runs(work, runner, WARM_RUNS), expected), 1):
            worst = max(distance(runner.fetch(x), y) for x, y in zip(ours, theirs, strict=True))
            if worst > TOLERANCES[work.dtype]:
                yield f"{products} products: run {run} on the device is off by {worst:.2g} of an output's range"
