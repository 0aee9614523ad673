"""Hypothesis strategies for valid ONNX graphs.

Hypothesis draws a recipe: an opset, the types, and a list of steps. Each step names a move, the value that it builds
on, and the seed of its details. So a draw is cheap, and shrinking removes and simplifies whole steps.
"""

import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import numpy as np
import onnx
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from graphcert.fuzz.generate.builder import Builder, Val
from graphcert.fuzz.generate.draws import Rejected
from graphcert.fuzz.generate.moves.table import Move, moves
from graphcert.fuzz.generate.planting import plant
from graphcert.fuzz.seeds.library import common_seeds
from graphcert.fuzz.support import DTYPES, OPSETS, Support
from graphcert.fuzz.variation.change import Seed
from graphcert.fuzz.variation.varier import Varier
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Model
from graphcert.graph.write import to_proto
from graphcert.ops.analysis import Analyzer
from graphcert.verify.files.loading import Loader

_OPSETS = (18, 18, 18, 18, 17, 17, 17, 13, 13, 20, 20, 23, 23, 11, 12, 14, 15, 16, 19, 21, 22, 24)
_FLOATS = (FLOAT32,) * 11 + (FLOAT16,) * 6 + (FLOAT64, BFLOAT16)
_FIRST_INPUTS = (None,) * 26 + tuple(map(np.dtype, ("int64", "int64", "int32", "int32", "int8", "uint8", "bool")))
_STEP = struct.Struct(">BHI")
# Hypothesis favours small integers, but draws bytes evenly. Fewer draws are also much faster.
_SEEDS, _STEPS = (st.binary(min_size=size, max_size=size) for size in (4, _STEP.size))
_MAX_STEPS = 10
_TICKETS = 1 << 16
_ATTEMPTS = 4
_RIVALS = 4
_MAX_NODES = 11


class RecipeStep(NamedTuple):
    """`back` says how far from the latest value to start. At 0 the step is skipped, and it shrinks to that."""

    back: int
    ticket: int
    seed: int


class Recipe(NamedTuple):
    opset: int
    floats: DType
    first_input: DType | None
    seed: int
    steps: Iterable[RecipeStep]


@dataclass(frozen=True)
class Steering:
    """What to plant, and in which share of the steps. Moves and seeds that `reached` counts least are favoured.

    It counts ops, pairs of them and seeds' names. A seed is looked up only once it is chosen, and may then be None.
    """

    seeds: Mapping[str, Callable[[], Varier | None]]
    planted: float = 0.15
    reached: Mapping[str | tuple[str, str], int] = field(default_factory=Counter)
    support: Support = field(default_factory=Support)


def models(
    *, opsets: Sequence[int] = _OPSETS, floats: Sequence[DTypeLike] = _FLOATS, max_nodes: int = _MAX_NODES
) -> st.SearchStrategy[onnx.ModelProto]:
    """Valid models with symbolic dims, full of the patterns that optimizers look for and of near misses.

    `floats` are the float types of their main inputs. A graph stops growing once it has `max_nodes`, and the last
    pattern may take it past that.
    """
    if not opsets or not all(opset in OPSETS for opset in opsets):
        raise InputError(f"opsets must be from {OPSETS[0]} to {OPSETS[-1]}, not {list(opsets)}")
    types = [np.dtype(type_) for type_ in floats]
    if not types or not set(types) <= set(_FLOATS):
        raise InputError(f"floats must be among float16, bfloat16, float32 and float64, not {list(map(str, types))}")
    heads = st.tuples(*(st.sampled_from(list(enumerate(options))) for options in (opsets, types, _FIRST_INPUTS)))
    steering = Steering(common_variers())

    @st.composite
    def grown(draw: st.DrawFn) -> onnx.ModelProto:
        """Hypothesis varies one draw at a time, so each must matter, or the same graph would come again.

        A step is drawn only once it is taken. An option may be listed twice, so its position goes into the seed.
        """
        positions, (opset, main, first) = zip(*draw(heads))
        seed = int.from_bytes(draw(_SEEDS)) ^ int.from_bytes(bytes(position % 256 for position in positions))
        steps = (RecipeStep._make(_STEP.unpack(draw(_STEPS))) for _ in range(_MAX_STEPS))
        model = build(Recipe(opset, main, first, seed, takewhile(lambda step: step.back, steps)), steering, max_nodes)
        for _ in range(model.graph.node_count):  # It shrinks towards fewer draws, which should mean fewer nodes.
            draw(st.integers(0, 0))
        return to_proto(model)

    return grown()


def common_variers() -> dict[str, Callable[[], Varier | None]]:
    return {name: partial(_varier, name) for name in common_seeds()}


@cache
def _varier(name: str) -> Varier:
    loader = Loader(Analyzer())
    return Varier(Seed.of(common_seeds()[name], loader.analyzer), Support(), loader)


def recipes(support: Support) -> st.SearchStrategy[Recipe]:
    """Within the support, as far as that says how a graph begins."""
    opsets = [opset for opset in _OPSETS if opset in support.opsets] or support.opsets
    floats = list(filter(support.has_type, _FLOATS))
    firsts = [dtype for dtype in _FIRST_INPUTS if (floats if dtype is None else support.has_data(dtype))]
    firsts = firsts or [dtype for dtype in DTYPES.values() if support.has_data(dtype)]
    choices = st.sampled_from(opsets), st.sampled_from(floats or [FLOAT32]), st.sampled_from(firsts)
    return st.tuples(*choices, _SEEDS, st.lists(_STEPS, min_size=6, max_size=_MAX_STEPS)).map(_decoded)


def _decoded(drawn: tuple[Any, ...]) -> Recipe:
    opset, floats, first_input, seed, steps = drawn
    return Recipe(
        opset, floats, first_input, int.from_bytes(seed), [RecipeStep._make(_STEP.unpack(step)) for step in steps]
    )


def build(recipe: Recipe, steering: Steering, max_nodes: int = _MAX_NODES) -> Model:
    is_too_early = recipe.floats == BFLOAT16 and recipe.opset < 13 and steering.support.has_type(FLOAT16)
    g = Builder(recipe.opset, FLOAT16 if is_too_early else recipe.floats, steering.support)
    g.rng.seed(recipe.seed)
    while not g.values:
        with g.attempt():
            g.input(g.dtype if recipe.first_input is None else recipe.first_input, g.shape())
    for step in recipe.steps:
        g.rng.seed(step.seed ^ recipe.seed << 32)
        count, ticket = len(g.nodes), step.ticket
        back = max(1, step.back // 16 - 9)  # Mostly the latest value, and at most the sixth latest.
        for _ in range(_ATTEMPTS * (1 if g.support.ops is None else 4) if step.back else 0):
            with g.attempt():
                _take(g, ticket, g.values[-min(back, len(g.values))], steering)
            if len(g.nodes) > count:
                break
            ticket = g.rng.randrange(_TICKETS)
        if len(g.nodes) >= max_nodes:
            break
    return g.finish()


def _take(g: Builder, ticket: int, x: Val, steering: Steering) -> None:
    reached = steering.reached
    if steering.seeds and g.chance(steering.planted):
        names = g.rng.choices(list(steering.seeds), k=g.choice(1, _RIVALS))
        varier = steering.seeds[min(names, key=lambda name: reached.get(name, 0))]()
        if varier is None:
            raise Rejected
        plant(g, varier, x)
    elif g.support.ops is not None and g.chance(0.5):
        g.choice(*(move for move in _single_ops() if move.name in g.support.ops))(g, x)
    elif reached and g.chance(0.15):
        rivals = g.rng.choices(_single_ops(), k=_RIVALS)
        min(rivals, key=lambda move: (reached.get((x.maker, move.name), 0), reached.get(move.name, 0)))(g, x)
    else:
        table, ends = _shares()
        table[bisect_left(ends, ends[-1] * (ticket + g.rng.random()) / _TICKETS)](g, x)


@cache
def _shares() -> tuple[list[Move], list[float]]:
    table = list(moves().values())
    return table, list(accumulate(move.weight for move in table))


@cache
def _single_ops() -> list[Move]:
    return [move for move in moves().values() if not move.name.islower()]
