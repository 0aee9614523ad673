import pytest
from outcomes import becomes

APPENDED = "e = SequenceEmpty() f = SequenceInsert(e, a) s = SequenceInsert(f, b)"


@pytest.mark.parametrize(
    ("body", "rank", "expected"),
    [
        (f"{APPENDED} r = ConcatFromSequence<axis=-1>(s)", 2, "Concat"),
        (f"{APPENDED} r = ConcatFromSequence<axis=1, new_axis=1>(s)", 3, "Concat Reshape"),
        (f"{APPENDED} r = ConcatFromSequence<axis=-1, new_axis=1>(s)", 3, "Unsqueeze Unsqueeze Concat"),
        (f"{APPENDED} t = SequenceInsert(s, b, last) r = ConcatFromSequence<axis=0>(t)", 2, "Concat"),
        (f"{APPENDED} t = SequenceErase(s, first) r = ConcatFromSequence<axis=0>(t)", 2, ""),
        (f"{APPENDED} t = SequenceErase(s) r = SequenceAt(t, last)", 2, ""),
        (f"{APPENDED} r = SequenceAt(s, at)", 2, "SequenceEmpty SequenceInsert SequenceInsert SequenceAt"),
        ("s = SplitToSequence(a) r = ConcatFromSequence<axis=0>(s)", 2, ""),
        ("s = SplitToSequence<keepdims=0>(a) r = ConcatFromSequence<axis=1, new_axis=1>(s)", 2, "Transpose"),
        ("s = SplitToSequence<axis=1>(a, two) r = ConcatFromSequence<axis=0>(s)", 2, "Split Concat"),
        ("s = SplitToSequence(a) r = ConcatFromSequence<axis=1>(s)", 2, "SplitToSequence ConcatFromSequence"),
        ("s = SplitToSequence<keepdims=0>(a) r = SequenceAt(s, at)", 1, "Gather"),
    ],
)
def test_a_sequence_that_is_used_at_once(body, rank, expected):
    text = f"""(float[N,4] a, float[N,4] b, int64 at) => (float[{",".join("?" * rank)}] y)
        <int64 first = {{0}}, int64 last = {{-1}}, int64 two = {{2}}> {{ {body} y = Abs(r) }}"""
    becomes(text, f"{expected} Abs".strip())
