"""Moving elements between strided memory and registers."""

import numpy as np

from graphcert.interp.compiled.codes import BLOCK, STEP_WORDS, Step, Storage
from graphcert.interp.compiled.intrinsics import (
    compiled,
    f32,
    f64,
    float32_of,
    i8,
    i16,
    i32,
    i64,
    inlined,
    u8,
    u16,
    u32,
    wide_vectors,
)


@inlined
def _half(bits: int) -> np.float32:
    """By bits, so that it is exact and the same on processors with no half conversion."""
    size = np.int32(bits & 0x7FFF)
    value = float32_of(np.uint32((size << 13) + (0x70000000 if size >= 0x7C00 else 0x38000000)))
    value = np.float32(size) * np.float32(2.0**-24) if size < 0x400 else value
    return np.float32(-value if bits >= 0x8000 else value)


@compiled
def load_single(storage: int, base: int, at: int, stride: int, out: int, n: int) -> None:
    """`n` floats as float32, or bytes as flags of 32 bits."""
    wide_vectors()
    count = 1 if stride == 0 else n
    if storage == Storage.F32:
        for i in range(count):
            f32(out)[i] = f32(base)[at + i * stride]
    elif storage == Storage.F16:
        for i in range(count):
            f32(out)[i] = _half(u16(base)[at + i * stride])
    elif storage == Storage.BF16:
        for i in range(count):
            u32(out)[i] = u16(base)[at + i * stride] << 16
    elif storage == Storage.F64:
        for i in range(count):
            f32(out)[i] = f64(base)[at + i * stride]
    else:
        for i in range(count):
            u32(out)[i] = u8(base)[at + i * stride]
    first = u32(out)[0]
    for i in range(count, n):
        u32(out)[i] = first


@compiled
def _load_packed(storage: int, at: int, stride: int, register: int, n: int) -> None:
    """`at` is an address that counts elements."""
    ints, bits = i64(register), 4 if storage < Storage.U2 else 2
    sign = 1 << bits - 1 if storage == Storage.I4 or storage == Storage.I2 else 0
    pairs = n // 2 if bits == 4 and stride == 1 and at % 2 == 0 else 0
    for i in range(pairs):
        byte = np.int64(u8(at >> 1)[i])
        ints[2 * i], ints[2 * i + 1] = ((byte & 15) ^ sign) - sign, ((byte >> 4) ^ sign) - sign
    for i in range(2 * pairs, n):
        bit = (at + i * stride) * bits
        ints[i] = (((np.int64(u8(bit >> 3)[0]) >> (bit & 7)) & ((1 << bits) - 1)) ^ sign) - sign


@compiled
def load(storage: int, base: int, at: int, stride: int, register: int, n: int) -> None:
    """Widen `n` elements, from the one at offset `at`."""
    wide_vectors()
    floats, ints = f64(register), i64(register)
    count = 1 if stride == 0 else n
    if storage == Storage.F32:
        for i in range(count):
            floats[i] = f32(base)[at + i * stride]
    elif storage == Storage.F64 or storage == Storage.I64:
        for i in range(count):
            ints[i] = i64(base)[at + i * stride]
    elif storage == Storage.F16:
        for i in range(count):
            floats[i] = _half(u16(base)[at + i * stride])
    elif storage == Storage.BF16:
        for i in range(count):
            floats[i] = float32_of(np.uint32(u16(base)[at + i * stride] << 16))
    elif storage == Storage.U8:
        for i in range(count):
            ints[i] = u8(base)[at + i * stride]
    elif storage == Storage.I8:
        for i in range(count):
            ints[i] = i8(base)[at + i * stride]
    elif storage == Storage.I16:
        for i in range(count):
            ints[i] = i16(base)[at + i * stride]
    elif storage == Storage.U16:
        for i in range(count):
            ints[i] = u16(base)[at + i * stride]
    elif storage == Storage.I32:
        for i in range(count):
            ints[i] = i32(base)[at + i * stride]
    elif storage == Storage.U32:
        for i in range(count):
            ints[i] = u32(base)[at + i * stride]
    elif storage == Storage.IOTA:
        for i in range(count):
            ints[i] = base + at + i * stride
    else:
        _load_packed(storage, base + at, stride, register, count)
    first = ints[0]
    for i in range(count, n):
        ints[i] = first


@compiled
def store(storage: int, base: int, at: int, stride: int, register: int, n: int) -> None:
    """Narrow `n` lanes. Nothing is stored as F16 or BF16: rounded halves are kept in float32."""
    wide_vectors()
    floats, ints = f64(register), i64(register)
    if storage == Storage.F32:
        for i in range(n):
            f32(base)[at + i * stride] = floats[i]
    elif storage == Storage.F64 or storage == Storage.I64:
        for i in range(n):
            i64(base)[at + i * stride] = ints[i]
    elif storage == Storage.I8 or storage == Storage.U8:
        for i in range(n):
            i8(base)[at + i * stride] = ints[i]
    elif storage == Storage.I16 or storage == Storage.U16:
        for i in range(n):
            i16(base)[at + i * stride] = ints[i]
    else:
        for i in range(n):
            i32(base)[at + i * stride] = ints[i]


@compiled
def base_of(regions: int, descriptor: int) -> int:
    storage = i64(descriptor)[2]
    per_byte = 1 if storage < Storage.U4 else 2 if storage < Storage.U2 else 4
    return int(i64(regions)[i64(descriptor)[0]] * per_byte + i64(descriptor)[1])


@compiled
def offset_of(descriptor: int, position: int) -> int:
    """The offset, in elements, of the element at a row-major position."""
    words = i64(descriptor)
    offset = 0
    for axis in range(words[3] - 1):
        size = words[4 + 2 * axis]
        offset += (position % size) * words[5 + 2 * axis]
        position //= size
    return int(offset + position * words[3 + 2 * words[3]])


@compiled
def _store_single(base: int, at: int, stride: int, register: int, n: int) -> None:
    wide_vectors()
    for i in range(n):
        f32(base)[at + i * stride] = f32(register)[i]


@compiled
def transfer(storing: bool, width: int, base: int, descriptor: int, start: int, register: int, n: int) -> None:
    """Load or store the elements at `n` row-major positions, a row at a time. A lane has `width` bytes."""
    words = i64(descriptor)
    storage, length, stride = words[2], words[4], words[5]
    done, rows_left, row = 0, 0, 0
    while done < n:
        column = 0
        if words[3] == 1:
            column, length = start, start + n
        elif rows_left == 0:
            column = (start + done) % length
            row = offset_of(descriptor, start + done - column)
            rows_left = words[6] - (start + done) // length % words[6]
        count, at, lane = min(length - column, n - done), row + column * stride, register + width * done
        if storing and width == 4:
            _store_single(base, at, stride, lane, count)
        elif storing:
            store(storage, base, at, stride, lane, count)
        elif width == 4:
            load_single(storage, base, at, stride, lane, count)
        else:
            load(storage, base, at, stride, lane, count)
        done, rows_left = done + count, rows_left - 1
        row += words[7] if rows_left > 0 else 0


@compiled
def load_rows(width: int, regions: int, starts: int, row: int, start: int, register: int, n: int) -> None:
    """The step ROWS, with its two descriptors, for `n` row-major positions."""
    storage, length, stride = i64(row)[2], i64(row)[4], i64(row)[5]
    base, offsets = base_of(regions, row), i64(base_of(regions, starts))
    index, column, done = start // length, start % length, 0
    while done < n:
        count, at = min(length - column, n - done), offsets[index] + column * stride
        if width == 4:
            load_single(storage, base, at, stride, register + 4 * done, count)
        else:
            load(storage, base, at, stride, register + 8 * done, count)
        index, column, done = index + 1, 0, done + count


@inlined
def block_size(at: int, table: int, start: int, end: int) -> int:
    """How many elements the steps of the instruction `at` take at once, from `start` on.

    A sum's blocks hold whole runs, or start anew with each, so that its bits depend on nothing but its own terms.
    """
    last = i64(at + 8 * (i64(at)[1] - STEP_WORDS))
    if last[0] != Step.REDUCE:
        return min(BLOCK, end - start)
    run = i64(table + 8 * last[3])[5]
    return int(min(BLOCK - BLOCK % run if run <= BLOCK else min(BLOCK, run - start % run), end - start))
