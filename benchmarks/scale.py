"""What the commands cost on large and wide graphs.

    scale.py [GRAPH ...]              over a process in which onnxruntime loads and runs the model once
    scale.py [GRAPH ...] --tenfold    at ten times the size, over the usual size

Times are the processor times of whole processes, and medians of the rounds. Attention's work grows with the square of
its length, so `--tenfold` leaves `sequence` out unless it is named.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile

import numpy as np
import onnx
from process import GRAPHCERT, measure
from scale_graphs import GRAPHS, Draft

ONNXRUNTIME = """import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession("model.onnx", options).run(None, dict(numpy.load("inputs.npz")))"""

OPTIMIZE = "optimize model.onnx small.onnx --json certificate.json"
COMMANDS = {
    "optimize": OPTIMIZE,
    "check": "check certificate.json model.onnx small.onnx",
    "verify": "verify model.onnx small.onnx",
    "fp16": "fp16 model.onnx --range x*=-3:3",
    "run": "run model.onnx --inputs inputs.npz --output outputs.npz",
}


def lay_out(name: str, size: int) -> None:
    """The files that the commands read, in the working directory."""
    draft = Draft()
    onnx.save(GRAPHS[name][0](draft, size), "model.onnx")
    np.savez("inputs.npz", **draft.feed)
    measure(*GRAPHCERT, *OPTIMIZE.split())


def cost(command: list[str], rounds: int) -> tuple[float, float, int]:
    """Seconds, megabytes and the exit code."""
    runs = [measure(*command) for _ in range(rounds)]
    return statistics.median(run.processor_seconds for run in runs), runs[0].megabytes, runs[0].exit_code


def report(name: str, jobs: list[str], rounds: int, *, tenfold: bool) -> None:
    commands, size = {job: [*GRAPHCERT, *COMMANDS[job].split()] for job in jobs}, GRAPHS[name][1]
    lay_out(name, size)
    if tenfold:
        baselines, size = {job: cost(command, rounds) for job, command in commands.items()}, 10 * size
        lay_out(name, size)
    else:
        baselines = dict.fromkeys(jobs, cost([sys.executable, "-c", ONNXRUNTIME], rounds))
    for job, command in commands.items():
        (seconds, megabytes, code), (base_seconds, base_megabytes, _) = cost(command, rounds), baselines[job]
        print(
            f"{job:8} {name:8} {size:10,} {seconds:6.1f} s ({seconds / base_seconds:4.1f}x) "
            f"{megabytes:6.0f} MB ({megabytes / base_megabytes:4.1f}x)  exit {code}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--commands", nargs="+", default=["optimize", "verify", "run"], choices=COMMANDS)
    parser.add_argument("--tenfold", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.graphs) - GRAPHS.keys():
        parser.error(f"there is no graph {min(unknown)!r}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in args.graphs or [name for name in GRAPHS if not args.tenfold or name != "sequence"]:
            report(name, args.commands, args.rounds, tenfold=args.tenfold)


if __name__ == "__main__":
    main()
