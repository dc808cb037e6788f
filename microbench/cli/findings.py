"""The `findings` and `table` commands, which print stored results."""

from typing import Annotated

import typer

from microbench.catalog.discovery import Catalog
from microbench.catalog.parallel_analysis import analyze_ahead
from microbench.catalog.recording import Recording
from microbench.catalog.sample import store_for_reading
from microbench.cli import terminal
from microbench.cli.options import ROOT, Format, FormatOption, GpuArgument, ProbeFoldersOption, RunOption, StoreOption
from microbench.core.errors import MicrobenchError
from microbench.display import tables


def findings(
    gpu: GpuArgument,
    form: FormatOption = Format.table,
    run_id: RunOption = None,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Print a GPU's findings, computed from its samples."""
    recording = analyze_ahead(Recording.stored(store_for_reading(store), gpu, Catalog(probe_folders or ()), run_id))
    if form is Format.table:
        terminal.show_findings(recording)
        return
    if form is Format.json:
        terminal.show_json(list(map(tables.as_record, recording.findings)))
    else:
        terminal.show_frame(tables.as_frame(recording.findings), form)
    terminal.show_notes(recording.notes)


def table(
    gpu: GpuArgument,
    probe: Annotated[str, typer.Argument(help="The id of a probe that has a table.")],
    form: FormatOption = Format.table,
    run_id: RunOption = None,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Print the table that the report shows under a probe's figure."""
    from microbench.report.results import Results  # slow to import, and `findings` does not need it

    recording = Recording.stored(store_for_reading(store), gpu, Catalog(probe_folders or ()), run_id)
    probe = probe.strip().lower()
    frame = Results(recording).table(probe)
    terminal.show_notes(recording.notes_without([other for other in recording.analyzed if other != probe]))
    if frame.empty:
        raise MicrobenchError(f"{probe} has no rows to show for {recording.gpu}. Measure it again.")
    terminal.show_frame(frame, form)
