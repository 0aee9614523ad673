import numpy as np
from graphs import graph

from graphcert.interp.values import Mode
from graphcert.verify.evaluation import Evaluator, Trial

CHAIN = "(float[N] x) => (float[N] y) {{ a = Sin(x) b = {} c = Exp(b) d = Cos(c) y = Add(d, a) }}"
TRIAL = Trial({"x": np.linspace(-1, 1, 1000, dtype=np.float32)})


def test_what_follows_a_rewrite_is_not_computed_again_if_its_result_is_the_same():
    evaluator = Evaluator()
    before = evaluator.evaluate(graph(CHAIN.format("Add(a, a)")), TRIAL, Mode.STRICT)
    known = len(evaluator.results)
    after = evaluator.evaluate(graph(CHAIN.format("Sum(a, a)")), TRIAL, Mode.STRICT)
    assert (len(evaluator.results), after.output_digests) == (known + 1, before.output_digests)


def test_values_that_did_not_fit_in_memory_come_back_the_same():
    subject = graph(CHAIN.format("RandomNormalLike(a)"))
    roomy, tight = (Evaluator(size).evaluate(subject, TRIAL, Mode.EXACT) for size in (1 << 20, 100))
    for name in "abcdy":
        np.testing.assert_array_equal(tight[name].array, roomy[name].array)


def test_a_run_computes_nothing_twice_however_little_fits_in_memory():
    subject, evaluators = graph(CHAIN.format("Neg(a)")), [Evaluator(1 << 20), Evaluator(0)]
    roomy, tight = (evaluator.evaluate(subject, TRIAL, Mode.EXACT).outputs[0].array for evaluator in evaluators)
    assert evaluators[0].steps == evaluators[1].steps and np.array_equal(roomy, tight)
