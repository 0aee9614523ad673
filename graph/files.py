"""Writing files so that a failure leaves what was there before."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphcert.graph.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    partial = path.parent / f".{secrets.token_hex(6)}.partial"
    try:
        if path.exists() and not path.is_file():  # A rename would replace a device or a pipe, such as /dev/null.
            with path.open("wb") as stream:
                yield stream
            return
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
