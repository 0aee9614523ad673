"""Putting `repro.py` together: what was found, the data, the call of the target, and a check."""

import platform
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from itertools import count
from typing import Any

import numpy as np
import onnx

from graphcert.fuzz import store
from graphcert.fuzz.case import Failure, Subject
from graphcert.fuzz.report import Call, model_of
from graphcert.fuzz.repro import checks, literals
from graphcert.fuzz.targets import intended
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.fuzz.targets.properties import validity_problem
from graphcert.graph import dtypes
from graphcert.graph.arrays import storable
from graphcert.graph.domain import input_symbols, is_placeholder, with_sizes
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Model
from graphcert.graph.read import read_model
from graphcert.interp.values import Mode, to_arrays
from graphcert.verify.evaluation import Trial

_HEAD = '"""Shows a fault of an ONNX tool. It exits with 0 once that is fixed, and otherwise shows it and fails."""'
_MODULES = "base64 copy faulthandler importlib json os subprocess sys tempfile zlib".split()
_STOPS = ("crash", "abort", "hang")
_TOLERANCES = {8: 1e-6, 4: 1e-3}
_HALF_TOLERANCE = 0.05
_LEAST_SIZE = 5


@dataclass
class _Parts:
    """`data` has the source of each constant, by name. `steps` are what is run."""

    data: dict[str, str]
    functions: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)


def script(fault: Failure, subject: Subject, call: Call | None, *, as_text: bool) -> str:
    """Without a `call`, the target runs only inside graphcert. `as_text` says that ONNX text keeps the fault."""
    data = {"FAULT": ascii(fault.message), "FOUND_WITH": ascii(_versions(call.packages if call else ("graphcert",)))}
    parts = _Parts(data | {"MODEL": literals.model(fault.case.model, as_text=as_text)}, [call.source] if call else [])
    if fault.kind == "hang" and call and subject.role != "command":
        parts.steps.append(checks.TIMED.format(patience=subject.patience))
    if call is None:
        _replayed(parts, fault, subject)
    elif call.runs:
        _run(parts, fault)
    else:
        _optimized(parts, fault, subject)
    steps = textwrap.indent("\n".join([*parts.steps, 'print("The fault is gone.")']), "    ")
    code = "\n\n".join([*parts.functions, f'if __name__ == "__main__":\n{steps}\n'])
    constants = "".join(f"{name} = {source}\n" for name, source in parts.data.items())
    own = [constants, steps, *parts.functions[bool(call) :]]
    return f"{_HEAD}\n\n{_imports(' '.join(own))}\n{constants}\n{code}"


def _imports(source: str) -> str:
    def imports(modules: Sequence[str]) -> str:
        return "".join(f"import {name}\n" for name in modules if re.search(rf"\b{name}\.", source))

    return (
        f"{imports(_MODULES)}from math import inf, nan\n\nimport numpy as np\nimport onnx\n"
        f"{imports(['onnx.parser', 'onnx.printer', 'onnx.reference'])}"
    )


def _versions(packages: Sequence[str]) -> str:
    """A package may have been installed under another name, as a runtime's build for a GPU is."""
    versions = {"Python": platform.python_version(), "onnx": onnx.__version__, "numpy": np.__version__}
    for package in packages:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions |= {name: metadata.version(name) for name in metadata.packages_distributions().get(package, ())}
    return ", ".join(map(" ".join, versions.items()))


def _replayed(parts: _Parts, fault: Failure, subject: Subject) -> None:
    case = fault.case
    inputs = case.inputs and {name: storable(x) for name, x in case.inputs.items()}
    index = {"format": store.FORMAT, "nodes": fault.nodes, "seed": case.seed, "order": list(case.order)}
    parts.data |= {"INPUTS": literals.value(inputs), "CASE": ascii(index)}
    parts.data |= {"TARGET": ascii(subject.target), "FOLDER": ascii(subject.folder)}
    parts.steps.append(checks.REPLAYED)


def _run(parts: _Parts, fault: Failure) -> None:
    first = Probe(Bench(), model_of(fault.case).graph, fault.case).first
    parts.data["INPUTS"] = literals.value(first[0].values if first else {})
    parts.steps.append(checks.CALLED.format(call=checks.RUN))
    if first and fault.kind not in _STOPS:
        _results(parts, list(map(to_arrays, first[1].outputs)), fault.actual)
        parts.steps.append(checks.COMPARED)


def _optimized(parts: _Parts, fault: Failure, subject: Subject) -> None:
    parts.steps += [checks.CALLED.format(call=checks.OPTIMIZE), checks.IS_MODEL]
    if fault.after is None:
        return
    before, after = model_of(fault.case), onnx.load_model_from_string(fault.after)
    # Only its text is compared, so it need not keep the way in which its tensors are stored.
    parts.data["AFTER"] = literals.model(fault.after, as_text=store.prints_alike(fault.after))
    if fault.kind == "interface":
        test = checks.INTERFACE_AS_FOUND if subject.allowed or subject.known else checks.OTHER_INTERFACE
        parts.functions.append(checks.INTERFACE)
        parts.steps.append(checks.INTERFACE_CHANGED.format(test=test))
    else:
        valid = onnx.load_model_from_string(fault.case.model)
        levels = [full for full in (True, False) if not validity_problem(valid, full=full)]
        parts.steps += [checks.CHECKER.format(full=full) for full in levels[:1] if fault.kind == "failure"]
        _both_run(parts, fault, before, after)
        if fault.kind == "failure" and not validity_problem(after):
            _dim_names(parts, fault, before, after)
    parts.steps.append(checks.AS_FOUND)


def _both_run(parts: _Parts, fault: Failure, before: Model, written: onnx.ModelProto) -> None:
    bench, renamed, after = Bench(), dict[str, str](), None
    with suppress(GraphcertError):
        pair = intended.aligned(before, read_model(written), frozenset())
        renamed, after = {**pair.inputs, **pair.outputs}, pair.after.graph
        before = before if fault.case.inputs is not None else pair.before
    first = Probe(bench, before.graph, fault.case).first
    if first is None:
        return
    trial, actual = first[0], None
    if after is not None and fault.kind != "failure":
        given = {port.name: trial.values[port.name] for port in after.inputs if port.name in trial.values}
        with suppress(GraphcertError):
            run = bench.evaluator.evaluate(
                after, Trial.given(given, trial.sizes, trial.seed, sample=False), Mode.STRICT
            )
            actual = list(map(to_arrays, run.outputs))
    parts.data |= {"INPUTS": literals.value(trial.values), "RENAMED": ascii(renamed)}
    _results(parts, list(map(to_arrays, first[1].outputs)), actual)
    parts.functions.append(checks.RUNNERS)
    parts.steps.append(checks.BOTH_RUN)


def _dim_names(parts: _Parts, fault: Failure, before: Model, after: onnx.ModelProto) -> None:
    """A false name for a dim passes onnx's checker, and shows only where each input dim has a size of its own."""
    names = {dim.dim_param for port in after.graph.value_info for dim in port.type.tensor_type.shape.dim}
    sizes = {s.name: (size, size) for s, size in zip(input_symbols(before.graph), count(_LEAST_SIZE, 2))}
    if all(map(is_placeholder, names)) or not sizes:
        return
    if first := Probe(Bench(), with_sizes(before.graph, sizes), replace(fault.case, inputs=None)).first:
        parts.data["SIZED"] = literals.value(first[0].values)
        parts.data["NO_NAMES"] = ascii(sorted(filter(is_placeholder, {"", "?", *names})))
        parts.functions.append(checks.DIM_NAMES)
        parts.steps.append(checks.FALSE_DIM_NAME)


def _results(parts: _Parts, expected: Sequence[Any], actual: Sequence[Any] | None) -> None:
    parts.data["EXPECTED"] = literals.value(expected)
    if actual is not None:
        parts.data["ACTUAL"] = literals.value(actual)
    parts.data["RTOL, ATOL"] = "{:.1g}, {:.1g}".format(*_tolerances(expected, actual or expected))
    parts.functions.append(checks.AGREES)


def _tolerances(expected: Sequence[Any], actual: Sequence[Any]) -> tuple[float, float]:
    """The usual ones for the narrowest type, made tighter until the actual results are well outside them."""
    pairs = [(x, y) for x, y in zip(_floats(expected), _floats(actual)) if x.shape == y.shape and x.size]
    if not pairs:
        return _TOLERANCES[4], 0
    rtol = max(_TOLERANCES.get(x.dtype.itemsize, _HALF_TOLERANCE) for x, _ in pairs)
    was, now = (np.concatenate([x.astype(np.float64).ravel() for x in side]) for side in zip(*pairs))
    with np.errstate(all="ignore"):
        sizes, gaps = np.abs(was[np.isfinite(was)]), np.nan_to_num(np.abs(now - was), nan=np.inf)[np.isfinite(was)]
        atol = rtol * float(max(sizes.max(initial=0), gaps[np.isfinite(gaps)].max(initial=0)))
        if gaps.any():
            rtol = min(rtol, float(np.nanmax(gaps / sizes)) / 4)
            atol = min(atol, float((gaps - rtol * sizes).max()) / 4)
    return rtol, atol


def _floats(values: Sequence[Any]) -> Iterator[Array]:
    for x in values:
        if isinstance(x, list):
            yield from _floats(x)
        elif x is not None and not isinstance(x, Mapping) and dtypes.is_float(x.dtype):
            yield x
