"""Matrix products, of operands that are read where they lie.

A block of B is gathered into the scratch area, in the product's type, and tiles of A pass over it. So a convolution's
windows are never laid out whole, and narrow weights are never held wide. Each element is summed DEPTH terms at a time
and in order, so its bits depend on neither the other sizes nor the threads.
"""

from graphcert.interp.compiled.codes import (
    AT_EDGE,
    AT_OFFSETS,
    AT_PANEL,
    AT_TILE,
    DEPTH,
    HEADER,
    TILE_BYTES,
    TILE_ROWS,
    Region,
    Storage,
)
from graphcert.interp.compiled.intrinsics import compiled, f32, i64
from graphcert.interp.compiled.memory import base_of, load, load_single, offset_of
from graphcert.interp.compiled.vectors import VECTOR_BYTES, copy_vector, tile_f32, tile_f64, tile_i64


@compiled
def _offsets(descriptor: int, first: int, count: int, out: int) -> None:
    length, stride, left = i64(descriptor)[4], i64(descriptor)[5], 0
    for i in range(count):
        if left:
            i64(out)[i] = i64(out)[i - 1] + stride
        else:
            i64(out)[i], left = offset_of(descriptor, first + i), length - (first + i) % length
        left -= 1


@compiled
def _gather(
    base: int, offsets: int, rows: int, columns: int, first: int, count: int, width: int, out: int, down: int
) -> None:
    """Copy `count` columns of the rows at `offsets`, as elements of `width` bytes."""
    storage, length, stride = i64(columns)[2], i64(columns)[4], i64(columns)[5]
    plain = stride == 1 and (storage == Storage.F32 if width == 4 else storage == Storage.F64 or storage == Storage.I64)
    done = 0
    while done < count:
        run, start = min(length - (first + done) % length, count - done), offset_of(columns, first + done)
        last = run * width - VECTOR_BYTES
        for row in range(rows):
            at, to = start + i64(offsets)[row], out + row * down + done * width
            if plain and last >= 0:
                moved = 0
                while moved < last:
                    copy_vector(to + moved, base + at * width + moved)
                    moved += VECTOR_BYTES
                copy_vector(to + last, base + at * width + last)
            elif width == 4:
                load_single(storage, base, at, stride, to, run)
            else:
                load(storage, base, at, stride, to, run)
        done += run


@compiled
def _copy_edge(target: int, down: int, source: int, source_down: int, rows: int, size: int) -> None:
    for row in range(rows):
        for i in range(size // 4):
            f32(target + row * down)[i] = f32(source + row * source_down)[i]


@compiled
def _tile(storage: int, words: tuple[int, ...]) -> None:
    if storage == Storage.F32:
        tile_f32(words)
    elif storage == Storage.F64:
        tile_f64(words)
    else:
        tile_i64(words)


@compiled
def multiply(at: int, begin: int, end: int, regions: int, scratch: int, a_shift: int, b_shift: int) -> None:
    """The blocks from `begin` to `end` of the GEMM instruction at the address `at`. A shift adds to an address."""
    words, table = i64(at + 8 * HEADER), i64(regions)[Region.TABLE.value]
    m, n, k, height, breadth = words[0], words[1], words[2], words[3], words[4]
    a_batch, a_rows, a_columns = table + 8 * words[5], table + 8 * words[6], table + 8 * words[7]
    b_batch, b_rows, b_columns = table + 8 * words[8], table + 8 * words[9], table + 8 * words[10]
    out = table + 8 * words[11]
    storage = i64(out)[2]
    width = 4 if storage == Storage.F32 else 8
    a_plain = i64(a_rows)[2] == storage and i64(a_rows)[3] == i64(a_columns)[3] == 1
    b_rowwise = i64(b_rows)[3] == i64(b_columns)[3] == i64(b_columns)[5] == 1
    b_width = (
        8 if i64(b_rows)[2] in (Storage.F64.value, Storage.I64.value) else 4 if i64(b_rows)[2] == Storage.F32 else 2
    )
    across, stacked = -(-n // breadth), -(-m // height)
    offsets, edge, c_down = scratch + AT_OFFSETS, scratch + AT_EDGE, n * width
    for block in range(begin, end):
        batch, top, left = block // (across * stacked), block // across % stacked * height, block % across * breadth
        bottom, size = min(top + height, m), min(breadth, n - left) * width
        a = base_of(regions, a_batch) + a_shift
        b = base_of(regions, b_batch) + b_shift
        a_start, b_start = offset_of(a_batch, batch), offset_of(b_batch, batch)
        c = base_of(regions, out) + (batch * m * n + left) * width
        # A small B, or one that is read once, is left where it is.
        in_place = b_rowwise and i64(b_rows)[2] == storage and size % TILE_BYTES == 0
        in_place = in_place and abs(i64(b_rows)[5]) * width * min(k, DEPTH) <= 1 << 15
        for first in range(0, k, DEPTH):
            depth = min(DEPTH, k - first)
            source = b + (b_start + first * i64(b_rows)[5] + left) * b_width
            panel, down = source, i64(b_rows)[5] * width
            if not in_place:
                panel, down = (
                    scratch + AT_PANEL,
                    -(-size // TILE_BYTES) * TILE_BYTES | TILE_BYTES,
                )  # Odd, for the cache.
                _offsets(b_rows, first, depth, offsets)
                for row in range(depth):
                    i64(offsets)[row] += b_start
                    for i in range(TILE_BYTES // 8 if size % TILE_BYTES else 0):
                        i64(panel + row * down + size // TILE_BYTES * TILE_BYTES)[i] = 0
                _gather(b, offsets, depth, b_columns, left, size // width, width, panel, down)
            # While this block of a weight is multiplied, the next comes from memory, a cache line for each term.
            step = i64(b_rows)[5] * b_width if b_rowwise and not in_place else 0
            ahead = source + depth * step if first + depth < k else source - first * step + breadth * b_width
            unfetched = size // width * b_width if step else 0
            for row in range(top, bottom, TILE_ROWS):
                rows = min(TILE_ROWS, bottom - row)
                a_down, a_across = i64(a_rows)[5] * width, i64(a_columns)[5] * width
                tile = a + a_start * width + row * a_down + first * a_across
                if not a_plain:
                    tile, a_down, a_across = scratch + AT_TILE, DEPTH * width, width
                    _offsets(a_rows, row, rows, offsets)
                    for i in range(rows):
                        i64(offsets)[i] += a_start
                    _gather(a, offsets, rows, a_columns, first, depth, width, tile, a_down)
                for column in range(0, size, TILE_BYTES):
                    target, part = c + row * c_down + column, size - column if size - column < TILE_BYTES else 0
                    if part and first:
                        _copy_edge(edge, TILE_BYTES, target, c_down, rows, part)
                    to, to_down = (edge, TILE_BYTES) if part else (target, c_down)
                    fetch, pace = (ahead, step) if unfetched > 0 else (tile, 0)
                    _tile(
                        storage,
                        (rows, depth, tile, a_down, a_across, panel + column, down, to, to_down, first, fetch, pace),
                    )
                    ahead, unfetched = ahead + 64, unfetched - 64
                    if part:
                        _copy_edge(target, c_down, edge, TILE_BYTES, rows, part)
