"""The MAP instruction: elementwise steps, gathers and reductions, a block of elements at a time."""

from graphcert.interp.compiled import lanes
from graphcert.interp.compiled.codes import HEADER, REGISTER_BYTES, STEP_WORDS, Fault, Instruction, Region, Step
from graphcert.interp.compiled.intrinsics import compiled, f64, i64, wide_vectors
from graphcert.interp.compiled.memory import base_of, block_size, load, load_rows, offset_of, store, transfer
from graphcert.interp.compiled.singles import run_singles


@compiled
def run_steps(at: int, begin: int, end: int, regions: int, spare: int, seed: int, amplitude: float, shift: int) -> int:
    """`at` is the instruction's address. The scratch area starts with the register `spare`, then the steps' own.

    A STORE writes `shift` bytes past where its descriptor says.
    """
    wide_vectors()
    words, table = i64(at), i64(regions)[Region.TABLE.value]
    if words[0] == Instruction.SINGLES:
        run_singles(at, begin, end, regions, spare, shift)
        return Fault.NONE.value
    length, body = words[1], words[HEADER]
    first, carry = HEADER + 1, 0
    start, n = begin, 0
    while start + n < end:
        start += n
        n = block_size(at, table, start, end)
        for pc in range(first, length, STEP_WORDS):
            step, second, third = words[pc], words[pc + 3], words[pc + 4]
            out = spare + REGISTER_BYTES * words[pc + 1]
            a, b = spare + REGISTER_BYTES * words[pc + 2], spare + REGISTER_BYTES * second
            entry = table + 8 * (words[pc + 2] if step == Step.LOAD else second)
            if step == Step.LOAD:
                transfer(False, 8, base_of(regions, entry), entry, start, out, n)
            elif step == Step.STORE:
                transfer(True, 8, base_of(regions, entry) + shift, entry, start, a, n)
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
            elif step == Step.ROWS:
                load_rows(8, regions, table + 8 * words[pc + 2], entry, start, out, n)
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
