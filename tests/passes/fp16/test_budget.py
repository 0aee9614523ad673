"""Meeting `--max-error` with the fewest wide nodes, and the flags that steer the repair."""

import json
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from command import command
from conversions import converted, normal, stored, weight, with_weights

import graphcert

X = {"x": normal(6, 72)}
WEIGHTS = {name: weight(72, 72, seed=i) for i, name in enumerate("uvw")}
CHAIN = "(float[N,72] x) => (float[N,72] y) {{ [first] a = MatMul(x, u) {} [last] y = MatMul(c, w) }}"
PLAIN = CHAIN.format("[act] b = Tanh(a) [middle] c = MatMul(b, v)")


def cancelling():
    """The middle product works on top of an offset that is taken off again."""
    body = "[up] b = Add(a, far) [middle] m = MatMul(b, v) [down] c = Sub(m, shift)"
    return with_weights(CHAIN.format(body), **WEIGHTS, far=np.float32(300), shift=300 * WEIGHTS["v"].sum(0))


def test_only_the_product_that_costs_the_accuracy_is_widened():
    fixed = converted(cancelling(), {"x": normal(9, 72, seed=5)}, inputs=X)
    repair = fixed.report.repair
    assert (repair.half_products, sorted(repair.widened)) == (2, ["down", "middle", "up"])
    assert stored(fixed.model) == ["float16", "float16", "float32"]


def test_a_larger_budget_widens_nothing_and_lossy_measures_the_same():
    fixed = graphcert.fix_fp16(cancelling(), inputs=X, max_error=0.5)
    assert (fixed.report.repair.half_products, fixed.report.repair.widened) == (3, ())
    verification = graphcert.verify_rewrite(cancelling(), fixed.model, inputs=X, lossy=True, max_error=0.5)
    assert verification.errors["y"].error == pytest.approx(fixed.report.repair.errors["y"].error, rel=1e-3)
    assert 0.02 < verification.errors["y"].error < 0.5


def test_a_budget_out_of_reach_names_the_layers_and_one_that_works(capsys, tmp_path):
    onnx.save(with_weights(PLAIN, **WEIGHTS), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **X)
    words = "fp16", tmp_path / "m.onnx", "--inputs", tmp_path / "in.npz", "--fix", tmp_path / "f.onnx"
    code, out, _ = command(capsys, *words, "--max-error", "1e-5", "--json", tmp_path / "r.json")
    assert (code, (tmp_path / "f.onnx").exists()) == (3, False) and "where it comes from" in out
    assert json.loads((tmp_path / "r.json").read_text())["repair"]["sources"][0]["error"] > 1e-5
    assert command(capsys, *words, "--max-error", re.search(r"--max-error (\S+) would", out)[1])[0] == 0


@pytest.mark.parametrize(("keep", "half_products"), [(["middle"], 2), (["*st"], 1), (["Tanh"], 3)])
def test_kept_nodes_stay_wide_with_their_weights(keep, half_products):
    fixed = converted(with_weights(PLAIN, **WEIGHTS), X, inputs=X, keep=keep)
    assert (fixed.report.repair.half_products, stored(fixed.model).count("float16")) == (half_products, half_products)
    assert fixed.report.repair.repairs["node in float32"] == max(3 - half_products, 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--fix", "f.onnx", "--keep", "nobody"], "matches no node"),
        (["--fix", "f.onnx", "--max-error", "2"], "such as 0.02"),
        (["--fix", "f.onnx", "--max-error", "nan"], "such as 0.02"),
        (["--fix", "f.onnx", "--dtype", "int8"], "float16 or bfloat16"),
        (["--half-io"], "--half-io is about the repair"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(flags, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(with_weights(PLAIN, **WEIGHTS), "m.onnx")
    code, _, err = command(capsys, "fp16", "m.onnx", *flags)
    assert (code, [path.name for path in tmp_path.iterdir()]) == (2, ["m.onnx"]) and cause in err


def test_half_io_narrows_all_but_what_needs_its_range():
    text = """(float[N,72] x, float[N,72] mask) => (float[N,72] y, float[N,72] huge)
        { a = MatMul(x, u) s = Add(a, mask) y = Softmax(s) huge = Mul(a, far) }"""
    feeds = X | {"mask": np.zeros((6, 72), np.float32)}
    fixed = converted(with_weights(text, u=WEIGHTS["u"], far=np.float32(1e6)), feeds, inputs=feeds, half_io=True)
    ports = (*fixed.model.graph.input, *fixed.model.graph.output)
    assert [port.type.tensor_type.elem_type for port in ports] == [10, 1, 10, 1]
    assert fixed.report.repair.wide_ports == ("mask", "huge")


@pytest.mark.parametrize(("opset", "half_products"), [(18, 1), (22, 2)])
def test_bfloat16_is_used_where_the_op_has_it(opset, half_products):
    text = "(float[N,72,4,4] x) => (float[N,72,4,4] y) { a = Conv(x, k) b = Mul(a, far) y = MatMul(b, w) }"
    model = with_weights(text, opset, k=weight(72, 72, 1, 1), far=np.float32(1e8), w=weight(4, 4))
    feeds = {"x": normal(2, 72, 4, 4)}
    fixed = converted(model, inputs=feeds, dtype="bfloat16")
    onnx.checker.check_model(fixed.model, full_check=True)
    assert (fixed.report.repair.half_products, stored(fixed.model)) == (
        half_products,
        [np.dtype(ml_dtypes.bfloat16).name],
    )
    got, want = (graphcert.Session(side).run(None, feeds)[0] for side in (fixed.model, model))
    assert 1e-3 < np.linalg.norm(got - want) / np.linalg.norm(want) < 0.02


def test_bfloat16_is_refused_where_no_op_has_it():
    with pytest.raises(graphcert.GraphcertError, match="opset 13"):
        graphcert.fix_fp16(with_weights(PLAIN, 12, **WEIGHTS), dtype="bfloat16")


def test_an_output_that_is_chaotic_in_float32_is_judged_against_that():
    text = "(float[N,72] x) => (float[N,72] y) {{ a = MatMul(x, u) b = Mul(x, far) c = Sin(b) y = {}(a, c) }}"
    model, wrong = (with_weights(text.format(op), u=WEIGHTS["u"], far=np.float32(3.3e6)) for op in ("Add", "Sub"))
    half = graphcert.fix_fp16(model, inputs=X).model
    verification = graphcert.verify_rewrite(model, half, inputs=X, lossy=True, max_error=0.01)
    assert (verification.verdict, verification.errors["y"].error > 0.02) == ("equivalent", True)
    assert "unstable in the original too" in verification.warnings[0]
    assert graphcert.verify_rewrite(model, wrong, inputs=X, lossy=True, max_error=0.01).verdict == "different"


def deep(layers):
    body = " ".join(f"c{i} = Conv<pads=[1,1,1,1]>(r{i}, k) r{i + 1} = Relu(c{i})" for i in range(layers))
    text = f"(float[1,8,6,6] r0) => (float[1,8,6,6] y) {{ {body} y = Identity(r{layers}) }}"
    return with_weights(text, k=weight(8, 8, 3, 3) / 2)


def test_without_samples_or_a_proof_it_rests_on_generated_inputs_and_says_so(capsys, tmp_path):
    fixed = converted(deep(8), {"r0": 255 * np.random.default_rng(0).random((1, 8, 6, 6), np.float32)})
    repair = fixed.report.repair
    assert (repair.basis, repair.half_products, repair.assumed) == ("generated", 8, {"r0": (-256, 256)})
    assert (fixed.report.verdict, fixed.report.unproved.flag) == ("none_found", "--range r0=LO:HI")
    onnx.save(deep(1), tmp_path / "m.onnx")
    assert "'r0' within -256:256" in command(capsys, "fp16", tmp_path / "m.onnx", "--fix", tmp_path / "f.onnx")[1]


def test_a_range_of_pixels_proves_a_shallow_network_and_a_deep_one_is_still_converted():
    shallow, further = (converted(deep(n), ranges={"r0": (0, 1)}).report for n in (3, 16))
    assert (shallow.verdict, shallow.repair.basis) == ("proved_safe", "proved")
    assert (further.verdict, further.repair.basis, further.repair.half_products) == ("none_found", "generated", 16)
