"""Lowers a trace to a tape. This is the interpreter's implementation of each primitive.

Each tensor becomes a term: a `View`, which is strides over a buffer, or a `Lazy`, which is elementwise work that is not
on the tape yet. So views cost nothing, and an elementwise chain becomes one pass. A `Lazy` is stored when it has a
second use, grows too long, or is needed as a view, unless it is an expansion (`terms.py`). Integers that follow from
shapes are folded to constants.

Sizes may have symbols in them (`sizes.py`), and `SizeNeeded` says that this will not do.

It raises `UnsupportedError` for a type that has no storage, and `LimitError` for a tensor that is too large. An index
out of range or an integer divided by 0 shows only when the tape runs.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import assert_never, cast

from graphcert.graph import dtypes
from graphcert.graph.dims import Expr
from graphcert.graph.dtypes import FLOAT64, DType
from graphcert.graph.errors import UnsupportedError
from graphcert.graph.traversal import needs_first, reached
from graphcert.interp.arithmetic import Arithmetic, combining_step
from graphcert.interp.assembler import Assembler
from graphcert.interp.blocks import by_blocks
from graphcert.interp.compiled.codes import Region, Step, Storage
from graphcert.interp.faults import FaultSites
from graphcert.interp.layout import PACKED, WIDTHS, Buffer, Matrices, View
from graphcert.interp.loops import body_of
from graphcert.interp.placement import MAX_REUSES
from graphcert.interp.sizes import Size, SizeNeeded, at_most, settled, settled_shape, typical
from graphcert.interp.terms import Lanes, Lazy
from graphcert.interp.values import STORAGES, Held, InMemory, Mode, Packed, hold
from graphcert.ops import prim
from graphcert.ops.packing import packed_in
from graphcert.ops.prim import Combiner, Function
from graphcert.ops.tensor import Tensor

_MAX_FUSED_STEPS = 48
_LEAST_ROW = 8
_COPIED_AS: Mapping[int, Storage] = {Storage.IOTA: Storage.I64, **dict.fromkeys(PACKED, Storage.I8)}
_FIELDS = {4: Storage.U4, 2: Storage.U2}


def _shape(x: Tensor) -> tuple[Size, ...]:
    return settled_shape(x.shape)


def is_folded(x: Tensor) -> bool:
    """Integers that follow from shapes and constants need no tape."""
    return x.known is not None and not isinstance(x.prim, InMemory) and not dtypes.is_float(x.dtype)


def _operands(x: Tensor) -> tuple[Tensor, ...]:
    return () if is_folded(x) else x.args


class Lowering:
    """Lowers what `wanted` needs of a trace."""

    def __init__(self, mode: Mode, threads: int, wanted: Sequence[Tensor], sites: FaultSites) -> None:
        self.assembler = Assembler(threads)
        self.kept: list[Held] = []
        self._mode = mode
        self._arithmetic = Arithmetic(self.assembler, mode)
        self._terms: dict[Tensor, Lanes] = {}
        self._unrounded: set[Tensor] = set()
        self._node = 0
        self._sites = sites
        self._needs: dict[Tensor, tuple[Tensor, ...]] = {}
        self._outcomes: dict[Tensor, list[View]] = {}
        self._replaced: dict[Tensor, Tensor] = {}
        self._find_needs(wanted)
        self.unmade: set[Tensor] = set()
        for x in [x for x in self._needs if isinstance(x.prim, prim.MatMul)]:
            if x not in self.unmade and (blocked := by_blocks(x, self._uses)):
                self._replaced[x] = blocked.result
                self.unmade |= blocked.unmade
        if self._replaced:
            self._find_needs(wanted)

    def _find_needs(self, wanted: Sequence[Tensor]) -> None:
        needs, replaced = self._needs, self._replaced
        needs.clear()
        reached(wanted, lambda x: needs.setdefault(x, (replaced[x],) if x in replaced else _operands(x)))
        self._uses = Counter([*wanted, *(arg for args in needs.values() for arg in args)])
        self._multiplied = {arg for x, args in needs.items() if isinstance(x.prim, prim.MatMul) for arg in args}

    @property
    def rounds(self) -> bool:
        """Whether there is float arithmetic on the tape, so that the modes may differ."""
        return bool(self._unrounded)

    def lower(self, result: Tensor, node: int) -> None:
        self._node = node
        terms, needs = self._terms, self._needs

        def ahead(x: Tensor) -> Sequence[Tensor]:
            if x in terms:
                return ()
            return body_of(x, needs, terms).given if isinstance(x.prim, prim.Repeat) else needs[x]

        for x in needs_first([result] if result in needs else [], ahead):
            if x not in terms:
                self._lower_one(x)

    def whole(self, x: Tensor) -> View:
        """`x` as all of a buffer that can be handed to the caller."""
        view = self.assembler.filled(self._view(x))
        fills = view.buffer.size == math.prod(view.shape) * WIDTHS[view.storage] and view.offset == 0
        well_stored = dtypes.is_float(x.dtype) or view.storage is self._storage(x.dtype)
        if fills and well_stored and view.is_contiguous and view.buffer.region >= Region.ARENA:
            return view
        if view.storage in (Storage.F16, Storage.BF16):
            return self._copy(view)
        return self.assembler.stored(view, self._storage(x.dtype))

    def _lower_one(self, x: Tensor) -> None:
        if is_folded(x):
            self._terms[x] = self.assembler.constant(x.values(), _shape(x))
            return
        term = self._terms[x] = self._primitive(x)
        rounded = isinstance(x.prim, prim.Rounding) or not dtypes.is_float(x.dtype)
        if not rounded and (not self._unrounded.isdisjoint(x.args) or _computes(x)):
            self._unrounded.add(x)
        if isinstance(term, Lazy) and (self._uses[x] > 1 or term.steps > _MAX_FUSED_STEPS):
            self._view(x)

    def _primitive(self, x: Tensor) -> Lanes:
        """The most frequent come first."""
        args = x.args
        match x.prim:
            case prim.Rounding():
                return self._result(x, *args)
            case prim.Map(function):
                return self._map(x, function)
            case InMemory(held, slot):
                return self._in_memory(held, slot, _shape(x))
            case prim.Number(value):
                return self._number(value, x.dtype)
            case prim.Reshape():
                return self._reshape(x, *args)
            case prim.Transpose() | prim.Broadcast() | prim.Strided() | prim.Windows() as view:
                return self._view(args[0]).through(view, _shape(x))
            case prim.Reduce(combiner, axes):
                return self._reduce(x, combiner, axes)
            case prim.MatMul():
                return self._terms[self._replaced[x]] if x in self._replaced else self._matmul(x, *args)
            case prim.Jitter(precision):
                return self._arithmetic.node_result(self._terms[args[0]], precision)
            case prim.Concat(axis):
                return self._concat(x, axis)
            case prim.Gather(axis):
                return self._gather(x, axis)
            case prim.Constant(weight):
                return self._in_memory(hold(weight.array), None, _shape(x))
            case prim.Iota():
                return self.assembler.offsets(_shape(x), (1,))
            case prim.Pad(before):
                return self._pad(x, cast(tuple[int, ...], before))
            case prim.Scan(combiner, axis):
                return self._scan(x, combiner, axis)
            case prim.Scatter(combiner):
                return self._scatter(x, combiner)
            case prim.Argsort(descending):
                return self._argsort(x, descending)
            case prim.Repeat(count, carried):
                return self._repeat(x, settled(count), carried)
            case prim.Outcome(index):
                return self._outcomes[args[0]][index]
            case prim.Carried():
                target = self.assembler.allocate(self._storage(x.dtype), _shape(x))
                self.assembler.store(self._terms[args[0]], target)
                return target
            case prim.Opaque():
                raise SizeNeeded
            case prim.Dims() | prim.Given():
                raise AssertionError(f"{x.prim} is folded, or only in traces that are not run")
            case other:
                assert_never(other)

    def _storage(self, dtype: DType) -> Storage:
        if dtypes.is_float(dtype):
            return Storage.F32 if self._mode is Mode.STRICT and dtype != FLOAT64 else Storage.F64
        return STORAGES.get(dtype, Storage.I8)

    def _view(self, x: Tensor) -> View:
        term = self._terms[x]
        if isinstance(term, Lazy):
            term = self._terms[x] = self.assembler.stored(term, self._storage(x.dtype))
        return term

    def _copy(self, view: View) -> View:
        if view.storage in (Storage.F16, Storage.BF16):
            return self._copy(view._replace(storage=Storage.U16))._replace(storage=view.storage)
        return self.assembler.stored(view, _COPIED_AS.get(view.storage, view.storage))

    def _operand(self, x: Tensor, shape: tuple[int, ...]) -> Lanes:
        """Fused, unless broadcasting would compute its elements again and again."""
        return self._terms[x] if math.prod(_shape(x)) == math.prod(shape) else self._view(x)

    def _axes_last(self, x: Tensor, axes: Sequence[int]) -> Lanes:
        order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
        return self._terms[x] if order == sorted(order) else self._view(x).transposed(order)

    def _number(self, value: Size, dtype: DType) -> Lanes:
        if not isinstance(value, Expr):
            return self.assembler.constant([float(value)])
        if not dtypes.is_float(dtype):  # It would be folded if it were sure to fit its type.
            raise SizeNeeded
        return self.assembler.stored(Lazy(Step.I_TO_FLOAT, [self.assembler.constant([value])], ()), Storage.F64)

    def _in_memory(self, held: Held, slot: int | None, shape: tuple[Size, ...]) -> Lanes:
        array, storage = (
            (held.bytes, held.storage) if isinstance(held, Packed) else (held.array, STORAGES.get(held.array.dtype))
        )
        if storage is None:
            raise UnsupportedError(f"tensors of type {held.dtype} are not implemented")
        if slot is None:
            self.kept.append(held)
        region, start = (Region.ABSOLUTE, held.address) if slot is None else (Region.FIRST_VALUE + slot, 0)
        size = array.nbytes if isinstance(held, Packed) else math.prod(shape) * array.itemsize
        return View.whole(Buffer(region, start, size), storage, shape)

    def _result(self, x: Tensor, value: Tensor) -> Lanes:
        term = self._terms[value]
        if value not in self._unrounded:
            return term
        is_double = term.storage is Storage.F64 if isinstance(term, View) else not term.is_single
        if is_double:
            term = self._arithmetic.inside_node(term, x.dtype)
        return self._arithmetic.node_result(term, x.dtype)

    def _map(self, x: Tensor, function: Function) -> Lanes:
        args, shape = x.args, _shape(x)
        if function == "pow" and (power := _small_power(args[1])) and (power == 2 or x.dtype.itemsize <= 4):
            base = self._view(args[0])  # Squares and cubes are common in norms and in Gelu, and `pow` is slow.
            # In float64 lanes a cube is rounded twice, which only a narrower type hides.
            multiply = Step.F_MUL if dtypes.is_float(x.dtype) else Step.I_MUL
            lower = Lazy(multiply, [base, base], shape) if power == 3 else base
            return self._arithmetic.apply("mul", [lower, base], x.dtype, x.dtype, shape, self._node)
        if (packing := packed_in(x)) and (packed := self._view(packing[0])).storage is Storage.U8:
            return packed.fields(_FIELDS[packing[1]])
        terms = [self._operand(arg, shape) for arg in args]
        return self._arithmetic.apply(function, terms, args[-1].dtype, x.dtype, shape, self._node)

    def _reshape(self, x: Tensor, source: Tensor) -> Lanes:
        view = self._view(source)
        if x in self._multiplied and self._uses[x] == 1:  # A product reads what strides alone cannot express.
            return view.reshaped(_shape(x)) or view
        return self._reshaped(view, _shape(x))

    def _reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        return view.reshaped(shape) or cast(View, self._copy(view).reshaped(shape))

    def _concat(self, x: Tensor, axis: int) -> Lanes:
        target, start = self.assembler.allocate(self._storage(x.dtype), _shape(x)), 0
        for part in x.args:
            self.assembler.store(self._terms[part], target.sliced(axis, start, _shape(part)[axis]))
            start += _shape(part)[axis]
        return target

    def _pad(self, x: Tensor, borders: tuple[int, ...]) -> Lanes:
        source, fill = x.args
        target = inner = self.assembler.allocate(self._storage(x.dtype), _shape(x))
        for axis, (before, size) in enumerate(zip(borders, _shape(source))):
            for start, end in ((0, before), (before + size, _shape(x)[axis])):
                self.assembler.store(self._view(fill), inner.sliced(axis, start, end - start))
            inner = inner.sliced(axis, before, size)
        self.assembler.store(self._terms[source], inner)
        return target

    def _reduce(self, x: Tensor, combiner: Combiner, axes: Sequence[int]) -> Lanes:
        (source,) = x.args
        run = math.prod(_shape(source)[axis] for axis in axes)
        if run == 0:
            return self.assembler.constant([prim.identity(combiner, x.dtype)]).broadcast(_shape(x))
        term = self._axes_last(source, axes)
        target = self.assembler.allocate(self._storage(x.dtype), _shape(x))
        orders = combiner in ("max", "min")
        term = self._arithmetic.signed_order(term, x.dtype) if orders else term
        runs = target.laid_out((2,), (run,))
        self.assembler.map(Lazy(Step.REDUCE, [term], term.shape, runs, combining_step(combiner, x.dtype)))
        if orders:
            return self._arithmetic.signed_order(target, x.dtype)
        return target if dtypes.is_float(x.dtype) else self._arithmetic.wrap(target, x.dtype)

    def _scan(self, x: Tensor, combiner: Combiner, axis: int) -> Lanes:
        (source,) = x.args
        term = self._axes_last(source, [axis])
        target = self.assembler.allocate(self._storage(x.dtype), _shape(x))
        totals = Lazy(Step.SCAN, [term], term.shape, term.shape[-1], combining_step(combiner, x.dtype))
        self.assembler.store(totals, target.transposed([*(i for i in range(x.rank) if i != axis), axis]))
        return target

    def _argsort(self, x: Tensor, descending: bool) -> Lanes:
        (source,) = x.args
        term, shape = self._terms[source], _shape(x)
        floats = dtypes.is_float(source.dtype)
        keys = Lazy(Step.SORT_KEY, [term], shape) if floats else self._arithmetic.signed_order(term, source.dtype)
        keys = Lazy(Step.I_XOR, [keys, self.assembler.constant([-1])], shape) if descending else keys
        stored = self.assembler.stored(keys, Storage.I64)
        target = self.assembler.allocate(Storage.I64, shape)
        self.assembler.sort(stored, target)
        return target

    def _matmul(self, x: Tensor, left: Tensor, right: Tensor) -> Lanes:
        shape = _shape(x)
        depth = _shape(left)[-1]
        floats = dtypes.is_float(x.dtype)
        if depth == 0 or math.prod(shape) == 0:
            return self.assembler.constant([0.0 if floats else 0]).broadcast(shape)
        storage = self._storage(x.dtype)
        if not floats:  # Floats are faster, and exact while the sums fit in their mantissa.
            storage = Storage.F64 if at_most(_magnitude(left) * _magnitude(right) * depth, 2**53 - 1) else Storage.I64
        *batch, m, n = shape
        stacked = math.prod(_shape(right)[:-2]) == 1  # Then the batch is only more rows.
        rows = math.prod(shape[:-1]) if stacked else m
        a = self._matrices(left, storage, _shape(left) if stacked else (*batch, m, depth), rows)
        own = _shape(right)[-2]  # It equals `depth`, but may be another expression.
        b = self._matrices(right, storage, _shape(right) if stacked else (*batch, own, n), own)
        target = self.assembler.allocate(storage, shape)
        is_turned = b.rows.strides == (1,) and not self.assembler.nibbles(b, storage)
        if is_turned and typical(rows) < min(typical(n), typical(depth)):  # B is copied by rows, and these lie apart.
            self.assembler.gemm(b.transposed, a.transposed, target)
            turned = View.whole(target.buffer, storage, (1 if stacked else math.prod(batch), n, rows)).transposed(
                (0, 2, 1)
            )
            target = self._reshaped(turned, shape)
        else:
            self.assembler.gemm(a, b, target)
        if floats:
            return target
        integers = Lazy(Step.F_TO_INT, [target], shape) if storage is Storage.F64 else target
        return self._arithmetic.wrap(integers, x.dtype)

    def _matrices(self, x: Tensor, storage: Storage, shape: tuple[int, ...], rows: int) -> Matrices:
        """`x` broadcast to `shape`, as an operand of a product in `storage`."""
        if storage is Storage.F64 and not dtypes.is_float(x.dtype):
            term = Lazy(Step.I_TO_FLOAT, [self._terms[x]], self._terms[x].shape)
            view = self.assembler.stored(term, Storage.F32 if _magnitude(x) <= 2**24 else storage)
        else:
            view = self._view(x)
            if WIDTHS[view.storage] > WIDTHS[storage]:
                view = self.assembler.stored(view, storage)
            elif self._uses[x] > MAX_REUSES:
                is_transposed = view.strides[-2] == 1 != view.strides[-1]
                view = self._terms[x] = self._copy(view) if is_transposed else self.assembler.filled(view)
        as_it_lies = Matrices.of(view, rows, shape[-1]) if math.prod(view.shape) == math.prod(shape) else None
        matrices = as_it_lies or Matrices.of(self._reshaped(view, _shape(x)).broadcast(shape), rows, shape[-1])
        if matrices is None:
            raise SizeNeeded
        return matrices

    def _repeat(self, x: Tensor, count: int, carried: int) -> Lanes:
        """What the loop only reads is stored ahead of it, and a product's operand as that reads it fastest."""
        assembler, body = self.assembler, body_of(x, self._needs, self._terms)
        for given in body.given:
            view = assembler.filled(self._view(given))
            is_as_read = view.is_contiguous and view.storage is self._storage(given.dtype)
            if given in self._multiplied and dtypes.is_float(given.dtype) and not is_as_read:
                self._terms[given] = assembler.stored(view, self._storage(given.dtype))
        states, rows = [self._view(state) for state in x.args[:carried]], x.args[2 * carried :]
        stacks = [assembler.allocate(self._storage(y.dtype), (count, *_shape(y))) for y in rows]
        with assembler.repeated(count, stacks):
            for inner in body.inner:
                self._lower_one(inner)
            following = [self._view(y) for y in x.args[carried : 2 * carried]]
            for y, stack in zip(rows, stacks):
                start = Lazy(Step.I_MUL, [states[0], assembler.constant([stack.strides[0]])], _shape(y))
                places = Lazy(Step.I_ADD, [start, assembler.offsets(_shape(y), stack.strides[1:])], _shape(y))
                assembler.map(Lazy(Step.PUT, [places, self._terms[y]], _shape(y), stack, 0))
            held = {state.buffer for state in states}  # One that is handed on as it is must not be overwritten first.
            following = [self._copy(view) if view.buffer in held else assembler.filled(view) for view in following]
            for state, view in zip(states, following):
                assembler.store(view, state)
        self._outcomes[x] = [*states, *stacks]
        return states[0]

    def _offsets(self, data: View, indices: Sequence[Tensor], axis: int, shape: tuple[int, ...], site: int) -> Lanes:
        """Where in `data` each element of an indexed result lies."""
        end = axis + len(indices)
        picked = shape[axis : len(shape) - len(data.shape) + end]
        total: Lanes = self.assembler.offsets(shape, (*data.strides[:axis], *(0,) * len(picked), *data.strides[end:]))
        for index, size, stride in zip(indices, data.shape[axis:], data.strides[axis:]):
            checked = Lazy(Step.INDEX, [self._terms[index]], _shape(index), size, site)
            scaled = self.assembler.stored(
                Lazy(Step.I_MUL, [checked, self.assembler.constant([stride])], checked.shape), Storage.I64
            )
            spread = View.whole(scaled.buffer, Storage.I64, scaled.shape + (1,) * (len(data.shape) - end))
            total = Lazy(Step.I_ADD, [total, spread], shape)
        return total

    def _gather(self, x: Tensor, axis: int) -> Lanes:
        source, *indices = x.args
        data = self._view(source)
        shape, end, site = _shape(x), axis + len(indices), self._sites.site(x, self._node)
        row = data.laid_out(data.shape[end:], data.strides[end:]).runs()
        if len(row) != 1 or typical(row[0][0]) < _LEAST_ROW or not self.assembler.is_filled(data):
            return self.assembler.fetched(data, self._offsets(data, indices, axis, shape, site))
        # Whole rows are picked, so only their starts are worked out.
        outer, picked = data.laid_out(data.shape[:end], data.strides[:end]), shape[: len(shape) - len(data.shape) + end]
        starts = self.assembler.stored(self._offsets(outer, indices, axis, picked, site), Storage.I64)
        starts = View.whole(starts.buffer, Storage.I64, (math.prod(picked), 1))
        return Lazy(Step.ROWS, [], shape, starts, data.laid_out(row[0][:1], row[0][1:]))

    def _scatter(self, x: Tensor, combiner: Combiner | None) -> Lanes:
        source, updates, *indices = x.args

        def ordered(term: Lanes) -> Lanes:
            return self._arithmetic.signed_order(term, x.dtype) if combiner in ("max", "min") else term

        target = self.assembler.allocate(self._storage(x.dtype), _shape(x))
        self.assembler.store(ordered(self._terms[source]), target)
        shape = _shape(updates)
        step = combining_step(combiner, x.dtype) if combiner else 0
        operands = [self._offsets(target, indices, 0, shape, self._node), ordered(self._terms[updates])]
        self.assembler.map(Lazy(Step.PUT, operands, shape, target, step))
        return ordered(target)


def _small_power(exponent: Tensor) -> int | None:
    """2 or 3, if the exponent is a constant that every mode agrees on."""
    while isinstance(exponent.prim, prim.Rounding) or exponent.function == "convert":
        exponent = exponent.args[0]
    if isinstance(exponent.prim, prim.Number):
        power: Size = exponent.prim.value
    elif not exponent.args and exponent.size == 1 and exponent.known is not None:
        power = exponent.scalar()
    else:
        return None
    if isinstance(power, Expr) and at_most(2, power) and at_most(power, 3):
        raise SizeNeeded
    return int(power) if power in (2, 3) else None


def _computes(x: Tensor) -> bool:
    """Whether a float primitive may give what its type cannot hold."""
    if isinstance(x.prim, prim.Number):
        return isinstance(x.prim.value, Expr) or not dtypes.is_representable(x.prim.value, x.dtype)
    return bool(x.args) and not x.traits.exact and not isinstance(x.prim, prim.Jitter)


def _magnitude(x: Tensor, depth: int = 8) -> int:
    """A bound on the size of an integer tensor's elements."""
    low, high = dtypes.integer_range(x.dtype)
    if isinstance(x.prim, prim.Number) and not isinstance(x.prim.value, Expr):
        return abs(int(x.prim.value))
    follows = isinstance(x.prim, prim.Restriding | prim.Pad) or x.function in ("add", "sub", "cast")
    if depth and low < 0 and follows and not dtypes.is_float(x.args[0].dtype):
        return min(-low, sum(_magnitude(arg, depth - 1) for arg in x.args))
    return max(-low, high)
