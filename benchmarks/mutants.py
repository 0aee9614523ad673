"""Whether `verify` catches one slip in another form of a transformer, and the prover proves none.

    mutants.py COUNT ORIGINAL.onnx ...

Beside each original lie its other forms as `*.onnx`, and sample inputs as `*.npz`. A mutant counts if onnxruntime runs
it, and gives another result on a sample, with any mask padded on the right. `verify` is not given the samples. It would
find most mutants before it asked the prover, so that is asked apart. Exits with 1 unless all are caught and none
proved.
"""

import os
import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import graphcert
from graphcert.fuzz.generate.mutation import mutated
from graphcert.graph.domain import Domain, with_sizes
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify import pairing
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs.feeds import read_samples, samples
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proof.two_models import prove_models
from graphcert.verify.proposals import Proposals

MASK = "attention_mask"
ROUNDING = 1e-4
"""The forms agree with each other within this share of an output's largest element."""

Feed = dict[str, Any]


def feeds_beside(original: Path) -> list[Feed]:
    feeds = [dict(np.load(path)) for path in sorted(original.parent.glob("*.npz"))]
    return [{name: -np.sort(-x) if name == MASK else x for name, x in feed.items()} for feed in feeds]


def results(model: onnx.ModelProto, feeds: list[Feed]) -> list[Any] | None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return [x for feed in feeds for x in session.run(None, feed)]
    except Exception:  # Its errors have no common class.
        return None


def differs(want: Any, got: Any) -> bool:
    return want.shape != got.shape or not np.allclose(got, want, 0, ROUNDING * np.abs(want).max())


def is_proved(original: Path, mutant: onnx.ModelProto, feed: Feed, domain: Domain) -> bool:
    before, after = (pairing.plain(read_model(model).graph) for model in (original, mutant))
    (trial,) = samples(before, read_samples(before, feed), domain, 0)
    try:
        old, new = (Evaluator().evaluate(graph, trial, Mode.STRICT) for graph in (before, after))
    except graphcert.GraphcertError:
        return False
    stated = with_sizes(before, domain.sizes_in(before))
    return (
        prove_models(stated, after, Prover(Analyzer(), Proposals()), lambda: (old, new), domain, Links()).level
        >= Level.MEANING
    )


def main(count: int, originals: list[Path]) -> bool:
    verdicts, proved, seed = Counter[str](), 0, -1
    while verdicts.total() < count:
        rng = random.Random(seed := seed + 1)
        original = rng.choice(originals)
        form, feeds = rng.choice(sorted(original.parent.glob("*.onnx"))), feeds_beside(original)
        source = read_model(form)
        graph = mutated(source.graph, rng)
        mutant = to_proto(replace(source, graph=graph or source.graph))
        want, got = results(onnx.load(original), feeds), results(mutant, feeds)
        if want is None or got is None or not any(map(differs, want, got)):
            continue
        domain = Domain(masks={MASK: "right"} if MASK in feeds[0] else {})
        report = graphcert.verify_rewrite(original, mutant, mask=domain.masks)
        is_false_proof = is_proved(original, mutant, feeds[0], domain)
        verdicts[report.verdict] += 1
        proved += is_false_proof
        if is_false_proof or report.verdict != "different":
            print(f"  seed {seed}, {form}: {'PROVED, ' * is_false_proof}{report.verdict}: {report.message}", flush=True)
    print(f"{verdicts['different']} of {count} mutants caught, and {proved} proved")
    return verdicts["different"] == count and not proved


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    sys.exit(not main(int(sys.argv[1]), [Path(path) for path in sys.argv[2:]]))
