"""Graphs with an input for each column, whose sizes need no solver."""

import pytest
from graphs import graph, proto

import graphcert
from graphcert.graph.domain import Domain, with_sizes
from graphcert.ops.analysis import Analyzer
from graphcert.verify.inputs.generate import Inputs


def columns(count):
    names = [f"f{i}" for i in range(count)]
    ports = ", ".join(f"float[n{i},1] {name}" for i, name in enumerate(names))
    body = f"c = Concat<axis=1>({', '.join(names)}) y = Identity(c) w = Neg(z)"
    return f"({ports}, float[m] z) => (float[?,?] y, float[m] w) {{ {body} }}"


@pytest.fixture
def plan(monkeypatch):
    monkeypatch.setattr("graphcert.verify.inputs.nearest_sizes.nearest", None)
    bounded = with_sizes(graph(columns(5)), {"n0": (0, 100), "n2": (3, 50), "m": (0, 9)})
    return Inputs(bounded, Analyzer(), Domain(), 0).sizes


def test_equal_dims_follow_one_that_is_pinned_within_the_bounds_of_all(plan):
    assert [s.name for s in plan.leading] == ["n0", "m"]
    assert list(plan.solve(plan.primes()).values())[:5] == [3] * 5
    assert list(plan.solve({**plan.primes(), "n4": 40}, ["n4"]).values())[:5] == [40] * 5
    assert plan.solve({**plan.primes(), "n4": 60}, ["n4"]) is None
    assert plan.solve({**plan.primes(), "n3": 4, "n4": 5}, ["n3", "n4"]) is None
    assert [sizes["m"] for sizes in plan.empty()] == [0]


def test_ten_times_the_columns_take_no_more_analyses(monkeypatch):
    counts, analyze = [], Analyzer.analyze

    def counted(analyzer, subject, *args, **options):
        counts[-1] += len(subject.inputs) > 9
        return analyze(analyzer, subject, *args, **options)

    monkeypatch.setattr(Analyzer, "analyze", counted)
    for count in (10, 100):
        counts.append(0)
        assert graphcert.optimize(proto(columns(count))).certificate.whole_graph.kind == "tested"
    assert counts[0] == counts[1]
