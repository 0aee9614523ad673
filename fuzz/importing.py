"""Importing what a user names as `module:name` or `path/file.py:name`."""

import pkgutil
import sys
from pathlib import Path

from graphcert.graph.errors import InputError


def imported(name: str, folder: str) -> object:
    """The `folder` is searched first."""
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        folder, module = str(Path(folder, module).parent), Path(module).stem
    sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {name}: {type(error).__name__}: {error}") from None
