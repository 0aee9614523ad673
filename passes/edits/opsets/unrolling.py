"""Control flow whose course is known ahead of time, as straight-line code."""

from collections.abc import Sequence

import numpy as np

from graphcert.graph.dtypes import BOOL, INT64
from graphcert.graph.errors import GraphcertError
from graphcert.graph.limits import MAX_UNROLLED_NODES, MAX_UNROLLED_TRIPS
from graphcert.ops import scans
from graphcert.passes.edits.opsets.draft import Draft, Obstacle, Results


def check_trips(d: Draft, trips: int) -> None:
    if trips > MAX_UNROLLED_TRIPS:
        raise Obstacle(f"it has more trips than the limit of {MAX_UNROLLED_TRIPS:,}")
    if d.size > MAX_UNROLLED_NODES:
        raise Obstacle(f"unrolled, it has more nodes than the limit of {MAX_UNROLLED_NODES:,}")


def taken_branch(d: Draft) -> Results:
    flag = d.known(d.input(0))
    if flag is None:
        raise Obstacle("its condition depends on the inputs")
    return d.inline(d.node.attrs["then_branch" if flag.all() else "else_branch"])


def unrolled_loop(d: Draft) -> Results:
    """The condition is followed from trip to trip, so a loop that counts for itself is unrolled too."""
    body, state = d.node.attrs["body"], list(d.node.inputs[2:])
    limit = d.known(d.input(0)) if d.input(0) else np.array(MAX_UNROLLED_TRIPS + 1)
    if limit is None:
        raise Obstacle("its number of trips depends on the inputs")
    condition = d.input(1) or d.scalar(True, BOOL)
    rows: list[Results] = []
    while len(rows) < limit.item():
        goes_on = d.known(condition)
        if goes_on is None:
            raise Obstacle("whether it goes on depends on the inputs")
        if not goes_on.all():
            if rows and not d.input(1):
                raise Obstacle("its body ends a loop that has no condition, which onnxruntime and the standard dispute")
            break
        check_trips(d, len(rows) + 1)
        condition, *results = d.inline(body, d.scalar(len(rows), INT64), d.constant(goes_on), *state)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return [*state, *(_stacked(d, column, 0) for column in zip(*rows))]


def unrolled_scan(d: Draft) -> Results:
    scan = scans.layout(d.node)
    if scan.batched:
        raise Obstacle("in opset 8, a Scan has a batch axis")
    state, series = list(d.node.inputs[: scan.states]), list(zip(d.node.inputs[scan.states :], scan.inputs))
    try:
        lengths = [d.shape(x)[course.axis_in(len(d.shape(x)))] for x, course in series]
    except GraphcertError as error:
        raise Obstacle(str(error)) from None
    count = next((length for length in lengths if isinstance(length, int)), None)
    if count is None:
        raise Obstacle("its number of trips depends on the inputs")
    rows = []
    for trip in range(count):
        check_trips(d, count)
        places = (d.scalar(count - 1 - trip if course.backward else trip, INT64) for _, course in series)
        slices = [d.op("Gather", x, at, axis=course.axis) for (x, course), at in zip(series, places)]
        results = d.inline(scan.body, *state, *slices)
        state = list(results[: scan.states])
        rows.append(results[scan.states :])
    columns = zip(zip(*rows), scan.outputs)
    return [*state, *(_stacked(d, column[:: -1 if way.backward else 1], way.axis) for column, way in columns)]


def _stacked(d: Draft, rows: Sequence[str], axis: int) -> str:
    return d.op("Concat", *(d.op("Unsqueeze", row, [axis]) for row in rows), axis=axis)
