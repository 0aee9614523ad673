"""Writing files so that a failure leaves what was there before, and noticing a file that is not the real one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from graphcert.graph.errors import GraphcertError, InputError


def refuse_stand_in(file: BufferedReader, what: str, error: type[GraphcertError]) -> None:
    """A failed download leaves an empty file, and a clone without Git LFS a pointer."""
    start = file.peek()
    if not start:
        raise error(f"{what} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise error(f"{what} is only a Git LFS pointer; run `git lfs pull`")


@contextmanager
def replacing(path: Path, *, like: Path | None = None, follow: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or of the file that it links to, once the block has ended well.

    It has the permissions of the earlier file, or of `like`.
    """
    try:
        if path.exists() and not path.is_file():  # A rename would replace a device or a pipe, such as /dev/null.
            with path.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path)) if follow else path
        partial = target.parent / f".{secrets.token_hex(6)}.partial"
        try:
            with partial.open("xb") as file:
                if (like or path).is_file():
                    shutil.copymode(like or path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
