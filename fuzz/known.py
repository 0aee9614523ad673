"""`--known FILE`: the findings that do not fail a run. The file is the JSON report of an earlier one, or lists keys."""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from graphcert.fuzz import causes, store
from graphcert.fuzz.case import Case, Failure
from graphcert.fuzz.targets.changes import place_of_ops
from graphcert.graph.dtypes import Array
from graphcert.graph.errors import GraphcertError, InputError
from graphcert.graph.read import read_model

FORMAT = 1
"""That of the reports."""

_KEY = re.compile(r"[a-z]+-[\w.-]+")
_RAISED = re.compile(r"it raised (\w+) at \S+: (.*)")
_INTENDED = {"input-gone": "defaults unused-inputs rename", "order": "reorder", "input-shape": "dims"}


@dataclass(frozen=True)
class Known:
    """A finding of an earlier run, with the `case` that showed it if that is to be had.

    `name` is its key. A report of the first release has none, so there it is its folder's name, and `keys` are those
    that it may have now. It is the `target`'s, if the report has several.
    """

    name: str
    keys: frozenset[str]
    case: Case | None = None
    kind: str = ""
    message: str = ""
    target: str | None = None

    def is_still(self, fault: Failure) -> bool:
        """Whether what its case does now is the same finding. Other ops may come of it, but all else is news."""
        if self.name in self.keys:
            went = causes.key_of(fault.signature.partition(causes.ARROW)[0])
            return fault.key == self.name or (causes.BAR in fault.signature and self.name.partition("-to-")[0] == went)
        if fault.kind != self.kind:
            return False
        was, now = (_RAISED.sub(r"\1 \2", text) for text in (self.message, fault.message))
        return self.kind != "crash" or causes.gist(was) == causes.gist(now)


def read_known(path: Path, out: Path) -> list[Known]:
    """A finding that comes without its case gets the one that is saved under `out`, if there is any."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; --known takes a JSON report or a list of keys") from None
    findings = list(_reported(text, path) if text.lstrip().startswith(("{", "[")) else _listed(text, path))
    folders = {str(store.key_in(folder)): folder for folder in store.saved(out)}
    return [
        replace(known, case=store.load(folders[known.name])) if not known.case and known.name in folders else known
        for known in {(known.target, known.name): known for known in findings}.values()
    ]


def packed(case: Case) -> dict[str, Any]:
    """The case as a report holds it, so that a later run can replay it when its folder is gone."""
    inputs = None if case.inputs is None else {name: _encoded(_tensor(x)) for name, x in case.inputs.items()}
    return {"model": _encoded(case.model), "inputs": inputs, "seed": case.seed, "order": list(case.order)}


def _tensor(x: Array) -> bytes:
    serialized: bytes = onnx.numpy_helper.from_array(x).SerializeToString()
    return serialized


def _encoded(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _decoded(text: object) -> bytes:
    return zlib.decompress(base64.b64decode(str(text)))


def _unpacked(entry: object) -> Case:
    match entry:
        case {"model": model, "inputs": dict() | None as inputs, "seed": int(seed), "order": [*order]} if seed >= 0:
            read_model(onnx.load_model_from_string(_decoded(model)))
            tensors = {name: onnx.TensorProto.FromString(_decoded(text)) for name, text in (inputs or {}).items()}
            arrays = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}
            return Case(_decoded(model), seed, tuple(map(str, order)), None if inputs is None else arrays)
    raise ValueError("it lacks a part")


def _listed(text: str, path: Path) -> Iterator[Known]:
    for number, line in enumerate(text.splitlines(), 1):
        if key := line.partition("#")[0].strip().removeprefix("key:").strip():
            if not _KEY.fullmatch(key):
                raise InputError(f"{path}, line {number}: {key[:80]!r} is not a key; a comment starts with #")
            yield Known(key, frozenset([key]))


def _reported(text: str, path: Path) -> Iterator[Known]:
    """What the earlier run did not see is still known, but not what it found to be fixed."""
    try:
        report = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    match report:
        case {"format": int(version)} if version > FORMAT:
            raise InputError(f"{path} has format {version}, which needs a newer graphcert")
        case {"format": 1, "failures": [*failures]} if all(_is_failure(entry) for entry in failures):
            targets, unseen = (_texts(report.get(name)) for name in ("targets", "not_seen"))
            yield from (Known(key, frozenset([key])) for key in unseen)
            for entry in failures:
                yield replace(_known(entry, path), target=entry.get("target") if len(targets) > 1 else None)
        case _:
            raise InputError(f"{path} is not a report of fuzz or certify")


def _texts(value: object) -> Sequence[str]:
    return [text for text in value if isinstance(text, str)] if isinstance(value, list) else ()


def _is_failure(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    needed = ("key",) if "key" in entry else ("dir", "kind", "message")
    return all(isinstance(entry.get(name), str) for name in needed) and isinstance(entry.get("target", ""), str)


def _known(entry: Mapping[str, Any], path: Path) -> Known:
    if "key" in entry:
        try:
            return Known(entry["key"], frozenset([entry["key"]]), _unpacked(entry["case"]) if "case" in entry else None)
        except (ValueError, TypeError, KeyError, zlib.error, DecodeError, GraphcertError) as error:
            raise InputError(f"{path}: the case of {entry['key']} is damaged: {error}") from None
    name = Path(entry["dir"]).name
    folders = [folder for folder in (Path(entry["dir"]), path.parent / entry["dir"]) if store.is_case(folder)]
    keys = () if folders else _guessed_keys(name, entry["kind"], entry["message"])
    return Known(name, frozenset(keys), store.load(folders[0]) if folders else None, entry["kind"], entry["message"])


def _guessed_keys(folder: str, kind: str, message: str) -> Iterator[str]:
    """The name of a folder spells a family, and the ops that went and came, but not where those part."""
    family, *words = folder.split("-")[:-1] or [""]
    if raised := _RAISED.fullmatch(message):
        yield causes.key_of(f"crash {raised[1]} {causes.gist(raised[2])}")
    elif kind == "interface":
        meant = (word for rule, listed in _INTENDED.items() if f"{rule}-" in folder for word in listed.split())
        yield from (f"interface-{word}" for word in meant)
    else:
        family = "broken" if kind == "failure" else family
        died = re.findall(r"died \((\w+)\)", message)[:1]
        yield "-".join([family, *died, *words])
        for i in range(1, len(words)):
            yield causes.key_of(f"{family} {place_of_ops(words[:i], set(words[i:]) - {'nothing'})}")
