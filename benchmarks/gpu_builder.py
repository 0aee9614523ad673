"""Writes ONNX graphs whose synthetic weights may be far larger than their files.

A *pool* is a file of random numbers of one type and deviation. Each large weight is external data: a window of a pool,
at an offset of its own. So no two weights are equal and each has its own memory on a card, while the host holds little
more than the largest of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

DTYPES = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16), "float32": np.dtype(np.float32)}

_PERIOD = 1_000_003
"""A pool repeats after this many elements. It is prime, so that the rows of a matrix still differ."""

_STEP = 65 * 64
"""Bytes between the starts of two windows."""


@dataclass
class _Pool:
    file: str
    size: int = 0
    windows: int = 0


class Builder:
    """`builder.Add(a, b)` adds a node and gives the name of its result. Floats are of the type `dtype`."""

    def __init__(self, dtype: str) -> None:
        self.dtype = DTYPES[dtype]
        self.rng = np.random.default_rng(0)
        self._graph = onnx.GraphProto(name="main")
        self._pools: dict[tuple[np.dtype, float], _Pool] = {}
        self._literals: dict[tuple, str] = {}

    def __getattr__(self, op: str) -> Callable[..., str]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.node, op)

    def node(self, op: str, *inputs: str, outputs: Sequence[str] = (), **attrs) -> str:
        """The name of its first result."""
        outputs = outputs or [f"{op}_{len(self._graph.node)}"]
        self._graph.node.append(helper.make_node(op, inputs, outputs, **attrs))
        return outputs[0]

    def input(self, name: str, shape: Sequence[int | str], dtype=None) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _code(dtype or self.dtype), shape))
        return name

    def output(self, name: str, shape: Sequence[int | str]) -> str:
        self._graph.output.append(helper.make_tensor_value_info(name, _code(self.dtype), shape))
        return name

    def cast(self, x: str, dtype=None) -> str:
        return self.Cast(x, to=_code(dtype or self.dtype))

    def widened(self, x: str) -> str:
        return x if self.dtype == np.float32 else self.cast(x, np.float32)

    def narrowed(self, x: str) -> str:
        return x if self.dtype == np.float32 else self.cast(x)

    def constant(self, name: str, array: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def scalar(self, value: float, dtype=None) -> str:
        return self._literal(value, np.dtype(dtype or self.dtype))

    def ints(self, *values: int) -> str:
        return self._literal(values, np.dtype(np.int64))

    def vector(self, name: str, size: int, mean: float) -> str:
        """A bias, or with a mean of 1 the scale of a norm."""
        return self.constant(name, self.rng.normal(mean, 0.1, size).astype(self.dtype))

    def weight(self, name: str, shape: Sequence[int], deviation: float) -> str:
        return self._window(name, shape, self.dtype, deviation)

    def random_bytes(self, name: str, shape: Sequence[int]) -> str:
        return self._window(name, shape, np.dtype(np.uint8), 0)

    def save(self, folder: Path, filled: bool) -> Path:
        """Unless they are `filled`, the pools are sparse files of zeros, which take no time and no room."""
        folder.mkdir(parents=True, exist_ok=True)
        for (dtype, deviation), pool in self._pools.items():
            with (folder / pool.file).open("wb") as file:
                if filled:
                    period = self._drawn(dtype, deviation, min(_PERIOD, pool.size // dtype.itemsize)).tobytes()
                    file.writelines([period] * -(-pool.size // len(period)))
                file.truncate(pool.size)
        # Runtimes have more kernels for the older opset, but Conv and the pools take bfloat16 only from 22 on.
        opsets = [helper.make_opsetid("", 22 if self.dtype == DTYPES["bfloat16"] else 20)]
        opsets += [helper.make_opsetid(domain, 1) for domain in {node.domain for node in self._graph.node} - {""}]
        path = folder / "model.onnx"
        path.write_bytes(helper.make_model(self._graph, opset_imports=opsets, ir_version=10).SerializeToString())
        return path

    def _literal(self, value: float | tuple[int, ...], dtype: np.dtype) -> str:
        if (value, dtype) not in self._literals:
            self._literals[value, dtype] = self.constant(f"literal_{len(self._literals)}", np.array(value, dtype))
        return self._literals[value, dtype]

    def _window(self, name: str, shape: Sequence[int], dtype: np.dtype, deviation: float) -> str:
        pool = self._pools.setdefault((dtype, deviation), _Pool(f"pool_{len(self._pools)}.bin"))
        offset, length = pool.windows * _STEP, math.prod(shape) * dtype.itemsize
        pool.windows, pool.size = pool.windows + 1, max(pool.size, offset + length)
        tensor = self._graph.initializer.add(name=name, data_type=_code(dtype), dims=shape)
        tensor.data_location = tensor.EXTERNAL
        for key, value in {"location": pool.file, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        return name

    def _drawn(self, dtype: np.dtype, deviation: float, count: int) -> np.ndarray:
        if dtype == np.uint8:
            return self.rng.integers(0, 256, count, np.uint8)
        return (self.rng.standard_normal(count, np.float32) * np.float32(deviation)).astype(dtype)


def weights(path: Path) -> dict[str, np.ndarray]:
    """Those of a saved model, by name. The large ones are views of their pools."""

    def array(tensor: onnx.TensorProto) -> np.ndarray:
        if tensor.data_location != tensor.EXTERNAL:
            return numpy_helper.to_array(tensor).copy()
        place = {entry.key: entry.value for entry in tensor.external_data}
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return np.memmap(path.with_name(place["location"]), dtype, "c", int(place["offset"]), tuple(tensor.dims))

    return {tensor.name: array(tensor) for tensor in onnx.load(path, load_external_data=False).graph.initializer}


def _code(dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
