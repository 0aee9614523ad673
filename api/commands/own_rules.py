"""The user's own rules, given as such or as the Python files that define them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from graphcert.commands.own_files import run_file
from graphcert.graph.errors import InputError
from graphcert.ops import own
from graphcert.passes import catalog
from graphcert.passes.rule import Rule

RuleSources: TypeAlias = Sequence[Rule | str | os.PathLike[str]] | str | os.PathLike[str]


def own_rules(given: RuleSources) -> list[Rule]:
    """In order, and each once. A file is run, and gives the rules that it then has at its top level."""
    rules: dict[int, Rule] = {}
    for item in [given] if isinstance(given, str | os.PathLike | Rule) else given:
        if not isinstance(item, str | os.PathLike | Rule):
            raise InputError(f"rules takes functions that are decorated with @rule, or Python files, not {item!r}")
        rules |= {id(rule): rule for rule in ([item] if isinstance(item, Rule) else _defined_in(Path(item)))}
    return list(rules.values())


def _defined_in(path: Path) -> list[Rule]:
    built_in = {id(rule) for group in catalog.built_in() for rule in group.rules}
    members = vars(run_file(path)).values()
    rules = [x for x in members if isinstance(x, Rule) and id(x) not in built_in]
    if not rules and not any(map(own.is_definition, members)):
        raise InputError(f"{path} defines no rule and no op; decorate a function with @graphcert.rule(PATTERN)")
    return rules
