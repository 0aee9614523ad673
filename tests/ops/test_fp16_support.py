"""The table of what onnxruntime lacks in fp16, against onnxruntime, on each form of op in the standard's node tests."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import proto, run_onnxruntime
from node_cases import CASES, plain

from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto
from graphcert.ops import fp16_support
from graphcert.ops.analysis import Analyzer
from graphcert.passes.fp16.choice import TypeChoice
from graphcert.passes.fp16.retyping import Rounded, retyped
from graphcert.passes.fp16.survey import Basis, Survey, simplified


def runs(model, feeds):
    with suppress(Exception):  # onnxruntime has no one class for its errors.
        run_onnxruntime(model, feeds)
        return True
    return False


def forms():
    """One case for each op, set of attribute names, and choice of those that are text."""
    cases = {}
    for case in CASES.values():
        (node, *others), ports = case.model.graph.node, (*case.model.graph.input, *case.model.graph.output)
        if not others and any(port.type.tensor_type.elem_type == 1 for port in ports):
            cases.setdefault((node.op_type, *sorted((a.name, a.s) for a in node.attribute)), case)
    return cases.values()


def halved(model):
    source, analyzer = read_model(model), Analyzer()
    survey = Survey(simplified(source.graph, Survey(source.graph, analyzer, Basis({}))), analyzer, Basis({}))
    wide = {
        node
        for node in survey.nodes
        if not any(fp16_support.takes_either_float(node, slot) for slot in range(len(node.inputs)))
    }
    return to_proto(replace(source, graph=retyped(survey, TypeChoice(wide), Rounded()).graph))


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_table_lists_exactly_what_onnxruntime_lacks(monkeypatch):
    table, tried, wrong = dict(fp16_support._FLOAT32_ONLY), set(), []
    monkeypatch.setattr(fp16_support, "_FLOAT32_ONLY", {})
    for case in forms():
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.ir_version, model.opset_import[0].version = 10, min(model.opset_import[0].version, 23)
        given = (np.asarray(x) if isinstance(x, np.generic) else x for x in plain(case.data_sets[0][0]))
        feeds = dict(zip((port.name for port in model.graph.input), given))
        if runs(model, feeds):
            (node,) = read_model(model).graph.nodes
            tried.add(node.kind)
            listed = node.kind in table and table[node.kind](node)
            wrong += [case.name] * (runs(halved(model), feeds) == listed)
    assert not wrong and len(tried) > 100 and tried >= table.keys()


@pytest.mark.parametrize(
    "norm",
    [
        "GroupNormalization<num_groups=1>(x, pair, pair)",
        "InstanceNormalization(x, pair, pair)",
        "LayerNormalization(x, row, row)",
        "RMSNormalization(x, row)",
        "LpNormalization(x)",
        "MeanVarianceNormalization(x)",
    ],
)
def test_the_table_lists_exactly_the_norms_that_fail_on_a_flat_input(norm):
    model = proto(f"(float[1,2,4,100] x, float[2] pair, float[100] row) => (float[1,2,4,100] y) {{ y = {norm} }}", 23)
    ones = {"pair": np.ones(2, np.float32), "row": np.ones(100, np.float32)}
    flats = (np.full((1, 2, 4, 100), level, np.float32) for level in np.linspace(1, 250, 20))
    fails = any(np.isnan(run_onnxruntime(model, {"x": x, **ones})[0]).any() for x in flats)
    assert fails == fp16_support.fails_when_flat(read_model(model).graph.nodes[0])


def test_the_table_of_onnxruntimes_own_ops_agrees_with_their_schemas():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    schemas = {".".join(filter(None, (x.domain, x.name))): x for x in get_all_operator_schema() if x.since_version == 1}
    for kind, halves in fp16_support._ONNXRUNTIME_HALVES.items():
        inputs, outputs = ([set(x.types) for x in side] for side in (schemas[kind].inputs, schemas[kind].outputs))
        either = [types for types in inputs + outputs if {"tensor(float)", "tensor(float16)"} <= types]
        assert all("tensor(bfloat16)" in types for types in either) == (len(halves) == 2), kind
        only_wide = [
            [i for i, x in enumerate(side) if "tensor(float)" in x and x not in either] for side in (inputs, outputs)
        ]
        statistics = list(range(len(outputs)))[fp16_support._STATISTICS.get(kind, slice(0))]
        assert only_wide == [list(fp16_support._FLOAT32_SLOTS.get(kind, ())), statistics], kind
