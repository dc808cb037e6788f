"""The `check` and `forms` commands, which compile kernels but need no GPU."""

import sys
from typing import Annotated

import typer

from microbench.catalog.checking import ProbeChecker
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import why_stale
from microbench.cli import terminal
from microbench.cli.options import ROOT, ProbeFoldersOption, ProbesArgument, StoreOption
from microbench.core.errors import MicrobenchError
from microbench.families.tensor import tensor_forms
from microbench.store.folder import Store


def check(
    probes: ProbesArgument = None,
    arch: Annotated[int | None, typer.Option(help="90 for sm_90. Default: each recorded target, or else 90.")] = None,
    sass: Annotated[bool, typer.Option("--sass", help="Also print the SASS of each timed region.")] = False,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Compile probes, check their contracts, and report which of their recordings are stale. Needs no GPU."""
    checking = ProbeChecker(Catalog(probe_folders or ()).select(probes or ()), Store(store))
    all_passed = True
    try:
        for checked in checking.outcomes(arch):
            failed = checked.proof.outcome == "failed"
            all_passed &= not failed
            print(f"{checked.probe} {checked.point}".strip() + f": {checked.proof.outcome} ({checked.proof.reason})")
            for listing in checked.listings if sass or failed else ():
                print(*(f"    {line}" for line in listing.sass), sep="\n")
    finally:
        for path in checking.notes.save():
            print(f"Recorded the code hashes in {path}", file=sys.stderr)
    for gpu, analyzed in checking.stale_recordings():
        terminal.show_notes([f"{gpu}: {analyzed.probe_file.id} is stale: {why_stale(analyzed)}"])
    if not all_passed:
        raise typer.Exit(1)


def forms(
    arch: Annotated[list[int] | None, typer.Option(help="90 for sm_90. Default: all that are listed.")] = None,
    recompile: Annotated[
        bool, typer.Option("--compile", help="Use the installed compiler instead of the stored table.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")] = False,
) -> None:
    """Print what each tensor instruction compiles to: native, emulated or unsupported. Needs no GPU."""
    listed = tensor_forms.architectures()
    if not recompile and (unlisted := set(arch or ()) - set(listed)):
        known = ", ".join(map(str, listed))
        raise MicrobenchError(f"The table has no sm_{min(unlisted)}. Choose from {known}, or add --compile.")
    rows = tensor_forms.compile_table(arch or listed) if recompile else tensor_forms.table()
    rows = rows[rows["arch"].isin(arch or listed)]
    if as_csv:
        print(rows.to_csv(index=False, lineterminator="\n"), end="")
    else:
        cells = ((f"sm_{row.arch}", row.ptx, row.support, row.sass) for row in rows.itertuples())
        terminal.show_table(("Target", "PTX", "Support", "SASS"), cells)
