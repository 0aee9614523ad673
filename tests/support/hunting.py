"""A campaign of one job in this process, bounded by a number of graphs so that it repeats."""

import itertools
import math
from contextlib import closing
from pathlib import Path

from graphcert.fuzz.case import OWN, Batch, Harvest, Subject
from graphcert.fuzz.worker import Hunter

SUPPORT = Path(__file__).parent


def hunt(target=OWN, *, graphs=0, cases=(), until_failure=False, **settings):
    subject, total = Subject(target, folder=str(SUPPORT), **{"patience": 60, **settings}), Harvest()
    with closing(Hunter(subject)) as hunter:
        for seed in itertools.count():
            wanted = min(150, graphs - total.coverage.counts["graphs"])
            harvest = hunter.run(Batch("", subject, seed, wanted, math.inf, () if seed else cases))
            total.coverage.add(harvest.coverage)
            total.failures += harvest.failures
            if (until_failure and total.failures) or total.coverage.counts["graphs"] >= graphs:
                break
    return total
