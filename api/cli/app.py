"""The `graphcert` program: its table of commands, and its entry point."""

import gc
from typing import Annotated

import typer

from graphcert.cli import campaigns, exits, models, runtimes, terminal

app = typer.Typer(
    cls=exits.Commands,
    help="An ONNX optimizer whose every rewrite is checked.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("optimize")(models.optimize)
app.command("check")(models.check)
app.command("verify")(models.verify)
app.command("fp16")(models.fp16)
app.command("run")(models.run)
app.command("compare")(runtimes.compare)
app.command("fuzz")(campaigns.fuzz)
app.command("certify")(campaigns.certify)
app.command("reduce")(campaigns.reduce)
app.command("passes")(models.show_passes)


def _show_version(wanted: bool) -> None:
    if wanted:
        import graphcert

        terminal.say([f"graphcert {graphcert.__version__}"])
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    gc.set_threshold(100_000)  # Graphs are many small objects that live long, and scanning them again is waste.
    try:
        with exits.termination_as_interrupt():
            app(prog_name="graphcert")
    finally:
        gc.freeze()  # Or Python would walk every object on its way out.
