"""Checks the GPU back end on your card, and times it beside PyTorch and onnxruntime, in under eight minutes.

    gpu.py                  checks each kind of kernel and each model, then measures bandwidth and full-size models
    gpu.py --count          the launches, bytes and host time of the full-size models, which needs no card
    gpu.py --device sim     a rehearsal at small sizes in the simulator and on the CPU, whose times mean nothing

It exits with 1 if a result of graphcert's is wrong, or was not reached. A peer that is absent, fails or runs out of
time is only reported. The models have synthetic weights, which take 3 GB in the folder for temporary files.
"""

import argparse
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import gpu_count
import gpu_rates
from gpu_checks import CASES, ONE_KERNEL, check
from gpu_jobs import Unfinished, result_of
from gpu_models import Llama
from gpu_race import Race
from gpu_session import DEVICES
from gpu_workloads import FAMILIES, Workload, full, layers_that_fit, small

_SIMULATED_MEMORY = 4 << 30


def _describe(kind: str) -> tuple[str, int]:
    """The device's name, and its free bytes."""
    device = DEVICES[kind]()
    if kind == "sim":
        return device.name, _SIMULATED_MEMORY
    import cupy

    return device.identity, cupy.cuda.runtime.memGetInfo()[0]


def _of(families: Sequence[str], workloads: Sequence[Workload]) -> list[Workload]:
    return [work for work in workloads if work.family in families]


def _count(options: argparse.Namespace, folder: Path) -> int:
    is_planned = gpu_count.count(_of(options.models, full()), folder / "full")
    if "llama" in options.models:
        gpu_count.new_lengths(folder / "small")
    return int(not is_planned)


def _check_and_time(options: argparse.Namespace, folder: Path) -> int:
    start, kind, allowed = time.monotonic(), options.device, 60 * options.minutes
    described = result_of(partial(_describe, kind), start + allowed)
    if isinstance(described, Unfinished):
        print(f"error: {described.reason}", file=sys.stderr)
        return 2
    name, memory = described
    print(name, flush=True)
    is_right = check(kind, options.kernels, _of(options.models, small()), folder / "small", memory, start + allowed / 2)

    layers = layers_that_fit(memory)
    workloads, rounds = (full(layers), 5) if kind == "gpu" else (small(), 1)
    bound = [name for name in options.kernels if name in ONE_KERNEL]
    rates = result_of(partial(gpu_rates.measure, kind, bound, rounds), start + 0.6 * allowed)
    if isinstance(rates, Unfinished):
        print(f"  NOT MEASURED: bandwidth: {rates.reason}")
        is_right, rates = False, None

    if kind == "gpu" and layers < Llama.layers:
        print(f"with {memory / 1e9:.0f} GB free, the Llamas have {layers} layers of the {Llama.layers} in Llama 8B")
    print("one run, with inputs and results on the device", flush=True)
    race = Race(kind, _of(options.models, workloads), folder / "timed", rounds, options.python, start + allowed)
    race.run()
    is_right &= race.report(rates)
    print(f"{'all is right' if is_right else 'FAILED'}, after {time.monotonic() - start:.0f} s")
    return int(not is_right)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=DEVICES, default="gpu")
    parser.add_argument("--count", action="store_true")
    parser.add_argument("--kernels", nargs="*", choices=CASES, default=list(CASES), metavar="NAME", help="only these")
    parser.add_argument("--models", nargs="+", choices=FAMILIES, default=FAMILIES, help="only these")
    parser.add_argument("--minutes", type=float, default=7.5, help="the limit for all together (default: 7.5)")
    parser.add_argument("--python", default=sys.executable, help="another interpreter, which has onnx and the peers")
    options = parser.parse_args()
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be a number over 0")
    if not shutil.which(options.python):
        parser.error(f"there is no program {options.python}")
    with tempfile.TemporaryDirectory(prefix="graphcert-") as folder:
        return (_count if options.count else _check_and_time)(options, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
