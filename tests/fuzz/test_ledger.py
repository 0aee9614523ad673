"""Which failures share a group, and the order in which groups are shown."""

import pytest
from given_cases import case

from graphcert.fuzz import store
from graphcert.fuzz.case import Failure, Harvest, Subject
from graphcert.fuzz.ledger import Ledger
from graphcert.results.findings import worst_first

CASE = case("(float[2] x) => (float[2] y) { y = Erf(x) }")
SILENT = Failure(CASE, "shape", "", "wrong | Squeeze", 3, script="pass")
LOUD = Failure(CASE, "failure", "", "broken | Squeeze", 2, script="pass")


def entered(failures, out=None, known=()):
    ledger = Ledger()
    ledger.enter(Harvest(failures=list(failures)), Subject(known=frozenset(known)), out)
    return ledger


@pytest.mark.parametrize("failures", [(SILENT, LOUD), (LOUD, SILENT)])
def test_a_result_that_does_not_run_joins_the_wrong_ones_of_its_rewrite(failures, tmp_path):
    (group,) = entered(failures, tmp_path).groups.values()
    assert (group.failure, group.count, store.saved(tmp_path)) == (SILENT, 2, [group.folder])


def test_a_silent_fault_is_news_to_one_who_knows_of_the_loud_one():
    assert list(entered([LOUD, SILENT], known=[LOUD.key]).groups) == [SILENT.signature]
    assert entered([LOUD, SILENT], known=[SILENT.key]).groups == {}


def test_the_worst_come_first():
    kinds = ["value", "shape", "failure", "abort", "crash", "hang", "interface", "overflow", "accuracy"]
    ledger = entered(Failure(CASE, kind, "", f"{kind} x", 1) for kind in sorted(kinds))
    assert [group.failure.kind for group in worst_first([ledger])] == kinds
