"""Prints a trace's summary in the terminal."""

import shutil
import sys
import textwrap

import typer

from microbench.cli.terminal import show_table
from microbench.traces import tables


def show_trace(summary: tables.Summary) -> None:
    headline = tables.headline(summary)
    indent = max(len(label) for label, _ in headline) + 2
    for label, text in headline:
        _show_wrapped(label.ljust(indent) + text, indent)
    for title, headings, rows, remark in tables.tables(summary):
        typer.secho(f"\n{title}", bold=True)
        if rows:
            show_table(headings, rows, numeric=True)
        _show_wrapped(remark)
    print()
    for note in summary["notes"]:
        _show_wrapped(f"Note: {note}")


def _show_wrapped(text: str, indent: int = 0) -> None:
    width = shutil.get_terminal_size().columns
    for line in text.splitlines():
        print(textwrap.fill(line, width, subsequent_indent=" " * indent) if sys.stdout.isatty() else line)
