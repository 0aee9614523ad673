"""A campaign of one job in this process, bounded by a number of graphs so that it repeats."""

import math
from contextlib import closing
from pathlib import Path

from graphcert.fuzz.case import OWN, Batch, Harvest, Subject
from graphcert.fuzz.worker import Hunter

SUPPORT = Path(__file__).parent


def hunt(target=OWN, *, graphs=0, cases=(), until_failure=False, first_batch=0, **settings):
    """The batches are the same whichever is the first."""
    subject, total = Subject(target, folder=str(SUPPORT), **{"patience": 60, **settings}), Harvest()
    with closing(Hunter(subject)) as hunter:
        for seed in sorted(range(max(1, graphs // 150)), key=lambda seed: seed != first_batch):
            harvest = hunter.run(Batch("", subject, seed, min(graphs, 150), math.inf, () if seed else cases))
            total.coverage.add(harvest.coverage)
            total.failures += harvest.failures
            if until_failure and total.failures:
                break
    return total
