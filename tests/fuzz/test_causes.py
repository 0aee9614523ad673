"""One cause has one key, whatever the graph, the seed and the line at which it shows. Another has another."""

import pytest
from given_cases import failures
from graphs import proto
from hunting import hunt

from graphcert.fuzz import causes
from graphcert.fuzz.case import Case
from graphcert.fuzz.targets.changes import place_of_ops

TARGET = "changing_passes:has_faults"
CONTEXTS = (
    "(float[2] x) => (float[2] y) { y = Erf(x) }",
    "(float16[N,3] a, float16[3] b) => (float16[N,3] sum_7) { m = Mul(a, b) e12 = Erf(m) sum_7 = Add(e12, a) }",
    "(float[2] x) => (float[2] y) { e = Exp(x) scale = Erf(e) y = Softmax(scale) }",
)


@pytest.mark.parametrize(
    ("fault", "key"),
    [
        ("Erf:wrong", "wrong-Erf-to-Sin"),
        ("Erf:raise", "crash-ValueError-cannot-fuse-of-rank-at"),
        ("Erf:name", "crash-ValueError-the-scale-of-is-not-constant"),
        ("Erf:segfault", "abort-SIGSEGV-Erf"),
        ("Erf:dangle", "broken-nothing-computes-nothing"),
        ("*:segfault", "abort-SIGSEGV-Identity"),
    ],
)
def test_the_context_is_no_part_of_a_key(fault, key, monkeypatch):
    monkeypatch.setenv("FAULTS", fault)
    assert [failure.key for failure in failures(TARGET, *CONTEXTS)] == [key] * len(CONTEXTS)


def test_a_bug_in_a_plain_op_does_not_take_in_another(monkeypatch):
    monkeypatch.setenv("FAULTS", "Identity:segfault Erf:segfault")
    assert [failure.key for failure in failures(TARGET, CONTEXTS[0])] == ["abort-SIGSEGV-Erf"]


def test_chatter_ahead_of_a_segfault_does_not_join_two_bugs(monkeypatch):
    monkeypatch.setenv("FAULTS", "*:chatter Erf:segfault Cos:segfault")
    keys = [failure.key for failure in failures(TARGET, CONTEXTS[0], CONTEXTS[0].replace("Erf", "Cos"))]
    assert keys == ["abort-SIGSEGV-at-work-Erf", "abort-SIGSEGV-at-work-Cos"]


def test_related_ops_with_one_bug_have_one_key(monkeypatch):
    monkeypatch.setenv("FAULTS", "ReduceMax:segfault ReduceMin:segfault ReduceL1:segfault ReduceL2:segfault")
    texts = [f"(float[2] x) => (float[1] y) {{ y = Reduce{name}(x) }}" for name in ("L2", "Min", "Max")]
    assert {failure.key for failure in failures(TARGET, *texts)} == {"abort-SIGSEGV-ReduceMax"}


@pytest.mark.parametrize(
    ("output", "gist"),
    [
        ("reading /tmp/a/in.onnx\nwarning: cannot read a cache\nfatal: 'scale' has 3 dims", "fatal has dims"),
        ("t: src/fuse.cc:12: Assertion `rank > 2' failed.\n", "Assertion rank failed"),
        (
            "thread 'main' panicked at src/a.rs:3:1:\nno scale for Out_a\nnote: more",
            "thread main panicked at no scale for",
        ),
        ("visiting node_3 at 0x7ffe12\n", "visiting at"),
        ("Traceback:\n  File \"a.py\", line 3, in fold\n    x[k]\nKeyError: 'Out_a'\n", "KeyError in fold"),
        ("cannot find a GPU\nloading\nerror: no axis\n1 error\n", "cannot find GPU loading error no axis error"),
        ("", ""),
    ],
)
def test_the_gist_of_what_a_program_wrote(output, gist):
    assert causes.of_output(output, {"scale", "Out_a"})[1] == gist


def test_an_op_that_is_spelled_out_has_one_place_for_all_its_attributes():
    plain = ["MatMul", "Mul", "Softmax", "Transpose", "Reshape"]
    assert place_of_ops(["Attention"], plain) == place_of_ops(["Attention"], [*plain, "Where"]) == "Attention -> many"


def test_a_graph_that_cannot_be_read_back_is_no_failure():
    model = proto('(float["y#dim1"] x) => (float[?] y) { y = Erf(x) }').SerializeToString()
    harvest = hunt("changing_passes:fixes_dims", cases=[Case(model)])
    assert (harvest.failures, harvest.coverage.counts["passing"]) == ([], 0)


def test_long_messages_that_differ_at_the_end_have_short_keys_that_differ():
    first, second = (causes.key_of(f"crash {'word ' * 25}{end}") for end in ("left", "right"))
    assert first != second and len(first) < 100
