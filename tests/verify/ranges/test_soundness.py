"""No strict run leaves its bounds, on graphs that are drawn to reach one rule each, and to miss it narrowly.

The general fuzzer seldom draws a mask, a guard or a loop that settles. Set GRAPHCERT_EXAMPLES for a longer search.
"""

import itertools
import math
import os
import random

import numpy as np
import pytest
from graphs import graph, run

from graphcert.graph import dims
from graphcert.graph.domain import with_sizes
from graphcert.graph.errors import RunError
from graphcert.ops.analysis import Analyzer
from graphcert.verify.ranges import control, curves, edges, pools
from graphcert.verify.ranges.analysis import prove_ranges

EXAMPLES = int(os.environ.get("GRAPHCERT_EXAMPLES", "12"))


class Draft:
    """A graph in ONNX text that grows by a node at a time, with the domain of its inputs."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choice = self.random.choice
        self.real, self.code = self.choice([("float", 1), ("float16", 10)])
        self.inputs, self.lines, self.ranges, self.masks, self.sizes = [], [], {}, {}, {}
        self.count = 0

    def input(self, shape, ends=None, dtype=None, mask=None):
        name = f"in{len(self.inputs)}"
        self.inputs.append(f"{dtype or self.real}[{','.join(map(str, shape))}] {name}")
        self.sizes |= {dim: self.sizes.get(dim, (1, self.choice([1, 3, 6]))) for dim in shape if isinstance(dim, str)}
        if mask:
            self.masks[name] = mask
        else:
            reach = self.choice([0.5, 3, 20, 300])
            self.ranges[name] = ends or self.choice([(-reach, reach), (0, reach), (-reach, -reach / 4), (-1, reach)])
        return name

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def node(self, op, *operands):
        name = self.name()
        self.lines.append(f"{name} = {op}({', '.join(operands)})")
        return name

    def constant(self, dtype, values, shape):
        sizes = f"[{','.join(map(str, shape))}]" if shape else ""
        return self.node(f"Constant<value = {dtype}{sizes} {{{', '.join(map(str, values))}}}>")

    def ints(self, *values):
        return self.constant("int64", values, [len(values)])

    def reals(self, values, shape=()):
        return self.node(f"Cast<to={self.code}>", self.constant("float", values, shape))

    def weight(self, *shape, scale=1):
        values = [round(self.random.uniform(-scale, scale), 3) for _ in range(math.prod(shape))]
        if self.real == "float16":  # The text holds their bits.
            values = np.array(values, np.float16).view(np.uint16).tolist()
        return self.constant(self.real, values, shape)

    def graph(self):
        model = graph(f"({', '.join(self.inputs)}) => (v{self.count}) {{ {' '.join(self.lines)} }}", 23)
        return with_sizes(model, self.sizes)

    def feeds(self, subject):
        """Sizes and values at the ends of the domain more often than not."""
        generator = np.random.default_rng(self.random.getrandbits(32))
        sizes = {name: self.choice([*ends, self.random.randint(*ends)]) for name, ends in self.sizes.items()}
        feeds = {}
        for port in subject.inputs:
            shape = [dims.substitute(dim, sizes) for dim in port.type.shape]
            if kind := self.masks.get(port.name):
                ones = np.arange(shape[-1]) <= generator.integers(0, shape[-1], (*shape[:-1], 1))
                array = {"right": ones, "left": ones[..., ::-1], "ones": ones | True}.get(kind)
                array = generator.random(shape) < 0.3 if array is None else array
            else:
                low, high = self.ranges[port.name]
                spread = [generator.uniform(low, high, shape), np.clip(generator.normal(0, 2, shape), low, high)]
                array = self.choice([*spread, generator.choice([low, high], shape), np.full(shape, high)])
            feeds[port.name] = array.astype(port.type.dtype)
        return feeds


def activations(d):
    x = d.node("Add", d.input(["N", 8]), d.weight(8, scale=4))
    values = [x, d.input(["N", 8])] if d.random.random() < 0.2 else [x]
    unary = ["Sigmoid", "Tanh", "Erf", "Relu", "HardSigmoid", "HardSwish", "Gelu", 'Gelu<approximate="tanh">', "Mish"]
    unary += ["Neg", "Abs", "Exp", "Elu", "LeakyRelu", "Softplus", "Softsign", "Sqrt", "Floor", "Sin", "Reciprocal"]
    for _ in range(d.random.randint(2, 9)):
        a, b, op = d.choice(values[-2:]), d.choice(values), d.choice(["Mul", "Mul", "Add", "Sub", "Div", "Max"])
        match d.random.randrange(7):
            case 0 | 1:
                values.append(d.node(d.choice(unary), a))
            case 2:
                values.append(d.node(op, a, d.reals([d.choice([0.5, 1, -1, 1.702, 3, 0.044715, 1e-3])])))
            case 3:
                values.append(d.node("Where", d.node("Less", a, d.reals([d.choice([0, 1])])), a, b))
            case 4:  # The same elements in other places are no function of the first.
                flipped = d.node("Slice", a, d.ints(-1), d.ints(-99), d.ints(1), d.ints(-1))
                values.append(d.node(op, d.choice([flipped, d.node("ReduceMax", a, d.ints(1))]), b))
            case _:
                values.append(d.node(op, a, b))


def convolutions(d):
    channels = d.choice([2, 4])
    x = d.node(
        "Add", d.input(["N", channels, d.choice(["H", 5]), d.choice(["W", 4])]), d.weight(channels, 1, 1, scale=9)
    )
    for _ in range(3):
        size, group = d.choice([1, 2, 3]), d.choice([1, 2, channels])
        pads = [d.random.randint(0, size if d.random.random() < 0.2 else size - 1) for _ in range(4)]
        placing = f"kernel_shape=[{size},{size}], pads={pads}, strides=[{d.choice([1, 2])},{d.choice([1, 3])}]"
        pooling = f"{placing}, ceil_mode={d.choice([0, 1])}, dilations=[{d.choice([1, 1, 2])},1]"
        kernel = d.weight(channels, channels // group, size, size)
        match d.random.randrange(7):
            case 0 | 1:
                x = d.node(f"Conv<{placing}, group={group}>", x, kernel, d.weight(channels))
            case 2:
                x = d.node(f"ConvTranspose<group={group}>", x, kernel)
            case 3 | 4:
                x = d.node(f"MaxPool<{pooling}>", x)
            case 5:
                x = d.node(f"AveragePool<{pooling}, count_include_pad={d.choice([0, 1])}>", x)
            case _:
                x = d.node(d.choice(["GlobalAveragePool", "GlobalMaxPool", "Relu"]), x)
    d.node("GlobalAveragePool", x)


def reshapes(d):
    factors = [d.choice([1, 2, 2, 3, 4, "N"]) for _ in range(5)]

    def joined(factors):
        cuts = sorted({0, len(factors), *d.random.sample(range(len(factors)), 3)})
        return [factors[i:j] for i, j in itertools.pairwise(cuts)]

    old = [math.prod(part) if "N" not in part else f"N{i}" for i, part in enumerate(joined(factors))]
    varying = [dim if isinstance(dim, int) and d.random.random() < 0.7 else 1 for dim in old]
    x = d.node("Add", d.input(old, (0, 0.01)), d.weight(*varying, scale=9))
    sizes = [dim for dim in old if isinstance(dim, int)]
    primes = [p for size in sizes for p in (2, 3) for power in range(1, 12) if size % p**power == 0] + [1, 1, 1]
    d.random.shuffle(primes)
    new = [math.prod(part) for part in joined(primes)]
    new[d.random.randrange(len(new))] = -1
    d.node("Reshape", x, d.ints(*new))


def masks(d):
    mask = d.input(["B", "S"], dtype="int64", mask=d.choice(["right", "right", "left", "left", "any", "ones"]))
    for _ in range(d.random.randint(0, 2)):
        match d.random.randrange(6):
            case 0:
                step = d.choice([1, -1, 2])
                mask = d.node("Slice", mask, *map(d.ints, (d.choice([0, 1, -1]), 99 * step, d.choice([0, 1]), step)))
            case 1:
                parts = [mask, d.node(d.choice(["Mul", "Sub"]), mask, d.choice([mask, d.ints(0)]))]
                mask = d.node(f"Concat<axis={d.choice([0, 1, 1])}>", *d.random.sample(parts, 2))
            case 2:
                mask = d.node("Transpose", mask)
            case 3:
                mask = d.node("Reshape", mask, d.choice([d.ints(-1, 1), d.ints(1, -1), d.ints(0, -1)]))
            case 4:
                mask = d.node("Sub", d.ints(1), mask)
    real = d.node(f"Cast<to={d.code}>", mask)
    for op in ("ReduceSum", "ReduceMax", "ReduceMin"):
        d.node(op, d.choice([mask, real, d.node("Sub", d.reals([1]), real)]), d.ints(d.choice([0, 1, 1])))
    length = d.node("Gather", d.node("Shape", mask), d.constant("int64", [1], ()))
    keys = d.node("Range", d.constant("int64", [0], ()), length, d.constant("int64", [1], ()))
    causal = d.node(
        d.choice(["LessOrEqual", "LessOrEqual", "Less", "Greater"]), keys, d.node("Unsqueeze", keys, d.ints(1))
    )
    shown = d.node("Unsqueeze", d.node("Cast<to=9>", mask), d.ints(1))
    shown = d.choice([shown, d.node("And", shown, causal), causal])
    scores, hidden = d.node("Mul", d.node("Unsqueeze", real, d.ints(2)), d.input([1, 1, 1])), d.reals(["-inf"])
    added = d.node("Add", scores, d.node("Where", shown, d.reals([0]), hidden))
    masked = d.choice([added, d.node("Where", shown, scores, hidden), d.node("Where", shown, hidden, scores)])
    weights = d.node(f"Softmax<axis={d.choice([-1, -1, -1, 1])}>", masked)
    tested = d.choice([weights, weights, weights, masked, d.node("Transpose<perm=[0,2,1]>", weights)])
    test, fill = d.node("IsNaN", tested), d.reals([d.choice([0, 0, 0, 1, "nan"])])
    test = d.node("Not", test) if d.random.random() < 0.3 else test
    if d.random.random() < 0.3:
        weights = d.node(f"Cast<to={d.code}>", d.node(f"Cast<to={d.choice([10, 11, 16])}>", weights))
    weights = d.node("Where", test, *d.choice([(fill, weights), (fill, weights), (weights, fill)]))
    mixed = d.node("MatMul", weights, d.node("Add", scores, d.weight(4)))
    normed = d.node(d.choice(["LayerNormalization", "RMSNormalization"]), mixed, d.weight(4))
    projected = d.node("MatMul", normed, d.weight(4, 3))
    d.node("Where", d.node("IsNaN", projected), d.reals([0]), projected)


def caches(d):
    """A step of GroupQueryAttention. The lengths are free, so many runs fail its demands."""
    query, past = d.input([1, "S", 32], (-3, 3)), d.input([1, 1, "P", 8], (-8, 8))
    lengths = d.input([1], (d.choice([-3, 0]), 8), "int32")
    total = d.node("Add", d.node("Shape<start=1, end=2>", query), d.node("Shape<start=2, end=3>", past))
    d.sizes["P"] = (d.choice([0, 1]), 4)
    options = d.choice(["", ", local_window_size=2", ", smooth_softmax=1", ", causal=0"])
    operands = f'{query}, "", "", {past}, {past}, {lengths}, {d.node("Cast<to=6>", total)}'
    op = f"com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1{options}>"
    d.lines.append(f"{d.name()}, keys, values = {op}({operands})")


def loops(d):
    start, series, outer = d.input([2, 3]), d.input(["T", 2, 3]), d.input([3], (-1, 1))
    trips, is_scan = d.input([1], (0, 40), "int64"), d.random.random() < 0.5
    trips = d.node("Squeeze", trips)
    outside, d.lines = d.lines, []
    values = ["a", "b", outer, "slice" if is_scan else d.node(f"Cast<to={d.code}>", "i")]
    for _ in range(2):
        state = d.choice(["a", "b"])
        for _ in range(d.random.randint(1, 3)):
            match d.random.randrange(5):
                case 0:
                    state = d.node(d.choice(["Tanh", "Relu", "Neg", "Sqrt"]), state)
                case 1:
                    state = d.node("MatMul", state, d.weight(3, 3, scale=d.choice([0.3, 1])))
                case 2:
                    state = d.node("Mul", state, d.reals([d.choice([0.5, 0.9, -0.9, 1.01, 2])]))
                case _:
                    state = d.node(d.choice(["Add", "Add", "Max"]), state, d.choice(values))
        values.append(state)
    outputs = [*values[-2:], d.node("Identity", d.choice(["a", "b", values[3]]))]
    head, going = ("a, b, slice", "") if is_scan else ("i, on, a, b", d.node("Identity", "on") + ", ")
    body = f"body = body ({head}) => ({going}{', '.join(outputs)}) {{ {' '.join(d.lines)} }}"
    d.lines = outside
    second = d.node("Mul", start, d.weight(3))
    scan = f"Scan<num_scan_inputs=1, scan_output_axes=[{d.choice([0, 1, -1])}], {body}>({start}, {second}, {series})"
    d.lines.append(
        f"first, second, {d.name()} = " + (scan if is_scan else f'Loop<{body}>({trips}, "", {start}, {second})')
    )


def problems(draw, seeds):
    """For each of these graphs, the values that leave their bounds in one of a few runs."""
    for seed in seeds:
        draw(draft := Draft(seed))
        subject = draft.graph()
        proofs = prove_ranges(subject, Analyzer(), draft.ranges, masks=draft.masks)
        names = list(subject.producers)
        whole = subject.computing(names)
        for _ in range(4):
            try:
                results = run(whole, draft.feeds(subject))
            except RunError:
                continue
            for name, array in zip(names, results):
                values, bounds = array.astype(np.float64), proofs[name].bounds
                outside = (values < bounds.low) | (values > bounds.high) | (np.isnan(values) & (not bounds.nan))
                if outside.any():
                    yield f"{name} of seed {seed} leaves {tuple(bounds.range)}: {' '.join(draft.lines)}"


@pytest.mark.parametrize("draw", [activations, convolutions, reshapes, masks, caches, loops])
def test_no_value_leaves_its_bounds(draw):
    assert next(problems(draw, range(EXAMPLES)), None) is None


@pytest.mark.parametrize(
    ("draw", "module", "name", "wrong"),
    [
        (activations, curves, "_by_channel", lambda curve: (curve.pieces.low[0], curve.pieces.high[-1])),
        (convolutions, pools, "_least_inside", lambda windows, size, *_: size),
        (masks, edges, "_same_axis", lambda old, axis, new: axis),
        (loops, control, "_holds", lambda *_: True),
    ],
)
def test_that_search_catches_an_unsound_rule(draw, module, name, wrong, monkeypatch):
    monkeypatch.setattr(module, name, wrong)
    assert any(problems(draw, range(100)))
