"""The seeds that a campaign starts with: the motifs of real models, an example of each rule, and each op alone."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from graphcert.fuzz.generate.builder import Builder
from graphcert.fuzz.generate.draws import SYMBOLS
from graphcert.fuzz.generate.moves.table import Move, moves
from graphcert.fuzz.seeds.built_in import built_in_seeds
from graphcert.fuzz.seeds.patterns import pattern_examples
from graphcert.fuzz.support import OPSETS
from graphcert.graph.dtypes import BOOL, FLOAT32
from graphcert.graph.formats import parse_text
from graphcert.graph.ir import Model, schema
from graphcert.graph.read import read_model
from graphcert.passes import catalog
from graphcert.passes.rule import Rule

_OPSET = 18
_ATTEMPTS = 8


class Example(NamedTuple):
    """A model on which the `rule` of this name fires."""

    rule: str
    model: Model


def examples_of(rules: Sequence[Rule]) -> dict[str, Example]:
    """By their names as seeds. A rule that states none gets some from its pattern."""
    examples = {rule.name: Example(rule.name, _parsed(rule.example, rule.opset)) for rule in rules if rule.example}
    for rule in (rule for rule in rules if not rule.example):
        examples |= {f"{rule.name} {i}": Example(rule.name, model) for i, model in enumerate(pattern_examples(rule))}
    return examples


@cache
def common_seeds() -> Mapping[str, Model]:
    """Our own rules' examples are among them, since other optimizers look for the same patterns."""
    examples = examples_of([rule for pass_ in catalog.built_in() for rule in pass_.rules])
    return {**built_in_seeds(), **{f"rules/{name}": example.model for name, example in examples.items()}}


@cache
def single_ops() -> Mapping[str, Model]:
    """Each op between two other nodes, since many a pass leaves alone what touches an input or an output."""
    seeds = {name: _around(move) for name, move in moves().items() if not name.islower()}
    return {f"ops/{name}": model for name, model in seeds.items() if model}


def _around(move: Move) -> Model | None:
    for attempt in range(_ATTEMPTS):
        g = Builder(_OPSET if schema(move.name, _OPSET) and attempt % 2 == 0 else OPSETS[-1], FLOAT32)
        g.rng.seed(attempt)
        with g.attempt():
            result = move(g, g.op("Neg", g.input(FLOAT32, (SYMBOLS[0], 2, 4, 4))))
            if result in g.values:
                g.op("Not" if result.dtype == BOOL else "Abs", result)
            return g.finish()
    return None


@cache
def _parsed(text: str, opset: int) -> Model:
    return read_model(parse_text(f'<ir_version: 10, opset_import: ["" : {opset}]> example {text}'))
