"""Times the models in graphcert and then in each peer, one process at a time, and sets the results side by side."""

import pickle
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import gpu_peers
from gpu_jobs import Unfinished, finished, result_of
from gpu_peers import PEERS
from gpu_roofline import Rates
from gpu_session import DEVICES, CardRunner
from gpu_timing import TOLERANCES, Timing, distance, tell, timing
from gpu_workloads import Workload, build_all

OURS = "graphcert"

_SHARES = {OURS: 0.6, "torch": 0.3, "onnxruntime": 0.4, "torch.compile": 1.0}
"""Of the time that is left when each starts. What it does not use goes to the others."""


@dataclass(frozen=True)
class Race:
    """The peers run under the interpreter `python`."""

    kind: str
    workloads: Sequence[Workload]
    folder: Path
    rounds: int
    python: str
    deadline: float

    def run(self) -> None:
        build_all(self.workloads, self.folder)
        (self.folder / gpu_peers.WORKLOADS).write_bytes(pickle.dumps(self.workloads))
        models = groupby(self.workloads, lambda work: work.path(self.folder))
        jobs = {path.parent.name: partial(self._ours, path, list(works)) for path, works in models}
        for model, result in finished(jobs, self._end(OURS)):
            if isinstance(result, Unfinished):
                tell(OURS, model, f"FAILED: {result.reason}")
        for peer in PEERS:
            if isinstance(result := result_of(partial(self._peer, peer), self._end(peer)), Unfinished):
                tell(peer, "the rest", result.reason)

    def report(self, rates: Rates | None) -> bool:
        """Whether graphcert ran every workload, to a finite result that agrees with some peer's, if any has one."""
        print(
            "our time over each peer's (- if it has none), and the roofline's time over ours, for which 80% is the aim"
        )
        print(f"  {'':40} {'ms':>9}", *(f"{peer:>14}" for peer in PEERS), f"{'roofline':>9}  result")
        is_right = True
        for work in self.workloads:
            ours, *peers = (Timing.load(self.folder, runtime, work) for runtime in (OURS, *PEERS))
            if ours is None:
                is_right = False
                print(f"  {work!s:40} NOT RUN")
                continue
            # A result is no distance from itself unless it is all zeros, or not finite.
            gaps = [distance(ours.sample, x.sample) for x in peers if x and not distance(x.sample, x.sample)]
            gap = min(gaps, default=distance(ours.sample, ours.sample))
            if gap > TOLERANCES[work.dtype]:
                is_right, verdict = False, f"WRONG: off by {gap:.2g} of its range"
            else:
                verdict = f"within {gap:.1g} of a peer's" if gaps else "finite, but compared with no peer's"
            ratios = (f"{ours.seconds / x.seconds:14.2f}" if x else f"{'-':>14}" for x in peers)
            share = f"{rates.ideal_seconds(work) / ours.seconds:.0%}" if rates else "-"
            print(f"  {work!s:40} {ours.seconds * 1e3:9.2f}", *ratios, f"{share:>9}  {verdict}")
        print("the roofline is an estimate: the products at the rate of BLAS, or their bytes at that of a copy")
        return is_right

    def _end(self, runtime: str) -> float:
        now = time.monotonic()
        return now + _SHARES[runtime] * (self.deadline - now)

    def _ours(self, path: Path, workloads: Sequence[Workload]) -> None:
        runner = CardRunner(DEVICES[self.kind](), path)
        for work in workloads:
            result = timing(work, runner, self.rounds)
            result.save(self.folder, OURS, work)
            tell(OURS, work, f"{result.seconds * 1e3:9.2f} ms")

    def _peer(self, peer: str) -> Unfinished | None:
        words = [self.python, gpu_peers.__file__, peer, self.folder, self.kind, str(self.rounds)]
        done = subprocess.run(words, stderr=subprocess.PIPE, text=True, errors="replace")
        last = done.stderr.strip().rpartition("\n")[2][:200]
        return Unfinished(f"failed, with the status {done.returncode}: {last}") if done.returncode else None
