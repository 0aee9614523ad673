"""Trials that go on from a run: a decoder's next steps, and inputs that take the branches which it left out.

The caller says how a trial is run, and what it keeps of that.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from graphcert.graph.ir import Node
from graphcert.interp.values import RunValue
from graphcert.ops.flow import Flow
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs.branches import other_ways
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.inputs.generate import Inputs

R = TypeVar("R")


def next_steps(
    decoder: Decoder,
    first: R,
    shown: Callable[[R], tuple[Trial, Sequence[RunValue]]],
    run: Callable[[Trial], R | None],
) -> Iterator[R]:
    """Each step after the `first`, until one gives None. `shown` gives the trial and the outputs of a step."""
    last: R | None = first
    while last and (trial := decoder.after(*shown(last))) and (last := run(trial)):
        yield last


@dataclass(frozen=True)
class Branch(Generic[R]):
    """The attribute `way` of an If, and the `run` that takes it, if one was found."""

    node: Node
    way: str
    run: R | None


def other_branches(
    flow: Flow,
    inputs: Inputs,
    base: Trial,
    made: set[str],
    run: Callable[[Trial, Collection[str]], tuple[R, Collection[str]] | None],
) -> Iterator[Branch[R]]:
    """Each branch that computes floats, but none that is in `made`. That grows by what the new runs compute.

    `run` is given a trial and the floats of the branch. It gives a run and all that this computes, or None if that has
    none of them or does not count.
    """
    for node in (node for node in inputs.graph.all_nodes() if node.kind == "If"):
        for way in ("then_branch", "else_branch"):
            results = (name for inner in node.attrs[way].all_nodes() for name in inner.outputs if name)
            wanted = {name for name in results if flow.values[name].is_float}
            if not wanted or not made.isdisjoint(wanted):
                continue
            for trial in other_ways(node, flow, inputs, base):
                if taking := run(trial, wanted):
                    base = trial
                    made.update(taking[1])
                    yield Branch(node, way, taking[0])
                    break
            else:
                yield Branch(node, way, None)
