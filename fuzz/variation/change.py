"""A seed, a change, and making the one on the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx

from graphcert.fuzz.generate.draws import MAX_ELEMENTS, MAX_RANK, Rejected
from graphcert.fuzz.targets.properties import validity_problem
from graphcert.fuzz.variation.settling import settle
from graphcert.fuzz.variation.sketch import Sketch, key_of
from graphcert.graph import dims
from graphcert.graph.domain import input_symbols
from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Model, Node, schema
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.graph.write import to_proto
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.verify.files.loading import Loader

_SIZES = (4, 2, 3, 1, 6, 8, 5, 12, 16)


@dataclass(frozen=True, eq=False)
class Seed:
    """A model, with the type of every value. A variation of a seed is a seed too."""

    model: Model
    types: Mapping[str, Type]

    @staticmethod
    def of(model: Model, analyzer: Analyzer) -> "Seed":
        return Seed(model, all_types(model.graph, analyzer))

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        """Those that compute something, in subgraphs too, by their keys."""
        return {key_of(node): node for node in self.model.graph.all_nodes() if not kinds.is_constant(node)}

    @cached_property
    def proto(self) -> onnx.ModelProto:
        return to_proto(self.model)


@dataclass(frozen=True, eq=False)
class Change:
    """It sets one `aspect` of the node or value `key` to a value of the class `label`. An empty key is the model's.

    `make` edits a sketch, or raises `Rejected`. It finds what it needs by name, so it can follow other changes.
    """

    key: str
    aspect: str
    label: str
    make: Callable[[Sketch, Analyzer], None]


def changed(seed: Seed, change: Change, analyzer: Analyzer) -> Seed | None:
    """None if the nodes cannot be made to fit. The result may still fail `is_fit`, which costs more."""
    sketch = Sketch(seed.model, seed.types)
    try:
        change.make(sketch, analyzer)
        settle(sketch, analyzer)
        return Seed.of(sketch.model(), analyzer)
    except (Rejected, GraphcertError, LookupError):  # An earlier change may have taken away what this one looks up.
        return None


def is_fit(variation: Seed, seed: Seed, loader: Loader) -> bool:
    """Whether it is valid and loads, and at some small size runs, with no tensor that has grown huge or empty.

    What the seed itself is guilty of is not held against its variations.
    """
    if not all(_keeps_types(node, variation, seed) for node in variation.nodes.values()):
        return False
    if not variation.nodes or not _runs(variation, seed, loader.analyzer):
        return False
    if (flaws := _flaws(variation, loader)) and not flaws <= _flaws(seed, loader):
        return False
    return validity_problem(variation.proto) is None or validity_problem(seed.proto) is not None


def _keeps_types(node: Node, variation: Seed, seed: Seed) -> bool:
    """Whether analysis still follows the node. One without a schema is given no new type but the usual floats."""
    key = key_of(node)
    if tensor_type(variation.types[key]).shape is None and tensor_type(seed.types.get(key)).shape is not None:
        return False
    old, new = ({tensor_type(x.types.get(name)).dtype for name in node.reads} for x in (seed, variation))
    return schema(node.op, node.opset, node.domain) is not None or new <= {*old, FLOAT32, FLOAT16}


def _flaws(seed: Seed, loader: Loader) -> set[str]:
    return {flaw.rule for flaw in loader.flaws(seed.model.graph)}


def _runs(variation: Seed, seed: Seed, analyzer: Analyzer) -> bool:
    """Whether there is a size that all symbolic dims may have."""
    facts = analyzer.analyze(variation.model.graph)
    names = [symbol.name for symbol in input_symbols(variation.model.graph)]
    pairs = [(tensor_type(variation.types[key]), tensor_type(seed.types.get(key))) for key in variation.nodes]
    if facts.failure or any(len(new.shape or ()) > max(MAX_RANK, len(old.shape or ())) for new, old in pairs):
        return False

    def count(type_: TensorType, sizes: Mapping[str, int]) -> tuple[int, int]:
        return dims.bounds(dims.substitute(dims.product(type_.shape or ()), sizes))

    def stays_modest(new: TensorType, old: TensorType, sizes: Mapping[str, int]) -> bool:
        least, most = count(new, sizes)
        return (most > 0 or count(old, sizes)[1] <= 0) and least <= 4 * max(MAX_ELEMENTS, count(old, sizes)[0])

    for size in _SIZES:
        sizes = dict.fromkeys(names, size)
        holds = all(dims.substitute(need.holds, sizes) != 0 for need in facts.requirements)
        if holds and all(stays_modest(new, old, sizes) for new, old in pairs):
            return True
    return False
