"""Calling a function in a forked process, so that its crash or hang is an answer like any other."""

import faulthandler
import gc
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Generic, NoReturn, TypeVar

from graphcert.graph.errors import DeviceError, InputError

Request = TypeVar("Request")
Answer = TypeVar("Answer")

_CALLS_PER_PROCESS = 1000  # What the function caches would grow without end.
_YOUNG_OBJECTS = 3_000_000  # Nearly all that it makes is cached or freed at once, so collecting often is waste.
_CHECKER_SECONDS = 60
_LAST_BYTES = 1 << 14
_WATCH = 'read _; kill -s KILL -- "-$1"; rm -rf -- "$2"'
"""Waits for a line or for the death of its parent, and then ends a process group and removes a folder."""


def fate(code: int) -> str:
    """How a process ended, by its exit code, which is negative for a signal."""
    if code >= 0:
        return f"exit status {code}"
    return signal.Signals(-code).name if -code in tuple(signal.Signals) else f"signal {-code}"


class Died(Exception):
    """`how` is the signal or exit status, and empty for a hang. `excused` is set if that came after the excuse.

    `last_words` is the end of what the process wrote.
    """

    def __init__(self, how: str, last_words: str, excused: bool) -> None:
        self.how = how
        self.last_words = last_words
        self.excused = excused


class Sandbox(Generic[Request, Answer]):
    """`work` gets a request and an excuse to call once the part under suspicion is over.

    The processes that it starts and the temporary files that it makes end with it, however that comes about.
    """

    def __init__(self, work: Callable[[Request, Callable[[], None]], Answer]) -> None:
        self._work = work
        self._child: tuple[int, Connection, subprocess.Popen[bytes]] | None = None
        self._calls = 0
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def call(self, request: Request, patience: float) -> Answer:
        self._calls += 1
        if not self._calls % _CALLS_PER_PROCESS:
            self.close()
        _, pipe, _ = self._child = self._child or self._fork()
        self._output.seek(0)
        self._output.truncate()
        excused = False
        try:
            pipe.send(request)
            while pipe.poll(max(patience, _CHECKER_SECONDS) if excused else patience):
                answer: Answer | Exception | None = pipe.recv()
                if isinstance(answer, Exception):
                    raise answer
                if answer is not None:
                    return answer
                excused = True
            self.close()
            how = ""
        except (EOFError, ConnectionError):
            how = fate(self.close())
        self._output.seek(max(0, self._output.tell() - _LAST_BYTES))
        raise Died(how, self._output.read().decode(errors="replace"), excused)

    def close(self) -> int:
        if self._child is None:
            return 0
        (pid, pipe, watcher), self._child = self._child, None
        watcher.communicate(b"\n")
        pipe.close()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _fork(self) -> tuple[int, Connection, subprocess.Popen[bytes]]:
        (ours, theirs), scratch = Pipe(), tempfile.mkdtemp(prefix="graphcert-")
        pid = os.fork()
        if not pid:
            ours.close()
            tempfile.tempdir = scratch
            self._serve(theirs)
        theirs.close()
        os.setpgid(pid, pid)
        watch = ["/bin/sh", "-c", _WATCH, "sh", str(pid), scratch]
        quiet = subprocess.DEVNULL
        watcher = subprocess.Popen(watch, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
        return pid, ours, watcher

    def _serve(self, pipe: Connection) -> NoReturn:
        try:
            faulthandler.disable()
            gc.set_threshold(_YOUNG_OBJECTS)
            for stream in (1, 2):
                os.dup2(self._output.fileno(), stream)
            while True:
                request = pipe.recv()
                try:
                    pipe.send(self._work(request, lambda: pipe.send(None)))
                except (InputError, DeviceError) as error:  # These are the user's to mend.
                    pipe.send(error)
        except EOFError:
            os._exit(0)
        except BaseException as error:
            os.write(2, f"{type(error).__name__}: {error}".encode(errors="replace"))
        finally:
            os._exit(1)
