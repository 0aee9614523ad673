"""A Hypothesis strategy for the inputs of a given model."""

from collections.abc import Mapping

from hypothesis import assume
from hypothesis import strategies as st

from graphcert.graph.dims import Symbol
from graphcert.graph.domain import with_sizes
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import InputError, RunError, UnsupportedError
from graphcert.graph.read import Source, read_model
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.hashing import all_constants
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs, special_numbers
from graphcert.verify.inputs.sizes import Sizes
from graphcert.verify.inputs.stated import DimBounds, Masks, ValueBounds, stated_domain

_POSITIVE, _ONES, _ZEROS = distributions.TAME
_STYLES = (_ZEROS, _ONES, _POSITIVE, *distributions.ALL, distributions.ENDS)
"""The plainest come first, since Hypothesis shrinks towards them."""
_REACHES = (7, 7, 7, 64)
"""How far above its least size a dim may be drawn."""
_MAX_ELEMENTS = 1 << 22
"""Sizes are halved while a tensor would be larger."""


def inputs(
    model: Source, *, dims: DimBounds | None = None, ranges: ValueBounds | None = None, mask: Masks | None = None
) -> st.SearchStrategy[dict[str, Array]]:
    """Inputs on which the model runs, by name: linked dims agree, indices are in range, and masks hold 0 and 1.

    `dims`, `ranges` and `mask` are those of `verify_rewrite`. An example shrinks to small sizes and plain values.
    """
    read = read_model(model)
    domain = stated_domain(read, dims, ranges, mask)
    graph = with_sizes(read.graph, domain.sizes_in(read.graph))
    specials = special_numbers(list(graph.all_nodes()), all_constants(graph).values())
    maker, evaluator = Inputs(graph, Analyzer(), domain, 0, specials), Evaluator()
    least = maker.sizes.solve({s.name: _least(s, domain.dims) for s in maker.sizes.bounded})
    if least is None or maker.facts.failure:
        raise InputError(
            f"the model runs at no size: {maker.facts.failure or 'its dims cannot fit within their bounds'}"
        )
    maker.trial(least, _ONES)  # An input that cannot be generated is reported here, and not inside a test.

    def runs(trial: Trial) -> bool:
        try:
            evaluator.outputs(graph, trial, Mode.STRICT)
        except RunError:
            return False
        except UnsupportedError:  # The inputs are as valid as analysis can make them.
            pass
        return True

    @st.composite
    def feeds(draw: st.DrawFn) -> dict[str, Array]:
        wish = {s.name: draw(_sizes(s, least[s.name], s.name in domain.dims)) for s in maker.sizes.bounded}
        sizes = _affordable(maker, wish, least)
        style, number = draw(st.sampled_from(_STYLES)), draw(st.integers(0, 2**32 - 1))
        override = bool(graph.defaults) and draw(st.booleans())
        trials = (maker.trial(sizes, how, override=override, number=number) for how in (style, _POSITIVE, _ONES))
        trial = next(filter(runs, trials), None)
        assume(trial)
        assert trial is not None
        return {name: array.copy() for name, array in trial.inputs.items()}

    return feeds()


def _least(symbol: Symbol, stated: Mapping[str, tuple[int, int]]) -> int:
    return symbol.low if symbol.name in stated else max(symbol.low, 1)


def _sizes(symbol: Symbol, least: int, is_stated: bool) -> st.SearchStrategy[int]:
    """Mostly small. The ends of a range that the user states are drawn too."""
    near = st.sampled_from(_REACHES).flatmap(lambda reach: st.integers(least, min(least + reach, symbol.high)))
    return near | st.sampled_from([least, least + (least < symbol.high), symbol.high]) if is_stated else near


def _affordable(maker: Inputs, wish: Sizes, least: Sizes) -> Sizes:
    while wish != least:
        sizes = maker.sizes.solve(wish)
        if sizes is not None and maker.largest(sizes) <= max(_MAX_ELEMENTS, 4 * maker.largest(least)):
            return sizes
        wish = {name: (size + least[name]) // 2 for name, size in wish.items()}
    return least
