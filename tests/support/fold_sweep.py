"""Whether the prover's evaluator refutes a right fold: every op on constants, in every float type.

    fold_sweep.py [USES_OF_EACH_OP]

The tests run a few uses of some ops. This prints each that is refuted, and exits with 1 if any is.
"""

import random
import sys
from collections import Counter

import numpy as np
from op_uses import drawn

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from graphcert.graph.ir import Weight
from graphcert.ops import kinds, registry
from graphcert.verify.proof import folds
from graphcert.verify.proof.terms import TooHard
from graphcert.verify.proposals import Proposals

_PROPOSE = Proposals()


def outcome(node, arrays, change=lambda x: x):
    """What becomes of the interpreter's proposal, after a `change` to each of its tensors. None if it has none."""
    operands = [Weight(x) for x in arrays if x is not None]
    proposed = _PROPOSE(node, operands, 1 << 20)
    if proposed is None or folds.is_undefined(node, operands, proposed):
        return None
    try:
        folds.confirm(node, operands, [tuple(map(change, x)) if isinstance(x, tuple) else change(x) for x in proposed])
    except TooHard:
        return "open"
    except folds.WrongFold:
        return "refuted"
    return "confirmed"


def in_each_type(use, rng):
    """The use as it is, and in each float type with floats that use their last bits, at some scale."""
    yield use
    noise = np.random.default_rng(rng.randrange(1 << 32))
    for dtype in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16):
        scale = rng.choice([1, 1, 1, 0.01, 30])

        def varied(x, dtype=dtype, scale=scale):
            if x is None or not dtypes.is_float(x.dtype) or x.itemsize == 1:
                return x
            with np.errstate(all="ignore"):
                return np.asarray(x.astype(FLOAT64) * noise.uniform(0.9, 1, x.shape) * scale).astype(dtype)

        yield use.changed(map(varied, use.operands))


def outcomes(use, rng):
    is_computed = registry.is_pure(use.node) and not kinds.is_constant(use.node)
    if is_computed and not any(isinstance(x, list) for x in use.operands):
        yield from ((outcome(one.node, one.operands), one) for one in in_each_type(use, rng))


def main(count):
    counts, open_ops = Counter(), Counter()
    for kind in sorted(registry.definitions()):
        rng = random.Random(kind)
        for _ in range(count):
            for what, use in outcomes(drawn(kind, rng), rng):
                counts[what or "no result"] += 1
                open_ops[kind] += what == "open"
                if what == "refuted":
                    print(use)
    print(f"{len(registry.definitions())} ops: {dict(counts)}; most often open: {dict(open_ops.most_common(30))}")
    return bool(counts["refuted"])


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
