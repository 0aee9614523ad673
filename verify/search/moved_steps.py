"""The search for sizes and whole numbers at which a step moves by last bits.

Such places are few and follow no pattern: `x / 41` and `x * (1 / 41)` floor alike on all but a few multiples of 41. But
what leads up to a settled step is cheap. So that part is cut out of each graph and run on thousands of draws. A draw on
which `before` has a result that `after` lacks is only a suspect, which the judge then tries on the whole graphs.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import INT64, Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import TensorType, dims_of, tensor_type
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, hold
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.verify.differences import flat
from graphcert.verify.evaluation import Trial, work_of
from graphcert.verify.hashing import nodes_only_in
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import SPARE_ELEMENTS, Inputs
from graphcert.verify.inputs.sizes import Sizes
from graphcert.verify.reliance.steps import steps_of
from graphcert.verify.search.schedule import TrialPlan

_WORK = 8e8
_MAX_DRAWS = _LARGEST_SIZE = 4096
_ENOUGH_ELEMENTS = 1 << 14
_MULTIPLES, _LARGEST_DIVISOR = 16, 1 << 18
_DRAWS_FOR_EACH_SIZE = 8
_SMALL_DRAWS = 8
"""These come ahead of the multiples, so that a step which is missed on every draw has cheap suspects."""
_SOLVED = 48
"""Only so many draws whose sizes do not fit the graph are mended by the solver, which is slow."""
_SUSPECTS_FOR_EACH, _MAX_SUSPECTS = 3, 9

Candidate = tuple[Sizes, Mapping[str, Array]]


@dataclass(frozen=True)
class _SizesAsInputs:
    """A graph in which the `sized` integers, which follow from the sizes, are inputs. No tensor is run for a shape."""

    graph: Graph
    sized: Mapping[str, TensorType]

    @staticmethod
    def of(graph: Graph, inputs: Inputs, analyzer: Analyzer) -> "_SizesAsInputs":
        given = {port.name: inputs.facts.types[port.name] for port in inputs.graph.inputs}
        types, planned = analyzer.analyze(graph, {**entry_types(graph), **given}).types, set(inputs.sizes.symbols)
        integers = {name: tensor_type(types[name]) for name in graph.producers if name}
        sized = {
            name: type_
            for name, type_ in integers.items()
            if type_.dtype == INT64 and type_.elements is not None and planned.issuperset(dims.symbols(*dims_of(type_)))
        }
        nodes = tuple(node for node in graph.nodes if not sized.keys() >= set(node.outputs))
        return _SizesAsInputs(replace(graph, nodes=nodes), sized)

    @property
    def made(self) -> Collection[str]:
        return self.graph.producers.keys()

    @cached_property
    def valued(self) -> set[str]:
        """What follows from the values of inputs."""
        names = {port.name for port in self.graph.inputs}
        for node in self.graph.nodes:
            if not names.isdisjoint(node.reads):
                names.update(node.outputs)
        return names

    def computing(self, names: Sequence[str]) -> "_SizesAsInputs":
        part = self.graph.computing(names)
        read = {name for node in part.nodes for name in node.reads}
        own = tuple(port for port in part.inputs if port.name in read)
        return _SizesAsInputs(
            replace(part, inputs=own), {name: type_ for name, type_ in self.sized.items() if name in read}
        )

    def results(self, interpreter: Interpreter, run: Run, sizes: Sizes, values: Mapping[str, Array]) -> list[int]:
        """A hash of each step's result, whatever its type and shape."""
        feeds = {name: hold(array) for name, array in values.items()}
        for name, type_ in self.sized.items():
            elements = [dims.substitute(x, sizes) for x in type_.elements or ()]  # type: ignore[arg-type]
            feeds[name] = hold(np.array(elements, INT64).reshape(type_.shape))  # type: ignore[arg-type]
        outputs = interpreter.run(self.graph, feeds, run)
        return [hash(tuple((x.array.astype(np.float64) + 0.0).tobytes() for x in flat([y]))) for y in outputs]


def moved_steps(
    before: Graph, after: Graph, ends: Collection[str], inputs: Inputs, analyzer: Analyzer
) -> list[TrialPlan]:
    """Trials on which a step of `before` may move. Its outputs in `ends` flow into a step outside of it."""
    changed = {name for node in nodes_only_in(before, after) for name in _results_within(node)}
    steps = [name for name in steps_of(before, analyzer).settled(ends=ends) if name in changed]
    ordinary = inputs.sizes.ordinary()
    if not steps or not ordinary:
        return []
    theirs = steps_of(after, analyzer).settled(ends=[port.name for port in after.outputs])
    suspects: list[Candidate] = []
    with suppress(GraphcertError):
        old, new = (_SizesAsInputs.of(graph, inputs, analyzer) for graph in (before, after))
        for by_value in (False, True):  # Steps on sizes alone are far cheaper, so they get a sweep of their own.
            part = old.computing([name for name in steps if name in old.made and (name in old.valued) == by_value])
            match = new.computing(
                [name for name in theirs if name in new.made and (by_value or name not in new.valued)]
            )
            if part.graph.outputs:
                suspects += _suspects(part, match, _draws(part, match, inputs, ordinary[0]))
    plans = [TrialPlan(sizes, needed=True, bend=partial(_given, values)) for sizes, values in suspects]
    return [*plans, *(TrialPlan(_roomy(inputs, ordinary[0]), style, needed=True) for style in distributions.WHOLE)]


def _results_within(node: Node) -> list[str]:
    return [*node.outputs, *(name for body in node.subgraphs for inner in body.graphs() for name in inner.defined)]


def _given(values: Mapping[str, Array], trial: Trial) -> Trial:
    return replace(trial, inputs={**trial.inputs, **values})


def _roomy(inputs: Inputs, sizes: Sizes) -> Sizes:
    """Larger sizes, since only a few elements in a thousand may show a moved step."""
    for _ in range(_ENOUGH_ELEMENTS.bit_length()):
        doubled = inputs.sizes.solve({name: 2 * size + 1 for name, size in sizes.items()})
        if doubled is None or doubled == sizes or inputs.largest(doubled) > _ENOUGH_ELEMENTS:
            break
        sizes = doubled
    return sizes


def _draws(old: _SizesAsInputs, new: _SizesAsInputs, inputs: Inputs, ordinary: Sizes) -> Iterator[Candidate]:
    """Sizes grow as the draws go on, so that the first suspects are the cheapest to try."""
    read = list(dict.fromkeys(port.name for cut in (old, new) for port in cut.graph.inputs))
    rng, sizes = np.random.default_rng(inputs.seed), _roomy(inputs, ordinary) if read else ordinary
    elements = (x for type_ in old.sized.values() for x in type_.elements or () if isinstance(x, dims.Expr))
    varied = [s.name for s in dims.symbols(*elements)]
    for turn in range(_MAX_DRAWS if varied or read else 1):
        for size in _multiples(inputs.specials) if turn == _SMALL_DRAWS and not read else ():
            large = ({**ordinary, name: size} for name in varied)
            yield from ((at, {}) for at in large if inputs.sizes.allows(at))
        if varied and not (read and turn % _DRAWS_FOR_EACH_SIZE):
            most = min(8 + (turn if read else turn * math.isqrt(turn) // 8), _LARGEST_SIZE)
            in_order = len(varied) == 1 and not read
            drawn = {**ordinary, **{name: turn + 1 if in_order else int(rng.integers(most)) + 1 for name in varied}}
            fitting = drawn if inputs.sizes.allows(drawn) else inputs.sizes.solve(drawn) if turn < _SOLVED else None
            if fitting is None or (read and inputs.largest(fitting) > SPARE_ELEMENTS):
                continue
            sizes = fitting
        style = distributions.WHOLE[turn % len(distributions.WHOLE)]
        yield sizes, inputs.arrays(read, sizes, style, rng)


def _multiples(specials: Iterable[float]) -> list[int]:
    """A quotient is on a step at the multiples of its divisor, which may all lie past the sizes that are swept."""
    divisors = {int(x) for x in specials if x == int(x) and x * _MULTIPLES > _LARGEST_SIZE and x <= _LARGEST_DIVISOR}
    return sorted(divisor * times for divisor in divisors for times in range(1, _MULTIPLES + 1))


def _suspects(old: _SizesAsInputs, new: _SizesAsInputs, draws: Iterable[Candidate]) -> list[Candidate]:
    """A step that `after` spells otherwise is missed on every draw, so the steps that seldom are come first."""
    interpreter, run = Interpreter(Mode.STRICT), Run(max_elements=SPARE_ELEMENTS)
    missed: list[list[Candidate]] = [[] for _ in old.graph.outputs]
    misses = [0] * len(missed)
    for turn, draw in enumerate(draws):
        with suppress(GraphcertError), np.errstate(all="ignore"):
            theirs = set(new.results(interpreter, run, *draw))
            for i, result in enumerate(old.results(interpreter, run, *draw)):
                misses[i] += result not in theirs
                missed[i] += [draw] * (result not in theirs and misses[i] <= _SUSPECTS_FOR_EACH)
        if work_of(run, 2 * turn) > _WORK or min(misses) >= _SUSPECTS_FOR_EACH:
            break
    ordered = (draw for i in sorted(range(len(missed)), key=misses.__getitem__) for draw in missed[i])
    return list({id(draw): draw for draw in ordered}.values())[:_MAX_SUSPECTS]
