"""The next steps of a decoder, made from one sample by feeding each present back as its past.

A sample is mostly a first step, with an empty cache. It shows neither the branch that reads the cache, nor how an error
grows once it is stored there. The roles of the inputs are told by what the graph does with them, and by their values in
the sample. If they are mistaken, the step does not run, and is left out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import BOOL, Array
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Port
from graphcert.graph.traversal import reached
from graphcert.graph.types import tensor_type
from graphcert.interp.values import Held, RunValue
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Flow, Point, copies, flow_of, names
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.feeds import fitted


def caches(graph: Graph, flow: Flow) -> dict[str, str]:
    """Each past, with its present: the one output of its form to which the graph copies it.

    What a merged decoder keeps of the encoder's states is not copied. It is known by its place among the others.
    """
    pairs: dict[int, int] = {}
    for i, past in enumerate(graph.inputs):
        copied = names(reached([flow.values[past.name]], _kept_ahead)) if flow.values[past.name].is_float else set()
        presents = [j for j, port in enumerate(graph.outputs) if port.name in copied and _may_return(past, port, flow)]
        if len(presents) == 1 and presents[0] not in pairs.values():
            pairs[i] = presents[0]
    if len(offsets := {j - i for i, j in pairs.items()}) == 1:
        (offset,), ranks = offsets, {len(_shape(graph.inputs[i])) for i in pairs}
        for i, past in enumerate(graph.inputs):
            is_in_line = 0 <= i + offset < len(graph.outputs) and len(_shape(past)) in ranks
            if is_in_line and flow.values[past.name].is_float and _may_return(past, graph.outputs[i + offset], flow):
                pairs[i] = i + offset
    return {graph.inputs[i].name: graph.outputs[j].name for i, j in sorted(pairs.items())}


def _kept_ahead(point: Point) -> Iterator[Point]:
    """The users that pass it on. What is appended to something else is the new part, and no past."""
    return (user for user in copies(point) if not isinstance(user.prim, prim.Concat) or user.args[0] is point)


def _shape(port: Port) -> tuple[Dim, ...]:
    return tensor_type(port.type).shape or ()


def _may_return(past: Port, present: Port, flow: Flow) -> bool:
    """Whether the output could be given as that input, for all that is known of its type."""
    old, new = _shape(past), _shape(present) or tensor_type(flow.types[present.name]).shape or _shape(past)
    sizes_agree = all(a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in zip(old, new))
    return len(old) == len(new) > 1 and sizes_agree and flow.values[present.name].is_float


def _table_rows(flow: Flow) -> dict[str, int]:
    """For each input that picks from tables, as it stands or shifted or clamped, the rows of the longest."""

    def sources(point: Point) -> list[Point]:
        return point.copied or (point.args if point.function in ("add", "sub", "max", "min") else [])

    rows: dict[str, int] = {}
    for point in (point for point in flow.points if isinstance(point.prim, prim.Gather) and len(point.args) == 2):
        ((_, size),), index = point.tensor.indices, reached(point.args[1:], sources)
        picking = (x.name for x in flow.inputs if x in index and x.tensor.rank and dtypes.is_integer(x.tensor.dtype))
        rows |= {name: max(size, rows.get(name, 0)) for name in picking if isinstance(size, int)}
    return rows


class Decoder:
    """Makes the steps of a graph that gives these `logits`. One without `caches` has no next step."""

    def __init__(self, graph: Graph, analyzer: Analyzer, domain: Domain, logits: Sequence[str]) -> None:
        flow = flow_of(graph, analyzer)
        self.caches = caches(graph, flow)
        self._graph = graph
        self._domain = domain
        self._shapes = {port.name: _shape(port) for port in graph.inputs}
        self._logits = logits[0] if logits else None
        self._rows = _table_rows(flow) if self.caches else {}
        states = (point.name for point in flow.inputs if point.is_float and point.name not in self.caches)
        self._encoded = {dim for name in states for dim in self._shapes[name][1:-1] if not isinstance(dim, int)}

    def after(self, trial: Trial, outputs: Sequence[RunValue]) -> Trial | None:
        """The step that follows one with these outputs: its likeliest token, at the next position."""
        results = self._by_name(outputs)
        lengths = self._lengths(trial, results)
        tokens = self._token_input(trial, results)
        if lengths is None or (tokens is None and lengths[0] == lengths[1]):
            return None
        inputs = dict(trial.inputs)
        length = inputs[tokens].shape[-1] if tokens else lengths[1] - lengths[0]
        axis = self._shapes[tokens][-1] if tokens else length
        count = length if isinstance(axis, int) else 1
        for name, x in trial.inputs.items():
            if name not in self.caches and name != tokens and x.size:
                inputs[name] = self._advanced(name, x, lengths, (axis, length, count))
        if tokens and self._logits:
            scores = results[self._logits].array.astype(np.float32)
            last = scores.reshape(*inputs[tokens].shape[:-1], -1, scores.shape[-1])[..., -1:, : self._rows[tokens]]
            inputs[tokens] = np.repeat(last.argmax(-1), count, -1).astype(inputs[tokens].dtype)
        inputs = dict(self._reading_caches(self.fed_back(replace(trial, inputs=inputs), outputs, trial).inputs))
        try:
            return replace(trial, inputs=inputs, sizes=fitted(self._graph, {**trial.others, **inputs}, self._domain)[1])
        except InputError:
            return None

    def fed_back(self, step: Trial, outputs: Sequence[RunValue], previous: Trial) -> Trial:
        """The step with the caches that these outputs of the `previous` one hold. An empty present keeps its past."""
        results = self._by_name(outputs)
        pasts = {name: previous.inputs[name] for name in self.caches if name in previous.inputs}
        presents = {name: results[self.caches[name]] for name in pasts if self.caches[name] in results}
        with np.errstate(over="ignore"):
            pasts |= {name: x.array.astype(pasts[name].dtype) for name, x in presents.items() if x.size}
        return replace(step, inputs={**step.inputs, **pasts})

    def _by_name(self, outputs: Sequence[RunValue]) -> dict[str, Held]:
        return {port.name: x for port, x in zip(self._graph.outputs, outputs) if isinstance(x, Held)}

    def _lengths(self, trial: Trial, results: Mapping[str, Held]) -> tuple[int, int] | None:
        """Of the first cache, before and after the step. They are equal if it is a buffer of fixed size."""
        past, present = next(iter(self.caches.items()), ("", ""))
        if past not in trial.inputs or present not in results:
            return None
        sizes = list(zip(trial.inputs[past].shape, results[present].shape))
        return next(((old, new) for old, new in sizes if old != new), sizes[-2]) if sizes[1:] else None

    def _token_input(self, trial: Trial, results: Mapping[str, Held]) -> str | None:
        """The input that picks from the table with about a row for each logit."""
        logits = results.get(self._logits or "")
        if logits is None or not logits.size:
            return None
        classes = logits.shape[-1]
        given = {name: rows for name, rows in self._rows.items() if name in trial.inputs and trial.inputs[name].size}
        fitting = [name for name in given if not logits.size // classes % max(trial.inputs[name][..., 0].size, 1)]
        near = [name for name in fitting if classes / 2 <= given[name] <= classes * 2]
        return min(near, key=lambda name: (abs(given[name] - classes), _counts_up(trial.inputs[name])), default=None)

    def _advanced(self, name: str, x: Array, lengths: tuple[int, int], step: tuple[Dim, int, int]) -> Array:
        """An input one step on. The step's `axis` had a `length`, and is now to have `count` places."""
        (past, total), (axis, length, count), shape = lengths, step, self._shapes[name]
        is_integer = dtypes.is_integer(x.dtype)
        if is_integer and x.shape[-1:] == (length,) and (_counts_up(x) or (length == 1 and (x == past).all())):
            return np.asarray(x[..., -1:] + 1 + np.arange(count), x.dtype)
        if is_integer and x.ndim <= 1 and x.flat[0] in (past, total - 1, total):  # A length, as fused attention takes.
            return np.asarray(x + (length if x.flat[0] == past else count), x.dtype)
        for i in (i for i, dim in enumerate(shape[:-1]) if dim == axis and not isinstance(axis, int)):
            x = x.take([-1], i)
        if x.ndim > 1 and x.shape[-1] == total and shape[-1:] and shape[-1] not in self._encoded:
            if past == total and (is_integer or x.dtype == BOOL):  # The mask of a buffer.
                return np.asarray(np.where(np.cumsum(x == 0, -1) <= count, 1, x), x.dtype)
            if not isinstance(shape[-1], int) and (x.max() == 1 or dtypes.is_float(x.dtype)):  # Its greatest is "seen".
                return np.concatenate([x, np.repeat(x.max(-1, keepdims=True), count, -1)], -1)
        return x[..., -count:] if shape[-1:] == (axis,) else x

    def _reading_caches(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """With a flag turned over, if that is what it takes for the graph to read its caches."""
        flags = [name for name, x in inputs.items() if x.dtype == BOOL and x.size == 1]
        ways = [inputs, *({**inputs, name: np.asarray(~inputs[name])} for name in flags)]
        return next((way for way in ways if ties.without_unread(self._graph, way).keys() >= set(self.caches)), inputs)


def _counts_up(x: Array) -> bool:
    """Whether each row ends as positions do."""
    return x.shape[-1] > 1 and bool((x[..., -1] - x[..., -2] == 1).all())
