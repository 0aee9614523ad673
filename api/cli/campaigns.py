"""The commands that run the fuzzer: their flags, and what they write and print.

Each imports what it needs once it runs, so that `--help` is quick. Its docstring is its help.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from graphcert.cli import outputs, replay, terminal
from graphcert.cli.flags import (
    Allow,
    CommandFlag,
    Corpus,
    Dtypes,
    Graphs,
    Html,
    Jobs,
    Json,
    Known,
    Ops,
    Opsets,
    Out,
    Patience,
    RepeatedFlag,
    RuntimeFlag,
    Scheduler,
    Seconds,
    Seed,
    TargetFlag,
    names,
)
from graphcert.graph.errors import InputError

if TYPE_CHECKING:
    from graphcert.results.certification import Certification
    from graphcert.results.findings import Findings

_FINDINGS = Path("graphcert-findings")


def fuzz(
    target: TargetFlag = None,
    runtime: RuntimeFlag = None,
    command: CommandFlag = None,
    seconds: Seconds = None,
    graphs: Graphs = None,
    cases: Annotated[
        list[Path] | None, typer.Option("--replay", metavar="DIR", help="Only try this saved case again.")
    ] = None,
    corpus: Corpus = None,
    known: Known = None,
    allow: Allow = None,
    ops: Ops = None,
    dtypes: Dtypes = None,
    opsets: Opsets = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = _FINDINGS,
    timeout: Patience = 10,
    seed: Seed = 0,
    report: Json = None,
    html: Html = None,
) -> None:
    """Try an optimizer or a runtime on random graphs. Exits with 1 if it gets one wrong, crashes or hangs."""
    with outputs.reserved([], report=report, html=html), terminal.progress() as progress:
        from graphcert.commands import fuzz
        from graphcert.fuzz.support import stated
        from graphcert.fuzz.targets.intended import allowed

        role, target = _named(target, runtime, command)
        changes, support = allowed(names(allow)), stated(names(ops), names(dtypes), names(opsets))
        setup = fuzz.Setup(jobs, scheduler, out, timeout, seed, progress, role, changes, support, corpus or (), known)
        result = fuzz.replay(target, cases, setup) if cases else fuzz.fuzz(target, seconds, graphs, setup)
    _finish(result, report, html)


def certify(
    passes: Annotated[
        RepeatedFlag,
        typer.Argument(metavar="[PASS]...", help="Our passes or rules, by default all; or module:function."),
    ] = None,
    command: CommandFlag = None,
    seconds: Seconds = None,
    graphs: Graphs = None,
    corpus: Corpus = None,
    known: Known = None,
    allow: Allow = None,
    ops: Ops = None,
    dtypes: Dtypes = None,
    opsets: Opsets = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = _FINDINGS,
    timeout: Patience = 10,
    seed: Seed = 0,
    report: Json = None,
    html: Html = None,
) -> None:
    """Gather the evidence for each rule. Exits with 1 if one is wrong, and with 3 if one never fired."""
    with outputs.reserved([], report=report, html=html), terminal.progress() as progress:
        from graphcert.commands import certify, fuzz
        from graphcert.fuzz.support import stated
        from graphcert.fuzz.targets.intended import allowed

        if passes and command is not None:
            raise InputError("give either passes or --command, not both")
        role, _ = _named(None, None, command)
        changes, support = allowed(names(allow)), stated(names(ops), names(dtypes), names(opsets))
        setup = fuzz.Setup(jobs, scheduler, out, timeout, seed, progress, role, changes, support, corpus or (), known)
        result = certify.certify(passes or [] if command is None else [command], seconds, graphs, setup)
    _finish(result, report, html)


def reduce(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that the target gets wrong.")],
    target: TargetFlag = None,
    runtime: RuntimeFlag = None,
    command: CommandFlag = None,
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz|DIR", help="Inputs that show the fault.")] = None,
    allow: Allow = None,
    out: Out = _FINDINGS,
    timeout: Patience = 600,
    seed: Seed = 0,
    report: Json = None,
    html: Html = None,
) -> None:
    """Cut a model down to the few nodes that an optimizer gets wrong. Exits with 1 if there are any."""
    with outputs.reserved([model, inputs], report=report, html=html), terminal.progress() as progress:
        from graphcert.commands import fuzz
        from graphcert.fuzz.targets.intended import allowed

        role, target = _named(target, runtime, command)
        setup = fuzz.Setup(1, None, out, timeout, seed, progress, role, allowed(names(allow)))
        result = fuzz.reduce(target, model, inputs, setup)
    _finish(result, report, html)


def _named(
    target: str | None, runtime: str | None, command: str | None
) -> tuple[Literal["target", "runtime", "command"], str]:
    """The one flag that names what is to be tried, and its value."""
    if [target, runtime, command].count(None) < 2:
        raise InputError("give only one of --target, --runtime and --command")
    if runtime is not None:
        return "runtime", runtime
    if command is not None:
        return "command", command
    return "target", "graphcert" if target is None else target


def _finish(result: "Findings | Certification", report: Path | None, html: Path | None) -> None:
    """Write and print what a campaign gave, and exit with its code."""
    from graphcert.pages.campaigns import page

    outputs.write_json(report, result.to_json())
    outputs.write_html(html, lambda: page(result, replay.invocation()))
    terminal.say(result.summary())
    raise typer.Exit(result.exit_code)
