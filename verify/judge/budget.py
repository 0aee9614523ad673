"""The error that a conversion to a lower precision may have, and the outputs of which it is measured.

The user states a budget. Some models are chaotic, so that float32's own rounding moves their outputs by more than that,
and two runtimes disagree on the original. That *noise* is measured, and an output may be off by twice as much again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph
from graphcert.graph.traversal import reached
from graphcert.interp.values import RunValue, tensors
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Point, downstream, flow_of
from graphcert.verify.judge.output_error import OutputError, output_error

_NOISE_ROOM = 2
"""Two runs each have the noise, and it is known only from one sample."""

_DROWNED = 0.7
"""No noise excuses more than this, since an output of zeros is off by just 1."""

Errors = Mapping[str, OutputError]
"""By the name of the output."""


class Yardstick:
    """Measures results against those of one graph. `logits` names its outputs that hold a score for each class."""

    def __init__(self, graph: Graph, analyzer: Analyzer) -> None:
        self._names = [port.name for port in graph.outputs]
        flow = flow_of(graph, analyzer)
        data = downstream(flow.inputs)
        self.logits = [name for name in self._names if _holds_logits(flow.values[name], data)]

    def errors(
        self, results: Sequence[RunValue], truth: Sequence[RunValue], least_sizes: Mapping[str, float] | None = None
    ) -> dict[str, OutputError]:
        """A sequence has the error of its worst member. An output with a least size counts as that large."""
        errors: dict[str, OutputError] = {}
        for name, got, wanted in zip(self._names, map(tensors, results), map(tensors, truth)):
            least = least_sizes.get(name, 0.0) if least_sizes else 0.0
            members = [output_error(x, y, logits=name in self.logits, least_size=least) for x, y in zip(got, wanted)]
            errors |= joined({name: error} for error in ([LOST] if len(got) != len(wanted) else members))
        return errors

    def worst(self, results: Sequence[RunValue], truth: Sequence[RunValue]) -> float:
        return worst(self.errors(results, truth))

    def noise(self, runs: Callable[[], tuple[Sequence[RunValue], Sequence[RunValue]]]) -> dict[str, float]:
        """The graph's own error in each output. `runs` gives them in strict and in exact arithmetic, or fails."""
        try:
            strict, exact = runs()
        except RunError:
            return {}
        return {name: off.error for name, off in self.errors(strict, exact).items() if off.error < LOST.error}


LOST = OutputError(float("inf"), float("inf"), float("inf"), 0.0)
"""Of an output that is not there."""


def allowed(budget: float, noise: float) -> float:
    """The greatest error that passes."""
    return max(budget, min(budget + _NOISE_ROOM * noise, _DROWNED))


def noise_warnings(noise: Mapping[str, float], budget: float) -> Iterator[str]:
    """One for the noisiest output, if its noise is of any weight beside the budget."""
    name = max(noise, key=noise.__getitem__, default="")
    if name and _NOISE_ROOM * noise[name] > budget / 10:
        level, most = (f"{100 * share:.3g}%" for share in (noise[name], allowed(budget, noise[name])))
        effect = f"rounding alone moves it by {level}, so {most} is allowed"
        yield f"output {name!r} is unstable in the original too: {effect}"


def worst(errors: Errors) -> float:
    return max((off.error for off in errors.values()), default=0.0)


def joined(trials: Iterable[Errors]) -> dict[str, OutputError]:
    """Each output's errors over all these trials."""
    errors: dict[str, OutputError] = {}
    for name, off in (item for trial in trials for item in trial.items()):
        errors[name] = errors[name].joined(off) if name in errors else off
    return errors


def _holds_logits(output: Point, data: set[Point]) -> bool:
    """Whether its rows are those of a product with weights, at most shifted, scaled, capped or masked since."""
    width = output.tensor.shape[-1:]

    def sources(point: Point) -> Iterator[Point]:
        varying = [arg for arg in point.args if arg in data and arg.is_float]
        shapes = point.function in ("add", "mul", "div", "tanh") and len(varying) == 1
        return (arg for arg in (varying if shapes else point.copied) if arg.tensor.shape[-1:] == width)

    products = (point for point in reached([output], sources) if isinstance(point.prim, prim.MatMul))
    return output.is_float and width != (1,) and any(point.args[1] not in data for point in products)
