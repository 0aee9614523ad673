"""`compare`: does a runtime compute a model rightly?"""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphcert.arguments import (
    DimBounds,
    Masks,
    ValueBounds,
    checked_effort,
    checked_seed,
    stated_domain,
    with_own_dims,
)
from graphcert.fuzz.runtimes import by_name, saved
from graphcert.fuzz.runtimes.runtime import Runtime, Stored
from graphcert.fuzz.runtimes.search import Conclusion, searched
from graphcert.fuzz.runtimes.trying import Trier, stored
from graphcert.graph.arrays import read_array, read_arrays
from graphcert.graph.domain import with_sizes
from graphcert.graph.errors import InputError, InvalidModelError
from graphcert.graph.excerpt import Excerpt, excerpt
from graphcert.graph.ir import Graph, Model
from graphcert.graph.read import Source, read_model
from graphcert.graph.types import Type
from graphcert.ops.analysis import Analyzer
from graphcert.pages.compare import page
from graphcert.results.comparison import RuntimeReportData
from graphcert.results.invocation import Invocation
from graphcert.verify.files.loading import Loader
from graphcert.verify.inputs.feeds import Feeds, read_samples, samples
from graphcert.verify.inputs.ranks import with_sampled_ranks
from graphcert.verify.inputs.sizes import distinct
from graphcert.verify.models.outcome import SearchOptions

Results: TypeAlias = Mapping[str, Any] | Sequence[Any] | str | os.PathLike[str]
"""Arrays by name or in the order of the outputs, or the path of an .npz or .npy file."""


@dataclass(frozen=True)
class RuntimeReport(RuntimeReportData):
    """Whether a runtime computes a model rightly. docs/compare.md describes its fields."""

    def to_html(self) -> str:
        """The report for people, as one self-contained page."""
        return page(self, Invocation())


def compare(
    model: Source,
    runtime: str | by_name.Function | None = None,
    *,
    inputs: Sequence[Feeds] | Feeds = (),
    results: Results | None = None,
    dims: DimBounds | None = None,
    ranges: ValueBounds | None = None,
    mask: Masks | None = None,
    effort: float = 1,
    seed: int = 0,
    timeout: float | None = 120,
    progress: Callable[[str], None] = lambda step: None,
) -> RuntimeReport:
    """Whether the `runtime` computes the model rightly, on `inputs` and on others within `dims`, `ranges` and `mask`.

    A runtime is a name, or a function from a ModelProto and a dict of inputs to the list of outputs. It runs in a
    forked process, and has hung after `timeout` seconds; with None it runs in this one. `effort` scales the work for
    optional trials. In the place of a runtime, `results` are what one gave for the `inputs`.
    """
    if (runtime is None) == (results is None):
        raise InputError("give either --runtime, or --inputs with the --results that a runtime gave for them")
    seed, effort = checked_seed(seed), checked_effort(effort)
    subject = None if runtime is None else _runtime(runtime, timeout)
    progress("reading the model")
    read = read_model(model)
    feeds = read_samples(read.graph, inputs)
    read = with_own_dims(read, feeds)
    domain = stated_domain(read, dims, ranges, mask)
    given = samples(read.graph, feeds, domain, seed)
    graph, calls = with_sampled_ranks(read.graph, given), 0
    graph = with_sizes(graph, domain.sizes_in(graph))
    types = Analyzer().analyze(graph).types
    if subject:
        options = SearchOptions(domain, given, seed, progress=progress, effort=effort)
        found, calls = _searched(subject, model, read, graph, timeout, options)
    elif len(given) > 1 or not (given or all(port.name in graph.defaults for port in graph.inputs)):
        raise InputError("--results needs exactly one --inputs: those for which the runtime gave them")
    else:
        found = saved.judged(graph, (given or samples(graph, [{}], domain, seed))[0], _named(results))
    return RuntimeReport(
        verdict=found.verdict,
        runtime=subject.name if subject else None,
        message=found.message,
        kind=found.fault.kind if found.fault else None,
        node=found.group[-1].label if found.group else None,
        group=tuple(node.label for node in found.group),
        ops=tuple(node.kind for node in found.group),
        trials=len(found.passed),
        sizes=tuple(distinct(found.passed)),
        calls=calls,
        warnings=tuple(found.warnings),
        assumptions=tuple(found.assumptions),
        seed=seed,
        dims=domain.sizes_in(graph),
        ranges=domain.ranges,
        masks=domain.masks,
        counterexample=found.trial.saved if found.trial else None,
        _around=_around(graph, types, found) if found.group else None,
    )


def _runtime(runtime: str | by_name.Function, timeout: float | None) -> Runtime:
    if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < 1e6):
        raise InputError(f"the timeout must be a positive number of seconds, not {timeout!r}")
    if timeout is not None and not hasattr(os, "fork"):
        raise InputError("a runtime runs in a forked process, which this system lacks; pass --timeout 0")
    if isinstance(runtime, str):
        return by_name.runtime(runtime.strip(), os.getcwd())
    if not callable(runtime):
        raise InputError(f"a runtime is a name or a function, not {type(runtime).__name__}")
    return by_name.of_function(getattr(runtime, "__name__", type(runtime).__name__), runtime)


def _searched(
    runtime: Runtime, source: Source, model: Model, graph: Graph, timeout: float | None, options: SearchOptions
) -> tuple[Conclusion, int]:
    """With the count of the runtime's calls. A runtime owes nothing to a file that is not valid."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphcert-")))
        whole: Stored
        if not isinstance(source, onnx.ModelProto) and Path(source).suffix == ".onnx" and Path(source).is_file():
            whole = Path(source).absolute()
        elif isinstance(source, onnx.ModelProto) and source.functions:  # Reading has inlined them.
            whole = source.SerializeToString()
        else:
            whole = stack.enter_context(stored(model, folder))
        trier = Trier(runtime, model, timeout, folder)
        with closing(trier.sandbox):
            found = searched(graph, whole, trier, options)
    flaws = chain(model.mended, Loader(trier.terms.analyzer).flaws(graph)) if found.fault else ()
    if flaw := next(
        (flaw for flaw in flaws if not flaw.is_legal and found.fault and found.fault.kind == "failure"), None
    ):
        raise InvalidModelError(f"not valid ONNX: {flaw.message}")
    return found, trier.calls


def _named(results: Results | None) -> Mapping[str, Any]:
    """Arrays in order get the names that `numpy.savez` would give them."""
    if isinstance(results, str | os.PathLike):
        path = Path(results)
        return {"arr_0": read_array(path)} if path.suffix.lower() == ".npy" else read_arrays(path)
    if isinstance(results, Mapping):
        return results
    if not isinstance(results, list | tuple | np.ndarray):
        raise InputError(f"results are arrays by name, a list of them, or a file, not {type(results).__name__}")
    return {f"arr_{i}": x for i, x in enumerate([results] if isinstance(results, np.ndarray) else results)}


def _around(graph: Graph, types: Mapping[str, Type], found: Conclusion) -> Excerpt:
    results = {node.outputs for node in found.group}
    return excerpt(graph, types, {node: "wrong" for node in graph.nodes if node.outputs in results})
