"""The commands that ask the compiler: `check` and `forms`."""

import sys
from typing import Annotated

import typer

from microbench.catalog.checking import Checking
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
    sass: Annotated[bool, typer.Option("--sass", help="Also print each timed region.")] = False,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Compile probes, check their contracts, and note whether their recordings are still current. Needs no GPU."""
    checking = Checking(Catalog(probe_folders or ()).select(probes or ()), Store(store))
    try:
        kept = terminal.show_contracts(checking.outcomes(arch), with_sass=sass)
    finally:
        for path in checking.notes.save():
            print(f"Noted the machine code in {path}", file=sys.stderr)
    for gpu, reading in checking.stale_recordings():
        print(f"Note: {gpu}: {reading.probe_file.id} is stale: {why_stale(reading)}", file=sys.stderr)
    if not kept:
        raise typer.Exit(1)


def forms(
    arch: Annotated[list[int] | None, typer.Option(help="90 for sm_90. Default: all that are listed.")] = None,
    afresh: Annotated[
        bool, typer.Option("--compile", help="Ask the installed compiler, not the stored table.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv")] = False,
) -> None:
    """Print what each tensor instruction compiles to: native, emulated or unsupported. Needs no GPU."""
    listed = tensor_forms.architectures()
    if not afresh and (strangers := set(arch or ()) - set(listed)):
        known = ", ".join(map(str, listed))
        raise MicrobenchError(f"The table has no sm_{min(strangers)}. Choose from {known}, or add --compile.")
    rows = tensor_forms.compile_table(arch or listed) if afresh else tensor_forms.table()
    rows = rows[rows["arch"].isin(arch or listed)]
    if as_csv:
        print(rows.to_csv(index=False, lineterminator="\n"), end="")
    else:
        terminal.show_forms(rows)
