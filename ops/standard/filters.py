"""The windows and filter banks that go with a Fourier transform."""

import math
from collections.abc import Sequence

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import FLOAT64, INT64
from graphcert.ops.primitives import iota, reshape, strided
from graphcert.ops.registry import op
from graphcert.ops.standard.fourier import turned
from graphcert.ops.tensor import Tensor, cast, convert, equal, exp, floor, literal, log, maximum, where
from graphcert.ops.tracing import require_at_most
from graphcert.ops.views import along


def _count(x: Tensor) -> Dim:
    count: Dim = x.scalar()
    require_at_most(0, count, "there cannot be {} elements", count)
    return dims.maximum(count, 0)


def _as_output(x: Tensor, code: int) -> Tensor:
    dtype = dtypes.from_onnx(code)
    return convert(x, dtype) if dtypes.is_float(dtype) else cast(x, dtype)


def _cosines(size: Tensor, weights: Sequence[float], code: int, periodic: int) -> Tensor:
    count = _count(size)
    period = dims.maximum(count if periodic else count - 1, 1)
    waves = [weight * turned(iota(count) * k, period)[0] for k, weight in enumerate(weights)]
    y = sum(waves[1:], waves[0])
    # A symmetric window of one element has no period. The standard's function body gives NaN for it too.
    return _as_output(y if periodic else where(equal(literal(count, INT64), 1), math.nan, y), code)


@op("HannWindow", since=17)
def hann_window(size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosines(size, (0.5, -0.5), output_datatype, periodic)


@op("BlackmanWindow", since=17)
def blackman_window(size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosines(size, (0.42, -0.5, 0.08), output_datatype, periodic)


@op("HammingWindow", since=17)
def hamming_window_before_opset_29(size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosines(size, (25 / 46, -21 / 46), output_datatype, periodic)


@op("HammingWindow", since=29)
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 0.5400000214576721,
    beta: float = 0.46000000834465027,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _cosines(size, (alpha, -beta), output_datatype, periodic)


@op("MelWeightMatrix", since=17)
def mel_weights(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """The schema does not say where the triangles stand. This places them as ONNX's tests and onnxruntime do."""
    count, length = _count(bands), _count(dft_length)
    rate, *edges = (cast(reshape(x, ()), FLOAT64) for x in (sample_rate, lowest, highest))
    low, high = (log(1 + hertz / 700) for hertz in edges)
    marks = cast(iota(count + 2), FLOAT64)
    # The first corner is the edge itself, which a trip through the logarithm could move into the bin below.
    hertz = where(equal(marks, 0), edges[0], 700 * (exp(low + marks * (high - low) / (count + 2)) - 1))
    corners = floor(hertz * (length + 1) / rate)
    left, peak, right = (strided(corners, 0, i, count) for i in range(3))
    bins = along(cast(iota(length // 2 + 1), FLOAT64), 0, 2)
    slope = where(bins < peak, (bins - left) / maximum(peak - left, 1), (right - bins) / maximum(right - peak, 1))
    return _as_output(where(equal(bins, peak), 1, maximum(slope, 0)), output_datatype)
