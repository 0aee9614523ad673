"""Whether `graphcert compare` is quiet on a right runtime, and names the node of a fault that is planted in one.

    compare.py [MODEL.onnx ...]            plants faults in onnxruntime; by default on the test corpus
    compare.py --right [MODEL.onnx ...]    onnxruntime as it is, with the sample inputs beside each, as MODEL.*.npz

A fault sits on one node, drawn at random. A fused one occurs only while that node follows one or two others whose
results go nowhere else. A fault that moves no output of onnxruntime on the model's first trials is drawn again.
"""

import argparse
import os
import random
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS / "support"))

import numpy as np  # noqa: E402
import onnx  # noqa: E402
from faulty_runtimes import FAULTS, chains, planted, right  # noqa: E402

import graphcert  # noqa: E402
from graphcert.graph.domain import Domain  # noqa: E402
from graphcert.graph.read import read_model  # noqa: E402
from graphcert.ops.analysis import Analyzer  # noqa: E402
from graphcert.verify.inputs import distributions  # noqa: E402
from graphcert.verify.inputs.generate import Inputs  # noqa: E402


def quiet(paths: list[Path]) -> None:
    verdicts = Counter()
    for path in paths:
        start = time.process_time()
        report = graphcert.compare(path, "onnxruntime", inputs=sorted(path.parent.glob(f"{path.stem}.*.npz")))
        verdicts[report.verdict] += 1
        said = f": {report.message} {report.group}" if report.exit_code else ""
        print(
            f"{path}: {report.verdict}, {report.trials} trials, {time.process_time() - start:.0f} s{said}", flush=True
        )
    print(dict(verdicts))


def shows(model: onnx.ModelProto, runtime) -> bool:
    inputs = Inputs(read_model(model).graph, Analyzer(), Domain(), 0)
    feeds = dict(inputs.trial(inputs.sizes.ordinary()[0], distributions.NORMAL).inputs)
    try:
        pairs = list(zip(right(model, feeds), runtime(onnx.ModelProto.FromString(model.SerializeToString()), feeds)))
    except Exception:  # The fault has broken a shape further on.
        return False
    return not all(np.array_equal(x, y, equal_nan=True) for x, y in pairs)


def faulty(paths: list[Path], count: int, seed: int) -> None:
    rng, tried, found, named, calls = random.Random(seed), Counter(), Counter(), Counter(), []
    for path in paths:
        model = onnx.load(path)
        for length in (1, 2, 1, 3) * (count // 4):
            draws = (
                (rng.choice(places), rng.choice(list(FAULTS))) for places in [chains(model, length)] * 20 if places
            )
            chain, fault = next((draw for draw in draws if shows(model, planted(*draw))), (None, None))
            if chain is None:
                continue
            report = graphcert.compare(path, planted(chain, fault))
            labels = [node.name or node.output[0] for node in chain]
            kind = "fused" if length > 1 else "single"
            tried[kind] += 1
            found[kind] += report.verdict == "different"
            named[kind] += report.node in labels
            calls += [report.calls] * (report.verdict == "different")
            outcome = "named" if report.node in labels else f"MISSED ({report.verdict}, {report.group[-4:]})"
            exact = "" if list(report.group) == labels else f", group of {len(report.group)}"
            print(f"{path.stem}: {fault} on {' > '.join(labels)}: {outcome}{exact}, {report.calls} calls", flush=True)
    for kind in tried:
        print(f"{kind}: {tried[kind]} planted, {found[kind]} found, {named[kind]} named")
    print(f"calls of the runtime: median {statistics.median(calls)}, most {max(calls)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--right", action="store_true")
    parser.add_argument("--faults", type=int, default=8, help="for each model; a multiple of 4")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    paths = args.models or sorted((TESTS / "corpus" / "models").glob("*.onnx"))
    if args.right:
        quiet(paths)
    else:
        faulty(paths, args.faults, args.seed)


if __name__ == "__main__":
    main()
