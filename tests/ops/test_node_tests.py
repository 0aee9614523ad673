"""What ONNX's runner does not ask of its node tests: jitter mode and shape analysis."""

import numpy as np
import onnx
import pytest
from node_cases import CASES, plain

from graphcert.graph import dims
from graphcert.graph.ir import Weight
from graphcert.graph.read import read_model
from graphcert.graph.types import UNKNOWN, SequenceType, TensorType
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, from_arrays, tensors
from graphcert.ops import registry
from graphcert.ops.analysis import Analyzer

READ = {name: read_model(case.model).graph for name, case in CASES.items()}
GRAPHS = {name: graph for name, graph in READ.items() if all(map(registry.is_implemented, graph.all_nodes()))}


@pytest.mark.parametrize("name", [name for name in GRAPHS if "_expanded" not in name])
def test_jitter_mode_gives_the_same_types(name):
    graph, (inputs, outputs) = GRAPHS[name], map(plain, CASES[name].data_sets[0])
    feeds = {port.name: from_arrays(x) for port, x in zip(graph.inputs, inputs)}
    sides = Interpreter(Mode.JITTER).run(graph, feeds, Run()), map(from_arrays, outputs)
    got, want = ([[(x.dtype, x.shape) for x in tensors(value)] for value in side] for side in sides)
    assert got == want


@pytest.mark.parametrize("name", GRAPHS)
def test_symbolic_shapes_agree_with_the_outputs(name):
    """Each dim of the data is made a symbol. What analysis then says must hold at the case's sizes."""
    graph, (inputs, outputs) = GRAPHS[name], map(plain, CASES[name].data_sets[0])
    sizes = {}

    def typed(name, array):
        if isinstance(array, list):
            return SequenceType(tuple(typed(f"{name}.{i}", item) for i, item in enumerate(array)))
        if array is None:
            return UNKNOWN
        if array.ndim <= 1 and array.size <= 8:
            return Weight(np.asarray(array)).type
        sizes.update({f"{name}{axis}": size for axis, size in enumerate(array.shape)})
        return TensorType(array.dtype, tuple(dims.symbol(f"{name}{axis}") for axis in range(array.ndim)))

    facts = Analyzer().analyze(graph, {port.name: typed(port.name, x) for port, x in zip(graph.inputs, inputs)})
    assert facts.failure is None
    assert all(dims.substitute(requirement.holds, sizes) != 0 for requirement in facts.requirements)
    for port, want in zip(graph.outputs, outputs):
        found = facts.types[port.name]
        if isinstance(found, TensorType) and found.dtype is not None:
            assert found.dtype == want.dtype
        if isinstance(found, TensorType) and found.shape is not None:
            assert len(found.shape) == want.ndim
            for dim, size in zip(found.shape, want.shape):
                low, high = dims.bounds(dims.substitute(dim, sizes))
                assert low <= size <= high


def test_every_op_with_a_node_test_is_covered():
    tested = {node.kind for graph in GRAPHS.values() for node in graph.all_nodes()}
    without_cases = {
        "ConcatFromSequence",
        "MaxRoiPool",
        "Multinomial",
        "SequenceErase",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
    }
    standard = {kind for kind in registry.definitions() if onnx.defs.has(kind)}
    assert standard - tested <= without_cases
