"""Shapes as they are where a tensor is not empty.

A Reshape reads a 0 in its target as "copy that dim", and cannot solve for a -1 beside one. So exported models have
shapes with cases for size 0, which hide that two dims are otherwise the same.
"""

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Expr, Shape


def where_filled(shape: Shape, nonempty: Shape) -> Shape:
    """`shape`, simplified by the knowledge that no dim of `nonempty` is 0. It is right only there."""
    there: dict[str, Dim] = {}
    back: dict[str, Dim] = {}
    size = dims.product(nonempty)
    for symbol in dims.symbols(size):
        if symbol.low == 0 < symbol.high and dims.substitute(size, {symbol.name: 0}) == 0:
            there[symbol.name] = dims.symbol(symbol.name, 1, symbol.high)
            back[symbol.name] = dims.symbol(symbol.name, 0, symbol.high)
    # A sum such as `past + seq` may be filled though neither part is. For the while, it takes the place of one part.
    for dim in (dim for dim in nonempty if isinstance(dim, Expr) and len(dim.terms) > 1):
        if there.keys().isdisjoint(symbol.name for symbol in dim.symbols):
            first = dim.symbols[0]
            rest = dim - dims.symbol(first.name, first.low, first.high)
            if first not in dims.symbols(rest):
                there[first.name] = dims.symbol(first.name, 1, dim.bounds[1]) - rest
                back[first.name] = dim
    return tuple(dims.substitute(dims.substitute(dim, there), back) for dim in shape)
