"""What one node does to its floats, in the terms that a decision about whole nodes needs.

A conversion to fp16 gives each node one type, so it asks about nodes: does this one only move data, is it a product, is
it a step? Every answer is read from the node's trace. An op that a user adds is therefore known at once, and two
spellings of one computation get one answer. A node with subgraphs, or with no trace, is none of these things.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from graphcert.graph import dtypes
from graphcert.graph.ir import Node
from graphcert.graph.traversal import reached
from graphcert.graph.types import UNKNOWN, Type
from graphcert.ops import prim
from graphcert.ops.insides import Insides, insides
from graphcert.ops.prim import Function
from graphcert.ops.tensor import Tensor

_RETYPING = frozenset[Function]({"cast", "convert"})
_ARITHMETIC = frozenset[Function]({"add", "sub", "mul", "div", "neg"})


class Summary:
    """Of one node, on operands of the given types. Operands are spoken of by their names."""

    def __init__(self, node: Node, types: Mapping[str, Type]) -> None:
        self._inner = Insides((), (), ()) if node.subgraphs else insides(node, types)
        self._names = dict(zip(self._inner.operands, node.reads))

    @cached_property
    def work(self) -> list[Tensor]:
        """The primitives that compute something from floats that come from its operands, in order."""
        derived, work = set(self._inner.operands), []
        for x in self._inner.primitives:
            if taken := [arg for arg in x.args if arg in derived]:
                derived.add(x)
                if not _copied_args(x) and any(map(_is_float, taken)):
                    work.append(x)
        return work

    @cached_property
    def functions(self) -> set[Function | None]:
        """Those of its work, combiners included. None stands for any other primitive."""
        return {x.function or x.combiner for x in self.work}

    @property
    def function(self) -> Function | None:
        """What it applies to each element, if that is all its work."""
        return self.work[0].function if len(self.work) == 1 else None

    @cached_property
    def copied(self) -> list[str]:
        """The operands whose elements come out as they went in, but for their type."""
        return self._operands_among(reached(self._inner.results, _copied_args))

    @property
    def only_moves(self) -> bool:
        return bool(self.copied) and not self.work

    @property
    def is_arithmetic(self) -> bool:
        """Whether it only adds, subtracts, multiplies and divides elements, or sums them. An outer product counts."""
        return bool(self.work) and all((x.function or x.combiner) in _ARITHMETIC or _is_outer(x) for x in self.work)

    @property
    def takes_angle(self) -> bool:
        return any(x.traits.periodic for x in self.work)

    @property
    def is_total(self) -> bool:
        """Whether it gives sums or means along some axes."""
        return bool(self.work) and _is_sum(self.work[0]) and all(x.function == "div" for x in self.work[1:])

    @property
    def is_softmax(self) -> bool:
        return self.functions == {"max", "sub", "exp", "add", "div"} and any(map(_is_sum, self.work))

    @property
    def chooses(self) -> bool:
        """Whether it only takes each element from one of two operands."""
        return [x.function for x in self._inner.primitives] == ["where"] and len(self._names) == 3

    @property
    def squared(self) -> str | None:
        """The operand whose square it gives."""
        if self.function not in ("mul", "pow"):
            return None
        base, other = self.work[0].args
        return self._names.get(base) if (base is other if self.function == "mul" else _is(other, 2)) else None

    @property
    def takes_root(self) -> bool:
        return self.function == "sqrt" or (self.function == "pow" and _is(self.work[0].args[1], 0.5))

    @property
    def inverts(self) -> bool:
        return self.function == "div" and _is(self.work[0].args[0], 1)

    @cached_property
    def factors(self) -> list[str]:
        """The operands that it multiplies as matrices, if all its other work is to scale that product and add to it."""
        products = [x for x in self.work if isinstance(x.prim, prim.MatMul)]
        if not all(x in products or (x.function or x.combiner) in ("add", "mul") for x in self.work):
            return []
        return self._operands_among(reached(products, lambda x: filter(_is_float, x.args)))

    @property
    def is_product(self) -> bool:
        return bool(self.factors)

    @cached_property
    def multiplies_matrices(self) -> bool:
        """Whether two of its operands meet in a product of matrices, whatever else it does, as in a fused attention."""
        products = (x for x in self._inner.primitives if isinstance(x.prim, prim.MatMul))
        return any(all(self._operands_among(reached([arg], lambda x: x.args)) for arg in x.args) for x in products)

    @cached_property
    def coordinates(self) -> list[str]:
        """The float operands that say where it reads another, as a sampling grid or a box does."""
        indices = (i for x in self._inner.primitives if isinstance(x.prim, prim.Gather) for i in x.args[1:])
        deciding = reached(indices, lambda x: () if isinstance(x.prim, prim.Argsort) or x.traits.compares else x.args)
        return self._operands_among(filter(_is_float, deciding))

    @property
    def mixes(self) -> bool:
        """Whether it is a product that sums several terms for each result, as an outer product does not."""
        products = (x for x in self.work if isinstance(x.prim, prim.MatMul))
        return self.is_product and any(not _is_outer(x) for x in products)

    @property
    def multipliers(self) -> list[float]:
        """The numbers of its own by which it multiplies floats, such as Gemm's `alpha`."""
        factors = (arg for x in self.work if x.function == "mul" for arg in x.args)
        sources = (source.prim for source in reached(factors, _copied_args))
        return [x.value for x in sources if isinstance(x, prim.Number) and isinstance(x.value, float)]

    def scales_with(self, names: Collection[str]) -> bool:
        """Whether a common factor on these operands comes out as that factor on each result."""
        powers = {x: {float(name in names)} for x, name in self._names.items()}
        for x in self._inner.primitives:
            powers[x] = _powers(x, [powers[arg] for arg in x.args if _is_float(arg)])
        return all(powers[y] == {1} for y in self._inner.results)

    @cached_property
    def tables(self) -> list[str]:
        """The operands from which it picks floats by an index."""
        picked = (x.args[0] for x in self._inner.primitives if isinstance(x.prim, prim.Gather) and _is_float(x))
        return self._operands_among(reached(picked, _copied_args))

    @cached_property
    def is_step(self) -> bool:
        """Whether each element of its result jumps, or turns round, with the last bits of a large operand."""
        if not all(x.function for x in self.work):
            return False
        floats = set(filter(_is_float, self._inner.operands))
        read = reached(self._inner.results, lambda x: x.args)
        read_smoothly = reached(self._inner.results, lambda x: () if _is_step(x) else x.args)
        only_steps = bool(self.work) and all(map(_is_step, self.work))  # Sign passes on its zeros and NaNs.
        return only_steps or (not floats.isdisjoint(read) and floats.isdisjoint(read_smoothly))

    def poles(self) -> Iterator[tuple[str, str | None]]:
        """Each operand that it divides by, or takes the logarithm or a power of. With the last comes the exponent."""
        for x in self.work:
            slot = 0 if x.function == "log" else x.traits.pole
            if slot is not None and x.args[slot] in self._names:
                yield self._names[x.args[slot]], self._names.get(x.args[1]) if x.function == "pow" else None

    def _operands_among(self, tensors: Iterable[Tensor]) -> list[str]:
        among = set(tensors)
        return [name for x, name in self._names.items() if x in among]


def scaling_slots(node: Node, types: Mapping[str, Type]) -> list[int]:
    """The operands of a product to multiply by a number, so that its result is: the first factor, and what is added.

    There are none if that would not do. They are given by their slots, since one value may be both factor and addend.
    """
    slots = {str(slot): name for slot, name in enumerate(node.inputs) if name}
    apart = replace(node, inputs=tuple(name and str(slot) for slot, name in enumerate(node.inputs)))
    does = Summary(apart, {slot: types.get(name, UNKNOWN) for slot, name in slots.items()})
    scaled = [slot for slot in slots if slot not in does.factors[1:]]
    return list(map(int, scaled)) if does.is_product and does.scales_with(scaled) else []


def _powers(x: Tensor, args: list[set[float]]) -> set[float]:
    """To which powers its terms hold a factor, given those of its float arguments. Zero has no term."""
    if x.function == "mul" or isinstance(x.prim, prim.MatMul):
        return {a + b for a in args[0] for b in args[1]} if args else {0}
    held = {power for arg in args for power in arg}
    if args and (_copied_args(x) or (x.function or x.combiner) == "add"):
        return held
    if _is(x, 0):
        return set()
    return {0} if held <= {0} else {math.inf}  # It depends on the factor, but as no power does.


def _is_float(x: Tensor) -> bool:
    return dtypes.is_float(x.dtype)


def _copied_args(x: Tensor) -> tuple[Tensor, ...]:
    return x.args if x.function in _RETYPING else x.moved_args


def _is_sum(x: Tensor) -> bool:
    return isinstance(x.prim, prim.Reduce) and x.combiner == "add"


def _is_outer(x: Tensor) -> bool:
    """Whether it is a product of matrices that sums nothing, such as that of a column with a row."""
    return isinstance(x.prim, prim.MatMul) and x.args[0].shape[-1] == 1


def _is(x: Tensor, *numbers: float) -> bool:
    """Whether it is known to be a single one of these numbers."""
    if x.function in _RETYPING:
        return _is(x.args[0], *numbers)
    return x.known is not None and x.known.size == 1 and x.known.item() in numbers


def _is_step(x: Tensor) -> bool:
    """A test for NaN or for an infinity is none, since no last bit decides it."""
    if not any(map(_is_float, x.args)):
        return False
    if x.traits.compares:
        return x.args[0] is not x.args[1] and not any(_is(arg, float("inf"), float("-inf")) for arg in x.args)
    return x.traits.jumps or x.traits.periodic or (x.function == "cast" and not _is_float(x))
