from itertools import combinations

import numpy as np
import pytest
from graphs import constant
from outcomes import becomes, stays

END = 2**63 - 1


def vector(name, *values):
    return f"{name} = Constant<value=int64[{len(values)}] {{{', '.join(map(str, values))}}}>()"


def sliced(result, x, start, end, axis, step=1):
    operands = {f"{result}_{name}": value for name, value in zip("abcd", (start, end, axis, step))}
    return " ".join([*(vector(*item) for item in operands.items()), f"{result} = Slice({x}, {', '.join(operands)})"])


def operands(model):
    return [constant(model, name).tolist() for name in model.graph.node[0].input[1:]]


@pytest.mark.parametrize(
    "computed", [names for count in range(1, 5) for names in combinations("seat", count)], ids="".join
)
def test_slice_operands_that_follow_from_shapes_become_constants(computed):
    known = {"s": (3, 3), "e": (1, 8), "a": (4, 1), "t": (2, 2)}
    lines = [
        f"{name} = Shape<start={axis}, end={axis + 1}>(x)" if name in computed else vector(name, value)
        for name, (axis, value) in known.items()
    ]
    text = f"(float[N,8,2,3,1] x) => (float[N,3,2,3,1] y) {{ {' '.join(lines)} y = Slice(x, s, e, a, t) }}"
    assert operands(becomes(text, "Slice")) == [[3], [8], [1], [2]]


@pytest.mark.parametrize(
    ("cut", "normal"),
    [
        ((-3, END, -2), [[5], [8], [1]]),
        ((-100, -1, 1), [[0], [7], [1]]),
        ((5, 2, 1), [[5], [5], [1]]),
        ((0, -1, 0), [[0], [-1], [0]]),
        ((0, 1000, 0), [[0], [1000], [0]]),
        ((0, END, 0, 2), [[0], [END], [0], [2]]),
        ((-1, -END, 1, -1), [[-1], [-END], [1], [-1]]),
    ],
)
def test_a_slice_is_normalized(cut, normal):
    assert operands(becomes(f"(float[N,8,1] x) => (float[?,?,1] y) {{ {sliced('y', 'x', *cut)} }}", "Slice")) == normal


@pytest.mark.parametrize(
    "body",
    [
        sliced("s", "x", 0, END, 0),
        sliced("s", "x", -8, 8, -2),
        sliced("s", "x", -1, -END, 2, -1),
        f"{vector('a', 0, 0, 0)} e = Shape(x) s = Slice(x, a, e)",
    ],
)
def test_a_slice_that_takes_everything_is_gone(body):
    becomes(f"(float[N,8,1] x) => (float[N,8,1] y) {{ {body} y = Abs(s) }}", "Abs")


def test_a_backward_slice_that_runtimes_disagree_on_stays():
    stays(f"""(float[8] x) => (float[?] y) <int64[1] s = {{3}}, int64[1] e = {{{END}}}, int64[1] back = {{-1}}>
        {{ y = Slice(x, s, e, back, back) }}""")


def test_a_bound_that_is_an_input_stays():
    stays("(float[8] x, int64[1] e) => (float[?] y) <int64[1] s = {0}> { y = Slice(x, s, e) }")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((1, 4, 0), (0, END, 1, 2), "Slice"),
        ((1, 4, 0), (1, END, 0, 2), "Slice"),
        ((0, -1, 0), (1, 2, 0), "Slice Slice"),
        ((0, END, 0, 2), (1, 2, 0), "Slice Slice"),
    ],
)
def test_two_slices(first, second, expected):
    becomes(f"(float[N,M] x) => (float[?,?] y) {{ {sliced('s', 'x', *first)} {sliced('y', 's', *second)} }}", expected)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((0, 3), (3, END), "Split"),
        ((3, 8), (0, -5), "Split"),
        ((0, 4), (3, 8), "Slice Slice"),
        ((0, 3), (3, 7), "Slice Slice"),
    ],
)
def test_slices_that_share_out_an_axis_are_a_split(first, second, expected):
    body = f"{sliced('p', 'x', *first, 1)} {sliced('q', 'x', *second, -1)}"
    becomes(f"(float[N,8] x) => (float[N,?] p, float[N,?] q) {{ {body} }}", expected, 11)


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        ((0, 2, 1), "Abs"),
        ((-3, END, 1), "Abs"),
        ((3, 5, 1), "Slice Abs"),
        ((1, 3, 1), "Concat Slice Abs"),
        ((0, 2, 0), "Concat Slice Abs"),
    ],
)
def test_a_slice_of_one_part_of_a_concat(cut, expected):
    body = f"c = Concat<axis=1>(a, b) {sliced('s', 'c', *cut)} y = Abs(s)"
    becomes(f"(float[N,2] a, float[N,3] b) => (float[?,?] y) {{ {body} }}", expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("c = Concat<axis=1>(x, x) r = Concat<axis=-1>(c, x)", "Concat"),
        ("c = Concat<axis=0>(x, x) d = Neg(c) r = Concat<axis=1>(c, d)", "Concat Neg Concat"),
        ("r = Concat<axis=0>(none, x)", ""),
        ("a, b = Split<axis=1, num_outputs=2>(x) r = Concat<axis=1>(a, b)", ""),
        ("a, b = Split<axis=1, num_outputs=2>(x) r = Concat<axis=1>(b, a)", "Split Concat"),
        ("a, b = Split<axis=1, num_outputs=2>(x) r = Concat<axis=0>(a, b)", "Split Concat"),
        (f"{vector('p', 0, 0, 0, 0)} r = Pad(x, p)", ""),
        (f"{vector('p', 0, 1, 0, -1)} r = Pad(x, p)", "Pad"),
        ("s = SequenceConstruct(none, x) r = SequenceAt(s, last)", ""),
        ("s = SplitToSequence<axis=1>(x, three) r = SequenceAt(s, last)", "Split"),
        ("s = SplitToSequence<axis=1, keepdims=0>(x) r = SequenceAt(s, last)", "Gather"),
        ("s = SplitToSequence(x) r = SequenceAt(s, last)", "SplitToSequence SequenceAt"),
        (f"{vector('i', 0, 1, 2, 3)} r = Gather<axis=1>(x, i)", ""),
        (f"{vector('i', 0, 1, 3, 2)} r = Gather<axis=1>(x, i)", "Gather"),
        (f"{vector('i', 0, 1, 2)} r = Gather(x, i)", "Gather"),
        (f"{vector('i', 3, 1)} g = Gather<axis=1>(x, i) r = Gather<axis=-1>(g, last)", "Gather"),
        (f"{vector('i', 3, 1)} g = Gather<axis=1>(x, i) r = Gather(g, last)", "Gather Gather"),
    ],
)
def test_joins_sequences_and_gathers(body, expected):
    text = f"""(float[N,4] x) => (float[?,?] y) <float[0,4] none = {{}}, int64 last = {{-1}}, int64 three = {{3}}>
        {{ {body} y = Abs(r) }}"""
    becomes(text, f"{expected} Abs".strip())


def with_positions(output, body):
    return f"""(float[B,S] x) => ({output} y) <int64 zero = {{0}}, int64 one = {{1}}, int64 minus = {{-1}},
        int64 huge = {{{2**62}}}, int64[1] front = {{0}}, int64[1] back = {{-1}}>
        {{ s = Shape(x) n = Gather(s, one) r = Range(zero, n, one) {body} }}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = GreaterOrEqual(r, zero)", "Shape Expand"),
        ("y = Less(r, zero)", "Shape Expand"),
        ("y = GreaterOrEqual(r, one)", "Shape Gather Range GreaterOrEqual"),
        ("m = Mul(r, minus) y = GreaterOrEqual(m, zero)", "Shape Gather Range Mul GreaterOrEqual"),
        ("m = Mul(r, huge) y = GreaterOrEqual(m, zero)", "Shape Gather Range Mul GreaterOrEqual"),
    ],
)
def test_positions_compared_with_a_bound(body, expected):
    becomes(with_positions("bool[S]", body), expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("i = Unsqueeze(r, front) y = Gather<axis=1>(x, i)", "Unsqueeze"),
        ("i = Add(r, minus) y = Gather<axis=1>(x, i)", "Shape Gather Range Add Gather"),
        ("y = Gather(x, r)", "Shape Gather Range Gather"),
    ],
)
def test_a_gather_of_every_position_in_order_is_a_view(body, expected):
    becomes(with_positions("float[?,?]", body), expected)


@pytest.mark.parametrize(
    ("shape", "cuts", "expected"),
    [
        ("N,8", [(5, 6), (0, 1), (-1, END)], "Gather"),
        ("N,8", [(1, 3), (3, 4)], "Slice"),
        ("N,8", [(5, 8), (0, 3)], "Slice Slice Concat"),  # Gather would copy single elements.
        ("N,8,64", [(5, 8), (0, 3)], "Gather"),
        ("N,8,64", [(4, 8), (0, 4)], "Gather"),
        ("N,M,64", [(1, 2), (0, 1)], "Slice Slice Concat"),
    ],
)
def test_slices_that_are_joined(shape, cuts, expected):
    slices = [
        f"{vector(f's{i}', a)} {vector(f'e{i}', b)} p{i} = Slice(x, s{i}, e{i}, one)" for i, (a, b) in enumerate(cuts)
    ]
    parts = ", ".join(f"p{i}" for i in range(len(cuts)))
    text = f"""(float[{shape}] x) => (float[{",".join("?" for _ in shape.split(","))}] y) <int64[1] one = {{1}}>
        {{ {" ".join(slices)} y = Concat<axis=1>({parts}) }}"""
    becomes(text, expected)


def test_picked_columns_that_are_stacked_beside_another_value():
    text = """(float[N,8] x, float[N,2] z) => (float[N,4] y) <int64 i = {6}, int64 j = {-7}, int64[1] one = {1}>
        { a = Gather<axis=1>(x, i) b = Gather<axis=1>(x, j) p = Unsqueeze(a, one) q = Unsqueeze(b, one)
          y = Concat<axis=1>(z, p, q) }"""
    becomes(text, "Gather Concat")


@pytest.mark.parametrize(
    ("first", "second"), [((1, 8, 2), (1, 9, 2)), ((-1, -9, -1), (2, 9, 3)), ((1, 7, 3), (1, -9, -1))]
)
def test_strided_slices_of_a_fixed_axis_merge(first, second):
    bounds = " ".join(vector(name, bound) for name, bound in zip("abcdef", first + second))
    text = f"""(float[N,8] x) => (float[N,?] y) <int64[1] one = {{1}}>
        {{ {bounds} s = Slice(x, a, b, one, c) y = Slice(s, d, e, one, f) }}"""
    becomes(text, "Slice")


def test_a_grid_over_rows_that_may_be_none_reads_each_row_on_its_own():
    text = """(float[B,T] mask, float[B,N] x) => (float[B,N] y) <int64 zero = {0}, int64 one = {1}, int64[1] v1 = {1},
        int64[1] last = {-1}> { s = Shape(x) b = Gather(s, zero) n = Gather(s, one) rows = Range(zero, b, one)
          columns = Range(zero, n, one) down = Unsqueeze(rows, v1) i = Expand(down, s) j = Expand(columns, s)
          p = Unsqueeze(i, last) q = Unsqueeze(j, last) at = Concat<axis=-1>(p, q) y = GatherND(mask, at) }"""
    sizes = [(2, 4, 3), (0, 1, 3), (2, 2, 0)]
    feeds = [{"mask": np.arange(b * t, dtype="f").reshape(b, t), "x": np.ones((b, n), "f")} for b, t, n in sizes]
    becomes(text, "Shape Gather Gather Range Range Unsqueeze Shape Expand GatherElements", feeds=feeds)


def test_rows_that_are_joined_end_to_end_are_no_gather():
    stays("""(float[4,N] x) => (float[?] y) <int64 i = {2}, int64 j = {0}>
        { a = Gather(x, i) b = Gather(x, j) y = Concat<axis=0>(a, b) }""")
