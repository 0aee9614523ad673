"""Our own kernels, on a card or in the simulator."""

import random
from functools import cache, lru_cache
from typing import Any

from graphcert.fuzz.runtimes.runtime import Feeds, Runtime, Stored, loaded
from graphcert.graph.errors import Unsupported, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.read import read_model
from graphcert.interp.interpreter import Run
from graphcert.interp.values import from_arrays, to_arrays
from graphcert.kernels.device import Device
from graphcert.kernels.engine import Engine
from graphcert.kernels.gpu import Gpu
from graphcert.kernels.recasting import DIRECT_WORK
from graphcert.kernels.simulator import Simulator

DEVICES = ("gpu", "sim")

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
        chosen = rng.choice(simulators) if simulators else device()
        # A campaign's graphs are so small that their batched products would otherwise never reach BLAS.
        return Engine(chosen, fuses=rng.random() < 0.9, direct_work=rng.choice([0, DIRECT_WORK])), graph

    def run(model: Stored, feeds: Feeds, seed: int) -> Any:
        engine, graph = prepared(model, seed)
        try:
            return list(map(to_arrays, engine.run(graph, {n: from_arrays(x) for n, x in feeds.items()}, Run(seed))))
        except UnsupportedError as error:
            raise Unsupported(error) from None

    return Runtime(name, run, _SOURCE.format(device=name), ("graphcert",), own=True)
