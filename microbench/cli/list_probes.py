"""The `list` command."""

from typing import Annotated

import typer

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.catalog.sample import existing_store, store_for_reading
from microbench.cli import terminal
from microbench.cli.options import ROOT, ProbeFoldersOption, StoreOption
from microbench.runner.request import standard_axes


def list_probes(
    probes: Annotated[list[str] | None, typer.Argument(help="Probes whose method and axes to show.")] = None,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """List the probes, with the state of their recordings on each GPU."""
    catalog, folder = Catalog(probe_folders or ()), existing_store(store)
    if not folder.gpus():
        folder = store_for_reading(store)
    recordings = [Recording.stored(folder, gpu, catalog) for gpu in folder.gpus()]
    probe_files = catalog.select(probes or ())
    rows = (
        (probe_file.id, *(_state(recording, probe_file.id) for recording in recordings), probe_file.question)
        for probe_file in probe_files
    )
    terminal.show_table(("Probe", *(recording.gpu for recording in recordings), "Question"), rows)
    for probe_file in probe_files if probes else ():
        print(f"\n{probe_file.id}\n\n{probe_file.method}\n\nAxes (sizes scale with the card):")
        for name, values in standard_axes(probe_file).items():
            print(f"  {name}: {', '.join(map(str, values if len(values) <= 8 else [*values[:3], '...']))}")
    terminal.show_remarks(folder, folder.gpus())
    terminal.show_notes(folder.misplaced_folder_notes())


def _state(recording: Recording, probe: str) -> str:
    if (analyzed := recording.analyzed.get(probe)) is None:
        return "not recorded"
    record = analyzed.record
    state = f"{record.date} {'stale' if analyzed.stale and record.status == 'ok' else record.status}"
    return f"{state} (another card)" if analyzed.other_card else state
