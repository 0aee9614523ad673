"""The next step of a decoder, in several spellings."""

import numpy as np
import pytest
from conversions import normal, weight, with_weights

from graphcert.graph.domain import Domain
from graphcert.graph.read import read_model
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.judge.budget import Yardstick

TOKENS = "(int64[1,S] a, float[1,P,4] b{}) => (float[1,S,20] y, float[1,T,4] z) {{ e = Gather(table, a) {} }}"
STEP = "z = Concat<axis=1>(b, e) y = MatMul(e, head)"
FIRST = {"a": np.array([[7, 8, 9]]), "b": np.zeros((1, 0, 4), np.float32)}


def next_step(text, feeds):
    graph, analyzer = read_model(with_weights(text, table=normal(20, 4), head=weight(4, 20))).graph, Analyzer()
    outputs = Evaluator().outputs(graph, Trial(feeds), Mode.STRICT)
    step = Decoder(graph, analyzer, Domain(), Yardstick(graph, analyzer).logits).after(Trial(feeds), outputs)
    return step and step.inputs, outputs


def test_the_top_token_and_the_present_go_back_in():
    inputs, (y, z) = next_step(TOKENS.format("", STEP), FIRST)
    assert inputs["a"].tolist() == [[y.array[0, -1].argmax()]] and np.array_equal(inputs["b"], z.array)


@pytest.mark.parametrize(
    ("port", "now", "then"),
    [
        ("int64[1,S] c", [[0, 1, 2]], [[3]]),
        ("int64[1,T] c", [[0, 1, 1]], [[0, 1, 1, 1]]),
        ("int64[1,S] c", [[0, 0, 0]], [[0]]),
        ("int64 c", 3, 4),
        ("int64[1] c", [2], [3]),
        ("int64[1] c", [0], [3]),
        ("float[1,S,T] c", [[[0, -9, -9], [0, 0, -9], [0, 0, 0]]], [[[0, 0, 0, 0]]]),
        ("float[1,E,4] d, int64[1,E] c", [[1, 1, 1]], [[1, 1, 1]]),
    ],
)
def test_positions_lengths_and_masks_move_on(port, now, then):
    feeds = FIRST | {"c": np.array(now, np.float32 if port.startswith("float[1,S") else np.int64)}
    feeds |= {"d": normal(1, 3, 4)} if " d," in port else {}
    assert next_step(TOKENS.format(f", {port}", STEP), feeds)[0]["c"].tolist() == then


def test_a_stream_without_tokens_repeats_its_chunk():
    text = "(float[1,S,4] e, float[1,P,4] b) => (float[1,T,4] z) { z = Concat<axis=1>(b, e) }"
    inputs, _ = next_step(text, {"e": normal(1, 3, 4), "b": normal(1, 2, 4)})
    assert (inputs["e"].shape, inputs["b"].shape) == ((1, 3, 4), (1, 5, 4))


def test_an_input_that_merely_passes_through_is_no_cache():
    text = "(float[N,4] x, bool[N,4] m) => (float[N,4] y) { r = Relu(x) y = Where(m, x, r) }"
    assert next_step(text, {"x": normal(3, 4), "m": np.ones((3, 4), bool)})[0] is None
