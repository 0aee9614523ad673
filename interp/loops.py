"""Which primitives of a trace lie inside a loop, and which are computed once ahead of it."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from graphcert.graph.traversal import needs_first
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor


class Body(NamedTuple):
    """The `inner` tensors follow from what the loop carries, and are in order. They read the `given` ones besides."""

    inner: Sequence[Tensor]
    given: Sequence[Tensor]


def body_of(loop: Tensor, needs: Mapping[Tensor, Sequence[Tensor]], lowered: Container[Tensor]) -> Body:
    """What is `lowered` already lies outside, and so does the result of another loop."""
    assert isinstance(loop.prim, prim.Repeat)
    carried = loop.args[: loop.prim.carried]

    def operands(x: Tensor) -> Sequence[Tensor]:
        return () if x in lowered or isinstance(x.prim, prim.Carried | prim.Outcome) else needs[x]

    inner: dict[Tensor, None] = {}
    for x in needs_first(loop.args, operands):
        if any(arg in inner or arg in carried for arg in operands(x)):
            inner[x] = None
    read = (*loop.args, *(arg for x in inner for arg in needs[x]))
    return Body(list(inner), list(dict.fromkeys(x for x in read if x not in inner)))
