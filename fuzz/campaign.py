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
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from graphcert.fuzz.case import Batch, Case, Harvest, Subject
from graphcert.fuzz.coverage import Coverage
from graphcert.fuzz.ledger import Ledger
from graphcert.fuzz.runner import run_batch, stop_runners
from graphcert.graph.errors import InputError

_BATCH = 150
_CASES_PER_BATCH = 4
_CONNECT_SECONDS = 10
_RETRIES = 3
_BARREN_BATCHES = 8
"""So many in a row without a graph end a campaign: nothing new can be made of what the target supports."""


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

    @property
    def is_settled(self) -> bool:
        """Whether its one rule has failed. One that has only crashed so far may yet show what it does when it fires."""
        tallies = self.coverage.rules.values()
        return bool(self.groups) and len(tallies) == 1 and all(tally.fired > tally.idle for tally in tallies)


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
    corpus: Sequence[bytes] = (),
    seconds: float = math.inf,
    graphs: float = math.inf,
    seed: int = 0,
    until_failure: bool = False,
    closing: float = 0,
    overtime: float = 0,
    progress: Callable[[CampaignResult], None] = lambda outcome: None,
) -> CampaignResult:
    """Try the `cases`, then the models of the `corpus`, then new graphs. Failures are saved under `out` as they come.

    The last share `closing` of the limits goes to the facets that are still owed. If any are left, or seeds, it goes on
    for up to `overtime` seconds.
    The first Ctrl-C lets the running batches end, and the second does not wait for them.
    """
    outcome, name, start = CampaignResult(), secrets.token_hex(8), time.monotonic()
    idle = Batch(name, subject, 0, 0, 0)
    waiting = [replace(idle, cases=cases[i : i + _CASES_PER_BATCH]) for i in range(0, len(cases), _CASES_PER_BATCH)]
    waiting += (replace(idle, seed=seed, corpus=[model]) for model in corpus)
    if not waiting and not min(seconds, graphs):
        waiting.append(idle)  # With nothing to try, the target is still loaded.
    pending: dict[Future[Harvest], tuple[Batch, int]] = {}
    seeds, barren = count(seed << 32), 0

    def next_batch() -> Batch | None:
        if outcome.interrupted or (until_failure and outcome.is_settled) or barren >= _BARREN_BATCHES:
            return None
        if waiting:
            return replace(waiting.pop(0), known=outcome.least_sizes())
        spent, coverage = time.monotonic() - start, outcome.coverage
        made = coverage.counts["graphs"] + sum(batch.graphs for batch, _ in pending.values())
        longest = seconds + (0 if coverage.is_complete or outcome.groups else overtime)
        for share, is_closing in ((1 - closing, False), (1, True)):
            left, wanted = share * longest - spent, math.ceil(min(_BATCH, share * graphs - made))
            if left > 0 and wanted > 0:
                known, covered = outcome.least_sizes(), coverage.offered()
                return Batch(name, subject, next(seeds), wanted, left, (), known, (), covered, is_closing)
        return None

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
                    barren = 0 if future.result().coverage.counts.total() or not batch.graphs else barren + 1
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
