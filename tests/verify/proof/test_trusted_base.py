"""docs/proofs.md lists the code that a proof trusts. These tests keep that list true."""

import re
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[3]
LAZILY_LOADED = ("ops/standard/*", "ops/microsoft/*", "ops/ml/*")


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


def test_the_core_is_all_that_it_imports():
    imports = grimp.build_graph("graphcert", cache_dir=None)
    core = listed("The core")
    ways_in = {name for name in core if name.startswith("verify/")} | modules("graph/read", *LAZILY_LOADED)
    names = {"graphcert." + name.replace("/", ".") for name in ways_in}
    reached = names.union(*map(imports.find_upstream_modules, names))
    paths = {name.removeprefix("graphcert.").replace(".", "/") for name in reached if not imports.find_children(name)}
    assert paths == core


def test_the_lines_are_as_stated():
    def count(members):
        return sum(len((ROOT / f"{name}.py").read_text().splitlines()) for name in members)

    rows = table("The core") | table("The callers")
    off = {group: count(members) for group, (members, lines) in rows.items() if abs(lines / count(members) - 1) > 0.05}
    assert off == {}, "docs/proofs.md should state these lines"


def test_whatever_calls_a_rewrite_proved_is_listed():
    says_proved = re.compile(r'(Evidence\(\s*|kind=)"proved"')
    everything = modules("verify/**/*", "passes/**/*", "api/**/*")
    makers = {name for name in everything if says_proved.search((ROOT / f"{name}.py").read_text())}
    assert "verify/rewrites/window_check" in makers
    assert makers <= listed("The core", "The callers")
