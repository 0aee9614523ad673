"""Compiled code stays inside its arrays. They lie against pages that cannot be touched, so a slip is a crash."""

import ctypes
import itertools
import mmap
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import proto, run_onnxruntime
from node_cases import CASES, plain

import graphcert
from graphcert.interp import segment, tape

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@pytest.fixture(params=["after", "before"])
def guarded(request, monkeypatch):
    """Copies an array next to a guard page. The tapes' results and working memory get one too."""

    def empty(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
        for page in (0, mmap.PAGESIZE + room):
            assert _mprotect(memory.ctypes.data + page, mmap.PAGESIZE, 0) == 0
        start = mmap.PAGESIZE + (room - size if request.param == "after" else 0)
        return memory[start : start + size].view(dtype).reshape(shape)

    def workspace(size):
        words = empty(-(-size // 64) * 8, np.int64)
        return words, words.ctypes.data

    def copy(array):
        found = empty(array.shape, array.dtype)
        found[...] = array
        return found

    monkeypatch.setattr(segment, "np", SimpleNamespace(empty=empty, array=np.array))
    monkeypatch.setattr(tape, "workspace", workspace)
    return copy


INDEXED = """Gather GatherElements GatherND Scatter ScatterElements ScatterND TensorScatter OneHot TopK
    MaxUnpool ReverseSequence LSTM RoiAlign GridSample DeformConv RotaryEmbedding Attention NegativeLogLikelihoodLoss
    SoftmaxCrossEntropyLoss Slice Pad Trilu CumSum Col2Im CenterCropPad Resize DFT STFT""".split()
COORDINATES = {"RoiAlign": 1, "GridSample": 1, "DeformConv": 2, "Resize": 1}


def bad_values(x, sizes):
    if x.dtype.kind == "f":
        return [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -1.0]
    ends = np.iinfo(x.dtype)
    return [ends.min, ends.max, ends.max // 4 + 1, -1, *sizes, *(-size - 1 for size in sizes)]


def with_bad_indices(op):
    """The op's node tests, each time with one value at the start or the end of one input replaced."""
    cases = [case for case in CASES.values() if [node.op_type for node in case.model.graph.node] == [op]]
    cases = [(case, list(map(np.asarray, plain(case.data_sets[0][0])))) for case in cases]
    cases = [(case, xs) for case, xs in cases if op in COORDINATES or any(x.dtype.kind == "i" for x in xs)]
    for case, arrays in cases[:: -(-len(cases) // 4)]:
        session, names = graphcert.Session(case.model, threads=1), [port.name for port in case.model.graph.input]
        feeds = dict(zip(names, arrays))
        for position, (name, x) in enumerate(feeds.items()):
            if x.size and (x.dtype.kind == "i" or position == COORDINATES.get(op)):
                for at, value in itertools.product({0, x.size - 1}, bad_values(x, {*arrays[0].shape, arrays[0].size})):
                    changed = x.copy()
                    changed.flat[at] = value
                    yield session, {**feeds, name: changed}


@pytest.mark.parametrize("op", INDEXED)
def test_a_bad_index_gives_a_result_or_a_message(guarded, op):
    seen = Counter()
    for session, feeds in with_bad_indices(op):
        try:
            seen[len(session.run(None, {name: guarded(x) for name, x in feeds.items()})) > 0] += 1
        except graphcert.GraphcertError:
            seen[False] += 1
    assert seen[True]
    assert seen[False] or op in ("OneHot", "GridSample", "DeformConv", "Attention", "Slice", "Trilu")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("c = Cast<to=9>(i) y = Compress<axis=0>(x, c)", "condition"),
        ("y = RNN<hidden_size=1>(x, w, w, , n)", "index 3 is out of range"),
        ('y = GRU<hidden_size=1, direction="reverse">(x, g, g, , n)', "index 3 is out of range"),
    ],
)
def test_a_length_past_the_data_is_refused(guarded, body, cause):
    text = "(float[2,1,1] x, int64[3] i, int32[1] n) => (y) <float[1,1,1] w = {1}, float[1,3,1] g = {1,1,1}>"
    feeds = {"x": np.ones((2, 1, 1), "f"), "i": np.ones(3, np.int64), "n": np.int32([3])}
    with pytest.raises(graphcert.GraphcertError, match=cause):
        graphcert.Session(proto(f"{text} {{ {body} }}")).run(None, {name: guarded(x) for name, x in feeds.items()})


STEPS = """<int64[2] last = {-1, -1}, int64[2] first = {-9999, -9999}, int64[2] zero = {0, 0}, int64[2] both = {0, 1},
    int64[2] end = {9999, 9999}, int64[2] back = {-1, -1}, int64[2] skip = {2, 2}, int64[2] bottom = {-1, 0},
    int64[2] top = {-9999, 9999}, int64[2] up = {-1, 1}>"""
OPERANDS = {
    "Identity({0})": lambda x: (x, x),
    "Transpose({0})": lambda x: (x.T, x),
    "Slice({0}, last, first, both, back)": lambda x: (x[::-1, ::-1], x),
    "Slice({0}, bottom, top, both, up)": lambda x: (x[::-1], x),
    "Slice({0}, zero, end, both, skip)": lambda x: (x.repeat(2, 0).repeat(2, 1)[:-1, :-1], x),
    "Expand({0}, {0}_shape)": lambda x: (x[:1], x[[0] * len(x)]),
    "Expand({0}, {0}_shape) ": lambda x: (x[:, :1], x[:, [0] * x.shape[1]]),
}
"""Each view of an operand, with what is stored and the matrix that the view shows."""


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8"), ("float16", "f2"), ("int32", "i4")])
def test_a_product_reads_strided_operands_within_their_bounds(guarded, name, dtype):
    rng = np.random.default_rng(0)
    views = list(OPERANDS)
    for left, right in [*zip(views, views), *zip(views, views[3:] + views[:3])]:
        text = f"""({name}[A,B] a, {name}[C,D] b, int64[2] a_shape, int64[2] b_shape) => (y) {STEPS} {{
            p = {left.format("a")} q = {right.format("b")} y = MatMul(p, q) }}"""
        session = graphcert.Session(proto(text), threads=1)
        for m, k, n in [(1, 1, 1), (5, 3, 7), (7, 129, 17), (13, 2, 32), (1, 131, 271)]:
            stored_a, a = OPERANDS[left](rng.integers(-2, 3, (m, k)).astype(dtype))
            stored_b, b = OPERANDS[right](rng.integers(-2, 3, (k, n)).astype(dtype))
            feeds = {"a": guarded(stored_a), "b": guarded(stored_b), "a_shape": [m, k], "b_shape": [k, n]}
            np.testing.assert_array_equal(session.run(None, feeds)[0], a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("attributes", ["", "<strides=[2,3]>", "<dilations=[2,2]>", "<pads=[1,0,2,1]>"])
def test_a_convolution_reads_its_windows_within_bounds(guarded, attributes):
    model = proto(f"(float[N,C,H,W] x, float[M,C,3,3] w) => (float[N,M,?,?] y) {{ y = Conv{attributes}(x, w) }}")
    rng, session = np.random.default_rng(0), graphcert.Session(model, threads=1)
    for channels, width in [(1, 5), (3, 11), (15, 19)]:
        shapes = {"x": (2, channels, 7, width), "w": (5, channels, 3, 3)}
        feeds = {name: rng.integers(-2, 3, shape).astype("f") for name, shape in shapes.items()}
        (y,) = session.run(None, {name: guarded(x) for name, x in feeds.items()})
        np.testing.assert_array_equal(y, run_onnxruntime(model, feeds)[0])
