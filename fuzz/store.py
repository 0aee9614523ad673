"""Failures as folders. docs/fuzz.md describes the format."""

import hashlib
import json
import re
import secrets
import shlex
import shutil
from pathlib import Path

import onnx
import onnx.printer

from graphcert.fuzz.case import Case, Failure, Subject
from graphcert.graph.arrays import read_arrays, write_arrays
from graphcert.graph.errors import InputError
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto

FORMAT = 1
_INDEX = "case.json"


def replay_line(subject: Subject, folder: Path) -> str:
    allow = [f"--allow={','.join(sorted(subject.allowed))}"] if subject.allowed else []
    return shlex.join(["graphcert", "fuzz", f"--{subject.role}={subject.target}", *allow, f"--replay={folder}"])


def save(failure: Failure, subject: Subject, out: Path) -> Path:
    """Into the folder of its signature, which appears whole or not at all. It replaces only a larger case."""
    digest = hashlib.sha256(f"{subject.target} {failure.signature}".encode()).hexdigest()[:8]
    folder = out / "-".join([*re.findall(r"[A-Za-z0-9_]+", failure.signature[:60]), digest])
    if (folder / _INDEX).is_file() and _index(folder)["nodes"] <= failure.nodes:
        return folder
    case, partial = failure.case, out / f".{secrets.token_hex(6)}.partial"
    index = {"format": FORMAT, "target": subject.target, "role": subject.role, "allow": sorted(subject.allowed)}
    index |= {"key": failure.key, "kind": failure.kind, "message": failure.message, "nodes": failure.nodes}
    index |= {"seed": case.seed, "order": case.order, "replay": replay_line(subject, folder)}
    try:
        partial.mkdir(parents=True)
        for name, model in (("before", case.model), ("after", failure.after)):
            if model is not None:
                text = onnx.printer.to_text(onnx.load_model_from_string(model))
                (partial / f"{name}.onnxtxt").write_text(text + "\n", "utf-8")
        if case.inputs is not None:
            write_arrays(partial / "inputs.npz", case.inputs)
        (partial / _INDEX).write_text(json.dumps(index, indent=1) + "\n", "utf-8")
        (partial / "replay.txt").write_text(f"{index['replay']}\n", "utf-8", "surrogateescape")
        if folder.exists():
            folder.rename(partial.with_suffix(".old"))
        partial.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None
    finally:
        for left in (partial, partial.with_suffix(".old")):
            shutil.rmtree(left, ignore_errors=True)
    return folder


def saved(out: Path) -> list[Path]:
    return sorted(path.parent for path in out.glob(f"[!.]*/{_INDEX}"))


def load(folder: Path) -> Case:
    index, inputs = _index(folder), folder / "inputs.npz"
    model = to_proto(read_model(folder / "before.onnxtxt")).SerializeToString()
    return Case(model, index["seed"], tuple(index["order"]), read_arrays(inputs) if inputs.exists() else None)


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
