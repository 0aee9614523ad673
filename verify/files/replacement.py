"""Whether one file can stand in for another at all, before anything is asked of what it computes.

A runtime that loads the first must load the second, and callers must find the same inputs and outputs. What is judged
is the file as it was written, and not the graph that reading has cleaned up.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import onnx

from graphcert.graph.domain import Domain, with_sizes
from graphcert.graph.errors import InvalidModelError
from graphcert.graph.ir import Flaw, Model, standard_domain
from graphcert.graph.read import Source, read_model
from graphcert.graph.runtimes import IMPLIED_OPSETS
from graphcert.ops.analysis import Analyzer
from graphcert.verify.files.interface import interface_flaw
from graphcert.verify.files.loading import Loader
from graphcert.verify.files.unsupported import unsupported_flaw


@dataclass(frozen=True)
class JudgedFile:
    """`model` is None only beside a `flaw`, if the file breaks ONNX so that it has no meaning."""

    model: Model | None
    flaw: Flaw | None


def as_replacement(
    before: Model,
    after: Source | Model,
    domain: Domain,
    *,
    lossy: bool = False,
    analyzer: Analyzer | None = None,
    cut: Callable[[Model], Model] = lambda model: model,
) -> JudgedFile:
    """Read `after`, and judge it as a file that is to replace `before` within the domain.

    A rule that `before` breaks too is no flaw, and neither is what onnxruntime tolerates, such as a declared shape that
    it can see is stale. A file that cannot be parsed, or that passes one of our limits, raises ModelError.

    Only what `cut` leaves of a model is compared and given back, but the whole file must load.
    """
    try:
        model = after if isinstance(after, Model) else read_model(after)
    except InvalidModelError as error:
        return JudgedFile(None, Flaw("well-formed", f"it is not a valid model: {error}"))
    bounds = domain.sizes_in(before.graph)
    old, new = (replace(side, graph=with_sizes(side.graph, bounds)) for side in (before, model))
    loader = Loader(analyzer or Analyzer())
    part = cut(model)
    flaw = interface_flaw(cut(old).graph, part, lossy=lossy) or new_flaw(_flaws(old, loader), _flaws(new, loader))
    return JudgedFile(part, flaw or unsupported_flaw(old.graph, new.graph, loader.analyzer))


def new_flaw(old: Iterable[Flaw], new: Iterable[Flaw]) -> Flaw | None:
    """The first of the `new` that breaks a rule which no `old` one does. To break it at another subject is a doubt.

    Most models have none, and then `old` is never looked at.
    """
    flaws = list(new)
    excused = {(flaw.rule, flaw.subject) for flaw in old} if flaws else set()
    rules = {rule for rule, _ in excused}
    left = (replace(x, is_legal=x.is_legal or x.rule in rules) for x in flaws if (x.rule, x.subject) not in excused)
    flaw = min(left, key=lambda flaw: flaw.is_legal, default=None)
    return flaw if flaw is None or flaw.is_legal else replace(flaw, message=f"it is not a valid model: {flaw.message}")


def _flaws(model: Model, loader: Loader) -> Iterator[Flaw]:
    shell = onnx.ModelProto.FromString(model.source)
    if shell.ir_version > onnx.IR_VERSION:
        yield Flaw("IR version", f"it has IR version {shell.ir_version}, and the newest is {onnx.IR_VERSION}")
    newest = {**IMPLIED_OPSETS, **{name: ends[1] for name, ends in onnx.defs.C.schema_version_map().items()}}
    for opset in shell.opset_import:
        domain = standard_domain(opset.domain)
        if opset.version > newest.get(domain, opset.version):
            message = f"it imports version {opset.version} of {domain or 'ai.onnx'}, and the newest is {newest[domain]}"
            yield Flaw("opset versions", message)
    yield from model.mended
    yield from loader.flaws(model.graph)
