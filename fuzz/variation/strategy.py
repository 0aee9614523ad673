"""The Hypothesis strategy of a model's variations."""

import random

import onnx
from hypothesis import strategies as st

from graphcert.fuzz.support import Support
from graphcert.fuzz.variation.change import Change, Seed
from graphcert.fuzz.variation.varier import Varier
from graphcert.graph.errors import InputError
from graphcert.graph.read import Source, read_model
from graphcert.graph.write import to_proto
from graphcert.ops.analysis import Analyzer
from graphcert.verify.files.loading import Loader

_MAX_NODES = 2000
_TRIES = 12


def variations(model: Source, *, max_changes: int = 3) -> st.SearchStrategy[onnx.ModelProto]:
    """Valid models that differ from this one in up to `max_changes` ways, with the nodes around each made to fit.

    A change sets an attribute, a rank from 0 to 6, a type, the opset, a dim or a constant, or gives a value another
    use. It shrinks to fewer changes, and last to the model itself.
    """
    if max_changes < 1:
        raise InputError(f"max_changes must be 1 or more, not {max_changes}")
    source, loader = read_model(model), Loader(Analyzer())
    if source.graph.node_count > _MAX_NODES:
        raise InputError(f"variations takes a model of up to {_MAX_NODES:,} nodes; cut out the part that matters")
    varier = Varier(Seed.of(source, loader.analyzer), Support(), loader)
    aspects = list(varier.aspects.values())

    @st.composite
    def varied(draw: st.DrawFn) -> onnx.ModelProto:
        """Many changes cannot be made, so each that is drawn names where to start looking for one that can."""
        seed, made = varier.seed, list[Change]()
        for ticket in draw(st.lists(st.binary(min_size=4, max_size=4), min_size=1, max_size=max_changes)):
            rng = random.Random(ticket)
            for _ in range(_TRIES if any(ticket) else 0):
                further = varier.combined([*made, rng.choice(rng.choice(aspects))])
                if further and len(further[1]) > len(made) and further[0].proto != seed.proto:
                    seed, made = further
                    break
        return to_proto(seed.model)

    return varied()
