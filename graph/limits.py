"""The stated limits. Past them, input is refused instead of exhausting memory or time."""

import math
import os
from collections.abc import Sequence

from graphcert.graph.errors import LimitError

_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0

MAX_ELEMENTS = 1 << 30
"""Elements in one tensor."""

MAX_RUN_ELEMENTS = max(MAX_ELEMENTS, _MEMORY // 4)
"""The same where a user runs a model on the CPU: as many float32 as this machine's memory holds."""

MAX_TRIPS = 100_000
"""Trips of all loops in one run, together."""

REPLANNED_TRIPS = 10
"""What a trip counts for if it must be planned anew, as when shapes grow. It takes about that much longer."""

MAX_MEMBERS = 20_000
"""Tensors that insertion may bring a sequence to."""

MAX_NESTING = 24
"""Subgraphs within subgraphs. Protobuf itself stops at about 32."""

MAX_CALL_DEPTH = 64
"""Local functions within local functions."""

MAX_INLINED_NODES = 500_000
"""Nodes of a model whose local functions are inlined."""

MAX_UNROLLED_TRIPS = 1_000
"""Trips of one loop that `--lower` unrolls."""

MAX_UNROLLED_NODES = 50_000
"""Nodes that one loop is unrolled to."""

MAX_ARCHIVE_BYTES = 4 << 30
"""What one .npz file unpacks to."""

MAX_WORKSPACE = max(12 << 30, _MEMORY)
"""Bytes of results that one tape holds at a time."""

_MAX_EMPTY_EXTENT = 1 << 40  # The strides of an empty tensor must still fit in int64.


def check_size(shape: Sequence[int], limit: int = MAX_ELEMENTS) -> int:
    count = math.prod(shape)
    if count > limit or (not count and math.prod(filter(None, shape)) > _MAX_EMPTY_EXTENT):
        raise LimitError(f"a tensor of shape {list(shape)} passes the limit of {limit:,} elements")
    return count
