"""Tables for the terminal."""

from __future__ import annotations

import itertools
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, chop_cells, set_cell_size

from microbench.catalog.discovery import ProbeFile
from microbench.catalog.recording import Recording
from microbench.display import tables
from microbench.runner.request import standard_axes
from microbench.store.folder import Store

if TYPE_CHECKING:
    from pandas import DataFrame

    from microbench.catalog.contracts import Checked

_GAP = "   "
_NARROWEST = 4
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")  # a stored reason must not steer the terminal


def _show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Laid out here, since Rich takes over a second for a card's findings. Into a pipe, no row is wrapped."""
    table = [[_CONTROL_CHARACTERS.sub("", cell).splitlines() for cell in row] for row in (headings, *rows)]
    widths = [
        max((cell_len(line) for cell in column for line in cell), default=0) for column in zip(*table, strict=True)
    ]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        while sum(widths) > room and max(widths[1:], default=0) > _NARROWEST:  # the first column is never wrapped
            widths[widths.index(max(widths[1:]), 1)] -= 1

    def lines_of(row: Sequence[list[str]]) -> Iterator[str]:
        cells = [_wrapped(cell, width) for cell, width in zip(row, widths, strict=True)]
        for line in itertools.zip_longest(*cells, fillvalue=""):
            yield _GAP.join(map(set_cell_size, line, widths)).rstrip()

    rule = ("─" if "utf" in (sys.stdout.encoding or "utf-8").lower() else "-") * (
        sum(widths) + len(_GAP) * (len(widths) - 1)
    )
    print("\n".join([*lines_of(table[0]), rule, *(line for row in table[1:] for line in lines_of(row))]))


def _wrapped(lines: Sequence[str], width: int) -> list[str]:
    if all(cell_len(line) <= width for line in lines):
        return list(lines)
    return [piece for line in lines for words in textwrap.wrap(line, width) for piece in chop_cells(words, width)]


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


def show_strays(store: Store) -> None:
    for note in store.strays():
        print(f"Note: {note}", file=sys.stderr)


def show_findings(recording: Recording) -> None:
    print(f"{recording.device.name}, measured {recording.dates}")
    rows = (
        (
            finding.name,
            tables.value_text(finding) + " (stale)" * finding.stale + " (another card)" * bool(finding.other_card),
            tables.interval_text(finding) or finding.reason,
            tables.share_text(finding),
            tables.proofs_text(finding),
            "; ".join(finding.conditions),
        )
        for finding in recording.findings
    )
    _show_table(("Finding", "Value", "Interval", "Of ceiling", "Proofs passed", "Conditions"), rows)
    show_notes(recording)


def show_probes(entries: Sequence[ProbeFile], recordings: Sequence[Recording], *, detailed: bool) -> None:
    def state(recording: Recording, entry: ProbeFile) -> str:
        if (reading := recording.analyzed.get(entry.id)) is None:
            return "not recorded"
        status = "stale" if reading.stale and reading.record.status == "ok" else reading.record.status
        return f"{reading.record.date} {status}{' (another card)' * bool(reading.other_card)}"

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
