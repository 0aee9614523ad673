"""What a target changes on purpose is a finding until it is allowed, and hides no wrong value either way."""

import pytest
from given_cases import case, failures
from hunting import hunt

from graphcert.fuzz.targets.intended import allowed

TWO = "(float[N] x, float[N] z) => (float[N] y, float[N] w) { y = Erf(x) w = Sub(x, z) }"
DEFAULT = "(float[2] x, float k) => (float[2] y) <float k = {2}> { e = Erf(x) y = Mul(e, k) }"
CASTS = "(float[8] x) => (float[8] y) { half = Cast<to=10>(x) wide = Cast<to=1>(half) y = Erf(wide) }"
INTENDED = [
    ("drops_unused_inputs", "unused-inputs", "(float[2] spare, float[2] x) => (float[2] y) { y = Erf(x) }"),
    ("freezes_defaults", "defaults", DEFAULT),
    ("takes_defaults_for_constants", "defaults", DEFAULT),
    ("renames", "rename", TWO),
    ("reorders", "reorder", TWO),
    ("fixes_dims", "dims", TWO),
    ("ties_dims", "dims", "(float[N] x, float[M] z) => (float[N] y, float[M] w) { y = Erf(x) w = Neg(z) }"),
    ("widens", "widen", CASTS),
]


@pytest.mark.parametrize(("name", "word", "text"), INTENDED)
def test_a_change_names_the_word_that_allows_it(name, word, text):
    (failure,) = failures(f"changing_passes:{name}", text)
    assert failure.allow == (word,) and failure.message.endswith(f"--allow {word}") and failure.key.endswith(word)
    harvest = hunt(f"changing_passes:{name}", cases=[case(text)], allowed=allowed([word]))
    assert (harvest.failures, harvest.coverage.counts["passing"]) == ([], 1)


@pytest.mark.parametrize(("name", "word", "text"), INTENDED)
def test_values_are_compared_after_an_allowed_change(name, word, text, monkeypatch):
    monkeypatch.setenv("FAULTS", "Erf:wrong")
    (failure,) = failures(f"changing_passes:{name}", text, allowed=allowed([word]))
    assert (failure.key, failure.allow) == ("wrong-Erf-to-Sin", ())


def test_a_known_change_hides_no_wrong_value(monkeypatch):
    monkeypatch.setenv("FAULTS", "Erf:wrong")
    (failure,) = failures("changing_passes:renames", TWO, known=frozenset(["interface-rename"]))
    assert failure.key == "wrong-Erf-to-Sin"


def test_one_word_does_not_allow_another_change():
    (failure,) = failures("changing_passes:reorders", TWO, allowed=allowed(["rename", "dims"]))
    assert failure.allow == ("reorder",)
    assert failures("changing_passes:reorders", TWO, allowed=allowed(["interface"])) == []


def test_narrowing_is_not_allowed_as_widening():
    (failure,) = failures("changing_passes:narrows", CASTS.replace("to=10", "to=1"), allowed=allowed(["widen"]))
    assert (failure.kind, failure.allow) == ("value", ())


def test_the_last_bits_of_a_fold_are_no_finding(monkeypatch):
    text = "(float[4] x) => (float[4] y) <int64 n = {4}> { w = HannWindow(n) y = Mul(x, w) }"
    assert failures("changing_passes:folds_windows", text) == []
    monkeypatch.setenv("FAULTS", "window")
    assert [failure.key for failure in failures("changing_passes:folds_windows", text)] == ["wrong-HannWindow"]


def test_nor_is_what_the_same_fold_makes_of_them(monkeypatch):
    text = "(float[4] x) => (float[4] y) <int64 n = {4}> { w = HannWindow(n) s = Sign(w) y = Mul(x, s) }"
    assert failures("changing_passes:folds_windows", text) == []
    monkeypatch.setenv("FAULTS", "sign")
    assert [failure.kind for failure in failures("changing_passes:folds_windows", text)] == ["value"]


def test_the_last_bits_of_float64_are_no_finding(monkeypatch):
    text = "(double[4] x) => (double[4] y) <double k = {2}> { y = Mul(x, k) }"
    monkeypatch.setenv("NUDGE", "2e-14")
    assert failures("changing_passes:nudges_constants", text) == []
    monkeypatch.setenv("NUDGE", "1e-10")
    (failure,) = failures("changing_passes:nudges_constants", text)
    assert (failure.kind, failure.fp16, failure.key) == ("value", False, "wrong-float64-no-better-than-float32")


@pytest.mark.parametrize(("op", "count"), [("LayerNormalization", 0), ("Div", 1)])
def test_only_a_norm_may_be_folded_in_float32(op, count):
    constants = "<double[3] k = {0.1, 0.7, 2.3}, double[3] s = {1.1, 1.3, 1.7}>"
    text = f"() => (double[3] y) {constants} {{ n = {op}(k, s) y = Neg(n) }}"
    assert len(failures("changing_passes:folds_in_float32", text, reduces=False)) == count


def test_either_reading_of_a_disputed_form_is_no_finding(monkeypatch):
    constants = "<int32[2,4] c = {300, 300, 2049, 3, 3, 0, 3, 2049}, int64[1] k = {2}>"
    text = f"() => (int32[2,2] y) {constants} {{ y, i = TopK<sorted=0>(c, k) }}"
    assert failures("changing_passes:folds_on_onnxruntime", text, reduces=False) == []
    monkeypatch.setenv("FAULTS", "off")
    assert len(failures("changing_passes:folds_on_onnxruntime", text, reduces=False)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "() => (float[2] y) <float[2] k = {-30, -25}> { s = Sigmoid(k) y = Neg(s) }",
        """() => (float[1,1,1,1] y) <float[1,1,1] k = {-30}, float[1,4,1] w = {1, 1, 1, 1}>
            { s, h = LSTM<hidden_size=1>(k, w, w) y = Neg(s) }""",
        "() => (float[5] y, float[5] w) <int64 n = {5}> { b = BlackmanWindow(n) y = Abs(b) w = BlackmanWindow(n) }",
    ],
)
def test_the_last_bits_of_a_runtimes_fold_are_no_finding(text, monkeypatch):
    assert failures("changing_passes:folds_first_node", text, reduces=False) == []
    monkeypatch.setenv("FAULTS", "off")
    assert len(failures("changing_passes:folds_first_node", text, reduces=False)) == 1


def test_nor_is_a_fold_to_the_other_shape_of_a_disputed_form():
    pool = 'MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_LOWER">(k)'
    text = f"(float[1,1,4] x) => (float[1,1,4] y) <float[1,1,4] k = {{1, 2, 3, 4}}> {{ p = {pool} y = Add(x, p) }}"
    harvest = hunt("changing_passes:folds_first_node", cases=[case(text)], reduces=False)
    assert (harvest.failures, harvest.coverage.counts["passing"]) == ([], 0)


def test_weights_past_the_margin_may_overflow_in_a_fold(monkeypatch):
    text = (
        "(float[1,1,8] x) => (float[1,1,8] y) <float[1,1,1] w = {4}, float k = {%s}> { c = Conv(x, w) y = Mul(c, k) }"
    )
    assert failures("changing_passes:folds_factors", text % "3e38", reduces=False) == []
    monkeypatch.setenv("FAULTS", "off")
    assert len(failures("changing_passes:folds_factors", text % "1e10", reduces=False)) == 1


def test_a_float64_op_may_be_spelled_out_as_the_standard_does(monkeypatch):
    text = "(double[8] x) => (double[8] y) { y = HardSwish(x) }"
    assert failures("changing_passes:spells_hard_swish", text, reduces=False) == []
    monkeypatch.setenv("FAULTS", "off")
    assert len(failures("changing_passes:spells_hard_swish", text, reduces=False)) == 1


def test_the_last_bits_of_a_fold_in_a_branch_are_no_finding(monkeypatch):
    branches = "then_branch = a () => (float[4] p) { w = HannWindow(n) p = Abs(w) }"
    branches += ", else_branch = b () => (float[4] q) { q = Neg(x) }"
    text = f"(float[4] x, bool c) => (float[4] y) <int64 n = {{4}}> {{ y = If(c) <{branches}> }}"
    assert failures("changing_passes:folds_windows_in_branches", text, reduces=False) == []
    monkeypatch.setenv("FAULTS", "window")
    assert len(failures("changing_passes:folds_windows_in_branches", text, reduces=False)) == 1
