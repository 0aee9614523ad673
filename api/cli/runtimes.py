"""The command that judges a runtime on a user's model: its flags, and what it writes and prints."""

from pathlib import Path
from typing import Annotated

import typer

from graphcert.cli import flags, outputs, replay, terminal
from graphcert.cli.flags import Counterexample, DimFlags, Effort, Html, Json, Masks, Ranges, Samples, Seed

_TIMEOUT = 120


def compare(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file, or ONNX text in an .onnxtxt file.")],
    runtime: Annotated[
        str | None,
        typer.Option(metavar="R", help="onnxruntime, onnxruntime:PROVIDER, openvino, gpu, sim, or module:function."),
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="In the place of --runtime: what one gave for --inputs."),
    ] = None,
    inputs: Samples = None,
    counterexample: Counterexample = None,
    dim: DimFlags = None,
    value_range: Ranges = None,
    mask: Masks = None,
    effort: Effort = 1,
    seed: Seed = 0,
    timeout: Annotated[
        float, typer.Option(metavar="S", help="After this long on one run, it has hung. With 0 it runs unguarded.")
    ] = _TIMEOUT,
    report: Json = None,
    html: Html = None,
) -> None:
    """Does a runtime compute MODEL rightly? Exits with 0 if so, 1 if not, and 3 if that cannot be told."""
    dims = flags.bounds("--dim", dim, int)
    ranges = flags.bounds("--range", value_range, float)
    masks = flags.masks(mask)
    files = outputs.reserved([model, results, *(inputs or [])], arrays=counterexample, report=report, html=html)
    with files, terminal.progress() as progress:
        from graphcert.commands.compare import compare
        from graphcert.pages.compare import page
        from graphcert.results.comparison import summary

        result = compare(
            model,
            runtime,
            inputs=inputs or (),
            results=results,
            dims=dims,
            ranges=ranges,
            mask=masks,
            effort=effort,
            seed=seed,
            timeout=timeout or None,
            progress=progress,
        )
    lines = list(summary(result))
    again = ""
    if result.counterexample is not None and (runtime or counterexample):
        subject = ["--runtime", runtime] if runtime else ["--results", results]
        waiting = ["--timeout", f"{timeout:g}"] if timeout != _TIMEOUT else []
        again = replay.with_saved(result.counterexample, counterexample, ["compare", model, *subject, *waiting], seed)
        lines.append(f"replay: {again}")
    outputs.write_json(report, result.to_json())
    outputs.write_html(html, lambda: page(result, replay.invocation(again)))
    terminal.say(lines)
    raise typer.Exit(result.exit_code)
