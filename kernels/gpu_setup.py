"""Loads CuPy, and turns its failures into one line that says what to install."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphcert.graph.errors import DeviceError, LimitError

_WHEELS = 'in a clone of graphcert, run pip install ".[rocm]" for an AMD GPU or pip install ".[cuda]" for an NVIDIA one'
GET_ROCM = "install ROCm 7, with hipBLAS and hipcc"
GET_CUDA = 'install CUDA 13, or run pip install "cupy-cuda13x[ctk]"'

_NO_ROOM = re.compile(r"out.?of.?memory|MemoryAllocation|ALLOC_FAILED", re.IGNORECASE)


def load_cupy() -> Any:
    try:
        import cupy
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise DeviceError(f"the device 'gpu' needs CuPy; {_WHEELS}") from None
        cause = cause_of(error.__cause__ or error)  # CuPy wraps it in a page of advice.
        if re.search(r"\blib(amd|hip|roc|rccl)", cause):
            advice = f"{GET_ROCM}, and add its lib folder to LD_LIBRARY_PATH"
        elif "libcuda.so" in cause:
            advice = "install NVIDIA's driver"
        else:
            advice = GET_CUDA if re.search(r"\blib(cu|nv)", cause) else f"uninstall it, then {_WHEELS}"
        raise DeviceError(f"CuPy does not load ({cause}); {advice}") from error
    if not (14, 2) <= tuple(map(int, re.findall(r"\d+", cupy.__version__))) < (15,):  # Its BLAS binding is internal.
        raise DeviceError(f"the device 'gpu' needs CuPy 14.2 or a later 14, not {cupy.__version__}; {_WHEELS}")
    return cupy


@contextmanager
def needing(problem: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = cause_of(error)
        if is_out_of_memory(error):
            raise LimitError(f"the GPU is out of memory ({cause}); free some of it") from error
        raise DeviceError(f"{problem} ({cause}); {advice}") from error


def cause_of(error: BaseException) -> str:
    """One line of the message: in a compiler's log, the first error."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return next((line for line in lines if "error:" in line), lines[0]).strip()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_ROOM.search(cause_of(error)))
