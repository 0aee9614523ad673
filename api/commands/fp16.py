"""`check_fp16` and `fix_fp16`: the search for an overflow, the proof that there is none, and the repair."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import TypeVar

import onnx

from graphcert.arguments import DimBounds, Masks, ValueBounds, checked_effort, checked_error, matching
from graphcert.commands.fp16_basis import Footing, Footings
from graphcert.commands.fp16_job import Job, Options
from graphcert.commands.fp16_widening import Attempt, Widening
from graphcert.graph.domain_metadata import stamped_domain
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.ir import Graph, Model
from graphcert.graph.read import Source, read_model
from graphcert.graph.types import tensor_type
from graphcert.graph.write import Written, model_output, to_proto, write_model
from graphcert.ops.annotation import annotated
from graphcert.pages.fp16 import page
from graphcert.passes.fp16.repair import Request
from graphcert.results.fp16 import Fp16ReportData
from graphcert.results.fp16_repair import Fp16Repair
from graphcert.results.invocation import Invocation
from graphcert.verify.evaluation import Trial
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.fp16 import witness
from graphcert.verify.fp16.accuracy import Accuracy
from graphcert.verify.fp16.overflow import Examination
from graphcert.verify.fp16.references import References
from graphcert.verify.fp16.trying import Trying
from graphcert.verify.inputs.feeds import Feeds
from graphcert.verify.judge import budget, error_sources
from graphcert.verify.judge.lossy import converted
from graphcert.verify.pairing import around_refusals
from graphcert.verify.ranges.analysis import Narrowed

T = TypeVar("T")

_HALVES = {"float16": FLOAT16, "bfloat16": BFLOAT16}
_FIRST_OPSET_WITH_BFLOAT16 = 13

_SEARCH_EFFORT = 0.3
"""A repair has run on the edges and the corners already."""

_WITNESSES = 3
"""So often a repair is made again for an input on which it overflowed. After that it rests on the proof."""


@dataclass(frozen=True)
class Fp16Report(Fp16ReportData):
    """Whether a model overflows in fp16. docs/fp16.md describes its fields."""

    def to_html(self) -> str:
        """The report for people, as one self-contained page."""
        return page(self, Invocation())


@dataclass(frozen=True)
class Fixed:
    """`report` describes the repaired model. If no repair passed its check there is no `model`, and it says why."""

    report: Fp16Report
    _result: Model | None = field(repr=False)
    _written: Written | None = field(default=None, repr=False)

    @cached_property
    def model(self) -> onnx.ModelProto | None:
        return to_proto(self._result) if self._result else None


def check_fp16(
    model: Source,
    *,
    dims: DimBounds | None = None,
    ranges: ValueBounds | None = None,
    mask: Masks | None = None,
    inputs: Sequence[Feeds] | Feeds = (),
    trust_declared: bool = False,
    effort: float = 1,
    seed: int = 0,
    progress: Callable[[str], None] = lambda step: None,
) -> Fp16Report:
    """Find the first fp16 overflow that reaches an output, or prove that none is within `dims`, `ranges` and `mask`.

    A model with no fp16 in it is judged as if its float32 were converted. `inputs` replace the search for a witness,
    and `effort` scales it. With `trust_declared`, what follows an op without a definition is judged on any values of
    the type that the file declares for its result.
    """
    progress("reading the model")
    return _on_job(
        _checked,
        read_model(model),
        Options(dims, ranges, mask, inputs, trust_declared, checked_effort(effort), seed, progress),
        guess=False,
    )


def fix_fp16(
    model: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    dims: DimBounds | None = None,
    ranges: ValueBounds | None = None,
    mask: Masks | None = None,
    inputs: Sequence[Feeds] | Feeds = (),
    max_error: float = 0.02,
    keep: Sequence[str] = (),
    half_io: bool = False,
    dtype: str = "float16",
    trust_declared: bool = False,
    effort: float = 1,
    seed: int = 0,
    progress: Callable[[str], None] = lambda step: None,
) -> Fixed:
    """An fp16 model within `max_error`, from a float32 or an overflowing one. With `output`, also write it there.

    It rests on the ranges that `inputs` show, with headroom. Without any it rests on those that can be proved, or else
    on those of generated inputs. The nodes and ops that `keep` names stay in float32. The interface stays as it is,
    unless `half_io` narrows it. `dtype` may be "bfloat16". `trust_declared` is as for `check_fp16`.
    """
    most = checked_error(max_error)
    if dtype not in _HALVES:
        raise InputError(f"--dtype is float16 or bfloat16, not {dtype!r}")
    progress("reading the model")
    with model_output(output):
        whole = read_model(model)
    if dtype == "bfloat16" and whole.opset < _FIRST_OPSET_WITH_BFLOAT16:
        raise InputError(f"bfloat16 needs opset {_FIRST_OPSET_WITH_BFLOAT16} or later, and the model has {whole.opset}")
    kept = _kept_values(whole.graph, keep)

    def fixed(job: Job) -> tuple[Fp16Report, Model | None]:
        return _fixed(job, Request(_HALVES[dtype], kept, _float32_ports(job) if half_io else ()), most)

    report, result = _on_job(
        fixed,
        whole,
        Options(dims, ranges, mask, inputs, trust_declared, checked_effort(effort), seed, progress),
        guess=True,
    )
    if result is None or output is None:
        return Fixed(report, result)
    progress("writing the model")
    return Fixed(report, result, write_model(result, Path(output)))


def _on_job(work: Callable[[Job], T], whole: Model, options: Options, *, guess: bool) -> T:
    return around_refusals(lambda refused: work(Job(whole, options, refused, guess=guess)), whole.graph.nodes)


def _checked(job: Job) -> Fp16Report:
    """Without samples it searches, unless the proof makes that needless."""
    halves, proofs = job.halves, job.proofs(job.halves)
    runs: Iterable[Examination] = Trying(halves, Examination).given(job.samples, job.progress)
    safe: dict[str, int] = {}
    if not job.samples and (job.cut.unrun or not all(proof.is_safe for proof in proofs.values())):
        safe = job.safe_lengths(halves, proofs)
        runs = job.search(halves, job.domain, job.effort, safe)
    return Fp16Report(**vars(job.report(halves, proofs, witness.with_next_steps(halves, job.decoder, runs), safe)))


def _kept_values(graph: Graph, keep: Sequence[str]) -> set[str]:
    """The results of the nodes that are meant. A glob means nodes if it matches any, and else ops."""
    if isinstance(keep, str):
        raise InputError(f"keep takes a list of names or globs, not {keep!r}")
    nodes, kept = list(graph.all_nodes()), set[str]()
    labels, ops = {node.label for node in nodes}, {node.op for node in nodes}
    for key in map(str, keep):
        named = {key} if key in labels else set(matching(labels, key))
        named_ops = set() if named else set(matching(ops, key))
        meant = [node for node in nodes if node.label in named or node.op in named_ops]
        if not meant:
            raise InputError(f"--keep {key!r} matches no node and no op of the model")
        kept.update(name for node in meant for name in node.outputs if name)
    return kept


def _float32_ports(job: Job) -> list[tuple[str, ...]]:
    """Those of the model's own interface, each past with its present. What an unrun node touches keeps its type."""
    whole, touched = job.whole.graph, {name for node in job.cut.left_out for name in (*node.reads, *node.outputs)}
    names = dict.fromkeys(port.name for port in (*whole.inputs, *whole.outputs))
    free = [name for name in names if job.floats.get(name) == FLOAT32 and name not in touched]
    pairs = job.decoder.caches
    alone = [(name,) for name in free if name not in pairs and name not in pairs.values()]
    return [*alone, *(tuple(dict.fromkeys(pair)) for pair in pairs.items() if all(name in free for name in pair))]


def _fixed(job: Job, request: Request, most: float) -> tuple[Fp16Report, Model | None]:
    references = References(job.halves, job.inputs, job.analyzer, job.decoder, job.samples, job.progress)
    footings = Footings(job, references, request)
    footing = footings.best()
    for turn in count(1):
        report, attempt, overflow = _repaired(job, footing, request, most)
        if overflow is None or job.samples or footing.kind == "proved":
            break
        more = references.corner_at(converted(job.graph, overflow)) if turn < _WITNESSES else []
        footing = footings.with_more(footing, more) if more else footings.proved
    report = replace(report, warnings=(*references.untried, *report.warnings))
    is_accepted = report.repair is not None and report.repair.accepted
    result = _as_file(job, attempt.repair.graph, lossy=bool(request.ports)) if is_accepted else None
    return Fp16Report(**vars(report)), result


def _repaired(
    job: Job, footing: Footing, request: Request, most: float
) -> tuple[Fp16ReportData, Attempt, Trial | None]:
    """The best repair on one footing, its report, and the input on which it overflows, if there is one."""
    converter, references, evaluator = footing.converter, footing.references, job.halves.evaluator
    accuracy = Accuracy(job.halves, lambda: converter.wide_graph, job.yardstick, job.decoder, references[0], most)
    must_narrow = job.halves.as_if  # An overflow may be repaired by widening everything.
    widening = Widening(converter, accuracy, references, evaluator, most, job.progress, must_narrow=must_narrow)
    attempt = widening.best()
    repair, halves, outcomes = attempt.repair, attempt.runner, attempt.outcomes
    narrowed: Narrowed = "either" if request.half == BFLOAT16 else "declared"
    proofs, safe = job.proofs(halves, narrowed), dict[str, int]()
    runs: Iterable[Examination] = [outcome.run for outcome in outcomes if outcome.run]
    if widening.accepts(attempt) and not job.samples and not all(proof.is_safe for proof in proofs.values()):
        domain = replace(job.domain, ranges={**job.domain.ranges, **footing.assumed})
        safe = job.safe_lengths(halves, proofs, narrowed)
        runs = chain(runs, job.search(halves, domain, job.effort * _SEARCH_EFFORT, safe))
    report = job.report(halves, proofs, runs, safe)
    narrows = repair.narrows or not must_narrow
    is_too_far = narrows and not widening.accepts(attempt)
    shares = widening.shares(attempt) if is_too_far else []
    real = {port.name for port in job.whole.graph.outputs}
    errors = budget.joined(outcome.errors for outcome in outcomes if outcome.reference.role == "usual")
    summary = Fp16Repair(
        repairs=repair.repairs,
        products=repair.products,
        half_products=repair.half_products,
        error=max(budget.worst(outcome.errors) for outcome in outcomes),
        trials=len(outcomes),
        basis=footing.kind,
        accepted=widening.accepts(attempt) and report.verdict != "overflow",
        narrows=narrows,
        dtype=request.half.name,
        max_error=most,
        errors={name: off for name, off in errors.items() if name in real},
        steps=sum(reference.follows is not None for reference in references),
        assumed=footing.assumed,
        widened=tuple(node.label for node in attempt.kept),
        wide_ports=repair.wide_ports,
        sources=error_sources.sources(shares, repair.graph, job.analyzer),
    )
    warnings = (*budget.noise_warnings(accuracy.noise, most), *report.warnings)
    overflow = report._scene.trial
    return replace(report, repair=summary, warnings=warnings), attempt, overflow


def _as_file(job: Job, graph: Graph, *, lossy: bool) -> Model:
    """The file takes every size that its source took, so it declares none that follows from `dims` alone."""
    source = job.source.graph
    types = [tensor_type(port.type).dtype for port in graph.inputs]
    inputs = tuple(
        replace(new, type=replace(tensor_type(old.type), dtype=dtype)) if dtype else old
        for old, new, dtype in zip(source.inputs, graph.inputs, types)
    )
    mended = job.cut.mended(replace(graph, inputs=inputs))
    whole = replace(job.whole, graph=replace(job.whole.graph, inputs=source.inputs[: len(job.whole.graph.inputs)]))
    result = replace(whole, graph=annotated(mended, job.analyzer), mended=())
    if flaw := as_replacement(whole, result, stamped_domain(whole), lossy=lossy, analyzer=job.analyzer).flaw:
        raise ModelError(f"the result is not written, since {flaw.message}")
    return result
