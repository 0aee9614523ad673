"""ResNet-50, BERT-base and Llama 8B as ONNX graphs with synthetic weights, spelled as optimized exports spell them.

    model = Llama(layers=2)
    path = build(model, "float16", folder)
    Session(path).run(None, model.feeds("float16", batch=1, length=1, past=1024))

Each model is a record of its sizes, which by default are the real ones. Batch and lengths are symbolic. Weights keep
activations near 1, so that float16 stays finite.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from gpu_builder import DTYPES, Builder

_MICROSOFT = "com.microsoft"
_END = 2**63 - 1


def _normal(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, np.float32).astype(DTYPES[dtype])


def _tokens(vocabulary: int, batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(1).integers(0, vocabulary, (batch, length))


def _size(g: Builder, x: str, axis: int) -> str:
    return g.Shape(x, start=axis, end=axis + 1)


def _lowest(g: Builder) -> str:
    return g.scalar(float(ml_dtypes.finfo(g.dtype).min))


def _conv(g: Builder, x: str, name: str, before: int, after: int, side: int, stride: int = 1, gain: float = 1.4) -> str:
    """With its BatchNormalization folded in. The default gain makes up for a Relu."""
    weight = g.weight(f"{name}.weight", (after, before, side, side), gain / math.sqrt(before * side * side))
    window = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [stride] * 2}
    return g.Conv(x, weight, g.vector(f"{name}.bias", after, 0), **window)


@dataclass(frozen=True)
class Convolution:
    """One 3 x 3 Conv. The `length` of its feeds is the side of an image."""

    channels: int = 128

    def write(self, g: Builder) -> None:
        shape = ["batch", self.channels, "height", "width"]
        y = _conv(g, g.input("x", shape), "conv", self.channels, self.channels, 3)
        g.Relu(y, outputs=[g.output("y", shape)])

    def feeds(self, dtype: str, batch: int, length: int) -> dict[str, np.ndarray]:
        plane = _normal((batch, 1, length, length), dtype)
        return {"x": np.concatenate([np.roll(plane, shift, 2) for shift in range(self.channels)], 1)}


@dataclass(frozen=True)
class ResNet:
    """`depths` are the bottleneck blocks of each stage. The `length` of its feeds is the side of an image."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    width: int = 64
    classes: int = 1000
    side: int = 224

    def blocks(self) -> Iterator[tuple[str, int, int, int]]:
        """The name of each, the channels that it takes, those in its middle, and its stride."""
        before = self.width
        for stage, depth in enumerate(self.depths):
            for block in range(depth):
                yield f"stage.{stage}.{block}", before, self.width << stage, 2 if stage and not block else 1
                before = 4 * self.width << stage

    def write(self, g: Builder) -> None:
        x = g.input("pixel_values", ["batch", 3, self.side, self.side])
        x = g.Relu(_conv(g, x, "stem", 3, self.width, 7, 2))
        x = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        for name, before, middle, stride in self.blocks():
            y = g.Relu(_conv(g, x, f"{name}.reduce", before, middle, 1))
            y = g.Relu(_conv(g, y, f"{name}.window", middle, middle, 3, stride))
            y = _conv(g, y, f"{name}.expand", middle, 4 * middle, 1, gain=0.4)
            if before != 4 * middle:
                x = _conv(g, x, f"{name}.shortcut", before, 4 * middle, 1, stride, gain=1)
            x = g.Relu(g.Add(y, x))
        head = g.weight("head.weight", (self.classes, 4 * middle), (4 * middle) ** -0.5)
        logits = g.output("logits", ["batch", self.classes])
        g.Gemm(
            g.Flatten(g.GlobalAveragePool(x)), head, g.vector("head.bias", self.classes, 0), transB=1, outputs=[logits]
        )

    def feeds(self, dtype: str, batch: int, length: int) -> dict[str, np.ndarray]:
        return {"pixel_values": _normal((batch, 3, length, length), dtype)}


@dataclass(frozen=True)
class Bert:
    layers: int = 12
    hidden: int = 768
    heads: int = 12
    inner: int = 3072
    vocabulary: int = 30522
    positions: int = 512
    epsilon: float = 1e-12

    def write(self, g: Builder) -> None:
        hidden, head = self.hidden, self.hidden // self.heads

        def linear(x: str, name: str, before: int, after: int) -> str:
            product = g.MatMul(x, g.weight(f"{name}.weight", (before, after), before**-0.5))
            return g.Add(g.vector(f"{name}.bias", after, 0), product)

        def norm(x: str, name: str, **more) -> str:
            scale, bias = g.vector(f"{name}.weight", hidden, 1), g.vector(f"{name}.bias", hidden, 0)
            return g.LayerNormalization(x, scale, bias, axis=-1, epsilon=self.epsilon, **more)

        def embedded(name: str, rows: int, indices: str) -> str:
            return g.Gather(g.weight(name, (rows, hidden), 0.02), indices)

        names = "input_ids", "attention_mask", "token_type_ids"
        ids, mask, types = (g.input(name, ["batch", "sequence"], np.int64) for name in names)
        batch, length = _size(g, ids, 0), _size(g, ids, 1)
        apart = g.Concat(batch, length, g.ints(-1), g.ints(head), axis=0)
        together = g.Concat(batch, length, g.ints(-1), axis=0)
        mask = g.Mul(g.Sub(g.scalar(1), g.cast(g.Unsqueeze(mask, g.ints(1, 2)))), _lowest(g))
        places = g.Slice(g.constant("position_ids", np.arange(self.positions)[None]), g.ints(0), length, g.ints(1))
        x = g.Add(embedded("words", self.vocabulary, ids), embedded("types", 2, types))
        x = norm(g.Add(x, embedded("positions", self.positions, places)), "norm")
        for layer in range(self.layers):
            name = f"layer.{layer}"
            q, k, v = (
                g.Transpose(g.Reshape(linear(x, f"{name}.{part}", hidden, hidden), apart), perm=order)
                for part, order in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3]))
            )
            scores = g.Add(g.Div(g.MatMul(q, k), g.scalar(math.sqrt(head))), mask)
            y = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3]), together)
            x = norm(g.Add(linear(y, f"{name}.out", hidden, hidden), x), f"{name}.attention_norm")
            y = linear(g.Gelu(linear(x, f"{name}.up", hidden, self.inner)), f"{name}.down", self.inner, hidden)
            last = [g.output("last_hidden_state", ["batch", "sequence", hidden])] if layer == self.layers - 1 else []
            x = norm(g.Add(y, x), f"{name}.norm", outputs=last)

    def feeds(self, dtype: str, batch: int, length: int) -> dict[str, np.ndarray]:
        """All rows but the first are padded, by up to a quarter."""
        places, kept = np.arange(length), np.linspace(length, 0.75 * length, batch)[:, None]
        return {
            "input_ids": _tokens(self.vocabulary, batch, length),
            "attention_mask": (places < kept).astype(np.int64),
            "token_type_ids": (places > kept / 2).astype(np.int64),
        }


@dataclass(frozen=True)
class Llama:
    """As PyTorch exports it, with attention written out. It gives the logits of the last token, then the new cache."""

    layers: int = 32
    hidden: int = 4096
    heads: int = 32
    key_heads: int = 8
    inner: int = 14336
    vocabulary: int = 128256
    epsilon: float = 1e-5

    @property
    def head(self) -> int:
        return self.hidden // self.heads

    @property
    def frequencies(self) -> np.ndarray:
        """Of the rotary embedding."""
        return (500_000 ** (-np.arange(0, self.head, 2) / self.head)).astype(np.float32)

    @property
    def cache_names(self) -> list[str]:
        """The inputs that hold the cache, in the order of the outputs that follow the logits."""
        return [f"past_key_values.{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]

    @property
    def layer_parameters(self) -> int:
        return self.hidden * (2 * self.hidden + 2 * self.key_heads * self.head + 3 * self.inner)

    def write(self, g: Builder) -> None:
        ids, mask, logits, caches = self._ports(g, 1)
        places = g.input("position_ids", ["batch", "sequence"], np.int64)
        batch, length, past = _size(g, ids, 0), _size(g, ids, 1), _size(g, caches[0][0], 2)
        total, head = g.Add(past, length), g.ints(self.head)
        apart = g.Concat(batch, length, g.ints(-1), head, axis=0)
        together = g.Concat(batch, length, g.ints(-1), axis=0)
        groups = g.Concat(batch, g.ints(self.key_heads), g.ints(self.heads // self.key_heads), total, head, axis=0)
        all_heads = g.Concat(batch, g.ints(self.heads), total, head, axis=0)

        zero, one = g.scalar(0, np.int64), g.scalar(1, np.int64)
        queries = g.Unsqueeze(g.Add(g.Range(zero, g.Squeeze(length), one), g.Squeeze(past)), g.ints(0, 1, 3))
        keys = g.Unsqueeze(g.Range(zero, g.Squeeze(total), one), g.ints(0, 1, 2))
        seen = g.And(g.LessOrEqual(keys, queries), g.Unsqueeze(g.cast(mask, np.bool_), g.ints(1, 2)))
        mask = g.Where(seen, g.scalar(0), _lowest(g))
        angles = g.Mul(g.cast(g.Unsqueeze(places, g.ints(2)), np.float32), g.constant("frequencies", self.frequencies))
        angles = g.Concat(angles, angles, axis=-1)
        cos, sin = (g.Unsqueeze(g.narrowed(wave(angles)), g.ints(1)) for wave in (g.Cos, g.Sin))

        def norm(x: str, name: str) -> str:
            wide = g.widened(x)
            mean = g.ReduceMean(g.Pow(wide, g.scalar(2, np.float32)), g.ints(-1))
            factor = g.Reciprocal(g.Sqrt(g.Add(mean, g.scalar(self.epsilon, np.float32))))
            return g.Mul(g.vector(name, self.hidden, 1), g.narrowed(g.Mul(wide, factor)))

        def split(x: str, name: str, heads: int) -> str:
            y = self._linear(g, x, name, self.hidden, heads * self.head)
            return g.Transpose(g.Reshape(y, apart), perm=[0, 2, 1, 3])

        def rotated(x: str) -> str:
            half, axis = g.ints(self.head // 2), g.ints(3)
            turned = g.Concat(g.Neg(g.Slice(x, half, g.ints(_END), axis)), g.Slice(x, g.ints(0), half, axis), axis=-1)
            return g.Add(g.Mul(x, cos), g.Mul(turned, sin))

        def with_past(x: str, past: str, present: str) -> str:
            whole = g.Concat(past, x, axis=-2, outputs=[present])
            return g.Reshape(g.Expand(g.Unsqueeze(whole, g.ints(2)), groups), all_heads)

        x = self._embedded(g, ids)
        for layer in range(self.layers):
            name = f"layer.{layer}"
            y = norm(x, f"{name}.attention_norm")
            q = rotated(split(y, f"{name}.query", self.heads))
            k = with_past(rotated(split(y, f"{name}.key", self.key_heads)), *caches[2 * layer])
            v = with_past(split(y, f"{name}.value", self.key_heads), *caches[2 * layer + 1])
            scores = g.Add(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), g.scalar(self.head**-0.5)), mask)
            y = g.MatMul(g.narrowed(g.Softmax(g.widened(scores), axis=-1)), v)
            y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), together)
            x = g.Add(x, self._linear(g, y, f"{name}.out", self.hidden, self.hidden))
            x = g.Add(x, self._feed_forward(g, norm(x, f"{name}.norm"), name))
        last = g.Slice(norm(x, "norm"), g.ints(-1), g.ints(_END), g.ints(1))
        self._linear(g, last, "head", self.hidden, self.vocabulary, outputs=[logits])

    def tokens(self, batch: int, length: int, past: int) -> dict[str, np.ndarray]:
        """The feeds other than the cache."""
        return {
            "input_ids": np.ascontiguousarray(_tokens(self.vocabulary, batch, past + length)[:, past:]),
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        }

    def feeds(self, dtype: str, batch: int, length: int, past: int = 0) -> dict[str, np.ndarray]:
        key, value = _normal((2, batch, self.key_heads, past, self.head), dtype)
        return self.tokens(batch, length, past) | dict(zip(self.cache_names, [key, value] * self.layers))

    def _ports(self, g: Builder, logit_rows: int | str) -> tuple[str, str, str, list[tuple[str, str]]]:
        ids = g.input("input_ids", ["batch", "sequence"], np.int64)
        mask = g.input("attention_mask", ["batch", "total"], np.int64)
        logits = g.output("logits", ["batch", logit_rows, self.vocabulary])
        past, total = (["batch", self.key_heads, length, self.head] for length in ("past", "total"))
        caches = [
            (g.input(n, past), g.output(n.replace("past_key_values", "present"), total)) for n in self.cache_names
        ]
        return ids, mask, logits, caches

    def _embedded(self, g: Builder, ids: str) -> str:
        return g.Gather(g.weight("words", (self.vocabulary, self.hidden), self.hidden**-0.5), ids)

    def _linear(self, g: Builder, x: str, name: str, before: int, after: int, **more) -> str:
        return g.MatMul(x, g.weight(name, (before, after), before**-0.5), **more)

    def _feed_forward(self, g: Builder, x: str, name: str) -> str:
        gate, up = (self._linear(g, x, f"{name}.{part}", self.hidden, self.inner) for part in ("gate", "up"))
        return self._linear(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), f"{name}.down", self.inner, self.hidden)


@dataclass(frozen=True)
class Int4Llama(Llama):
    """As onnxruntime's GenAI builder writes it: fused ops, weights of 4 bits, and the logits of every token."""

    block: int = 32
    positions: int = 16384

    def write(self, g: Builder) -> None:
        ids, mask, logits, caches = self._ports(g, "sequence")
        lengths = g.cast(g.Sub(g.ReduceSum(mask, g.ints(1), keepdims=0), g.ints(1)), np.int32)
        total = g.cast(g.Gather(g.Shape(mask), g.scalar(1, np.int64)), np.int32)
        angles = np.arange(self.positions, dtype=np.float32)[:, None] * self.frequencies
        cos, sin = (g.constant(wave.__name__, wave(angles).astype(g.dtype)) for wave in (np.cos, np.sin))
        heads = {"num_heads": self.heads, "kv_num_heads": self.key_heads, "scale": self.head**-0.5}

        def add_and_norm(x: str, y: str, name: str, is_last: bool = False) -> tuple[str, str]:
            outputs = [f"{name}.output"] + ([] if is_last else ["", "", f"{name}.sum"])
            scale = g.vector(name, self.hidden, 1)
            g.SkipSimplifiedLayerNormalization(x, y, scale, epsilon=self.epsilon, domain=_MICROSOFT, outputs=outputs)
            return outputs[-1], outputs[0]

        x = self._embedded(g, ids)
        scale = g.vector("layer.0.attention_norm", self.hidden, 1)
        y = g.SimplifiedLayerNormalization(x, scale, axis=-1, epsilon=self.epsilon, stash_type=1)
        for layer in range(self.layers):
            name, is_last = f"layer.{layer}", layer == self.layers - 1
            past, present = zip(*caches[2 * layer : 2 * layer + 2])
            y = self._linear(g, y, f"{name}.qkv", self.hidden, (self.heads + 2 * self.key_heads) * self.head)
            operands, outputs = (y, "", "", *past, lengths, total, cos, sin), [f"{name}.attention", *present]
            y = g.GroupQueryAttention(*operands, **heads, do_rotary=1, domain=_MICROSOFT, outputs=outputs)
            x, y = add_and_norm(x, self._linear(g, y, f"{name}.out", self.hidden, self.hidden), f"{name}.norm")
            following = "norm" if is_last else f"layer.{layer + 1}.attention_norm"
            x, y = add_and_norm(x, self._feed_forward(g, y, name), following, is_last)
        self._linear(g, y, "head", self.hidden, self.vocabulary, outputs=[logits])

    def tokens(self, batch: int, length: int, past: int) -> dict[str, np.ndarray]:
        return {name: x for name, x in super().tokens(batch, length, past).items() if name != "position_ids"}

    def _linear(self, g: Builder, x: str, name: str, before: int, after: int, **more) -> str:
        blocks, deviation = -(-before // self.block), math.sqrt((16**2 - 1) / 12)  # That of a random nibble.
        packed = g.random_bytes(name, (after, blocks, self.block // 2))
        scales = g.weight(f"{name}.scales", (after, blocks), before**-0.5 / deviation)
        sizes = {"K": before, "N": after, "bits": 4, "block_size": self.block}
        return g.MatMulNBits(x, packed, scales, **sizes, domain=_MICROSOFT, **more)


Model = Convolution | ResNet | Bert | Llama


def build(model: Model, dtype: str, folder: Path, *, filled: bool = True) -> Path:
    """Writes it to a folder of its own. Unless it is `filled`, its large weights are 0, and take no room."""
    builder = Builder(dtype)
    model.write(builder)
    return builder.save(folder, filled)
