"""Random chains of views, broadcasts, reductions, gathers and products, against NumPy.

Sizes straddle the block of 512 elements. Floats hold small integers, so that every order of summation is exact and
the results must be equal.
"""

import math
import os

import numpy as np
import pytest
from graphs import run
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper, printer
from stepping import run_by_steps

from graphcert.graph import dtypes
from graphcert.graph.read import read_model
from graphcert.interp.values import Mode

EXAMPLES = int(os.environ.get("GRAPHCERT_EXAMPLES", "40"))
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64]
SIZES = [2, 3, 1, 5, 1, 2, 7, 16, 64, 171, 255, 511, 512, 513, 1025, 0]
MAX_SIZE = 6000


class Chain:
    """A graph that grows a node at a time, with the value of each name beside it."""

    def __init__(self, seed, dtype):
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.nodes, self.feeds, self.weights, self.values, self.results = [], {}, {}, {}, []
        self.last = self.fresh(self.shape(self.rng.integers(1, 5)), dtype)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, rank, room=MAX_SIZE):
        sizes = []
        for _ in range(rank):
            sizes.append(self.pick([n for n in SIZES if n * math.prod(max(s, 1) for s in sizes) <= max(room, 1)]))
        return self.rng.permutation(sizes).astype(int).tolist()

    def given(self, array, table=None):
        name = f"v{len(self.values)}"
        self.values[name] = self.pick([self.feeds, self.weights] if table is None else [table])[name] = array
        return name

    def fresh(self, shape, dtype):
        if dtypes.is_float(dtype):
            return self.given(self.rng.integers(-3, 4, shape).astype(dtype))
        low, high = self.pick([dtypes.integer_range(dtype), (0, 3)])
        return self.given(np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True)))

    def ints(self, *values):
        return self.given(np.array(values, np.int64), self.pick([self.weights] * 3 + [self.feeds]))

    def add(self, op, operands, result, **attrs):
        """Leaves out a node whose result is too large, or has floats that some type would round."""
        result = np.asarray(result)
        if result.size > 4 * MAX_SIZE or (dtypes.is_float(result.dtype) and (abs(result.astype(float)) > 256).any()):
            return
        name = f"v{len(self.values)}"
        self.nodes.append(helper.make_node(op, [self.last, *operands], [name], **attrs))
        self.values[name], self.last = result, name
        self.results.append(name)

    def model(self, outputs):
        def port(name):
            return helper.make_tensor_value_info(name, dtypes.to_onnx(self.values[name].dtype), self.values[name].shape)

        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        body = helper.make_graph(self.nodes, "g", list(map(port, self.feeds)), list(map(port, outputs)), weights)
        return helper.make_model(body, opset_imports=[helper.make_opsetid("", 21)])


def wide(x):
    """In a type in which NumPy sums exactly, or wraps as the declared type does."""
    return x.astype(np.float64) if dtypes.is_float(x.dtype) else x


def exact(result, dtype):
    """A float result stays wide if it is large, so that `Chain.add` sees it and leaves the node out."""
    return result if dtypes.is_float(dtype) and (abs(result) > 256).any() else np.asarray(result).astype(dtype)


def transpose(c, x, axis):
    order = c.rng.permutation(x.ndim).tolist()
    c.add("Transpose", [], x.transpose(order), perm=order)


def reshape(c, x, axis):
    part = c.pick([n for n in range(1, 20) if x.size % n == 0])
    shape = c.pick([[x.size], [part, x.size // part], [x.size // part, 1, part], x.shape[::-1]])
    c.add("Reshape", [c.ints(*shape)], x.reshape(shape), allowzero=1)


def slice_(c, x, axis):
    size, step = x.shape[axis], c.pick([1, 1, 2, 3, -1, -2, 2**62])
    start = c.pick([0, 0, 1, size // 2])
    start, end = (start, c.pick([size, size - 1])) if step > 0 else (max(size - 1 - start, 0), -size - 1)
    c.add("Slice", [c.ints(n) for n in (start, end, axis, step)], x[(slice(None),) * axis + (slice(start, end, step),)])


def expand(c, x, axis):
    shape = [c.pick([1, 2, 3])] * (x.ndim < 5) + [c.pick([1, 3, 40]) if n == 1 else n for n in x.shape]
    c.add("Expand", [c.ints(*shape)], np.broadcast_to(x, shape))


def combine(c, x, axis):
    op, function = c.pick([("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum)])
    earlier = [name for name in c.results if (c.values[name].shape, c.values[name].dtype) == (x.shape, x.dtype)]
    shape = [c.pick([n, 1]) if n != 1 else c.pick([1, 3]) for n in x.shape[axis:]]
    other = c.pick([*earlier, c.fresh(shape, x.dtype)])
    c.add(op, [other], exact(function(wide(x), wide(c.values[other])), x.dtype))


def cast(c, x, axis):
    dtype = c.pick([*FLOATS, np.dtype(np.int32)] if dtypes.is_float(x.dtype) else [*INTEGERS, c.dtype])
    if not dtypes.is_float(dtype) or (abs(x.astype(float)) <= 256).all():
        c.add("Cast", [], wide(x).astype(dtype), to=dtypes.to_onnx(dtype))


def concat(c, x, axis):
    other = c.pick([c.last, c.fresh([c.pick([0, 1, 3]) if i == axis else n for i, n in enumerate(x.shape)], x.dtype)])
    c.add("Concat", [other], np.concatenate([x, c.values[other]], axis), axis=axis)


def pad(c, x, axis):
    amounts = c.rng.integers(0, 3, (2, x.ndim))
    c.add("Pad", [c.ints(*amounts.ravel())], np.pad(x, amounts.T))


def gather(c, x, axis):
    size = x.shape[axis]
    shape = c.shape(c.pick([0, 1, 2]), 3 * size) if size else [0]
    indices = np.asarray(c.rng.integers(-size, max(size, 1), shape, c.pick([np.int32, np.int64])))
    if x.ndim + len(shape) <= 6:
        c.add("Gather", [c.given(indices)], x.take(indices, axis), axis=axis)


def scatter(c, x, axis):
    op, function = c.pick([("add", np.add), ("max", np.maximum), ("min", np.minimum)])
    count = c.pick([1, 2 * len(x)]) if len(x) else 0
    indices, updates = c.rng.integers(0, max(len(x), 1), count), c.fresh((count, *x.shape[1:]), x.dtype)
    result = wide(x).copy()
    function.at(result, indices, wide(c.values[updates]))
    c.add("ScatterND", [c.given(indices[:, None]), updates], exact(result, x.dtype), reduction=op)


def accumulates(dtype):
    return dtypes.is_float(dtype) or dtype.itemsize >= 4


def reduce(c, x, axis):
    op, function = c.pick([("ReduceSum", np.add), ("ReduceMax", np.maximum), ("ReduceMin", np.minimum)])
    axes, keep = tuple({axis, c.pick(range(x.ndim))}), c.pick([0, 1])
    if accumulates(x.dtype) if op == "ReduceSum" else x.size and (accumulates(x.dtype) or x.itemsize == 1):
        c.add(op, [c.ints(*axes)], exact(function.reduce(wide(x), axes, keepdims=bool(keep)), x.dtype), keepdims=keep)


def running_sum(c, x, axis):
    if accumulates(x.dtype):
        c.add("CumSum", [c.given(np.array(axis))], exact(wide(x).cumsum(axis), x.dtype))


def matmul(c, x, axis):
    columns = c.shape(1, MAX_SIZE // max(x.shape[-1], 1))
    batch = [c.pick([n, 1]) for n in x.shape[axis:-2]]
    if accumulates(x.dtype) and math.prod((*x.shape[:-1], *columns)) <= 4 * MAX_SIZE:
        other = c.fresh([*batch, x.shape[-1], *columns], x.dtype)
        c.add("MatMul", [other], exact(wide(x) @ wide(c.values[other]), x.dtype))


def gram(c, x, axis):
    """A product whose right operand is a view."""
    left = c.last
    if x.ndim >= 2 and accumulates(x.dtype) and math.prod(x.shape[:-2]) * x.shape[-1] ** 2 <= MAX_SIZE:
        c.add("Transpose", [], x.swapaxes(-1, -2), perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
        if c.last != left:
            c.add("MatMul", [left], exact(wide(x).swapaxes(-1, -2) @ wide(x), x.dtype))


def top(c, x, axis):
    if x.dtype != dtypes.BFLOAT16:
        count, last = c.pick([x.shape[axis], x.shape[axis] // 2]), c.last
        c.add("TopK", [c.ints(count)], np.sort(x, axis).take(range(count), axis), axis=axis, largest=0)
        if c.last != last:
            c.nodes[-1].output.append(f"{c.last}_indices")


MOVES = [transpose, reshape, slice_, expand, combine, cast, concat, pad, gather, scatter]
MOVES += [reduce, running_sum, matmul, gram, top]


def check(seed, dtype, moves):
    chain = Chain(seed, dtype)
    for move in moves:
        if not chain.values[chain.last].ndim:
            reshape(chain, chain.values[chain.last].reshape(1), 0)
        x = chain.values[chain.last]
        if x.ndim:
            with np.errstate(over="ignore"):
                move(chain, x, chain.pick(range(x.ndim)))
    outputs = [name for name in chain.results if name != chain.last and chain.rng.random() < 0.2] + [chain.last]
    model = chain.model(outputs)
    subject, mode = read_model(model).graph, chain.pick([Mode.STRICT, *Mode])
    for execute in (run, run_by_steps):
        for name, got in zip(outputs, execute(subject, chain.feeds, mode)):
            want = chain.values[name]
            if (got.shape, wide(got).dtype) != (want.shape, wide(want).dtype) or (wide(got) != wide(want)).any():
                pytest.fail(f"{name} differs in {execute.__name__}, {mode}:\n{printer.to_text(model.graph)[-2000:]}")


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS], ids=str)
@settings(max_examples=EXAMPLES, suppress_health_check=[HealthCheck.too_slow])
@given(seed=st.integers(0, 2**32), moves=st.lists(st.sampled_from(MOVES), min_size=1, max_size=10))
def test_random_chains(dtype, seed, moves):
    check(seed, dtype, moves)
