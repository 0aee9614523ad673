import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from graphs import proto

import graphcert
from graphcert.results.fingerprints import sha256
from graphcert.results.seal import sealed

STORED = Path(__file__).parent / "stored"
TEXT = """(float[N,64] x, float[N,64] v) => (float[N,64] y) <float one = {1}> {
    t = Transpose(table) m = MatMul(x, t) r = Div(one, v) i = Identity(m) y = Mul(i, r) }"""
OWN_RULE = """import graphcert

@graphcert.rule("Abs(Neg(x))")
def mine(x):
    return graphcert.build("Abs", x)
"""


def model():
    found = proto(TEXT)
    table = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    found.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return found


@pytest.fixture
def files(tmp_path, capsys):
    paths = [tmp_path / name for name in ("certificate.json", "a.onnx", "b.onnx")]
    onnx.save(model(), paths[1], save_as_external_data=True, location="a.bin")
    options = "--dim", "N=1:9", "--range", "v=1:inf", "--skip", "tables", "--seed", 3
    assert command(capsys, "optimize", *paths[1:], "--json", paths[0], *options)[0] == 0
    return paths


def edited(files, change):
    saved = json.loads(files[0].read_text())
    change(saved)
    return graphcert.check_certificate(saved, *files[1:])


def test_a_certificate_is_replayed(files, capsys, tmp_path):
    code, out, _ = command(capsys, "check", *files, "--json", tmp_path / "report.json")
    assert (code, out.startswith("valid: made again"), "and 1 tested" in out) == (0, True, True)
    assert json.loads((tmp_path / "report.json").read_text())["replayed"] is True


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(files, encoding):
    files[0].write_bytes(files[0].read_text().replace("\n", "\r\n").encode(encoding))
    assert graphcert.check_certificate(*files).replayed


@pytest.mark.parametrize("options", [{}, {"specialize": {"N": [1, 2]}}, {"passes": ["cleanup"], "dims": {"N": 4}}])
def test_protos_and_options(options):
    result = graphcert.optimize(model(), **options)
    assert graphcert.check_certificate(result.certificate, model(), result.model).replayed


def test_models_in_the_wrong_order(files, capsys):
    assert command(capsys, "check", files[0], files[2], files[1])[:2] == (
        1,
        "invalid: give the original first, then the result\n",
    )


@pytest.mark.parametrize(("pattern", "side"), [("a.bin", "first"), ("b.onnx.*.data", "second")])
def test_changed_weights(files, pattern, side):
    (path,) = files[0].parent.glob(pattern)
    path.write_bytes(b"\1" + path.read_bytes()[1:])
    found = graphcert.check_certificate(*files)
    assert (found.verdict, found.message) == ("invalid", f"the external data of the {side} model has changed")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda saved: [row.update(evidence="proved") for row in saved["rewrites"]], "'rewrites'"),
        (lambda saved: saved["domain"]["dims"].update(N=[1, 99]), "'domain'"),
        (lambda saved: saved["output_shapes"]["y"][0].update(max=3), "'output_shapes'"),
        (lambda saved: saved["whole_graph"].update(evidence="proved"), "'whole_graph'"),
        (lambda saved: saved["options"]["dims"].update(N=[1, 2]), "'options'"),
        (lambda saved: saved["hints"].append("a hint"), "changed after it was written"),
        (lambda saved: saved.update(nodes_after=1), "nodes, not 1"),
        (lambda saved: saved.update(sha256_before="0" * 64), "first model is not the one"),
    ],
)
def test_an_edited_claim_is_invalid(files, change, cause):
    found = edited(files, change)
    assert (found.verdict, cause in found.message) == ("invalid", True)


def test_a_wrong_model_with_the_right_hash_is_invalid(files):
    wrong = onnx.load(files[2], load_external_data=False)
    next(node for node in wrong.graph.node if node.op_type == "Div").op_type = "Mul"
    files[2].write_bytes(wrong.SerializeToString())
    found = edited(files, lambda saved: saved.update(sha256_after=sha256(files[2])))
    assert (found.verdict, "do not lead to the second model" in found.message) == ("invalid", True)


def test_a_range_in_the_certificate_hides_nothing(tmp_path):
    before, after = (proto(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}") for op in ("Abs", "Relu"))
    saved = graphcert.optimize(before, ranges={"x": (0, 9)}).certificate.to_json() | {"sha256_after": sha256(after)}
    first = {key: value for key, value in saved.items() if key not in ("trail", "seal")} | {"format": 1}
    assert [graphcert.check_certificate(x, before, after).verdict for x in (sealed(saved), first)] == ["invalid"] * 2


def test_it_holds_whoever_made_it(files):
    assert edited(files, lambda saved: saved["made_by"].update(code="0" * 64, version="9")).replayed


def test_it_holds_after_a_tool_has_sorted_its_keys_and_respelled_its_numbers(files):
    text = json.dumps(json.loads(files[0].read_text()), sort_keys=True)
    files[0].write_text(text.replace('"effort": 1.0', '"effort": 1'))
    assert graphcert.check_certificate(*files).replayed


@pytest.mark.parametrize(("sizes", "code"), [("N=2:4", 0), ("N=4:10", 1)])
def test_it_must_cover_the_sizes_that_are_asked_for(files, capsys, sizes, code):
    assert command(capsys, "check", *files, "--dim", sizes)[0] == code


def test_the_domain_is_that_of_the_models_and_the_flags(files, capsys):
    assert command(capsys, "check", *files)[1].endswith("domain: N=1:9\n")
    assert command(capsys, "check", *files, "--range", "v=2:3")[1].endswith("domain: N=1:9, v within 2:3\n")


def test_samples_that_are_not_given_leave_a_doubt():
    sample = {name: np.ones((3, 64), np.float32) for name in "xv"}
    result = graphcert.optimize(model(), inputs=sample)
    found = graphcert.check_certificate(result.certificate, model(), result.model)
    assert (found.exit_code, found.message.endswith("it was made with --inputs, so pass the same")) == (3, True)
    assert graphcert.check_certificate(result.certificate, model(), result.model, inputs=sample).replayed


def test_no_pass_is_imported(tmp_path, capsys):
    """Not for a freed batch, a conversion or a rule of the user's either."""
    paths = [tmp_path / name for name in ("c.json", "a.onnx", "b.onnx")]
    text = """(float[1,6] x) => (float[1,2,3] y) <int64[3] s = {1, 2, 3}> {
        n = Neg(x) e = Abs(n) f = Softmax(e) y = Reshape(f, s) }"""
    onnx.save(proto(text), paths[1])
    (tmp_path / "mine.py").write_text(OWN_RULE)
    options = "--dynamic", "x[0]=batch", "--opset", 12, "--rules", tmp_path / "mine.py"
    assert "custom  mine" in command(capsys, "optimize", *paths[1:], "--json", paths[0], *options)[1]
    script = "import sys; sys.modules['graphcert.passes'] = None; from graphcert.cli.app import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "check", *paths], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, done.stdout[:17]) == (0, "", "valid: made again")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff\x00\x01", "not JSON"),
        (b"[" * 99_999, "not JSON"),
        (b"[]", "not of type"),
        (b'{"format": 1}', "required"),
        (b'{"format": 3}', "later graphcert"),
    ],
    ids=range(6),
)
def test_what_is_no_certificate(files, capsys, content, cause):
    files[0].write_bytes(content)
    code, _, error = command(capsys, "check", *files)
    assert (code, cause in error) == (2, True)


def test_a_stored_certificate_of_format_1_stays_valid():
    paths = (STORED / name for name in ("certificate-1.json", "before.onnx", "after.onnx"))
    assert graphcert.check_certificate(*paths).verdict == "valid"


def test_a_stored_certificate_of_format_2_stays_confirmed():
    paths = (STORED / name for name in ("certificate-2.json", "before-2.onnx", "after-2.onnx"))
    assert graphcert.check_certificate(*paths).replayed


def test_an_input_may_be_set_to_the_greatest_integer():
    before = proto("(uint64[2] k, uint64[2] x) => (uint64[2] y) { y = Add(x, k) }")
    result = graphcert.optimize(before, set={"k": np.array([2**64 - 1, 2**53 + 1], np.uint64)})
    assert graphcert.check_certificate(result.certificate, before, result.model).replayed


def test_a_size_of_a_trial_may_be_negative(files):
    """Inside a graph, a symbol may stand for an element of a shape, such as Reshape's -1."""
    assert edited(files, lambda saved: saved["whole_graph"]["sizes"].append({"k#0": -1})).verdict == "invalid"
