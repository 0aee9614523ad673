"""The flags that commands share, and reading what users type in them."""

import json
import os
import re
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from graphcert.graph.errors import InputError
from graphcert.graph.files import replacing

N = TypeVar("N", int, float)

Names = list[str] | None
Dims = Annotated[Names, typer.Option("--dim", metavar="NAME=N|LO:HI", help="Fix or bound a symbolic dim.")]
Ranges = Annotated[Names, typer.Option("--range", metavar="INPUT=LO:HI", help="Bound an input's values.")]
Samples = Annotated[
    list[Path] | None,
    typer.Option("--inputs", metavar="FILE.npz|DIR", help="Sample inputs, besides the generated ones."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the report for programs.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the report for people.")]
Counterexample = Annotated[
    Path | None, typer.Option(metavar="FILE.npz", help="Where the inputs that show it go; else to a temporary file.")
]
Target = Annotated[
    str,
    typer.Option(
        metavar="T",
        help="graphcert, prover, onnxsim, onnxslim, onnxscript, onnxoptimizer, onnxruntime, gpu, sim, "
        "or module:function.",
    ),
]
Seconds = Annotated[float | None, typer.Option(metavar="S", help="How long to search; by default 60.")]
Graphs = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after so many graphs.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Graphs tried at once; by default one a core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where failures are saved, each in a folder.")]
Patience = Annotated[float, typer.Option("--timeout", metavar="S", help="After this long on one graph, it has hung.")]


def names(options: Names) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def cases(options: Names) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for option in options or ():
        name, _, sizes = option.rpartition("=")
        # No leading zeros, or 1,024 would be the sizes 1 and 24.
        if not name or not names([sizes]) or not all(re.fullmatch(r"0|[1-9](_?\d){,18}", s) for s in names([sizes])):
            raise InputError(f"--specialize takes NAME=1,2,4, with no comma inside a size, not {option!r}")
        found.setdefault(name.strip(), []).extend(map(int, names([sizes])))
    return found


def bounds(flag: str, options: Names, number: Callable[[str], N]) -> dict[str, tuple[N, N]]:
    found: dict[str, tuple[N, N]] = {}
    for option in options or ():
        name, _, ends = option.rpartition("=")
        ends = ends.replace("\N{MINUS SIGN}", "-")  # As pasted from a paper. A refusal would show what looks right.
        try:
            low, high = map(number, ends.split(":") if ":" in ends else (ends, ends))
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"{flag} takes NAME=N or NAME=LO:HI{' in digits' * (number is int)}, not {option!r}")
        if found.setdefault(name.strip(), (low, high)) != (low, high):
            raise InputError(f"{flag} gives {name.strip()!r} twice")
    return found


def check_targets(targets: list[Path | None], sources: list[Path]) -> None:
    """Refuse, before any work, a file that cannot be written or that would overwrite another of this command."""
    taken = set(map(os.path.realpath, sources))
    for path in filter(None, targets):
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            cause = "it is a folder" if os.path.isdir(path) else f"there is no folder {path.parent}"
            raise InputError(f"cannot write {path}: {cause}")
        try:
            device = stat.S_ISCHR(path.stat().st_mode)
        except FileNotFoundError:
            device = False
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        if os.path.realpath(path) in taken and not device:
            raise InputError(f"cannot write {path}: this command also uses that file for something else")
        taken.add(os.path.realpath(path))


def write_json(path: Path | None, content: Mapping[str, Any]) -> None:
    if path is not None:
        with replacing(path) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")


def write_html(path: Path | None, page: Callable[[], str]) -> None:
    """The page is made only if it is wanted."""
    if path is not None:
        content = page().encode()
        with replacing(path) as file:
            file.write(content)
