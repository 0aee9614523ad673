"""The SINGLES instruction: a MAP whose registers hold float32 lanes, or flags of 32 bits.

It gives the bits that MAP gives, since each of its steps rounds to float32 there too. It moves half the bytes, and
reads an operand whose elements are neighbours where it lies.
"""

import numpy as np

from graphcert.interp.compiled import elementary, lanes
from graphcert.interp.compiled.codes import HEADER, REGISTER_BYTES, STEP_WORDS, Region, Step, Storage
from graphcert.interp.compiled.intrinsics import compiled, f32, i32, i64, wide_vectors
from graphcert.interp.compiled.memory import base_of, block_size, load, load_rows, offset_of, transfer

_SIGN = -(1 << 31)
_SECOND_HALF = REGISTER_BYTES // 2 // 64 * 64
"""Where a register keeps the address of its lanes."""


@compiled
def _compute(step: int, out: int, a: int, b: int, c: int, n: int) -> None:
    wide_vectors()
    x, y, z, flags = f32(a), f32(b), f32(out), i32(out)
    if step == Step.F_ADD:
        for i in range(n):
            z[i] = x[i] + y[i]
    elif step == Step.F_MUL:
        for i in range(n):
            z[i] = x[i] * y[i]
    elif step == Step.F_SUB:
        for i in range(n):
            z[i] = x[i] - y[i]
    elif step == Step.F_DIV:
        for i in range(n):
            z[i] = x[i] / y[i]
    elif step == Step.F_MAX:
        for i in range(n):
            z[i] = x[i] if (x[i] >= y[i]) | (x[i] != x[i]) else y[i]
    elif step == Step.F_MIN:
        for i in range(n):
            z[i] = x[i] if (x[i] <= y[i]) | (x[i] != x[i]) else y[i]
    elif step == Step.WHERE:
        for i in range(n):
            chosen, otherwise = y[i], f32(c)[i]
            z[i] = chosen if i32(a)[i] else otherwise
    elif step == Step.F_LT:
        for i in range(n):
            flags[i] = x[i] < y[i]
    elif step == Step.F_LE:
        for i in range(n):
            flags[i] = x[i] <= y[i]
    elif step == Step.F_EQ:
        for i in range(n):
            flags[i] = x[i] == y[i]
    elif step == Step.F_NEG:
        for i in range(n):
            flags[i] = i32(a)[i] ^ _SIGN
    elif step == Step.F_ABS:
        for i in range(n):
            flags[i] = i32(a)[i] & ~_SIGN
    elif step == Step.F_SQRT:
        for i in range(n):
            z[i] = np.sqrt(x[i])
    elif step == Step.F_EXP:
        for i in range(n):
            z[i] = elementary.exp(np.float64(x[i]))
    elif step == Step.F_TANH:
        for i in range(n):
            z[i] = elementary.tanh(np.float64(x[i]))
    else:
        for i in range(n):
            z[i] = elementary.erf(np.float64(x[i]))


@compiled
def _reduce(step: int, target: int, size: int, start: int, a: int, n: int, carry: float, spare: int) -> float:
    """Gives the total of a run that goes on in the next block."""
    load(Storage.F32.value, a, 0, 1, spare, n)
    for i in range(0, n, size):
        begun, run = (start + i) % size, min(size, n - i)
        total = lanes.float_sum(spare + 8 * i, run) if step == Step.F_ADD else lanes.float_max(spare + 8 * i, run)
        if begun:
            total = carry + total if step == Step.F_ADD else carry if (carry >= total) | (carry != carry) else total
        if begun + run == size:
            f32(target)[(start + i) // size] = total
        carry = total
    return carry


@compiled
def run_singles(at: int, begin: int, end: int, regions: int, spare: int, shift: int) -> None:
    """As `run_steps` does."""
    words, table = i64(at), i64(regions)[Region.TABLE.value]
    first, carry, start, n = HEADER + 1, 0.0, begin, 0
    while start + n < end:
        start += n
        n = block_size(at, table, start, end)
        for pc in range(first, words[1], STEP_WORDS):
            step, second, third = words[pc], words[pc + 3], words[pc + 4]
            out, entry = spare + REGISTER_BYTES * words[pc + 1], table + 8 * words[pc + 2]
            i64(out + _SECOND_HALF)[0] = out
            if step == Step.LOAD:
                own = i64(entry)
                if own[2] == Storage.F32 and own[5] == 1 and (own[3] == 1 or start % own[4] + n <= own[4]):
                    i64(out + _SECOND_HALF)[0] = base_of(regions, entry) + 4 * offset_of(entry, start)
                else:
                    transfer(False, 4, base_of(regions, entry), entry, start, out, n)
                continue
            if step == Step.ROWS:
                load_rows(4, regions, entry, table + 8 * second, start, out, n)
                continue
            a, entry = i64(spare + REGISTER_BYTES * words[pc + 2] + _SECOND_HALF)[0], table + 8 * second
            if step == Step.STORE:
                transfer(True, 4, base_of(regions, entry) + shift, entry, start, a, n)
            elif step == Step.REDUCE:
                carry = _reduce(third, base_of(regions, entry), i64(entry)[5], start, a, n, carry, spare)
            else:
                b = i64(spare + REGISTER_BYTES * second + _SECOND_HALF)[0]
                _compute(step, out, a, b, i64(spare + REGISTER_BYTES * third + _SECOND_HALF)[0], n)
        first = words[HEADER]
