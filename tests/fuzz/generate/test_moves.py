import random
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest

from graphcert.fuzz.generate.builder import Builder
from graphcert.fuzz.generate.moves.table import moves
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import schema
from graphcert.graph.write import to_proto
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import CONTROL_FLOW, definitions
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs

GRAPHS = 400


def started(seed):
    rng = random.Random(seed)
    opset = rng.randint(11, 24)
    g = Builder(opset, rng.choice([FLOAT32, FLOAT32, FLOAT16, FLOAT64, *[BFLOAT16] * (opset >= 13)]))
    g.rng.seed(seed)
    g.input(rng.choice([*[g.dtype] * 12, INT64, INT32, UINT8, BOOL]), g.shape())
    return g


@cache
def grown(seed):
    """A model of about ten nodes, and how many of its moves were tried and taken."""
    g, table, counts = started(seed), list(moves().values()), Counter()
    while len(g.nodes) < 9:
        counts["tried"] += 1
        with g.attempt():
            g.rng.choices(table, [move.weight for move in table])[0](g, g.values[-1])
            counts["taken"] += 1
    return g.finish(), counts


def outputs(model):
    inputs = Inputs(model.graph, Analyzer(), Domain(), 0)
    trial = inputs.trial(inputs.sizes.ordinary()[0], distributions.NORMAL, override=False)
    return [held.array for held in Evaluator().evaluate(model.graph, trial, Mode.STRICT).outputs]


def test_every_op_has_a_move():
    current = {op for op in definitions() if (rules := schema(op, 24)) and not rules.deprecated}
    random_ops = {op for op in current if any(found.draws for found in definitions()[op].values())}
    # Moves build on numeric tensors of a known type, which these do not take or give.
    untyped = {"Optional", "SequenceMap", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
    assert {name for name in moves() if not name.islower()} == (current | set(CONTROL_FLOW)) - random_ops - untyped


@pytest.mark.parametrize("name", moves())
def test_a_move_makes_a_valid_model_with_its_op(name):
    made = 0
    for seed in range(200):
        g = started(seed)
        with g.attempt():
            moves()[name](g, g.values[-1])
            assert name.islower() or name in {node.op for node in g.nodes}
            onnx.checker.check_model(to_proto(g.finish()), full_check=True)
            made += 1
        if made == 5:
            break
    assert made == 5


def test_grown_models_are_valid():
    for seed in range(GRAPHS):
        onnx.checker.check_model(to_proto(grown(seed)[0]), full_check=True)


def test_few_moves_are_rejected():
    counts = sum((grown(seed)[1] for seed in range(GRAPHS)), Counter())
    assert counts["taken"] > 0.9 * counts["tried"]


def test_a_seed_decides_the_model():
    for seed in range(30):
        assert to_proto(grown.__wrapped__(seed)[0]) == to_proto(grown(seed)[0])


def test_most_models_run_and_give_numbers():
    def is_meaningful(model):
        try:
            return not any(np.isnan(x.astype(np.float64)).all() for x in outputs(model) if x.size)
        except GraphcertError:
            return False

    assert sum(is_meaningful(grown(seed)[0]) for seed in range(150)) > 0.9 * 150
