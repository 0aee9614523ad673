"""Optionals. One that holds something is just that value, and an empty one is None.

They are direct so that analysis never takes an optional for a tensor, which a rule might put in its place.
"""

from typing import TypeAlias

import numpy as np
import onnx

from graphcert.graph.dtypes import BOOL, Array
from graphcert.ops.registry import op
from graphcert.ops.tensor import Tensor, Traced, opaque
from graphcert.ops.tracing import require

Content: TypeAlias = Array | tuple[Array, ...] | None


@op("Optional", since=15, direct=True)
def optional(x: Content = None, *, type: onnx.TypeProto | None = None) -> Content:
    return x


def _flag_shapes(x: Traced | None = None) -> Tensor:
    return opaque(BOOL, ())


@op("OptionalHasElement", since=15, direct=True, shapes=_flag_shapes)
def has_element(x: Content = None) -> Array:
    return np.array(x is not None)


@op("OptionalGetElement", since=15, direct=True)
def get_element(x: Content) -> Content:
    require(x is not None, "the optional is empty")
    return x
