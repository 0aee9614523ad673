"""Each built-in seed is valid, and computes on our interpreter what it does on onnxruntime."""

import numpy as np
import onnx
import pytest
from graphs import onnxruntime_session

from graphcert.fuzz.seeds.built_in import built_in_seeds
from graphcert.graph.domain import Domain
from graphcert.graph.write import to_proto
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs


@pytest.mark.parametrize("name", built_in_seeds())
def test_seed_is_valid_and_agrees_with_onnxruntime(name):
    model = built_in_seeds()[name]
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime_session(proto)
    inputs = Inputs(model.graph, Analyzer(), Domain(), 0)
    all_sizes = list(map(inputs.sizes.roomy, inputs.sizes.ordinary()))  # A pool of one pixel is disputed.
    assert len(all_sizes) > 1 or not inputs.sizes.symbols
    for sizes in all_sizes:
        trial = inputs.trial(sizes, distributions.NORMAL)
        ours = Evaluator().evaluate(model.graph, trial, Mode.STRICT).outputs
        for mine, theirs in zip(ours, session.run(None, dict(trial.inputs)), strict=True):
            tolerance = 1e-2 if theirs.dtype == np.float16 else 1e-4
            assert (mine.dtype, mine.array.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(mine.array.astype(float), theirs.astype(float), rtol=tolerance, atol=tolerance)


def test_no_two_seeds_are_one_graph():
    def content(graph):
        weights = [(name, weight.digest) for name, weight in graph.constants.items()]
        return graph.inputs, *weights, *((node.form, node.inputs) for node in graph.nodes)

    assert len({content(model.graph) for model in built_in_seeds().values()}) == len(built_in_seeds()) > 300
