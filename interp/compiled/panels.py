"""The PANELS instruction: a matrix product, one of whose operands is computed a panel at a time."""

from graphcert.interp.compiled.codes import HEADER, PANELS_WORDS, Region, Storage
from graphcert.interp.compiled.intrinsics import compiled, i64
from graphcert.interp.compiled.maps import run_steps
from graphcert.interp.compiled.memory import offset_of
from graphcert.interp.compiled.products import multiply


@compiled
def multiply_panels(at: int, begin: int, end: int, regions: int, panel: int, seed: int, amplitude: float) -> None:
    """The panel lies at the start of the scratch area, and the rest serves the two inner instructions."""
    words, table = i64(at + 8 * HEADER), i64(regions)[Region.TABLE.value]
    is_left, count, extent, scratch = words[0], words[1], words[2], panel + words[3]
    free, depth, free_stride, depth_stride = words[4], words[5], words[6], words[7]
    batch = table + 8 * words[9]
    width = 4 if i64(batch)[2] == Storage.F32 else 8
    product = at + 8 * (HEADER + PANELS_WORDS)
    steps = product + 8 * i64(product)[1]
    for unit in range(begin, end):
        first = unit % count * extent
        rows = min(extent, free - first)
        start = words[8] + offset_of(batch, unit // count) + first * free_stride
        # A line is a run of neighbours. The lines lie `step` apart in the operand, and `pitch` apart in the panel.
        lines, length, step, pitch, skipped = depth, rows, depth_stride, extent, first
        if depth_stride == 1:
            lines, length, step, pitch, skipped = rows, depth, free_stride, depth, first * depth
        if length == step == pitch:
            lines, length = 1, lines * length
        for line in range(lines):
            position = start + line * step
            shift = panel + (line * pitch - position) * width
            run_steps(steps, position, position + length, regions, scratch, seed, amplitude, shift)
        shift = panel - skipped * width
        multiply(product, unit, unit + 1, regions, scratch, shift * is_left, shift * (1 - is_left))
