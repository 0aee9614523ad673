"""What `--dynamic` does: it reads which axes are meant, has their batch freed, and has the result checked."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphcert.arguments import matching
from graphcert.graph.batch_ports import with_fixed_outputs, with_free_inputs
from graphcert.graph.domain import InputAxis, axis_name, dim_names, input_symbols, is_placeholder, with_sizes
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model
from graphcert.graph.types import tensor_type
from graphcert.verify.edits.batch import FreedBatch, NotFreed, check_freed
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.inputs.feeds import samples
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.validity import broken_wiring

Dynamic: TypeAlias = Mapping[str, str]
"""The name for each axis, as in `{"x[0]": "batch"}`. The input may be a glob."""

Batches: TypeAlias = Mapping[str, Sequence[InputAxis]]
"""The axes of each name."""

Freeing: TypeAlias = Callable[[Graph, Sequence[InputAxis], str, int], Graph]
"""Proposes a graph for any size of these axes, which get this name, at this opset. It is not trusted."""

_NAMED = 3


class Freed(NamedTuple):
    """The `graph` with one batch freed, and its `evidence`. A `Freeing` made the `proposal` of the `given` graph."""

    graph: Graph
    evidence: FreedBatch
    given: Graph
    proposal: Graph


def by_rules(graph: Graph, axes: Sequence[InputAxis], name: str, opset: int) -> Graph:
    """The `Freeing` of the passes, which a check of a certificate must not need."""
    from graphcert.passes.edits.batch.freeing import with_free_batch

    return with_free_batch(graph, axes, name, opset)


def batches(graph: Graph, given: Dynamic | None) -> Batches:
    """A glob means the inputs that have no default, and have that axis. It counts after a name, as elsewhere."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"dynamic takes a name for each axis, as in {{'x[0]': 'batch'}}, not {given!r}")
    shapes = {port.name: tensor_type(port.type).shape or () for port in graph.inputs}
    chosen: dict[str, dict[str, int]] = {}
    for input_, axis, name in sorted((_parsed(*item) for item in (given or {}).items()), key=lambda x: x[0] in shapes):
        able = [key for key, shape in shapes.items() if -len(shape) <= axis < len(shape) and key not in graph.defaults]
        if input_ in graph.defaults:
            raise InputError(f"the input {input_!r} has a default, whose size cannot change; --freeze fixes it")
        meant = [input_] * (input_ in able) if input_ in shapes else matching(able, input_)
        if not meant:
            listed = ", ".join(f"{p.name!r} {p.type}" for p in graph.inputs if p.name not in graph.defaults)
            raise InputError(f"the model has no input {input_!r} with an axis {axis}; it has {listed or 'none'}")
        chosen.setdefault(name, {}).update({key: axis % len(shapes[key]) for key in meant})
    axes = {name: sorted(by_input.items()) for name, by_input in sorted(chosen.items())}
    _check_axes(graph, axes)
    return axes


def _parsed(key: object, name: object) -> tuple[str, int, str]:
    match = re.fullmatch(r"(.+)\[ *(-?\d{1,9}) *\]", str(key), re.DOTALL)
    if not match:
        raise InputError(f"--dynamic takes 'INPUT[AXIS]=NAME', as in 'x[0]=batch', not {f'{key}={name}'!r}")
    if not isinstance(name, str) or is_placeholder(name) or not name.isidentifier():
        raise InputError(f"--dynamic needs a name for {key}, such as batch, not {name!r}; --dim then gives it a size")
    return match[1], int(match[2]), name


def _check_axes(graph: Graph, axes: Batches) -> None:
    shapes = {port.name: tensor_type(port.type).shape or () for port in graph.inputs}
    every = [axis for group in axes.values() for axis in group]
    for name, group in axes.items():
        sizes = {axis_name(axis): shapes[axis[0]][axis[1]] for axis in group}
        for label, size in sizes.items():
            if not isinstance(size, int):
                advice = "if an old size is baked into the nodes, first write the model with that size, by --dim"
                raise InputError(f"{label} is not fixed, but is the dim {str(size)!r} already; {advice}")
        if len(set(sizes.values())) > 1 or 0 in sizes.values():
            listed = ", ".join(f"{label} is {size}" for label, size in sizes.items())
            raise InputError(f"the axes of {name!r} must have one size, of 1 or more, but {listed}")
        if name in dim_names(graph):
            raise InputError(f"the model has a dim {name!r} already; choose another name")
        for axis in (axis for axis in group if every.count(axis) > 1):
            raise InputError(f"--dynamic gives {axis_name(axis)} two names")


def with_free_interface(graph: Graph, axes: Batches) -> Graph:
    """With the inputs that the freed graph will have, so that samples and flags can be held to them."""
    for name, group in axes.items():
        graph = with_free_inputs(graph, group, name)
    return graph


def freed(
    model: Model,
    axes: Sequence[InputAxis],
    name: str,
    feeds: Sequence[Mapping[str, Any]],
    options: SearchOptions,
    free: Freeing,
) -> Freed:
    """The options and samples are for the finished model."""
    graph, (low, high) = model.graph, options.domain.sizes(name)
    own = {symbol.name for symbol in input_symbols(graph)}
    domain = replace(options.domain, dims={dim: ends for dim, ends in options.domain.dims.items() if dim in own})
    # Empty tensors would obscure the shapes. The check tries them.
    filled = {dim: (min(max(least, 1), most), most) for dim, (least, most) in domain.sizes_in(graph).items()}
    options.progress(f"freeing {name}")
    proposal = free(sized := with_sizes(graph, filled), axes, name, model.opset)
    result = replace(proposal, inputs=with_free_inputs(graph, axes, name).inputs)
    if problem := broken_wiring(result):
        raise NotFreed(name, f"its graph is not well formed: {problem}")
    if flaw := as_replacement(model, replace(model, graph=result), domain).flaw:
        raise NotFreed(name, flaw.message)
    given = samples(graph, [_at_old_sizes(graph, sample) for sample in feeds], domain, options.seed)
    evidence = check_freed(graph, result, axes, name, replace(options, domain=domain, samples=given))
    return Freed(with_fixed_outputs(result, name, low) if low == high else result, evidence, sized, proposal)


def left_out(original: Graph, edited: Graph, axes: Batches) -> Iterator[str]:
    """A warning if an input begins with a batch's old size and stays so, since it may have been forgotten."""
    shapes = {port.name: tensor_type(port.type).shape or () for port in original.inputs}
    named = {input_ for group in axes.values() for input_, _ in group}
    read = {name for node in edited.nodes for name in node.reads} - named - edited.defaults.keys()
    for name, ((input_, axis), *_) in axes.items():
        alike = [p.name for p in edited.inputs if p.name in read and shapes[p.name][:1] == (shapes[input_][axis],)]
        if alike:
            listed = ", ".join(map(repr, alike[:_NAMED])) + ", ..." * bool(alike[_NAMED:])
            yield f"all rows of {name!r} share the same {listed}; name an input in --dynamic if each has its own"


def _at_old_sizes(graph: Graph, sample: Mapping[str, Any]) -> dict[str, Any]:
    """With its rows cut off or repeated, to fit the axes that are still fixed."""
    fitted = dict(sample)
    for port in (port for port in graph.inputs if isinstance(sample.get(port.name), np.ndarray)):
        for axis, (dim, size) in enumerate(zip(tensor_type(port.type).shape or (), sample[port.name].shape)):
            if isinstance(dim, int) and dim != size > 0:
                fitted[port.name] = fitted[port.name].take(np.arange(dim) % size, axis)
    return fitted
