"""Variations are valid, have the facet that they were made for, and keep the pattern that they vary."""

import random

import numpy as np
import onnx
import pytest
from graphs import proto
from hypothesis import HealthCheck, find, given, settings

import graphcert
from graphcert.fuzz.coverage import Facet
from graphcert.fuzz.seeds.library import common_seeds
from graphcert.fuzz.support import Support, stated
from graphcert.fuzz.variation.change import Seed
from graphcert.fuzz.variation.facets import facets_of, possible_facets
from graphcert.fuzz.variation.settings import LEFT_ALONE, settings_of
from graphcert.fuzz.variation.varier import Varier, supported
from graphcert.graph.ir import schema
from graphcert.graph.read import read_model
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import CONTROL_FLOW, definitions
from graphcert.verify.files.loading import Loader

LOADER = Loader(Analyzer())
SCALED_CONV = """(float[N,3,6,6] x) => (float[N,2,6,6] y)
    <float[3,1,1] k = {1, 2, 3}, float[2,3,1,1] w = {1, 2, 3, 4, 5, 6}>
    { m = Mul(x, k) y = Conv<pads=[0,0,0,0]>(m, w) }"""
RESIZE = '(float[1,2,4,4] x) => (float[1,2,8,8] y) <float[4] s = {1, 1, 2, 2}> { r = Resize(x, "", s) y = Relu(r) }'
ROUND_TRIP = "(float[N,2,3] x) => (float[N,2,3] y) { t = Transpose<perm=[2,0,1]>(x) y = Transpose<perm=[1,2,0]>(t) }"
TWINS = """(float[N] x, bool c) => (float[N] y) { y = If(c) <
    then_branch = t () => (float[N] a) { a = LeakyRelu(x) },
    else_branch = e () => (float[N] b) { b = LeakyRelu(x) }> }"""


def varier(text, support=None):
    return Varier(Seed.of(read_model(proto(text)), LOADER.analyzer), support or Support(), LOADER)


def made(text, key, aspect, label=None):
    own = varier(text)
    changes = (x for x in own.changes if (x.key, x.aspect) == (key, aspect) and label in (None, x.label))
    return list(filter(None, map(own.varied, changes)))


@pytest.mark.parametrize(
    ("text", "key", "unfit"),
    [
        (SCALED_CONV, "y", {"rank 0", "rank 1", "rank 2"}),
        (RESIZE, "r", {"rank 0", *(f"type {name}" for name in ("uint8", "uint16", "uint32", "uint64", "bool"))}),
        (ROUND_TRIP, "t", set()),
    ],
)
def test_every_facet_that_the_pattern_allows_is_made(text, key, unfit):
    own = varier(text)
    variations = [own.seed, *filter(None, (own.varied(x) for x in own.by_schema if x.key == key))]
    reached = {facet for seed in variations for facet in facets_of(seed.nodes[key], seed.types)}
    missing = set(possible_facets(own.seed.nodes[key].op, "", Support())) - reached
    assert {f"{x.aspect} {x.value}" for x in missing if x.aspect not in LEFT_ALONE} <= unfit


def test_groups_reshape_the_weights_and_the_scales_ahead():
    (seed, *_) = made(SCALED_CONV, "y", "group", "several")
    shapes = {name: seed.types[name].shape for name in "xkw"}
    assert (shapes["x"][1], shapes["k"], shapes["w"]) == (4, (4, 1, 1), (2, 2, 1, 1))
    assert len(set(seed.model.graph.constants["k"].array.flat)) == 4


@pytest.mark.parametrize("rank", [1, 2, 4, 5, 6])
def test_transposes_that_cancel_still_do_at_another_rank(rank):
    (seed, *_) = made(ROUND_TRIP, "t", "rank", str(rank))
    first, second = (np.array(seed.nodes[key].attrs["perm"]) for key in "ty")
    assert first[second].tolist() == list(range(rank))


def test_one_branch_changes_alone_and_both_together():
    pairs = {tuple(seed.nodes[key].attr("alpha") for key in "ab") for seed in made(TWINS, "a", "alpha", "above 1")}
    assert pairs >= {(2.5, np.float32(0.01)), (2.5, 2.5)}


def test_an_attribute_becomes_an_operand_at_a_later_opset():
    text = "(float[N,3] x) => (float[N,1] y) <int64[1] axes = {1}> { y = ReduceMax(x, axes) }"
    nodes = {seed.model.opset: seed.nodes["y"] for seed in made(text, "y", "opset")}
    assert (nodes[11].attrs["axes"], len(nodes[11].inputs), len(nodes[20].inputs)) == ((1,), 1, 2)


def test_nothing_that_the_target_lacks_is_made_or_owed():
    support = stated(["Mul", "Conv"], ["float16"], ["13:15"])
    seed = supported(varier(SCALED_CONV).seed, support, LOADER)
    own = Varier(seed, support, LOADER)
    variations = list(filter(None, map(own.varied, own.changes)))
    assert len(variations) > 50
    assert {x.model.opset for x in variations} <= {13, 14, 15}
    assert {node.op for x in variations for node in x.nodes.values()} == {"Mul", "Conv"}
    assert {type_.dtype.name for x in variations for type_ in x.types.values()} <= {"float16", "int64", "bool"}
    assert [x for x in possible_facets("Conv", "", support) if x.aspect == "type"] == [Facet("Conv", "type", "float16")]


def test_each_attribute_of_each_op_is_varied_or_said_not_to_be():
    of_text = {"RegexFullMatch", "StringNormalizer", "StringSplit", "TfIdfVectorizer"}
    others = of_text | {"Constant", "Optional", "SequenceMap", *CONTROL_FLOW}
    ops = [op for op in definitions() if op not in others and not op.startswith("Random")]
    schemas = [(op, opset, rules) for op in ops for opset in (11, 18, 24) if (rules := schema(op, opset))]
    attributes = {(op, name) for op, opset, x in schemas for name in x.attributes.keys() - settings_of(op, opset)}
    assert {pair for pair in attributes if pair[1] not in LEFT_ALONE} == {("Upsample", "mode")}


@pytest.mark.parametrize("share", range(4))
def test_no_variation_of_a_seed_is_invalid_or_raises(share):
    rng, count = random.Random(share), 0
    for model in list(common_seeds().values())[share::4]:
        own = Varier(Seed.of(model, LOADER.analyzer), Support(), LOADER)
        if (result := own.combined(own.drawn(rng, 2))) and is_valid(own.seed.proto):
            onnx.checker.check_model(result[0].proto, full_check=True)
            read_model(result[0].proto)
            count += 1
    assert count > len(common_seeds()) / 8


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def test_the_public_strategy_gives_valid_models_that_are_mostly_distinct():
    drawn = []

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(graphcert.fuzz.variations(proto(SCALED_CONV)))
    def draw(model):
        drawn.append(model)

    draw()
    assert all(map(is_valid, drawn))
    assert len({model.SerializeToString() for model in drawn}) > 0.8 * len(drawn)


def test_the_public_strategy_shrinks_to_the_one_change_that_matters():
    def has_groups(model):
        return any(a.name == "group" and a.i > 1 for node in model.graph.node for a in node.attribute)

    options = settings(derandomize=True, database=None, max_examples=1000)
    model = find(graphcert.fuzz.variations(proto(SCALED_CONV)), has_groups, settings=options)
    assert [node.op_type for node in model.graph.node] == ["Mul", "Conv"]
    assert {a.name for a in model.graph.node[1].attribute} == {"group", "pads"}


@pytest.mark.parametrize(("rank", "equation"), [(2, "ij,jk->ik"), (4, "abij,abjk->abik")])
def test_an_equation_follows_the_rank(rank, equation):
    text = '(float[2,3,4] x, float[2,4,5] w) => (float[2,3,5] y) { y = Einsum<equation="bij,bjk->bik">(x, w) }'
    assert made(text, "y", "rank", str(rank))[0].nodes["y"].attrs["equation"] == equation


def test_one_use_of_a_shared_constant_gets_another_value():
    text = """(uint8[N] x) => (uint8[N] y) <float s = {0.5}, uint8 z = {7}>
        { d = DequantizeLinear(x, s, z) y = QuantizeLinear(d, s, z) }"""
    (seed,) = made(text, "y", "operand 2", "next above")
    assert [seed.types[seed.nodes[key].inputs[2]].elements for key in "dy"] == [(7,), (8,)]


def test_a_convolution_of_one_channel_can_become_depthwise():
    text = "(float[1,1,4] x) => (float[1,1,4] y) <float[1,1,1] w = {2}> { y = Conv(x, w) }"
    assert made(text, "y", "group", "depthwise")[0].nodes["y"].attrs["group"] == 4


def test_a_size_that_no_file_can_state_is_thrown_away():
    text = (
        "(float x) => (float[4] y) <float a = {0}, float b = {4}, float c = {1}> { r = Range(a, b, c) y = Add(r, x) }"
    )
    assert made(text, "b", "numbers", "doubled") and not made(text, "b", "numbers", "end 6")
