"""Failures as folders. docs/fuzz.md describes the format."""

import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
from pathlib import Path

import onnx
import onnx.printer

from graphcert.fuzz.case import Case, Failure, Subject
from graphcert.graph.arrays import read_arrays, write_arrays
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.files import replacing
from graphcert.graph.formats import parse_text
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto

FORMAT = 1
SCRIPT = "repro.py"
_INDEX = "case.json"
_EXACT = "before.onnx"


def replay_line(subject: Subject, folder: Path) -> str:
    allow = [f"--allow={','.join(sorted(subject.allowed))}"] if subject.allowed else []
    return shlex.join(["graphcert", "fuzz", f"--{subject.role}={subject.target}", *allow, f"--replay={folder}"])


def save(failure: Failure, subject: Subject, out: Path) -> Path:
    """Into the folder of its signature, which appears whole or not at all."""
    digest = hashlib.sha256(f"{subject.target} {failure.signature}".encode()).hexdigest()[:8]
    folder = out / "-".join([*re.findall(r"[A-Za-z0-9_]+", failure.signature[:60]), digest])
    case, partial = failure.case, out / f".{secrets.token_hex(6)}.partial"
    index = {"format": FORMAT, "target": subject.target, "role": subject.role, "allow": sorted(subject.allowed)}
    index |= {"key": failure.key, "kind": failure.kind, "message": failure.message, "nodes": failure.nodes}
    index |= {"seed": case.seed, "order": case.order, "replay": replay_line(subject, folder)}
    try:
        partial.mkdir(parents=True)
        for name, model in (("before", case.model), ("after", failure.after)):
            if model is not None:
                (partial / f"{name}.onnxtxt").write_text(_text(onnx.load_model_from_string(model)) + "\n", "utf-8")
        if from_text(case.model) != case.model:
            (partial / _EXACT).write_bytes(case.model)
        if case.inputs is not None:
            write_arrays(partial / "inputs.npz", case.inputs)
        (partial / _INDEX).write_text(json.dumps(index, indent=1) + "\n", "utf-8")
        (partial / "replay.txt").write_text(f"{index['replay']}\n", "utf-8", "surrogateescape")
        add_script(partial, failure)
        if folder.exists():
            folder.rename(partial.with_suffix(".old"))
        partial.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None
    finally:
        for left in (partial, partial.with_suffix(".old")):
            shutil.rmtree(left, ignore_errors=True)
    return folder


def add_script(folder: Path, failure: Failure) -> None:
    """Unless the folder has one."""
    if failure.script and not (folder / SCRIPT).exists():
        with replacing(folder / SCRIPT) as file:
            file.write(failure.script.encode(errors="backslashreplace"))


def parsed(model: bytes) -> onnx.ModelProto | None:
    """What comes back when a model is printed as ONNX text and parsed."""
    try:
        return parse_text(_text(onnx.load_model_from_string(model)))
    except ModelError:
        return None


def from_text(model: bytes) -> bytes | None:
    """The same, as `load` would give it."""
    proto = parsed(model)
    try:
        return None if proto is None else to_proto(read_model(proto)).SerializeToString()
    except ModelError:
        return None


def prints_alike(model: bytes) -> bool:
    proto = parsed(model)
    return proto is not None and _text(proto) == _text(onnx.load_model_from_string(model))


def _text(model: onnx.ModelProto) -> str:
    try:
        return onnx.printer.to_text(model)
    except (ValueError, RuntimeError) as error:  # A target may write what is not UTF-8, or half a tensor.
        return f"# It cannot be printed: {error!a}"


def saved(out: Path) -> list[Path]:
    return sorted(path.parent for path in out.glob(f"[!.]*/{_INDEX}"))


def is_case(folder: Path) -> bool:
    return os.path.isfile(folder / _INDEX)


def load(folder: Path) -> Case:
    """The case, with its folder as its label."""
    index, inputs = _index(folder), folder / "inputs.npz"
    source = folder / _EXACT if (folder / _EXACT).exists() else folder / "before.onnxtxt"
    model = to_proto(read_model(source)).SerializeToString()
    arrays = read_arrays(inputs) if inputs.exists() else None
    return Case(model, index["seed"], tuple(index["order"]), arrays, str(folder))


def key_in(folder: Path) -> object:
    """The key that the case was saved under. Those of earlier releases have none."""
    return _index(folder).get("key")


def _index(folder: Path) -> dict:  # type: ignore[type-arg]
    path = folder / _INDEX
    try:
        index = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    match index:
        case {"format": 1, "nodes": int(), "seed": int(seed), "order": [*order]} if seed >= 0 and all(
            isinstance(name, str) for name in order
        ):
            return dict(index)
        case {"format": int(version)} if version > FORMAT:
            raise InputError(f"{path} has format {version}, which needs a newer graphcert")
    raise InputError(f"{path} is not a saved case")
