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


def test_an_attribute_of_the_context_takes_no_word_from_a_key(monkeypatch):
    monkeypatch.setenv("FAULTS", "Erf:lack")
    found = failures(TARGET, CONTEXTS[0], "(float[2] x) => (float[2] y) { e = Erf(x) y = Softmax<axis=0>(e) }")
    assert [failure.key for failure in found] == ["crash-ValueError-required-undefined-attribute-axis"] * 2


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


def test_two_related_ops_that_are_refused_alike_have_one_key(monkeypatch):
    texts = [f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}" for op in ("Softmax", "LogSoftmax")]
    monkeypatch.setenv("FAULTS", "Softmax:retype LogSoftmax:retype")
    assert {failure.key for failure in failures(TARGET, *texts)} == {"broken-Softmax-to-Not"}
    monkeypatch.setenv("FAULTS", "Softmax:wrong LogSoftmax:wrong")
    assert len({failure.key for failure in failures(TARGET, *texts)}) == 2


def test_related_ops_that_are_dropped_alike_have_one_key_in_any_type():
    spellings = [("float", "Add"), ("float", "Sub"), ("double", "Sub")]
    texts = [f"({t}[2] x) => ({t}[2] y) <{t} k = {{1e-9}}> {{ y = {op}(x, k) }}" for t, op in spellings]
    assert [failure.key for failure in failures("changing_passes:drops_small_terms", *texts)] == ["wrong-Add"] * 3


def test_a_conv_stands_in_for_a_transposed_one():
    head = "(float[1,2,1] x) => (float[1,%d,%d] y) <float[2,2,2] w = {1, 2, 3, 4, 5, 6, 7, 8}>"
    texts = [head % (2, 2) + "{ y = ConvTranspose(x, w) }", head % (4, 2) + "{ y = ConvTranspose<group=2>(x, w) }"]
    keys = [failure.key for failure in failures("changing_passes:doubles_kernels", *texts)]
    assert keys == ["broken-Conv-to-Cast"] * 2


def test_a_lost_default_has_no_place():
    texts = [f"(float[1] k) => (float[1] y) <float[1] k = {{2}}> {{ y = {op}(k) }}" for op in ("Erf", "Cos")]
    found = failures("changing_passes:loses_defaults", *texts, reduces=False)
    assert [failure.key for failure in found] == ["interface-default"] * 2


def test_a_wrong_declaration_goes_by_the_op_that_gives_the_value():
    text = "(float[N] x, float[M] z) => (float[M] y) { v = Erf(z) y = Neg(v) }"
    found = failures("changing_passes:ties_inner_dims", text, reduces=False)
    assert [failure.key for failure in found] == ["broken-declared-shapes-Erf"]


def test_a_fusion_has_one_place_for_all_its_spellings():
    ahead = ["Pow", "ReduceMean", "Add", "Sqrt"]
    places = {place_of_ops([*ahead, *last], ["RMSNormalization"]) for last in (["Div"], ["Reciprocal", "Mul"])}
    assert places == {"many -> RMSNormalization"}


@pytest.mark.parametrize("fault", ["Erf:misspell", "Erf:overfeed"])
def test_a_node_that_does_not_fit_its_schema_goes_by_its_op(fault, monkeypatch):
    monkeypatch.setenv("FAULTS", fault)
    assert [failure.key for failure in failures(TARGET, CONTEXTS[0])] == ["broken-schema-of-Erf"]


def test_names_that_clash_have_no_place(monkeypatch):
    monkeypatch.setenv("FAULTS", "*:rename")
    assert [failure.key for failure in failures(TARGET, *CONTEXTS[1:])] == ["broken-node-names"] * 2


def test_the_shape_of_any_rewritten_value_has_one_place():
    texts = [f"(float[2] x) => (int64[1] y) {{ v = {op}(x) y = Shape(v) }}" for op in ("Sum", "Max")]
    found = failures("changing_passes:loses_shapes", *texts, reduces=False)
    assert [failure.key for failure in found] == ["wrong-Shape-of-a-rewritten-value"] * 2


def test_what_only_fed_a_lost_value_is_no_part_of_the_place():
    texts = [f"(float[2] x) => (float[2] y) {{ v = {op}(x) y = Erf(v) }}" for op in ("Exp", "Neg")]
    found = failures("changing_passes:drops_all_nodes", *texts, reduces=False)
    assert [failure.key for failure in found] == ["broken-nothing-computes-Erf"] * 2


def test_a_lost_output_has_one_place_for_any_op():
    texts = [
        "() => (float[2] y, float[1] m) <float[2] k = {1, 3}> { n, m = LayerNormalization(k, k) y = Neg(n) }",
        "() => (float[1,1,1] y, int64[1,1,1] i) <float[1,1,1] k = {1}>"
        "{ m, i = MaxPool<kernel_shape=[1]>(k) y = Neg(m) }",
    ]
    found = failures("changing_passes:drops_first_outputs", *texts, reduces=False)
    assert [failure.key for failure in found] == ["wrong-lost-output", "broken-lost-output"]


def test_a_constant_of_another_type_has_one_key_whatever_reads_it():
    texts = [
        "(float[1] x) => (float[1] y) <float[1] k = {2}> { y = Div(x, k) }",
        "() => (float[1] y) <float[1] k = {2}> { y = Neg(k) }",
    ]
    found = failures("changing_passes:stores_doubles", *texts)
    assert [failure.key for failure in found] == ["broken-type-of-a-constant"] * 2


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
        ("error: unsorted node OpType: Neg is no output ==> Context: Bad node", "error unsorted node is no output"),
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
