"""Our own kernels, on a card or in the simulator."""

import random
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from graphcert.fuzz.runtimes.runtime import Feeds, Runtime, Stored, loaded
from graphcert.graph import dims
from graphcert.graph.errors import GraphcertError, Unsupported, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.read import read_model
from graphcert.graph.types import tensor_type
from graphcert.interp.interpreter import Run
from graphcert.interp.values import from_arrays, to_arrays
from graphcert.kernels.choices import Way
from graphcert.kernels.device import Device
from graphcert.kernels.engine import Engine
from graphcert.kernels.gpu import Gpu
from graphcert.kernels.simulator import Simulator
from graphcert.kernels.tuning import DIRECT_WORK

DEVICES = ("gpu", "sim")

_PRODUCTS: tuple[Way, ...] = ("own", "own", "blas")
_SOURCE = """\
import graphcert


def run(model, inputs):
    return graphcert.Session(model, {device!r}).run(None, inputs)
"""


def kernels(name: str, *, varied: bool) -> Runtime:
    """If they are `varied`, the seed chooses the engine's settings, and the simulator has its checks on."""
    targets = ("gfx90a", "gfx942", "gfx1100", "gfx1201", "sm_90") if varied else ()
    simulators = [Simulator(target, checked=True, cache=False) for target in targets if name == "sim"]

    @cache
    def device() -> Device:
        """Opened on first use, since a driver does not survive a fork."""
        return Gpu() if name == "gpu" else Simulator()

    @lru_cache(1)
    def prepared(model: Stored, seed: int) -> tuple[Engine, Graph]:
        graph, rng = read_model(loaded(model) if isinstance(model, bytes) else model).graph, random.Random(seed)
        if not varied:
            return Engine(device()), graph
        chosen, fuses = rng.choice(simulators) if simulators else device(), rng.random() < 0.9
        # A campaign's graphs are so small that they would otherwise never get the kernels of large ones.
        direct_work, products = rng.choice([0, 0, DIRECT_WORK]), rng.choice(_PRODUCTS)
        growing = graph.inputs if rng.random() < 0.5 else ()
        return Engine(chosen, fuses=fuses, direct_work=direct_work, products=products, growing=growing), graph

    def run(model: Stored, feeds: Feeds, seed: int) -> Any:
        engine, graph = prepared(model, seed)
        if varied and seed % 2 and (other := _at_other_sizes(graph, feeds)):
            with suppress(GraphcertError):  # So that the run that counts has a plan with symbols.
                engine.run(graph, {name: from_arrays(x) for name, x in other.items()}, Run(seed))
        try:
            return list(map(to_arrays, engine.run(graph, {n: from_arrays(x) for n, x in feeds.items()}, Run(seed))))
        except UnsupportedError as error:
            raise Unsupported(error) from None

    return Runtime(name, run, _SOURCE.format(device=name), ("graphcert",), own=True)


def _at_other_sizes(graph: Graph, feeds: Feeds) -> Feeds | None:
    """With each symbolic dim twice as long, if there is one."""
    other, stated = dict(feeds), {port.name: tensor_type(port.type).shape for port in graph.inputs}
    for name, x in feeds.items():
        if isinstance(x, np.ndarray) and (shape := stated[name]) and dims.static(shape) is None:
            other[name] = np.tile(x, [1 if isinstance(dim, int) else 2 for dim in shape])
    return other if any(other[name] is not x for name, x in feeds.items()) else None
