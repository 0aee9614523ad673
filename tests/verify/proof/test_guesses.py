"""A guessed fusion is proved only if it agrees with the original on rows that see no key, too."""

import pytest
from attention_graphs import BIASED, CAUSAL, FLAGS, GUARDED, LOWEST, PADDING, ROWS, added, attention, feeds, text
from graphs import graph, proto, run_onnxruntime

import graphcert
from graphcert import build, rule
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.meaning.guesses import GuessProver
from graphcert.verify.proposals import Proposals


def multi_head(inputs, attrs="", mask="", before="", after="y = Identity(r)"):
    op = f"com.microsoft.MultiHeadAttention<num_heads=2, scale=0.5 {attrs}>"
    return text(inputs, f'{before} r = {op}(q, k, v, "" {mask}) {after}')


def by_keys(fill, attrs="", **parts):
    return multi_head(FLAGS, f", mask_filter_value={fill} {attrs}", ", flags", "flags = Cast<to=6>(mask)", **parts)


def standard(inputs, mask):
    return text(inputs, f"{mask} y = Attention<q_num_heads=2, kv_num_heads=2, scale=0.5>(q, k, v, given)")


def proof(before, after):
    return GuessProver(Analyzer(), Proposals()).prove(graph(before, 24), graph(after, 24))


ZEROED = "nan = IsNaN(r) y = Where(nan, zero, r)"
BY_LOWEST = attention(FLAGS, f"{PADDING} {added('lowest')}")
BY_INFINITY = attention(FLAGS, f"{PADDING} {added('endless')}", GUARDED)
BOTH = f"{PADDING} {CAUSAL} both = And(keep, earlier)"
TWICE = attention(
    FLAGS, f"{PADDING} {CAUSAL} c = Where(earlier, s, lowest) b = Where(keep, zero, lowest) m = Add(c, b)"
)
FULL = f"{PADDING} sizes = Shape<start=1, end=2>(q) unit = Abs(last) to = Concat<axis=0>(sizes, unit)"
FULL += " given = Expand(keep, to)"

RIGHT = {
    "another absorbing fill": (BY_LOWEST, by_keys("-1e38")),
    "the guard behind the values": (BY_INFINITY, by_keys("-inf", after=ZEROED)),
    "the standard's zeros": (BY_INFINITY, standard(FLAGS, FULL)),
    "one fill for both masks": (
        attention(FLAGS, f"{BOTH} {added('lowest', 'both')}"),
        by_keys(LOWEST, ", unidirectional=1"),
    ),
}
WRONG = {
    "a mix for zeros": (BY_INFINITY, by_keys(LOWEST)),
    "zeros for a mix": (BY_LOWEST, standard(FLAGS, FULL)),
    "NaN for zeros": (BY_INFINITY, by_keys("-inf")),
    "a guard with another result": (BY_INFINITY, by_keys("-inf", after=ZEROED.replace("zero,", "half,"))),
    "a fill that absorbs nothing": (BY_LOWEST, by_keys("-1e9")),
    "a mild fill, selected and added": (attention(FLAGS, f"{PADDING} m = Where(keep, s, mild)"), by_keys("-1e4")),
    "fills that add up": (TWICE, by_keys(LOWEST, ", unidirectional=1")),
    "later keys in a blind row": (
        attention(FLAGS, f"{BOTH} {added('endless', 'both')}", GUARDED),
        by_keys("-inf", ", unidirectional=1", after=ZEROED),
    ),
    "a guard that a float mask wakes": (
        attention(BIASED, "m = Add(s, bias)", GUARDED),
        multi_head(BIASED, mask=', "", bias'),
    ),
    "a coarse fill that is taken off first": (
        attention(FLAGS, f"{PADDING} b = Where(keep, zero, mild) t = Add(s, b) m = Sub(t, b)").replace(
            "-10000", "-1e9"
        ),
        multi_head(FLAGS),
    ),
    "a query that does not see itself": (
        attention(ROWS, f"{CAUSAL.replace('LessOrEqual', 'Less')} {added('lowest', 'earlier')}"),
        multi_head(ROWS, ", unidirectional=1"),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right(name):
    proved = proof(*RIGHT[name])
    assert proved.level >= Level.MEANING and not proved.loses_nan


@pytest.mark.parametrize("name", WRONG)
def test_wrong(name):
    assert proof(*WRONG[name]).level is Level.INTERFACE


def test_a_nan_that_becomes_a_number_is_said():
    unguarded = attention(FLAGS, f"{PADDING} {added('endless')}")
    assert proof(unguarded, standard(FLAGS, FULL)).loses_nan


def test_onnxruntime_takes_the_lowest_float_for_hidden_and_verify_knows():
    before = proto(attention(BIASED, "m = Add(s, bias)"), 23)
    after = proto(standard(BIASED, "given = Identity(bias)"), 23)
    (mix,), (zeros,) = (run_onnxruntime(model, feeds(before)) for model in (before, after))
    assert mix[2].all() and not zeros[2].any()
    verified = graphcert.verify_rewrite(before, after)
    assert verified.verdict == "inconclusive" and "lowest float" in verified.message


def test_noise_does_not_hide_what_a_blind_row_gives():
    before = proto(attention(BIASED, "m = Add(s, bias)"), 23)
    after = proto(standard(BIASED, "seen = Greater(bias, lowest) given = Where(seen, bias, endless)"), 23)
    assert graphcert.verify_rewrite(before, after, dims={"S": (4, 9)}).verdict == "different"


def test_a_wrong_guess_is_no_fault_and_the_next_is_tried():
    @rule("Add(x, x)", guesses=2)
    def doubled(x, guess):
        return build("Mul", x, 3 - guess)

    result = graphcert.optimize(
        proto("(float[N] x) => (float[N] y) { y = Add(x, x) }"), rules=[doubled], passes=["custom"]
    )
    certificate = result.certificate
    assert [r.rule for r in certificate.rewrites] == ["doubled"] and not certificate.rejected + certificate.declined
    assert result.model.graph.initializer[0].raw_data == b"\0\0\0\x40"
