"""The built-in passes. Each is one module of `rules`, and has that module's rules in the order that they stand."""

import inspect
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType

from graphcert.graph.errors import InputError
from graphcert.passes.growth import MAX_GROWTH
from graphcert.passes.rule import Pass, Rule
from graphcert.passes.rules import (
    attention,
    broadcasts,
    cleanup,
    fold,
    fusion,
    identities,
    indexing,
    layout,
    precision,
    products,
    projections,
    rotary,
    runtime_ops,
    sequences,
    shapes,
    tables,
    views,
    weights,
)

TARGETS = ("onnxruntime",)
"""The runtimes whose own ops some rules build."""


@cache
def built_in() -> tuple[Pass, ...]:
    """In the order in which they run."""
    return (
        _pass("cleanup", cleanup),
        _pass("shapes", shapes),
        _pass("fold", fold),
        _pass("identities", identities),
        _pass("broadcasts", broadcasts),
        _pass("sequences", sequences),
        _pass("indexing", indexing),
        _pass("products", products),
        _pass("views", views),
        _pass("layout", layout),
        _pass("fusion", fusion),
        _pass("weights", weights),
        _pass("precision", precision),
        _pass("rotary", rotary, waits=True),
        _pass("attention", attention, waits=True),
        _pass("projections", projections, waits=True),
        _pass("runtime_ops", runtime_ops, waits=True),
        _pass("tables", tables, tables.GROWTH),
    )


def _pass(name: str, module: ModuleType, growth: float = MAX_GROWTH, *, waits: bool = False) -> Pass:
    rules = tuple(member for member in vars(module).values() if isinstance(member, Rule))
    return Pass(name, inspect.getdoc(module) or "", rules, growth, waits)


def select(
    only: Collection[str] | None,
    skip: Collection[str],
    enable: Collection[str],
    own: Sequence[Rule],
    target: str | None = None,
    opset: int | None = None,
) -> list[Pass]:
    """Each name is that of a pass or of a rule. The user's own rules form a last pass, `custom`."""
    if target not in (None, *TARGETS):
        raise InputError(f"there is no target {target!r}, only {', '.join(TARGETS)}")
    passes = [*built_in(), *([Pass("custom", "", tuple(own), math.inf)] if own else [])]
    names = [name for group in passes for name in (group.name, *(rule.name for rule in group.rules))]
    for name in (*(only or ()), *skip, *enable):
        if name not in names:
            raise InputError(f"there is no pass or rule {name!r}; `graphcert passes` lists them")
    for rule in own:
        if names.count(rule.name) > 1:
            raise InputError(f"the name of the rule {rule.name!r} is taken")

    def wanted(group: Pass, rule: Rule) -> bool:
        if group.name in skip or rule.name in skip:
            return False
        if rule.name in enable or rule.name in (only or ()):
            return True
        if rule.target not in (None, target):
            return False
        if group.name in enable:
            return True
        is_on = rule.default or rule.target is not None or (rule.with_opset and opset is not None)
        return is_on and (only is None or group.name in only or group.name == "custom")

    chosen = (replace(group, rules=tuple(rule for rule in group.rules if wanted(group, rule))) for group in passes)
    return [group for group in chosen if group.rules]
