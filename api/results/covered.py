"""What a campaign covered of one rule, for people and for programs. docs/certify.md defines the terms."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphcert.fuzz.coverage import Proved, Reach, Tally
from graphcert.results.wording import counted

_NAMES = {
    Reach.REWRITTEN: "rewritten",
    Reach.DECLINED: "declined",
    Reach.UNDECIDED: "undecided",
    Reach.UNFIT: "not made",
    Reach.MISSED: "never offered",
}
_LEADING = ("rank", "type", "opset")


def highest_rank(tally: Tally) -> int | None:
    return max((int(x.value) for x in tally.having(Reach.REWRITTEN) if x.aspect == "rank"), default=None)


def forms_line(tally: Tally) -> str:
    """As in "412 forms up to rank 6, all proved for every size". Empty if there are none."""
    levels, count, rank = Counter(tally.forms.values()), len(tally.forms), highest_rank(tally)
    if not count:
        return ""
    words = {Proved.ALL: "proved for every size", Proved.MEANING: "proved in meaning", Proved.NOTHING: "only tested"}
    shares = [f"{'all' if levels[x] == count else f'{levels[x]:,}'} {text}" for x, text in words.items() if levels[x]]
    return f"{counted(count, 'form')}{'' if rank is None else f' up to rank {rank}'}, {', '.join(shares)}"


def by_op(tally: Tally) -> Mapping[str, Mapping[Reach, Mapping[str, Sequence[str]]]]:
    """For each op and each reach, the values of each aspect. An op of which no node was rewritten is left out."""
    ops = {facet.op for facet, reach in tally.facets.items() if reach is not Reach.DECLINED}
    table: dict[str, dict[Reach, dict[str, list[str]]]] = {op: {reach: {} for reach in _NAMES} for op in sorted(ops)}
    for facet in sorted(tally.facets, key=lambda x: ((*_LEADING, x.aspect).index(x.aspect), x.aspect, x.value)):
        if facet.op in ops:
            table[facet.op][tally.facets[facet]].setdefault(facet.aspect, []).append(facet.value)
    return table


def facet_rows(tally: Tally, wanted: Sequence[Reach] = tuple(_NAMES)) -> Iterator[tuple[str, str, str]]:
    """The op, the reach in words, and the values."""
    for op, reaches in by_op(tally).items():
        for reach in (reach for reach in wanted if reaches[reach]):
            aspects = (f"{aspect} {', '.join(values)}" for aspect, values in reaches[reach].items())
            yield op, _NAMES[reach], "; ".join(aspects)


def covered_json(tally: Tally) -> dict[str, Any]:
    levels = Counter(tally.forms.values())
    coverage: dict[str, dict[str, dict[str, Sequence[str]]]] = {}
    for op, reaches in by_op(tally).items():
        for reach, aspects in reaches.items():
            for aspect, values in aspects.items():
                coverage.setdefault(op, {}).setdefault(aspect, {})[_NAMES[reach].replace(" ", "_")] = values
    return {
        "forms": {
            "count": len(tally.forms),
            "proved": levels[Proved.ALL],
            "proved_in_meaning": levels[Proved.MEANING],
            "highest_rank": highest_rank(tally),
        },
        "pairs": {"count": tally.pairs, "offered": tally.pairs_offered},
        "coverage": coverage,
        "never_offered": sorted(" ".join(facet) for facet in tally.having(Reach.MISSED)),
    }
