"""A trace's summary for the terminal."""

import sys
import textwrap
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from microbench.traces import tables


def _console() -> Console:
    # Into a pipe, rows are not wrapped, so that grep finds them whole.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)


def show_trace(summary: tables.Summary) -> None:
    console, facts = _console(), Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    facts.add_column(overflow="fold")
    for fact in tables.headline(summary):
        facts.add_row(*fact)
    console.print(facts)
    for title, headings, rows, remark in tables.tables(summary):
        console.print(f"\n{title}", style="bold")
        if rows:
            console.print(_names_and_figures(headings, rows, console.width))
        if remark:
            console.print(remark)
    console.print()
    for note in summary["notes"]:
        console.print(f"Note: {note}")


def _names_and_figures(headings: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> Table:
    """In a narrow terminal the names are shortened, never the figures."""
    widths = [
        max(map(len, [*heading.split(), *cells])) for heading, *cells in list(zip(headings, *rows, strict=True))[1:]
    ]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    table.add_column(headings[0], no_wrap=True, max_width=max(4, width - sum(widths) - 2 * len(widths) - 1))
    for heading, least in zip(headings[1:], widths, strict=True):
        table.add_column(textwrap.fill(heading, least), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*row, end_section="\n" in row[0])
    return table
