"""A run of a graph in which nothing is rounded to fp16, and the ranges of all that it computes on the way."""

import math
from collections.abc import Mapping

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Node
from graphcert.graph.ranges import Range
from graphcert.interp.values import Held, RunValue
from graphcert.ops.narrow_insides import inside_name
from graphcert.verify.evaluation import Trial, walk
from graphcert.verify.fp16.runner import Fp16Runner


class Ranges(dict[str, Range]):
    """Those of the finite elements of each float tensor that it is shown, over all the times that it is."""

    def see(self, name: str, value: RunValue) -> bool:
        """Whether all its elements are finite."""
        if not name or not isinstance(value, Held) or not dtypes.is_float(value.dtype) or not value.size:
            return True
        extent = _extent(value.array)
        is_finite = math.isfinite(extent.low) and math.isfinite(extent.high)
        if not is_finite:
            extent = _extent(value.array[np.isfinite(value.array)])
        if extent.low <= extent.high:
            self.take(name, extent)
        return is_finite

    def take(self, name: str, extent: Range) -> None:
        self[name] = extent.joined(self.get(name, extent))


def _extent(array: Array) -> Range:
    """The least and the greatest element. They are the wrong way round if there is none."""
    if array.dtype.itemsize == 2 and array.size:
        # NumPy is slow on 16-bit floats. Their bits are in order by size, within each sign.
        signed, unsigned = array.view(np.int16), array.view(np.uint16)
        ends = np.array([signed.min(), signed.max(), unsigned.max().view(np.int16), unsigned.min().view(np.int16)])
        array = ends.view(array.dtype).astype(np.float32)
    return Range(float(array.min(initial=math.inf)), float(array.max(initial=-math.inf)))


class WideRun:
    """Making one raises `RunError` if the graph does not run. `ranges` cover every trip of a loop, and no weight."""

    def __init__(self, runner: Fp16Runner, trial: Trial) -> None:
        self.trial = trial
        self.ranges = Ranges()
        self._runner = runner
        self._run = trial.run()
        self._run.subgraph = self._through
        with np.errstate(all="ignore"):
            self.outputs = self._through(runner.graph, runner.evaluator.start(runner.graph, trial))

    def _through(self, graph: Graph, given: Mapping[str, RunValue]) -> list[RunValue]:
        for port in graph.inputs:
            self.ranges.see(port.name, given[port.name])
        weights = {name: self._runner.evaluator.held(weight) for name, weight in graph.constants.items()}
        return walk(graph, {**given, **weights}, self._step)

    def _step(self, node: Node, operands: list[RunValue]) -> list[RunValue]:
        results, insides = self._runner.wide_step(node, operands, self._run)
        for name, value in (*zip(node.outputs, results), *((inside_name(node), x) for _, x in insides)):
            self.ranges.see(name, value)
        return results


def weight_ranges(runner: Fp16Runner) -> Ranges:
    ranges = Ranges()
    for name, weight in (item for graph in runner.graph.graphs() for item in graph.constants.items()):
        ranges.see(name, runner.evaluator.held(weight))
    return ranges
