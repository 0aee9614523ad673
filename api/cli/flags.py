"""The flags that commands share, and reading what users type in them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from graphcert.graph.errors import InputError

N = TypeVar("N", int, float)

RepeatedFlag = list[str] | None
DimFlags = Annotated[
    RepeatedFlag, typer.Option("--dim", metavar="NAME=N|LO:HI", help="Fix or bound dims. Takes commas and globs.")
]
Ranges = Annotated[
    RepeatedFlag, typer.Option("--range", metavar="INPUT=LO:HI", help="Bound inputs' values. Takes commas and globs.")
]
Masks = Annotated[
    RepeatedFlag,
    typer.Option(
        "--mask",
        metavar="INPUT=KIND",
        help="It holds 0 and 1: any pattern, only ones, or rows padded on the right or left. Takes commas and globs.",
    ),
]
Outputs = Annotated[
    RepeatedFlag, typer.Option("--outputs", metavar="A,B", help="Only these outputs or inner values. Takes globs.")
]
Settings = Annotated[
    RepeatedFlag,
    typer.Option("--set", metavar="INPUT=VALUE", help="Make an input a constant: a number, [a, list] or FILE.npy."),
]
Freeze = Annotated[bool, typer.Option("--freeze", help="Make every input that has a default a constant.")]
Dynamic = Annotated[
    RepeatedFlag,
    typer.Option("--dynamic", metavar="INPUT[AXIS]=NAME", help="Free a fixed batch axis. Takes commas and globs."),
]
TrustDeclared = Annotated[
    bool, typer.Option("--trust-declared", help="Believe the file's types for the results of ops without a definition.")
]
Rules = Annotated[
    list[Path] | None, typer.Option("--rules", metavar="FILE.py", help="Your own rules and ops. The file is run.")
]
Samples = Annotated[
    list[Path] | None,
    typer.Option("--inputs", metavar="FILE.npz|DIR", help="Sample inputs, besides the generated ones."),
]
MaxError = Annotated[
    float | None,
    typer.Option(metavar="E", help="The error to accept, as a share: by default 0.1 for --lossy, and 0.02 for --fix."),
]
Effort = Annotated[
    float, typer.Option(metavar="N", help="Scales the work for optional trials. No proof depends on it.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the report for programs.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the report for people.")]
Counterexample = Annotated[
    Path | None, typer.Option(metavar="FILE.npz", help="Where the inputs that show it go; else to a temporary file.")
]
TargetFlag = Annotated[
    str | None,
    typer.Option(
        metavar="T",
        help="graphcert (the default), prover, onnxsim, onnxslim, onnxscript, onnxoptimizer, onnxruntime, gpu, sim, "
        "or module:function.",
    ),
]
RuntimeFlag = Annotated[
    str | None,
    typer.Option(metavar="R", help="Judge a runtime: onnxruntime[:PROVIDER], openvino, gpu, sim, or module:function."),
]
CommandFlag = Annotated[
    str | None,
    typer.Option(metavar="'TOOL {in} {out}'", help="The target is this program. It is run without a shell."),
]
Corpus = Annotated[
    list[Path] | None, typer.Option(metavar="PATH", help="A model, or a folder of them, to take seeds from.")
]
Known = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Findings that do not fail the run: an earlier JSON report, or a list of keys."),
]
Allow = Annotated[
    RepeatedFlag,
    typer.Option(
        metavar="A,B",
        help="What the target changes on purpose: unused-inputs, defaults, rename, reorder, dims, "
        "interface (those five), widen.",
    ),
]
Ops = Annotated[RepeatedFlag, typer.Option(metavar="OP,OP", help="The ops that the target supports; by default all.")]
Dtypes = Annotated[RepeatedFlag, typer.Option(metavar="T,T", help="The types that it supports, such as float32.")]
Opsets = Annotated[RepeatedFlag, typer.Option(metavar="N,LO:HI", help="The opsets that it supports.")]
Seconds = Annotated[float | None, typer.Option(metavar="S", help="How long to search; by default 60.")]
Graphs = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after so many graphs.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Graphs tried at once; by default one a core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where failures are saved, each in a folder.")]
Patience = Annotated[float, typer.Option("--timeout", metavar="S", help="After this long on one graph, it has hung.")]


def names(options: RepeatedFlag) -> list[str]:
    """The names in the options, which may be joined by commas."""
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def assignments(options: RepeatedFlag) -> Iterator[tuple[str, str, str]]:
    """Each NAME=VALUE's option as it was typed, its name and its value. The name is empty if there is no `=`.

    They may be joined by commas. A comma ahead of the first `=` belongs to the name, as in `max(a,b)=4`.
    """
    for option in options or ():
        for part in re.findall(r"([^=]*=[^,]*|.+),?", option.strip(), re.DOTALL) or [""]:
            name, _, value = part.rpartition("=")
            yield option, name.strip(), value.strip()


def cases(options: RepeatedFlag) -> dict[str, list[int]]:
    """The sizes that `--specialize` gives each dim."""
    sizes: dict[str, list[int]] = {}
    for option in options or ():
        name = ""
        for part in names([option]) or [""]:
            named, _, size = part.rpartition("=")
            name = named.strip() or name
            # No leading zeros, or 1,024 would be the sizes 1 and 24.
            if not name or not re.fullmatch(r"0|[1-9](_?\d){,18}", size.strip()):
                raise InputError(f"--specialize takes NAME=1,2,4, with no comma inside a size, not {option!r}")
            sizes.setdefault(name, []).append(int(size))
    return sizes


def masks(options: RepeatedFlag) -> dict[str, str]:
    """The kind that `--mask` gives each input."""
    by_name: dict[str, str] = {}
    for option, name, kind in assignments(options):
        if not name:
            raise InputError(f"--mask takes INPUT=any, ones, right or left, not {option!r}")
        if by_name.setdefault(name, kind) != kind:
            raise InputError(f"--mask gives {name!r} twice")
    return by_name


def axes(options: RepeatedFlag) -> dict[str, str]:
    """The name that `--dynamic` gives each axis."""
    by_axis: dict[str, str] = {}
    for option, axis, name in assignments(options):
        if not axis:
            raise InputError(f"--dynamic takes 'INPUT[AXIS]=NAME', as in 'x[0]=batch', not {option!r}")
        if by_axis.setdefault(axis, name) != name:
            raise InputError(f"--dynamic gives {axis!r} twice")
    return by_axis


def settings(options: RepeatedFlag) -> dict[str, object]:
    """The value that `--set` gives each input: a file, a list, or text that the input's type gives a meaning."""
    by_name: dict[str, object] = {}
    for option in options or ():
        # A comma within a list joins nothing: no `=` follows before the list ends.
        for part in re.split(r",(?=[^=,]*=)", option):
            name, _, text = (side.strip() for side in part.partition("="))
            if not name or not text:
                raise InputError(f"--set takes INPUT=VALUE, not {option!r}")
            if by_name.setdefault(name, value := _value(text)) != value:
                raise InputError(f"--set gives {name!r} twice")
    return by_name


def files(values: Mapping[str, object]) -> list[Path]:
    """Those among the values of `--set`."""
    return [value for value in values.values() if isinstance(value, Path)]


def _value(text: str) -> object:
    if text.lower().endswith((".npy", ".npz", ".pb")):
        return Path(text)
    if not text.startswith(("[", '"')):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"--set takes a list as JSON writes it, such as [1, 2], not {text[:80]!r}") from None


def bounds(flag: str, options: RepeatedFlag, number: Callable[[str], N]) -> dict[str, tuple[N, N]]:
    """The ends that `--dim` or `--range` gives each name. A single number is both ends."""
    by_name: dict[str, tuple[N, N]] = {}
    for option, name, ends in assignments(options):
        ends = ends.replace("\N{MINUS SIGN}", "-")  # As pasted from a paper. A refusal would show what looks right.
        try:
            low, high = map(number, ends.split(":") if ":" in ends else (ends, ends))
        except ValueError:
            name = ""
        if not name:
            digits = " in digits" if number is int else ""
            raise InputError(f"{flag} takes NAME=N or NAME=LO:HI{digits}, not {option!r}")
        if by_name.setdefault(name, (low, high)) != (low, high):
            raise InputError(f"{flag} gives {name!r} twice")
    return by_name
