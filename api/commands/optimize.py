"""`optimize`: the rules and the checker, brought together."""

import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import onnx

from graphcert.arguments import (
    DimBounds,
    Masks,
    ValueBounds,
    by_dim,
    checked_effort,
    checked_seed,
    stated_domain,
    with_own_dims,
)
from graphcert.commands.opsets import Conversion
from graphcert.cutting import output_names, with_outputs
from graphcert.graph.domain import Domain
from graphcert.graph.domain_metadata import stamped
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.ir import Flaw, Graph, Model
from graphcert.graph.limits import MAX_RUN_ELEMENTS
from graphcert.graph.read import Source, read_model
from graphcert.graph.write import Written, model_output, proto_sha256, to_proto, write_model
from graphcert.ops import own
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.ops.annotation import annotated, without_declared_sizes
from graphcert.ops.empty import with_sizes_that_run
from graphcert.pages.optimize import page
from graphcert.passes import catalog
from graphcert.passes.history import Story
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass, Rule
from graphcert.passes.specialize import checked_cases, specialized
from graphcert.passes.unshare_batchnorm import with_own_statistics
from graphcert.results import certificate, fingerprints
from graphcert.results.certificate import Certificate, Options
from graphcert.results.invocation import Invocation
from graphcert.results.json_fields import assumed_dims
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.feeds import Feeds, read_samples, samples
from graphcert.verify.rewrites.conversion_check import ConversionCheck
from graphcert.verify.rewrites.pass_check import Checker


@dataclass(frozen=True)
class Optimized:
    """An optimized `model`, and the `certificate` that says how it was made and checked."""

    certificate: Certificate
    _result: Model = field(repr=False)
    _story: Story = field(repr=False, compare=False)
    _written: Written | None = field(repr=False, compare=False)

    @cached_property
    def model(self) -> onnx.ModelProto:
        return to_proto(self._result)

    def to_html(self) -> str:
        """The certificate for people, with a drawing of each rule at work, as one self-contained page."""
        return page(self.certificate, self._story, Invocation())


def optimize(
    model: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    dims: DimBounds | None = None,
    ranges: ValueBounds | None = None,
    mask: Masks | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[Feeds] | Feeds = (),
    passes: Collection[str] | None = None,
    skip: Collection[str] = (),
    enable: Collection[str] = (),
    specialize: Mapping[str, Sequence[int]] | None = None,
    rules: Sequence[Rule] = (),
    target: str | None = None,
    opset: int | None = None,
    lower: Collection[str] = (),
    effort: float = 1,
    seed: int = 0,
    progress: Callable[[str], None] = lambda step: None,
) -> Optimized:
    """Rewrite a model, checking every rewrite and every pass. With `output`, also write it there, atomically.

    `dims` fixes or bounds symbolic dims, and the result then holds for those sizes only. `ranges` and `mask` narrow
    the generated inputs, and `inputs` adds samples to them. `passes`, `skip` and `enable` take names of passes or
    rules, and `rules` adds your own. `specialize` adds a copy of the graph for each of the given sizes of a dim.
    With `outputs` the result gives only those values, which may be inner ones. `effort` scales the work for optional
    trials. With `target="onnxruntime"` the result also uses that runtime's own fused ops. `opset` converts the
    model to that opset, and `lower` writes it without the named ops; a node for which that fails raises.

    A pass that fails its check is rolled back, and listed in the certificate's `rejected`.
    """
    chosen = catalog.select(passes, skip, enable, rules, target)
    progress("reading the model")
    with model_output(output):
        source = read_model(model)
    # Taken now, since the result may be written over the source.
    digest = fingerprints.sha256(model)
    data = fingerprints.of_data(source.data_files)
    feeds = read_samples(source.graph, inputs)
    seed = checked_seed(seed)
    nodes_before, kept = source.graph.node_count, output_names(source.graph, outputs)
    source = with_outputs(with_own_dims(source, feeds), kept)
    if untyped := [port.name for port in source.graph.outputs if kept and not port.source]:
        raise InputError(f"{untyped[0]!r} cannot be an output, since its type or rank is not known")
    conversion = Conversion.asked(source, opset, lower)
    keep_loadable = False
    # Nearly always once. A result that is no replacement is made again, under fewer assumptions or a stricter check.
    while True:
        domain = stated_domain(source, dims, ranges, mask)
        cases = by_dim(source.graph, specialize)
        run = _rewritten(
            source, domain, feeds, chosen, conversion, cases, checked_effort(effort), seed, progress, keep_loadable
        )
        if exposed := ties.exposed(source.graph, run.graph):
            source = replace(source, graph=ties.untied(source.graph, exposed))
            continue
        result = _as_file(source, run.graph, conversion, domain, feeds, run.analyzer)
        if isinstance(result, Model):
            break
        if keep_loadable:
            raise ModelError(f"the result is not written, since {result.message}")
        keep_loadable = True
    record = run.manager.record
    progress("writing the model")
    written = None if output is None else write_model(result, Path(output))
    made = Certificate(
        made_by=fingerprints.maker(),
        nodes_before=nodes_before,
        nodes_after=run.graph.node_count,
        sha256_before=digest,
        sha256_after=written.sha256 if written else proto_sha256(result),
        data_before=data,
        data_after=fingerprints.of_data(written.data_files if written else ()),
        seed=seed,
        options=Options(
            dims={name: domain.dims[name] for name in by_dim(source.graph, dims)},
            passes=None if passes is None else tuple(sorted(passes)),
            skip=tuple(sorted(skip)),
            enable=tuple(sorted(enable)),
            specialize={name: tuple(map(int, sizes)) for name, sizes in (specialize or {}).items()},
            rules=tuple(rule.name for rule in rules),
            samples=len(feeds),
            outputs=kept,
            target=target,
            opset=conversion.opset,
            lower=conversion.lower,
        ),
        dims=assumed_dims(run.original, domain),
        ranges=domain.ranges,
        masks=domain.masks,
        rewrites=certificate.grouped(record.applied),
        rejected=tuple(record.rejected),
        declined=certificate.declined(record),
        whole_graph=run.checker.evidence,
        not_run=run.checker.not_run,
        output_shapes=certificate.output_shapes(run.graph, agreed(run.analyzer).analyze(run.graph).types),
        warnings=(*dict.fromkeys(run.checker.warnings), *own.reliance(source.graph)),
        pass_runs=run.checker.pass_runs,
    )
    return Optimized(made, result, run.manager.story, written)


@dataclass(frozen=True)
class _Rewriting:
    """One run of the passes, from `original` to `graph`."""

    original: Graph
    graph: Graph
    analyzer: Analyzer
    checker: Checker
    manager: PassManager


def _rewritten(
    source: Model,
    domain: Domain,
    feeds: Sequence[Feeds],
    chosen: Sequence[Pass],
    conversion: Conversion,
    specialize: Mapping[str, Sequence[int]],
    effort: float,
    seed: int,
    progress: Callable[[str], None],
    keep_loadable: bool,
) -> _Rewriting:
    """Run the chosen passes under the checker. Raises if the model runs at no size."""
    analyzer = Analyzer()
    original = with_sizes_that_run(source.graph, domain, analyzer)
    failure = agreed(analyzer).analyze(original.computing([port.name for port in original.outputs])).failure
    if failure:
        within = " within the given dims" if domain.dims else ""
        raise ModelError(f"the model runs at no size{within}: {failure}")
    given = [replace(trial, max_elements=MAX_RUN_ELEMENTS) for trial in samples(source.graph, feeds, domain, seed)]
    cases = checked_cases(original, domain, specialize)
    pinned = [dict(zip(cases, sizes)) for sizes in itertools.product(*cases.values()) if sizes]
    new_checker = partial(Checker, original, analyzer, domain, given, pinned, seed, progress, effort=effort)
    # Nearly always once. If only the last run shows a fault, runs of the whole graph around each pass find its cause.
    for sparing in (True, False):
        checker = new_checker(keep_loadable=keep_loadable, sparing=sparing)
        manager = PassManager(source.opset, analyzer, checker, progress)
        graph = conversion.made(manager, ConversionCheck(checker, analyzer, seed), original, chosen)
        graph = manager.run(graph, chosen)
        if cases:
            graph = manager.run(
                manager.replace("specialize", graph, specialized(graph, cases, conversion.goal.opset)), chosen
            )
        graph = manager.replace("own_statistics", graph, with_own_statistics(graph))
        if checker.confirms(graph):
            break
    checker.forget()
    return _Rewriting(original, graph, analyzer, checker, manager)


def _as_file(
    source: Model,
    graph: Graph,
    conversion: Conversion,
    domain: Domain,
    feeds: Sequence[Mapping[str, Any]],
    analyzer: Analyzer,
) -> Model | Flaw:
    """The result with the most declarations under which a runtime still takes it for the source."""
    # Annotated from what the result itself shows, so that optimizing it again writes the same file.
    declared = annotated(with_sizes_that_run(graph, domain, analyzer), analyzer)
    loose = ties.given_dummies(source.graph, domain, feeds)
    bare = without_declared_sizes(declared)
    for final in [bare] if loose else [declared, bare]:
        result = stamped(conversion.declared(replace(source, graph=final, mended=())), domain, loose)
        flaw = as_replacement(source, result, domain, analyzer=analyzer).flaw
        if flaw is None:
            return result
    assert flaw is not None
    return flaw


def list_passes() -> tuple[Pass, ...]:
    """The built-in passes in the order that they run, each with its `name`, `summary` and `rules`."""
    return catalog.built_in()
