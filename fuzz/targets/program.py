"""A program as a target: `--command 'tool {in} {out}'`."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import onnx

from graphcert.fuzz import causes
from graphcert.fuzz.sandbox import fate
from graphcert.graph.errors import InputError, Unsupported

DECLINED = 77
"""The exit status with which a program declines a model. Test harnesses use it for a skipped test."""

_LAST_BYTES = 1 << 16

_SOURCE = """\
import os
import subprocess
import tempfile

COMMAND = {words!r}
FOLDER = {folder!r}


def optimize(model):
    with tempfile.TemporaryDirectory() as scratch:
        source, result = os.path.join(scratch, "in.onnx"), os.path.join(scratch, "out.onnx")
        onnx.save(model, source)
        words = [word.replace("{{in}}", source).replace("{{out}}", result) for word in COMMAND]
        done = subprocess.run(words, cwd=FOLDER if os.path.isdir(FOLDER) else None, timeout={patience:g})
        if done.returncode == {declined}:  # It declines the model.
            return model
        done.check_returncode()
        return onnx.load(result)
"""


@dataclass
class NoResult(Exception):
    """A program gave no model. `symptom` is how it ended, and `gist` what it said, if anything."""

    kind: str
    message: str
    symptom: str
    gist: str = ""


@dataclass(frozen=True)
class Program:
    """Called as a function from ModelProto to ModelProto. It runs in the `folder`, and the sandbox ends it in time."""

    words: tuple[str, ...]
    folder: str

    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        written = model.SerializeToString()
        with tempfile.TemporaryDirectory() as scratch:
            source, result, out, err = (Path(scratch, name) for name in ("in.onnx", "out.onnx", "stdout", "stderr"))
            source.write_bytes(written)
            words = [word.replace("{in}", str(source)).replace("{out}", str(result)) for word in self.words]
            # Files, since a process that the program leaves behind would keep a pipe open.
            with out.open("wb") as stdout, err.open("wb") as stderr:
                try:
                    code = subprocess.call(
                        words, cwd=self.folder or None, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
                    )
                except OSError as error:
                    raise InputError(f"cannot run {words[0]}: {error.strerror}") from None
            if code == DECLINED:
                raise Unsupported
            if not code and result.is_file():
                return _read(result)
            output = _end_of(err).strip() or _end_of(out)
        said, gist = causes.of_output(output.replace(scratch, "."), causes.names_in(written))
        if code < 0:
            kind, what, symptom = "abort", f"it died ({fate(code)})", fate(code)
        elif code:
            kind, what, symptom = "crash", f"it exited with {code}", f"exit {code}"
        else:
            kind, what, symptom = "crash", "it exited with 0, and wrote no model", "no output"
        raise NoResult(kind, f"{what}: {said}" if said else what, symptom, gist)

    def source(self, patience: float) -> str:
        return _SOURCE.format(words=list(self.words), folder=self.folder, patience=patience, declined=DECLINED)


def program(command: str, folder: str) -> Program:
    """The command is split as a shell would, but nothing in it is expanded."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"cannot split --command {command!r}: {str(error).lower()}") from None
    for placeholder, meaning in (("{in}", "the model to read"), ("{out}", "the model to write")):
        if not any(placeholder in word for word in words[1:]):
            raise InputError(f"--command needs {placeholder}, for {meaning}, as in 'tool {{in}} {{out}}'")
    if any(re.fullmatch(r"[<>] ?\{(in|out)\}", text) for text in (*words, *map(" ".join, pairwise(words)))):
        raise InputError("--command is run without a shell; to redirect, use \"sh -c 'tool < {in} > {out}'\"")
    if not shutil.which(os.path.join(folder, words[0]) if os.sep in words[0] else words[0]):
        is_there = Path(folder, words[0]).is_file()
        problem = "it is not executable" if os.sep in words[0] else f"to run the file here, say ./{words[0]}"
        raise InputError(f"cannot run {words[0]}: {problem if is_there else 'there is no such program'}")
    return Program(tuple(words), folder)


def _read(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path)
    except Exception as error:  # It may be anything, and so may what it names as external data.
        message = f"what it wrote cannot be read as a model: {' '.join(str(error).split())[:200]}"
        raise NoResult("failure", message, "unreadable output") from None


def _end_of(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LAST_BYTES))
        return file.read().decode(errors="replace")
