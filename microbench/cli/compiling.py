"""The commands that ask the compiler: `check` and `forms`."""

from typing import Annotated

import typer

from microbench.catalog.contracts import check_contracts
from microbench.catalog.discovery import Catalog
from microbench.cli import terminal
from microbench.cli.options import ProbeFoldersOption, ProbesArgument
from microbench.core.errors import MicrobenchError
from microbench.toolchain import tensor_forms


def check(
    probes: ProbesArgument = None,
    arch: Annotated[int, typer.Option(help="90 for sm_90.")] = 90,
    sass: Annotated[bool, typer.Option("--sass", help="Also print each timed region.")] = False,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Compile probes and check their machine-code contracts. Needs no GPU."""
    checked = check_contracts(Catalog(probe_folders or ()).select(probes or ()), arch)
    if not terminal.show_contracts(checked, with_sass=sass):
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
