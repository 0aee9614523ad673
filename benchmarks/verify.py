"""The time of `graphcert verify` as a whole process, beside onnxsim's own check of the same model.

    verify.py [MODEL.onnx ...]

Small pairs come from the test corpus. Each given model is first simplified by onnxsim, and then verified against that.
onnxsim's check runs random inputs at one size through onnxruntime. Needs the `peers` extra.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import onnx
from process import GRAPHCERT, PEER, Cost, measure

PAIRS = Path(__file__).parents[1] / "tests" / "corpus" / "pairs"
VERDICTS = {0: "equivalent", 1: "different", 3: "inconclusive"}
PEER_CHECK = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx, onnxsim.model_checking
before, after = map(onnx.load, sys.argv[1:])
shapes = {i.name: [d.dim_value or 4 for d in i.type.tensor_type.shape.dim] for i in before.graph.input}
sys.exit(not onnxsim.model_checking.compare(after, before, 5, shapes))
"""


def both(before: Path, after: Path, folder: Path) -> tuple[Cost, Cost]:
    ours = measure(*GRAPHCERT, "verify", before, after, "--counterexample", folder / "witness.npz")
    return ours, measure(sys.executable, "-c", PEER_CHECK, before, after)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files, costs = [folder / "before.onnx", folder / "after.onnx"], []
        for case in sorted(PAIRS.iterdir())[::12]:
            for path in files:
                onnx.save(onnx.parser.parse_model((case / f"{path.stem}.onnxtxt").read_text()), path)
            if not costs:
                both(*files, folder)  # Fills the JIT cache.
            costs.append(both(*files, folder))
        ours, theirs = ([cost.seconds for cost in side] for side in zip(*costs))
        median, ratio = statistics.median(ours), statistics.median(ours) / statistics.median(theirs)
        figures = f"median {median:.1f} s ({ratio:.1f}x onnxsim's check), slowest {max(ours):.1f} s"
        print(f"{len(costs)} small pairs: {figures}", flush=True)
        for source in map(Path, sys.argv[1:]):
            measure(*PEER, "onnxsim", source, files[1])
            own, peer = both(source, files[1], folder)
            verdict, ratio = VERDICTS.get(own.exit_code, "failed"), own.seconds / peer.seconds
            print(f"{source.stem}: {verdict} in {own.seconds:.1f} s ({ratio:.1f}x onnxsim's check)")


if __name__ == "__main__":
    main()
