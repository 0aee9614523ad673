"""All the changes of one seed, and making valid variations with them."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from graphcert.fuzz.support import DTYPES, Support
from graphcert.fuzz.variation.by_schema import schema_changes, set_rank, to_opset, to_type
from graphcert.fuzz.variation.by_value import value_changes
from graphcert.fuzz.variation.by_wiring import wiring_changes
from graphcert.fuzz.variation.change import Change, Seed, changed, is_fit
from graphcert.fuzz.variation.facets import RANK, VERSION
from graphcert.fuzz.variation.fitting import reshape
from graphcert.fuzz.variation.sketch import Sketch
from graphcert.graph import dtypes
from graphcert.ops.analysis import Analyzer
from graphcert.verify.files.loading import Loader

_WIDELY_RUN = 22
"""The opset that is tried first where a change needs a newer one, since most tools and runtimes take it."""


def aspect_of(change: Change) -> tuple[str, str]:
    """What it sets. A model has one opset, whichever node asks for it."""
    return "" if change.aspect == VERSION else change.key, change.aspect


def supported(seed: Seed, support: Support, loader: Loader) -> Seed | None:
    """The seed, or a variation of it at the nearest opset and with the first type that the target supports."""
    if support.admits(seed.model, seed.types.values()):
        return seed
    opset = min(support.opsets, key=lambda opset: (opset < seed.model.opset, abs(opset - seed.model.opset)))
    own = [dtype for dtype in DTYPES.values() if support.dtypes and dtype in support.dtypes]
    lacking = [dtype for dtype in DTYPES.values() if not support.has_type(dtype) and dtypes.is_float(dtype)]
    varier = Varier(seed, support, loader)
    variation = varier.steps([to_opset(opset), *(to_type(dtype, own[0]) for dtype in lacking)])[-1][0]
    return variation if varier.is_offerable(variation) else None


def _with_channels(key: str, sketch: Sketch, analyzer: Analyzer) -> None:
    """Enough of them for each kind of grouping."""
    data = sketch.step(key).inputs[0]
    reshape(sketch, data, (sketch.shape(data)[0], 4, *sketch.shape(data)[2:]))


class Varier:
    """It makes only variations that the target supports."""

    def __init__(self, seed: Seed, support: Support, loader: Loader) -> None:
        self.seed = seed
        self._support = support
        self._loader = loader

    @cached_property
    def by_schema(self) -> Sequence[Change]:
        return [x for node in self.seed.nodes.values() for x in schema_changes(self.seed, node, self._support)]

    @cached_property
    def changes(self) -> Sequence[Change]:
        return [*self.by_schema, *value_changes(self.seed), *wiring_changes(self.seed)]

    @cached_property
    def aspects(self) -> Mapping[tuple[str, str], Sequence[Change]]:
        """The changes, by what they set. Two of one aspect exclude each other."""
        grouped = defaultdict(list)
        for change in self.changes:
            grouped[aspect_of(change)].append(change)
        return grouped

    def drawn(self, rng: random.Random, count: int) -> list[Change]:
        """Of different aspects, with each aspect as likely as any other."""
        aspects = list(self.aspects.values())
        return [rng.choice(changes) for changes in rng.sample(aspects, min(count, len(aspects)))]

    def varied(self, change: Change) -> Seed | None:
        """With that change, and with no other unless it needs a newer opset, a higher rank or more channels."""
        for first in self._preparations(change):
            start = changed(self.seed, first, self._loader.analyzer) if first else self.seed
            variation = start and changed(start, change, self._loader.analyzer)
            if variation and self.is_offerable(variation):
                return variation
        return None

    def combined(self, changes: Iterable[Change]) -> tuple[Seed, list[Change]] | None:
        """With as many of the changes as fit together, and which those are."""
        return next((step for step in reversed(self.steps(changes)[1:]) if self.is_offerable(step[0])), None)

    def steps(self, changes: Iterable[Change]) -> list[tuple[Seed, list[Change]]]:
        """The seed, and what each change that can be made leaves of it. Opsets and ranks are set first."""
        steps: list[tuple[Seed, list[Change]]] = [(self.seed, [])]
        for change in sorted(changes, key=lambda change: (change.aspect != VERSION, change.aspect != RANK)):
            variation, made = steps[-1]
            if further := changed(variation, change, self._loader.analyzer):
                steps.append((further, [*made, change]))
        return steps

    def is_offerable(self, variation: Seed) -> bool:
        supported = self._support.admits(variation.model, variation.types.values())
        return supported and is_fit(variation, self.seed, self._loader)

    def _preparations(self, change: Change) -> Iterator[Change | None]:
        yield None
        if change.key not in self.seed.nodes or change.aspect in (VERSION, "uses", "operands"):
            return
        newer = [opset for opset in self._support.opsets if opset > self.seed.model.opset and change.aspect != RANK]
        for opset in dict.fromkeys([x for x in newer if x <= _WIDELY_RUN][-1:] + newer[-1:]):
            yield to_opset(opset)
        if change.aspect == "group":
            yield Change(change.key, "", "", partial(_with_channels, change.key))
        if change.aspect in ("axis", "axes", "start", "end", "perm", "strides", "dilations", "kernel_shape", "repeats"):
            yield from (Change(change.key, RANK, "", partial(set_rank, change.key, 4, at)) for at in (0, 2))
