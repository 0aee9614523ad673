"""The MAP instruction: elementwise steps, gathers and reductions, a block of elements at a time."""

from graphcert.interp.compiled import lanes
from graphcert.interp.compiled.codes import BLOCK, HEADER, REGISTER_BYTES, STEP_WORDS, Fault, Region, Step
from graphcert.interp.compiled.intrinsics import compiled, f64, i64
from graphcert.interp.compiled.memory import base_of, load, offset_of, store


@compiled
def _transfer(storing: bool, base: int, descriptor: int, start: int, register: int, n: int) -> None:
    """Load or store the elements at `n` row-major positions, a row at a time."""
    words = i64(descriptor)
    storage, length, stride = words[2], words[4], words[5]
    done, rows_left, row = 0, 0, 0
    while done < n:
        column = 0
        if rows_left == 0:
            column = (start + done) % length
            row = offset_of(descriptor, start + done - column)
            rows_left = words[6] - (start + done) // length % words[6] if words[3] > 1 else 1
        count = min(length - column, n - done)
        if storing:
            store(storage, base, row + column * stride, stride, register + 8 * done, count)
        else:
            load(storage, base, row + column * stride, stride, register + 8 * done, count)
        done, rows_left = done + count, rows_left - 1
        row += words[7] if rows_left else 0


@compiled
def run_steps(at: int, begin: int, end: int, regions: int, spare: int, seed: int, amplitude: float, shift: int) -> int:
    """`at` is the instruction's address. The scratch area starts with the register `spare`, then the steps' own.

    A STORE writes `shift` bytes past where its descriptor says.
    """
    words, table = i64(at), i64(regions)[Region.TABLE.value]
    length, body = words[1], words[HEADER]
    first, carry = HEADER + 1, 0
    # A sum's blocks hold whole runs, or start anew with each, so that its bits depend on nothing but its own terms.
    last = length - STEP_WORDS
    summed = i64(table + 8 * words[last + 3])[5] if words[last] == Step.REDUCE else 1
    start, n = begin, 0
    while start + n < end:
        start += n
        n = min(BLOCK - BLOCK % summed if summed <= BLOCK else min(BLOCK, summed - start % summed), end - start)
        for pc in range(first, length, STEP_WORDS):
            step, second, third = words[pc], words[pc + 3], words[pc + 4]
            out = spare + REGISTER_BYTES * words[pc + 1]
            a, b = spare + REGISTER_BYTES * words[pc + 2], spare + REGISTER_BYTES * second
            entry = table + 8 * (words[pc + 2] if step == Step.LOAD else second)
            if step == Step.LOAD:
                _transfer(False, base_of(regions, entry), entry, start, out, n)
            elif step == Step.STORE:
                _transfer(True, base_of(regions, entry) + shift, entry, start, a, n)
            elif Step.F_ADD <= step <= Step.F_DIV and third:
                lanes.compute_single(step, out, a, b, n)
            elif step == Step.FETCH or step == Step.PUT:
                base, storage, i = base_of(regions, entry), i64(entry)[2], 0
                while i < n:
                    offset, run = i64(a)[i], 1
                    stride = 0 if step == Step.FETCH and i + 1 < n and i64(a)[i + 1] == offset else 1
                    while i + run < n and i64(a)[i + run] == offset + run * stride:
                        run += 1
                    lane = out + 8 * i
                    if step == Step.FETCH or third:
                        load(storage, base, offset, stride, spare if step == Step.PUT else lane, run)
                    if step == Step.PUT and third:
                        lanes.compute(third, spare, spare, lane, run)
                    if step == Step.PUT:
                        store(storage, base, offset, 1, spare if third else lane, run)
                    i += run
            elif step == Step.PICK:
                for i in range(n):
                    load(i64(entry)[2], base_of(regions, entry), offset_of(entry, i64(a)[i]), 1, out + 8 * i, 1)
            elif step == Step.SCAN or step == Step.REDUCE:
                size, i = second if step == Step.SCAN else i64(entry)[5], 0
                while i < n:
                    begun = (start + i) % size
                    run, lane = min(size - begun, n - i), out + 8 * i
                    at_once = step == Step.REDUCE and (third == Step.F_ADD or third == Step.F_MAX)
                    i64(lane)[0] = i64(a)[i]
                    if at_once:
                        f64(lane)[0] = (
                            lanes.float_sum(a + 8 * i, run) if third == Step.F_ADD else lanes.float_max(a + 8 * i, run)
                        )
                    if begun:
                        i64(spare)[0] = carry
                        lanes.compute(third, lane, spare, lane, 1)
                    if not at_once:  # Each lane is combined with the one before it.
                        lanes.compute(third, lane + 8, lane, a + 8 * i + 8, run - 1)
                    last = lane if at_once else lane + 8 * (run - 1)
                    carry = i64(last)[0]
                    if step == Step.REDUCE and begun + run == size:
                        store(i64(entry)[2], base_of(regions, entry), (start + i) // size, 1, last, 1)
                    i += run
            elif step == Step.INDEX:
                for i in range(n):
                    index = i64(a)[i]
                    if not -second <= index < second:
                        i64(spare)[0], i64(spare)[1], i64(spare)[2] = third, index, second
                        return Fault.INDEX.value
                    i64(out)[i] = index + second if index < 0 else index
            elif step == Step.WHERE:
                for i in range(n):
                    chosen, otherwise = i64(b)[i], i64(spare + REGISTER_BYTES * third)[i]
                    i64(out)[i] = chosen if i64(a)[i] else otherwise
            elif step == Step.WRAP:
                half = 1 << (second - 1) if third else 0
                for i in range(n):
                    i64(out)[i] = ((i64(a)[i] + half) & ((1 << second) - 1)) - half
            elif step == Step.TO_FORMAT or step == Step.JITTER:
                lanes.round_to_format(out, a, entry, n)
                if step == Step.JITTER:
                    lanes.jitter(out, a, table + 8 * third, seed, amplitude, n)
            elif lanes.compute(step, out, a, b, n):
                i64(spare)[0] = third
                return Fault.DIVISION.value
        first = body
    return Fault.NONE.value
