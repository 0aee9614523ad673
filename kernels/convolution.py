"""A convolution's product, turned so that pixels are its rows and channels its columns.

Its terms then run through the window, and within each place of that through the channels. On an input that lies with
its channels last, every load is wide, and so is every store of a result that lies the same way. The batch joins the
pixels, so that a small image wastes no part of a tile.
"""

from typing import NamedTuple

from graphcert.kernels.dataflow import shape_of
from graphcert.ops import prim
from graphcert.ops.primitives import matmul, reshape, transpose
from graphcert.ops.tensor import Tensor


class Convolution(NamedTuple):
    """The `product` takes weights and `patches`, which are [batch, channels, *counts, *window] of the `image`."""

    product: Tensor
    patches: Tensor
    image: Tensor

    @staticmethod
    def of(product: Tensor) -> "Convolution | None":
        weights, columns = product.args
        turned = columns.args[0] if isinstance(columns.prim, prim.Reshape) else columns
        if not isinstance(turned.prim, prim.Transpose) or (weights.rank, columns.rank) != (3, 4):
            return None
        patches = image = turned.args[0]
        axes = (patches.rank - 2) // 2
        while isinstance(image.prim, prim.Windows | prim.Strided | prim.Pad):
            image = image.args[0]
        order = (0, 1, *range(2 + axes, 2 + 2 * axes), *range(2, 2 + axes))
        if not axes or image.rank != 2 + axes or turned.prim.order != order:
            return None
        return Convolution(product, patches, image)

    def by_pixels(self) -> tuple[Tensor, Tensor]:
        """The new product, and its result in the shape of the old one."""
        batch, groups, maps, pixels = shape_of(self.product)
        weights, rest = self.product.args[0], self.patches.shape[2:]
        channels, depth = self.patches.shape[1] // groups, weights.shape[2]
        grouped = reshape(self.patches, (batch, groups, channels, *rest))
        rows = reshape(transpose(grouped, (1, 0, *range(3, grouped.rank), 2)), (groups, batch * pixels, depth))
        by_place = transpose(reshape(weights, (groups, maps, channels, depth // channels)), (0, 3, 2, 1))
        product = matmul(rows, reshape(by_place, (groups, depth, maps)))
        return product, transpose(reshape(product, (groups, batch, pixels, maps)), (1, 0, 3, 2))
