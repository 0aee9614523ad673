"""The changes that a target may make on purpose, by the words that `--allow` takes."""

from collections.abc import Sequence

from graphcert.graph.errors import InputError

INTERFACE = ("unused-inputs", "defaults", "rename", "reorder", "dims")
WORDS = (*INTERFACE, "interface", "precision")


def allowed(words: Sequence[str]) -> frozenset[str]:
    """What `--allow` names. `interface` stands for all changes of the interface."""
    for word in words:
        if word not in WORDS:
            raise InputError(f"--allow takes {', '.join(WORDS)}, not {word!r}")
    return frozenset(each for word in words for each in (INTERFACE if word == "interface" else (word,)))
