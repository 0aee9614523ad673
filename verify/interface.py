"""Whether one graph takes and gives what another does."""

from collections.abc import Iterator

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import Domain
from graphcert.graph.dtypes import DType
from graphcert.graph.ir import Graph, Port
from graphcert.graph.types import UNKNOWN, TensorType


def interface_problem(before: Graph, after: Graph, narrowed: Domain, *, lossy: bool) -> str | None:
    """`before` has the domain's ranges on its dims, and `narrowed` is what `after` says that it was optimized for.

    `after` may have further inputs, if they have defaults. With `lossy`, any float type may stand for another.
    """
    for kind, old, new in (("input", before.inputs, after.inputs), ("output", before.outputs, after.outputs)):
        theirs = {port.name: port for port in new}
        for port in old:
            if port.name not in theirs:
                return f"the {kind} {port.name!r} is gone"
            kinds = _container(port), _container(theirs[port.name])
            if all(kinds) and kinds[0] != kinds[1]:
                return f"the {kind} {port.name!r} has the type {kinds[1]} instead of {kinds[0]}"
            was, now = _tensor(port).dtype, _tensor(theirs[port.name]).dtype
            if was is not None and now is not None and was != now and not (lossy and _both_floats(was, now)):
                return f"the {kind} {port.name!r} is {now} instead of {was}"
        for name in theirs.keys() - {port.name for port in old} - after.defaults.keys():
            return f"there is a new {kind} {name!r}"
    for name in before.defaults.keys() - after.defaults.keys():
        return f"the input {name!r} has lost its default"
    inputs = {port.name: port for port in after.inputs}
    return next(filter(None, (_narrower(port, inputs[port.name], narrowed) for port in before.inputs)), None)


def tied_dims(before: Graph, after: Graph) -> Iterator[tuple[tuple[Dim, Dim], Dim]]:
    """Dims of `before` that share a name in `after`, with the condition under which they differ."""
    theirs = {port.name: _tensor(port).shape or () for port in after.inputs}
    first: dict[Dim, Dim] = {}
    for port in before.inputs:
        for old, new in zip(_tensor(port).shape or (), theirs[port.name]):
            if not isinstance(new, int) and first.setdefault(new, old) != old:
                yield (first[new], old), 1 - dims.is_zero(first[new] - old)


def _tensor(port: Port) -> TensorType:
    return port.type if isinstance(port.type, TensorType) else UNKNOWN


def _container(port: Port) -> str:
    """Such as `tensor` or `sequence`; empty if the file does not say."""
    return (port.stated.WhichOneof("value") or "").removesuffix("_type")


def _both_floats(a: DType, b: DType) -> bool:
    return dtypes.is_float(a) and dtypes.is_float(b)


def _narrower(old: Port, new: Port, narrowed: Domain) -> str | None:
    was, now = _tensor(old).shape, _tensor(new).shape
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
