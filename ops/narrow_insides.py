"""The tensors within a fused op that are kept in 16 bits, such as Attention's scores.

An op's definition marks each with `inside`. Reports and ranges treat all of one node's as a single value, called by
`inside_name`. A node that cannot be traced shows none.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.graph.ir import Node
from graphcert.graph.types import TensorType, Type
from graphcert.ops import prim
from graphcert.ops.insides import insides
from graphcert.ops.tensor import Tensor, between, is_half, is_inside


class Opened(Node):
    """A node with one more output than its op has: the sequence of its fp16 insides."""

    @staticmethod
    def of(node: Node) -> "Opened":
        outputs = (*node.outputs, inside_name(node))
        return Opened(node.op, node.inputs, outputs, node.opset, node.attrs, node.name, node.domain)

    @property
    def closed(self) -> Node:
        return Node(self.op, self.inputs, self.outputs[:-1], self.opset, self.attrs, self.name, self.domain)


def inside_name(node: Node) -> str:
    return f"(inside {next(filter(None, node.outputs), node.label)})"


def marked(operands: Iterable[object], results: Iterable[object]) -> list[Tensor]:
    """The fp16 insides on the way from one node's traced operands to its results, in order."""
    given, made = ([x for x in side if isinstance(x, Tensor)] for side in (operands, results))
    return _halves(between(given, made))


def roles(node: Node, types: Mapping[str, Type]) -> list[str]:
    """What each fp16 inside holds, for operands of these types."""
    marks = [] if node.subgraphs else _halves(insides(node, types).primitives)
    return [x.prim.role for x in marks if isinstance(x.prim, prim.Rounding)]


def halved(names: Sequence[str], types: Mapping[str, Type]) -> dict[str, Type]:
    """The types of these values once float32 is converted. Only then does a node show its insides."""
    stated = {name: types[name] for name in names}
    return {
        name: replace(type_, dtype=FLOAT16) if isinstance(type_, TensorType) and type_.dtype == FLOAT32 else type_
        for name, type_ in stated.items()
    }


def _halves(primitives: Iterable[Tensor]) -> list[Tensor]:
    return [x for x in primitives if is_inside(x) and is_half(x.dtype)]
