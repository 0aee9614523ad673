"""What people see: summaries, and progress on a terminal."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from graphcert.certificate import Certificate
    from graphcert.passes.rule import Pass
    from graphcert.verifier import Verification

_QUIET_SECONDS = 10
_LISTED = 5


def printable(text: str) -> str:
    """Names come from files, so a control character is shown, not sent to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(lines: Iterable[str], *, error: bool = False) -> None:
    console = Console(stderr=error, soft_wrap=True)
    for line in lines:
        console.print(Text(printable(line)))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. In a log, a line now and then once the work has turned out to be long."""
    console = Console(stderr=True)
    last = time.monotonic()

    def log(step: str) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            say([step], error=True)

    if console.is_terminal:
        with console.status("starting") as status:
            yield lambda step: status.update(Text(printable(step)))
    else:
        yield log


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def certificate_lines(certificate: "Certificate") -> Iterator[str]:
    yield f"{certificate.nodes_before:,} -> {certificate.nodes_after:,} nodes"
    rows = [
        (
            r.pass_name,
            r.rule,
            f"{r.count:5}",
            r.evidence
            + (f" ({r.trials}+ trials each)" if r.trials else "")
            + f", {' and '.join(r.proved)} proved" * (r.evidence == "tested" and bool(r.proved))
            + f", {r.fp16_proved} of {r.fp16} in fp16 proved not to overflow" * bool(r.fp16),
        )
        for r in sorted(certificate.rewrites, key=lambda r: r.pass_name)
    ]
    yield from columns(rows)
    whole = certificate.whole_graph
    if whole.kind == "tested":
        at = "; ".join(filter(None, map(sizes_text, whole.sizes)))
        part = "the part of the graph that can be run" if certificate.not_run else "whole graph"
        yield f"{part}: {whole.trials} trials before and after each pass" + (f", at {at}" if at else "")
    for node, reason in list(certificate.not_run.items())[:_LISTED]:
        yield f"not run: {node!r} and what depends on it: {reason}"
    if len(certificate.not_run) > _LISTED:
        yield f"not run: {len(certificate.not_run) - _LISTED} more nodes"
    for skipped in certificate.declined:
        yield f"not applied: {skipped.rule} at {skipped.count} nodes, since it could not be checked: {skipped.how}"
    for found in certificate.rejected:
        where = f" at {found.node!r}" if found.node else ""
        yield f"rolled back: pass {found.pass_name}, {', '.join(found.rules)}{where}: {found.message}"
    yield from (f"warning: {warning}" for warning in certificate.warnings)


def verification_lines(found: "Verification") -> Iterator[str]:
    if found.verdict != "equivalent":
        yield f"{found.verdict}: {found.message}"
    elif found.evidence == "proved":
        yield f"equivalent (proved): {found.message}"
    else:
        reach = {name: [sizes[name] for sizes in found.sizes if name in sizes] for name in found.dims}
        spans = "".join(f", {name} from {min(sizes)} to {max(sizes)}" for name, sizes in reach.items() if sizes)
        parts = f"; {' and '.join(found.proved)} proved" * bool(found.proved)
        lossy = " up to its lower precision" * bool(found.errors)
        yield f"equivalent{lossy} (tested): {found.trials} trials{spans}{parts}"
    if found.node is not None:
        yield f"first wrong node: {found.node}: {found.detail}"
    for name, loss in found.errors.items():
        yield f"error in output {name!r}: {loss.relative:.3%} of its size, at most {loss.largest:.3g} in one element"
    yield from (f"warning: {warning}" for warning in found.warnings)


def pass_lines(passes: Sequence["Pass"]) -> Iterator[str]:
    for found in passes:
        yield f"{found.name}: {found.summary}"
        yield from columns(
            [(rule.name, rule.summary + " (off by default)" * (not rule.default)) for rule in found.rules]
        )
