"""The files that a command writes. Each is checked before any work is done, and replaced only once it is whole."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from graphcert.graph import suffixes
from graphcert.graph.errors import InputError
from graphcert.graph.files import replacing, reserving

if TYPE_CHECKING:  # It imports onnx, for which `--help` should not wait.
    from graphcert.graph.write import Written


def reserved(
    sources: Iterable[Path | None],
    *,
    model: Path | None = None,
    original: Path | None = None,
    arrays: Path | None = None,
    report: Path | None = None,
    html: Path | None = None,
) -> AbstractContextManager[None]:
    """A context for a command's work, which first refuses a file that cannot be written, or that the command also uses.

    Only the `model` may take the place of the `original`. A folder among the `sources` stands for its files.
    """
    formats = ((model, suffixes.ONNX), (arrays, suffixes.NPZ), (report, suffixes.JSON), (html, suffixes.HTML))
    targets = [(path, written) for path, written in formats if path is not None]
    read = [file for path in sources if path for file in (path.glob("*") if os.path.isdir(path) else [path])]
    taken = set(map(os.path.realpath, read))
    for path, written in targets:
        is_original = original is not None and os.path.realpath(path) == os.path.realpath(original)
        is_taken = os.path.realpath(path) in taken or (is_original and written != suffixes.ONNX)
        if is_taken and not (os.path.exists(path) and path.is_char_device()):
            raise InputError(f"cannot write {path}: this command also uses that file for something else")
        suffixes.check_output_suffix(path, written)
        taken.add(os.path.realpath(path))
    return reserving(path for path, _ in targets)


def write_json(path: Path | None, content: Mapping[str, Any]) -> None:
    """Write the report for programs, if there is a `path` for it."""
    if path is not None:
        with replacing(path) as file:
            fields = ",\n".join(f" {json.dumps(key)}: {_spelled(key, value)}" for key, value in content.items())
            file.write(f"{{\n{fields}\n}}\n".encode())


def _spelled(key: str, value: Any) -> str:
    """A certificate's trail is for programs, and would be three times as large with a line for each number."""
    return (
        json.dumps(value, separators=(",", ":")) if key == "trail" else json.dumps(value, indent=1).replace("\n", "\n ")
    )


def write_html(path: Path | None, page: Callable[[], str]) -> None:
    """Make and write the report for people, if there is a `path` for it."""
    if path is not None:
        content = page().encode()
        with replacing(path) as file:
            file.write(content)


def written_lines(written: "Written | None") -> Iterator[str]:
    """The lines that say where a model went, and how large it is."""
    if written is not None:
        sizes = " -> ".join(decimal(size) for size in (written.size_before, written.size) if size is not None)
        yield f"wrote {written.path}: {sizes}"
        yield from (f"its weights are in {path}; ship that file beside it" for path in written.data_files)
