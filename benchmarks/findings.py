"""Confirms each row of docs/findings.md without graphcert, in a process of its own.

    findings.py [NAME ...]     a tool such as onnxslim, or a row such as onnxslim-3; needs the extra `peers`

The rows' cases are in findings/TOOL.txt. A case is a heading, some settings, and a graph in ONNX text:

    ## kind | trigger | what goes wrong     its row; the kind is wrong, invalid or crash
    # opset = 18
    # x = [1, 2]                            an input, in Python with NumPy as np
    # expected = [x + 1]                    the outputs, which a case of a wrong result must have
    # call = "onnxscript, fusing"           how the tool is called, if not at its defaults
    # error = "words"                       what the other kinds must print, or the signal that they die of

The graph must pass onnx's full check, and a witness must run it and give what is expected. That is onnxruntime without
optimizations, or else onnx.reference. An optimizer's result runs on the same witness. Exits with 1 unless every row is
confirmed and the table has just these rows.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

CASES = Path(__file__).with_suffix("")
PAGE = Path(__file__).parents[1] / "docs" / "findings.md"
TOOLS = ("onnxruntime", "openvino", "onnxscript", "onnxslim", "onnxsim", "onnxoptimizer")
KINDS = ("wrong", "invalid", "crash")
PATIENCE = 120
CALLING = "calling the tool"
"""Printed once the witness is done, so that its death is never taken for the tool's."""

Feeds = dict[str, np.ndarray]
Runtime = Callable[[onnx.ModelProto, Feeds], list[np.ndarray]]


@dataclass(frozen=True)
class Case:
    """`call` is how the tool is used, as `RUNTIMES` or `OPTIMIZERS` names it."""

    name: str
    kind: str
    trigger: str
    effect: str
    call: str
    model: onnx.ModelProto
    feeds: Feeds
    expected: list[np.ndarray] | None
    error: str

    @property
    def row(self) -> str:
        return f"| {self.name} | {self.kind} | {self.trigger} | {self.effect} |"


def parsed(name: str, text: str) -> Case:
    heading, _, body = text.partition("\n")
    settings = dict(re.findall(r"^# (\w+) = (.+)$", body, re.MULTILINE))
    opset = int(settings["opset"])
    ir_version = max(8, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)]))
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n{body}')

    def typed(value: Any, port: onnx.ValueInfoProto) -> np.ndarray:
        return np.asarray(value).astype(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))

    feeds = {port.name: typed(eval(settings[port.name], {"np": np}), port) for port in model.graph.input}
    values = {key: eval(settings.get(key, "None"), {"np": np, **feeds}) for key in ("call", "expected", "error")}
    expected = values["expected"] and [
        typed(*pair) for pair in zip(values["expected"], model.graph.output, strict=True)
    ]
    kind, trigger, effect = heading.split(" | ")
    call = values["call"] or name.partition("-")[0]
    return Case(name, kind, trigger, effect, call, model, feeds, expected, values["error"] or "")


def cases() -> list[Case]:
    texts = {tool: re.split("^## ", (CASES / f"{tool}.txt").read_text("utf-8"), flags=re.M)[1:] for tool in TOOLS}
    return [parsed(f"{tool}-{i}", text) for tool in TOOLS for i, text in enumerate(texts[tool], 1)]


def rows(page: str) -> list[str]:
    return re.findall(r"^\| \w+-\d+ \|.*$", page, re.MULTILINE)


def session(model: onnx.ModelProto, level: str, saved: str = "") -> Any:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.intra_op_num_threads, options.log_severity_level = saved, 1, 4
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def unoptimized_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    return session(model, "ORT_DISABLE_ALL").run(None, feeds)


def reference(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    return ReferenceEvaluator(model).run(None, feeds)


def on_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    return session(model, "ORT_ENABLE_ALL").run(None, feeds)


def on_openvino(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    core = import_module("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    results = compiled(feeds)
    return [results[port] for port in compiled.outputs]


def saved_by_onnxruntime(model: onnx.ModelProto) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        session(model, "ORT_ENABLE_BASIC", f"{folder}/model.onnx")
        return onnx.load(f"{folder}/model.onnx")


def fused_by_onnxscript(model: onnx.ModelProto) -> onnx.ModelProto:
    ir = import_module("onnxscript").ir
    loaded = ir.from_proto(model)
    import_module("onnxscript.rewriter.onnx_fusions").fuse(loaded)
    return ir.to_proto(loaded)


RUNTIMES: dict[str, Runtime] = {"onnxruntime": on_onnxruntime, "openvino": on_openvino}
OPTIMIZERS: dict[str, Callable[[onnx.ModelProto], onnx.ModelProto]] = {
    "onnxruntime, saving": saved_by_onnxruntime,
    "onnxscript": lambda model: import_module("onnxscript.optimizer").optimize(model),
    "onnxscript, fusing": fused_by_onnxscript,
    "onnxslim": lambda model: import_module("onnxslim").slim(model),
    "onnxsim": lambda model: import_module("onnxsim").simplify(model)[0],
    "onnxoptimizer": lambda model: import_module("onnxoptimizer").optimize(model),
}
"""A case calls the one that is named after its tool, unless it has the setting `call`."""


def difference(actual: list[np.ndarray], expected: list[np.ndarray]) -> str:
    """Integers must be equal. A float must be off by a hundredth of its size, which no rounding explains."""
    if len(actual) != len(expected):
        return f"{len(actual)} outputs instead of {len(expected)}"
    for new, old in zip(map(np.asarray, actual), expected):
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            return f"{new.dtype}{list(new.shape)} instead of {old.dtype}{list(old.shape)}"
        if not (np.array_equal(new, old) if old.dtype.kind in "biu" else np.allclose(new, old, 0.01, 1e-4)):
            return f"{new.tolist()} instead of {old.tolist()}"
    return ""


def witness_of(case: Case) -> Runtime:
    onnx.checker.check_model(case.model, full_check=True)
    objections = []
    for witness in (unoptimized_onnxruntime, reference):
        try:
            results = witness(case.model, case.feeds)
            objection = difference(results, case.expected) if case.expected else ""
        except Exception as error:
            objection = brief(str(error))
        if not objection:
            return witness
        objections.append(objection)
    sys.exit(f"no witness: {'; '.join(objections)}")


def observed(case: Case) -> tuple[str, str]:
    """The kind of what the tool does wrong, if anything, and the details."""
    witness = witness_of(case)
    print(CALLING, flush=True)
    signal.alarm(PATIENCE)
    stage = "crash"
    try:
        if case.call in RUNTIMES:
            results = RUNTIMES[case.call](case.model, case.feeds)
        else:
            after = OPTIMIZERS[case.call](onnx.ModelProto.FromString(case.model.SerializeToString()))
            stage = "invalid"
            # A wrong shape often leaves a stale declaration too, which no runtime minds.
            onnx.checker.check_model(after, full_check=case.kind == "invalid")
            results = witness(after, case.feeds)
            if (names := [port.name for port in after.graph.output]) != [port.name for port in case.model.graph.output]:
                return stage, f"the outputs are now {names}"
    except Exception as error:
        return stage, " ".join(f"{type(each).__name__}: {each}" for each in chain_of(error))
    seen = difference(results, case.expected) if case.expected else ""
    return ("wrong", f"{seen}, by {witness.__name__}") if seen else ("nothing", "")


def chain_of(error: BaseException | None) -> list[BaseException]:
    """The first cause first."""
    return [*chain_of(error.__cause__), error] if error else []


def brief(text: str) -> str:
    return " ".join(text.split())[:240]


def show(case: Case) -> None:
    """What the process of one case does. Its last line is the kind that it observed, and the details."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules.update(graphcert=None, openvino_telemetry=None)  # So neither can be imported.
    warnings.simplefilter("ignore")
    kind, details = observed(case)
    print(f"\n{kind}: {' '.join(details.split())}")


def verdict(case: Case, code: int, output: str, errors: str) -> tuple[bool, str]:
    """Whether its process has shown the row's fault and no other, and what it has shown."""
    if CALLING not in output or code > 0:
        return False, brief(errors[-240:])
    seen = f"crash: {signal.Signals(-code).name}" if code else output.splitlines()[-1]
    return seen.startswith(f"{case.kind}: ") and case.error in seen, brief(seen)


def confirm(case: Case) -> tuple[bool, str]:
    command = [sys.executable, __file__, "--show", case.name]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return verdict(case, done.returncode, done.stdout, done.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(TOOLS)}")
    parser.add_argument("--show", metavar="ROW", help="run that case in this process, as under a debugger")
    args, known = parser.parse_args(), {case.name: case for case in cases()}
    if unknown := {*args.names} - {*TOOLS, *known} or {args.show} - {None, *known}:
        parser.error(f"no such tool or row: {', '.join(sorted(unknown))}")
    if args.show:
        show(known[args.show])
        return 0
    odd = set(rows(PAGE.read_text("utf-8"))) ^ {case.row for case in known.values()}
    for row in sorted(odd):
        print(f"in only one of the table and the cases: {row}")
    chosen = [case for name, case in known.items() if not args.names or {name, name.partition("-")[0]} & {*args.names}]
    tools = dict.fromkeys(["onnx", "onnxruntime", *(case.name.partition("-")[0] for case in chosen)])
    print(", ".join(f"{tool} {version(tool)}" for tool in tools))
    confirmed = 0
    for case in chosen:
        is_confirmed, seen = confirm(case)
        confirmed += is_confirmed
        print(f"{case.name} {'confirmed' if is_confirmed else 'NOT CONFIRMED'}, {seen}", flush=True)
    print(f"{confirmed} of {len(chosen)} confirmed")
    return int(bool(odd) or confirmed < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
