"""Greedy generation with a decoder that has a cache, beside onnxruntime. Both run one loop, each in its own process.

    generate.py MODEL.onnx INPUTS.npz [--tokens 40] [--threads 1]

The inputs are those of one step. The loop starts from their `input_ids`, with empty caches of their other sizes, so
every token is at a new length. onnxruntime multiplies packed weights at full precision, as graphcert does: a
MatMulNBits has its `accuracy_level` set to 0 for both.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from process import measure

RUNTIMES = ("graphcert", "onnxruntime")


def session_of(runtime: str, model: Path, threads: int):
    if runtime == "graphcert":
        import graphcert

        return graphcert.Session(model, threads=threads)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options)


def generate(session, sample, count: int) -> dict[str, list]:
    inputs = [port.name for port in session.get_inputs()]
    names = [port.name for port in session.get_outputs()]
    cache = {name: sample[name][:1, :, :0] for name in inputs if name.startswith("past_key_values")}
    step = sample["input_ids"][:1]
    tokens, seconds = step[0].tolist(), []
    for _ in range(count):
        positions = np.arange(len(tokens))[None]
        feed = {"input_ids": step, "attention_mask": np.ones_like(positions), **cache}
        feed |= {"position_ids": positions[:, -step.shape[1] :]} if "position_ids" in inputs else {}
        start = time.perf_counter()
        results = dict(zip(names, session.run(None, feed)))
        seconds.append(time.perf_counter() - start)
        cache = {name: results[name.replace("past_key_values", "present")] for name in cache}
        step = results["logits"][:, -1:].argmax(-1)
        tokens.append(step.item())
    return {"tokens": tokens, "seconds": seconds}


def at_full_precision(model: Path, folder: Path) -> Path:
    import onnx

    proto = onnx.load(model)
    levels = [a for node in proto.graph.node for a in node.attribute if a.name == "accuracy_level" and a.i]
    for level in levels:
        level.i = 0
    if levels:
        onnx.save(proto, model := folder / "model.onnx")
    return model


def compare(options: argparse.Namespace, folder: Path) -> None:
    model = at_full_precision(options.model, folder)
    flags = model, options.inputs, "--tokens", options.tokens, "--threads", options.threads, "--report"
    runs = [measure(sys.executable, __file__, *flags, folder / name, "--runtime", name) for name in RUNTIMES]
    reports = [json.loads((folder / name).read_text()) for name in RUNTIMES]
    ours, theirs = (statistics.median(report["seconds"]) for report in reports)
    print(f"the median token: {ours * 1e3:.1f} ms, {ours / theirs:.2f} times onnxruntime's")
    print("the first three:", ", ".join(f"{seconds:.2f} s" for seconds in reports[0]["seconds"][:3]))
    print(f"the whole process: {runs[0].seconds:.1f} s, {runs[0].seconds / runs[1].seconds:.2f} times onnxruntime's")
    print(f"peak memory: {runs[0].megabytes:,.0f} MB, {runs[0].megabytes / runs[1].megabytes:.2f} times onnxruntime's")
    print("the tokens are", "the same" if reports[0]["tokens"] == reports[1]["tokens"] else "not the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runtime", choices=RUNTIMES, help=argparse.SUPPRESS)
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.runtime:
        session = session_of(options.runtime, options.model, options.threads)
        options.report.write_text(json.dumps(generate(session, np.load(options.inputs), options.tokens)))
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, Path(folder))


if __name__ == "__main__":
    main()
