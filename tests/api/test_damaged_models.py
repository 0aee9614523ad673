"""A damaged model runs or is refused with a message. Set GRAPHCERT_EXAMPLES for a longer search."""

import os
import random
from collections import Counter

import onnx
from damage import damaged, valid

import graphcert

EXAMPLES = int(os.environ.get("GRAPHCERT_EXAMPLES", "300"))


def outcomes(seed, folder):
    """For each use of one damaged model, whether it was accepted."""
    rng = random.Random(seed)
    model, feeds = valid(rng)
    content, fitting = damaged(rng, model, feeds)
    path, out = folder / "damaged.onnx", folder / "out.onnx"
    path.write_bytes(content)
    pair = rng.choice([(model, path), (path, model), (path, path)])
    uses = {
        "run": lambda: graphcert.Session(path, threads=1).run(None, fitting),
        "optimize": lambda: (graphcert.optimize(path, out), onnx.load(out)),
        "verify": lambda: graphcert.verify_rewrite(*pair),
        "fp16": lambda: graphcert.check_fp16(path),
    }
    for name in ["run", "optimize", rng.choice(["verify", "verify", "fp16"])]:
        try:
            uses[name]()
            yield name, True
        except graphcert.GraphcertError:
            yield name, False
        except Exception as error:
            error.add_note(f"in {name}, with the seed {seed}")
            raise


def test_damage_gives_a_result_or_a_message(tmp_path):
    seen = Counter(outcome for seed in range(EXAMPLES) for outcome in outcomes(seed, tmp_path))
    assert len(seen) == 8
    assert seen["run", True] > EXAMPLES // 10, "most of the damage never gets past the reader"
