import numpy as np
import pytest
from conversions import with_weights

import graphcert

SCORES = """(float16[N,4] x, int64[N,4] keep) => (float16[N,4] y) {{ k = Cast<to=9>(keep) b = Where(k, zero, fill)
    s = Cast<to=1>(x) a = Add(s, b) {} y = Cast<to=10>(z) }}"""


@pytest.mark.parametrize(
    ("rest", "mask", "is_safe"),
    [
        ("p = Softmax(a) n = IsNaN(p) z = Where(n, zero, p)", "any", True),
        ("z = Softmax(a)", "right", True),
        ("z = Softmax(a)", "any", False),
        ("z = Identity(a)", "right", False),
        ("r = Reciprocal(s) m = Add(a, r) p = Softmax(m) n = IsNaN(p) z = Where(n, zero, p)", "any", False),
        ("p = Softmax(a) q = Log(p) n = IsNaN(q) z = Where(n, zero, q)", "right", False),
    ],
)
def test_only_a_masks_own_infinity_is_excused(rest, mask, is_safe):
    model = with_weights(SCORES.format(rest), zero=np.float32(0), fill=np.float32(-np.inf))
    report = graphcert.check_fp16(model, ranges={"x": (-8, 8)}, mask={"keep": mask})
    assert (report.verdict == "proved_safe") == is_safe
