"""Matrix products, of operands that are read where they lie.

The result is worked out a *chunk* at a time, whose sums stay in the cache, and a chunk in *tiles*, whose sums stay in
registers. A tile of B is gathered into the scratch area unless it can be read in place. So a convolution's windows are
never laid out whole, and narrow weights are never held wide. Each element is summed DEPTH terms at a time and in order,
so its bits depend on neither the other sizes nor the threads.
"""

from graphcert.interp.compiled.codes import (
    AT_A,
    AT_B,
    AT_OFFSETS,
    AT_SCALES,
    AT_SUMS,
    AT_ZEROS,
    CHUNK_BYTES,
    CHUNK_ROWS,
    DEPTH,
    HEADER,
    TILE_BYTES,
    TILE_ROWS,
    VECTOR_BYTES,
    Region,
    Storage,
)
from graphcert.interp.compiled.intrinsics import compiled, i64, inlined
from graphcert.interp.compiled.memory import base_of, load, load_single, offset_of
from graphcert.interp.compiled.vectors import copy_part, copy_vector, dequantize_nibbles, tile_f32, tile_f64, tile_i64

_LINE = 64
_GATHERED_TILES = 4
"""How wide a chunk is whose B does not lie in rows."""


@compiled
def _offsets(descriptor: int, start: int, first: int, count: int, out: int) -> None:
    length, stride, left = i64(descriptor)[4], i64(descriptor)[5], 0
    for i in range(count):
        if left:
            i64(out)[i] = i64(out)[i - 1] + stride
        else:
            i64(out)[i], left = start + offset_of(descriptor, first + i), length - (first + i) % length
        left -= 1


@inlined
def _copy(target: int, source: int, size: int) -> None:
    if size == TILE_BYTES:
        for i in range(TILE_BYTES // VECTOR_BYTES):
            copy_vector((target + i * VECTOR_BYTES, source + i * VECTOR_BYTES))
        return
    while size > 0:
        copy_part((target, source, min(size, VECTOR_BYTES)))
        target, source, size = target + VECTOR_BYTES, source + VECTOR_BYTES, size - VECTOR_BYTES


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
        for row in range(rows):
            at, to = start + i64(offsets)[row], out + row * down + done * width
            if plain:
                _copy(to, base + at * width, run * width)
            elif width == 4:
                load_single(storage, base, at, stride, to, run)
            else:
                load(storage, base, at, stride, to, run)
        done += run


@compiled
def _dequantize(
    words: int, regions: int, source: int, step: int, first: int, left: int, count: int, scratch: int
) -> None:
    """A tile of nibbles, whose first column is at `source`. `words` are those that describe their blocks."""
    table, shift = i64(regions)[Region.TABLE.value], i64(words)[0]
    for block in range(max(DEPTH >> shift, 1)):
        for i in range(2):
            entry, across = table + 8 * i64(words)[1 + 2 * i], i64(words)[2 + 2 * i]
            down, to = i64(entry)[5], scratch + (AT_ZEROS if i else AT_SCALES) + block * TILE_BYTES
            if across or not first:
                start = left * down + ((first >> shift) + block) * across
                load_single(i64(entry)[2], base_of(regions, entry), start, down, to, count)
    for column in range(0, count, VECTOR_BYTES // 4):
        at = scratch + 4 * column
        parts = at + AT_B, source + column * step, step, count - column - 1
        dequantize_nibbles((*parts, at + AT_SCALES, at + AT_ZEROS, shift))


@compiled
def _tile(storage: int, words: tuple[int, ...]) -> None:
    if storage == Storage.F32:
        tile_f32(words)
    elif storage == Storage.F64:
        tile_f64(words)
    else:
        tile_i64(words)


@compiled
def _chunk(words: int, regions: int, scratch: int, a: int, b: int, place: tuple[int, int, int, int, int]) -> None:
    """`words` are those of the instruction. The `place` is a batch, the first row and column, and how many of each."""
    batch, top, left, height, breadth = place
    table, own = i64(regions)[Region.TABLE.value], i64(words)
    m, n, k = own[0], own[1], own[2]
    a_rows, a_columns, b_rows, b_columns = (
        table + 8 * own[6],
        table + 8 * own[7],
        table + 8 * own[9],
        table + 8 * own[10],
    )
    a_start, b_start = offset_of(table + 8 * own[5], batch), offset_of(table + 8 * own[8], batch)
    storage, held = i64(table + 8 * own[11])[2], i64(b_rows)[2]
    width = 4 if storage == Storage.F32 else 8
    c, c_down = base_of(regions, table + 8 * own[11]) + ((batch * m + top) * n + left) * width, n * width
    a_plain = i64(a_rows)[2] == storage and i64(a_rows)[3] == i64(a_columns)[3] == 1
    b_width = 8 if held in (Storage.F64.value, Storage.I64.value) else 4 if held == Storage.F32 else 2
    b_step = i64(b_rows)[5] * b_width if _lies_in_rows(b_rows, b_columns) else 0
    offsets, tile_columns = scratch + AT_OFFSETS, TILE_BYTES // width
    for first in range(0, k, DEPTH):
        depth = min(DEPTH, k - first)
        a_down, a_across = i64(a_rows)[5] * width, i64(a_columns)[5] * width
        a_tile = a + a_start * width + top * a_down + first * a_across
        a_ahead = a_tile + DEPTH * width if a_plain and a_across == width and first + depth < k else 0
        if not a_plain:
            a_tile, a_down, a_across = scratch + AT_A, DEPTH * width, width
            _offsets(a_rows, a_start, top, height, offsets)
            _gather(a, offsets, height, a_columns, first, depth, width, a_tile, a_down)
        if not own[12]:
            _offsets(b_rows, b_start, first, depth, offsets)
        a_fetches = 0
        for column in range(0, breadth, tile_columns):
            count = min(tile_columns, breadth - column)
            size = VECTOR_BYTES
            while size < count * width:
                size *= 2
            source = b + (b_start + left + column) * b_width + first * b_step
            b_tile, b_down = scratch + AT_B, TILE_BYTES
            # While this tile of a weight is multiplied, the one after the next comes from memory.
            later = column + 2 * tile_columns
            ahead, pace = source + 2 * tile_columns * b_width, b_step
            if later >= breadth:
                ahead += DEPTH * b_step - -(-breadth // tile_columns) * tile_columns * b_width
            unfetched = tile_columns * b_width if b_step else 0
            is_whole = size == count * width
            if own[12]:
                step = i64(b_columns)[5] // 2
                source = (b + first) // 2 + (left + column) * step
                _dequantize(words + 8 * 12, regions, source, step, first, left + column, count, scratch)
                ahead, pace, unfetched = source + tile_columns * step + (tile_columns - 1) * first // 2, 32, 1
            elif b_step and held == storage and is_whole and (height <= TILE_ROWS or _suits_cache(source, b_step)):
                b_tile, b_down = source, b_step
            else:
                for term in range(0 if is_whole else depth):  # What was left there might be slow to multiply.
                    for i in range(count * width // 8, size // 8):
                        i64(b_tile + term * b_down)[i] = 0
                _gather(b, offsets, depth, b_columns, left + column, count, width, b_tile, b_down)
            sums = scratch + AT_SUMS + column * width * height
            is_final = first + depth == k
            for row in range(0, height, TILE_ROWS):
                rows = min(TILE_ROWS, height - row)
                kept, target = sums + row * TILE_BYTES, c + row * c_down + column * width
                results = (target, c_down) if is_final and is_whole else (kept, TILE_BYTES)
                fetch = (b_tile, 0, 0)
                if unfetched > 0:
                    fetch = (ahead, pace, 2 * _LINE if height <= TILE_ROWS and b_step else _LINE)
                    ahead, unfetched = ahead + 2 * _LINE, unfetched - 2 * _LINE
                elif a_ahead and a_fetches // 2 * DEPTH < height:
                    fetch = (a_ahead + a_fetches // 2 * DEPTH * a_down + a_fetches % 2 * 2 * _LINE, a_down, _LINE)
                    a_fetches += 1
                operands = a_tile + row * a_down, a_down, a_across, b_tile, b_down, kept if first else 0, TILE_BYTES
                _tile(storage, (rows, size, depth, *operands, *results, *fetch))
                for i in range(rows if is_final and not is_whole else 0):
                    _copy(target + i * c_down, kept + i * TILE_BYTES, count * width)


@inlined
def _lies_in_rows(rows: int, columns: int) -> bool:
    return bool(i64(rows)[3] == i64(columns)[3] == i64(columns)[5] == 1)


@inlined
def _suits_cache(source: int, step: int) -> bool:
    """Whether a tile stays in the first-level cache where it lies, and no load of it spans two lines."""
    return (source | step) % VECTOR_BYTES == 0 and step % (2 * TILE_BYTES) != 0


@compiled
def multiply(at: int, begin: int, end: int, regions: int, scratch: int, a_shift: int, b_shift: int) -> None:
    """The blocks from `begin` to `end` of the GEMM instruction at the address `at`. A shift adds to an address."""
    words, table = i64(at + 8 * HEADER), i64(regions)[Region.TABLE.value]
    m, n, height, breadth = words[0], words[1], words[3], words[4]
    a, b = base_of(regions, table + 8 * words[5]) + a_shift, base_of(regions, table + 8 * words[8]) + b_shift
    tile_columns = TILE_BYTES // (4 if i64(table + 8 * words[11])[2] == Storage.F32 else 8)
    across, stacked = -(-n // breadth), -(-m // height)
    for block in range(begin, end):
        batch, top, left = block // (across * stacked), block // across % stacked * height, block % across * breadth
        bottom, right = min(top + height, m), min(left + breadth, n)
        for row in range(top, bottom, CHUNK_ROWS):
            rows = min(CHUNK_ROWS, bottom - row)
            tiles = CHUNK_BYTES // (rows * TILE_BYTES)
            if not _lies_in_rows(table + 8 * words[9], table + 8 * words[10]):
                tiles = 1 if words[12] else _GATHERED_TILES
            for column in range(left, right, tiles * tile_columns):
                place = batch, row, column, rows, min(tiles * tile_columns, right - column)
                _chunk(at + 8 * HEADER, regions, scratch, a, b, place)
