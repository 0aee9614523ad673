"""Compiles C++ to a loaded library, through a cache on disk."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from graphcert.graph.errors import DeviceError
from graphcert.kernels.cache import cache_folder

HERE = Path(__file__).parent
FLAGS = (
    "-std=c++17 -shared -fPIC -pipe -w -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing -fno-math-errno "
    "-fno-exceptions -fno-rtti -fno-stack-protector -fno-asynchronous-unwind-tables"
).split()


def load(source: str, flags: Sequence[str], cache: bool, mode: int = ctypes.RTLD_LOCAL) -> tuple[ctypes.CDLL, bytes]:
    """The library and its file's bytes. `source` may include the files of this folder."""
    compiler = os.environ.get("CXX") or "g++"
    key = hashlib.sha256(repr((_version(compiler), _headers(), FLAGS, flags, source)).encode()).hexdigest()
    folder = cache_folder() if cache else None
    name = f"{key[:32]}.so"
    if folder:
        with suppress(OSError):
            return ctypes.CDLL(str(folder / name), mode), (folder / name).read_bytes()
    try:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, name)
            command = [*shlex.split(compiler), *FLAGS, f"-I{HERE}", "-x", "c++", "-", *flags, "-o", str(path)]
            done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
            if done.returncode:
                lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
                cause = next((line for line in lines if "error" in line), lines[0])
                raise DeviceError(f"{compiler} cannot compile for the simulator: {cause}")
            if folder:
                path = path.replace(folder / name)
            return ctypes.CDLL(str(path), mode), path.read_bytes()
    except OSError as error:
        raise DeviceError(f"the simulator cannot build or load a library: {error}") from None


@functools.cache
def _version(compiler: str) -> str:
    try:
        done = subprocess.run([*shlex.split(compiler), "--version"], capture_output=True, text=True, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise DeviceError(
            f"the simulator needs a C++ compiler, and '{compiler}' does not run: "
            "install g++ 11 or later (apt install g++), or name one in CXX"
        ) from None
    return f"{compiler} {platform.machine()} {done.stdout}"


@functools.cache
def _headers() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(HERE.glob("*.h")))).hexdigest()
