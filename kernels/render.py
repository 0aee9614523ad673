"""Puts kernel bodies side by side in one grid, and kernels together in a module of HIP source, which is also CUDA.

A kernel is named by a hash of its text, so that equal kernels are compiled once. What may change from run to run, which
is a size with symbols or the address of an input or a result, is *late*: the kernel reads it from a table in device
memory. So a launch has the same arguments on every run, and can be replayed from a graph.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from importlib.resources import files
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from graphcert.graph.dims import Expr
from graphcert.interp.compiled.codes import Region
from graphcert.interp.layout import Buffer
from graphcert.interp.sizes import Size
from graphcert.kernels.arguments import KernelBody

HEADERS = ("prelude.h", "tiles.h", "stages.h", "products.h", "sorting.h")
"""In the order in which they need each other."""


class Source(NamedTuple):
    """A kernel of so many `blocks`. It takes the `direct` values and then, if any are `late`, the table of those."""

    name: str
    text: str
    headers: frozenset[str]
    blocks: Size
    direct: Sequence[Buffer | np.generic]
    late: Sequence[Buffer | Expr]


@cache
def header(name: str) -> str:
    return files("graphcert.kernels").joinpath(name).read_text()


def module(texts: Iterable[str], headers: Collection[str] = ()) -> str:
    """The prelude is always among the headers."""
    return "\n".join([*(header(name) for name in HEADERS if name == HEADERS[0] or name in headers), *texts])


def kernel(parts: Sequence[KernelBody]) -> Source:
    """Each part has a range of the blocks. If their number has symbols, the grid may have some to spare."""
    ends = list(accumulate(part.blocks for part in parts))
    tested = ends if isinstance(ends[-1], Expr) else ends[:-1]
    given: list[tuple[str, str, Buffer | np.generic | Expr]] = []
    given += (("i32", f"end{i}", end if isinstance(end, Expr) else np.int32(end)) for i, end in enumerate(tested))
    lines = []
    for i, part in enumerate(parts):
        for type_, name, value in part.parameters:
            if isinstance(value, Buffer):
                type_ = f"{type_}*" if value in part.writes else f"const {type_}*"
            given.append((type_, name.replace("$", f"p{i}_"), value))
        test = f"if (blockIdx.x < end{i}) " if i < len(tested) else ""
        branch = f"else {test}" if i else test
        block = f"blockIdx.x - end{i - 1}" if i else "blockIdx.x"
        lines += [f"{branch}{{", f"const i32 block = {block};", part.body.replace("$", f"p{i}_"), "}"]
    parameters, loads = [], []
    direct: list[Buffer | np.generic] = []
    late: list[Buffer | Expr] = []
    for type_, name, value in given:
        declared = f"{type_} __restrict__ {name}" if isinstance(value, Buffer) else f"{type_} {name}"
        if isinstance(value, Expr):
            loads.append(f"const {declared} = late[{len(late)}];")
            late.append(value)
        elif isinstance(value, Buffer) and (value.region > Region.ARENA or isinstance(value.start, Expr)):
            loads.append(f"{declared} = in_memory<{type_.removesuffix('*')}>(late[{len(late)}]);")
            late.append(value)
        else:
            parameters.append(declared)
            direct.append(value)
    parameters += ["const i64* __restrict__ late"] if late else []
    rest = f"({', '.join(parameters)}) {{\n" + "\n".join([*loads, *lines]) + "\n}\n"
    name = f"k{hashlib.sha256(rest.encode()).hexdigest()[:16]}"
    text = f'extern "C" __global__ void __launch_bounds__(BLOCK) {name}{rest}'
    return Source(name, text, frozenset(name for part in parts for name in part.headers), ends[-1], direct, late)
