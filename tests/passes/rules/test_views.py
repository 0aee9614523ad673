import pytest
from outcomes import becomes


def chain(shape, steps):
    """Each step is an op with its permutation, target or axes."""
    lines = []
    for i, (op, values) in enumerate(steps):
        if op == "Transpose":
            lines.append(f"v{i + 1} = Transpose<perm={values}>(v{i})")
        elif values is None:
            lines.append(f"v{i + 1} = {op}(v{i})")
        else:
            lines.append(f"c{i} = Constant<value_ints={values}>() v{i + 1} = {op}(v{i}, c{i})")
    return f"(float[{shape}] v0) => (float[?] y) {{ {' '.join(lines)} y = Abs(v{len(steps)}) }}"


@pytest.mark.parametrize(
    ("shape", "steps", "expected"),
    [
        ("N,3,4", [("Transpose", [1, 2, 0]), ("Transpose", [2, 0, 1])], ""),
        ("N,3,4", [("Transpose", [1, 2, 0]), ("Transpose", [1, 2, 0])], "Transpose"),
        ("N,4", [("Unsqueeze", [1]), ("Squeeze", [-2])], ""),
        ("N,4", [("Unsqueeze", [0]), ("Unsqueeze", [-1])], "Unsqueeze"),
        ("N,12", [("Reshape", [0, 3, 4]), ("Reshape", [0, 2, 6])], "Reshape"),
        ("N,12", [("Reshape", [0, 3, 4]), ("Flatten", None)], ""),
        ("N,4", [("Unsqueeze", [1]), ("Transpose", [1, 0, 2]), ("Squeeze", [0])], ""),
        ("N,4", [("Unsqueeze", [1]), ("Transpose", [2, 1, 0]), ("Squeeze", [1])], "Transpose"),
        ("2,3,S,8", [("Reshape", [6, -1, 8]), ("Transpose", [0, 2, 1]), ("Reshape", [2, 3, 8, -1])], "Transpose"),
        ("N,6", [("Reshape", [0, 2, 3]), ("Transpose", [0, 2, 1]), ("Reshape", [0, 6])], "Reshape Transpose Reshape"),
        ("2,3", [("Transpose", [1, 0]), ("Reshape", [2, 3]), ("Transpose", [1, 0])], "Transpose Reshape Transpose"),
        ("N,4", [("Unsqueeze", [1]), ("Exp", None), ("Squeeze", [1])], "Exp"),
        ("N,4", [("Unsqueeze", [2]), ("Softmax", None), ("Squeeze", [2])], "Unsqueeze Softmax Squeeze"),
        ("N,4", [("Transpose", [1, 0]), ("Relu", None), ("Transpose", [1, 0])], "Relu"),
        ("N,4", [("Transpose", [1, 0]), ("Softmax", None), ("Transpose", [1, 0])], "Softmax"),
        ("N,3,4", [("ReduceMax<keepdims=0>", [1]), ("Unsqueeze", [1])], "ReduceMax"),
        ("N,3,4", [("ReduceMax<keepdims=0>", [1]), ("Unsqueeze", [2])], "ReduceMax Unsqueeze"),
    ],
)
def test_a_chain_of_views(shape, steps, expected):
    becomes(chain(shape, steps), f"{expected} Abs".strip())


def test_axes_are_attributes_in_old_opsets():
    text = "(float[N] x) => (float[1,N,1] y) { a = Unsqueeze<axes=[0]>(x) y = Unsqueeze<axes=[2]>(a) }"
    becomes(text, "Unsqueeze", 11)


def test_a_constant_is_transposed_along():
    text = """(float[N,3] x) => (float[N,3] y) <float[3,1] b = {1, 2, 3}>
        { t = Transpose(x) s = Sub(b, t) y = Transpose(s) }"""
    becomes(text, "Sub")


def test_a_view_that_is_an_output_too_stays():
    becomes(
        "(float[N,3] x) => (float[3,N] t, float[N,3] y) { t = Transpose(x) u = Transpose(t) y = Abs(u) }",
        "Transpose Abs",
    )


def test_keys_that_are_transposed_by_way_of_three_axes():
    """The Reshapes have cases for an empty `past + new`, which is not empty where either part is."""
    text = """(float[B,2,P,4] past, float[B,2,S,4] new) => (float[B,2,4,?] y)
        <int64[1] rest = {-1}, int64[1] four = {4}>
        { k = Concat<axis=2>(past, new) lead = Shape<end=2>(k) n = Shape<start=2, end=3>(k)
          flat = Concat<axis=0>(rest, n, four) f = Reshape(k, flat) t = Transpose<perm=[0, 2, 1]>(f)
          back = Concat<axis=0>(lead, four, n) y = Reshape(t, back) }"""
    becomes(text, "Concat Transpose")


def test_a_reshape_that_changes_an_empty_shape_stays_where_that_shows():
    text = """(float[B,S] x) => (float[?,S] y) <int64[1] rest = {-1}, float two = {2}>
        { s = Shape<start=1>(x) t = Concat<axis=0>(rest, s) r = Reshape<allowzero=1>(x, t) y = Mul(r, two) }"""
    becomes(text, "Shape Concat Reshape Mul")
