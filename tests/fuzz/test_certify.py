"""What `certify` says that it covered, and what keeps a pass from being certified."""

import json
from pathlib import Path

import onnx
import pytest
from command import command
from graphs import proto
from hunting import SUPPORT

from graphcert.fuzz.coverage import Tally
from graphcert.results.certification import Standing


@pytest.fixture
def certify(capsys, tmp_path, monkeypatch):
    """Gives the exit code, the report's rules and the words."""
    monkeypatch.chdir(SUPPORT)

    def run(name, *args):
        files = "--out", tmp_path / "found", "--json", tmp_path / "report.json"
        code, out, _ = command(capsys, "certify", f"faulty_passes:{name}", "--jobs", 1, *files, *args)
        return code, json.loads((tmp_path / "report.json").read_text())["rules"], out

    return run


def test_a_right_pass_has_its_forms_proved_and_its_holes_listed(certify):
    code, rules, said = certify("drops_float32_identities", "--graphs", 120)
    (rule,) = rules.values()
    identity, forms = rule["coverage"]["Identity"], rule["forms"]
    assert (code, rule["never_offered"], identity["rank"]) == (0, [], {"rewritten": list("0123456")})
    assert identity["type"]["rewritten"] == ["float32"] and "float16" in identity["type"]["declined"]
    assert f"{forms['count']} forms up to rank 6, all proved for every size" in said
    assert 10 < forms["proved"] == forms["count"] <= rule["fired"]


def test_a_value_that_was_never_offered_keeps_a_pass_from_being_certified(certify):
    code, rules, said = certify("drops_identities", "--graphs", 12)
    (rule,) = rules.values()
    assert (code, rule["evidence"]) == (3, "unchecked") and rule["trials"] >= 3
    assert "Identity type uint8" in rule["never_offered"] and "never offered" in said


def test_what_the_target_does_not_support_is_no_hole(certify):
    code, rules, _ = certify("drops_identities", "--graphs", 30, "--dtypes", "float16", "--opsets", 17)
    types = rules["faulty_passes:drops_identities"]["coverage"]["Identity"]["type"]
    assert code == 0 and "float16" in types["rewritten"]
    assert {name for names in types.values() for name in names} <= {"float16", "int64", "bool"}


def test_a_rule_without_an_example_is_found_wrong_at_rank_six(certify):
    code, rules, _ = certify("wrong_at_rank_six", "--graphs", 200)
    (failure,) = rules["wrong_at_rank_six"]["failures"]
    before = onnx.parser.parse_model(Path(failure["dir"], "before.onnxtxt").read_text())
    assert code == 1 and len(before.graph.output[0].type.tensor_type.shape.dim) == 6


def test_renaming_is_no_evidence(certify):
    code, _, said = certify("names_nodes", "--graphs", 10)
    assert code == 3 and "it only renamed nodes or dropped dead ones" in said


def test_each_name_of_a_rule_set_has_a_row(certify, monkeypatch):
    code, rules, _ = certify("rule_set", "--graphs", 100)
    assert (code, {name: rule["doubt"] for name, rule in rules.items()}) == (
        3,
        {"identities": None, "erf": "never fired"},
    )
    monkeypatch.setenv("FORGETS_ERF", "1")
    code, rules, _ = certify("rule_set", "--graphs", 120)
    assert (code, rules["erf"]["evidence"], rules["identities"]["failures"]) == (1, "failed", [])


def test_a_corpus_reaches_what_nothing_else_does(certify, tmp_path):
    model = proto("(float[N] x) => (float[N] y) { t = Tanh(x) y = Erf(t) }")
    model.graph.node[1].name = "open sesame"
    onnx.save(model, tmp_path / "secret.onnx")
    assert certify("forgets_erf_of_a_secret", "--graphs", 3)[0] == 3
    assert certify("forgets_erf_of_a_secret", "--graphs", 3, "--corpus", tmp_path / "secret.onnx")[0] == 1


@pytest.mark.parametrize(("undecided", "evidence"), [(25, "tested"), (26, "unchecked")])
def test_too_many_undecided_results_are_a_doubt(undecided, evidence):
    assert Standing("", "", Tally(100, 200, graphs=100, undecided=undecided), []).evidence == evidence
