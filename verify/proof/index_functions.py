"""The primitives as index functions: the term for the element of a traced tensor at a symbolic index.

An index has one integer term for each axis. A primitive that moves data asks its operand for the element at another
index, so it leaves no mark in the term. A Concat or a Pad is a choice on the index. A reduction, a scan, a scatter or a
product of matrices is a `fold`, which binds a new variable for each axis that it runs along.

Terms that grow too many or too deep are `TooHard`.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias, assert_never, cast

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Atom, Dim, Symbol
from graphcert.graph.dtypes import BOOL, DType
from graphcert.graph.ir import Weight
from graphcert.ops import prim
from graphcert.ops.prim import Combiner, Function
from graphcert.ops.tensor import Tensor
from graphcert.verify.proof import counting, floats, integers
from graphcert.verify.proof.integers import ONE, ZERO, add, choice, less, subtract, whole
from graphcert.verify.proof.tables import ConstantTerms
from graphcert.verify.proof.terms import Term, TooHard, make

Coordinates: TypeAlias = tuple[Term, ...]

_MAX_ELEMENTS = 20_000
_MAX_DEPTH = 120
_MAX_RAGGED = 64
"""Parts of a Concat with lengths of their own. Each offset sums those before it, so the work grows with the square."""


def from_dim(dim: Dim, named: Callable[[Symbol], Term]) -> Term:
    """A dim of `graph/dims.py` as an integer term. `named` gives the term for each symbol."""

    def atom(part: Atom) -> Term:
        if isinstance(part, Symbol):
            return named(part)
        first, *others = (from_dim(arg, named) for arg in part.args)
        match part.kind:
            case "zero":
                return integers.zero(first)
            case "//":
                return integers.floor_divide(first, *others)
            case "min" | "max":
                return reduce(partial(integers.extreme, part.kind), others, first)
            case other:
                assert_never(other)

    return add(
        *(integers.scale(integers.product(map(atom, monomial)), factor) for monomial, factor in dims.terms(dim).items())
    )


class Elements:
    """Builds and keeps the terms of one attempt. An index is taken to be in range: elsewhere its term means nothing.

    `definitions` has the symbols that stand for an element of a short integer vector, each with its tensor and
    position.
    """

    def __init__(self) -> None:
        self.definitions: dict[str, tuple[Tensor, int]] = {}
        self._numbers = itertools.count()
        self._terms: dict[tuple[Tensor, Coordinates], Term] = {}
        self._dims: dict[Dim, Term] = {}
        self._constants: dict[Tensor, ConstantTerms] = {}
        self._depth = 0

    def variables(self, sizes: Sequence[Term]) -> Coordinates:
        """A new variable for each size, or 0 for a size of 1."""
        return tuple(ZERO if size is ONE else integers.variable(next(self._numbers), size) for size in sizes)

    def forget_terms(self) -> None:
        self._terms.clear()

    def dim(self, dim: Dim) -> Term:
        if dim not in self._dims:
            self._dims[dim] = from_dim(dim, self._symbol)
        return self._dims[dim]

    def shape(self, x: Tensor) -> Coordinates:
        return tuple(map(self.dim, x.shape))

    def at(self, x: Tensor, index: Sequence[Term]) -> Term:
        """The element of `x` at this index."""
        key = x, tuple(ZERO if size == 1 else place for place, size in zip(index, x.shape, strict=True))
        if key not in self._terms:
            if len(self._terms) > _MAX_ELEMENTS or self._depth > _MAX_DEPTH:
                raise TooHard
            self._depth += 1
            try:
                self._terms[key] = self._element(*key)
            finally:
                self._depth -= 1
        return self._terms[key]

    def spread(self, x: Tensor, index: Coordinates, shape: Sequence[Dim]) -> Term:
        """The element that `x` gives at this index when it is broadcast to `shape`."""
        places = []
        for place, own, wanted in zip(index[len(index) - x.rank :], x.shape, shape[len(shape) - x.rank :]):
            # A symbolic size may turn out to be 1, and its one element is then repeated.
            places.append(place if own == wanted else choice(subtract(self.dim(own), ONE), place, ZERO))
        return self.at(x, places)

    def _symbol(self, symbol: Symbol) -> Term:
        if symbol.name not in self.definitions:
            return integers.symbol(symbol.name, symbol.low, symbol.high)
        x, position = self.definitions[symbol.name]
        return self.at(x, [whole(position)] * x.rank)

    def _element(self, x: Tensor, index: Coordinates) -> Term:
        """From the tensor's known elements if it has them, and otherwise from its primitive.

        The known floats of a computed tensor are not used, since they do not show how they were rounded.
        """
        if 0 in x.shape:
            return _scalar(0, x.dtype)
        may_use_known = isinstance(x.prim, prim.Given) or not dtypes.is_float(x.dtype)
        if x.known is None or not may_use_known:
            return self._primitive(x, index)
        if all(isinstance(value, int | float) for value in x.values()):
            return self._listed(x, lambda: Weight(x.known.astype(x.dtype))).at(index)  # type: ignore[union-attr]
        position, values = integers.flattened(index, self.shape(x)), x.values()
        if position.kind == "whole":
            return self.dim(values[position.tag % len(values)])
        term = self.dim(values[-1])
        for i, value in reversed(list(enumerate(values[:-1]))):
            term = choice(integers.equal(position, whole(i)), self.dim(value), term)
        return term

    def _listed(self, x: Tensor, weight: Callable[[], Weight]) -> ConstantTerms:
        return self._constants.get(x) or self._constants.setdefault(x, ConstantTerms(weight()))

    def _primitive(self, x: Tensor, index: Coordinates) -> Term:
        match x.prim:
            case prim.Given(name=name):
                return self._given(x, index, name)
            case prim.Constant(weight):
                return self._listed(x, lambda: weight).at(index)
            case prim.Number(value):
                return self._number(value, x.dtype)
            case prim.Iota():
                return index[0]
            case prim.Rounding():
                return self._rounding(x, index)
            case prim.Map(function):
                return self._map(x, index, function)
            case prim.Reshape():
                return self.at(x.args[0], regrouped(index, self.shape(x), self.shape(x.args[0])))
            case prim.Transpose(order):
                return self.at(x.args[0], [index[order.index(axis)] for axis in range(x.rank)])
            case prim.Broadcast():
                return self.spread(x.args[0], index, x.shape)
            case prim.Strided(axis, start, step):
                return self.at(
                    x.args[0], with_place(index, axis, add(self.dim(start), integers.scale(index[axis], step)))
                )
            case prim.Windows(axis, step, dilation):
                place = add(integers.scale(index[axis], step), integers.scale(index[-1], dilation))
                return self.at(x.args[0], with_place(index[:-1], axis, place))
            case prim.Concat(axis):
                return self._concat(x, index, axis)
            case prim.Pad(before):
                return self._pad(x, index, before)
            case prim.Gather(axis):
                return self._gather(x, index, axis)
            case prim.Scatter(combiner):
                return self._scatter(x, index, combiner)
            case prim.Reduce(combiner, axes):
                return self._reduce(x, index, combiner, axes)
            case prim.Scan(combiner, axis):
                return self._scan(x, index, combiner, axis)
            case prim.MatMul():
                return self._matmul(x, index, *x.args)
            case prim.Argsort(descending):
                return self._argsort(x, index, descending)
            case prim.Dims() | prim.Jitter() | prim.Opaque() | prim.Carried() | prim.Repeat() | prim.Outcome():
                # The first is known, and no traced side has the others.
                raise TooHard
            case other:
                assert_never(other)

    def _given(self, x: Tensor, index: Coordinates, name: str) -> Term:
        if dtypes.is_integer(x.dtype) or x.dtype == BOOL:
            return make("load", name, index, dtypes.integer_range(x.dtype))
        return make("load", (name, x.dtype), index, holds=x.dtype)

    def _rounding(self, x: Tensor, index: Coordinates) -> Term:
        """A node computes in its precision, and its result is then rounded to its own type."""
        term = self.at(x.args[0], index)
        if term.holds is None or dtypes.holds_all(x.dtype, term.holds):
            return term
        return floats.rounded(floats.rounded(term, floats.precision(x.dtype)), x.dtype)

    def _number(self, value: Dim | float, dtype: DType) -> Term:
        if not dtypes.is_float(dtype):
            return integers.wrapped(self.dim(cast(Dim, value)), dtype)
        return floats.real(self.dim(value)) if isinstance(value, dims.Expr) else floats.number(value)

    def _map(self, x: Tensor, index: Coordinates, function: Function) -> Term:
        args = [self.spread(arg, index, x.shape) for arg in x.args]
        source = x.args[-1].dtype
        if function == "where":
            return choice(*args)
        if function in ("cast", "convert"):
            return floats.converted(args[0], source, x.dtype, explicit=function == "cast")
        return _applied(function, source, args)

    def _concat(self, x: Tensor, index: Coordinates, axis: int) -> Term:
        """A choice among the parts that the index may fall in. The last of them needs no test."""
        if len({part.shape[axis] for part in x.args if not isinstance(part.shape[axis], int)}) > _MAX_RAGGED:
            raise TooHard
        place, options = index[axis], []
        for part in x.args:
            size = self.dim(part.shape[axis])
            if size is not ZERO and less(place, size) is not ZERO and less(place, ZERO) is not ONE:
                options.append((less(place, size), self.at(part, with_place(index, axis, place))))
            place = subtract(place, size)
        term = options.pop()[1] if options else _scalar(0, x.dtype)
        for within, option in reversed(options):
            term = choice(within, option, term)
        return term

    def _pad(self, x: Tensor, index: Coordinates, borders: Sequence[Dim]) -> Term:
        source, fill = x.args
        places = [subtract(i, self.dim(before)) for i, before in zip(index, borders)]
        term, border = self.at(source, places), self.at(fill, ())
        for place, size, old, new in zip(places, self.shape(source), source.shape, x.shape):
            if old != new:
                term = choice(less(place, ZERO), border, choice(less(place, size), term, border))
        return term

    def _reduce(self, x: Tensor, index: Coordinates, combiner: Combiner, axes: Sequence[int]) -> Term:
        (source,), outer = x.args, iter(index)
        bound = dict(zip(axes, self.variables([self.dim(source.shape[axis]) for axis in axes])))
        if any(source.shape[axis] == 0 for axis in axes):
            return _identity(combiner, x.dtype)
        body = self.at(source, [bound[axis] if axis in bound else next(outer) for axis in range(source.rank)])
        return body if set(bound.values()) == {ZERO} else _fold(combiner, combiner, x.dtype, body, list(bound.values()))

    def _scan(self, x: Tensor, index: Coordinates, combiner: Combiner, axis: int) -> Term:
        """A fold along the whole axis, in which the elements past the index count for nothing."""
        (source,) = x.args
        (k,) = self.variables([self.dim(x.shape[axis])])
        body = choice(less(index[axis], k), _identity(combiner, x.dtype), self.at(source, with_place(index, axis, k)))
        return _fold(f"running {combiner}", combiner, x.dtype, body, [k])

    def _argsort(self, x: Tensor, index: Coordinates, descending: bool) -> Term:
        """Some function of the row and of the place in it. Nothing is known of the order itself."""
        (source,) = x.args
        (k,) = self.variables([self.dim(x.shape[-1])])
        body = make("tuple", None, (index[-1], self.at(source, (*index[:-1], k))))
        args = (body,) if k is ZERO else (body, k)
        return make("fold", (f"sort {descending}", x.dtype), args, (0, max(k.high, 1)))

    def _matmul(self, x: Tensor, index: Coordinates, a: Tensor, b: Tensor) -> Term:
        depth = min(a.shape[-1], b.shape[-2], key=dims.complexity)
        if depth == 0:
            return _scalar(0, x.dtype)
        (k,) = self.variables([self.dim(depth)])
        *batch, row, column = index
        left = self.spread(a, (*batch, row, k), (*x.shape[:-2], *a.shape[-2:]))
        right = self.spread(b, (*batch, k, column), (*x.shape[:-2], *b.shape[-2:]))
        return _fold("dot" if left.is_float else "add", "add", x.dtype, _applied("mul", x.dtype, [left, right]), [k])

    def _places(
        self, indices: Sequence[Tensor], sizes: Coordinates, index: Coordinates, shape: Sequence[Dim]
    ) -> list[Term]:
        """The elements of index tensors, with those that count from the end counted from the front."""
        given = (self.spread(tensor, index, shape) for tensor in indices)
        return [choice(less(place, ZERO), add(place, size), place) for place, size in zip(given, sizes)]

    def _gather(self, x: Tensor, index: Coordinates, axis: int) -> Term:
        source, *indices = x.args
        end = x.rank - (source.rank - axis - len(indices))
        places = self._places(indices, self.shape(source)[axis:], index[axis:end], x.shape[axis:end])
        return self.at(source, (*index[:axis], *places, *index[end:]))

    def _scatter(self, x: Tensor, index: Coordinates, combiner: Combiner | None) -> Term:
        """A fold over all updates, of whether each hits this element, of its value, and of the old value.

        A float sum is written as a sum, so that it can be multiplied out.
        """
        source, updates, *indices = x.args
        picked = updates.shape[: updates.rank - (x.rank - len(indices))]
        if 0 in picked:
            return self.at(source, index)
        bound = self.variables(list(map(self.dim, picked)))
        hit = ONE
        for place, wanted in zip(self._places(indices, self.shape(x), bound, picked), index):
            hit = integers.extreme("min", hit, integers.equal(place, wanted))
        old, new = self.at(source, index), self.at(updates, (*bound, *index[len(indices) :]))
        if combiner == "add" and old.is_float:
            total = _fold("scattered sum", "add", x.dtype, choice(hit, new, floats.number(-0.0)), bound)
            return floats.apply("add", x.dtype, [old, total])
        holds = None if old.holds is None or new.holds is None else integers.wider(old.holds, new.holds)
        body = make("tuple", None, (hit, new, old), holds=holds)
        return _fold(f"scatter {combiner}", combiner, x.dtype, body, bound)


def regrouped(index: Sequence[Term], shape: Sequence[Term], target: Sequence[Term]) -> Coordinates:
    """The index of the same row-major position in `target`, a shape of as many elements.

    Both shapes are cut wherever their leading axes have the same product, and each piece is flattened and split by
    itself. So `[B, S, 8]` as `[B, S, 2, 4]` divides only the last place.
    """
    axes_with_product = {integers.product(shape[:count]): count for count in range(len(shape) + 1)}
    places: list[Term] = []
    start = 0
    for end in range(1, len(target) + 1):
        stop = len(shape) if end == len(target) else axes_with_product.get(integers.product(target[:end]), -1)
        if stop >= start:
            position = integers.flattened(index[start:stop], shape[start:stop])
            places += integers.unflattened(position, target[len(places) : end])
            start = stop
    return tuple(places)


def with_place(index: Coordinates, axis: int, place: Term) -> Coordinates:
    return (*index[:axis], place, *index[axis + 1 :])


def _scalar(value: float, dtype: DType) -> Term:
    return whole(int(value)) if dtypes.is_integer(dtype) or dtype == BOOL else floats.number(value)


def _identity(combiner: Combiner, dtype: DType) -> Term:
    return _scalar(prim.identity(combiner, dtype), dtype)


def _applied(function: Function, dtype: DType, args: Sequence[Term]) -> Term:
    if dtypes.is_float(dtype):
        return floats.apply(function, dtype, args)
    return integers.apply(function, dtype, args)


def _fold(name: str, combiner: Combiner | None, dtype: DType, body: Term, variables: Sequence[Term]) -> Term:
    """`body` combined over the variables, in row-major order. Only folds of one `name` can be the same.

    A plain sum of integers is exact, and wrapped afterwards.
    """
    bound = [variable for variable in variables if variable is not ZERO]
    args = (body, *bound)
    if body.holds is not None:
        inner = floats.precision(dtype)
        rounds = combiner is not None and not prim.TRAITS[combiner].exact
        return make("fold", (name, inner), args, holds=inner if rounds else body.holds)
    if name != "add":
        return make("fold", (name, dtype), args, dtypes.integer_range(dtype))
    if len(bound) == 1 and (total := counting.summed(body, bound[0])) is not None:
        return integers.wrapped(total, dtype)
    most = integers.count(variable.args[0] for variable in bound)
    bounds = min(body.low, 0) * most, max(body.high, 0) * most
    return integers.wrapped(make("fold", (name, None), args, bounds), dtype)
