"""`optimize`: a model is edited, rewritten and written, and the certificate says how."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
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
)
from graphcert.commands.blockers import attention_hint, hints
from graphcert.commands.dynamic import Dynamic, with_free_interface
from graphcert.commands.edits import PASS, Edited, Edits
from graphcert.commands.opsets import Conversion
from graphcert.commands.own_rules import RuleSources, own_rules
from graphcert.commands.rewriting import Job, Rewriting
from graphcert.cutting import output_names
from graphcert.fixing import Settings
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Model
from graphcert.graph.read import Source, read_model
from graphcert.graph.write import Written, model_output, proto_sha256, to_proto, write_model
from graphcert.ops import own
from graphcert.ops.agreement import agreed
from graphcert.ops.declared import trusted, with_declared_types
from graphcert.pages.optimize import page
from graphcert.passes import catalog
from graphcert.passes.attention.standard import FIRST_OPSET
from graphcert.passes.history import Story, of_graphs
from graphcert.passes.rule import Pass
from graphcert.passes.rules.attention import attention_unless_empty
from graphcert.results import certificate, fingerprints
from graphcert.results.certificate import Certificate, Options, set_value
from graphcert.results.invocation import Invocation
from graphcert.results.json_fields import assumed_dims
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.feeds import Feeds
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.trail.claims import Claim, claims_of
from graphcert.verify.trail.weights import weights_in
from graphcert.verify.trail.writing import TrailWriter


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
    set: Settings | None = None,
    freeze: bool = False,
    dynamic: Dynamic | None = None,
    trust_declared: bool = False,
    inputs: Sequence[Feeds] | Feeds = (),
    passes: Collection[str] | None = None,
    skip: Collection[str] = (),
    enable: Collection[str] = (),
    specialize: Mapping[str, Sequence[int]] | None = None,
    rules: RuleSources = (),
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
    rules, and `rules` adds your own, or the files that define them. `specialize` adds a copy of the graph for each of
    the given sizes of a dim. `effort` scales the work for optional trials. With `target="onnxruntime"` the result also
    uses that runtime's own fused ops. `trust_declared` believes the file's types for the results of undefined ops.

    The other keywords edit the model, and raise with the node if that fails. With `outputs` the result gives only
    those values, which may be inner ones. `set` makes inputs constants, and `freeze` all that have defaults. `dynamic`,
    as in `{"x[0]": "batch"}`, frees a fixed batch. `opset` converts to that opset, and `lower` does without those ops.

    A pass that fails its check is rolled back, and listed in the certificate's `rejected`.
    """
    rules = own_rules(rules)
    chosen = catalog.select(passes, skip, enable, rules, target, opset)
    progress("reading the model")
    with model_output(output):
        source = read_model(model)
    # Taken now, since the result may be written over the source.
    digest = fingerprints.sha256(model)
    data = fingerprints.of_data(source.data_files)
    nodes_before, seed, effort = source.graph.node_count, checked_seed(seed), checked_effort(effort)
    edits = Edits.asked(source.graph, output_names(source.graph, outputs), set, freeze, dynamic)
    conversion = Conversion.asked(source, opset, lower)
    stated = dims, ranges, mask
    edited = edits.made(source, inputs, stated, SearchOptions(seed=seed, progress=progress, effort=effort))
    read, source = source, edited.model
    if untyped := [port.name for port in source.graph.outputs if edits.outputs and not port.source]:
        raise InputError(f"{untyped[0]!r} cannot be an output, since its type or rank is not known")
    if trust_declared:
        source = replace(source, graph=with_declared_types(source.graph, stated_domain(source, *stated).dims))
    job = Job(stated, edited.feeds, chosen, conversion, specialize, effort, seed, progress)
    result, run = job.result(source)
    _add_edits(edited, run)
    domain, record, warnings = run.domain, run.manager.record, tuple(_warnings(edited, run))
    flags_that_help = tuple(_hints(run, job, target))
    trail = _trail(read, edits, edited, run, result)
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
            dims={name: domain.dims[name] for name in by_dim(run.source.graph, dims)},
            passes=None if passes is None else tuple(sorted(passes)),
            skip=tuple(sorted(skip)),
            enable=tuple(sorted(enable)),
            specialize={name: tuple(map(int, sizes)) for name, sizes in (specialize or {}).items()},
            rules=tuple(rule.name for rule in rules),
            samples=len(edited.feeds),
            outputs=edits.outputs,
            set={name: set_value(value, result.graph) for name, value in edits.values.items()},
            freeze=bool(freeze),
            dynamic=edits.axes,
            trust_declared=bool(trust_declared),
            target=target,
            opset=conversion.opset,
            lower=conversion.lower,
            effort=effort,
        ),
        dims=assumed_dims(run.original, domain),
        ranges=domain.ranges,
        masks=domain.masks,
        rewrites=certificate.grouped([*claims_of(record.stages), *edited.claims]),
        rejected=tuple(record.rejected),
        declined=certificate.grouped(
            Claim(*key, x) for key, by_node in record.declined.items() for x in by_node.values()
        ),
        whole_graph=run.checker.evidence,
        not_run=run.checker.not_run,
        output_shapes=certificate.output_shapes(run.graph, agreed(run.analyzer).analyze(run.graph).types),
        warnings=warnings,
        hints=flags_that_help,
        pass_runs=run.checker.pass_runs,
        trail=trail,
    )
    return Optimized(made, result, run.manager.story, written)


def _trail(read: Model, edits: Edits, edited: Edited, run: Rewriting, result: Model) -> dict[str, Any]:
    """The way from the model as it was `read` to the result. docs/certificates.md describes it."""
    writer = TrailWriter(weights_in([read.graph, result.graph]))
    return {
        "untied": sorted(ties.loosened(with_free_interface(read.graph, edits.batches), run.source.graph)),
        "edits": list(map(writer.claim, edited.claims)),
        "freed": {name: writer.graph(freed.given, freed.proposal) for name, freed in edited.freed.items()},
        "stages": writer.stages(run.manager.record.stages),
        **writer.tables(),
    }


def _add_edits(edited: Edited, run: Rewriting) -> None:
    """Put the edits into the story of the passes, as a pass of their own."""
    story = run.manager.story
    if edited.steps:
        story.growth = {PASS: edited.model.graph.node_count - edited.steps[0].before.node_count, **story.growth}
    for step in edited.steps:
        story.add(
            PASS, 0, {(PASS, step.name, step.evidence.kind): ("", of_graphs(step.before, step.after, run.analyzer))}
        )


def _warnings(edited: Edited, run: Rewriting) -> Iterator[str]:
    yield from dict.fromkeys((*edited.warnings, *run.checker.warnings))
    yield from own.reliance(run.original)
    yield from (f"assumed: {assumption}" for assumption in trusted(run.original))
    if any(claim.rule == attention_unless_empty.name for claim in claims_of(run.manager.record.stages)):
        cost = "onnxruntime does not run the standard's Attention on an empty batch or sequence"
        yield f"{cost}; --skip {attention_unless_empty.name} keeps those working"


def _hints(run: Rewriting, job: Job, target: str | None) -> Iterator[str]:
    result = replace(run.source, graph=run.graph, opset=job.conversion.goal.opset)
    yield from hints(result, run.domain, job.passes, run.analyzer)
    if target is None and (job.conversion.opset or 0) < FIRST_OPSET:
        yield from attention_hint(result, run.analyzer)


def list_passes() -> tuple[Pass, ...]:
    """The built-in passes in the order that they run, each with its `name`, `summary` and `rules`."""
    return catalog.built_in()
