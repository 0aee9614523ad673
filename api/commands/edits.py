"""The edits that change what a model takes or gives. They are made, and checked, before anything else is done with it.

`optimize` then rewrites the edited model, and `verify` compares with it. docs/edits.md describes them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphcert.arguments import Stated, stated_domain, with_own_dims
from graphcert.commands import dynamic
from graphcert.commands.dynamic import Batches, Dynamic, Freed, Freeing
from graphcert.cutting import with_outputs
from graphcert.fixing import Settings, check_sizes, set_values, with_constants
from graphcert.graph.domain import axis_name
from graphcert.graph.domain_metadata import without_fixed
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model, Weight
from graphcert.graph.window import Evidence
from graphcert.verify.edits.restriction import check_restricted
from graphcert.verify.inputs import ties
from graphcert.verify.inputs.feeds import Feeds, read_samples
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.trail.claims import Claim

PASS = "edits"
"""What a certificate has for the pass of an edit."""


@dataclass(frozen=True)
class Step:
    """One claim about an edit, which the certificate calls `name`, and its evidence."""

    name: str
    evidence: Evidence
    before: Graph
    after: Graph


@dataclass(frozen=True)
class Edited:
    """The `model` so far, the samples as it takes them, and each batch that was `freed`."""

    model: Model
    feeds: Sequence[Mapping[str, Any]]
    steps: tuple[Step, ...] = ()
    warnings: tuple[str, ...] = ()
    freed: Mapping[str, Freed] = field(default_factory=dict)

    @property
    def claims(self) -> list[Claim]:
        return [Claim(PASS, step.name, step.evidence) for step in self.steps]

    def restricted(self, name: str, model: Model, values: Mapping[str, Array]) -> "Edited":
        if model is self.model:
            return self
        step = Step(name, check_restricted(self.model.graph, model.graph, values), self.model.graph, model.graph)
        feeds = [{key: value for key, value in sample.items() if key not in values} for sample in self.feeds]
        return replace(self, model=model, feeds=feeds, steps=(*self.steps, step))


@dataclass(frozen=True)
class Edits:
    """What is asked for, with names and globs resolved. `frozen` are the defaults that become constants."""

    outputs: tuple[str, ...] | None = None
    values: Mapping[str, Array] = field(default_factory=dict)
    frozen: Mapping[str, Array] = field(default_factory=dict)
    batches: Batches = field(default_factory=dict)

    @staticmethod
    def asked(
        graph: Graph, outputs: tuple[str, ...] | None, settings: Settings | None, freeze: bool, axes: Dynamic | None
    ) -> "Edits":
        values = set_values(graph, settings)
        frozen = {name: weight.array for name, weight in graph.defaults.items() if freeze and name not in values}
        left = replace(graph, inputs=tuple(p for p in graph.inputs if p.name not in values and p.name not in frozen))
        return Edits(outputs, values, frozen, dynamic.batches(left, axes))

    def made(
        self,
        model: Model,
        inputs: Sequence[Feeds] | Feeds,
        stated: Stated,
        options: SearchOptions,
        free: Freeing = dynamic.by_rules,
    ) -> Edited:
        """`inputs`, and the `stated` dims, ranges and masks, are those of the edited model."""
        feeds = self._samples(model.graph, inputs)
        edited = Edited(with_own_dims(model, feeds), feeds)
        whole = edited.model.graph
        edited = edited.restricted("outputs", with_outputs(edited.model, self.outputs), {})
        edited = edited.restricted("set", with_constants(edited.model, self.values, freeze=False), self.values)
        edited = edited.restricted("freeze", with_constants(edited.model, {}, freeze=bool(self.frozen)), self.frozen)
        if self.batches:
            edited = replace(edited, model=without_fixed(edited.model))
        interface = replace(edited.model, graph=dynamic.with_free_interface(edited.model.graph, self.batches))
        options = replace(options, domain=stated_domain(interface, *stated))
        check_sizes(whole, edited.model.graph, options.domain)
        for name, axes in self.batches.items():
            before = edited.model.graph
            freed = dynamic.freed(edited.model, axes, name, edited.feeds, options, free)
            after, checked = freed.graph, freed.evidence
            if exposed := ties.exposed(before, after):  # It read a size off an input that may be a dummy.
                return self.made(replace(model, graph=ties.untied(model.graph, exposed)), inputs, stated, options, free)
            claims = {"dynamic_old_size": checked.at_old_size, "dynamic_rows": checked.rows}
            steps = (*edited.steps, *(Step(claim, evidence, before, after) for claim, evidence in claims.items()))
            warnings, so_far = edited.warnings + checked.warnings, {**edited.freed, name: freed}
            edited = Edited(replace(edited.model, graph=after), edited.feeds, steps, warnings, so_far)
        return replace(edited, warnings=(*edited.warnings, *dynamic.left_out(whole, edited.model.graph, self.batches)))

    @property
    def axes(self) -> dict[str, str]:
        """The batches as `dynamic` takes them."""
        return {axis_name(axis): name for name, axes in self.batches.items() for axis in axes}

    def assumptions(self) -> Iterator[str]:
        """What a verdict on the edited model takes for granted of the original."""
        for name, value in self.values.items():
            yield f"{name!r} is {value.item()!r}" if value.size == 1 else f"{name!r} is as set"
        if self.frozen:
            yield "the inputs that have defaults keep them"
        for name in self.batches:
            yield f"at any size of {name!r}, each row is what the first model gives for it alone"

    def _samples(self, graph: Graph, inputs: Sequence[Feeds] | Feeds) -> list[Mapping[str, Any]]:
        """A sample may leave out an input that becomes a constant. If it has one, it must be that constant."""
        fixed = {**self.frozen, **self.values}
        optional = {**dict.fromkeys(self.values, Weight(np.zeros(0))), **graph.defaults}
        feeds = read_samples(replace(dynamic.with_free_interface(graph, self.batches), defaults=optional), inputs)
        for name, given in ((name, sample[name]) for sample in feeds for name in fixed if name in sample):
            value = fixed[name] if fixed[name].ndim else np.broadcast_to(fixed[name], given.shape)
            if not np.array_equal(given, value, equal_nan=value.dtype.kind == "f"):
                raise InputError(f"a sample has another value for {name!r} than the constant that it becomes")
        return feeds
