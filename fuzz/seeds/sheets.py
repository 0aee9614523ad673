"""A *sheet* is a graph of many short branches, in each of which one common op feeds another.

Most passes look for two neighbouring ops. A sheet offers a dozen such pairs at the cost of one graph, so a few hundred
of them reach a pass that no seed does.
"""

import random

from graphcert.fuzz.generate.builder import Builder
from graphcert.fuzz.generate.draws import SYMBOLS
from graphcert.fuzz.generate.moves.table import moves
from graphcert.fuzz.support import Support
from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.graph.ir import Model

_COMMON = (
    "Add Sub Mul Div Pow Max Min Neg Abs Exp Log Sqrt Reciprocal Relu LeakyRelu Clip Sigmoid Tanh Softmax Cast Where"
    " MatMul Gemm Conv ConvTranspose MaxPool AveragePool GlobalAveragePool BatchNormalization LayerNormalization Resize"
    " Pad Transpose Reshape Flatten Squeeze Unsqueeze Expand Tile Concat Split Slice Gather ReduceMean ReduceSum"
    " ReduceMax ArgMax TopK QuantizeLinear"
).split()
_BRANCHES = 12
_SHAPES = ((SYMBOLS[0], 4), (2, 4), (SYMBOLS[0], 3, 4), (SYMBOLS[0], 2, 4, 4), (1, 4, 4, 4))
_OPSETS = (13, 17, 18, 18, 20)


def sheet(rng: random.Random, support: Support) -> Model | None:
    """None if the target supports none of these ops or floats."""
    ops, floats = list(filter(support.has_op, _COMMON)), list(filter(support.has_type, (*[FLOAT32] * 4, FLOAT16)))
    if not ops or not floats:
        return None
    opsets = [opset for opset in _OPSETS if opset in support.opsets] or support.opsets
    g = Builder(rng.choice(opsets), rng.choice(floats), support)
    g.rng.seed(rng.getrandbits(32))
    for _ in range(_BRANCHES):
        with g.attempt():
            first, second = (moves()[g.choice(*ops)] for _ in range(2))
            between = first(g, g.input(g.dtype, g.choice(*_SHAPES)))
            count = len(g.nodes)
            second(g, between)
            g.need(any(between.name in node.inputs for node in g.nodes[count:]))
    return g.finish() if g.nodes else None
