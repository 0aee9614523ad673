"""Importing what a user names as `module:name` or `path/file.py:name`."""

import pkgutil
import sys
from pathlib import Path

from graphcert.graph.errors import InputError

_SOURCE = """\
import pkgutil
import sys

sys.path[:0] = [{folder!a}, ""]
{variable} = pkgutil.resolve_name({name!a})
"""


def imported(name: str, folder: str) -> object:
    """The `folder` is searched first."""
    folder, within = _located(name, folder)
    sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(within)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {name}: {type(error).__name__}: {error}") from None


def source(name: str, folder: str, variable: str) -> str:
    """A script's way to import the same, as that `variable`."""
    folder, name = _located(name, folder)
    return _SOURCE.format(folder=folder, name=name, variable=variable)


def _located(name: str, folder: str) -> tuple[str, str]:
    """The folder to search, and the `module:name` there."""
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        folder, module = str(Path(folder, module).parent), Path(module).stem
    return folder, f"{module}:{attribute}"
