"""The loop that runs a tape. See `codes` for the format."""

from graphcert.interp.compiled.codes import HEADER, Fault, Instruction, Region
from graphcert.interp.compiled.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_replace,
    compiled,
    i64,
    yield_processor,
)
from graphcert.interp.compiled.maps import run_steps
from graphcert.interp.compiled.memory import base_of
from graphcert.interp.compiled.panels import multiply_panels
from graphcert.interp.compiled.products import multiply

_ABANDONED = 1 << 60


@compiled
def _sort(at: int, begin: int, end_row: int, regions: int) -> None:
    """Heapsort of each row's indices by key, then by index."""
    words, table = i64(at + 8 * HEADER), i64(regions)[Region.TABLE.value]
    n = words[0]
    for row in range(begin, end_row):
        keys = i64(base_of(regions, table + 8 * words[1]) + 8 * row * n)
        order = i64(base_of(regions, table + 8 * words[2]) + 8 * row * n)
        for i in range(n):
            order[i] = i
        unbuilt, end = n // 2, n
        while end > 1:
            if unbuilt:
                unbuilt -= 1
            else:
                end -= 1
                order[0], order[end] = order[end], order[0]
            parent = unbuilt
            while True:
                top = parent
                for child in range(2 * parent + 1, min(2 * parent + 3, end)):
                    x, y = order[child], order[top]
                    if keys[x] > keys[y] or (keys[x] == keys[y] and x > y):
                        top = child
                if top == parent:
                    break
                order[parent], order[top] = order[top], order[parent]
                parent = top


def run(code: int, end: int, regions: int, progress: int, scratch: int, leads: int, seed: int, amplitude: float) -> int:
    """Runs the instructions from `code` to `end`, with the other threads that share `progress`. Gives a Fault."""
    # Parts are numbered through the whole tape. One is taken only when it can start, so no thread ever waits for
    # a helper that has yet to wake. The leader alone runs instructions of one part, which are all that can fault.
    taken, done, at, first = progress, progress + 64, code, 0
    trips = 0
    while at < end:
        kind, count, grain = i64(at)[0], i64(at)[2], i64(at)[3]
        if kind == Instruction.REPEAT:  # Each thread counts the trips itself, and the parts run on through them.
            trips = (trips + 1) % count
            at += 8 * (-i64(at)[HEADER] if trips else i64(at)[1])
            continue
        parts, part = 1 if grain >= count else -(-count // grain), atomic_load((taken,))
        if part >= first + parts or (parts == 1 and not leads):
            at, first = at + 8 * i64(at)[1], first + parts
        elif atomic_load((done,)) < first:
            yield_processor()
        elif atomic_replace((taken, part, part + 1)) == part:
            begin = (part - first) * grain
            stop = min(begin + grain, count)
            if kind == Instruction.GEMM:
                multiply(at, begin, stop, regions, scratch, 0, 0)
            elif kind == Instruction.PANELS:
                multiply_panels(at, begin, stop, regions, scratch, seed, amplitude)
            elif kind == Instruction.SORT:
                _sort(at, begin, stop, regions)
            else:
                fault = run_steps(at, begin, stop, regions, scratch, seed, amplitude, 0)
                if fault:
                    atomic_add((taken, _ABANDONED))
                    return fault
            atomic_add((done, 1))
    while leads and atomic_load((done,)) < first:
        yield_processor()
    return Fault.NONE.value
