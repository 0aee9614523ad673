"""Certificates whose seal is right and whose claims are not."""

import copy
from itertools import cycle, pairwise

import numpy as np
import onnx
import pytest
from graphs import proto

import graphcert
from graphcert.graph.read import read_model
from graphcert.graph.window import PARTS, Evidence, Splice, Stage, Window
from graphcert.passes.rules.attention import attention
from graphcert.results.fingerprints import sha256
from graphcert.results.seal import is_intact, sealed
from graphcert.verify.rewrites.pass_check import Checker
from graphcert.verify.trail.forms import text_of
from graphcert.verify.trail.writing import TrailWriter

TEXT = """(float[N,4] x, float[N,4] v) => (float[N,4] y) <float one = {1}, float[4] k = {1, 2, 3, 4}> {
    s = Sin(k) m = Mul(x, s) r = Div(one, v) i = Identity(m) y = Mul(i, r) }"""
BEFORE = proto(TEXT)


@pytest.fixture(scope="module")
def made():
    result = graphcert.optimize(BEFORE, dims={"N": (1, 9)})
    return result.certificate.to_json(), result.model


def verdict(saved, after, before=BEFORE):
    try:
        return graphcert.check_certificate(sealed(saved), before, after).verdict
    except graphcert.GraphcertError:
        return "refused"


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def edits(saved):
    """Each leaf made another value of its type. Numbers grow, and evidence becomes stronger."""
    for path, value in leaves(saved):
        other = {"tested": "proved", "proved": "tested", None: 1}.get(value) if not isinstance(value, int) else None
        if other is None:
            other = (
                not value
                if isinstance(value, bool)
                else f"{value}0"
                if isinstance(value, str)
                else value + 1 + 40 * ("sizes" in path)
            )
        changed = inner = copy.deepcopy(saved)
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = other
        yield path, changed


def test_every_edit_breaks_the_seal(made):
    assert {path[0] for path, changed in edits(made[0]) if is_intact(changed)} == {"made_by"}


def test_no_edit_of_a_claim_passes_with_a_new_seal(made):
    """What passes tells of the run, or asks for another check that is as hard."""
    saved, after = made
    claims = ((path, x) for path, x in edits(saved) if path[0] != "trail" or path[1] == "claims")
    passing = {path for path, changed in claims if verdict(changed, after) == "valid"}
    others = {"version", "seal", "seed", "effort", "trust_declared", "freeze", "guess"}
    assert {path for path in passing if path[0] != "pass_runs" and path[-1] not in others} == set()


def forged(monkeypatch, before, rule):
    """What `optimize` writes if its checker calls everything proved."""
    with monkeypatch.context() as patch:
        patch.setattr(Checker, "window", lambda self, window: Evidence("proved", "trust me", proved=PARTS))
        patch.setattr(Checker, "graphs", lambda self, before, after: None)
        patch.setattr(Checker, "confirms", lambda self, result: True)
        result = graphcert.optimize(before, passes=["custom"], rules=[rule])
    return graphcert.check_certificate(result.certificate, before, result.model)


def test_a_wrong_rewrite_is_named(monkeypatch):
    @graphcert.rule("Abs(x)")
    def careless(x):
        return graphcert.build("Relu", x)

    found = forged(monkeypatch, proto("(float[N] x) => (float[N] y) { a = Abs(x) y = Exp(a) }"), careless)
    assert (found.exit_code, found.message.startswith("the rewrite careless at 'a' is wrong")) == (1, True)


def test_a_right_rewrite_that_is_not_proved_is_a_doubt(monkeypatch):
    @graphcert.rule("Tanh(Neg(x))")
    def odd(x):
        return -graphcert.build("Tanh", x)

    found = forged(monkeypatch, proto("(float[N] x) => (float[N] y) { n = Neg(x) y = Tanh(n) }"), odd)
    assert (found.exit_code, "the rewrite odd at 'y': " in found.message) == (3, True)


def test_a_wrong_fold_is_caught(made):
    """As if the sine had been a cosine."""
    saved, after = copy.deepcopy(made)
    wrong = np.cos(np.float32([1, 2, 3, 4]))
    (tensor,) = after.graph.initializer
    tensor.CopyFrom(onnx.numpy_helper.from_array(wrong, tensor.name))
    saved["trail"]["weights"] = [{"tensor": text_of(onnx.numpy_helper.from_array(wrong).SerializeToString())}]
    found = graphcert.check_certificate(sealed(saved | {"sha256_after": sha256(after)}), BEFORE, after)
    assert (found.exit_code in (1, 3), "fold_constants" in found.message) == (True, True)


@pytest.mark.parametrize("kept", [slice(1, None), slice(-1), slice(0)])
def test_no_stage_may_be_left_out(made, kept):
    saved, after = copy.deepcopy(made)
    saved["trail"]["stages"] = saved["trail"]["stages"][kept]
    assert verdict(saved, after) == "invalid"


def test_a_new_value_may_not_take_the_name_of_another(made):
    saved, after = copy.deepcopy(made)
    trail = saved["trail"]
    (window,) = (window for stage in trail["stages"] for window in stage["windows"] if "weights" in window)
    ((slot, _),) = trail["forms"][window["form"]]["after"]["constants"]
    trail["names"].append("one")
    window["names"][slot] = len(trail["names"]) - 1
    assert "the name 'one', which is taken" in graphcert.check_certificate(sealed(saved), BEFORE, after).message


def test_junk_in_the_trail_gives_a_verdict_or_a_refusal(made):
    saved, after = made
    paths = {path[:n] for path, _ in leaves(saved["trail"]) for n in range(1, len(path) + 1)}
    found = set()
    for path, junk in zip(sorted(paths, key=repr), cycle([None, -1, 10**30, "", [], {}, [[]], 0.5])):
        changed = copy.deepcopy(saved)
        inner = changed["trail"]
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = junk
        found.add(verdict(changed, after))
    assert found >= {"invalid", "refused"}


def by_whole_stages(before, steps):
    """A certificate that claims nothing of its stages, each of which replaces the graph by one of the `steps`."""
    saved = graphcert.optimize(before, passes=[]).certificate.to_json()
    graphs, nothing = [read_model(model).graph for model in (before, *steps)], Evidence("tested", "", 0)
    splices = [Splice("p", Window("r", "", old, new), nothing, "", {}) for old, new in pairwise(graphs)]
    writer = TrailWriter({})
    saved["trail"] |= {"stages": writer.stages(Stage("whole", [splice]) for splice in splices), **writer.tables()}
    saved |= {"sha256_after": sha256(steps[-1]), "nodes_after": graphs[-1].node_count}
    return graphcert.check_certificate(sealed(saved), before, steps[-1])


def test_errors_within_rounding_may_not_add_up():
    text = "(float16[N] x) => (float16[N] y) <float16 k = {{{}}}> {{ y = Mul(x, k) }}"
    before, *steps = (proto(text.format(bits)) for bits in range(15462, 15500))
    assert by_whole_stages(before, steps).message.startswith("its rewrites are wrong together")


def test_a_row_that_the_trials_of_a_window_miss_is_found():
    def lookup(table):
        model = proto("(int64[N] i) => (float[N,2] y) { y = Gather(table, i) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        return model

    table = np.random.default_rng(0).standard_normal((4000, 2), np.float32)
    other = table.copy()
    other[1234] = 9
    assert by_whole_stages(lookup(table), [lookup(other)]).message.startswith("the rewrite r is wrong")


def test_the_second_model_may_not_tie_two_dims():
    text = "(float[N] x, float[{}] v) => (float[?] y) {{ s = ReduceSum(x) y = Add(v, s) }}"
    before, after = proto(text.format("M")), proto(text.format("N"))
    saved = sealed(graphcert.optimize(before, passes=[]).certificate.to_json() | {"sha256_after": sha256(after)})
    assert "have one name" in graphcert.check_certificate(saved, before, after).message


def test_magnitudes_excuse_nothing_in_float32(made):
    saved, after = copy.deepcopy(made)
    saved["trail"]["forms"][-1]["magnitudes"] = [[1, 0, 1]]
    assert "no float16 operand" in graphcert.check_certificate(sealed(saved), BEFORE, after).message


def test_outputs_that_were_left_out_are_said():
    result = graphcert.optimize(BEFORE, outputs=["m"])
    assert graphcert.check_certificate(result.certificate, BEFORE, result.model).assumptions == (
        "no output counts but 'm'",
    )


def test_a_low_effort_lets_no_trial_be_claimed(made):
    saved, after = copy.deepcopy(made)
    saved["options"]["effort"], saved["whole_graph"]["sizes"] = 0.5, [{"N": 7777}]
    assert verdict(saved, after) == "inconclusive"


def test_nor_may_they_add_up_in_a_rare_branch():
    head = "(float16[N] x) => (float16[N] y) <float16 k = {%d}, float16 c = {25552}>"
    body = "{ m = Mul(x, k) g = Greater(x, c) y = Where(g, m, x) }"
    before, *steps = (proto(head % bits + body) for bits in range(15462, 15474))
    assert by_whole_stages(before, steps).message.startswith("its rewrites are wrong together")


@pytest.mark.parametrize(("usual", "odd", "ops"), [(1, 2.0**127, ("Mul", "Div")), (0, 1e9, ("Add", "Sub"))])
def test_one_huge_row_may_not_cost_safety(usual, odd, ops):
    def model(table, body):
        head = "(int64[N] i, float[N] x) => (float[N] y) <float s = {0.3}>"
        made = proto(f"{head} {{ g = Gather(table, i) m = Mul(x, s) {body} }}")
        made.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        return made

    table = np.full(4000, usual, np.float32)
    table[1234] = odd
    before, after = model(table * 0, "y = Add(m, g)"), model(table, "u = {}(m, g) y = {}(u, g)".format(*ops))
    assert by_whole_stages(before, [after]).message.startswith("the rewrite r is wrong")


@pytest.mark.parametrize("name", ["?", "None", "-1"])
def test_nor_may_it_tie_them_by_a_placeholder(name):
    before, after = (proto("(float[N] x, float[M] v) => (float[?] y) { y = Concat<axis=0>(x, v) }") for _ in "ab")
    for port in after.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = name
    assert graphcert.verify_rewrite(before, after).kind == "interface"
    assert graphcert.verify_rewrite(after, after).verdict == "equivalent"


@pytest.mark.parametrize("damage", [list.reverse, list.pop, lambda nodes: nodes.append(nodes[0])])
def test_a_freed_graph_must_be_well_formed(damage):
    before = proto("(float[1,2] x) => (float[1,2] y) { r = Abs(x) y = Sin(r) }")
    result = graphcert.optimize(before, dynamic={"x[0]": "n"})
    saved = copy.deepcopy(result.certificate.to_json())
    damage(saved["trail"]["forms"][0]["after"]["nodes"])
    assert verdict(saved, result.model, before) == "invalid"


def test_the_margin_of_a_guess_is_said():
    before = proto(attention.example, attention.opset)
    result = graphcert.optimize(before)
    assumed = graphcert.check_certificate(result.certificate, before, result.model).assumptions
    assert assumed == ("the operands of attention lie within ±1e+09",)


def test_a_bound_on_an_untied_axis_is_one_on_its_name():
    before = proto("(float[N] x, float[N] v) => (float[N] y) { s = ReduceSum(v) y = Add(x, s) }")
    sample = {"x": np.ones(2, np.float32), "v": np.ones(3, np.float32)}
    result = graphcert.optimize(before, inputs=sample, dims={"v[0]": (1, 4)})
    check = graphcert.check_certificate(result.certificate, before, result.model, inputs=sample, dims={"N": (1, 99)})
    assert check.message == "the second model holds only for v[0]=1:4"
