"""The `trace` command."""

import shutil
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from microbench import api
from microbench.cli import terminal
from microbench.cli.options import SummaryFormat
from microbench.traces import tables


def trace(
    file: Annotated[Path, typer.Argument(help="A PyTorch profiler trace, .json or .json.gz.")],
    form: Annotated[SummaryFormat, typer.Option("--format", case_sensitive=False)] = SummaryFormat.table,
    gpu: Annotated[
        str | None, typer.Option(help="The recorded GPU whose launch cost to use. Default: the GPU in the trace.")
    ] = None,
    store: Annotated[Path | None, typer.Option(help="The results folder that holds that GPU.")] = None,
) -> None:
    """Find launch overhead, idle time and chains worth fusing in a trace. Needs no PyTorch and no GPU."""
    summary = api.trace(file, gpu=gpu, store=store).summary
    if form is SummaryFormat.json:
        terminal.show_json(summary)
    else:
        show_trace(summary)


def show_trace(summary: tables.Summary) -> None:
    headline = tables.headline(summary)
    indent = max(len(label) for label, _ in headline) + 2
    for label, text in headline:
        _show_wrapped(label.ljust(indent) + text, indent)
    for title, headings, rows, remark in tables.tables(summary):
        typer.secho(f"\n{title}", bold=True)
        if rows:
            terminal.show_table(headings, rows, numeric=True)
        _show_wrapped(remark)
    print()
    for note in summary["notes"]:
        _show_wrapped(f"Note: {note}")


def _show_wrapped(text: str, indent: int = 0) -> None:
    width = shutil.get_terminal_size().columns
    for line in text.splitlines():
        print(textwrap.fill(line, width, subsequent_indent=" " * indent) if sys.stdout.isatty() else line)
