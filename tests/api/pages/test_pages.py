"""The HTML reports, read as a browser would read them."""

import gc
import json
import math
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import weakref
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from graphs import graph, proto

import graphcert
from graphcert.commands.fuzz import Setup
from graphcert.graph.excerpt import excerpt
from graphcert.graph.window import Finding
from graphcert.pages.layout import Link, layered
from graphcert.verify.models.excerpts import difference
from graphcert.verify.rewrites.pass_check import Checker

SUPPORT = Path(__file__).parents[2] / "support"
MARKUP = ["<script>alert(1)</script>", '"><img src=x>', "[red]x[/red]", "{{7*7}}&amp;"]
HOSTILE = "".join(MARKUP) + "\x1b[2J\u202e"
SHOWN = "".join(MARKUP) + "\\x1b[2J\\u202e"
TAGS = set(
    """html head meta title style body main header section article footer h1 h2 h3 p pre code span a b i div ul li dl dt
    dd table tbody tr th td figure figcaption details summary svg g rect line path text circle""".split()
)

SOFTMAX = "(float[N,3] x) => (float[N,3] y) {{ r = Relu(x) [soft] s = Softmax<axis={}>(r) y = Neg(s) }}"
SQUARES = """(float16[N] x) => (float16[N] y) <float16 tiny = {5145}>
    { [first] a = Abs(x) [square] s = Mul(a, a) [last] y = Mul(s, tiny) }"""
TRANSPOSES = """(float[N,3] x) => (float[N,3] y)
    { [one] a = Transpose<perm=[1,0]>(x) [two] b = Transpose<perm=[1,0]>(a) y = Relu(b) }"""


@dataclass
class Element:
    tag: str
    attrs: dict
    children: list = field(default_factory=list)

    def all(self, tag=None, style=None):
        found = []
        for child in (child for child in self.children if isinstance(child, Element)):
            fits = tag in (None, child.tag) and style in (None, *child.attrs.get("class", "").split())
            found += [child] * fits + child.all(tag, style)
        return found

    def __getitem__(self, name):
        (found,) = (element for element in self.all() if name in (element.attrs.get("id"), element.tag))
        return found

    @property
    def text(self):
        """Without tooltips."""
        parts = (c if isinstance(c, str) else "" if c.tag == "title" else c.text for c in self.children)
        return " ".join(" ".join(parts).split())

    def number(self, name):
        return float(self.attrs[name].rstrip("%"))


class Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(Element(tag, dict(attrs)))
        self.open += self.open[-1].children[-1:] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parsed(source):
    """Every page is well formed, refers to nothing outside itself, and has nothing that could run."""
    text = source.read_text("utf-8") if isinstance(source, Path) else source
    reader = Reader()
    reader.feed(text)
    (page,) = reader.open
    assert text.replace("\n", "").isprintable()
    assert {element.tag for element in page.all()} <= TAGS
    targets = {f"#{element.attrs.get('id')}" for element in page.all()}
    for name, value in (item for element in page.all() for item in element.attrs.items()):
        assert not re.match("on|src", name)
        assert "href" not in name or value in targets
    assert not re.search(r"url\(|@import", page["style"].text)
    (policy,) = (meta for meta in page.all("meta") if meta.attrs.get("http-equiv") == "Content-Security-Policy")
    assert policy.attrs["content"].startswith("default-src 'none'; style-src 'unsafe-inline';")
    return page


def ops(figure, style="node"):
    return [box.all("text", "op")[0].text for box in figure.all("g", style)]


def rows(section):
    return [[cell.text for cell in row.all("td")] for row in section.all("tr") if row.all("td")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path


def test_optimize_shows_each_pass_and_a_rewrite_of_each_rule():
    result = graphcert.optimize(proto(TRANSPOSES), dims={"N": (1, 512)})
    page = parsed(result.to_html())
    assert page["h1"].text == "3 → 1 nodes"
    assert rows(page["domain"]) == [["N", "1 to 512"]]
    assert "under 4,096 in fp16" in page["domain"].text
    assert re.fullmatch(r"Nodes by pass before 3 \w+ 2 removed after 1", page["passes"].text)
    assert [row[1:4] for row in rows(page["rules"])] == [
        [r.rule, str(r.count), r.evidence] for r in result.certificate.rewrites
    ]
    before, after = page["example-0"].all("figure")
    assert (ops(before, "replaced"), ops(after)) == (["Transpose", "Transpose"], [])
    assert "one perm=[1, 0] a: float32[3, N]" in before.text


def test_the_passes_add_up_to_the_result_when_one_adds_nodes():
    result = graphcert.optimize(proto(TRANSPOSES), specialize={"N": [1, 2]})
    steps = re.findall(r"(\d+) (added|removed)", parsed(result.to_html())["passes"].text)
    assert "added" in dict(map(reversed, steps))
    assert 3 + sum(int(n) if way == "added" else -int(n) for n, way in steps) == result.certificate.nodes_after


def test_what_is_tested_never_looks_proved():
    before = proto("(float[N] x) => (float[N] y) { a = Add(x, x) b = Add(a, x) y = Add(b, x) }")
    after = proto("(float[N] x) => (float[N] y) { a = Add(x, x) y = Add(a, a) }")
    found = graphcert.verify_rewrite(before, after)
    page = parsed(found.to_html())
    assert page["h1"].text == "equivalent (tested)"
    assert page["header"].attrs["class"] == "tested"
    assert "no proof" in page["header"].text
    assert [row[0] for row in rows(page["evidence"])].count("proved") == len(found.proved) < 3
    assert rows(page["sizes"]) == [["N", *(str(sizes["N"]) for sizes in found.sizes)]]
    same = parsed(graphcert.verify_rewrite(before, before).to_html())
    assert (same["h1"].text, same["header"].attrs["class"]) == ("equivalent (proved)", "proved")


def test_rollbacks_are_drawn_and_nodes_that_were_not_run_are_named():
    @graphcert.rule("Neg(Abs(x))")
    def wrong(x):
        return graphcert.build("Neg", x)

    @graphcert.rule("Relu(x)")
    def raises(x):
        raise ValueError("no")

    text = "(float[N] x) => (float[N] y) { r = Relu(x) e = Sin(r) a = Abs(e) n = Neg(a) [odd] y = custom.Thing(n) }"
    page = parsed(graphcert.optimize(proto(text), rules=[wrong, raises]).to_html())
    assert "2 rolled back" in page["header"].text
    assert page["header"].attrs["class"] == "unchecked"
    assert "not run: 'odd'" in page["caveats"].text
    crash, value = page["rollbacks"].all("article")
    assert ops(crash, "crash") == ["Relu"]
    assert (ops(value, "replaced"), ops(value, "new")) == (["Abs", "Neg"], ["Neg"])


def test_a_rollback_that_only_the_whole_graph_showed_says_so(monkeypatch):
    monkeypatch.setattr(Checker, "graphs", lambda *_: Finding("value", "planted"))
    first = parsed(graphcert.optimize(proto(TRANSPOSES)).to_html())["rollbacks"].all("article")[0]
    assert "Only the whole graph showed the fault" in first.text
    assert ops(first, "replaced") == ["Transpose", "Transpose"]


def test_an_excerpt_keeps_no_weight_alive():
    subject = graph("""(float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
        k = Constant<value = float[2] {3, 4}>() m = Mul(x, w)
        y = If<then_branch = t () => (float[2] a) <float[2] v = {5, 6}> { a = Add(m, v) },
               else_branch = e () => (float[2] b) { b = Add(m, k) }>(c) }""")
    weights = [w for inner in subject.graphs() for w in inner.constants.values()] + [subject.nodes[0].attrs["value"]]
    alive = list(map(weakref.ref, weights))
    part = excerpt(subject, {}, dict.fromkeys(subject.nodes))
    del subject, weights
    gc.collect()
    assert [step.kind for step in part.steps] == ["Constant", "Mul", "If"]
    assert [ref() for ref in alive] == [None] * 3


def test_a_failure_marks_the_change_but_not_what_lies_downstream():
    before, after = (graph(SOFTMAX.format(axis)) for axis in (0, 1))
    assert [step.role for step in difference(before, after).after.steps] == [None, "new", None]


def test_verify_marks_the_wrong_node_its_counterpart_and_the_attribute(folder, capsys):
    for name, axis in (("a.onnx", 1), ("b.onnx", 0)):
        onnx.save(proto(SOFTMAX.format(axis)), name)
    code, out, _ = command(capsys, "verify", "a.onnx", "b.onnx", "--html", "r.html", "--json", "r.json")
    page = parsed(folder / "r.html")
    assert (code, page["h1"].text) == (1, "different")
    assert f"replay: {page['pre'].text}\n" in out
    before, after = page["wrong"].all("figure")
    assert (ops(before, "counterpart"), ops(after, "wrong")) == (["Softmax"], ["Softmax"])
    assert [text.text for text in page.all("text", "differs")] == ["axis=1", "axis=0"]
    x = np.load(shlex.split(page["pre"].text)[4])["x"]
    ((name, type_, _, values),) = rows(page["counterexample"])
    assert (name, type_) == ("x", f"float32{list(x.shape)}")
    assert float(values.split(",")[0]) == pytest.approx(x.flat[0], rel=1e-5)
    assert not [key for key in json.loads((folder / "r.json").read_text()) if key.startswith("_")]


def test_a_long_graph_is_cut_and_a_differing_constant_is_marked():
    def chain(scale):
        sines = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(30))
        return proto(
            f"(float[4] v0) => (float[4] y) <float c = {{{scale}}}> {{ {sines} [{'n' * 90}] y = Mul(v30, c) }}"
        )

    after = parsed(graphcert.verify_rewrite(chain(2), chain(3)).to_html())["wrong"].all("figure")[1]
    assert f"{31 - len(ops(after))} of its 31 nodes are left out" in after.text
    assert after.all("g", "cut")[0].text.endswith("from Sin")
    assert [text.text for text in after.all("text", "differs")] == ["#1 float32[] = 3"]
    assert "n" * 90 in [title.text for title in after.all("title")]
    assert "n" * 40 not in after.text


def test_verify_shows_another_interface_and_a_conversions_error():
    before = proto("(float[N] x) => (float[N] y) { y = Sin(x) }")
    other = parsed(graphcert.verify_rewrite(before, proto("(float[N] x) => (float[N] z) { z = Sin(x) }")).to_html())
    assert rows(other["interface"])[1:] == [["y", "float32[N]", "missing"], ["z", "missing", "float32[N]"]]
    half = proto("(float[N] x) => (float[N] y) { h = Cast<to=10>(x) s = Sin(h) y = Cast<to=1>(s) }")
    found = graphcert.verify_rewrite(before, half, lossy=True)
    assert rows(parsed(found.to_html())["errors"])[0][:2] == ["y", f"{found.errors['y'].error * 100:.3g}%"]


def test_the_layers_of_a_conversion_are_plotted_by_what_they_add():
    before = proto("(float[N,1] x) => (float[N,N] y) { s = Sin(x) t = Transpose(s) y = MatMul(x, t) }")
    after = proto(
        """(float[N,1] x) => (float[N,N] y) { h = Cast<to=16>(x) s = Sin(h) f = Cast<to=1>(s)
        t = Transpose(f) y = MatMul(x, t) }""",
        22,
    )
    after.graph.node[1].name = HOSTILE
    inputs = {"x": np.linspace(0, 1, 40, dtype=np.float32)[:, None]}
    verification = graphcert.verify_rewrite(before, after, lossy=True, inputs=inputs)
    refusal = graphcert.fix_fp16(before, inputs=inputs, max_error=1e-6).report
    for result, sources in ((verification, verification.sources), (refusal, refusal.repair.sources)):
        section = parsed(result.to_html())["sources"]
        heights = [float(circle.attrs["cy"]) for circle in section.all("circle")]
        assert len(heights) == len(sources) > 1 and heights == sorted(heights, reverse=True)
    assert SHOWN in [row[2] for row in rows(parsed(verification.to_html())["sources"])]


def plot_of(report):
    """The page, the height of each label, and the circles of each node."""
    page = parsed(report.to_html())
    (plot,) = page.all("svg", "plot")
    levels = {text.text: text.number("y") for text in plot.all("text", "level")}
    return page, levels, {group["title"].text.split(",")[0]: group.all("circle") for group in plot.all("g")}


def test_the_plot_puts_each_tensor_at_its_depth_and_magnitude():
    page, levels, marks = plot_of(graphcert.check_fp16(proto(SQUARES), inputs={"x": np.float16([1, -1000])}))

    def height(value):
        return pytest.approx(levels["1"] + math.log10(value) * (levels["10"] - levels["1"]), abs=0.5)

    assert levels["10"] < levels["1"]
    assert page.all("line", "limit")[0].number("y1") == height(65504)
    assert [circle.number("cy") for circle in marks["first"]] == [height(65504), height(1000)]
    assert [circle.number("cy") for circle in marks["square"]] == [levels["unbounded"], height(1e6)]
    assert [marks[name][0].number("cx") for name in ("x", "first", "square", "last", "tiny")] == [2, 34, 66, 98, 98]
    (ring,) = page.all("circle", "ring")
    assert (ring.number("cx"), ring.number("cy")) == (66, height(1e6))
    assert ring["title"].text == "square, depth 2: measured 1e+06, proved unbounded"
    assert "square" in page["overflow"].all("g", "overflow")[0].text


def test_a_proof_is_plotted_below_the_line_and_what_is_off_the_scale_has_a_lane():
    page, levels, marks = plot_of(graphcert.check_fp16(proto(SQUARES), ranges={"x": (-10, 10)}))
    assert (page["h1"].text, rows(page["domain"])[1]) == ("proved safe", ["x", "-10 to 10"])
    assert [circle.number("cy") for circle in marks["square"]] == [pytest.approx(levels["100"], abs=0.5)]
    _, levels, marks = plot_of(
        graphcert.check_fp16(proto("(float[N] x) => (float[N] y) { y = Exp(x) }"), inputs={"x": np.float32([60])})
    )
    assert marks["y"][1].number("cy") == levels["> 1e10"]


def test_a_repair_lists_what_it_kept_in_float32():
    model = proto("""(float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 0, 0, 1}>
        { m = MatMul(x, w) [big] e = Exp(m) [back] y = Log(e) }""")
    page = parsed(graphcert.fix_fp16(model, ranges={"x": (1, 20)}).report.to_html())
    assert page["h1"].text.startswith("repaired")
    assert {"big", "back"} <= {item.text for item in page["kept"].all("li")}
    assert "MatMul" not in page["kept"].text


def test_a_campaigns_failures_are_drawn(folder, capsys, monkeypatch):
    outcomes, run = [], Setup.run

    def once(*args, **limits):  # Starting a campaign's process takes seconds.
        outcomes.append(outcomes[0] if outcomes else run(*args, **limits))
        return outcomes[0]

    monkeypatch.setattr(Setup, "run", once)
    monkeypatch.chdir(SUPPORT)
    onnx.save(hostile("(float[N] x) => (float[N] y) { y = Erf(x) }"), folder / "m.onnx")
    target, flags = (
        "faulty_passes:forgets_erf",
        ["--out", folder / HOSTILE.replace("/", ""), "--html", folder / "r.html"],
    )
    code, out, _ = command(capsys, "reduce", folder / "m.onnx", "--target", target, *flags)
    page = parsed(folder / "r.html")
    assert (code, page["h1"].text) == (1, "1 failure")
    assert f"{page['failures']['h3'].text}\n  replay: {page['failures']['pre'].text}\n" in out
    assert (ops(page["failures"], "replaced"), ops(page["failures"], "new")) == (["Erf"], ["Tanh"])
    assert out.replace("\n", "").isprintable()
    assert command(capsys, "certify", target, *flags)[0] == 1
    page = parsed(folder / "r.html")
    assert page["h1"].text == "0 of 1 certified"
    standing, facets = rows(page["rules"])
    assert (standing[0], standing[2], standing[-1], facets[0]) == (target, "FAILED", "1", "Erf")


@pytest.mark.parametrize(
    "words",
    [["optimize", "m", "o"], ["verify", "m", "m"], ["fp16", "m"], ["reduce", "m"], ["fuzz"], ["certify"]],
    ids=lambda words: words[0],
)
def test_the_page_is_checked_before_any_work(folder, capsys, words):
    code, _, error = command(capsys, *words, "--html", "nowhere/r.html")
    assert (code, "there is no folder nowhere" in error) == (2, True)
    for other in (["--json", "r"], *[[]] * ("m" in words)):
        code, _, error = command(capsys, *words, *other, "--html", "r" if other else "m")
        assert (code, "also uses that file" in error) == (2, True)
    assert not os.listdir()


def hostile(text):
    """Every node, value and dim has a name that would do harm if it were obeyed."""
    model = proto(text)
    for node in model.graph.node:
        node.name += HOSTILE
        for names in (node.input, node.output):
            names[:] = [name + HOSTILE for name in names]
    for named in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        named.name += HOSTILE
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = HOSTILE
    return model


@pytest.mark.parametrize(
    ("name", "texts"),
    [("optimize", [TRANSPOSES, TRANSPOSES]), ("verify", [SOFTMAX.format(1), SOFTMAX.format(0)]), ("fp16", [SQUARES])],
    ids=["optimize", "verify", "fp16"],
)
def test_names_stay_text_in_the_page_and_on_the_terminal(folder, capsys, name, texts):
    paths = [f"{i}<img src=x>[red]\x1b\udcff.onnx" for i in range(len(texts))]
    for path, text in zip(paths, texts):
        Path(path).write_bytes(hostile(text).SerializeToString())
    _, out, _ = command(capsys, name, *paths, "--html", "r.html")
    page = parsed(folder / "r.html")
    assert rows(page["domain"])[0][0] == SHOWN
    assert any(title.text.endswith(SHOWN) for figure in page.all("figure") for title in figure.all("title"))
    assert SHOWN in out
    assert out.replace("\n", "").isprintable()
    for said in (out, page["header"].text, page["footer"].text):
        assert "<img src=x>[red]\\x1b\\udcff.onnx" in said


def test_a_usage_error_and_a_narrow_encoding_keep_names_as_text(folder, capsys):
    code, _, error = command(capsys, "passes", "[red]\x1b[2J")
    assert (code, "[red]\\x1b[2J" in error) == (2, True)
    words = [sys.executable, "-c", "from graphcert.cli.terminal import say; say(['\\u6a21'])"]
    assert subprocess.check_output(words, env={**os.environ, "PYTHONIOENCODING": "ascii"}) == b"\\u6a21\n"


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_real_browser_shows_names_as_text(tmp_path):
    def renames(x):
        return graphcert.build("Neg", x)

    renames.__name__ = HOSTILE + "\udcff"
    model = hostile("(float[N] x) => (float[N] y) { a = Abs(x) y = Neg(a) }")
    source = graphcert.optimize(model, rules=[graphcert.rule("Neg(Abs(x))")(renames)]).to_html()
    (tmp_path / "r.html").write_text(source, "utf-8")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --dump-dom""".split()
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run(["chromium", *flags, (tmp_path / "r.html").as_uri()], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    page = parsed(done.stdout.decode())
    assert f"{SHOWN}\\udcff at " in page["caveats"].text
    assert page["main"].text == parsed(source)["main"].text


@pytest.mark.parametrize("seed", range(30))
def test_boxes_keep_apart_and_no_link_runs_through_one(seed):
    rng = random.Random(seed)
    sizes = [(rng.randint(50, 280), rng.randint(30, 150)) for _ in range(rng.randint(2, 25))]
    pairs = (sorted(rng.sample(range(len(sizes)), 2)) for _ in range(rng.randint(0, 40)))
    links = [Link(source, 0.5, target, rng.random()) for source, target in pairs]
    found = layered(sizes, links)
    boxes = [(x, y, x + width, y + height) for (x, y), (width, height) in zip(found.corners, sizes)]

    def meet(a, b):
        return all(a[axis] < b[axis + 2] - 1e-6 and b[axis] < a[axis + 2] - 1e-6 for axis in (0, 1))

    assert all(x0 >= 0 and y0 >= 0 and x1 <= found.width and y1 <= found.height for x0, y0, x1, y1 in boxes)
    assert not any(meet(a, b) for a, b in combinations(boxes, 2))
    for link, route in zip(links, found.routes):
        assert (route[0][1], route[-1][1]) == (boxes[link.source][3], boxes[link.target][1])
        legs = [(min(x0, x1), y0, max(x0, x1), y1) for (x0, y0), (x1, y1) in pairwise(route)]
        assert not any(meet(leg, box) for leg in legs for box in boxes)
