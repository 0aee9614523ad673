"""Nodes, time, peak memory and the result's onnxruntime latency, beside other optimizers.

    optimize.py MODEL.onnx ...      inputs are read from MODEL.*.npz beside each model
    optimize.py --fused MODEL.onnx  `--target onnxruntime`, beside the fusers of onnxruntime and onnxscript

There is a latency for each file of inputs, so give a short and a long one. Each optimizer runs as a whole process.
Needs the `peers` extra.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import fusers
import numpy as np
import onnx
import onnxruntime
from process import GRAPHCERT, PEER, measure

from graphcert.fuzz.targets import peers

EXAMPLE = Path(__file__).parents[1] / "examples" / "transformer.onnxtxt"


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [*graph.node, *(inner for node in graph.node for a in node.attribute for inner in all_nodes(a.g))]


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def latency(source: Path, result: Path, feeds: list[dict]) -> str:
    original = session(source)
    try:
        candidate = session(result)
        for feed in feeds:
            for got, want in zip(candidate.run(None, feed), original.run(None, feed), strict=True):
                peak = float(np.abs(want).max(initial=0))
                np.testing.assert_allclose(got, want, rtol=0, atol=0.05 * peak, strict=True)
    except Exception:
        return "wrong"
    return " ".join(f"{time_ratio(candidate, original, feed):.2f}x" for feed in feeds)


def time_ratio(candidate: onnxruntime.InferenceSession, original: onnxruntime.InferenceSession, feed: dict) -> float:
    """The median of one's time over the other's, at onnxruntime's default level, run in turns on one thread."""
    ratios, deadline = [], time.perf_counter() + 1
    while len(ratios) < 15 or time.perf_counter() < deadline:
        times = {}
        for model in (original, candidate)[:: 1 if len(ratios) % 2 else -1]:
            start = time.thread_time()
            model.run(None, feed)
            times[model] = time.thread_time() - start
        ratios.append(times[candidate] / times[original])
    return statistics.median(ratios)


def compare(source: Path, names: list[str], rounds: int, folder: Path, *, fused: bool) -> None:
    paths = sorted(source.parent.glob(f"{source.stem}.*.npz"))
    feeds, sample = [dict(np.load(path)) for path in paths], ["--inputs", paths[0]] if paths else []
    targets = {name: folder / f"{name}.onnx" for name in ("graphcert", *names)}
    peer, flags = ([sys.executable, fusers.__file__], ["--target", "onnxruntime"]) if fused else (PEER, [])
    commands = {"graphcert": [*GRAPHCERT, "optimize", source, targets["graphcert"], *sample, *flags]}
    commands |= {name: [*peer, name, source, targets[name]] for name in names}
    print(f"{source.stem}: {len(all_nodes(onnx.load(source).graph))} nodes, {source.stat().st_size / 1e6:.0f} MB")
    costs = {name: [] for name in commands}
    for turn in range(rounds):  # The first to run pays for cold memory, so the order changes.
        for name in list(commands)[:: -1 if turn % 2 else 1]:
            costs[name].append(measure(*commands[name]))
    seconds = {name: statistics.median(cost.seconds for cost in runs) for name, runs in costs.items()}
    busy = {name: statistics.median(cost.processor_seconds for cost in runs) for name, runs in costs.items()}
    for name, target in targets.items():
        if any(cost.exit_code for cost in costs[name]):
            print(f"  {name:16} failed")
            continue
        ops = [node.op_type for node in all_nodes(onnx.load(target).graph)]
        blocks = f" ({sum(op.endswith('Attention') for op in ops)} attention)" if fused else ""
        print(
            f"  {name:16} {len(ops):5} nodes{blocks} {seconds[name]:6.1f} s "
            f"({seconds[name] / seconds['graphcert']:.2f}x ours), processor {busy[name]:.1f} s "
            f"({busy[name] / busy['graphcert']:.2f}x) {max(c.megabytes for c in costs[name]):6.0f} MB "
            f"latency {latency(source, target, feeds) if feeds else 'not measured'}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--peers", nargs="*", default=peers.NAMES, choices=peers.NAMES)
    parser.add_argument("--fused", action="store_true")
    parser.add_argument("--rounds", type=int, default=1, help="times are medians over this many")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(*GRAPHCERT, "optimize", EXAMPLE, Path(folder) / "warm.onnx")  # Fills the JIT cache.
        for source in args.models:
            compare(source, fusers.NAMES if args.fused else args.peers, args.rounds, Path(folder), fused=args.fused)


if __name__ == "__main__":
    main()
