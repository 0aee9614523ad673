"""Whether one graph takes and gives what another does."""

from collections.abc import Iterator
from itertools import chain, repeat, zip_longest

import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import Domain
from graphcert.graph.domain_metadata import stamped_domain
from graphcert.graph.ir import Flaw, Graph, Model, Port
from graphcert.graph.types import tensor_type
from graphcert.graph.write import value_info


def interface_flaw(before: Graph, after: Model, *, lossy: bool) -> Flaw | None:
    """`before` has the domain's ranges on its dims.

    `after` may have further inputs, if they have defaults. With `lossy`, any float type may stand for another.
    """
    return next((Flaw(rule, message, "interface") for rule, message in _changes(before, after, lossy)), None)


def _changes(before: Graph, model: Model, lossy: bool) -> Iterator[tuple[str, str]]:
    """Each with the rule that it breaks. A later one takes for granted that there was no earlier one."""
    after = model.graph
    for kind, old, new in (("input", before.inputs, after.inputs), ("output", before.outputs, after.outputs)):
        ours, theirs = ({port.name: port for port in ports} for ports in (old, new))
        for port in old:
            if port.name not in theirs:
                yield f"{kind} gone", f"the {kind} {port.name!r} is gone"
            if change := other_type(value_info(port).type, value_info(theirs[port.name]).type, lossy=lossy):
                yield f"{kind} type", f"the {kind} {port.name!r} {change}"
        for name in theirs:
            if name not in ours and (kind == "output" or name not in after.defaults):
                yield f"new {kind}", f"there is a new {kind} {name!r}"
    for name in before.defaults:
        if name not in after.defaults:
            yield "default", f"the input {name!r} has lost its default"
    # Callers go by position too. Runtimes list the inputs that have defaults apart from the others.
    required = {port.name for port in before.inputs} - before.defaults.keys()
    orders = {
        "input": [[port.name for port in side.inputs if port.name in required] for side in (before, after)],
        "output": [[port.name for port in side.outputs] for side in (before, after)],
    }
    for kind, (was, now) in orders.items():
        for position, names in enumerate(zip_longest(map(repr, was), map(repr, now), fillvalue="nothing")):
            if names[0] != names[1]:
                where = f"{names[1]} stands at position {position}, where {names[0]} was"
                yield f"{kind} order", f"the {kind}s come in another order: {where}"
    inputs, narrowed = {port.name: port for port in after.inputs}, stamped_domain(model)
    for port in before.inputs:
        if change := _narrower(port, inputs[port.name], narrowed):
            yield "input shape", change


def tied_dims(before: Graph, after: Graph) -> Iterator[tuple[tuple[Dim, Dim], Dim]]:
    """Dims of `before` that share a name in `after`, with the condition under which they differ.

    onnxruntime plans its memory by any name, even one such as `None` that we take for none.
    """
    theirs = {port.name: _named_axes(port) for port in after.inputs}
    first: dict[Dim | str, tuple[Dim, str]] = {}
    for port in before.inputs:
        for (old, old_name), (new, new_name) in zip(_named_axes(port), theirs[port.name]):
            if isinstance(new, int):
                continue
            for key in (new, new_name) if new_name else (new,):
                other, other_name = first.setdefault(key, (old, old_name))
                if other != old and not (isinstance(key, str) and old_name and old_name == other_name):
                    yield (other, old), 1 - dims.is_zero(other - old)
                    break


def _named_axes(port: Port) -> list[tuple[Dim, str]]:
    """Each dim, with what the file calls it."""
    names = chain((dim.dim_param for dim in port.stated.tensor_type.shape.dim), repeat(""))
    return list(zip(tensor_type(port.type).shape or (), names))


def _kind(stated: onnx.TypeProto) -> str:
    """Such as `tensor` or `sequence`; empty if the file does not say."""
    return (stated.WhichOneof("value") or "").removesuffix("_type")


def _content(stated: onnx.TypeProto) -> onnx.TypeProto | None:
    """What a sequence, an optional or a map holds."""
    match _kind(stated):
        case "sequence":
            return stated.sequence_type.elem_type
        case "optional":
            return stated.optional_type.elem_type
        case "map":
            return stated.map_type.value_type
    return None


def other_type(old: onnx.TypeProto, new: onnx.TypeProto, *, lossy: bool) -> str | None:
    """How the types differ in anything but shapes, as far as both files state them."""
    if not _kind(old) or not _kind(new):
        return None
    if _kind(old) != _kind(new):
        return f"has the type {_kind(new)} instead of {_kind(old)}"
    if old.map_type.key_type != new.map_type.key_type:
        return "has keys of another type"
    if (held := _content(old)) is not None and (now_held := _content(new)) is not None:
        change = other_type(held, now_held, lossy=lossy)
        return change and f"holds what {change}"
    codes = [stated.tensor_type.elem_type or stated.sparse_tensor_type.elem_type for stated in (old, new)]
    if not all(codes):
        return None
    was, now = map(dtypes.from_onnx, codes)
    converted = lossy and dtypes.is_float(was) and dtypes.is_float(now)
    return None if was == now or converted else f"is {now} instead of {was}"


def _holds_fewer_shapes(old: onnx.TypeProto, new: onnx.TypeProto) -> bool:
    """Whether a container fixes a rank or a size of its tensors that was free, or another. The IR has no such types."""
    if (now_held := _content(new)) is not None:
        return _holds_fewer_shapes(_content(old) or onnx.TypeProto(), now_held)
    if not new.tensor_type.HasField("shape"):
        return False
    was, now = old.tensor_type.shape.dim, new.tensor_type.shape.dim
    if not old.tensor_type.HasField("shape") or len(was) != len(now):
        return True
    fixed = ((size, accepted) for size, accepted in zip(was, now) if accepted.HasField("dim_value"))
    return any(not size.HasField("dim_value") or size.dim_value != accepted.dim_value for size, accepted in fixed)


def _narrower(old: Port, new: Port, narrowed: Domain) -> str | None:
    if _content(new.stated) is not None and _holds_fewer_shapes(old.stated, new.stated):
        return f"the input {old.name!r} no longer takes tensors of every shape that it did"
    was, now = tensor_type(old.type).shape, tensor_type(new.type).shape
    if now is None:
        return None
    problem = f"the input {old.name!r} is {new.type} instead of {old.type}"
    if was is None or len(was) != len(now):
        return problem
    for size, accepted in zip(was, now):
        (name,) = [s.name for s in dims.symbols(accepted)] or [""]
        low, high = narrowed.dims.get(name, dims.bounds(accepted))
        if not (dims.at_most(low, size) and dims.at_most(size, high)):
            hint = f"; if that is meant, pass --dim {size}={low}:{high}" if not isinstance(size, int) else ""
            return (f"it was optimized for {name}={low}:{high} only" if name else problem) + hint
    return None
