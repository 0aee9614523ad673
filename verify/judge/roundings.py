"""What the roundings of a converted graph can cause, found by moving each of them by about one step."""

from collections.abc import Mapping

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Node
from graphcert.interp.values import Held, Mode, RunValue
from graphcert.ops import kinds
from graphcert.verify.evaluation import Evaluator, Trial, walk
from graphcert.verify.judge.noise import moved

ALLOWANCE = 4
"""An error is explained if it is at most this many times what moving the roundings causes."""

_ODDS_OF_A_STEP = 12
"""One quantized integer in so many moves up, and one moves down."""


def shaken(
    evaluator: Evaluator, graph: Graph, given: Mapping[str, RunValue], trial: Trial, shake: int
) -> list[RunValue]:
    """The outputs with each rounding moved: those of the nodes, inputs, weights and casts, and quantized integers.

    `given` has the values that the graph starts from.
    """
    run = trial.run(shake)
    rng = np.random.default_rng([trial.seed, shake])

    def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
        quantized = kinds.quantized_operands(node)
        for slot, (name, x) in enumerate(zip(node.reads, operands)):
            if not isinstance(x, Held):
                continue
            if name in quantized and dtypes.is_integer(x.dtype):
                operands[slot] = _by_a_step(x, kinds.packed_bits(node), rng)
            elif name not in graph.producers or kinds.only_casts(graph.producers[name]):
                operands[slot] = moved(x, 1, Mode.JITTER, shake)
        return evaluator.step(node, operands, Mode.JITTER, run)

    outputs = walk(graph, dict(given), step)
    return [moved(x, 1, Mode.JITTER, shake) if isinstance(x, Held) else x for x in outputs]


def _by_a_step(value: Held, bits: int, rng: np.random.Generator) -> Held:
    """Some of its integers moved to a neighbour. A uint8 holds as many integers as it has room for `bits`."""

    def nudged(integers: Array, low: int, high: int) -> Array:
        draws = rng.integers(0, _ODDS_OF_A_STEP, integers.shape, np.uint8)
        return np.asarray(integers + ((draws == 0) & (integers < high)) - ((draws == 1) & (integers > low)))

    if value.dtype != dtypes.UINT8:
        return Held(nudged(value.array, *dtypes.integer_range(value.dtype)), value.dtype)
    greatest = (1 << bits) - 1
    fields = (nudged(value.array >> shift & greatest, 0, greatest) << shift for shift in range(0, 8, bits))
    return Held(np.asarray(sum(fields), value.dtype), value.dtype)
