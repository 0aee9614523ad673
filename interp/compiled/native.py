"""Compiled functions, called without Numba.

Importing Numba takes longer than most commands do. So it compiles a function once, to an object file that is kept on
disk, and later processes only link that file. Damaged machine code could end the process, so the file starts with a
hash of the rest, and is compiled again if they do not match.
"""

import ctypes
import hashlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module, util
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from graphcert.graph.errors import InputError
from graphcert.graph.files import replacing

ENTRY = "entry"
"""The symbol of the function in its object file."""

_LOG = logging.getLogger("graphcert")
_HERE = Path(__file__).parent
_SEAL_BYTES = hashlib.sha256().digest_size
_C_TYPES: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double}
_LOCK = threading.Lock()


@cache
def native(module: str, name: str, *parameters: type) -> Callable[..., int]:
    """The function of this name, which takes `int` and `float` parameters and gives an int. It releases the GIL.

    Its module is imported only to compile it. Besides that module, it may use those of this folder.
    """
    with _LOCK:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host())
        engine.add_object_file(llvm.ObjectFileRef.from_data(_object_file(module, name, parameters)))
        engine.finalize_object()
        function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *map(_C_TYPES.__getitem__, parameters))(
            engine.get_function_address(ENTRY)
        )
    function.engine = engine  # It owns the memory that the code lies in.
    return function  # type: ignore[no-any-return]


def machine() -> Callable[..., int]:
    """The loop that runs a tape: `run` of machine.py."""
    return native("graphcert.interp.compiled.machine", "run", *[int] * 7, float)


def host() -> Any:
    """LLVM's description of this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    cpu, features = processor()
    return target.create_target_machine(cpu, features, opt=3, jit=True)


@cache
def processor() -> tuple[str, str]:
    """Its name and its features, as LLVM spells them."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _object_file(module: str, name: str, parameters: tuple[type, ...]) -> bytes:
    spec = util.find_spec(module)
    assert spec and spec.origin
    key = hashlib.sha256(repr((name, parameters, processor(), llvmlite.__version__)).encode())
    for source in [Path(spec.origin), *sorted(_HERE.glob("*.py"))]:
        key.update(source.read_bytes())
    paths = [folder / f"{module}.{name}.{key.hexdigest()[:24]}.o" for folder in _folders()]
    for path in paths:
        with suppress(OSError):
            content = path.read_bytes()
            if content[:_SEAL_BYTES] == hashlib.sha256(content[_SEAL_BYTES:]).digest():
                return content[_SEAL_BYTES:]
    home = next((path for path in paths if _can_write(path.parent)), None)
    _announce(home is not None)
    from graphcert.interp.compiled.compiler import object_file

    code = object_file(getattr(import_module(module), name), parameters)
    if home:
        with suppress(InputError), replacing(home) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


def _folders() -> list[Path]:
    """Where the files may lie, the first choice first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or "~/.cache"
    own = Path(os.path.expanduser(base), "graphcert")
    return [_HERE / "__pycache__", *([own] if own.is_absolute() else [])]


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(0o755, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _announce(is_kept: bool) -> None:
    if not is_kept:
        _LOG.warning("no folder can hold the compiled interpreter; set NUMBA_CACHE_DIR to one that can be written")
    _LOG.warning("compiling the interpreter; this happens once after installing")
