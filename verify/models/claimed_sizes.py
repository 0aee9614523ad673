"""Sizes that the second model claims to take, where the first has a fixed one. No comparison reaches them.

Writing a name over a fixed dim is the usual way to make a batch dynamic, and leaves the old size baked into the nodes.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from graphcert.graph import dims
from graphcert.graph.domain import Domain, symbolic_axes, with_sizes
from graphcert.graph.errors import GraphcertError, LimitError, RunError
from graphcert.graph.ir import Graph
from graphcert.graph.types import tensor_type
from graphcert.interp.values import Mode
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.verify import pairing
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs.distributions import NORMAL
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.sizes import Sizes
from graphcert.verify.search.costs import LARGE_TENSOR

_MOST_DIMS = 4


def false_claims(before: Graph, after: Graph, domain: Domain, seed: int) -> Iterator[str]:
    """A warning for each such dim at whose other sizes `after` fails. The `domain` is that of `after`."""
    shapes = {port.name: tensor_type(port.type).shape or () for port in before.inputs}
    olds = ((s.name, shapes.get(name, ())[axis : axis + 1]) for (name, axis), s in symbolic_axes(after).items())
    fixed = {name: old[0] for name, old in olds if old and isinstance(old[0], int)}
    if not fixed:
        return
    graph = with_sizes(pairing.plain(after), domain.sizes_in(after)).computing([port.name for port in after.outputs])
    with suppress(GraphcertError):  # What cannot be analyzed, or given inputs, cannot be said to fail.
        analyzer = Analyzer()
        inputs = Inputs(graph, analyzer, domain, seed)
        usual = inputs.sizes.solve({**inputs.sizes.primes(strided=True), **fixed}, fixed.keys() & inputs.sizes.primes())
        for name, old in islice(fixed.items(), _MOST_DIMS if usual else 0):
            low, high = domain.sizes(name)
            for size in (size for size in dict.fromkeys((2 * old, old + 1)) if low <= size <= high):
                assert usual is not None
                wish = {**usual, name: size}
                sizes = inputs.sizes.solve(wish, [name]) or wish
                problem = _wrong_shapes(after, sizes, analyzer) or _failed_run(inputs, usual, sizes)
                if problem:
                    claim = f"the second model claims any size of {name!r}, which was {old}"
                    yield f"{claim}, but at {name}={size} {problem}"
                    break


def _wrong_shapes(graph: Graph, sizes: Sizes, analyzer: Analyzer) -> str | None:
    sized = with_sizes(graph, {name: (size, size) for name, size in sizes.items()})
    facts = agreed(analyzer).analyze(sized.computing([port.name for port in graph.outputs]))
    if facts.failure:
        return f"it fails: {facts.failure}"
    for port in graph.outputs:
        stated, real = tensor_type(port.type).shape or (), tensor_type(facts.types[port.name]).shape or ()
        pairs = zip((dims.substitute(dim, sizes) for dim in stated), real)
        if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            return f"its output {port.name!r} has the shape {list(real)}, and not the declared {list(stated)}"
    return None


def _failed_run(inputs: Inputs, usual: Sizes, sizes: Sizes) -> str | None:
    """As by an index that is out of range. It counts only if such inputs do run at the `usual` sizes."""
    if inputs.largest(sizes) > LARGE_TENSOR or pairing.blocked(inputs.graph):
        return None
    evaluator = Evaluator()
    try:
        evaluator.outputs(inputs.graph, inputs.trial(sizes, NORMAL, override=False), Mode.STRICT)
    except LimitError:
        return None
    except RunError as error:
        evaluator.outputs(inputs.graph, inputs.trial(usual, NORMAL, override=False), Mode.STRICT)
        return f"it fails: {error}"
    return None
