"""The commands that work on the user's models: their flags, and what they write and print.

Each imports what it needs once it runs, so that `--help` is quick. Its docstring is its help.
"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from graphcert.cli import flags, outputs, replay, terminal
from graphcert.cli.flags import (
    Counterexample,
    DimFlags,
    Dynamic,
    Effort,
    Freeze,
    Html,
    Json,
    Masks,
    MaxError,
    Outputs,
    Ranges,
    RepeatedFlag,
    Rules,
    Samples,
    Seed,
    Settings,
    TrustDeclared,
)
from graphcert.graph.errors import InputError
from graphcert.results.wording import columns


def optimize(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An .onnx file, or ONNX text in an .onnxtxt file.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="Replaced only once the result is whole.")],
    passes: Annotated[RepeatedFlag, typer.Option(metavar="A,B", help="Run only these passes or rules.")] = None,
    skip: Annotated[RepeatedFlag, typer.Option(metavar="A,B", help="Leave out these passes or rules.")] = None,
    enable: Annotated[RepeatedFlag, typer.Option(metavar="A,B", help="Add rules that are off by default.")] = None,
    rules: Rules = None,
    specialize: Annotated[
        RepeatedFlag,
        typer.Option(metavar="NAME=1,2,4", help="Add a copy of the graph for each of these sizes of a dim."),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="onnxruntime", help="Use that runtime's own ops too.")] = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="Convert the model to this opset.")] = None,
    lower: Annotated[RepeatedFlag, typer.Option(metavar="OP,OP", help="Write the model without these ops.")] = None,
    dim: DimFlags = None,
    value_range: Ranges = None,
    mask: Masks = None,
    kept: Outputs = None,
    values: Settings = None,
    freeze: Freeze = False,
    dynamic: Dynamic = None,
    trust_declared: TrustDeclared = False,
    inputs: Samples = None,
    effort: Effort = 1,
    seed: Seed = 0,
    report: Json = None,
    html: Html = None,
) -> None:
    """Rewrite a model, checking every rewrite and every pass."""
    dims = flags.bounds("--dim", dim, int)
    ranges = flags.bounds("--range", value_range, float)
    masks = flags.masks(mask)
    settings = flags.settings(values)
    files = outputs.reserved(
        [*(inputs or []), *(rules or []), *flags.files(settings)],
        model=output,
        original=source,
        report=report,
        html=html,
    )
    with files, terminal.progress() as progress:
        from graphcert.commands import optimize
        from graphcert.pages.optimize import page
        from graphcert.results.certificate import summary

        result = optimize.optimize(
            source,
            output,
            dims=dims,
            ranges=ranges,
            mask=masks,
            inputs=inputs or (),
            outputs=None if kept is None else flags.names(kept),
            set=settings,
            freeze=freeze,
            dynamic=flags.axes(dynamic),
            trust_declared=trust_declared,
            passes=None if passes is None else flags.names(passes),
            skip=flags.names(skip),
            enable=flags.names(enable),
            rules=rules or (),
            specialize=flags.cases(specialize),
            target=target,
            opset=opset,
            lower=[name for option in lower or () for name in flags.names([option]) or [option]],
            effort=effort,
            seed=seed,
            progress=progress,
        )
    if os.path.realpath(source) == os.path.realpath(output):
        again = ""  # The original is gone.
    elif report:
        again = replay.line(
            "check", report, source, output, *replay.repeated(range=value_range, mask=mask, inputs=inputs, rules=rules)
        )
    else:
        stated = replay.repeated(dim=dim, range=value_range, mask=mask, outputs=kept, inputs=inputs)
        edits = [*replay.repeated(set=values, dynamic=dynamic), *["--freeze"] * freeze]
        again = replay.line("verify", source, output, *stated, *edits, *["--trust-declared"] * trust_declared)
    outputs.write_json(report, result.certificate.to_json())
    outputs.write_html(html, lambda: page(result.certificate, result._story, replay.invocation(again)))
    terminal.say([*summary(result.certificate), *outputs.written_lines(result._written)])


def check(
    certificate: Annotated[
        Path, typer.Argument(metavar="CERTIFICATE", help="What `optimize --json` or `verify --json` wrote.")
    ],
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The original model.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The optimized one.")],
    dim: DimFlags = None,
    value_range: Ranges = None,
    mask: Masks = None,
    inputs: Samples = None,
    rules: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Run this file, for the ops that it defines.")
    ] = None,
    report: Json = None,
) -> None:
    """Does a certificate hold for these two models? Exits with 0 if so, 1 if not, and 3 if that cannot be told."""
    dims = flags.bounds("--dim", dim, int)
    ranges = flags.bounds("--range", value_range, float)
    masks = flags.masks(mask)
    files = outputs.reserved([certificate, before, after, *(inputs or []), *(rules or [])], report=report)
    with files, terminal.progress() as progress:
        from graphcert.commands.check_certificate import check_certificate
        from graphcert.results.certificate_check import summary

        result = check_certificate(
            certificate,
            before,
            after,
            dims=dims,
            ranges=ranges,
            mask=masks,
            inputs=inputs or (),
            rules=rules or (),
            progress=progress,
        )
    outputs.write_json(report, result.to_json())
    terminal.say(summary(result))
    raise typer.Exit(result.exit_code)


def verify(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The original model.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The model that is to replace it.")],
    counterexample: Counterexample = None,
    nonfinite: Annotated[
        bool, typer.Option("--nonfinite", help="Try inf and NaN too, and require the same NaNs.")
    ] = False,
    lossy: Annotated[
        bool, typer.Option("--lossy", help="AFTER is an fp16 or quantized conversion: report its error.")
    ] = False,
    max_error: MaxError = None,
    dim: DimFlags = None,
    value_range: Ranges = None,
    mask: Masks = None,
    kept: Outputs = None,
    values: Settings = None,
    freeze: Freeze = False,
    dynamic: Dynamic = None,
    trust_declared: TrustDeclared = False,
    inputs: Samples = None,
    effort: Effort = 1,
    seed: Seed = 0,
    report: Json = None,
    html: Html = None,
) -> None:
    """May AFTER replace BEFORE? Exits with 0 if so, 1 if not, and 3 if that cannot be told."""
    dims = flags.bounds("--dim", dim, int)
    ranges = flags.bounds("--range", value_range, float)
    masks = flags.masks(mask)
    settings = flags.settings(values)
    files = outputs.reserved(
        [before, after, *(inputs or []), *flags.files(settings)], arrays=counterexample, report=report, html=html
    )
    with files, terminal.progress() as progress:
        from graphcert.commands.verify import verify_rewrite
        from graphcert.pages.verify import page
        from graphcert.results.verification import summary

        result = verify_rewrite(
            before,
            after,
            dims=dims,
            ranges=ranges,
            mask=masks,
            inputs=inputs or (),
            outputs=None if kept is None else flags.names(kept),
            set=settings,
            freeze=freeze,
            dynamic=flags.axes(dynamic),
            trust_declared=trust_declared,
            nonfinite=nonfinite,
            lossy=lossy,
            max_error=max_error,
            effort=effort,
            seed=seed,
            progress=progress,
        )
    lines = list(summary(result))
    again = ""
    if result.counterexample is not None:
        again = replay.with_saved(result.counterexample, counterexample, ["run", after, "--output", "out.npz"], seed)
        lines.append(f"replay: {again}")
    outputs.write_json(report, result.to_json())
    outputs.write_html(html, lambda: page(result, replay.invocation(again)))
    terminal.say(lines)
    raise typer.Exit(result.exit_code)


def fp16(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="In fp16, or in float32 to be judged as if converted.")
    ],
    fix: Annotated[Path | None, typer.Option(metavar="OUT", help="Write a safe fp16 model here.")] = None,
    max_error: MaxError = None,
    keep: Annotated[
        RepeatedFlag, typer.Option(metavar="GLOB", help="With --fix: nodes, or ops, that stay float32.")
    ] = None,
    half_io: Annotated[bool, typer.Option("--half-io", help="With --fix: narrow the inputs and outputs too.")] = False,
    dtype: Annotated[
        str | None, typer.Option(metavar="float16|bfloat16", help="With --fix: the type to convert to.")
    ] = None,
    counterexample: Counterexample = None,
    dim: DimFlags = None,
    value_range: Ranges = None,
    mask: Masks = None,
    inputs: Annotated[
        list[Path] | None, typer.Option("--inputs", metavar="FILE.npz|DIR", help="Sample inputs, instead of a search.")
    ] = None,
    trust_declared: TrustDeclared = False,
    effort: Effort = 1,
    seed: Seed = 0,
    report: Json = None,
    html: Html = None,
) -> None:
    """Find the first fp16 overflow that reaches an output, prove that there is none, or repair it."""
    dims = flags.bounds("--dim", dim, int)
    ranges = flags.bounds("--range", value_range, float)
    masks = flags.masks(mask)
    given = {"max_error": max_error, "keep": keep and flags.names(keep), "half_io": half_io or None, "dtype": dtype}
    repair: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if repair and not fix:
        raise InputError(f"--{next(iter(repair)).replace('_', '-')} is about the repair, so it needs --fix OUT")
    files = outputs.reserved(inputs or [], model=fix, original=model, arrays=counterexample, report=report, html=html)
    with files, terminal.progress() as progress:
        from graphcert.commands.fp16 import check_fp16, fix_fp16
        from graphcert.pages.fp16 import page
        from graphcert.results.fp16 import summary

        options: dict[str, Any] = {"dims": dims, "ranges": ranges, "mask": masks, "inputs": inputs or ()}
        options |= {"trust_declared": trust_declared, "effort": effort, "seed": seed}
        fixed = fix_fp16(model, fix, progress=progress, **options, **repair) if fix else None
        result = fixed.report if fixed else check_fp16(model, progress=progress, **options)
    lines = list(summary(result))
    again, same = "", ["fp16", model, *replay.repeated(mask=mask), *["--trust-declared"] * trust_declared]
    if result.witness is not None and (counterexample or not inputs):
        again = replay.with_saved(result.witness, counterexample, same, seed)
        lines.append(f"replay: {again}")
    elif result.witness is not None:
        again = replay.line(*same, *replay.repeated(inputs=inputs), *replay.seeded(seed))
    lines += outputs.written_lines(fixed._written if fixed else None)
    outputs.write_json(report, result.to_json())
    outputs.write_html(html, lambda: page(result, replay.invocation(again)))
    terminal.say(lines)
    raise typer.Exit(result.exit_code)


def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL")],
    output: Annotated[Path, typer.Option(metavar="OUT.npz", help="Where the outputs go, by name.")],
    inputs: Annotated[
        Path | None, typer.Option(metavar="IN.npz|DIR", help="The inputs by name, or a test_data_set folder.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|gpu|sim", help="sim runs the GPU's kernels on the CPU.")] = "cpu",
    products: Annotated[
        str, typer.Option(metavar="auto|own|blas", help="What multiplies matrices on a GPU. auto takes the faster.")
    ] = "auto",
    seed: Seed = 0,
) -> None:
    """Run a model in strict mode: every node's output is rounded to its declared type."""
    with outputs.reserved([model, inputs], arrays=output), terminal.progress() as progress:
        from graphcert.graph.arrays import flattened, write_arrays
        from graphcert.session import Session

        progress("reading the model")
        session = Session(model, device, seed=seed, products=products)
        progress("running")
        arrays = flattened(dict(zip(session.output_names, session.run(None, inputs or {}))))
        write_arrays(output, arrays)
    rows = [(name, f"{array.dtype}{list(array.shape)}") for name, array in arrays.items()]
    terminal.say([*columns(rows), f"wrote {output}"])


def show_passes() -> None:
    """List the passes and their rules."""
    from graphcert.commands.optimize import list_passes

    for own in list_passes():
        rows = []
        for rule in own.rules:
            when = (
                f"with --target {rule.target}"
                if rule.target
                else "with --opset"
                if rule.with_opset
                else "off by default"
            )
            rows.append((rule.name, rule.summary if rule.default else f"{rule.summary} ({when})"))
        terminal.say([f"{own.name}: {own.summary}", *columns(rows)])
