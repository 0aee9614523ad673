"""A report of `verify` keeps the chain of its proof, and `check` follows it."""

import pytest
from command import command
from graphs import proto

import graphcert
from graphcert.results.seal import sealed
from graphcert.verify.proof.hints import Hints


def layers(body):
    nodes = " ".join(body.format(f"v{i}", f"v{i + 1}", i=i) for i in range(14))
    return proto(f"(float[N,3] v0) => (float[N,3] v14) {{ {nodes} }}")


BEFORE = layers("a{i} = Neg({0}) b{i} = Neg(a{i}) c{i} = Abs(b{i}) {1} = Sin(c{i})")
AFTER = layers("c{i} = Abs({0}) {1} = Sin(c{i})")


@pytest.fixture(scope="module")
def report():
    return graphcert.verify_rewrite(BEFORE, AFTER).to_json()


def test_the_proof_is_made_again_without_guessing(report, monkeypatch):
    monkeypatch.delattr(Hints, "like")
    found = graphcert.check_certificate(report, BEFORE, AFTER)
    assert (found.replayed, found.message.split(":")[0]) == (True, "along a chain of 14 pairs, equivalent (proved)")


def test_a_false_link_is_not_confirmed(report):
    chain = [["window", "c3", "c0"], *report["chain"][1:]]
    assert graphcert.check_certificate(sealed(report | {"chain": chain}), BEFORE, AFTER).exit_code == 3


def test_a_test_is_not_passed_as_a_proof():
    before, after = (
        proto(f"(float[N] x) => (float[N] y) {{ {body} }}")
        for body in ("y = Softsign(x)", "t = Atan(x) u = Tan(t) y = Softsign(u)")
    )
    report = graphcert.verify_rewrite(before, after, ranges={"x": (-1, 1)}).to_json()
    assert graphcert.check_certificate(report, before, after, ranges={"x": (-1, 1)}).replayed
    forged = sealed(report | {"evidence": "proved"})
    assert graphcert.check_certificate(forged, before, after, ranges={"x": (-1, 1)}).exit_code == 3


def test_the_range_is_the_users_and_not_the_reports():
    before, after = (proto(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}") for op in ("Abs", "Relu"))
    report = graphcert.verify_rewrite(before, after, ranges={"x": (0, 9)})
    found = graphcert.check_certificate(report, before, after)
    assert (found.exit_code, found.message.endswith("it was made with --range, so pass the same")) == (1, True)


def test_a_report_of_a_difference_is_refused(tmp_path, capsys):
    paths = [tmp_path / name for name in ("r.json", "a.onnx", "b.onnx")]
    for path, op in zip(paths[1:], ("Abs", "Relu")):
        path.write_bytes(proto(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}").SerializeToString())
    assert command(capsys, "verify", *paths[1:], "--json", paths[0], "--counterexample", tmp_path / "c.npz")[0] == 1
    code, _, error = command(capsys, "check", *paths)
    assert (code, "a report that cannot be checked" in error) == (2, True)
