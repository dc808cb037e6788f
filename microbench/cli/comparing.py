"""The `compare` command: a comparison as a page, in the terminal, or as CSV or JSON."""

import json
import sys
from typing import Annotated, Any

import typer
from pandas import DataFrame

from microbench import api
from microbench.catalog.discovery import Catalog
from microbench.catalog.sample import for_reading
from microbench.catalog.table_files import unread_notes
from microbench.cli import terminal
from microbench.cli.options import ROOT, Format, ProbeFoldersOption, StoreOption
from microbench.comparison import changes, conditions
from microbench.comparison.result import Comparison, ComparisonData, data_of
from microbench.core.errors import MicrobenchError
from microbench.display import tables
from microbench.store.folder import Store

_REGRESSION = 3  # an exit status: 1 is any error, and 2 a misused option


def compare(
    gpus: Annotated[
        list[str] | None,
        typer.Argument(
            help="Recorded GPUs; cards or architectures with published figures (a100, ampere); or two runs "
            "(h100@previous h100@latest, or h100@RUN). Ratios are to the first measured. Default: all recorded."
        ),
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Print the comparison, and write no page.")
    ] = None,
    fail_on_sass: Annotated[
        bool, typer.Option("--fail-on-sass", help="For two runs: also exit with 3 if any timed SASS differs.")
    ] = False,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Compare GPUs, or two runs of one. For two runs, exit with 3 if a finding is worse, changed or lost."""
    folder, own = for_reading(store), Store(store).gpus()
    comparison = api.compare_in(folder, gpus or (own if len(own) > 1 else folder.gpus()), Catalog(probe_folders or ()))
    parts = data_of(comparison)
    note_stand_in(parts)
    terminal.show_strays(folder)
    for note in unread_notes(parts.catalog):
        print(f"Note: {note}", file=sys.stderr)
    sass_fails = fail_on_sass and bool(parts.edits.edits)
    if parts.two_runs and not parts.judged:
        reasons = "; ".join(dict.fromkeys(change.reason for change in parts.verdicts)) or "they have none"
        raise MicrobenchError(
            f"The two runs have no finding to compare ({reasons}). Name two runs of the same probes and profile."
        )
    if form is None:
        from microbench.comparison.site import render_comparison

        print(f"Wrote {render_comparison(parts.names, folder, parts.catalog, parts.from_the_end())}")
    if form or parts.two_runs:
        show(comparison, form or Format.table)
    else:
        terminal.show_remarks(folder, (recording.gpu for recording in parts.recordings))
    if sass_fails or (parts.two_runs and any(change.verdict in changes.FAILING for change in parts.verdicts)):
        raise typer.Exit(_REGRESSION)


def show(comparison: Comparison, form: str) -> None:
    parts = data_of(comparison)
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


def note_stand_in(parts: ComparisonData) -> None:
    if parts.stand_in:
        print(f"Note: these have only published figures, so they are set beside {parts.names[0]}.", file=sys.stderr)


def _records(frame: DataFrame) -> Any:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _show_runs(parts: ComparisonData) -> None:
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
