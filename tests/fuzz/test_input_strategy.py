import numpy as np
import onnx
import pytest
from graphs import onnxruntime_session, proto
from hypothesis import HealthCheck, Phase, find, given, settings

import graphcert

QUICK = settings(deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck))
DECODER = proto("""
(int64[B,S] ids, float[B,P,2] past, int64[B,T] mask, int32[B] n) => (float[B,T,2] y, int32[B] q)
<float[5,2] table = {0,1,2,3,4,5,6,7,8,9}, int64[1] last = {2}, int32 c = {100}> {
  new = Gather(table, ids)
  all = Concat<axis = 1>(past, new)
  seen = Cast<to = 9>(mask)
  column = Unsqueeze(seen, last)
  hidden = Neg(all)
  y = Where(column, all, hidden)
  q = Div(c, n)
}""")


def examples(strategy, count=60):
    drawn = []
    settings(QUICK, max_examples=count, phases=[Phase.generate])(given(strategy)(lambda x: drawn.append(x)))()
    return drawn


def test_examples_run_on_onnxruntime_and_vary():
    session, drawn = onnxruntime_session(DECODER), examples(graphcert.fuzz.inputs(DECODER))
    for feeds in drawn:
        assert feeds["n"].all()
        assert session.run(None, feeds)[0].shape[1] == feeds["ids"].shape[1] + feeds["past"].shape[1]
    assert len({feeds["ids"].shape for feeds in drawn}) > 10
    assert max(np.abs(feeds["past"]).max() for feeds in drawn) > 1000


def test_the_stated_domain_holds_and_its_ends_are_drawn(tmp_path):
    onnx.save(DECODER, tmp_path / "m.onnx")
    stated = {"dims": {"B": 2, "P": (0, 300)}, "ranges": {"pa*": (-1, 1)}, "mask": {"mask": "right"}}
    drawn = examples(graphcert.fuzz.inputs(tmp_path / "m.onnx", **stated))
    for feeds in drawn:
        assert len(feeds["ids"]) == 2 and (np.abs(feeds["past"]) <= 1).all()
        assert (feeds["mask"][:, 0] == 1).all() and (np.diff(feeds["mask"]) <= 0).all()
    assert {0, 300} <= {feeds["past"].shape[1] for feeds in drawn}


def test_it_shrinks_to_small_sizes_and_plain_values():
    model = proto("(float[N,M] x) => (float[N,M] y) { y = Relu(x) }")
    least = find(graphcert.fuzz.inputs(model), lambda feeds: len(feeds["x"]) > 2 and feeds["x"].any(), settings=QUICK)
    assert least["x"].tolist() == [[1], [1], [1]]


def test_an_op_without_a_definition_is_no_obstacle():
    model = proto("(float[N] x) => (float[N] y) { y = custom.Mystery(x) }")
    assert len({len(feeds["x"]) for feeds in examples(graphcert.fuzz.inputs(model), 20)}) > 1


@pytest.mark.parametrize(
    ("model", "stated", "message"),
    [
        (DECODER, {"dims": {"Q": 1}}, "no symbolic dim 'Q'"),
        (DECODER, {"dims": {"S": 3, "P": 3, "T": 4}}, "runs at no size"),
        (proto("(string[N] x) => (string[N] y) { y = Identity(x) }"), {}, "no input of type"),
        ("missing.onnx", {}, "cannot read"),
    ],
)
def test_bad_input_is_refused_at_once(model, stated, message):
    with pytest.raises(graphcert.GraphcertError, match=message):
        graphcert.fuzz.inputs(model, **stated)
