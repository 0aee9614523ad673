"""What a target is, and what it says of one case."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import onnx

from graphcert.fuzz.case import Case, Failure
from graphcert.fuzz.causes import BAR, complains
from graphcert.fuzz.coverage import Tally
from graphcert.fuzz.seeds.library import Example
from graphcert.graph.dtypes import BFLOAT16, FLOAT16
from graphcert.graph.ir import Graph, Model, Node
from graphcert.graph.read import read_model
from graphcert.graph.types import Type, tensor_type
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer

_FAMILIES = {"failure": "broken", "shape": "wrong", "value": "wrong", "accuracy": "inaccurate"}


Replaced: TypeAlias = Mapping[str, Collection[str]]
"""For each rule that fired, the first results of the live nodes that it rewrote."""


@dataclass
class Report:
    """`outcome` is `unchanged`, `judged`, `undecided` or `declined`.

    It `is_mixed` if several rules of a foreign set fired, so that nobody knows which of them rewrote which node.
    A graph `is_spared` the full check if a proof has made that needless.
    """

    outcome: str
    failure: Failure | None = None
    rules: Mapping[str, Tally] = field(default_factory=dict)
    replaced: Replaced = field(default_factory=dict)
    is_mixed: bool = False
    is_spared: bool = False


@dataclass(frozen=True)
class Call:
    """How a script calls a target, which needs the `packages`.

    `source` defines `optimize(model)`, or for a target that `runs` models, `run(model, inputs)`.
    """

    source: str
    packages: Sequence[str] = ()
    runs: bool = False


class Target(Protocol):
    """`rules` are the names that its reports tally, and `examples` are seeds on which they fire.

    One without a `call` runs only inside graphcert.
    """

    rules: Sequence[str]
    examples: Mapping[str, Example] = {}
    call: Call | None = None

    def order(self, rng: random.Random) -> tuple[str, ...]:
        """The `order` of a new case."""
        return ()

    def alone(self, rule: str) -> tuple[str, ...]:
        """The `order` under which only this rule runs, if there is one."""
        return ()

    def glance(self, case: Case) -> Replaced:
        """What it rewrites, without judging that."""
        return {}

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        """After it has called `excuse`, a death is the checker's and not the target's."""


def failure(
    case: Case,
    graph: Graph,
    kind: str,
    message: str,
    place: str = "",
    *,
    symptom: str = "",
    after: bytes | None = None,
    rules: Sequence[str] = (),
) -> Failure:
    """`causes` says what a place and a symptom are. With neither, its place is the ops of its graph."""
    place = place or ("" if symptom else listed(list(graph.all_nodes())))
    signature = f"{_FAMILIES.get(kind, kind)} {symptom}".rstrip() + (BAR + place if place else "")
    fp16 = kind in ("overflow", "accuracy") and has_halves(Analyzer().analyze(graph).types.values())
    return Failure(case, kind, message, signature, graph.node_count, after, tuple(rules), fp16=fp16)


def stopped(case: Case, kind: str, message: str, how: str, gist: str, rules: Sequence[str]) -> Failure:
    """The failure of a process that gave no result. It is known by `how` it ended, and the `gist` of what it said.

    Unless it ended of its own accord, that may be mere chatter, so the ops of the graph tell its bugs apart.
    """
    graph = model_of(case).graph
    is_message = complains(gist) or (gist and how.startswith(("exit", "SIGABRT")))
    place = "" if is_message else listed(list(graph.all_nodes()))
    return failure(case, graph, kind, message, place, symptom=f"{how} {gist}", rules=rules)


def has_halves(types: Iterable[Type | None]) -> bool:
    return any(tensor_type(type_).dtype in (FLOAT16, BFLOAT16) for type_ in types)


def listed(nodes: Sequence[Node]) -> str:
    return " ".join(sorted({node.kind for node in nodes if not kinds.is_constant(node)})) or "nothing"


def model_of(case: Case) -> Model:
    return read_model(onnx.load_model_from_string(case.model))
