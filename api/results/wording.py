"""The pieces of text that all results are worded with, on the terminal and on their pages.

The command line imports this before it knows the command, so it imports nothing of graphcert's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

LISTED_IN_SUMMARY = 5
"""How many items of a list that may be long a summary on the terminal shows."""
_NAMED_DIMS = 4


def printable(text: str) -> str:
    """The text with each control character spelled out. Names come from files, and must not steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    """As in `1 trial` and `1,024 trials`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sizes_text(sizes: Mapping[str, int]) -> str:
    """As in `batch=2, seq=3`."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def trials_text(trials: int, all_sizes: Sequence[Mapping[str, int]], dims: Iterable[str], when: str = "") -> str:
    """How many trials passed, and at which sizes. Many dims that went equally far are named together."""
    by_ends: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for name in dims:
        if tried := [sizes[name] for sizes in all_sizes if name in sizes]:
            by_ends[min(tried), max(tried)].append(name)
    parts = [f"{counted(trials, 'trial')} {when}".rstrip()]
    for (low, high), names in by_ends.items():
        named = [f"{names[0]} and {len(names) - 1:,} more"] if len(names) > _NAMED_DIMS else names
        parts += [f"{name} at {low}" if low == high else f"{name} from {low} to {high}" for name in named]
    return ", ".join(parts)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of an indented table."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def warning_lines(warnings: Sequence[str], listed: int | None = None) -> Iterator[str]:
    """A line for each warning, or for the first `listed` of them and one that counts the rest."""
    shown = warnings[:listed]
    yield from (f"warning: {warning}" for warning in shown)
    if len(warnings) > len(shown):
        yield f"warning: {len(warnings) - len(shown)} more, in the JSON report"
