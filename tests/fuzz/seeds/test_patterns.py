import onnx
import pytest

import graphcert
from graphcert.fuzz.seeds.parts import runs
from graphcert.fuzz.seeds.patterns import pattern_examples
from graphcert.fuzz.targets.own import Recorder
from graphcert.graph.write import to_proto
from graphcert.ops.analysis import Analyzer
from graphcert.passes import catalog
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass

RULES = {rule.name: rule for pass_ in catalog.built_in() for rule in pass_.rules}


def fires(rule, model):
    check = Recorder(None)
    PassManager(model.opset, Analyzer(), check, lambda _: None).once(model.graph, Pass("alone", "", (rule,)))
    return bool(check.windows)


@pytest.mark.parametrize("name", ["rms_norm", "merge_slices", "batch_norm_into_weights", "bias_into_gelu"])
def test_a_rule_with_guards_fires_without_its_example(name):
    assert any(fires(RULES[name], model) for model in pattern_examples(RULES[name]))


def test_examples_are_valid_and_match_each_alternative():
    matched = []

    @graphcert.rule("Mul(x, (gate := Sigmoid(x) | Tanh(Add(x, 3)))) | Transpose(Softmax(x))")
    def watcher(root, gate=None):
        matched.append(root.op if gate is None else gate.op)

    examples = pattern_examples(watcher)
    for model in examples[:60]:
        onnx.checker.check_model(to_proto(model), full_check=True)
        assert runs(model.graph, Analyzer())
        count = len(matched)
        fires(watcher, model)
        assert len(matched) > count
    assert set(matched) == {"Sigmoid", "Tanh", "Transpose"}
    assert len({model.opset for model in examples}) > 3
    assert {str(model.graph.outputs[0].type.dtype) for model in examples} >= {"float16", "float32"}


def test_a_free_name_is_an_input_a_scalar_and_a_vector():
    def standing(graph):
        weight = graph.constants.get(graph.nodes[-1].inputs[1])
        return "input" if weight is None else weight.array.ndim

    examples = pattern_examples(graphcert.rule("Div(x, c)")(lambda x: None))
    assert {standing(model.graph) for model in examples} >= {"input", 0, 1}


@pytest.mark.parametrize("pattern", ["_", "NoSuchOp(x)", "Relu(x, y, z)"])
def test_a_pattern_that_names_no_valid_node_gives_none(pattern):
    assert pattern_examples(graphcert.rule(pattern)(lambda root: None)) == []
