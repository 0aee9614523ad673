"""A model as its rewrites are checked: what `optimize` and `check` both start from."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphcert.arguments import Stated, by_dim, stated_domain
from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.ir import Graph, Model
from graphcert.graph.limits import MAX_NESTING, MAX_RUN_ELEMENTS
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.ops.empty import with_sizes_that_run
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs.feeds import samples
from graphcert.verify.rewrites.pass_check import Checker

_MAX_CLONES = 64
_MAX_SIZES = MAX_NESTING - 4

Cases = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Subject:
    """The `graph` of the `source`, for the sizes of the `domain` at which it runs. `cases` are those to specialize."""

    source: Model
    graph: Graph
    domain: Domain
    analyzer: Analyzer
    samples: Sequence[Trial]
    cases: Cases
    seed: int

    @staticmethod
    def of(
        source: Model, stated: Stated, feeds: Sequence[Mapping[str, Any]], cases: Cases | None, seed: int
    ) -> "Subject":
        """Raises if the model runs at no size."""
        analyzer, domain = Analyzer(), stated_domain(source, *stated)
        graph = with_sizes_that_run(source.graph, domain, analyzer)
        if failure := agreed(analyzer).analyze(graph.computing([port.name for port in graph.outputs])).failure:
            within = " within the given dims" if domain.dims else ""
            raise ModelError(f"the model runs at no size{within}: {failure}")
        given = [replace(trial, max_elements=MAX_RUN_ELEMENTS) for trial in samples(source.graph, feeds, domain, seed)]
        cases = _checked_cases(graph, domain, by_dim(source.graph, cases))
        return Subject(source, graph, domain, analyzer, given, cases, seed)

    def checker(
        self, progress: Callable[[str], None], effort: float, *, sparing: bool, keep_loadable: bool = False
    ) -> Checker:
        pinned = [dict(zip(self.cases, sizes)) for sizes in itertools.product(*self.cases.values()) if sizes]
        given = self.graph, self.analyzer, self.domain, self.samples, pinned, self.seed, progress
        return Checker(*given, effort=effort, keep_loadable=keep_loadable, sparing=sparing)


def _checked_cases(graph: Graph, domain: Domain, cases: Cases) -> dict[str, list[int]]:
    """The sizes in order, once each. A dim that the domain fixes needs no clone."""
    symbolic = {s.name: (s.low, s.high) for s in input_symbols(graph)}
    bounds = {**domain.dims, **symbolic}
    for name, sizes in cases.items():
        if name not in bounds:
            raise InputError(f"the model has no symbolic dim {name!r}; it has {', '.join(map(repr, bounds)) or 'none'}")
        for size in sizes:
            if not bounds[name][0] <= size <= bounds[name][1]:
                raise InputError(f"cannot specialize {name}={size}, outside {bounds[name][0]}:{bounds[name][1]}")
    wanted = {name: sorted(set(sizes)) for name, sizes in cases.items() if name in symbolic}
    counts = [len(sizes) for sizes in wanted.values()]
    if sum(counts) > _MAX_SIZES or math.prod(count + 1 for count in counts) > _MAX_CLONES:
        raise InputError(f"specializing is limited to {_MAX_SIZES} sizes in all, and {_MAX_CLONES} copies of the graph")
    return wanted
