"""Conversions to fp16 as whole processes: graphcert beside NVIDIA ModelOpt's AutoCast and onnxruntime's converter.

    fp16.py MODEL.onnx INPUTS.npz [--blind] [--peers PYTHON]

graphcert and AutoCast are given the inputs, unless the run is --blind. PYTHON is an interpreter that has
nvidia-modelopt. Every result then runs in strict arithmetic on those inputs, beside the original in float32. A decoder
goes on for 20 tokens, each model with its own cache and its own choices.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from process import GRAPHCERT, measure

import graphcert
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import FLOAT16
from graphcert.graph.read import read_model
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.ops.summary import Summary
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.overflow import Examination
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.fp16.wide_run import WideRun
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.judge.budget import Yardstick

TOKENS = 20
START = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
source, result, *inputs = sys.argv[1:]
"""
PEERS = {
    "AutoCast": """
from modelopt.onnx.autocast import convert_to_mixed_precision as convert
samples = inputs[0] if inputs else None
onnx.save(convert(source, keep_io_types=True, calibration_data=samples, providers=["cpu"]), result)
""",
    "onnxruntime": """
from onnxruntime.transformers.float16 import convert_float_to_float16 as convert
onnx.save(convert(onnx.load(source), keep_io_types=True), result)
""",
}


def steps(run, runner, decoder, trial):
    """The run on the inputs, and those of a decoder's further tokens."""
    runs = [run(runner, trial)]
    while len(runs) < TOKENS and (step := decoder.after(runs[-1].trial, runs[-1].outputs)):
        runs.append(run(runner, step))
    return runs


def tokens(runs):
    return [int(run.outputs[0].array[0, -1].astype(np.float32).argmax()) for run in runs]


def half_products(graph):
    types = all_types(graph, Analyzer())
    products = [node for node in graph.all_nodes() if Summary(node, types).multiplies_matrices]
    return f"{sum(types[node.outputs[0]].dtype == FLOAT16 for node in products)} of {len(products)}"


def judged(path, yardstick, decoder, truth):
    graph = read_model(path).graph
    runs = steps(Examination, Fp16Runner(graph, as_if=False), decoder, truth[0].trial)
    chosen = zip(tokens(runs), tokens(truth)) if truth[1:] else ()
    same = next((i for i, (ours, theirs) in enumerate(chosen) if ours != theirs), len(runs))
    error = max(yardstick.worst(run.outputs, true.outputs) for run, true in zip(runs[: same + 1], truth))
    figures = [f"{half_products(graph)} products", f"off by {error:.2%}"]
    figures += [f"the same first {same} tokens"] if truth[1:] else []
    culprit = next((run.culprit for run in runs if run.culprit), None)
    return ", ".join([*figures, f"overflows in {culprit.value}" if culprit else "no overflow"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--blind", action="store_true")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    args = parser.parse_args()
    graph, analyzer = read_model(args.model).graph, Analyzer()
    yardstick = Yardstick(graph, analyzer)
    decoder = Decoder(graph, analyzer, Domain(), yardstick.logits)
    truth = steps(WideRun, Fp16Runner(graph, as_if=False), decoder, Trial(dict(np.load(args.inputs)), sample=True))
    given = [] if args.blind else [args.inputs]
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "half.onnx")
        commands = {name: [args.peers, "-c", START + code, args.model, result, *given] for name, code in PEERS.items()}
        ours = [*GRAPHCERT, "fp16", args.model, "--fix", result, *(f"--inputs={path}" for path in given)]
        first = None
        for name, command in {"graphcert": ours, **commands}.items():
            result.unlink(missing_ok=True)
            cost = measure(*command)
            first = first or cost
            line = f"{name}: {cost.seconds:.1f} s ({cost.seconds / first.seconds:.2f}x), {cost.megabytes:,.0f} MB"
            if not result.exists():
                print(f"{line}; no model, exit code {cost.exit_code}", flush=True)
                continue
            try:
                verdict = judged(result, yardstick, decoder, truth)
            except graphcert.GraphcertError as error:
                verdict = f"does not run: {error}"
            print(f"{line}; {result.stat().st_size / args.model.stat().st_size:.2f} of the size, {verdict}", flush=True)


if __name__ == "__main__":
    main()
