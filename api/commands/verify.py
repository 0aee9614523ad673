"""`verify_rewrite`: may one model replace another?"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from graphcert.arguments import (
    DimBounds,
    Masks,
    ValueBounds,
    checked_effort,
    checked_error,
    checked_seed,
    stated_domain,
    with_own_dims,
)
from graphcert.cutting import output_names, with_outputs
from graphcert.graph.errors import GraphcertError, InputError, InvalidModelError
from graphcert.graph.ir import Flaw, Graph
from graphcert.graph.read import Source, read_model
from graphcert.graph.window import Evidence, Finding
from graphcert.ops import own
from graphcert.pages.verify import page
from graphcert.results.invocation import Invocation
from graphcert.results.verification import Comparison, VerificationData, port_rows
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.feeds import Feeds, read_samples, samples
from graphcert.verify.inputs.ranks import with_sampled_ranks
from graphcert.verify.judge.lossy import lowers_precision
from graphcert.verify.models.comparison import compare
from graphcert.verify.models.excerpts import around_blame
from graphcert.verify.models.locate import Blame
from graphcert.verify.models.outcome import LOSSY_BUDGET, Result, SearchOptions


@dataclass(frozen=True)
class Verification(VerificationData):
    """Whether one model may replace another, and on what grounds. docs/verify.md describes its fields."""

    def to_html(self) -> str:
        """The report for people, as one self-contained page."""
        return page(self, Invocation())


def verify_rewrite(
    before: Source,
    after: Source,
    *,
    dims: DimBounds | None = None,
    ranges: ValueBounds | None = None,
    mask: Masks | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[Feeds] | Feeds = (),
    nonfinite: bool = False,
    lossy: bool = False,
    max_error: float | None = None,
    effort: float = 1,
    seed: int = 0,
    progress: Callable[[str], None] = lambda step: None,
) -> Verification:
    """Whether `after` may replace `before`, for every size and input within `dims`, `ranges` and `mask`.

    With `outputs` only those values are compared, and they may be inner ones.
    `effort` scales the work for optional trials.
    `inputs` adds samples to the generated ones. `nonfinite` adds infinities and NaNs, and requires the same NaNs.
    `lossy` says that `after` is a conversion to a lower precision: its error is then measured, on `inputs` if there are
    any. It is a difference if it is over `max_error`, by default 0.1, or if that precision does not explain it.
    """
    if max_error is not None and not lossy:
        raise InputError("--max-error is the budget of a conversion, so it needs --lossy")
    budget = LOSSY_BUDGET if max_error is None else checked_error(max_error)
    progress("reading the models")
    read = read_model(before)
    feeds = read_samples(read.graph, inputs)
    old = with_own_dims(read, feeds)
    compared = output_names(old.graph, outputs, _graph_if_valid(after) if outputs else None)
    cut = partial(with_outputs, names=compared)
    replacement = as_replacement(old, after, stated_domain(old, dims, ranges, mask), lossy=lossy, cut=cut)
    old = cut(old)
    new = replacement.model.graph if replacement.model else Graph((), (), ())
    if replacement.flaw is None or replacement.flaw.is_legal:
        old = with_own_dims(old, feeds, new)
        new = ties.untied(new, ties.loosened(read.graph, old.graph))
    domain = stated_domain(old, dims, ranges, mask)
    seed = checked_seed(seed)
    given = samples(old.graph, feeds, domain, seed)
    options = SearchOptions(domain, given, seed, nonfinite, lossy, progress, checked_effort(effort), budget)
    result = _result(with_sampled_ranks(old.graph, given), new, replacement.flaw, options)
    finding, blame = result.finding, result.blame
    warnings = (*result.warnings, *own.reliance(old.graph, new))
    if finding is not None and not lossy and lowers_precision(old.graph, new):
        warnings += ("the second model uses a lower precision; if that is meant, pass --lossy",)
    change = around_blame(old.graph, new, blame) if blame else None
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
        max_error=budget if lossy else None,
        sources=result.sources,
        assumptions=result.assumptions if result.verdict == "equivalent" else (),
        unproved=result.obstacle if result.verdict == "equivalent" else None,
        outputs=compared,
        warnings=warnings,
        seed=seed,
        dims=domain.sizes_in(old.graph),
        ranges=domain.ranges,
        masks=domain.masks,
        counterexample=result.trial.saved if result.trial else None,
        _scene=Comparison(port_rows(old.graph, new), nonfinite, change),
    )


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
