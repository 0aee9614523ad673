"""Weights of 4 bits in blocks, as language models are quantized. A product dequantizes them in its registers.

Any other expansion goes through `panels.py`, with the same bits and at a tenth of the speed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from graphcert.graph import dims
from graphcert.interp.compiled.codes import DEPTH, LEAST_BLOCK, Step, Storage
from graphcert.interp.layout import Matrices, View
from graphcert.interp.terms import Lanes, Lazy

_SINGLES = (Storage.F32, Storage.F16, Storage.BF16)


class Nibbles(NamedTuple):
    """`(steps - zeros) * scales` in float32, as the right operand. The last two have a row for each of its columns, and
    an element for each block of its rows.
    """

    steps: Matrices
    zeros: View
    scales: View
    block: int

    @staticmethod
    def of(expansion: Lazy, operand: Matrices) -> Nibbles | None:
        """`operand` is a view of the buffer that the expansion would fill."""
        match _operands(expansion, Step.F_MUL):
            case [Lazy() as centred, View() as scales] if scales.storage in _SINGLES and len(expansion.shape) == 3:
                pass
            case _:
                return None
        match _operands(centred, Step.F_SUB):
            case [Lazy(step=Step.I_TO_FLOAT, args=[View() as steps]), View() as zeros] if zeros.storage in _SINGLES:
                pass
            case _:
                return None
        if steps.storage is not Storage.U4 or dims.static((*expansion.shape, steps.offset)) is None:
            return None
        columns, blocks, block = expansion.shape
        depth = blocks * block
        is_whole = steps.shape == expansion.shape and steps.is_contiguous and steps.offset % 2 == 0
        is_transposed = operand.rows.runs() == ((depth, 1),) and operand.columns.runs() == ((columns, depth),)
        fits = depth % DEPTH == 0 and block >= LEAST_BLOCK and block.bit_count() == 1
        if not (is_whole and is_transposed and fits and math.prod(operand.batch.shape) == 1):
            return None
        zeros, scales = (view.broadcast(expansion.shape) for view in (zeros, scales))
        if zeros.strides[2] != 0 or scales.strides[2] != 0:
            return None
        return Nibbles(Matrices(*(steps.laid_out(view.shape, view.strides) for view in operand)), zeros, scales, block)


def _operands(term: Lazy, step: Step) -> list[Lanes]:
    """Those of this step in float32, if that is what the term is."""
    return list(term.args) if term.step is step and term.is_single else []
