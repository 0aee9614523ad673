"""Differential fuzzing of optimizers and runtimes. Its Hypothesis strategies are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphcert.fuzz.generate.strategies import models
    from graphcert.fuzz.input_strategy import inputs
    from graphcert.fuzz.variation.strategy import variations

__all__ = ["inputs", "models", "variations"]

# Imported on first use, since the process that only directs a campaign needs none of them.
_HOMES = {"inputs": "input_strategy", "models": "generate.strategies", "variations": "variation.strategy"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphcert.fuzz' has no attribute {name!r}")
    return getattr(import_module(f"graphcert.fuzz.{_HOMES[name]}"), name)
