"""A campaign: handing batches to an executor, and saving what comes back."""

import math
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from graphcert.fuzz.case import Batch, Case, Coverage, Harvest, Subject
from graphcert.fuzz.ledger import Ledger
from graphcert.fuzz.runner import run_batch, stop_runners
from graphcert.graph.errors import InputError

_BATCH = 150
_CASES_PER_BATCH = 4
_CONNECT_SECONDS = 10
_RETRIES = 3


@dataclass(frozen=True)
class Pool:
    """`jobs` says how many batches can run at the moment."""

    executor: Executor
    jobs: Callable[[], int]


@dataclass
class CampaignResult(Ledger):
    """The failures of a campaign, and what it covered."""

    coverage: Coverage = field(default_factory=Coverage)
    seconds: float = 0
    interrupted: bool = False


@contextmanager
def pool(jobs: int | None, scheduler: str | None) -> Iterator[Pool]:
    """Local processes, or the workers of a Dask cluster. Without `jobs`, all cores or all workers' threads."""
    if scheduler is None:
        local = jobs or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()) or 1
        with ThreadPoolExecutor(local) as executor:  # Each thread only waits for its process.
            try:
                yield Pool(executor, lambda: local)
            finally:
                stop_runners()
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask; install graphcert's extra `cluster`") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler at {scheduler}: {error}") from None
    with client:
        yield Pool(client.get_executor(pure=False), lambda: jobs or max(1, sum(client.nthreads().values())))


def run(
    workers: Pool,
    subject: Subject,
    out: Path | None,
    *,
    cases: Sequence[Case] = (),
    seconds: float = math.inf,
    graphs: float = math.inf,
    seed: int = 0,
    until_failure: bool = False,
    progress: Callable[[CampaignResult], None] = lambda outcome: None,
) -> CampaignResult:
    """Try the `cases`, then new graphs. Failures are saved under `out` as they come.

    The first Ctrl-C lets the running batches end, and the second does not wait for them.
    """
    outcome, name, start = CampaignResult(), secrets.token_hex(8), time.monotonic()
    waiting = [cases[i : i + _CASES_PER_BATCH] for i in range(0, len(cases), _CASES_PER_BATCH)]
    if not waiting and not min(seconds, graphs):
        waiting.append(())  # With nothing to try, the target is still loaded.
    pending: dict[Future[Harvest], tuple[Batch, int]] = {}
    seeds = count(seed << 32)

    def next_batch() -> Batch | None:
        left = seconds - (time.monotonic() - start)
        wanted = graphs - outcome.coverage.counts["graphs"] - sum(batch.graphs for batch, _ in pending.values())
        if outcome.interrupted or (until_failure and outcome.groups) or not (waiting or (left > 0 and wanted > 0)):
            return None
        known = outcome.least_sizes()
        if waiting:
            return Batch(name, subject, 0, 0, 0, waiting.pop(0))
        return Batch(name, subject, next(seeds), int(min(_BATCH, wanted)), left, (), known)

    with _interrupts(outcome) as abandoned:
        while not abandoned.is_set():
            while len(pending) < workers.jobs() and (batch := next_batch()):
                pending[workers.executor.submit(run_batch, batch)] = batch, 0
            if not pending:
                break
            for future in wait(pending, 0.5, FIRST_COMPLETED).done:
                batch, failures = pending.pop(future)
                error = future.exception()
                if error is None:
                    outcome.coverage.add(future.result().coverage)
                    outcome.enter(future.result(), subject, out)
                elif type(error).__name__ == "KilledWorker" and failures < _RETRIES:
                    pending[workers.executor.submit(run_batch, batch)] = batch, failures + 1
                else:
                    raise error
            outcome.seconds = time.monotonic() - start
            progress(outcome)
    return outcome


@contextmanager
def _interrupts(outcome: CampaignResult) -> Iterator[threading.Event]:
    abandoned = threading.Event()

    def interrupt(*_: object) -> None:
        if outcome.interrupted:
            abandoned.set()
        outcome.interrupted = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield abandoned
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
