"""Graphs that each grow along one axis, with random weights and an input to run them on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx


@dataclass
class Draft:
    """A model in ONNX text, with its weights and its input apart."""

    ports: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    weights: list[onnx.TensorProto] = field(default_factory=list)
    feed: dict[str, np.ndarray] = field(default_factory=dict)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def given(self, *shape: int | str) -> str:
        """A new input. A dim that is a name, or `?`, is fed at 2."""
        name = f"x{len(self.ports) or ''}"
        self.ports.append(f"float[{','.join(map(str, shape))}] {name}")
        self.feed[name] = self.rng.standard_normal([2 if isinstance(n, str) else n for n in shape], np.float32)
        return name

    def stored(self, array: np.ndarray) -> str:
        self.weights.append(onnx.numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape: int, terms: int = 0) -> str:
        """Scaled so that a sum of so many `terms` keeps its size. By default they lie along the first axis."""
        return self.stored((self.rng.standard_normal(shape) / (terms or shape[0]) ** 0.5).astype(np.float32))

    def add(self, op: str, *operands: str) -> str:
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(operands)})")
        return f"v{len(self.lines) - 1}"

    def model(self, rank: int) -> onnx.ModelProto:
        """Its output is the last value."""
        header = f"({', '.join(self.ports)}) => (float[{','.join('?' * rank)}] v{len(self.lines) - 1})"
        body = "\n".join(self.lines)
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {header} {{ {body} }}')
        model.graph.initializer.extend(self.weights)
        return model


def _transformer_layer(g: Draft, x: str, width: int, heads: int) -> str:
    def normed(y: str) -> str:
        return g.add("LayerNormalization", y, g.stored(np.ones(width, np.float32)), g.random(width))

    def split(y: str) -> str:
        projected = g.add("Add", g.add("MatMul", y, g.random(width, width)), g.random(width))
        by_head = g.add("Reshape", projected, g.stored(np.int64([0, 0, heads, width // heads])))
        return g.add("Transpose<perm=[0,2,1,3]>", by_head)

    y = normed(x)
    queries, keys, values = split(y), split(y), split(y)
    scores = g.add("MatMul", queries, g.add("Transpose<perm=[0,1,3,2]>", keys))
    weights = g.add("Softmax", g.add("Mul", scores, g.stored(np.array((heads / width) ** 0.5, np.float32))))
    mixed = g.add("Transpose<perm=[0,2,1,3]>", g.add("MatMul", weights, values))
    x = g.add("Add", x, g.add("MatMul", g.add("Reshape", mixed, g.add("Shape", x)), g.random(width, width)))
    hidden = g.add("Relu", g.add("MatMul", normed(x), g.random(width, 2 * width)))
    return g.add("Add", x, g.add("MatMul", hidden, g.random(2 * width, width)))


def image(g: Draft, pixels: int) -> onnx.ModelProto:
    """Four convolutions of a square image, with batch norms between them."""
    side = round(pixels**0.5)
    x, channels = g.given(1, 3, side, side), 3
    for _ in range(3):
        x = g.add("Conv<pads=[1,1,1,1]>", x, g.random(16, channels, 3, 3, terms=9 * channels))
        statistics = *(g.random(16) for _ in range(3)), g.stored(g.rng.uniform(0.5, 2, 16).astype(np.float32))
        x, channels = g.add("Relu", g.add("BatchNormalization", x, *statistics)), 16
    g.add("Conv<pads=[1,1,1,1]>", x, g.random(3, 16, 3, 3, terms=144))
    return g.model(4)


def sequence(g: Draft, tokens: int) -> onnx.ModelProto:
    """One transformer layer of 16 heads, at a static length."""
    _transformer_layer(g, g.given(1, tokens, 128), 128, 16)
    return g.model(3)


def columns(g: Draft, count: int) -> onnx.ModelProto:
    """A table with an input for each column, whose batch has no name."""
    parts = [g.add("Cast<to=1>", g.given("?", 1)) for _ in range(count)]
    g.add("MatMul", g.add("Concat<axis=1>", *parts), g.random(count, 4))
    return g.model(2)


def ragged(g: Draft, count: int) -> onnx.ModelProto:
    """Inputs that each have a length of their own."""
    parts = [g.add("Identity", g.add("Relu", g.given(f"n{i}", 4))) for i in range(count)]
    g.add("MatMul", g.add("Concat<axis=0>", *parts), g.random(4, 4))
    return g.model(2)


def lstm(g: Draft, steps: int) -> onnx.ModelProto:
    weights = g.random(1, 256, 32, terms=32), g.random(1, 256, 64, terms=64), g.random(1, 512, terms=64)
    g.add("Identity", g.add("LSTM<hidden_size=64>", g.given(steps, 1, 32), *weights))
    return g.model(4)


def nodes(g: Draft, count: int) -> onnx.ModelProto:
    """Narrow transformer layers, with dynamic sizes."""
    x = g.given("batch", "seq", 16)
    while len(g.lines) < count:
        x = _transformer_layer(g, x, 16, 2)
    return g.model(3)


GRAPHS: dict[str, tuple[Callable[[Draft, int], onnx.ModelProto], int]] = {
    "image": (image, 1 << 20),
    "sequence": (sequence, 4096),
    "columns": (columns, 300),
    "ragged": (ragged, 300),
    "lstm": (lstm, 20_000),
    "nodes": (nodes, 1000),
}
"""Each with its usual size."""
