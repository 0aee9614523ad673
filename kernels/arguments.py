"""What a kernel is given, and what it touches: its parameters, and the bytes that it reads and writes.

A number is written into the source unless it has symbols, or would tell apart kernels that are otherwise the same.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphcert.graph.dims import Expr
from graphcert.interp.layout import Buffer
from graphcert.interp.sizes import Size, typical
from graphcert.kernels import scalars

FAULT = Buffer(-1, size=24)
"""Stands for the three words in which a run leaves its first fault."""

_SMALL = 8


class Parameter(NamedTuple):
    """A `$` in its name is replaced, so that the parameters of several bodies can stand in one kernel."""

    type: str
    name: str
    value: Buffer | np.generic | Expr


@dataclass(eq=False)
class KernelBody:
    """A kernel's body, for `blocks` blocks that it counts by `block`. `traffic` is the bytes that it must move.

    One that needs `headers` besides the prelude takes much shared memory or many registers, and is launched alone.
    """

    body: str
    parameters: Sequence[Parameter]
    blocks: Size
    reads: set[Buffer]
    writes: set[Buffer]
    traffic: Size
    headers: tuple[str, ...] = ()


@dataclass
class Arguments:
    """If it `passes_sizes`, only small numbers are written in, so that the kernel serves other sizes too.

    `read` has the bytes that each load may take from a buffer.
    """

    passes_sizes: bool = False
    parameters: dict[Hashable, Parameter] = field(default_factory=dict)
    read: dict[Buffer, dict[Hashable, Size]] = field(default_factory=dict)
    written: dict[Buffer, Size] = field(default_factory=dict)

    def is_passed(self, size: Size) -> bool:
        return isinstance(size, Expr) or (self.passes_sizes and abs(size) > _SMALL)

    def size(self, size: Size, role: Hashable = None) -> str:
        """As an `i32` in the source."""
        if self.is_passed(size):
            return self.passed(size, "i32", role).name
        return str(size) if size >= 0 else scalars.spelled(size, "i32")

    def passed(self, value: Size | float, type_: str, role: Hashable) -> Parameter:
        """Equal numbers share a parameter only in one `role`, or a coincidence would make for another kernel."""
        name = f"${len(self.parameters)}"
        if isinstance(value, Expr):
            type_ = type_ if type_ in ("i32", "u32") else "i64"
            return self.parameters.setdefault((type_, value), Parameter(type_, name, value))
        type_ = type_ if type_ in scalars.NUMPY_TYPES else "i32"
        with np.errstate(over="ignore"):
            wide = np.float64(value) if type_ in ("float", "double") else np.uint64(int(value) % (1 << 64))
            typed = wide.astype(scalars.NUMPY_TYPES[type_])
        return self.parameters.setdefault((type_, typed.tobytes(), role), Parameter(type_, name, typed))

    def pointer(self, buffer: Buffer, type_: str) -> str:
        return self.parameters.setdefault((buffer, type_), Parameter(type_, f"${len(self.parameters)}", buffer)).name

    def reading(self, buffer: Buffer, load: Hashable, size: Size) -> None:
        self.read.setdefault(buffer, {})[load] = size

    def writing(self, buffer: Buffer, size: Size) -> None:
        self.written[buffer] = self.written.get(buffer, 0) + size

    def body(self, lines: Sequence[str], blocks: Size, headers: tuple[str, ...] = ()) -> KernelBody:
        reads = (min(sum(loads.values()), buffer.size, key=typical) for buffer, loads in self.read.items())
        traffic, parameters = sum(reads) + sum(self.written.values()), list(self.parameters.values())
        return KernelBody("\n".join(lines), parameters, blocks, set(self.read), set(self.written), traffic, headers)
