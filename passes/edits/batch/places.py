"""Where the rows lie in a tensor, and where a node's trace takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphcert.graph import claims, dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Node
from graphcert.graph.types import Type
from graphcert.ops import prim, registry
from graphcert.ops.analysis import as_traced, as_type
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor, Traced, ValueNeeded, between
from graphcert.ops.tracing import symbolic

MIXES = "it mixes the rows of the batch"


class Stuck(Exception):
    """A node cannot take the rows as they lie. The message says why."""


@dataclass(frozen=True)
class Place:
    """The axis that holds the rows. It is `outer * batch * inner` long, in that order, as `batch * heads` is."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1

    @property
    def fold(self) -> Dim:
        """How much of the axis one row takes."""
        return self.outer * self.inner

    def runs(self, shape: Shape) -> Dim:
        """In how many runs of elements one row lies. A reshape keeps that."""
        return self.outer * dims.product(shape[: self.axis])

    def stride(self, shape: Shape) -> Dim:
        """The length of such a run."""
        return self.inner * dims.product(shape[self.axis + 1 :])


@dataclass(frozen=True)
class Held:
    """A value's type, and the place of the rows in it, or in each member of a sequence. A shared value has none."""

    type: Type
    places: tuple[Place, ...] = ()


def follow(node: Node, operands: Sequence[Held | None], batch: Dim, *, by_number: bool = False) -> list[Held]:
    """The node's results. Raises `Stuck` unless it runs at any size of the batch, and keeps the rows apart.

    With `by_number`, the caller has seen to it that an index along the batch is the row's own number.
    """
    traced = [as_traced(held.type) if held else None for held in operands]
    if any(held is not None and x is None for held, x in zip(operands, traced)):
        raise Stuck("the type or rank of an operand is not known")
    places = {x: at for held, given in zip(operands, traced) if held for x, at in zip(_members(given), held.places)}
    try:
        definition = registry.definition(node)
        if definition.direct:
            raise Stuck("the rows cannot be followed through this op")
        with symbolic("") as trace, taking_loops(True), claims.recording():
            results: list[Traced] = registry.call(definition.function, node, traced)
    except ValueNeeded:
        raise Stuck("its shape depends on data") from None
    except GraphcertError as error:
        raise Stuck(str(error)) from None
    results = [y if name else () for name, y in zip(node.outputs, results)]
    ends = [x for y in results for x in _members(y)]
    counting: set[Tensor] = set()  # What the op makes of the positions along the batch.
    for x in between((x for given in traced for x in _members(given)), ends):
        counts = any(arg in counting for arg in (x.moved_args if x.indices else x.args))
        if any(arg in places for arg in x.args):
            if counts:
                raise Stuck("it treats a row by its position in the batch")
            places[x] = _place(x, places, batch, by_number)
        elif any(arg in counting for arg in x.args) or (isinstance(x.prim, prim.Iota) and varies(x.size, batch)):
            counting.add(x)
        elif isinstance(x.prim, prim.Opaque) and places and not varies(x.size, batch):
            raise Stuck(MIXES)  # It does not say what it is made of, so rows may have gone in.
    for x in (x for x in ends if x not in places and isinstance(x.prim, prim.Broadcast) and varies(x.size, batch)):
        if not varies(x.args[0].size, batch):  # The same for each row, as the zeros for an output that no one uses.
            axis, fold = _axis_and_fold(x, batch)
            places[x] = Place(axis, 1, fold)
    if any(_binds(need.holds, batch) for need in trace.requirements):
        raise Stuck("it runs only at the old size of the batch")
    if any(x not in places and varies(x.size, batch) for x in ends):
        raise Stuck("the rows cannot be followed through this op")
    return [Held(as_type(y), tuple(places[x] for x in _members(y) if x in places)) for y in results]


def varies(dim: Dim, batch: Dim) -> bool:
    return dims.symbols(batch)[0] in dims.symbols(dim)


def quotient(a: Dim | None, b: Dim | None) -> Dim | None:
    """None unless it is exact."""
    return None if a is None or b is None or b == 0 else dims.divide_exactly(a, b)


def _binds(holds: Dim, batch: Dim) -> bool:
    """Whether a requirement depends on the batch. That a multiple of the batch is 0 does not."""
    test = holds.atom if isinstance(holds, dims.Expr) else None
    rest = quotient(test.args[0], batch) if isinstance(test, dims.Call) and test.kind == "zero" else None
    return varies(holds if rest is None else rest, batch)


def _members(value: Traced | None) -> tuple[Tensor, ...]:
    return (value,) if isinstance(value, Tensor) else value or ()


def _axis_and_fold(x: Tensor, batch: Dim) -> tuple[int, Dim]:
    axes = [axis for axis, dim in enumerate(x.shape) if varies(dim, batch)]
    fold = quotient(x.shape[axes[0]], batch) if len(axes) == 1 else None
    if fold is None or varies(fold, batch):
        raise Stuck(MIXES)
    return axes[0], fold


def _is_iota(x: Tensor) -> bool:
    return isinstance(x.prim, prim.Iota) or (isinstance(x.prim, prim.Reshape) and _is_iota(x.args[0]))


def _place(x: Tensor, places: dict[Tensor, Place], batch: Dim, by_number: bool) -> Place:
    """A primitive keeps the rows apart if one axis still grows with the batch, and it does not work along that."""
    holders = [arg for arg in x.args if arg in places]
    source = places[holders[0]]
    if isinstance(x.prim, prim.Repeat):
        return source
    along, fold = _axis_and_fold(x, batch)
    inner: Dim | None = source.inner
    match x.prim:
        case prim.Reshape():
            outer = quotient(source.runs(holders[0].shape), dims.product(x.shape[:along]))
            inner = quotient(fold, outer)
        case prim.Scan(axis=axis) | prim.Windows(axis=axis) if axis == source.axis:
            raise Stuck(MIXES)
        case prim.Argsort() if source.axis == x.rank - 1:
            raise Stuck(MIXES)
        case prim.Strided(axis, start, step) if axis == source.axis and (step != 1 or quotient(start, batch) is None):
            raise Stuck(MIXES)
        case prim.Gather() | prim.Scatter() if not by_number:
            for index, size in x.indices:  # An op's own positions along the batch are all that may index it.
                if varies(size, batch) and not (index.size == size and _is_iota(index)):
                    raise Stuck(MIXES)
    outer = quotient(fold, inner)
    if inner is None or outer is None or any(places[arg].inner != source.inner for arg in holders):
        raise Stuck(MIXES)
    return Place(along, outer, inner)
