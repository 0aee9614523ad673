"""The fuzzer's own test: it must find each of these passes wrong, and show that on a small graph."""

import onnx
import pytest
from graphs import proto
from hunting import hunt
from wrong_passes import WRONG, subgraphs

import graphcert


def size(graph):
    return sum(1 + sum(map(size, subgraphs(node))) for node in graph.node)


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_pass_breaks_its_small_example(name):
    function, text, opset = WRONG[name]
    example = proto(text, opset)
    onnx.checker.check_model(example, full_check=True)
    assert size(example.graph) <= 4
    assert graphcert.verify_rewrite(example, function(example)).verdict == "different"


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_pass_leaves_other_graphs_alone(name):
    text = "(float[N] x) => (float[N] y) { t = Tanh(x) y = Neg(t) }"
    assert WRONG[name][0](proto(text)) == proto(text)


@pytest.mark.parametrize("name", WRONG)
def test_the_fuzzer_finds_a_wrong_pass_and_shrinks_its_graph(name):
    failures = hunt(f"wrong_passes:{name}", graphs=9000, until_failure=True).failures
    assert failures
    smallest = min(failures, key=lambda failure: failure.nodes)
    before, after = map(onnx.load_model_from_string, (smallest.case.model, smallest.after))
    assert size(before.graph) == smallest.nodes <= 4
    assert graphcert.verify_rewrite(before, after, inputs=smallest.case.inputs or ()).verdict == "different"


def test_a_right_pass_raises_no_alarm():
    harvest = hunt("faulty_passes:drops_identities", graphs=150)
    assert (harvest.failures, harvest.coverage.counts["graphs"]) == ([], 150)
