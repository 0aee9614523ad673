"""A matrix product as a step of a plan, and the views that BLAS can read."""

import math
from dataclasses import dataclass

from graphcert.interp.layout import WIDTHS, Buffer, View
from graphcert.kernels.device import Matrix, Product


@dataclass(frozen=True, eq=False)
class Multiplication:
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
    def traffic(self) -> int:
        views = self.a, self.b, self.c
        return sum(math.prod(size for size, stride in view.runs() if stride) * WIDTHS[view.storage] for view in views)


def as_matrix(view: View) -> Matrix | None:
    """None unless its batch axes make one stride."""
    layout, runs = view.matrix_layout, view.laid_out(view.shape[:-2], view.strides[:-2]).runs()
    if layout is None or len(runs) > 1 or (runs and runs[0][1] < 0):
        return None
    return Matrix(layout[0], int(layout[1]), int(runs[0][1]) if runs else 0)


def as_rows(view: View) -> View | None:
    """With the batch axes as further rows."""
    rows = view.reshaped((math.prod(view.shape[:-1]), view.shape[-1]))
    return rows if rows is not None and rows.matrix_layout else None
