"""The `spread` command."""

import sys

from microbench.catalog.discovery import Catalog
from microbench.catalog.parallel_analysis import analyze_ahead
from microbench.catalog.spreads import comparable_runs, spreads_over
from microbench.cli import terminal
from microbench.cli.options import ROOT, Format, FormatOption, GpuArgument, ProbeFoldersOption, StoreOption
from microbench.report import runs
from microbench.store.folder import Store


def spread(
    gpu: GpuArgument,
    form: FormatOption = Format.table,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Print how much findings vary between runs on one card. The table shows only headline findings."""
    repeats = list(map(analyze_ahead, comparable_runs(Store(store), gpu, Catalog(probe_folders or ()))))
    spreads = spreads_over(repeats)
    print(f"{len(repeats)} runs on card {repeats[-1].device.card_id}", file=sys.stderr)
    if form is Format.table:
        terminal.show_frame(runs.spread_table(repeats[-1].findings, {spread.finding: spread for spread in spreads}))
    else:
        terminal.show_frame(runs.spread_records(spreads), form)
