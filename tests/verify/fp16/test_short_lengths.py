"""The search for an overflow leaves out what range analysis has ruled out, and nothing else."""

from graphs import proto

import graphcert

TOTAL = proto("(float[N,T] x) => (float[N,1] y) <int64[1] last = {1}> { [total] y = ReduceSum(x, last) }")


def test_lengths_that_are_proved_safe_get_only_ordinary_trials():
    report = graphcert.check_fp16(TOTAL, ranges={"x": (0, 1)})
    assert (report.verdict, report.trials) == ("none_found", 3)
    assert report.message.endswith("and none can while no dim is over 4,096")


def test_a_stated_length_past_those_is_still_tried():
    report = graphcert.check_fp16(TOTAL, ranges={"x": (0, 1)}, dims={"T": (1, 100_000)})
    assert (report.verdict, report.node) == ("overflow", "total") and report.witness["x"].shape[1] == 100_000


def test_a_long_input_is_searched_where_that_proof_fails():
    report = graphcert.check_fp16(TOTAL, ranges={"x": (20, 40)})
    assert (report.verdict, report.node) == ("overflow", "total")
