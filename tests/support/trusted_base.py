"""The modules that a proof trusts, as the tables of docs/proofs.md list them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def modules(*patterns):
    """The paths, without their suffix, of the modules that match. Each pattern must match some."""
    matches = [sorted(ROOT.glob(f"{pattern}.py")) for pattern in patterns]
    assert all(matches), patterns
    paths = (path for paths in matches for path in paths if path.stem != "__init__")
    return {path.relative_to(ROOT).with_suffix("").as_posix() for path in paths}


def table(title):
    """For each row, its modules and the lines that it states."""
    text = (ROOT / "docs/proofs.md").read_text()
    rows = {}
    for row in text[text.index(f"| {title} | Modules | Lines |") :].split("\n\n")[0].splitlines()[2:]:
        group, listed, lines = (cell.strip() for cell in row.strip("|").split("|"))
        some, _, excepted = (modules(*re.findall("`(.*?)`", part)) for part in listed.partition(" but "))
        rows[group] = some - excepted, int(lines.replace(",", ""))
    return rows


def listed(*titles):
    return {module for title in titles for members, _ in table(title).values() for module in members}
