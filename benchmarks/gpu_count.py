"""What can be known of the plans without a card: their launches, bytes and memory, and the host's time for them."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_idle import Counts, Idle
from gpu_session import HostRunner
from gpu_timing import runs
from gpu_workloads import Workload, build_all, small

import graphcert

_TOKENS = 64
_LENGTHS = 16


def count(workloads: Sequence[Workload], folder: Path) -> bool:
    """Whether all were planned. Planning is the whole of the first run; launches and bytes are those of the second.

    Times are the processor's, so that other work on the machine does not add to them.
    """
    build_all(workloads, folder, filled=False)
    print(f"{'on a device that does nothing':42} launches  GB moved  arena, MB  kernels  planning, s")
    is_planned = True
    for work in workloads:
        try:
            for line in _lines(work, folder):
                print(line, flush=True)
        except graphcert.GraphcertError as error:
            is_planned = False
            print(f"  {work!s:40} REFUSED: {error}", flush=True)
    return is_planned


def _lines(work: Workload, folder: Path) -> Iterator[str]:
    device = Idle()
    session = graphcert.Session(work.path(folder), device, on_device=True)
    engine, results = session._interpreter, runs(work, _Timed(session, times := []), 2 + _TOKENS)
    next(results)
    traffic, launches = engine.cost.traffic, device.counts.launches
    next(results)
    traffic, launches = engine.cost.traffic - traffic, device.counts.launches - launches
    figures = f"{launches:8} {traffic / 1e9:9.2f} {engine.arena_size / 1e6:10.1f} {device.counts.kernels:8}"
    yield f"  {work!s:40} {figures} {times[0]:12.2f}"
    if engine.on_host:
        yield f"    on the host: {', '.join(sorted(engine.on_host))}"
    if work.past:
        plans, device.counts = engine.plans, Counts()
        for _ in results:
            pass
        later, counts = times[2:], device.counts
        yield f"    host time for a token: {statistics.median(later) * 1e3:.2f} ms, at worst {max(later) * 1e3:.2f} ms"
        yield f"    in {_TOKENS} tokens after the second: {engine.plans - plans} plans, {counts.kernels} new kernels"
        moved = (f"{getattr(counts, way) // _TOKENS:,} {way}" for way in ("copied", "uploaded", "downloaded"))
        yield f"    bytes for each: {', '.join(moved)}"


def new_lengths(folder: Path) -> None:
    """In the simulator, with a Llama so small that its kernels hide little of the host's time."""
    work = next(work for work in small() if work.family == "llama")
    work = replace(work, model=replace(work.model, hidden=64, inner=96))
    build_all([work], folder)
    runner = _Timed(graphcert.Session(work.path(folder), "sim"), times := [])
    for past in range(work.past, work.past + 2 + _LENGTHS):
        feeds = replace(work, past=past).feeds()
        runner.run(feeds), runner.run(feeds)
    ratios = [new / seen for new, seen in zip(times[4::2], times[5::2])]
    middle, worst = statistics.median(ratios), max(ratios)
    print(f"in the simulator, a new length takes {middle:.2f} times as long as a seen one, at worst {worst:.2f}")


class _Timed(HostRunner):
    """It adds the seconds of each run to `times`."""

    def __init__(self, session: graphcert.Session, times: list[float]) -> None:
        super().__init__(session)
        self._times = times

    def run(self, feeds: dict) -> Sequence:
        start = time.process_time()
        outputs = super().run(feeds)
        self._times.append(time.process_time() - start)
        return outputs
