"""What `fp16 --fix` says of its repair. docs/fp16.md describes its JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from graphcert.results.accuracy import error_lines, percent
from graphcert.results.wording import counted
from graphcert.verify.judge.error_sources import ErrorSource
from graphcert.verify.judge.output_error import OutputError

BasisKind: TypeAlias = Literal["measured", "proved", "generated"]
"""Ranges are measured on the user's samples, proved, or measured on generated inputs."""

_LISTED_NAMES = 3


@dataclass(frozen=True)
class Fp16Repair:
    """What a repair did, and how it fared. A model was made only if it `narrows` anything and is `accepted`.

    `error` is that of the worst output in all the `trials`. `errors` has each output's on the usual ones, among which
    are so many further `steps` of a decoder. `basis` says which ranges the repair rests on, and `assumed` which ranges
    of inputs those take for granted. The nodes that were `widened` are in float32 to meet `max_error`. The `wide_ports`
    could not be narrowed. If the error is too large, `sources` ranks the layers that cause it.
    """

    repairs: Mapping[str, int]
    products: int
    half_products: int
    error: float
    trials: int
    basis: BasisKind
    accepted: bool
    narrows: bool
    dtype: str
    max_error: float
    errors: Mapping[str, OutputError] = field(repr=False)
    steps: int
    assumed: Mapping[str, tuple[float, float]]
    widened: tuple[str, ...]
    wide_ports: tuple[str, ...]
    sources: tuple[ErrorSource, ...] = field(repr=False)

    @property
    def half(self) -> str:
        """What messages call its type."""
        return "fp16" if self.dtype == "float16" else self.dtype


def repair_lines(repair: Fp16Repair) -> Iterator[str]:
    """The lines on what a repair did, and on how its check came out."""
    made = ", ".join(f"{name}: {count}" for name, count in repair.repairs.items()) or "a plain conversion"
    ranges = "the ranges of generated inputs" if repair.basis == "generated" else f"{repair.basis} ranges"
    yield f"{repair.half_products} of {repair.products} matrix products in {repair.half}, on {ranges} ({made})"
    if not repair.narrows:
        yield "nothing could be converted, and nothing was written"
        return
    if repair.basis == "generated":
        yield _assumption(repair.assumed)
    if repair.widened:
        yield f"kept in float32 for the sake of accuracy: {_listed(repair.widened)}"
    if repair.wide_ports:
        yield f"still float32, for their range or their digits: {_listed(repair.wide_ports)}"
    steps = f", {repair.steps} of them further steps of the decoder," if repair.steps else ""
    error = f"off by {percent(repair.error)}" if repair.error < math.inf else "lost"
    yield f"tested on {counted(repair.trials, 'input')}{steps} in strict arithmetic: the worst output is {error}"
    yield from error_lines(repair.errors)
    if not repair.accepted:
        yield f"no repair passed its check, and nothing was written{_way_out(repair)}"


def _assumption(assumed: Mapping[str, tuple[float, float]]) -> str:
    """Of several ranges it gives the narrowest."""
    end = min((high for _, high in assumed.values()), default=None)
    within = "" if end is None else f", with {_listed(list(assumed))} within -{end:g}:{end:g}"
    return f"assumed: real inputs are like the generated ones{within}; --inputs makes sure"


def _way_out(repair: Fp16Repair) -> str:
    if not repair.max_error < repair.error < 0.99:
        return ""
    step = 10.0 ** (math.floor(math.log10(repair.error)) - 1)
    return f"; this one came closest, and --max-error {math.ceil(repair.error / step) * step:.2g} would accept it"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED_NAMES:,} more" if len(names) > _LISTED_NAMES else ""
    return ", ".join(map(repr, names[:_LISTED_NAMES])) + more
