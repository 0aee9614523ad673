"""Establishing each claim of a certificate again, from its trail and the two models.

1. The edits are made again on the first model, and checked.
2. Each window is cut out of the graph, checked, and replaced, with runs around each stage as in `optimize`.
3. What that leaves must be the second model, and its file a replacement for the first.
4. Every other field must say no more than was found on the way.

What is shown to be false makes the certificate invalid. What is only not found again is a *doubt*.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphcert.arguments import Stated, checked_effort, matching, stated_domain
from graphcert.commands.dynamic import with_free_interface
from graphcert.commands.edits import Edited, Edits
from graphcert.commands.saved import Given, only, set_values
from graphcert.commands.subject import Subject
from graphcert.cutting import output_names
from graphcert.graph.domain import InputAxis
from graphcert.graph.domain_metadata import recorded_dims
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model
from graphcert.ops import own
from graphcert.ops.agreement import agreed
from graphcert.ops.declared import trusted, with_declared_types, without_declared_types
from graphcert.results import certificate
from graphcert.results.certificate_check import CertificateCheck
from graphcert.results.json_fields import assumed_dims, plain
from graphcert.results.wording import counted
from graphcert.verify import hashing
from graphcert.verify.edits.batch import NotFreed
from graphcert.verify.files.interface import tied_dims
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.inputs import ties
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.rewrites.pass_check import AROUND_EACH, FIRST_AND_LAST, THOROUGH, Checker
from graphcert.verify.trail.claims import Claim, evidence_of, shortfall
from graphcert.verify.trail.reading import Misfit, Trail
from graphcert.verify.trail.replay import Refuted, Replay
from graphcert.verify.trail.weights import weights_in


def confirmed(saved: Mapping[str, Any], old: Model, new: Model, given: Given) -> CertificateCheck:
    """The verdict on a certificate that has a trail, and that names these models."""
    try:
        return _Confirmation(saved, old, new, given).result()
    except Misfit as misfit:
        return CertificateCheck("invalid", False, f"its rewrites do not lead to the second model: {misfit}")
    except Refuted as refuted:
        return CertificateCheck("invalid", False, str(refuted))
    except NotFreed as refusal:
        message = f"its edit is not confirmed: {refusal}"
        return CertificateCheck("invalid" if refusal.is_wrong else "inconclusive", False, message)


class _Confirmation:
    def __init__(self, saved: Mapping[str, Any], old: Model, new: Model, given: Given) -> None:
        self._saved, self._options = saved, saved["options"]
        self._old, self._new = old, new
        self._given = given
        self._trail = Trail(saved["trail"], weights_in([old.graph, new.graph]))
        self._effort = max(1, checked_effort(self._options["effort"]))
        self._stated: Stated = self._options["dims"], given.ranges, given.mask

    def result(self) -> CertificateCheck:
        edits, edited = self._edited()
        source = edited.model
        if self._options["trust_declared"]:
            bounds = stated_domain(source, *self._stated).dims
            source = replace(source, graph=with_declared_types(source.graph, bounds))
        subject = Subject.of(source, self._stated, edited.feeds, self._options["specialize"], self._saved["seed"])
        graph, replay, checker = self._replayed(subject)
        self._require_result(subject, graph, edits)

        edit_claims = list(map(self._trail.claim, self._saved["trail"]["edits"]))
        rewrites = certificate.grouped([*replay.claims, *edit_claims])
        if plain(rewrites) != self._saved["rewrites"]:
            raise Refuted("its field 'rewrites' is not the sum of the rewrites that it holds")
        doubts = [*_edit_doubts(edited, edit_claims), *replay.doubts, *self._doubts(subject, graph, checker)]
        assumptions = (*only(edits.outputs), *edits.assumptions(), *replay.assumptions, *trusted(subject.graph))
        assumptions += own.reliance(subject.graph)
        domain = assumed_dims(subject.graph, subject.domain), subject.domain.ranges, subject.domain.masks, assumptions
        if doubts:
            others = f" (and {counted(len(doubts) - 1, 'other')})" if doubts[1:] else ""
            message = f"a claim is not confirmed{others}: {doubts[0]}{self._given.advice(self._saved)}"
            return CertificateCheck("inconclusive", False, message, *domain)
        return CertificateCheck("valid", True, f"made again, {certificate.tally(rewrites)}", *domain)

    def _edited(self) -> tuple[Edits, Edited]:
        """Untying an axis only widens the domain, so the certificate may ask for it."""
        options, trail = self._options, self._saved["trail"]
        old = replace(self._old, graph=ties.untied(self._old.graph, set(map(tuple, trail["untied"]))))

        def free(graph: Graph, axes: Sequence[InputAxis], name: str, opset: int) -> Graph:
            if name not in trail["freed"]:
                raise Misfit(f"it does not say how {name!r} was freed")
            return replace(self._trail.graph(trail["freed"][name], graph), annotations=())

        values = set_values(options, self._new.graph)
        try:
            outputs = output_names(old.graph, options["outputs"])
            edits = Edits.asked(old.graph, outputs, values, options["freeze"], options["dynamic"])
        except InputError as error:
            raise Misfit(str(error)) from None
        search = SearchOptions(seed=self._saved["seed"], progress=self._given.progress, effort=self._effort)
        return edits, edits.made(old, self._given.inputs, self._stated, search, free)

    def _replayed(self, subject: Subject) -> tuple[Graph, Replay, Checker]:
        """As in `optimize`, the whole graph is run around every stage only if the quicker runs leave a doubt."""
        progress, claimed = self._given.progress, self._saved["whole_graph"]["how"]
        seeds = subject.seed, int(self._saved["sha256_after"][:8], 16)
        for sparing in (True, False):
            checker = subject.checker(progress, self._effort, sparing=sparing)
            replay = Replay(self._trail, checker, subject.analyzer, seeds, progress)
            graph = replay.result(subject.graph, self._saved["trail"]["stages"])
            if checker.confirms(graph) and claimed != THOROUGH:
                break
        checker.forget()
        return graph, replay, checker

    def _require_result(self, subject: Subject, graph: Graph, edits: Edits) -> None:
        source, new = subject.source, self._new
        if flaw := as_replacement(source, new, subject.domain, analyzer=subject.analyzer).flaw:
            raise Refuted(f"the second model is no replacement for the first: {flaw.message}")
        rebuilt, given = without_declared_types(graph), replace(new.graph, inputs=graph.inputs)
        if _ports(graph) != _ports(new.graph) or not hashing.is_same(rebuilt, given):
            raise Misfit("they give another")
        taken = {port.name for port in new.graph.inputs}
        declared = with_free_interface(self._old.graph, edits.batches)
        declared = replace(declared, inputs=tuple(port for port in declared.inputs if port.name in taken))
        for (first, second), _ in tied_dims(declared, new.graph):
            raise Refuted(f"the dims {first} and {second} may differ, but have one name in the second model")
        if subject.domain.dims.items() - recorded_dims(new).items():
            raise Refuted("the second model does not record the sizes that it holds for")
        if ties.exposed(source.graph, new.graph):
            raise Refuted("the second model reads a size off an input that the first does not read there")
        if new.opset != (self._options["opset"] or source.opset):
            raise Refuted(f"the second model has the opset {new.opset}, which is not that of its field 'options'")
        for node in new.graph.all_nodes():
            if any(matching((node.kind, node.op), name) for name in self._options["lower"]):
                raise Refuted(f"the second model has a {node.kind}, which is said to be lowered")

    def _doubts(self, subject: Subject, graph: Graph, checker: Checker) -> Iterator[str]:
        """On the fields that are not about single rewrites."""
        saved, found, claimed = self._saved, checker.evidence, evidence_of(self._saved["whole_graph"])
        if (claimed.how, found.how) == (FIRST_AND_LAST, AROUND_EACH):  # It was costly at a lower effort.
            claimed = replace(claimed, how=found.how)
        if doubt := shortfall(found, claimed):
            yield f"the whole graph: {doubt}"
        if len(subject.samples) < self._options["samples"]:
            yield f"the whole graph: it was not run on {counted(self._options['samples'], 'sample')}"
        if missing := checker.not_run.keys() - saved["not_run"].keys():
            yield f"{min(missing)!r} cannot be run, and its field 'not_run' does not say so"
        if plain(assumed_dims(subject.graph, subject.domain)) != saved["domain"]["dims"]:
            yield "its field 'domain' does not have the sizes that the models hold for"
        types = agreed(subject.analyzer).analyze(graph).types
        if plain(certificate.output_shapes(graph, types)) != saved["output_shapes"]:
            yield "its field 'output_shapes' is not what shape analysis gives"


def _ports(graph: Graph) -> tuple[object, ...]:
    defaults = {name: weight.digest for name, weight in graph.defaults.items()}
    return [port.name for port in graph.inputs], [port.name for port in graph.outputs], defaults


def _edit_doubts(edited: Edited, claims: Sequence[Claim]) -> Iterator[str]:
    if [claim[:2] for claim in claims] != [claim[:2] for claim in edited.claims]:
        raise Misfit("its edits are not those of its options")
    for found, claim in zip(edited.claims, claims):
        if doubt := shortfall(found.evidence, claim.evidence):
            yield f"the edit {claim.rule}: {doubt}"
