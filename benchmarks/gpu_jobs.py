"""Runs functions in processes of their own, so that a kernel that hangs or crashes loses one job and no more.

Each process is a fork. A GPU's driver does not survive a fork, so the caller must never open the card itself.
"""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from gpu_timing import brief

import graphcert


@dataclass(frozen=True)
class Unfinished:
    """Stands for the result of a job that gave none."""

    reason: str


def finished(jobs: Mapping[Any, Callable[[], Any]], deadline: float, workers: int = 1) -> Iterator[tuple[Any, Any]]:
    """The key and result of each job, as it ends. The `deadline` is by `time.monotonic`."""
    context, waiting, running = multiprocessing.get_context("fork"), list(jobs), {}
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < workers:
                key, (reader, writer) = waiting.pop(0), context.Pipe(duplex=False)
                process = context.Process(target=_serve, args=(jobs[key], writer))
                process.start()
                running[reader] = key, process
                writer.close()
            for reader in wait(list(running), deadline - time.monotonic()):
                key, process = running.pop(reader)
                try:
                    result = reader.recv()
                except EOFError:
                    process.join(1)
                    result = Unfinished(f"its process died, with the status {process.exitcode}")
                _stop(process)
                yield key, result
    finally:
        for _, process in running.values():
            _stop(process)
    yield from ((key, Unfinished("stopped, as its time ran out")) for key, _ in running.values())
    yield from ((key, Unfinished("skipped, as no time was left")) for key in waiting)


def result_of(job: Callable[[], Any], deadline: float) -> Any:
    return dict(finished({None: job}, deadline))[None]


def _serve(job: Callable[[], Any], writer: Connection) -> None:
    os.setsid()  # So that its compilers are stopped with it.
    try:
        result = job()
    except Exception as error:
        result = Unfinished(str(error) if isinstance(error, graphcert.GraphcertError) else brief(error))
    sys.stdout.flush()
    writer.send(result)


def _stop(process: multiprocessing.Process) -> None:
    process.kill()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
