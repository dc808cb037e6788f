"""The `reference` command."""

from pathlib import Path
from typing import Annotated

import typer

from microbench.catalog.discovery import Catalog
from microbench.cli.options import ProbeFoldersOption
from microbench.core.errors import MicrobenchError
from microbench.core.paths import user_path
from microbench.report.reference import is_generated, pages
from microbench.store.files import write_atomically


def reference(
    folder: Annotated[Path, typer.Argument(help="The folder to write the pages to.")] = Path("docs/reference"),
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Write a reference of all probes and their findings, in Markdown."""
    folder = user_path(folder)
    written = pages(Catalog(probe_folders or ()), folder)
    if taken := [path for path in written if path.exists() and not is_generated(path)]:
        raise MicrobenchError(f"{taken[0]} is not a page of the reference. Name another folder, or move that file.")
    for path, text in written.items():
        write_atomically(path, text)
    print(f"Wrote {next(iter(written))}")
