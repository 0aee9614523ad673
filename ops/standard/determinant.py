"""The determinant, by elimination."""

from graphcert.graph import dims
from graphcert.graph.dtypes import FLOAT64
from graphcert.ops.primitives import argsort, gather, iota, reshape
from graphcert.ops.registry import op
from graphcert.ops.repetition import recur
from graphcert.ops.tensor import Tensor, absolute, convert, equal, where
from graphcert.ops.tracing import require, same
from graphcert.ops.views import along, full, unsqueeze


@op("Det", since=11)
def determinant(x: Tensor) -> Tensor:
    """In float64, so that a partial product does not overflow where the whole would not."""
    require(x.rank >= 2, "expected matrices, not the shape {}", x.shape)
    count, n = dims.product(x.shape[:-2]), same(*x.shape[-2:])
    matrices, rows = along(iota(count), 0, 2), iota(n)

    def eliminate(state: tuple[Tensor, ...], at: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        (product, a), (k,) = state, at
        sizes = where(rows >= k, absolute(gather(a, [k], 2)), -1)
        # A gather, since a slice would demand a row, and a matrix that has none takes no step.
        best = gather(argsort(sizes, descending=True), [unsqueeze(k * 0, 0)], 1)
        a = gather(a, [matrices, where(equal(rows, k), best, where(equal(rows, best), k, rows))])
        row = gather(a, [k], 1)
        pivot = unsqueeze(gather(row, [k], 1), 1)
        shares = where((rows > k) & ~equal(pivot, 0), gather(a, [k], 2) / pivot, 0)
        return product * where(equal(best, k), pivot, -pivot), a - unsqueeze(shares, 2) * unsqueeze(row, 1)

    start = full((count, 1), 1, FLOAT64), reshape(convert(x, FLOAT64), (count, n, n))
    product = start[0] if n == 0 else recur(eliminate, start, (rows,))[0][0]
    return convert(reshape(product, x.shape[:-2]), x.dtype)
