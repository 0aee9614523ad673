"""`verify_rewrite`: may one model replace another?"""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from graphcert.arguments import (
    DimBounds,
    Masks,
    Stated,
    ValueBounds,
    checked_effort,
    checked_error,
    checked_seed,
    stated_domain,
    with_own_dims,
)
from graphcert.commands.dynamic import Dynamic, with_free_interface
from graphcert.commands.edits import Edited, Edits
from graphcert.cutting import output_names, with_outputs
from graphcert.fixing import Settings, with_constants
from graphcert.graph.dims import static, substitute
from graphcert.graph.domain_metadata import stamped_domain
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import GraphcertError, InputError, InvalidModelError
from graphcert.graph.ir import Flaw, Graph, Model
from graphcert.graph.read import Source, read_model
from graphcert.graph.types import tensor_type
from graphcert.graph.window import Evidence, Finding
from graphcert.ops import own
from graphcert.pages.verify import page
from graphcert.results import fingerprints
from graphcert.results.certificate import set_value
from graphcert.results.invocation import Invocation
from graphcert.results.verification import Asked, Basis, Comparison, VerificationData, port_rows
from graphcert.verify.evaluation import Trial
from graphcert.verify.files.replacement import JudgedFile, as_replacement
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.feeds import Feeds, samples
from graphcert.verify.inputs.ranks import with_sampled_ranks
from graphcert.verify.judge.lossy import lowers_precision
from graphcert.verify.models.claimed_sizes import false_claims
from graphcert.verify.models.comparison import compare
from graphcert.verify.models.declared_results import past_declared_results
from graphcert.verify.models.excerpts import around_blame
from graphcert.verify.models.locate import Blame
from graphcert.verify.models.outcome import LOSSY_BUDGET, Result, SearchOptions


@dataclass(frozen=True)
class Verification(VerificationData):
    """Whether one model may replace another, and on what grounds. docs/verify.md describes its fields."""

    def to_html(self) -> str:
        """The report for people, as one self-contained page."""
        return page(self, Invocation())


@dataclass(frozen=True)
class Question:
    """What two models are compared on, as the keywords of `verify_rewrite` give it."""

    stated: Stated
    inputs: Sequence[Feeds] | Feeds
    outputs: Sequence[str] | None = None
    set: Settings | None = None
    freeze: bool = False
    dynamic: Dynamic | None = None
    trust_declared: bool = False


def verify_rewrite(
    before: Source,
    after: Source,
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
    nonfinite: bool = False,
    lossy: bool = False,
    max_error: float | None = None,
    effort: float = 1,
    seed: int = 0,
    progress: Callable[[str], None] = lambda step: None,
) -> Verification:
    """Whether `after` may replace `before`, for every size and input within `dims`, `ranges` and `mask`.

    With `outputs` only those values are compared, and they may be inner ones. `set`, `freeze` and `dynamic` first
    edit `before` as `optimize` would, and `trust_declared` believes its types for the results of undefined ops.
    `effort` scales the work for optional trials.
    `inputs` adds samples to the generated ones. `nonfinite` adds infinities and NaNs, and requires the same NaNs.
    `lossy` says that `after` is a conversion to a lower precision: its error is then measured, on `inputs` if there are
    any. It is a difference if it is over `max_error`, by default 0.1, or if that precision does not explain it.
    """
    if max_error is not None and not lossy:
        raise InputError("--max-error is the budget of a conversion, so it needs --lossy")
    budget = LOSSY_BUDGET if max_error is None else checked_error(max_error)
    options = SearchOptions(seed=checked_seed(seed), progress=progress, effort=checked_effort(effort))
    question = Question((dims, ranges, mask), inputs, outputs, set, freeze, dynamic, trust_declared)
    return verified(before, after, question, replace(options, nonfinite=nonfinite, lossy=lossy, max_error=budget))


def verified(before: Source, after: Source, question: Question, options: SearchOptions) -> Verification:
    """The `options` are yet without a domain and samples."""
    stated, outputs, freeze, lossy = question.stated, question.outputs, question.freeze, options.lossy
    options.progress("reading the models")
    read = read_model(before)
    compared = output_names(read.graph, outputs, _graph_if_valid(after) if outputs else None)
    edits = Edits.asked(read.graph, compared, question.set, freeze, question.dynamic)
    # A file must load as a whole, so its outputs are cut only later, unless the batch is free only ahead of them.
    early = edits if edits.batches else replace(edits, outputs=None)
    edited = early.made(
        read,
        question.inputs,
        stated,
        SearchOptions(seed=options.seed, progress=options.progress, effort=options.effort),
    )
    old, feeds = edited.model, edited.feeds

    def cut(model: Model) -> Model:
        return with_constants(with_outputs(model, compared), edits.values, freeze=freeze)

    replacement = as_replacement(old, after, stated_domain(old, *stated), lossy=lossy, cut=cut)
    old = with_outputs(old, compared)
    new = replacement.model.graph if replacement.model else Graph((), (), ())
    if replacement.flaw is None or replacement.flaw.is_legal:
        old = with_own_dims(old, feeds, new)
        new = ties.untied(new, ties.loosened(with_free_interface(read.graph, edits.batches), old.graph))
    domain = stated_domain(old, *stated)
    given = samples(old.graph, feeds, domain, options.seed)
    options = replace(options, domain=domain, samples=given)
    ranked = with_sampled_ranks(old.graph, given)
    result = _result(ranked, new, replacement.flaw, options)
    if question.trust_declared and result.verdict == "inconclusive" and replacement.flaw is None:
        result = past_declared_results(ranked, new, result, options)
    result = _resting_on(result, edited)
    finding, blame = result.finding, result.blame
    advice = _advice(old.graph, replacement, result, options)
    warnings = (*edited.warnings, *result.warnings, *own.reliance(old.graph, new), *advice)
    change = around_blame(old.graph, new, blame) if blame else None
    basis = None
    if result.verdict == "equivalent" and not lossy and replacement.model:
        basis = _basis((before, read), (after, replacement.model), question, edits, options)
    return Verification(
        verdict=result.verdict,
        evidence=result.evidence.kind,
        proved=result.evidence.proved,
        message=finding.message if finding else result.evidence.how,
        kind=finding.kind if finding else None,
        node=blame.node.label if blame else None,
        counterpart=blame.counterpart.label if blame and blame.counterpart else None,
        detail=f"{blame.node.kind}, {blame.note}" if blame else None,
        trials=result.evidence.trials,
        sizes=result.evidence.sizes,
        errors=result.losses,
        max_error=options.max_error if lossy else None,
        sources=result.sources,
        assumptions=(*edits.assumptions(), *result.assumptions) if result.verdict == "equivalent" else (),
        unproved=result.obstacle if result.verdict == "equivalent" else None,
        outputs=compared,
        warnings=warnings,
        seed=options.seed,
        dims=domain.sizes_in(old.graph),
        ranges=domain.ranges,
        masks=domain.masks,
        counterexample=_counterexample(result.trial, read.graph, after, edits.values) if result.trial else None,
        _scene=Comparison(port_rows(old.graph, new), options.nonfinite, change),
        _basis=basis,
    )


def _basis(
    before: tuple[Source, Model], after: tuple[Source, Model], question: Question, edits: Edits, options: SearchOptions
) -> Basis | None:
    """None for a ModelProto that is too large to have a hash."""
    with suppress(InputError):
        hashes = [fingerprints.sha256(source) for source, _ in (before, after)]
        data = [fingerprints.of_data(model.data_files) for _, model in (before, after)]
        asked = Asked(
            set={name: set_value(value, after[1].graph) for name, value in edits.values.items()},
            freeze=bool(question.freeze),
            dynamic=edits.axes,
            trust_declared=bool(question.trust_declared),
            nonfinite=bool(options.nonfinite),
            effort=options.effort,
            samples=len(options.samples),
            dims=options.domain.dims,
        )
        return Basis(hashes[0], hashes[1], data[0], data[1], asked, tuple(options.links.proved))
    return None


def _resting_on(result: Result, edited: Edited) -> Result:
    """An equivalence to an edited model is no better than the evidence for the edits."""
    tested = [step.evidence for step in edited.steps if step.evidence.kind != "proved"]
    if result.verdict != "equivalent" or not tested:
        return result
    parts = tuple(part for part in result.evidence.proved if all(part in evidence.proved for evidence in tested))
    return replace(result, evidence=replace(result.evidence, kind="tested", proved=parts))


def _advice(before: Graph, replacement: JudgedFile, result: Result, options: SearchOptions) -> Iterator[str]:
    """The warnings on what the verdict does not cover, or on a flag that may have been meant."""
    if replacement.model is None:
        return
    after = replacement.model.graph
    if result.verdict != "different":
        yield from false_claims(before, after, stamped_domain(replacement.model), options.seed)
    if replacement.flaw and replacement.flaw.rule == "input gone":
        left = {port.name for port in after.inputs}
        gone = next(port.name for port in before.inputs if port.name not in left)
        flag = "--freeze" if gone in before.defaults else f"--set {shlex.quote(f'{gone}=VALUE')}"
        yield f"if {gone!r} is meant to be a constant now, pass {flag}"
    if result.finding is not None and not options.lossy and lowers_precision(before, after):
        yield "the second model uses a lower precision; if that is meant, pass --lossy"


def _counterexample(trial: Trial, before: Graph, after: Source, values: Mapping[str, Array]) -> dict[str, Array]:
    """With the `values` of the inputs that were set, where `after` still takes those."""
    taken = {port.name for port in read_model(after).graph.inputs} if values else ()
    inputs = trial.saved
    for port in (port for port in before.inputs if port.name in values and port.name in taken):
        shape = static(substitute(dim, trial.sizes) for dim in tensor_type(port.type).shape or ())
        value = values[port.name]
        inputs[port.name] = value if value.ndim else np.full(shape or (), value)
    return inputs


def _graph_if_valid(model: Source) -> Graph | None:
    with suppress(InvalidModelError):  # That is a finding, and is made later.
        return read_model(model).graph
    return None


def _result(before: Graph, after: Graph, flaw: Flaw | None, options: SearchOptions) -> Result:
    """The comparison of two graphs. If the file of `after` has a `flaw`, they are different whatever it shows."""
    if flaw is None:
        return compare(before, after, options)
    if flaw.is_legal:
        searched = compare(before, after, options)
        if searched.verdict != "equivalent":
            return replace(searched, warnings=(*searched.warnings, flaw.message))
        doubt = Evidence("unchecked", flaw.message, searched.evidence.trials, searched.evidence.sizes)
        return replace(searched, verdict="inconclusive", evidence=doubt)
    if flaw.node is not None:  # A run may show an earlier node that has made its operands wrong.
        with suppress(GraphcertError):
            searched = compare(before, after, options)
            if searched.verdict == "different":
                return replace(searched, warnings=(*searched.warnings, flaw.message))
    blame = Blame(flaw.node, None, "which a runtime refuses") if flaw.node else None
    return Result("different", Evidence("tested", "the file has a flaw"), Finding(flaw.kind, flaw.message), blame=blame)
