"""Valid inputs for a graph, with no help from the user."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import BOOL, Array, DType
from graphcert.graph.errors import UnsupportedError
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.graph.types import TensorType, tensor_type
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs import distributions, index_bounds
from graphcert.verify.inputs.distributions import Style
from graphcert.verify.inputs.mask_patterns import counted_mask, drawn_mask, is_mask, with_masks_kept
from graphcert.verify.inputs.sizes import SizePlan, Sizes
from graphcert.verify.inputs.widening import Interval, Widener, at_sizes
from graphcert.verify.reliance.masks import binary_masks

SPARE_ELEMENTS = 1 << 22
"""A generated input may size a tensor up to this, or up to four times the largest whose shape is known."""

MAX_GENERATED_TRIPS = 10_000
_MAX_INPUT_ELEMENTS = 1 << 27
_MAX_SPECIALS = 256


class Inputs:
    """Makes trials for `graph`. `specials` are the numbers that some styles favour.

    With `either_sign`, the domain's ranges bound the magnitudes of floats. The integer inputs in `masks` hold 0 and 1,
    unless the domain says what they hold.
    """

    def __init__(
        self,
        graph: Graph,
        analyzer: Analyzer,
        domain: Domain,
        seed: int,
        specials: Sequence[float] = (),
        *,
        either_sign: bool = False,
        masks: Collection[str] | None = None,
    ) -> None:
        self.graph = graph
        self.specials = specials
        self.domain = domain
        self.seed = seed
        self._either_sign = either_sign
        self._made = 0
        self.facts = analyzer.analyze(graph)
        flow = flow_of(graph, analyzer)
        self.indices = index_bounds.index_bounds(flow)
        self.sizes = SizePlan(graph, self.facts, index_bounds.slack(flow), domain.value_bounds)
        self._counted = index_bounds.counted_masks(flow)
        self.masks = (*(binary_masks(flow) if masks is None else masks), *self._counted)
        inexact = {name: bounds for name, bounds in self.indices.items() if not bounds.is_exact and self._is_free(name)}
        self._widener = Widener(graph, flow, inexact) if inexact else None

    def _is_free(self, name: str) -> bool:
        """Whether the input holds integers that are neither a mask nor follow from the sizes."""
        type_ = tensor_type(self.facts.types[name])
        is_integer = type_.dtype is not None and dtypes.is_integer(type_.dtype)
        return is_integer and type_.elements is None and name not in self.masks and name not in self.domain.masks

    def largest(self, sizes: Sizes) -> int:
        return max(self.sizes.counts(sizes))

    def trial(
        self,
        sizes: Sizes,
        style: Style,
        *,
        override: bool = True,
        chosen: Mapping[str, Array] | None = None,
        number: int | None = None,
    ) -> Trial:
        """With `override`, inputs that have defaults get values too.

        An input that has `chosen` values takes them in turn, in a random order, as far as the domain allows them.
        The trial's `number` decides its values, and by default counts the trials so far.
        """
        self._made += 1
        rng = np.random.default_rng([self.seed, self._made if number is None else number])
        ports = [port for port in self.graph.inputs if override or not self._may_be_left_out(port.name)]
        inputs = self.arrays([port.name for port in ports], sizes, style, rng, chosen)
        fixed = {port.name for port in ports if isinstance(port.type, TensorType) and port.type.elements is not None}
        limit = min(max(SPARE_ELEMENTS, 4 * self.largest(sizes)), MAX_ELEMENTS)
        trial = with_masks_kept(Trial(inputs, sizes, self.seed, fixed, False, limit, MAX_GENERATED_TRIPS), self.domain)

        def redrawn(name: str, within: Interval | None) -> Array:
            return self._integers(name, inputs[name].dtype, inputs[name].shape, within, style, rng)

        return self._widener.widened(trial, chosen or (), redrawn, rng) if self._widener else trial

    def _may_be_left_out(self, name: str) -> bool:
        default, kind = self.graph.defaults.get(name), self.domain.masks.get(name)
        return default is not None and (kind is None or is_mask(kind, default.array))

    def arrays(
        self,
        names: Iterable[str],
        sizes: Sizes,
        style: Style,
        rng: np.random.Generator,
        chosen: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """Values for some of the inputs."""
        inputs = {}
        for name in names:
            type_ = self.facts.types[name]
            if not isinstance(type_, TensorType) or type_.dtype is None or type_.shape is None:
                raise UnsupportedError(f"no input can be made for {name!r}, whose type or rank is unknown")
            shape = dims.static(dims.substitute(dim, sizes) for dim in type_.shape)
            if shape is None or math.prod(filter(None, shape)) > _MAX_INPUT_ELEMENTS or type_.dtype.kind in "Oc":
                raise UnsupportedError(f"no input of type {type_} can be made for {name!r}")
            own = distributions.ALL[rng.integers(len(distributions.ALL))] if style is distributions.MIXED else style
            array = self._values(name, type_.dtype, shape, sizes, own, rng)
            pool = self.allowed(name, chosen[name]) if chosen and name in chosen else ()
            if len(pool):
                array = rng.permutation(np.resize(rng.permutation(pool), array.size)).astype(array.dtype).reshape(shape)
            elements = [x if isinstance(x, float) else dims.substitute(x, sizes) for x in type_.elements or ()]
            for i, element in enumerate(elements):
                if isinstance(element, dims.Expr):  # It decides nothing here, but still has its bounds.
                    low, high = element.bounds
                    element = min(max(int(array.flat[i]), low), high)
                array.reshape(-1)[i] = np.array(element).astype(array.dtype)
            inputs[name] = array
        return inputs

    def bounds(self, name: str) -> tuple[float, float]:
        """The ends of the input's range."""
        return self.domain.value_bounds.get(name, (0, 1) if name in self.masks else (-math.inf, math.inf))

    def allowed(self, name: str, values: Array) -> Array:
        """Those of the values that lie in the input's range."""
        low, high = self.bounds(name)
        wide = values.astype(np.float64)
        return np.asarray(values[(wide >= low) & (wide <= high)])

    def _values(
        self, name: str, dtype: DType, shape: tuple[int, ...], sizes: Sizes, style: Style, rng: np.random.Generator
    ) -> Array:
        stated = self.domain.value_bounds.get(name)
        specials = self.specials if style.uses_specials else ()
        if name in self._counted and shape and (name in self.domain.masks or not stated):
            lengths = at_sizes(self._counted[name].low, self._counted[name].high, sizes)
            mask = counted_mask(self.domain.masks.get(name, "any"), shape, lengths, style, rng, specials)
            return np.array(mask, dtype)
        if stated and name in self.domain.masks:
            return np.array(np.clip(drawn_mask(self.domain.masks[name], shape, style, rng, specials), *stated), dtype)
        if dtypes.is_float(dtype):
            values = style.floats(rng, shape, dtype, specials)
            if stated and self._either_sign:
                return np.array(np.copysign(_within(np.abs(values), *stated, dtype, rng), values), dtype)
            return np.array(_within(values, *stated, dtype, rng) if stated else values, dtype)
        if dtype == BOOL or (name in self.masks and not stated):
            low, high = stated or (0, 1)
            return np.array(
                np.clip(rng.random(shape) < style.ones, math.ceil(max(low, 0)), math.floor(min(high, 1))), dtype
            )
        index = self.indices.get(name)
        within = at_sizes(index.low, index.high, sizes) if index else None
        return self._integers(name, dtype, shape, within, style, rng)

    def _integers(
        self,
        name: str,
        dtype: DType,
        shape: tuple[int, ...],
        within: Interval | None,
        style: Style,
        rng: np.random.Generator,
    ) -> Array:
        """In the input's range, and as near to `within` as that allows."""
        stated = self.domain.value_bounds.get(name)
        specials = self.specials if style.uses_specials else ()
        low, high = dtypes.integer_range(dtype)
        if stated:
            low, high = math.ceil(max(low, stated[0])), math.floor(min(high, stated[1]))
        if within:
            first, last = within
            first = max(first, 0) if not style.signed and last >= 0 else first
            low, high = min(max(first, low), high), min(max(last, low), high)
        if (stated or within) and style.bits > 1 and not style.uses_specials:
            return np.array(rng.integers(low, high, shape, np.int64 if low < 0 else np.uint64, endpoint=True), dtype)
        return np.array(style.integers(rng, shape, low, high, specials), dtype)


def special_numbers(nodes: Sequence[Node], constants: Iterable[Weight]) -> list[float]:
    """The numbers in these attributes and small constants, with their negatives and neighbours."""
    listed = [x for weight in constants for x in (weight.type.elements or ())[:8] if isinstance(x, int | float)]
    listed += [value for node in nodes for value in node.attrs.values() if isinstance(value, float)]
    near = (x for number in listed if math.isfinite(number) for x in (number, -number, number + 1, number - 1))
    return list(dict.fromkeys([0.0, 1.0, -1.0, *near]))[:_MAX_SPECIALS]


def _within(values: Array, low: float, high: float, dtype: DType, rng: np.random.Generator) -> Array:
    """What lies outside a range moves to its ends, or to anywhere between them."""
    greatest = dtypes.float_format(dtype)[2]
    low, high = max(low, -greatest), min(high, greatest)
    share = rng.random(values.shape)
    inside = np.where(rng.random(values.shape) < 0.3, np.clip(values, low, high), low * share + high * (1 - share))
    rounded = np.asarray(np.where((values >= low) & (values <= high), values, inside)).astype(dtype)
    wide = rounded.astype(np.float64)
    return np.where((wide < low) | (wide > high), np.nextafter(rounded, dtype.type(low / 2 + high / 2)), rounded)
