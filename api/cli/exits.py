"""How a command ends other than with a verdict. The exit code 1 means a finding, so no error may end in it."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from graphcert.cli import terminal
from graphcert.graph.errors import GraphcertError

_ERROR = 2
_received: list[int] = []
"""The signals that have asked this command to stop."""


class Commands(TyperGroup):
    """The group of commands. It catches errors, since typer itself turns an EOFError or a broken pipe into 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (Exception, SystemExit) as error:  # A library may call `sys.exit(1)`.
            if isinstance(error, typer.Exit) or hasattr(error, "format_message"):  # A verdict, or typer's usage error.
                raise
            if _received:  # ctypes, through which Z3 is called, turns an interrupt into an error of its own.
                raise KeyboardInterrupt from None
            terminal.say([f"error: {_cause(error)}"], error=True)
            raise typer.Exit(_ERROR) from None


def _cause(error: BaseException) -> str:
    """What went wrong, in one line."""
    if isinstance(error, GraphcertError):
        return str(error)
    if isinstance(error, MemoryError):
        return "this needs more memory than there is"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:300]
    place = f"{Path(*Path(frame.filename).parts[-2:])}:{frame.lineno}"
    return f"internal error, which says nothing about the model: {type(error).__name__} at {place}: {text}"


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """SIGTERM unwinds the command as Ctrl-C does, so that nothing is left half-written. They exit with 143 and 130."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, _: object) -> None:
        _received.append(number)
        raise KeyboardInterrupt

    heeded = [signal.SIGTERM, *([] if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else [signal.SIGINT])]
    earlier = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if _received:
            first, _received[:] = _received[0], []
            raise SystemExit(128 + first)
