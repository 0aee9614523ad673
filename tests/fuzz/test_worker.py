"""What the jobs of a campaign hand to each other."""

from contextlib import closing

from graphcert.fuzz.case import Batch, Subject
from graphcert.fuzz.worker import Hunter

SUBJECT = Subject(only=("merge_transposes",), thorough=10**6)


def test_a_new_job_offers_what_a_dead_one_owed():
    with closing(Hunter(SUBJECT)) as first:
        coverage = first.run(Batch("", SUBJECT, 0, 2, 60)).coverage
    coverage.seeds = dict.fromkeys(coverage.seeds, True)
    (tally,) = coverage.rules.values()
    assert tally.is_owed
    with closing(Hunter(SUBJECT)) as second:
        harvest = second.run(Batch("", SUBJECT, 1, 30, 60, covered=coverage.offered(), closing=True))
    coverage.add(harvest.coverage)
    assert not tally.is_owed
