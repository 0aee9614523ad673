"""Runs and times a workload in the same way for every runtime. It imports none of them."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from gpu_workloads import Workload

WARM_RUNS = 3
"""A decoder has then seen its cache grow, and been given back its own results."""

TOLERANCES = {"float16": 0.02, "bfloat16": 0.1}
"""Of `distance`, between two runtimes. They round differently in each layer."""

_MOST_CALLS = 10
_ROUND_SECONDS = 0.1
_SAMPLE = 1 << 20


class Runner(Protocol):
    """A model that some runtime has loaded."""

    def place(self, array: np.ndarray) -> Any:
        """A copy on the card."""

    def run(self, feeds: Mapping[str, Any]) -> Sequence[Any]:
        """The outputs, which stay on the card."""

    def fetch(self, output: Any) -> np.ndarray: ...

    def wait(self) -> None:
        """Until the card has done all that it was asked."""


class Timing(NamedTuple):
    """The seconds of one run, and evenly spaced elements of its first output."""

    seconds: float
    sample: np.ndarray

    def save(self, folder: Path, runtime: str, work: Workload) -> None:
        """Whole or not at all, since the process may be stopped at any time."""
        np.savez(folder / "partial.npz", **self._asdict())
        (folder / "partial.npz").rename(folder / f"{runtime}, {work}.npz")

    @staticmethod
    def load(folder: Path, runtime: str, work: Workload) -> "Timing | None":
        if not (path := folder / f"{runtime}, {work}.npz").exists():
            return None
        with np.load(path) as saved:
            return Timing(float(saved["seconds"]), saved["sample"])


def runs(work: Workload, runner: Runner, count: int) -> Iterator[Sequence[Any]]:
    """The outputs of `count` runs, for which all inputs are placed at the start. A decoder gets its cache back."""

    def placed(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {name: runner.place(array) for name, array in arrays.items()}

    feeds, names = placed(work.feeds()), work.model.cache_names if work.past else []
    following = [placed(work.model.tokens(work.batch, 1, work.past + 1 + i)) if work.past else {} for i in range(count)]
    for tokens in following:
        outputs = runner.run(feeds)
        feeds = feeds | tokens | dict(zip(names, outputs[1:]))
        yield outputs


def seconds(call: Callable[[], object], wait: Callable[[], None], rounds: int) -> float:
    """Of one call, as the median of some rounds. A call before them shows how many a round can hold."""

    def mean(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    calls = max(1, min(_MOST_CALLS, int(_ROUND_SECONDS / mean(1))))
    return statistics.median(mean(calls) for _ in range(rounds))


def timing(work: Workload, runner: Runner, rounds: int) -> Timing:
    results = runs(work, runner, WARM_RUNS + 1 + rounds * _MOST_CALLS)
    for _ in range(WARM_RUNS - 1):
        next(results)
    first = runner.fetch(next(results)[0]).ravel()
    sample = first[:: first.size // _SAMPLE | 1].astype(np.float32)
    return Timing(seconds(results.__next__, runner.wait, rounds), sample)


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, as a share of their largest element. It is infinite if either is not finite."""
    if ours.shape != theirs.shape or not (np.isfinite(ours).all() and np.isfinite(theirs).all() and theirs.any()):
        return np.inf
    return float(np.abs(ours.astype(np.float32) - theirs).max() / np.abs(theirs.astype(np.float32)).max())


def tell(runtime: str, subject: object, what: str) -> None:
    print(f"  {runtime:14} {subject!s:40} {what}", flush=True)


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
