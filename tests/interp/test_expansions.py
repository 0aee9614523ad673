"""Dequantized weights are never stored whole, and give the bits that they would if they were."""

import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from graphs import ops, run
from single_ops import floats, with_microsoft, with_weights

import graphcert
from graphcert.graph.read import read_model
from graphcert.interp import terms, workers
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.panels import Panels
from graphcert.interp.values import Mode, from_arrays

ROWS, COLUMNS = 1001, 1063
"""Odd, so that every second row of a packed weight starts in the middle of a byte."""
BLOCKS = -(-COLUMNS // 32)


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, np.int16).astype(dtype)


def blocked(dtype, scale=np.float32):
    scales = (floats(ROWS, BLOCKS) / 8).astype(scale)
    return {"q": integers(dtype, ROWS, COLUMNS), "s": scales, "z": integers(dtype, ROWS, BLOCKS)}


def in_bytes(bits):
    zeros = integers(np.uint8, ROWS, -(-BLOCKS * bits // 8))
    return {"q": integers(np.uint8, ROWS, BLOCKS, 4 * bits), "s": floats(ROWS, BLOCKS), "z": zeros}


W = "w = DequantizeLinear<axis=1, block_size=32>(q, s, z)"
BITS = f"y = com.microsoft.MatMulNBits<K={COLUMNS}, N={ROWS}, block_size=32, bits=%d>(wide, q, s, z)"
CASES = {
    "on the right": (f"{W} y = MatMul(tall, w)", blocked(ml_dtypes.int4)),
    "on the left": (f"{W} t = Transpose(wide) y = MatMul(w, t)", blocked(ml_dtypes.uint4)),
    "transposed": (f"{W} y = Gemm<transB=1>(wide, w)", blocked(ml_dtypes.int2)),
    "transposed on the left": (f"{W} y = Gemm<transA=1, transB=1>(w, tall)", blocked(ml_dtypes.uint2)),
    "in halves": (f"{W} h = Cast<to=10>(tall) y = MatMul(h, w)", blocked(ml_dtypes.int4, np.float16)),
    "gathered": (f"{W} y = Gather(w, ids)", blocked(ml_dtypes.int4)),
    "gathered across": (f"{W} y = Gather<axis=1>(w, ids)", blocked(np.int8)),
    "tied, across a tape's end": (
        f"{W} t = Transpose(w) e = Gather(w, ids) n = NonZero(ids) y = MatMul(e, t)",
        blocked(ml_dtypes.int4),
    ),
    "in a branch": (
        f"""{W} y = If(flag) <then_branch = a () => (float[?,?] p) {{ p = MatMul(tall, w) }},
        else_branch = b () => (float[?,?] g) {{ g = Gather(w, ids) }}>""",
        blocked(ml_dtypes.int4),
    ),
    "sliced and batched": (
        f"""{W} shape = Constant<value_ints=[7, 143, {COLUMNS}]>() r = Reshape(w, shape)
        from = Constant<value_ints=[3]>()
        to = Constant<value_ints=[140]>() axis = Constant<value_ints=[1]>() p = Slice(r, from, to, axis)
        t = Transpose(wide) y = MatMul(p, t)""",
        blocked(ml_dtypes.uint4),
    ),
    "integers": ("b = Cast<to=3>(tall) y = MatMulInteger(b, q)", {"q": integers(np.int8, ROWS, COLUMNS)}),
    **{f"MatMulNBits of {bits}": (BITS % bits, in_bytes(bits)) for bits in (2, 4, 8)},
}


def model_of(case):
    body, weights = CASES[case]
    ports = f"(float[M,{ROWS}] tall, float[M,{COLUMNS}] wide, int64[3] ids, bool flag) => (y)"
    return with_weights(with_microsoft(f"{ports} {{ {body} }}", 25), weights)


def feeds(rows):
    ids = np.array([ROWS - 1, -2, 3])
    return {"tall": floats(rows, ROWS), "wide": floats(rows, COLUMNS), "ids": ids, "flag": np.array(True)}


@pytest.mark.parametrize("case", [case for case in CASES if case != "sliced and batched"])  # Those are stored.
def test_a_run_needs_far_less_memory_than_the_unpacked_weights_would(case, monkeypatch):
    model, inputs = model_of(case), feeds(2)
    graphcert.Session(model, threads=1).run(None, inputs)  # Whatever is loaded once is then loaded.
    session = graphcert.Session(model, threads=1)
    monkeypatch.setattr(workers._local, "kept", None)
    tracemalloc.start()
    session.run(None, inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * ROWS * COLUMNS


@pytest.mark.parametrize(("block", "columns", "zeros"), [(16, 203, True), (32, 192, False), (128, 131, True)])
@pytest.mark.parametrize("scale", [np.float32, np.float16])
def test_nibbles_that_a_product_dequantizes_have_the_bits_of_stored_weights(block, columns, zeros, scale, monkeypatch):
    depth, name = 384, "float" if scale is np.float32 else "float16"
    weights = {
        "q": integers(np.uint8, columns, depth // block, block // 2),
        "s": floats(columns, depth // block).astype(scale),
    }
    weights |= {"z": integers(np.uint8, columns, -(-depth // block // 2))} if zeros else {}
    node = f"y = com.microsoft.MatMulNBits<K={depth}, N={columns}, block_size={block}>(x, {', '.join(weights)})"
    model = with_weights(with_microsoft(f"({name}[M,{depth}] x) => (y) {{ {node} }}"), weights)
    inputs = [{"x": floats(rows, depth).astype(scale)} for rows in (1, 7, 200)]
    with monkeypatch.context() as patch:
        patch.setattr(Panels, "of", None)
        computed = [graphcert.Session(model, threads=2).run(None, feed)[0] for feed in inputs]
    monkeypatch.setattr(terms, "LARGE", np.inf)
    for y, feed in zip(computed, inputs):
        np.testing.assert_array_equal(y, graphcert.Session(model).run(None, feed)[0], strict=True)


@pytest.mark.parametrize("case", CASES)
def test_the_bits_are_those_of_stored_weights(case, monkeypatch):
    model = model_of(case)
    packed, plain = read_model(model).graph, read_model(model).graph
    unpacked = {name: from_arrays(weight.array) for name, weight in plain.constants.items()}

    def results(graph, mode, threads, rows, **weights):
        inputs = {name: from_arrays(x) for name, x in feeds(rows).items()}
        return Interpreter(mode, threads).run(graph, inputs | weights, Run())[0].array

    uses = [(Mode.STRICT, 1, 1), (Mode.EXACT, 3, 7)]
    computed = [results(packed, *use) for use in uses]
    monkeypatch.setattr(terms, "LARGE", np.inf)
    plain = replace(plain, constants={})
    for y, use in zip(computed, uses):
        np.testing.assert_array_equal(y, results(plain, *use, **unpacked), strict=True)


def test_many_rows_take_the_weights_as_the_second_operand():
    graph, inputs = read_model(model_of("MatMulNBits of 4")).graph, feeds(ROWS + 1)
    (few,) = run(graph, {**inputs, "wide": inputs["wide"][-3:]})
    np.testing.assert_array_equal(run(graph, inputs)[0][-3:], few)


def test_a_weight_of_4_bits_is_unpacked_only_for_who_asks():
    model = model_of("on the right")
    graph = read_model(model).graph
    run(graph, feeds(1))
    assert "array" not in vars(graph.constants["q"])
    np.testing.assert_array_equal(graph.constants["q"].array, onnx.numpy_helper.to_array(model.graph.initializer[0]))


def test_dequantized_weights_can_still_be_an_output_or_the_operand_of_any_op():
    weights = blocked(ml_dtypes.int4)
    model = with_weights(
        with_microsoft(f"(float x) => (w, y, p) {{ {W} y = Add(w, x) p = Gemm<transB=1>(w, w) }}", 21), weights
    )
    q, s, z = (x.astype("f") for x in weights.values())
    expected = (q - z.repeat(32, 1)[:, :COLUMNS]) * s.repeat(32, 1)[:, :COLUMNS]
    w, y, p = graphcert.Session(model).run(None, {"x": np.float32(1)})
    np.testing.assert_array_equal([w, y], [expected, expected + 1])
    np.testing.assert_allclose(p[:2], expected[:2] @ expected.T, atol=1e-2)


@pytest.mark.parametrize("case", ["on the right", "gathered", "MatMulNBits of 4"])
def test_optimize_leaves_them_packed(case):
    model = model_of(case)
    result = graphcert.optimize(model, dims={"M": (1, 2)}).model
    assert ops(result) == ops(model) and result.ByteSize() < 1.01 * model.ByteSize()


@pytest.mark.parametrize("axis", [1, 2])
def test_a_few_elements_of_many_gathered_rows(axis):
    text = f"""(float[100,384] table, int64[1,L] ids, int64 at) => (y) {{
        e = Gather(table, ids) y = Gather<axis={axis}>(e, at) }}"""
    feed = {"table": floats(100, 384), "ids": np.arange(99, 4, -1)[None], "at": np.array(-2)}
    (y,) = graphcert.Session(with_microsoft(text)).run(None, feed)
    np.testing.assert_array_equal(y, feed["table"][feed["ids"]].take(-2, axis))
