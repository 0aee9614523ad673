"""Whether the tests notice small breaks of the code that a proof trusts, which docs/proofs.md lists.

    trusted_mutants.py [--seed 0] [--seconds 3] [--survivors FILE] [--only FILE] [TESTS ...]

A mutant is one broken site of `trusted_sites.py`. Five are drawn from each module of the checker and of `passes/`, and
one from each of `ops/` and `graph/`. One run of the tests finds those in which each mutant would change a value. Each
mutant then gets a fork of the warm process, and the quickest of those tests, until one fails or `--seconds` are used.

It prints each mutant that survives, and a table. `--survivors` saves them, and `--only` tries just those again.
"""

import argparse
import ast
import itertools
import os
import pickle
import random
import resource
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # A fork has no threads.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import hypothesis
import pytest
from _pytest.runner import runtestprotocol
from trusted_base import ROOT, table
from trusted_sites import Site, State, install, sites

TESTS = """verify/proof verify/ranges verify/reliance verify/files verify/edits verify/rewrites
    verify/test_hashing.py verify/test_signed_zeros.py verify/test_validity.py verify/fp16/test_fp16.py
    verify/models/test_pairs.py verify/models/test_unproved_pairs.py passes/rules passes/test_manager.py
    passes/test_sweep.py passes/edits/test_opsets.py graph ops""".split()
GROUPS = {group: members for title in ("The core", "The callers") for group, (members, _) in table(title).items()}
NEVER_BROKEN = "graph/files"
"""It decides which files may be written over, so a mutant of it could do harm."""
KILLED, UNNOTICED, UNTRIED = "killed", "changed a value, unnoticed", "changed no value"
_MAX_BYTES = 6 << 30


def drawn(seed: int) -> list[Site]:
    """Dropped conditions are drawn three times as often as other breaks, since they make the checker accept more."""
    chosen = []
    for module in sorted(set().union(*GROUPS.values()) - {NEVER_BROKEN}):
        rng = random.Random(f"{seed} {module}")
        every = sorted(sites(module, ast.parse((ROOT / f"{module}.py").read_text())))
        every.sort(key=lambda site: rng.expovariate(3 if site.change in ("true", "false") else 1))
        chosen += sorted(every[: 1 if module.startswith(("ops/", "graph/")) else 5])
    return chosen


def in_a_fork(work: Callable[[], Any], seconds: float) -> Any:
    """None if it dies, or takes more than so many seconds of CPU time."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
            with open(writing, "wb") as pipe:
                pickle.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def passes(items: Sequence[pytest.Item], i: int) -> bool:
    following = items[i + 1] if i + 1 < len(items) else None
    return not any(report.failed for report in runtestprotocol(items[i], log=False, nextitem=following))


class Campaign:
    """A plugin of pytest, which takes over once the tests are collected."""

    def __init__(self, mutants: Sequence[Site], seconds: float) -> None:
        self._mutants, self._seconds = mutants, seconds
        self._passes_alone: dict[pytest.Item, bool] = {}
        self.fates: dict[Site, str] = {}

    def pytest_sessionstart(self) -> None:
        """A failure need not be shrunk."""
        phases = hypothesis.Phase.explicit, hypothesis.Phase.generate
        hypothesis.settings.register_profile("unshrunk", hypothesis.settings(), phases=phases)
        hypothesis.settings.load_profile("unshrunk")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        from graphs import optimized

        # Every fork would pay for the first proof and the first run.
        optimized("(float[N,4] x) => (float[N,4] y) { t = Transpose(x) u = Transpose(t) y = Exp(u) }")
        import z3  # noqa: F401

        profile = in_a_fork(lambda: self._profile(session.items), 3600)
        print(f"{len(profile)} tests, {sum(cost for cost, _ in profile):.0f} s", flush=True)
        for site in self._mutants:
            tests = sorted((cost, i) for i, (cost, sensitive) in enumerate(profile) if site in sensitive)
            self.fates[site] = self._fate(site, tests, session.items) if tests else UNTRIED
        return True

    def _profile(self, items: Sequence[pytest.Item]) -> list[tuple[float, set[Site]]]:
        """For each test, its time and the sites at which a break would change a value."""
        profile = []
        for i in range(len(items)):
            State.sensitive, start = set(), time.process_time()
            if not passes(items, i):
                print(f"{items[i].nodeid} fails as the code stands, and is left out", flush=True)
                State.sensitive = set()
            profile.append((time.process_time() - start, State.sensitive))
        return profile

    def _fate(self, site: Site, tests: Sequence[tuple[float, int]], items: Sequence[pytest.Item]) -> str:
        chosen, most = [items[i] for _, i in tests], 20 + self._seconds + 3 * tests[-1][0]

        def failures() -> list[int]:
            State.broken = site
            in_time = itertools.takewhile(lambda i: time.process_time() < self._seconds, range(len(chosen)))
            return list(itertools.islice((i for i in in_time if not passes(chosen, i)), 1))

        failed = in_a_fork(failures, most)
        for killer in (chosen[i] for i in failed or ()):  # One that needs the tests before it would kill every mutant.
            if killer not in self._passes_alone:
                self._passes_alone[killer] = in_a_fork(partial(passes, [killer], 0), most)
            if not self._passes_alone[killer]:
                others = [(cost, i) for cost, i in tests if items[i] is not killer]
                return self._fate(site, others, items) if others else UNTRIED
        return UNNOTICED if failed == [] else KILLED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tests", nargs="*", default=[str(ROOT / "tests" / name) for name in TESTS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--survivors", type=Path)
    parser.add_argument("--only", type=Path)
    args = parser.parse_args()
    mutants = [site for site in drawn(args.seed) if not args.only or str(site) in args.only.read_text()]
    install(mutants)
    campaign = Campaign(mutants, args.seconds)
    pytest.main(["-qq", "-s", "--tb=no", "-p", "no:cacheprovider", *args.tests], [campaign])
    if len(campaign.fates) < len(mutants):
        return 2
    survivors = "".join(f"{site}  # {fate}\n" for site, fate in campaign.fates.items() if fate != KILLED)
    if args.survivors:
        args.survivors.write_text(survivors)
    print(f"{survivors}\n| Group | Mutants | Killed | Changed a value, unnoticed | Changed no value |\n{'|---' * 5}|")
    for group, members in (GROUPS | {"All": set().union(*GROUPS.values())}).items():
        fates = Counter(fate for site, fate in campaign.fates.items() if site.module in members)
        print(f"| {group} | {fates.total()} | {fates[KILLED]} | {fates[UNNOTICED]} | {fates[UNTRIED]} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
