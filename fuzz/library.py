"""The seeds that a campaign starts with: the motifs of real models, and an example of each rule."""

from collections.abc import Mapping, Sequence
from functools import cache

from graphcert.fuzz.seeds.built_in import built_in_seeds
from graphcert.graph.formats import parse_text
from graphcert.graph.ir import Model
from graphcert.graph.read import read_model
from graphcert.passes import catalog
from graphcert.passes.rule import Rule


def examples_of(rules: Sequence[Rule]) -> dict[str, Model]:
    """By names without a slash, which tells them from the library's other seeds."""
    return {rule.name: _parsed(rule.example, rule.opset) for rule in rules if rule.example}


@cache
def common_seeds() -> Mapping[str, Model]:
    """Our own rules' examples are among them, since other optimizers look for the same patterns."""
    examples = examples_of([rule for pass_ in catalog.built_in() for rule in pass_.rules])
    return {**built_in_seeds(), **{f"rules/{name}": model for name, model in examples.items()}}


@cache
def _parsed(text: str, opset: int) -> Model:
    return read_model(parse_text(f'<ir_version: 10, opset_import: ["" : {opset}]> example {text}'))
