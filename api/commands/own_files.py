"""Running a Python file that the user names, for the rules and ops that it defines."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from graphcert.graph.errors import InputError


def run_file(path: Path) -> ModuleType:
    """The file as a module. While it runs, it can import those that lie beside it."""
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    module = sys.modules[f"graphcert rules in {path}"] = ModuleType(f"graphcert rules in {path}")
    module.__file__ = str(path)
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        exec(compile(text, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"cannot load the rules of {path}{where}: {type(error).__name__}: {cause}") from None
    finally:
        sys.path.remove(folder)
    return module
