"""The `figures` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from microbench.store.folder import DEFAULT_ROOT, Store


def figures(
    manifest: Annotated[Path, typer.Argument(help="The TOML file that pins the runs.")] = Path("paper.toml"),
    out: Annotated[
        Path | None,
        typer.Option(help="Default: in the results folder, paper/, or paper-NAME/ for NAME.toml."),
    ] = None,
    store: Annotated[Path, typer.Option("--store", help="The results folder.")] = Path(DEFAULT_ROOT),
    probe_folders: Annotated[
        list[Path] | None, typer.Option("--probe-folder", help="A folder of your own probes.")
    ] = None,
) -> None:
    """Write a paper's figures, tables, numbers and methods from pinned runs. Needs no GPU.

    \b
    The manifest:
      [runs]
      h100 = "RUN"
      [figures]
      file-name = "PROBE"
      another = { probe = "PROBE", gpus = ["h100"], where = { AXIS = ["VALUE"] } }
      [tables]
      file-name = ["FINDING", "FINDING"]
      another = { findings = ["FINDING"], gpus = ["h100"] }
      [numbers]
      MacroName = { gpu = "h100", finding = "FINDING" }

    A number may add form = "interval" or "share", and over = "GPU" or "FINDING" for a ratio.
    """
    from microbench.paper.render import render_paper  # slow to import, and needed by no other command

    for line in render_paper(manifest, out, Store(store), probe_folders or ()):
        print(line, file=sys.stderr if line.startswith("Note: ") else sys.stdout)
