"""Judging the results that a runtime gave on another machine, as people save them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert.fuzz.runtimes.pieces import Piece
from graphcert.fuzz.runtimes.runtime import held
from graphcert.fuzz.runtimes.search import Conclusion
from graphcert.fuzz.runtimes.trying import Fault, is_costly
from graphcert.graph import dtypes
from graphcert.graph.arrays import flattened, regrouped
from graphcert.graph.dtypes import BOOL, STRING, Array
from graphcert.graph.errors import InputError, RunError
from graphcert.graph.ir import Graph, Names, Node, Port
from graphcert.graph.types import TensorType
from graphcert.graph.window import Finding
from graphcert.interp.values import ABSENT, Held, Maps, Mode, RunValue, hold, to_arrays
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.verify import pairing
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.judge.judge import Void
from graphcert.verify.judge.open_results import RunTerms
from graphcert.verify.judge.runs import judge_run

_LISTED = 6


def judged(graph: Graph, trial: Trial, results: Mapping[str, Any]) -> Conclusion:
    """An inner value among the `results` is fed to the nodes that read it, so that each stretch answers for itself."""
    named, notes = _by_name(graph, results)
    blocked = pairing.blocked(graph)
    names = [name for name in dict.fromkeys([*graph.producers, *named]) if name in named and name not in blocked]
    evaluator, part = Evaluator(), graph.computing(names)
    try:
        run = evaluator.evaluate(part, trial, Mode.STRICT)
    except RunError as error:
        raise RunError(f"the model does not run on the inputs: {error}") from None
    given = {name: _as_expected(name, named[name], run[name], notes) for name in names}
    narrow = {name: named[name].dtype for name in names if _is_narrowed(named[name], run[name])}
    fed = {name: x for name, x in given.items() if name not in narrow and _may_be_fed(name, x, run)}
    terms = RunTerms(saved_as=narrow, costly=is_costly(Piece(part, trial), Analyzer()))
    cut, cut_trial = _fed_with(part, trial, fed)
    outcome = judge_run(evaluator, cut, cut_trial, list(given.values()), terms) if names else None
    if isinstance(outcome, Void) and fed:  # The model may not run on a wrong index.
        cut, outcome = part, judge_run(evaluator, part, trial, list(given.values()), terms)
    if isinstance(outcome, Finding):
        fault = Fault.of(outcome)
        group = _unchecked_ahead(cut, fault.output, given)
        if len(group) > 1 and given.keys() <= {port.name for port in graph.outputs}:
            group, notes = [], [*notes, "to find the node, save inner values too, each under its name in the model"]
        if narrow:
            notes.append("if the runtime computed in a narrower type than the model's, judge the converted model")
        return Conclusion("different", fault.message, (), fault, trial, group, notes)
    if cause := next((blocked[name] for name in named if name in blocked), None):
        return Conclusion("inconclusive", f"{cause.kind} {cause.label!r} cannot be run", warnings=notes)
    if isinstance(outcome, Void):
        return Conclusion("inconclusive", outcome.reason, warnings=notes)
    if given.keys().isdisjoint(port.name for port in graph.outputs):
        return Conclusion("inconclusive", "the inner values are right, but no output was saved", warnings=notes)
    return Conclusion("equivalent", "rounding explains the results", [trial.sizes], warnings=notes)


def _by_name(graph: Graph, results: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arrays that belong to values of the graph, and notes on the rest."""
    outputs = [port.name for port in graph.outputs]
    known = {*graph.producers, *outputs}
    arrays = regrouped(results, known)
    arrays |= {x: [arrays.pop(f"{x}.keys"), arrays.pop(f"{x}.values")] for x in outputs if _holds_maps(x, arrays)}
    unknown = [name for name in arrays if name not in known and name not in {port.name for port in graph.inputs}]
    named = {name: _arrays(name, x) for name, x in arrays.items() if name in known}
    if unknown and not named and set(unknown) == {f"arr_{i}" for i in range(len(unknown))}:
        if len(unknown) != len(outputs):
            raise InputError(
                f"the results have {len(unknown)} unnamed arrays, and the model has the outputs {_listed(outputs)}; "
                "save each under its name"
            )
        return {name: _arrays(name, arrays[f"arr_{i}"]) for i, name in enumerate(outputs)}, []
    for key in list(unknown):  # Keywords of `numpy.savez` are often written without a name's slashes and dots.
        meant = [name for name in outputs if name not in named and _letters(name) == _letters(key)]
        if len(meant) == 1:
            named[meant[0]] = _arrays(key, arrays[key])
            unknown.remove(key)
    if not named and len(unknown) == len(outputs) == 1:
        return {outputs[0]: _arrays(unknown[0], arrays[unknown[0]])}, [f"{unknown[0]!r} is taken for {outputs[0]!r}"]
    missing = [name for name in outputs if name not in named]
    if not named or (missing and unknown):
        held_names = _listed(unknown or list(arrays)) or "nothing"
        raise InputError(f"the results lack {_listed(missing)}, and hold {held_names}; save each under its name")
    notes = [f"not in the results, and so not judged: {_listed(missing)}"] if missing else []
    return named, notes + ([f"no values of the model, and so ignored: {_listed(unknown)}"] if unknown else [])


def _holds_maps(name: str, arrays: Mapping[str, Any]) -> bool:
    return name not in arrays and f"{name}.keys" in arrays and f"{name}.values" in arrays


def _arrays(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple) and all(isinstance(x, np.ndarray) for x in value):
        return list(value)
    if isinstance(value, list) and isinstance(value[0], Mapping):
        return list(flattened({name: value}).values())
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"the result {name!r} is not an array: {error}") from None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.removesuffix(":0")).lower()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_LISTED])) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)


def _as_expected(name: str, saved: Array | list[Array], expected: RunValue, notes: list[str]) -> RunValue:
    """In the model's types, and in its shapes where a buffer was saved flat."""
    if isinstance(saved, list) and isinstance(expected, Held) and len(saved) == 1:
        (saved,) = saved
    if isinstance(saved, list) or not isinstance(expected, Held):
        if expected is ABSENT or isinstance(expected, Held) or len(saved) != len(expected):
            return held(saved)
        items = tuple(_retyped(name, np.asarray(x), y) for x, y in zip(saved, expected))
        return Maps(items) if isinstance(expected, Maps) else items
    is_flat = saved.ndim == 1 or saved.shape == (1, *expected.shape)
    if saved.shape != expected.shape and saved.size == expected.size and is_flat:
        notes.append(f"{name!r} was saved in the shape {list(saved.shape)}, and is read as {list(expected.shape)}")
        saved = saved.reshape(expected.shape)
    return _retyped(name, saved, expected)


def _retyped(name: str, saved: Array, expected: Held) -> Held:
    dtype = expected.dtype
    if saved.dtype.kind == "V" and not saved.dtype.names and saved.dtype.itemsize == dtype.itemsize:
        saved = saved.view(dtype)  # NumPy's files keep only the bytes of a bfloat16.
    if dtype == STRING and saved.dtype.kind in "USO":
        return hold(saved.astype(str).astype(STRING))
    is_number = dtypes.is_float(saved.dtype) or dtypes.is_integer(saved.dtype) or saved.dtype == BOOL
    if dtype == STRING or not is_number:
        raise InputError(f"the result {name!r} is {saved.dtype}, but the model gives {dtype}")
    with np.errstate(all="ignore"):
        converted = saved.astype(dtype)
    if dtypes.is_float(dtype) != dtypes.is_float(saved.dtype) and (
        dtypes.is_float(dtype) or (converted != saved).any()
    ):
        raise InputError(f"the result {name!r} is {saved.dtype}, but the model gives {dtype}; is it another output?")
    is_kept = dtypes.is_float(dtype) or (converted == saved).all()
    return hold(converted if is_kept else saved.astype(saved.dtype.newbyteorder("=")))


def _is_narrowed(saved: Any, expected: RunValue) -> bool:
    floats = isinstance(saved, np.ndarray) and isinstance(expected, Held) and dtypes.is_float(saved.dtype)
    return floats and isinstance(expected, Held) and not dtypes.holds_all(saved.dtype, expected.dtype)


def _may_be_fed(name: str, x: RunValue, run: Evaluation) -> bool:
    """Not what decides a shape."""
    own = run[name]
    if not isinstance(x, Held) or not isinstance(own, Held) or name not in run.graph.producers:
        return False
    return own.known is None and (x.dtype, x.shape) == (own.dtype, own.shape)


def _fed_with(graph: Graph, trial: Trial, fed: Mapping[str, RunValue]) -> tuple[Graph, Trial]:
    """The graph in which the readers of these values take them from new inputs."""
    fresh, reads = Names.of(graph).fresh, {name for node in graph.nodes for name in node.reads}
    inputs = {name: fresh(f"{name}_fed") for name in fed if name in reads}
    arrays = {new: np.asarray(to_arrays(fed[old])) for old, new in inputs.items()}
    ports = (Port(name, TensorType(x.dtype, x.shape)) for name, x in arrays.items())
    nodes = tuple(node.renamed({name: inputs[name] for name in node.reads if name in inputs}) for node in graph.nodes)
    return replace(graph, inputs=(*graph.inputs, *ports), nodes=nodes), replace(
        trial, inputs={**trial.inputs, **arrays}
    )


def _unchecked_ahead(graph: Graph, wrong: str | None, given: Mapping[str, RunValue]) -> list[Node]:
    """The nodes between the first wrong value and those ahead of it, which are right."""
    if wrong is None:
        return []
    others = given.keys() - {wrong}
    nodes = tuple(node for node in graph.nodes if wrong in node.outputs or others.isdisjoint(node.outputs))
    return [node for node in replace(graph, nodes=nodes).computing([wrong]).nodes if not kinds.is_constant(node)]
