"""Known wrong and right rewrites. Each counterexample must show its difference outside our interpreter."""

import json
from pathlib import Path

import numpy as np
import pytest
from graphs import run_onnxruntime
from onnx.reference import ReferenceEvaluator

import graphcert
from graphcert.graph.formats import parse_text
from graphcert.graph.read import read_model
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals

CORPUS = Path(__file__).parents[2] / "corpus"
PAIRS = {path.parent.name: json.loads(path.read_text()) for path in sorted(CORPUS.glob("pairs/*/case.json"))}
ONLY_TESTED = {
    "eq_add_reassociated",
    "eq_argmax_after_reassociation",
    "eq_long_sum_f16",
    "eq_matmul_chain",
    "eq_pad_into_maxpool_after_relu",
    "eq_resize_to_gather_dynamic",
    "eq_softmax_naive_fused",
}


def shows_difference(before, after, feeds):
    for run in (run_onnxruntime, lambda model, feeds: ReferenceEvaluator(model).run(None, feeds)):
        try:
            want = run(before, feeds)
        except Exception:
            continue
        try:
            got = run(after, feeds)
        except Exception:
            return True
        if not all(np.array_equal(x, y, equal_nan=True) for x, y in zip(got, want)):
            return True
    return False


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", PAIRS)
def test_pair(name):
    before, after = (parse_text((CORPUS / "pairs" / name / f"{s}.onnxtxt").read_text()) for s in ("before", "after"))
    flags = PAIRS[name]["flags"]
    dims = {flag.split("=")[0]: tuple(map(int, flag.split("=")[1].split(":"))) for flag in flags if "=" in flag}
    found = graphcert.verify_rewrite(before, after, dims=dims, nonfinite="--nonfinite" in flags)
    assert found.verdict == PAIRS[name]["expect"]
    assert (found.evidence == "proved") == (found.verdict == "equivalent" and name not in ONLY_TESTED)
    if found.verdict == "different":
        assert shows_difference(before, after, dict(found.counterexample))
        assert found.node in {output for node in after.graph.node for output in node.output}


@pytest.mark.parametrize("name", [name for name, case in PAIRS.items() if case["expect"] == "different"])
def test_the_prover_alone_proves_no_wrong_pair(name):
    before, after = (read_model(CORPUS / "pairs" / name / f"{side}.onnxtxt").graph for side in ("before", "after"))
    found = Prover(Analyzer(), Proposals()).prove(before, after)
    assert not found.is_whole or found.from_one
