"""The command line. Each command imports what it needs, so that `--help` is quick."""

import gc
import json
import os
import shlex
import stat
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from graphcert import terminal
from graphcert.graph.errors import GraphcertError, InputError
from graphcert.graph.files import replacing

N = TypeVar("N", int, float)

app = typer.Typer(
    help="An ONNX optimizer whose every rewrite is checked.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Names = list[str] | None
Dims = Annotated[Names, typer.Option("--dim", metavar="NAME=N|LO:HI", help="Fix or bound a symbolic dim.")]
Ranges = Annotated[Names, typer.Option("--range", metavar="INPUT=LO:HI", help="Bound an input's values.")]
Samples = Annotated[
    list[Path] | None, typer.Option("--inputs", metavar="FILE.npz", help="Sample inputs, besides the generated ones.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the report for programs.")]


@app.command()
def optimize(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An .onnx file, or ONNX text in an .onnxtxt file.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="Replaced only once the result is whole.")],
    passes: Annotated[Names, typer.Option(metavar="A,B", help="Run only these passes or rules.")] = None,
    skip: Annotated[Names, typer.Option(metavar="A,B", help="Leave out these passes or rules.")] = None,
    enable: Annotated[Names, typer.Option(metavar="A,B", help="Add rules that are off by default.")] = None,
    specialize: Annotated[
        Names, typer.Option(metavar="NAME=1,2,4", help="Add a copy of the graph for each of these sizes of a dim.")
    ] = None,
    dim: Dims = None,
    value_range: Ranges = None,
    inputs: Samples = None,
    seed: Seed = 0,
    report: Json = None,
) -> None:
    """Rewrite a model, checking every rewrite and every pass."""
    dims, ranges = _bounds("--dim", dim, int), _bounds("--range", value_range, float)
    _check_targets([output, report], inputs or [])
    _check_targets([report], [source])
    with terminal.progress() as progress:
        from graphcert import optimizer

        result = optimizer.optimize(
            source,
            output,
            dims=dims,
            ranges=ranges,
            inputs=inputs or (),
            passes=None if passes is None else _names(passes),
            skip=_names(skip),
            enable=_names(enable),
            specialize=_cases(specialize),
            seed=seed,
            progress=progress,
        )
    _write_json(report, result.certificate.to_json())
    terminal.say([*terminal.certificate_lines(result.certificate), f"wrote {output}"])


@app.command()
def verify(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The original model.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The model that is to replace it.")],
    counterexample: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Where the inputs that show a difference go; else to a temporary file."),
    ] = None,
    nonfinite: Annotated[
        bool, typer.Option("--nonfinite", help="Try inf and NaN too, and require the same NaNs.")
    ] = False,
    lossy: Annotated[
        bool, typer.Option("--lossy", help="AFTER is an fp16 or quantized conversion: report its error.")
    ] = False,
    dim: Dims = None,
    value_range: Ranges = None,
    inputs: Samples = None,
    seed: Seed = 0,
    report: Json = None,
) -> None:
    """May AFTER replace BEFORE? Exits with 0 if so, 1 if not, and 3 if that cannot be told."""
    dims, ranges = _bounds("--dim", dim, int), _bounds("--range", value_range, float)
    _check_targets([counterexample, report], [before, after, *(inputs or [])])
    with terminal.progress() as progress:
        from graphcert.feeds import write_arrays
        from graphcert.verifier import verify_rewrite

        found = verify_rewrite(
            before,
            after,
            dims=dims,
            ranges=ranges,
            inputs=inputs or (),
            nonfinite=nonfinite,
            lossy=lossy,
            seed=seed,
            progress=progress,
        )
    lines = list(terminal.verification_lines(found))
    if found.counterexample is not None:
        path = counterexample or Path(tempfile.mkdtemp(prefix="graphcert-")) / "counterexample.npz"
        write_arrays(path, found.counterexample)
        words = ["graphcert", "run", after, "--inputs", path, "--output", "out.npz", *["--seed", seed] * bool(seed)]
        lines.append(
            "replay: " + shlex.join(f"./{w}" if isinstance(w, Path) and str(w)[0] == "-" else str(w) for w in words)
        )
    _write_json(report, found.to_json())
    terminal.say(lines)
    raise typer.Exit({"equivalent": 0, "different": 1, "inconclusive": 3}[found.verdict])


@app.command()
def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL")],
    output: Annotated[Path, typer.Option(metavar="OUT.npz", help="Where the outputs go, by name.")],
    inputs: Annotated[Path | None, typer.Option(metavar="IN.npz", help="The inputs, by name.")] = None,
    device: Annotated[str, typer.Option(metavar="cpu", help="Where to run.")] = "cpu",
    seed: Seed = 0,
) -> None:
    """Run a model in strict mode: every node's output is rounded to its declared type."""
    _check_targets([output], [model, *filter(None, [inputs])])
    with terminal.progress() as progress:
        from graphcert.feeds import write_arrays
        from graphcert.session import Session

        progress("reading the model")
        session = Session(model, device, seed=seed)
        progress("running")
        arrays: dict[str, Any] = {}
        for name, value in zip(session.output_names, session.run(None, inputs or {})):
            arrays |= {f"{name}.{i}": x for i, x in enumerate(value)} if isinstance(value, list) else {name: value}
        write_arrays(output, arrays)
    rows = [(name, f"{array.dtype}{list(array.shape)}") for name, array in arrays.items()]
    terminal.say([*terminal.columns(rows), f"wrote {output}"])


@app.command("passes")
def show_passes() -> None:
    """List the passes and their rules."""
    from graphcert.optimizer import list_passes

    terminal.say(terminal.pass_lines(list_passes()))


def _names(options: Names) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def _cases(options: Names) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for option in options or ():
        name, _, sizes = option.rpartition("=")
        if not name or not _names([sizes]) or not all(size.isdecimal() for size in _names([sizes])):
            raise InputError(f"--specialize takes NAME=1,2,4, not {option!r}")
        found.setdefault(name.strip(), []).extend(map(int, _names([sizes])))
    return found


def _bounds(flag: str, options: Names, number: Callable[[str], N]) -> dict[str, tuple[N, N]]:
    found: dict[str, tuple[N, N]] = {}
    for option in options or ():
        name, _, ends = option.rpartition("=")
        try:
            low, high = map(number, ends.split(":") if ":" in ends else (ends, ends))
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"{flag} takes NAME=N or NAME=LO:HI, not {option!r}")
        if found.setdefault(name.strip(), (low, high)) != (low, high):
            raise InputError(f"{flag} gives {name.strip()!r} twice")
    return found


def _check_targets(targets: list[Path | None], sources: list[Path]) -> None:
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


def _write_json(path: Path | None, content: Mapping[str, Any]) -> None:
    if path is not None:
        with replacing(path) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")


def main() -> None:
    gc.set_threshold(100_000)  # Graphs are many small objects that live long, and scanning them again is waste.
    try:
        app()
    except GraphcertError as error:
        terminal.say([f"error: {error}"], error=True)
        sys.exit(2)
    finally:
        gc.freeze()  # Or Python would walk every object of Numba's on its way out.
