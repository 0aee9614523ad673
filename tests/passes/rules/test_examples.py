"""Each rule's example is its first test."""

import pytest
from graphs import fired, optimized, proto
from outcomes import assert_agree

import graphcert

RULES = {rule.name: rule for found in graphcert.list_passes() for rule in found.rules}


@pytest.mark.parametrize("name", RULES)
def test_the_rule_fires_on_its_example_and_onnxruntime_agrees(name):
    rule = RULES[name]
    result = optimized(rule.example, rule.opset, passes=[name])
    assert fired(result) == {name}
    assert_agree(proto(rule.example, rule.opset), result.model, empty=not rule.with_opset)
