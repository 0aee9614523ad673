"""The graph reducer: cutting a failing graph down for as long as it goes on failing."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, takewhile
from typing import TypeAlias

import numpy as np
import onnx

from graphcert.fuzz.case import Case, Failure
from graphcert.fuzz.causes import ARROW, BAR, gist, names_in
from graphcert.fuzz.generate import subgraphs
from graphcert.fuzz.generate.families import PLAIN, RELATED
from graphcert.fuzz.support import Support
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.fuzz.targets.properties import validity_problem
from graphcert.graph import dtypes
from graphcert.graph.domain import input_symbols
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph
from graphcert.graph.read import read_model
from graphcert.graph.types import Type, specialized
from graphcert.graph.write import to_proto
from graphcert.interp.values import Held
from graphcert.ops.annotation import declared
from graphcert.verify.evaluation import Evaluation

Fails: TypeAlias = Callable[[Case], Failure | None]


def reduced(
    failure: Failure, fails: Fails, support: Support, known: Collection[str] = (), deadline: float = math.inf
) -> Failure:
    """`fails` answers None for a case that passes or fails in another way.

    It stops at a `known` signature, and at the `deadline`, which is a time of `time.monotonic`.
    """
    state, size = _Failing(failure, support, deadline), failure.nodes
    while state.failure.signature not in known:
        size = max(1, min(size, len(state.graph.nodes) // 2))
        smaller = state.first_failing(subgraphs.chunks(state.graph, state.types, state.values, size), fails)
        if smaller is None and size > 1:
            size //= 2
            continue
        smaller = smaller or state.first_failing(subgraphs.simpler(state.graph), fails)
        smaller = smaller or state.first_failing(chain(subgraphs.plainer(state.graph), state.settled()), fails)
        smaller = smaller or state.with_stand_in(fails)
        if smaller is None:
            break
        state = _Failing(smaller, support, deadline)
    return state.failure


class _Values(Mapping[str, Array]):
    """The finite tensors of a run, fetched only when they are asked for."""

    def __init__(self, run: Evaluation | None) -> None:
        self._run = run

    def __getitem__(self, name: str) -> Array:
        value = self._run[name] if self._run and name and name in self._run.digests else None
        if not isinstance(value, Held) or (dtypes.is_float(value.dtype) and not np.isfinite(value.array).all()):
            raise KeyError(name)
        return value.declared()

    def __iter__(self) -> Iterator[str]:
        return (name for name in (self._run.digests if self._run else ()) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Failing:
    """A failure, and what its graph computes on the inputs that show it."""

    def __init__(self, failure: Failure, support: Support, deadline: float) -> None:
        self.failure = failure
        self._deadline = deadline
        self._support = support
        proto = onnx.load_model_from_string(failure.case.model)
        self._model, self._bench = read_model(proto), Bench()
        self._was_valid = not validity_problem(proto)
        self.graph = self._model.graph
        probe = Probe(self._bench, self.graph, failure.case)
        self.types: Mapping[str, Type] = probe.inputs.facts.types
        self._sizes = probe.first[0].sizes if probe.first else {}
        self._ran = probe.first is not None
        self.values = _Values(probe.first[1] if probe.first else None)

    def first_failing(self, graphs: Iterable[Graph], fails: Fails) -> Failure | None:
        in_time = takewhile(lambda _: time.monotonic() < self._deadline, graphs)
        return next(filter(None, map(fails, filter(None, map(self._case, in_time)))), None)

    def settled(self) -> Iterator[Graph]:
        """With its dims at the sizes that show the fault, or with an input that has lost its default."""
        graph = self.graph
        if input_symbols(graph) and all(s.name in self._sizes for s in input_symbols(graph)):
            ports = [declared(port.name, specialized(port.type, self._sizes), set()) for port in graph.inputs]
            if all(ports):
                yield replace(graph, inputs=tuple(filter(None, ports)), annotations=())
        for name in graph.defaults:
            yield replace(graph, defaults={other: w for other, w in graph.defaults.items() if other != name})

    def with_stand_in(self, fails: Fails) -> Failure | None:
        """The failure with a plainer op in the place of one that only happens to be there.

        So a cause has one signature in any context. It takes two other ops to show that an op does not matter, since
        one may have a bug of its own. A related op is enough if it is treated alike.
        """
        place = re.split(r"[ .]", self.failure.signature.partition(BAR)[2])
        for op in dict.fromkeys(node.op for node in self.graph.all_nodes() if node.op in place):
            for family in (PLAIN, *(family for family in RELATED if op in family)):
                rank, failing = family.index(op) if op in family else len(family), list[Failure]()
                for i, other in enumerate(family):
                    if other != op and self._support.has_op(other) and (failing or i < rank) and len(failing) < 2:
                        graph = subgraphs.with_op(self.graph, op, other, self._model.opset)
                        failing += filter(None, [self.first_failing([graph], fails)])
                if len(failing) == 2 or (failing and op in family and self._is_treated_alike(failing[0], family)):
                    return failing[0]
        return None

    def _is_treated_alike(self, other: Failure, ops: Collection[str]) -> bool:
        """Whether both fail in the same words, and both results are invalid or have no new op."""
        both = self.failure, other
        words = {(x.kind, gist(x.message, {*names_in(x.case.model), *ops})) for x in both}
        brings_nothing = all(x.after and ARROW not in x.signature for x in both)
        return len(words) == 1 and (other.kind == "failure" or brings_nothing)

    def _case(self, graph: Graph) -> Case | None:
        """None unless the graph is valid and runs. What was cut off comes in as it was on the failing inputs."""
        graph, names = subgraphs.trimmed(graph), [port.name for port in graph.outputs]
        if len(set(names)) < len(names) or not graph.producers.keys() >= set(names):
            return None
        try:
            facts = self._bench.analyzer.analyze(read_model(to_proto(replace(self._model, graph=graph))).graph)
        except GraphcertError:
            return None
        symbols = {s.name for s in input_symbols(graph)}
        outputs = tuple(filter(None, (declared(name, facts.types[name], symbols) for name in names)))
        if facts.failure or len(outputs) < len(names):
            return None
        proto = to_proto(replace(self._model, graph=replace(graph, outputs=outputs)))
        if self._was_valid and validity_problem(proto):
            return None
        inputs = {port.name: self.values.get(port.name) for port in graph.inputs}
        known = {name: array for name, array in inputs.items() if array is not None}
        case = replace(
            self.failure.case, model=proto.SerializeToString(), inputs=known if len(known) == len(inputs) else None
        )
        return case if not self._ran or Probe(self._bench, graph, case).first else None
