"""Tables for the terminal."""

import sys
import textwrap
from collections.abc import Iterable, Sequence

from pandas import DataFrame
from rich import box
from rich.console import Console
from rich.table import Table

from microbench.catalog.contracts import Checked
from microbench.catalog.discovery import Entry
from microbench.catalog.recording import Recording
from microbench.report import tables, trace_tables
from microbench.runner.request import standard_axes
from microbench.store.folder import Store


def _console() -> Console:
    # Into a pipe, rows are not wrapped, so that grep finds them whole.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)


def _show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, overflow="fold", no_wrap=index == 0)
    for row in rows:
        table.add_row(*row)
    _console().print(table)


def show_frame(frame: DataFrame) -> None:
    _show_table(
        list(map(str, frame.columns)), (list(map(tables.cell_text, row)) for row in frame.astype(object).values)
    )


def show_notes(recording: Recording, *, without: Sequence[str] = ()) -> None:
    for note in recording.notes_without(without):
        print(f"Note: {note}", file=sys.stderr)


def show_remarks(store: Store, gpus: Iterable[str]) -> None:
    for gpu in gpus:
        for remark in store.remarks(gpu):
            print(f"Note: {gpu}: {remark}", file=sys.stderr)


def show_findings(recording: Recording) -> None:
    print(f"{recording.device.name}, measured {recording.dates}")
    rows = (
        (
            finding.name,
            tables.value_text(finding) + (" (stale)" if finding.stale else ""),
            tables.interval_text(finding) or finding.reason,
            tables.share_text(finding),
            tables.proofs_text(finding),
            "; ".join(finding.conditions),
        )
        for finding in recording.findings
    )
    _show_table(("Finding", "Value", "Interval", "Of ceiling", "Proofs passed", "Conditions"), rows)
    show_notes(recording)


def show_probes(entries: Sequence[Entry], recordings: Sequence[Recording], *, detailed: bool) -> None:
    def state(recording: Recording, entry: Entry) -> str:
        if (reading := recording.readings.get(entry.id)) is None:
            return "not recorded"
        status = reading.result.status
        return f"{reading.result.date} {'stale' if reading.stale and status == 'ok' else status}"

    rows = ((entry.id, *(state(recording, entry) for recording in recordings), entry.question) for entry in entries)
    _show_table(("Probe", *(recording.gpu for recording in recordings), "Question"), rows)
    for entry in entries if detailed else ():
        print(f"\n{entry.id}\n\n{entry.method}\n\nAxes (sizes scale with the card):")
        for name, values in standard_axes(entry).items():
            print(f"  {name}: {', '.join(map(str, values if len(values) <= 8 else [*values[:3], '...']))}")


def show_contracts(outcomes: Iterable[Checked], *, with_sass: bool) -> bool:
    """Returns whether none failed. A failure always comes with its machine code."""
    kept = True
    for checked in outcomes:
        failed = checked.proof.outcome == "failed"
        kept &= not failed
        print(f"{checked.probe} {checked.point}".strip() + f": {checked.proof.outcome} ({checked.proof.reason})")
        for listing in checked.listings if with_sass or failed else ():
            print(*(f"    {line}" for line in listing.sass), sep="\n")
    return kept


def show_forms(rows: DataFrame) -> None:
    cells = ((f"sm_{row.arch}", row.ptx, row.support, row.sass) for row in rows.itertuples())
    _show_table(("Target", "PTX", "Support", "SASS"), cells)


def show_trace(summary: trace_tables.Summary) -> None:
    console, facts = _console(), Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    facts.add_column(overflow="fold")
    for fact in trace_tables.headline(summary):
        facts.add_row(*fact)
    console.print(facts)
    for title, headings, rows, remark in trace_tables.tables(summary):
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
