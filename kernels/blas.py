"""A matrix product as a step of a plan, and the views that BLAS can read."""

import math
from dataclasses import dataclass, replace

from graphcert.interp.layout import WIDTHS, Buffer, View
from graphcert.interp.sizes import Binding, Size, at_most
from graphcert.kernels.device import Matrix, Product


@dataclass(frozen=True, eq=False)
class Multiplication:
    """The sizes of its `product` may have symbols."""

    product: Product
    a: View
    b: View
    c: View

    @property
    def reads(self) -> set[Buffer]:
        return {self.a.buffer, self.b.buffer}

    @property
    def writes(self) -> set[Buffer]:
        return {self.c.buffer}

    @property
    def traffic(self) -> Size:
        counts = ((view, [size for size, stride in view.runs() if stride != 0]) for view in (self.a, self.b, self.c))
        return sum(math.prod(sizes) * WIDTHS[view.storage] for view, sizes in counts)


def bound_product(product: Product, binding: Binding) -> Product:
    a, b = (Matrix(own.transposed, binding(own.leading), binding(own.stride)) for own in (product.a, product.b))
    batch, m, n, k = map(binding, (product.batch, product.m, product.n, product.k))
    return replace(product, batch=batch, m=m, n=n, k=k, a=a, b=b)


def as_matrix(view: View) -> Matrix | None:
    """None unless its batch axes make one stride, and its rows or its columns are contiguous."""
    runs = view.laid_out(view.shape[:-2], view.strides[:-2]).runs()
    stride = runs[0][1] if runs else 0
    if len(runs) > 1 or not at_most(0, stride):
        return None
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    if (across == 1 or columns == 1) and (rows == 1 or at_most(columns, down)):
        return Matrix(False, columns if rows == 1 else down, stride)
    if (down == 1 or rows == 1) and (columns == 1 or at_most(rows, across)):
        return Matrix(True, rows if columns == 1 else across, stride)
    return None


def as_rows(view: View) -> View | None:
    """With the batch axes as further rows."""
    rows = view.reshaped((math.prod(view.shape[:-1]), view.shape[-1]))
    return rows if rows is not None and as_matrix(rows) else None
