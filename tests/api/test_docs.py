"""The manual's commands and examples are run as they are written."""

import json
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from graphs import fired, ops, optimized, proto

import graphcert
from graphcert.ops import registry

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
SEARCHES = ("fuzz", "certify")


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    return [line for block in blocks(page, "sh|yaml") for line in re.findall(r"(?:^|run: )graphcert (.*)", block, re.M)]


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    """The files that the pages speak of."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "examples")
    model = onnx.parser.parse_model(Path("examples/transformer.onnxtxt").read_text())
    onnx.save(model, "model.onnx")
    graphcert.optimize(model, "other.onnx", passes=["cleanup"])
    np.savez("sample.npz", tokens=np.arange(6).reshape(2, 3), attention_mask=np.ones((2, 3), np.int64))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands(page, user_folder, capsys):
    for line in commands(page):
        words = shlex.split(line, comments=True)
        cut_short = ["--graphs", 3, "--jobs", 1] if words[0] in SEARCHES else []
        code, out, error = command(capsys, *words, *cut_short)
        if code == 2 and ("gpu" in words or "onnxslim" in words):  # They need an extra, and must say so.
            assert "install" in error
            continue
        expected = (0, 1, 3) if cut_short else (1,) if "exits with 1" in line else (0,)
        assert code in expected and out, f"{line}: {out}{error}"
        for path in (after for flag, after in pairwise(words) if flag in ("--json", "--html", "--output", "--fix")):
            assert Path(path).stat().st_size


@pytest.mark.parametrize("page", ["run.md", "python.md", "ci.md", "own-ops.md", "compare.md", "gpu.md"])
def test_python_examples(page, user_folder):
    texts, scope = blocks(page, "python"), {}
    assert texts
    for text in texts:
        exec(text, scope)
    for name in [name for name in scope if name.startswith("test_")]:
        scope[name]()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"^\| \[(.*?)\]\(docs/", PAGES["README.md"].read_text(), re.M)) == set(PAGES) - {"README.md"}


def test_the_table_of_rewrites_names_rules_that_exist():
    rows = re.findall(r"^\| \d+ \|.*\|(.*)\|$", PAGES["passes.md"].read_text(), re.MULTILINE)
    named = {name for row in rows for name in re.findall(r"`(\w+)`", row)}
    assert len(rows) == 23
    assert named <= {rule.name for found in graphcert.list_passes() for rule in found.rules}


def test_the_example_of_a_rule_runs():
    text = "(float[N] x) => (float[N] y) <float one = {1}> { n = Neg(x) e = Exp(n) d = Add(one, e) y = Div(x, d) }"
    scope = {"model": proto(text)}
    exec(blocks("passes.md", "python")[0], scope)
    assert (ops(scope["result"].model), fired(scope["result"])) == (["Sigmoid", "Mul"], {"sigmoid_gate"})


def test_the_examples_of_extending_are_real():
    *two_ops, a_rule = blocks("extending.md", "python")
    for an_op, folder in zip(two_ops, ("standard", "microsoft"), strict=True):
        source = Path(registry.__file__).parent / folder / "activations.py"
        assert an_op[an_op.index("@op") :] in source.read_text()
    scope = {}
    exec(a_rule, scope)
    rule = scope["abs_of_negation"]
    assert ops(optimized(rule.example, rules=[rule], passes=["custom"]).model) == ["Abs"]


def test_the_tour_shows_what_happens(user_folder, capsys):
    _, out, _ = command(capsys, *shlex.split(commands("tour.md")[0]))
    assert out.startswith(blocks("tour.md", "text")[0])
    assert blocks("tour.md", "onnx")[0] in Path("examples/divide.onnxtxt").read_text()
    assert blocks("tour.md", "python")[0] in (ROOT / "passes" / "rules" / "identities.py").read_text()
    saved = json.loads(Path("certificate.json").read_text())["rewrites"]
    for shown in map(json.loads, blocks("tour.md", "json")[0].splitlines()):
        assert any(shown.items() <= entry.items() for entry in saved)


def test_the_example_of_a_property_test_runs(user_folder):
    seen = []
    scope = {"my_pass": lambda model: seen.append(model) or model}
    exec(blocks("certify.md", "python")[-1], scope)
    scope["test_my_pass"]()
    assert len(seen) == 10
