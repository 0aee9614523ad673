"""The kernels that go along an axis in order: running totals, and sorting."""

import math
from functools import partial

from graphcert.graph.dtypes import DType
from graphcert.interp.compiled.codes import Storage
from graphcert.interp.layout import WIDTHS, View, ceil_div
from graphcert.interp.sizes import at_most
from graphcert.interp.values import STORAGES
from graphcert.kernels import scalars
from graphcert.kernels.arguments import Arguments, KernelBody
from graphcert.kernels.dataflow import shape_of
from graphcert.kernels.device import BLOCK
from graphcert.kernels.storing import Storer
from graphcert.ops.prim import Combiner
from graphcert.ops.tensor import Tensor

_WAYS = 32
"""The sorted runs that one pass merges."""


def scan(combiner: Combiner, dtype: DType, source: View, target: View, axis: int, arguments: Arguments) -> KernelBody:
    """Running totals along an axis of a contiguous tensor, with a thread for each run."""
    shape, size = target.shape, arguments.size
    rows, (wide, first) = math.prod(shape[:axis] + shape[axis + 1 :]), scalars.accumulator(combiner, dtype, long=True)
    count, length, step = size(rows, "rows"), size(shape[axis], "length"), size(math.prod(shape[axis + 1 :]), "step")
    given, out = _read(arguments, source), _written(arguments, target)
    element = scalars.unpacked(source.storage).format(f"{given}[{size(source.offset, 'offset')} + at]")
    body = f"""const i32 row = block * BLOCK + threadIdx.x;
            {wide} total = {scalars.spelled(first, wide)};
            i32 at = row < {count} ? row / {step} * {step} * {length} + row % {step} : 0;
            for (i32 i = 0; row < {count} && i < {length}; i++, at += {step})
              {out}[at] = total = {scalars.COMBINERS[combiner]}::of(total, ({wide}){element});"""
    return arguments.body([body], ceil_div(rows, BLOCK))


def sorted_indices(storer: Storer, x: Tensor, *, descending: bool) -> View:
    """The indices that sort the last axis, by the passes of `sorting.h`."""
    shape, storage = shape_of(x), Storage.F32 if x.dtype in scalars.HALVES else STORAGES[x.dtype]
    old, run = [storer.copy(x, storage)], 1
    while len(old) == 1 or not at_most(shape[-1], run):
        new = [storer.allocate(storage, shape), storer.allocate(Storage.I64, shape)]
        storer.kernel(partial(_merge, scalars.c_type(x.dtype), descending, run, old, new))
        old, run = new, run * _WAYS
    return old[1]


def _merge(
    type_: str, descending: bool, run: int, old: list[View], new: list[View], arguments: Arguments
) -> KernelBody:
    """Both lists have the keys, and then their indices."""
    shape = old[0].shape
    keys, indices = [*(_read(arguments, view) for view in old), "nullptr"][:2]
    new_keys, new_indices = (_written(arguments, view) for view in new)
    sizes = f"{arguments.size(shape[-1], 'length')}, {arguments.passed(run, 'i32', 'run').name}"
    lines = [
        "const i32 element = block * BLOCK + threadIdx.x;",
        f"if (element < {arguments.size(math.prod(shape), 'rows')}) merge<{int(descending)}, {_WAYS}>(",
        f"element, {sizes}, (const {type_}*){keys}, {indices}, ({type_}*){new_keys}, {new_indices});",
    ]
    return arguments.body(lines, ceil_div(math.prod(shape), BLOCK), ("sorting.h",))


def _read(arguments: Arguments, view: View) -> str:
    arguments.reading(view.buffer, view, math.prod(view.shape) * WIDTHS[view.storage])
    return arguments.pointer(view.buffer, scalars.STORED_AS[view.storage])


def _written(arguments: Arguments, view: View) -> str:
    arguments.writing(view.buffer, math.prod(view.shape) * WIDTHS[view.storage])
    return arguments.pointer(view.buffer, scalars.STORED_AS[view.storage])
