"""Running a batch in a process of its own, which is kept for the next batch. Any executor can call `run_batch`."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from importlib import import_module
from multiprocessing.connection import Connection

from graphcert.fuzz.case import Batch, Harvest
from graphcert.graph.errors import GraphcertError, InputError

_IDLE_SECONDS = 60
_ATTEMPTS = 3


class _Runner:
    def __init__(self, campaign: str) -> None:
        self.campaign = campaign
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, Ctrl-C does not reach it, so it can finish shrinking what it has found.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
            )
        self.pipe = Connection(ours.detach())

    def stop(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


_runners: dict[int, _Runner] = {}


def run_batch(batch: Batch) -> Harvest:
    """A runner that has died or gone idle is replaced, and the batch is run again."""
    thread = threading.get_ident()
    for _ in range(_ATTEMPTS):
        if thread in _runners and _runners[thread].campaign != batch.campaign:
            _runners.pop(thread).stop()
        runner = _runners.get(thread) or _runners.setdefault(thread, _Runner(batch.campaign))
        try:
            runner.pipe.send(batch)
            answer: Harvest | GraphcertError = runner.pipe.recv()
        except (EOFError, OSError):
            if _runners.pop(thread, None) is None:
                return Harvest()  # It was told to stop.
            runner.stop()
            continue
        if isinstance(answer, GraphcertError):
            raise answer
        return answer
    raise InputError(f"the process that runs {batch.subject.target} died {_ATTEMPTS} times in a row")


def stop_runners() -> None:
    while _runners:
        _runners.popitem()[1].stop()


def _serve(pipe: Connection) -> None:
    gc.set_threshold(100_000)
    from graphcert.fuzz.worker import Hunter
    from graphcert.interp.compiled.native import machine
    from graphcert.verify.elementwise import compiled_sweep

    machine()
    compiled_sweep()
    import_module("graphcert.verify.solver")  # Or each fork would import Z3 again.
    os.register_at_fork(after_in_child=pipe.close)
    hunter = None
    while pipe.poll(_IDLE_SECONDS):
        batch: Batch = pipe.recv()
        try:
            hunter = hunter or Hunter(batch.subject)
            gc.freeze()
            pipe.send(hunter.run(batch))
        except GraphcertError as error:
            pipe.send(type(error)(str(error)))


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
