from itertools import pairwise

import numpy as np
import onnx
from graphs import proto

from graphcert.fuzz.seeds.built_in import built_in_seeds
from graphcert.fuzz.seeds.narrowing import bulk
from graphcert.fuzz.seeds.regions import regions
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto
from graphcert.ops.analysis import Analyzer


def kinds(model):
    return [node.kind for node in model.graph.nodes]


def has(*ops):
    """A pass that fires on these ops in a row."""
    return lambda model: " ".join(ops) in " ".join(kinds(model))


def cut(model, op, fires):
    """The regions where the pass touched each `op`, and how often it was run."""
    calls = []
    touched = [node.outputs[0] for node in model.graph.nodes if node.kind in op.split()]
    parts = list(regions(model, touched, lambda part: calls.append(part) or fires(part), Analyzer()))
    for part in parts:
        onnx.checker.check_model(to_proto(part), full_check=True)
    return parts, len(calls)


def chain(ops):
    names = ["x", *(f"v{i}" for i in range(1, len(ops))), "y"]
    body = " ".join(f"{b} = {op}({a})" for op, (a, b) in zip(ops, pairwise(names)))
    return read_model(proto(f"(float[N,4] x) => (float[N,4] y) {{ {body} }}"))


def test_equal_layers_give_one_region_in_one_call():
    parts, calls = cut(chain(["Tanh", "Neg", "Abs"] * 30), "Neg Abs", has("Neg", "Abs"))
    assert (list(map(kinds, parts)), calls) == ([["Neg", "Abs"]], 1)


def test_each_kind_gives_its_own():
    parts, _ = cut(chain(["Neg", "Tanh", "Abs", "Tanh", "Neg"]), "Neg Abs", lambda _: True)
    assert list(map(kinds, parts)) == [["Neg"], ["Abs"]]


def test_a_producer_costs_one_more_call():
    parts, calls = cut(chain(["Tanh", "Exp", "Log", "Tanh"]), "Log", has("Exp", "Log"))
    assert (list(map(kinds, parts)), calls) == ([["Exp", "Log"]], 2)


def test_the_context_grows_and_shrinks_again():
    wanted = ["Neg", "Abs", "Exp", "Sin"]
    parts, _ = cut(chain(["Tanh"] * 9 + wanted + ["Tanh"] * 9), "Neg", has(*wanted))
    assert list(map(kinds, parts)) == [wanted]


def test_the_model_itself_if_no_part_fires():
    model = chain(["Tanh"] * 200 + ["Neg"])
    parts, calls = cut(model, "Neg", lambda part: len(part.graph.nodes) > 200)
    assert parts == [model] and calls < 10


def test_a_shape_keeps_the_nodes_that_compute_it():
    (part,), _ = cut(built_in_seeds()["attention/split_heads_ts"], "Reshape", has("Reshape"))
    assert {"Shape", "Concat", "Constant"} <= set(kinds(part)) and "MatMul" not in kinds(part)
    assert [port.type.dtype for port in part.graph.inputs] == [np.float32] * 2


def test_inner_values_state_their_types():
    (part,), _ = cut(built_in_seeds()["attention/kv_cache_window"], "Concat Slice", has("Concat", "Slice"))
    (info,) = to_proto(part).graph.value_info
    assert sorted(info.type.tensor_type.shape.dim[2].dim_param.split(" + ")) == ["P", "S"]


def test_large_weights_become_small_as_far_as_the_pass_fires():
    model = proto("""(float[B,S,768] x) => (float[B,S,12,64] y) <int64[4] heads = {0, 0, 12, 64}> {
      p = MatMul(x, w)
      y = Reshape(p, heads)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((768, 768), np.float32), "w"))
    for least in (2, 4):
        (part,), _ = cut(read_model(model), "MatMul Reshape", lambda m, n=least: m.graph.outputs[0].type.shape[3] >= n)
        assert part.graph.outputs[0].type.shape[2:] == (12, least) and bulk(part.graph) < 10_000
