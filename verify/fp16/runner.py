"""Running single nodes in fp16, whether the graph has been converted or is only judged as if it were."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.types import TensorType, Type
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops import kinds
from graphcert.ops.narrow_insides import Opened, halved, roles
from graphcert.ops.tensor import is_half
from graphcert.verify.elementwise import rounded_to_half
from graphcert.verify.evaluation import Evaluator


class OpenedStep(NamedTuple):
    """A node's results, and the role and the value of each tensor that it keeps in fp16 inside."""

    results: list[RunValue]
    insides: list[tuple[str, Held]]


class Fp16Runner:
    """A graph to be run in fp16, with what all of its runs share: the evaluator, and the rounded weights.

    With `as_if`, its float32 values are rounded to fp16 too, as after a plain conversion. They are still called
    float32, so that the graph's types hold.
    """

    def __init__(self, graph: Graph, *, as_if: bool, evaluator: Evaluator | None = None) -> None:
        self.graph = graph
        self.as_if = as_if
        self.evaluator = evaluator or Evaluator()
        self._weights: dict[Weight, Held] = {}
        self._roles: dict[Hashable, list[str]] = {}

    def weight(self, weight: Weight) -> Held:
        """A weight as the run in fp16 reads it."""
        if weight not in self._weights:
            self._weights[weight] = self._rounded(self.evaluator.held(weight))
        return self._weights[weight]

    def input(self, value: RunValue) -> RunValue:
        """An input as the run in fp16 reads it."""
        if isinstance(value, Held):
            return self._rounded(value)
        if not value:  # An empty optional is known by its identity.
            return value
        return tuple(map(self._rounded, value))

    def result(self, value: RunValue) -> RunValue:
        """A node's result as the run in fp16 stores it. A sequence's members were rounded on their way in."""
        return self._rounded(value) if isinstance(value, Held) else value

    def step(self, node: Node, operands: list[RunValue], mode: Mode, run: Run) -> OpenedStep:
        """Run one node, so that its fp16 insides can be seen."""
        held = [x for x in operands if isinstance(x, Held)]
        inner_roles = self._roles_in(node, held) if len(held) == len(operands) else []
        if not inner_roles:
            return OpenedStep(self.evaluator.step(node, operands, mode, run), [])
        if self.as_if:  # A node rounds its insides only if its operands are called fp16.
            operands = [Held(x.array, FLOAT16) if x.dtype == FLOAT32 else x for x in held]
        *results, insides = self.evaluator.step(Opened.of(node), operands, mode, run)
        if self.as_if:
            results = list(map(_called_float32, results))
        return OpenedStep(results, list(zip(inner_roles, tensors(insides))))

    def wide_step(self, node: Node, operands: list[RunValue], run: Run) -> OpenedStep:
        """Run one node with nothing rounded to fp16. The insides are those that it would keep so."""
        # A node of float32 runs as it really does: inside it too, a mask of -1e9 swallows the scores.
        is_narrow = any(is_half(x.dtype) for value in operands for x in tensors(value))
        results = self.evaluator.step(node, operands, Mode.EXACT if is_narrow else Mode.STRICT, run)
        if kinds.only_casts(node) and tensors(results[0])[0].dtype == FLOAT16:  # Even exact mode rounds at a cast.
            results = [Held(np.asarray(tensors(operands[0])[0].array, FLOAT64), FLOAT16)]
        held = [x for x in operands if isinstance(x, Held)]
        has_insides = len(held) == len(operands) and self._roles_in(node, held)
        insides = self.step(node, operands, Mode.EXACT, run).insides if has_insides else []
        rounded = [_as_float32(x) if isinstance(x, Held) else x for x in results]
        return OpenedStep(rounded, [(role, _as_float32(x)) for role, x in insides])

    def _roles_in(self, node: Node, operands: Sequence[Held]) -> list[str]:
        key = node.form, *((x.dtype, x.shape) for x in operands)
        if key not in self._roles:
            types: dict[str, Type] = {name: TensorType(x.dtype, x.shape) for name, x in zip(node.reads, operands)}
            self._roles[key] = roles(node, halved(node.reads, types) if self.as_if else types)
        return self._roles[key]

    def _rounded(self, held: Held) -> Held:
        if not self.as_if or held.dtype != FLOAT32:
            return held
        return Held(rounded_to_half(held), FLOAT32, held.known)


def _as_float32(x: Held) -> Held:
    """Rounded to float32, so that what float32 loses is lost in the wide run too."""
    if x.dtype not in (FLOAT16, FLOAT32) or x.array.dtype == FLOAT32:
        return x
    with np.errstate(over="ignore"):
        return Held(np.asarray(x.array, FLOAT32), x.dtype, x.known)


def _called_float32(x: RunValue) -> RunValue:
    return Held(x.array, FLOAT32) if isinstance(x, Held) and x.dtype == FLOAT16 else x
