import pytest
from graphs import proto

import graphcert


@pytest.mark.parametrize("type_", ["float", "float16"])
def test_a_variance_by_moments_loses_accuracy(type_):
    def variance(body):
        head = f"({type_}[2,64] x) => ({type_}[2,1] y) <int64[1] last = {{-1}}>"
        return proto(f"{head} {{ m = ReduceMean(x, last) {body} }}")

    centered = variance("d = Sub(x, m) s = Mul(d, d) y = ReduceMean(s, last)")
    by_moments = variance("s = Mul(x, x) a = ReduceMean(s, last) b = Mul(m, m) y = Sub(a, b)")
    assert graphcert.verify_rewrite(centered, by_moments).verdict == "different"
    assert graphcert.verify_rewrite(by_moments, centered).verdict == "equivalent"
