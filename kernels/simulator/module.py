"""Kernels compiled for the CPU, and their launches."""

import _ctypes
import ctypes
import struct
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphcert.graph.dtypes import DType
from graphcert.graph.errors import DeviceError
from graphcert.kernels.device import BLOCK, Access
from graphcert.kernels.simulator.build import HERE, load

# -O1 compiles a third slower for little gain, and duplicates calls, whose addresses the checker compares.
PLAIN = ["-Og"]
CHECKED = [*PLAIN, "-DSIM_CHECKED", "-fsanitize=thread,alignment", "-fno-builtin-memcpy", "-fno-builtin-memset"]
READABLE, WRITABLE, SHARED = range(3)

TARGETS = {
    "gfx908": ("__GFX9__",),
    "gfx90a": ("__GFX9__", "__gfx90a__"),
    "gfx942": ("__GFX9__", "__gfx942__"),
    "gfx1030": (),
    "gfx1100": ("__GFX11__",),
    "gfx1201": ("__GFX12__", "__gfx1201__"),
    "sm_90": ("__CUDA_ARCH__=900",),
}
"""The cards that can be simulated, with the macros by which a kernel tells them apart."""

Extent = tuple[int, int, int]
"""Start, end and kind, as the checker takes them."""

_lock = threading.Lock()
_runtime: ctypes.CDLL | None = None


class KernelFault(DeviceError):
    """A kernel did something that is undefined on a GPU."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its module is unloaded once none of its kernels is left."""

    name: str
    parameters: tuple[DType, ...]
    wave: int
    checked: bool
    entry: int
    statics: tuple[Extent, ...]
    library: ctypes.CDLL

    def run(self, blocks: int, args: Sequence[np.generic], spans: Iterable[Access]) -> None:
        if not 0 < blocks * BLOCK < 2**32:
            raise KernelFault(f"kernel {self.name}: a grid cannot have {blocks} blocks")
        if len(args) != len(self.parameters):
            raise KernelFault(f"kernel {self.name}: it takes {len(self.parameters)} arguments, not {len(args)}")
        for place, (arg, dtype) in enumerate(zip(args, self.parameters)):
            if not isinstance(arg, np.generic) or arg.dtype != dtype:
                raise KernelFault(f"kernel {self.name}: argument {place} is {type(arg).__name__}, not {dtype}")
        words = b"".join(arg.tobytes().ljust(8, b"\0") for arg in args)
        tensors = ((at, at + size, WRITABLE if writable else READABLE) for at, size, writable in spans if size)
        extents = np.array(sorted({*self.statics, *tensors}), np.uint64)
        assert _runtime
        with _lock:
            fault = _runtime.sim_launch(
                self.entry, words, blocks, self.wave, self.checked, extents.tobytes(), len(extents)
            )
        if fault:
            raise KernelFault(f"kernel {self.name}, {fault.decode()}")


def start_runtime(cache: bool) -> None:
    """There is one in a process, which all modules link to as they load."""
    global _runtime
    with _lock:
        if _runtime is None:
            flags = ["-O2", "-Wl,--no-as-needed", "-lm"]
            library, _ = load((HERE / "runtime.cpp").read_text(), flags, cache, ctypes.RTLD_GLOBAL)
            pointer, count = ctypes.c_void_p, ctypes.c_uint
            library.sim_launch.argtypes = [pointer, pointer, count, count, ctypes.c_bool, pointer, ctypes.c_size_t]
            library.sim_launch.restype = ctypes.c_char_p
            _runtime = library


def compile_module(source: str, names: Sequence[str], target: str, checked: bool, cache: bool) -> list[Kernel]:
    exports = "".join(f"SIM_EXPORT({name})\n" for name in dict.fromkeys(names))
    wave = 64 if "__GFX9__" in TARGETS[target] else 32
    flags = [*(CHECKED if checked else PLAIN), *(f"-D{macro}" for macro in TARGETS[target]), "-include", "hip.h"]
    library, image = load(f"{source}\n{exports}", [*flags, "-nostdlib", "-lgcc"], cache)
    weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    statics = tuple(_statics(library, image)) if checked and names else ()
    kernels = []
    for name in names:
        entry = (ctypes.c_void_p * 3).in_dll(library, f"sim_entry_{name}")
        parameters = tuple(map(np.dtype, ctypes.string_at(entry[2] or 0).decode()))
        kernels.append(Kernel(name, parameters, wave, checked, ctypes.addressof(entry), statics, library))
    return kernels


def _statics(library: ctypes.CDLL, image: bytes) -> Iterator[Extent]:
    """A module's constants and shared variables. Only its ELF symbol table knows their sizes."""
    start, count, titles = struct.unpack_from("<40xQ12xHH", image)
    sections = list(struct.iter_unpack("<I12xQQQ24x", image[start : start + 64 * count]))

    def text(offset: int) -> bytes:
        return image[offset : image.index(0, offset)]

    places = {text(sections[titles][2] + section[0]): place for place, section in enumerate(sections)}
    _, _, table, length = sections[places[b".symtab"]]
    strings = sections[places[b".strtab"]][2]
    symbols: list[tuple[bytes, int, int, int]] = [
        (text(strings + name), place, at, size)
        for name, place, at, size in struct.iter_unpack("<I2xHQQ", image[table : table + length])
    ]
    name, _, at, _ = next(symbol for symbol in symbols if symbol[0].startswith(b"sim_entry_"))
    base = ctypes.addressof(ctypes.c_char.in_dll(library, name.decode())) - at
    for _, place, at, size in symbols:
        if size and place == places.get(b".bss"):
            yield base + at, base + at + size, SHARED
    if b".rodata" in places:
        _, at, _, size = sections[places[b".rodata"]]
        yield base + at, base + at + size, READABLE
