"""The list of commands. Each parses its options and calls the library."""

from typing import Annotated

import typer

from microbench.cli import (
    archives,
    comparing,
    compiling,
    doctor,
    figures,
    fleet,
    measuring,
    reading,
    reference,
    spread,
    starter,
    tracing,
)
from microbench.core.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False) -> None:
    """Measure NVIDIA GPUs, with a proof behind every number."""


app.command("run")(measuring.run)
app.command("report")(measuring.report)
app.command("compare")(comparing.compare)
app.command("spread")(spread.spread)
app.command("findings")(reading.findings)
app.command("table")(reading.table)
app.command("trace")(tracing.trace)
app.command("list")(reading.list_probes)
app.command("reference")(reference.reference)
app.command("check")(compiling.check)
app.command("forms")(compiling.forms)
app.command("doctor")(doctor.doctor)
app.command("export")(archives.export)
app.command("import")(archives.import_)
app.command("figures")(figures.figures)
app.command("new")(starter.new)
app.add_typer(fleet.app, name="fleet")
