"""docs/proofs.md lists the code that a proof trusts. These tests keep that list true."""

import re

import grimp
from trusted_base import ROOT, listed, modules, table

LAZILY_LOADED = ("ops/standard/*", "ops/microsoft/*", "ops/ml/*")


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
