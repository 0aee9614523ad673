"""The folder in which the simulator's libraries and a card's timed choices outlive a process."""

import os
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path | None:
    """None unless it is writable and this user's alone, since what lies in it gets run."""
    with suppress(OSError, RuntimeError):
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "graphcert"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # Windows has no owners or modes to read here, and keeps a user's home private.
        private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
        if private and os.access(folder, os.W_OK):
            return folder
    return None
