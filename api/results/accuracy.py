"""The wording of a conversion's error and of where it comes from, which `verify --lossy` and `fp16 --fix` share."""

from collections.abc import Iterator, Mapping, Sequence

from graphcert.results.wording import LISTED_IN_SUMMARY, columns, counted
from graphcert.verify.judge.error_sources import ErrorSource
from graphcert.verify.judge.output_error import OutputError

_LISTED_OUTPUTS = 3


def percent(error: float) -> str:
    """An error above any budget is only that."""
    return f"{error * 100:.3g}%" if error < 10 else "over 1,000%"


def error_lines(errors: Mapping[str, OutputError]) -> Iterator[str]:
    """A line for each of the first outputs, logits ahead of the others and then the worst. A cache has dozens."""
    ranked = sorted(errors, key=lambda name: (not errors[name].rows, -errors[name].error))
    for name in ranked[:_LISTED_OUTPUTS]:
        off = errors[name]
        top = f", the same top token in {off.same_top:,} of {counted(off.rows, 'row')}" if off.rows else ""
        measures = f"cosine {off.cosine:.6f}, at most {off.largest:.3g} in one element{top}"
        yield f"error in output {name!r}: {percent(off.error)} ({measures})"
    if rest := ranked[_LISTED_OUTPUTS:]:
        yield f"error in {counted(len(rest), 'other output')}: at most {percent(max(errors[x].error for x in rest))}"


def source_lines(sources: Sequence[ErrorSource]) -> Iterator[str]:
    """A table of the layers that add most."""
    if sources:
        yield "where it comes from, by the error that each layer alone would cause:"
        yield from columns([(share_text(x), x.op, x.node, fault_text(x)) for x in sources[:LISTED_IN_SUMMARY]])


def share_text(source: ErrorSource) -> str:
    return percent(source.error) if source.measured else f"about {percent(source.error)}"


def fault_text(source: ErrorSource) -> str:
    return f"itself {percent(source.local)} off, which is no rounding" if source.is_wrong else ""
