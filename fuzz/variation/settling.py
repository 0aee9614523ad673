"""Bringing a sketch up to date after a change: each node in turn is fitted, and its results get their types."""

from collections.abc import Callable, Sequence

from graphcert.fuzz.generate.draws import Rejected
from graphcert.fuzz.variation.fitting import fit
from graphcert.fuzz.variation.sketch import Block, Sketch, Step
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Port
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.ops.analysis import Analyzer, entry_types

_WALKS = 10


def settle(sketch: Sketch, analyzer: Analyzer, follow: Callable[[Step], None] = lambda step: None) -> None:
    """`follow` is called once on each node, ahead of its fitter. Raises `Rejected` if the nodes cannot be made to fit.

    A fitter may change an input or a constant that earlier nodes read, and the walk then starts again.
    """
    followed: set[Step] = set()

    def walk(block: Block) -> None:
        for step in block.steps:
            if step not in followed:
                followed.add(step)
                follow(step)
            fit(sketch, step)
            for body in step.blocks:
                sketch.types.update(zip(body.inputs, _body_inputs(sketch, step)))
                walk(body)
            if sketch.is_stale:
                return
            try:
                inferred = analyzer.infer(sketch.node(step), sketch.types)
            except GraphcertError:
                raise Rejected from None
            if inferred.failure:
                raise Rejected
            sketch.types.update(zip(step.outputs, inferred.outputs))

    for _ in range(_WALKS):
        sketch.is_stale = False
        ports = (Port(name, _declared(sketch.types[name])) for name in sketch.main.inputs)
        sketch.types.update(entry_types(Graph(tuple(ports), (), ())))
        walk(sketch.main)
        if not sketch.is_stale:
            return
    raise Rejected


def _declared(type_: Type) -> Type:
    return TensorType(type_.dtype, type_.shape) if isinstance(type_, TensorType) else type_


def _body_inputs(sketch: Sketch, step: Step) -> Sequence[Type]:
    """What a Loop or a Scan hands its body at first. If that does not last, the checks at the end refuse it."""
    operands = [_declared(sketch.types[name]) if name else TensorType() for name in step.inputs]
    if step.op == "Loop":
        return [*(sketch.types[name] for name in step.blocks[0].inputs[:2]), *operands[2:]]
    if step.op != "Scan" or any(step.attrs.get("scan_input_axes", ())):
        return []
    states = len(operands) - step.attrs["num_scan_inputs"]
    rows = (TensorType(x.dtype, x.shape and x.shape[1:]) for x in map(tensor_type, operands[states:]))
    return [*operands[:states], *rows]
