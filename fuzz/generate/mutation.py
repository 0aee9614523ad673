"""Graphs that are one slip away from a given one. Many are not valid, and some are still right."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert.fuzz.generate import subgraphs
from graphcert.fuzz.generate.families import FAMILIES
from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Names, Node, Weight

_CAST_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool")


def mutated(graph: Graph, rng: random.Random) -> Graph | None:
    """With the same inputs, and as many outputs."""
    slip: Callable[[Graph, random.Random], Graph | None] = rng.choice(
        (_other_constant, _other_constant, _other_attribute, _other_op, _other_wiring, _cut, _followed, _inside)
    )
    with np.errstate(all="ignore"):
        mutant = slip(graph, rng)
    return mutant if mutant and (mutant.inputs, len(mutant.outputs)) == (graph.inputs, len(graph.outputs)) else None


def _with(graph: Graph, old: Node, new: Node) -> Graph:
    return replace(graph, nodes=tuple(new if node is old else node for node in graph.nodes))


def _nudged(array: dtypes.Array, rng: random.Random) -> dtypes.Array:
    if not array.size or rng.random() < 0.1:
        return array[None] if rng.random() < 0.5 else np.flip(array)
    changed = array.copy().reshape(-1)
    at = rng.randrange(array.size) if rng.random() < 0.7 else slice(None)
    old: Any = changed[at].astype(np.float64 if dtypes.is_float(array.dtype) else np.int64)
    options = [old + 1, old - 1, -old, old * 0, old * 2, old * 0 + 1, old + 256, old + 70_000]
    options += [old * 1.001, old * 1.00002, old + 1e-7, old * 1e25, old * 1e-25] * dtypes.is_float(array.dtype)
    changed[at] = np.asarray(rng.choice(options)).astype(array.dtype)
    return changed.reshape(array.shape)


def _other_constant(graph: Graph, rng: random.Random) -> Graph | None:
    names = [name for name, weight in graph.constants.items() if weight.array.dtype.kind not in "Oc"]
    if not names:
        return None
    name = rng.choice(names)
    return replace(graph, constants={**graph.constants, name: Weight(_nudged(graph.constants[name].array, rng))})


def _other_attribute(graph: Graph, rng: random.Random) -> Graph | None:
    def other(name: str, value: Any) -> Any:
        if name == "to":
            return dtypes.to_onnx(np.dtype(rng.choice(_CAST_TYPES)))
        if isinstance(value, tuple):
            at = rng.randrange(len(value))
            swapped = tuple(rng.sample(value, len(value)))
            return rng.choice((swapped, (*value[:at], other("", value[at]), *value[at + 1 :])))
        if isinstance(value, Weight):
            return Weight(_nudged(value.array, rng))
        near = (value + 1, value - 1, 1 - value, -value)
        return rng.choice(near) if isinstance(value, int) else float(np.float32(rng.choice((*near, value * 1.001))))

    places = [
        (node, name)
        for node in graph.nodes
        for name in (*node.attrs, "axis", "keepdims", "allowzero", "transB", "alpha", "upper")
        if isinstance(value := node.attr(name), int | float | Weight)
        or (isinstance(value, tuple) and value and isinstance(value[0], int | float))
    ]
    if not places:
        return None
    node, name = rng.choice(places)
    return _with(graph, node, replace(node, attrs={**node.attrs, name: other(name, node.attr(name))}))


def _other_op(graph: Graph, rng: random.Random) -> Graph | None:
    options = [(node, op) for node in graph.nodes for family in FAMILIES if node.op in family for op in family]
    if not options:
        return None
    node, op = rng.choice(options)
    return _with(graph, node, replace(node, op=op))


def _other_wiring(graph: Graph, rng: random.Random) -> Graph | None:
    nodes = [node for node in graph.nodes if node.inputs]
    if not nodes:
        return None
    node = rng.choice(nodes)
    earlier = replace(graph, nodes=graph.nodes[: graph.nodes.index(node)]).defined
    inputs = list(node.inputs)
    if rng.random() < 0.5 or not earlier:
        rng.shuffle(inputs)
    else:
        inputs[rng.randrange(len(inputs))] = rng.choice(earlier)
    return _with(graph, node, replace(node, inputs=tuple(inputs)))


def _cut(graph: Graph, rng: random.Random) -> Graph | None:
    return rng.choice([*subgraphs.simpler(graph), *subgraphs.plainer(graph)] or [None])


def _followed(graph: Graph, rng: random.Random) -> Graph | None:
    """A node's result goes through ops that leave most values as they are."""
    nodes = [node for node in graph.nodes if node.outputs[0]]
    if not nodes:
        return None
    node, fresh = rng.choice(nodes), Names.of(graph).fresh
    ops = rng.choice(("Relu", "Abs", "Neg Neg", "Floor", "Reciprocal Reciprocal", "Exp Log", "Transpose", "Squeeze"))
    names = [*(fresh("slip") for _ in ops.split()), node.outputs[0]]
    added = [Node(op, (x,), (y,), node.opset) for op, x, y in zip(ops.split(), names, names[1:])]
    at, first = graph.nodes.index(node), replace(node, outputs=(names[0], *node.outputs[1:]))
    return replace(graph, nodes=(*graph.nodes[:at], first, *added, *graph.nodes[at + 1 :]))


def _inside(graph: Graph, rng: random.Random) -> Graph | None:
    nodes = [node for node in graph.nodes if node.subgraphs]
    if not nodes:
        return None
    node = rng.choice(nodes)
    body = rng.choice(node.subgraphs)
    new = mutated(body, rng)
    return new and _with(graph, node, node.map_subgraphs(lambda old: new if old is body else old))
