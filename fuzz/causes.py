"""Naming the cause of a failure in words that another graph, seed or version of the target would give too."""

import re


def key_of(signature: str) -> str:
    """The signature as one word, which needs no quotes in a shell or in a list of known findings."""
    return "-".join(re.findall(r"[\w.]+", signature.replace("->", "to")))
