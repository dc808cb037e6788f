"""A comparison in the terminal, or as CSV or JSON."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from pandas import DataFrame

from microbench.cli import terminal
from microbench.report import tables
from microbench.report.comparing import changes, conditions
from microbench.report.comparison import Comparison, Parts, parts_of


def show(comparison: Comparison, form: str) -> None:
    parts = parts_of(comparison)
    if form == "table" and parts.two_runs:
        _show_runs(parts)
    elif form == "table":
        terminal.show_frame(comparison.findings.drop(columns=["low", "high", "conditions", "method"]))
    else:
        frame = comparison.table("changes") if parts.two_runs else comparison.findings
        if form == "csv":
            print(tables.frame_csv(frame), end="")
        else:
            rest = ("conditions", "sass") if parts.two_runs else ("conditions",)
            document = {"findings": _records(frame), **{name: _records(comparison.table(name)) for name in rest}}
            print(json.dumps(document, indent=2, allow_nan=False))
    for label, recording in parts.measured.items():
        for note in recording.notes:
            print(f"Note: {label}: {note}", file=sys.stderr)


def note_stand_in(parts: Parts, asked: Sequence[str]) -> None:
    if 0 < len(set(" ".join(asked).replace(",", " ").lower().split())) == len(parts.only_published):
        print(f"Note: these have only published figures, so they are set beside {parts.names[0]}.", file=sys.stderr)


def _records(frame: DataFrame) -> Any:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _show_runs(parts: Parts) -> None:
    print(f"Before: {parts.names[0]}\nAfter:  {parts.names[1]}\n")
    rows = [
        (
            change.about.name,
            *(tables.value_text(side) if side else "" for side in (change.before, change.after)),
            "" if change.percent is None else f"{change.percent:+.1f} %",
            change.verdict,
            change.reason,
        )
        for change in parts.verdicts
        if change.verdict in (*changes.FAILING, "better")
    ]
    kernels = parts.edits.frame.groupby(["probe", "cause"], sort=False).size().reset_index(name="kernels")
    for frame in (
        DataFrame(rows, columns=["Finding", "Before", "After", "Change", "Verdict", "Reason"]),
        conditions.differences(parts.short).rename(columns=str.capitalize),
        kernels.set_axis(["SASS differs in", "Cause", "Kernels"], axis="columns"),
    ):
        if len(frame):
            terminal.show_frame(frame)
            print()
    print(f"Findings: {changes.summary(parts.verdicts)}. {parts.edits.summary}")
