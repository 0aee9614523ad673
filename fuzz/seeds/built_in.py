"""The seeds that come with graphcert: motifs of real models, as exporters spell them.

Each file of `motifs/` holds one family, as a series of models in ONNX text. A name that ends in `_ts` marks the
spelling of TorchScript's exporter, and `_tf` that of tf2onnx. A tensor that is declared, but that has no value and no
node to compute it, is a weight, and is filled with seeded numbers. ONNX text gives a float16 by its bits.
"""

import re
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from graphcert.graph import dtypes
from graphcert.graph.formats import parse_text
from graphcert.graph.ir import Model
from graphcert.graph.read import read_model

_MOTIFS = Path(__file__).with_name("motifs")


@cache
def built_in_seeds() -> Mapping[str, Model]:
    """By `family/name`. Each has the `value_info` that onnx infers, unless its text states more."""
    seeds = {}
    for path in sorted(_MOTIFS.glob("*.onnxtxt")):
        for text in re.split(r"^(?=<ir_version)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
            proto = parse_text(text)
            _fill_weights(proto.graph)
            seeds[f"{path.stem}/{proto.graph.name}"] = read_model(
                onnx.shape_inference.infer_shapes(proto, data_prop=True)
            )
    return seeds


def _fill_weights(graph: onnx.GraphProto) -> None:
    rng = np.random.default_rng(zlib.crc32(graph.name.encode()))
    valued = {name for node in graph.node for name in node.output} | {weight.name for weight in graph.initializer}
    for info in [info for info in graph.value_info if info.name not in valued]:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        if dtypes.is_float(dtype):
            values = rng.choice([-1, 1], shape) * rng.integers(8, 64, shape) / 64  # Short in print, and never 0 or 1.
        else:
            values = rng.integers(-127, 128, shape) + (128 if dtype.kind == "u" else 0)
        graph.initializer.append(onnx.numpy_helper.from_array(values.astype(dtype), info.name))
        graph.value_info.remove(info)
