"""Writing an op's definition as plain nodes: its trace over primitives, one node or a few for each primitive."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import assert_never

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Expr
from graphcert.graph.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from graphcert.graph.errors import GraphcertError
from graphcert.graph.traversal import needs_first
from graphcert.graph.types import dims_of
from graphcert.ops import prim, registry
from graphcert.ops.analysis import as_traced
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor, ValueNeeded, is_half
from graphcert.ops.tracing import symbolic
from graphcert.passes.edits.opsets import idioms
from graphcert.passes.edits.opsets.draft import Draft, Obstacle, Results
from graphcert.passes.edits.opsets.sizes import Sizes
from graphcert.passes.edits.opsets.unrolling import check_trips

_MAX_LISTED = 1 << 12
"""A longer run of indices is computed, not stored."""
_OPS: Mapping[str, str] = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual"}
"""The op for a function, unless it has the function's name."""
_LOGIC: Mapping[str, str] = {"and": "And", "or": "Or", "xor": "Xor", "min": "And", "max": "Or"}
_REDUCTIONS: Mapping[str, str] = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def own_definition(d: Draft) -> Results | None:
    """The node by its definition in `ops/`."""
    node = d.node
    if node.subgraphs:
        return None
    if not registry.is_implemented(node):
        raise Obstacle("the op has no definition")
    if registry.definition(node).direct:
        raise Obstacle("the op is not defined by simpler ones")
    sizes = Sizes(d)
    operands = {name: _operand(d, sizes, name) for name in node.reads}
    is_static = not any(dims.symbols(*dims_of(type_)) for type_ in sizes.types.values())
    try:
        with nullcontext() if is_static else symbolic(node.label), taking_loops(True):
            results = registry.call(registry.definition(node).function, node, [operands.get(x) for x in node.inputs])
    except ValueNeeded:
        raise Obstacle("its shapes depend on an operand that is not a constant") from None
    except GraphcertError as error:
        raise Obstacle(str(error)) from None
    wanted = {name: y for name, y in zip(node.outputs, results) if name in d.used}
    if not all(isinstance(y, Tensor) for y in wanted.values()):
        raise Obstacle("it gives a sequence")
    writer = _Writer(d, sizes, {x: name for name, x in operands.items()}, list(wanted.values()))
    return [writer.exactly(wanted[name]) if name in wanted else "" for name in node.outputs]


def _operand(d: Draft, sizes: Sizes, name: str) -> Tensor:
    d.dtype(name), d.shape(name)  # Each raises if it is not known.
    x = as_traced(sizes.types[name])
    assert isinstance(x, Tensor)
    return Tensor(prim.Given(name=name), (), x.dtype, x.shape, x.known)


def _rounded_anyway(results: Sequence[Tensor]) -> set[Tensor]:
    """The tensors whose elements are rounded to their type before anything computes with them."""
    order = list(needs_first(results, lambda x: x.args))
    unrounded: set[Tensor] = set()
    for x in reversed(order):
        if not isinstance(x.prim, prim.Rounding):
            unrounded.update(arg for arg in x.args if x in unrounded or arg not in x.moved_args)
    return set(order) - unrounded


class _Writer:
    """Inside an op, 16-bit floats are computed as float32. So the value for such a tensor may be of either type."""

    def __init__(self, d: Draft, sizes: Sizes, given: Mapping[Tensor, str], results: Sequence[Tensor]) -> None:
        self._d = d
        self._sizes = sizes
        self._names = dict(given)
        self._casts: dict[tuple[str, DType], str] = {}
        self._rounded = _rounded_anyway(results)
        self._outcomes: dict[Tensor, list[str]] = {}

    def exactly(self, x: Tensor) -> str:
        """The value of a tensor, in its very type."""
        return self._as(self._value(x), x.dtype)

    def _as(self, name: str, dtype: DType) -> str:
        if (name, dtype) not in self._casts:
            self._casts[name, dtype] = self._d.cast(name, dtype)
        return self._casts[name, dtype]

    def _value(self, x: Tensor) -> str:
        if x not in self._names:
            for y in needs_first([x], self._needs):  # A long trace would be too deep for recursion.
                if y not in self._names:
                    self._names[y] = self._written(y)
        return self._names[x]

    def _needs(self, x: Tensor) -> Sequence[Tensor]:
        if x in self._names or isinstance(x.prim, prim.Outcome) or _numbers(x) is not None:
            return ()
        idiom = self._idiom(x)
        return [idiom.operand] if idiom else _unbroadcast(x)

    def _idiom(self, x: Tensor) -> idioms.Idiom | None:
        idiom = idioms.recognized(x)
        return idiom if idiom and idiom.op != self._d.node.op and idiom.op not in self._d.goal.without else None

    def _alike(self, x: Tensor, args: Iterable[Tensor], *, computes: bool) -> list[str]:
        """Operands of `x` in one type. It is float32 for 16-bit floats, unless nothing is lost in their own."""
        tensors = list(args)
        names, dtype = list(map(self._value, tensors)), tensors[0].dtype
        if is_half(dtype):
            is_narrow = all(self._d.dtype(name) == dtype for name in names)
            dtype = dtype if is_narrow and (not computes or x in self._rounded) else FLOAT32
        elif computes and not dtypes.is_float(dtype) and dtype.itemsize < INT32.itemsize:
            dtype = INT32  # Runtimes have few kernels for narrower integers.
        return [self._as(name, dtype) for name in names]

    def _computed(self, x: Tensor, name: str) -> str:
        """Integers wrap at once, where floats may stay wide."""
        return name if dtypes.is_float(x.dtype) else self._as(name, x.dtype)

    def _written(self, x: Tensor) -> str:
        d, sizes = self._d, self._sizes
        if (numbers := _numbers(x)) is not None:
            return d.constant(numbers)
        if idiom := self._idiom(x):
            (operand,) = self._alike(x, [idiom.operand], computes=True)
            constants = (d.like(c, operand) if isinstance(c, float) else c for c in idiom.constants)
            return d.op(idiom.op, operand, *constants, **idiom.attrs)
        match x.prim:
            case prim.Constant(weight):
                return d.constant(weight.array)
            case prim.Number(value):
                dtype = FLOAT32 if is_half(x.dtype) else x.dtype
                if isinstance(value, Expr):
                    return self._as(sizes.scalar(value), dtype)
                return d.scalar(
                    value, x.dtype if is_half(x.dtype) and dtypes.is_representable(value, x.dtype) else dtype
                )
            case prim.Dims():
                return d.named(sizes.vector(x.values()))
            case prim.Iota():
                return self._iota(x.shape[0])
            case prim.Reshape():
                return self._reshaped(x)
            case prim.Transpose(order):
                source = self._value(x.args[0])
                return source if list(order) == sorted(order) else d.op("Transpose", source, perm=order)
            case prim.Broadcast():
                old = (None,) * (x.rank - x.args[0].rank) + x.args[0].shape
                target = sizes.vector([1 if new == size else new for new, size in zip(x.shape, old)])
                return d.op("Expand", self._value(x.args[0]), target)
            case prim.Strided(axis, start, step):
                return self._strided(x, axis, start, step)
            case prim.Windows(axis, step, dilation):
                return self._windows(x, axis, step, dilation)
            case prim.Concat(axis):
                return d.op("Concat", *self._alike(x, x.args, computes=False), axis=axis)
            case prim.Pad(before):
                after = [new - old - first for new, old, first in zip(x.shape, x.args[0].shape, before)]
                source, fill = self._alike(x, x.args, computes=False)
                return d.op("Pad", source, sizes.vector([*before, *after]), fill)
            case prim.Gather(axis):
                return self._gathered(x, axis)
            case prim.Map(function):
                return self._mapped(x, function)
            case prim.Reduce(combiner, axes):
                (source,) = self._alike(x, x.args, computes=True)
                return self._computed(x, d.op(_REDUCTIONS[combiner], source, axes, keepdims=0))
            case prim.Scan(combiner, axis):
                if combiner not in ("add", "mul"):
                    raise Obstacle(f"the standard has no running {combiner}")
                (source,) = self._alike(x, x.args, computes=True)
                op = "CumSum" if combiner == "add" else "CumProd"
                return self._computed(x, d.op(op, source, d.scalar(axis, INT64)))
            case prim.Scatter(combiner):
                return self._scattered(x, combiner)
            case prim.MatMul():
                return self._computed(x, d.op("MatMul", *self._alike(x, x.args, computes=True)))
            case prim.Argsort(descending):
                (source,) = self._alike(x, x.args, computes=True)
                return d.many("TopK", 2, source, sizes.vector(x.shape[-1:]), largest=int(descending))[1]
            case prim.Outcome(index):
                return self._unrolled(x.args[0])[index]
            case prim.Rounding():
                return self.exactly(x.args[0])
            case prim.Given() | prim.Carried() | prim.Repeat() | prim.Jitter() | prim.Opaque():
                raise Obstacle("its definition needs fixed sizes, or constants, that it does not have")
        assert_never(x.prim)

    def _iota(self, size: Dim) -> str:
        d = self._d
        if isinstance(size, int) and size <= _MAX_LISTED:
            return d.constant(np.arange(size, dtype=INT64))
        return d.op("Range", d.scalar(0, INT64), self._sizes.scalar(size), d.scalar(1, INT64))

    def _reshaped(self, x: Tensor) -> str:
        source = x.args[0]
        while isinstance(source.prim, prim.Reshape):
            source = source.args[0]
        name = self._value(source)
        return name if source.shape == x.shape else self._sizes.reshaped(name, x.shape, source.shape)

    def _strided(self, x: Tensor, axis: int, start: Dim, step: int) -> str:
        end = start + x.shape[axis] * step
        if step < 0:  # Counted from the back, it can lie ahead of the first element.
            end -= x.args[0].shape[axis]
        ends = map(self._sizes.vector, ([start], [end]))
        return self._d.op("Slice", self._value(x.args[0]), *ends, [axis], None if step == 1 else [step])

    def _windows(self, x: Tensor, axis: int, step: int, dilation: int) -> str:
        d = self._d
        starts = d.op("Unsqueeze", d.op("Mul", self._iota(x.shape[axis]), d.scalar(step, INT64)), [1])
        places = d.op("Add", starts, d.op("Mul", self._iota(x.shape[-1]), d.scalar(dilation, INT64)))
        order = (*(i for i in range(x.rank) if i != axis + 1), axis + 1)
        return d.op("Transpose", d.op("Gather", self._value(x.args[0]), places, axis=axis), perm=order)

    def _index(self, index: Tensor) -> str:
        name = self._value(index)
        return name if index.dtype in (INT32, INT64) else self._as(name, INT64)

    def _tuples(self, indices: Sequence[Tensor], shape: Sequence[Dim]) -> str:
        """The indices, broadcast to one shape, side by side along a new last axis."""
        d, columns = self._d, []
        for index in indices:
            column = self._as(self._value(index), INT64)
            if index.shape != tuple(shape):
                column = d.op("Expand", column, self._sizes.vector(shape))
            columns.append(d.op("Unsqueeze", column, [len(shape)]))
        return columns[0] if len(columns) == 1 else d.op("Concat", *columns, axis=len(shape))

    def _gathered(self, x: Tensor, axis: int) -> str:
        d, (source, *indices) = self._d, x.args
        name = self._value(source)
        if len(indices) == 1:
            return d.op("Gather", name, self._index(indices[0]), axis=axis)
        behind = axis + len(indices)
        rank = x.rank - source.rank + len(indices)
        # GatherND indexes the first axes, so those ahead of `axis` step aside and come back.
        if axis:
            name = d.op("Transpose", name, perm=(*range(axis, behind), *range(axis), *range(behind, source.rank)))
        name = d.op("GatherND", name, self._tuples(indices, x.shape[axis : axis + rank]))
        order = (*range(rank, rank + axis), *range(rank), *range(rank + axis, x.rank))
        return d.op("Transpose", name, perm=order) if axis else name

    def _scattered(self, x: Tensor, combiner: str | None) -> str:
        source, updates, *indices = x.args
        tuples = self._tuples(indices, updates.shape[: updates.rank - source.rank + len(indices)])
        old, new = self._alike(x, (source, updates), computes=combiner is not None)
        attrs = {"reduction": combiner} if combiner else {}
        return self._computed(x, self._d.op("ScatterND", old, tuples, new, **attrs))

    def _mapped(self, x: Tensor, function: prim.Function) -> str:
        d, dtype, args = self._d, x.args[-1].dtype, _unbroadcast(x)
        if function in ("cast", "convert"):
            name = self._value(args[0])
            if function == "convert" and is_half(x.dtype):
                return self._as(name, FLOAT32)
            return d.cast(name, x.dtype, saturate=False)
        if function == "where":
            condition = self._value(args[0])
            choices = self._alike(x, args[1:], computes=not dtypes.is_float(dtype))
            return self._computed(x, d.op("Where", condition, *choices))
        if dtype == BOOL and function in _LOGIC:
            a, b = args
            if function == "xor" and b.shape == () and (flag := _numbers(b)) is not None and flag:
                return d.op("Not", self._value(a))
            return d.op(_LOGIC[function], self._value(a), self._value(b))
        if function in ("and", "or", "xor"):
            return d.op(f"Bitwise{function.title()}", *map(self._value, args))
        if function in ("shl", "shr"):
            return d.op("BitShift", *map(self._value, args), direction="LEFT" if function == "shl" else "RIGHT")
        operands = self._alike(x, args, computes=not (x.traits.exact and dtypes.is_float(dtype)))
        if function == "fmod":
            return self._computed(x, d.op("Mod", *operands, fmod=1))
        return self._computed(x, d.op(_OPS.get(function, function.capitalize()), *operands))

    def _unrolled(self, loop: Tensor) -> list[str]:
        """The last value of each carried tensor, and then each stack of rows."""
        if loop not in self._outcomes:
            assert isinstance(loop.prim, prim.Repeat)
            d, count, carried = self._d, loop.prim.count, loop.prim.carried
            if not isinstance(count, int):
                raise Obstacle("its number of steps is not fixed")
            check_trips(d, count)
            state, ends = loop.args[:carried], loop.args[carried:]
            varying = reduce(_with_users, needs_first(ends, lambda x: x.args), set(state))
            values, rows = [self._value(x.args[0]) for x in state], []
            for trip in range(count):
                self._names.update(zip(state, [d.scalar(trip, INT64), *values[1:]]))
                values = list(map(self._value, ends[:carried]))
                rows.append([d.op("Unsqueeze", self.exactly(row), [0]) for row in ends[carried:]])
                self._names = {x: name for x, name in self._names.items() if x not in varying}
                check_trips(d, count)
            self._outcomes[loop] = [*values, *(d.op("Concat", *column, axis=0) for column in zip(*rows))]
        return self._outcomes[loop]


def _unbroadcast(x: Tensor) -> Sequence[Tensor]:
    """The operands. Those of an elementwise function need not be broadcast ahead of it, if one has its shape."""
    bare = [arg.args[0] if isinstance(arg.prim, prim.Broadcast) else arg for arg in x.args]
    return bare if x.function and any(arg.shape == x.shape for arg in bare) else x.args


def _with_users(tensors: set[Tensor], x: Tensor) -> set[Tensor]:
    if not tensors.isdisjoint(x.args):
        tensors.add(x)
    return tensors


def _numbers(x: Tensor) -> dtypes.Array | None:
    """The elements of an integer tensor, if they are all known."""
    if x.known is None or dtypes.is_float(x.dtype) or dims.static(x.values()) is None:
        return None
    return x.known.astype(x.dtype)
