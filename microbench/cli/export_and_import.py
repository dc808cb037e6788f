"""The commands that move results between machines: `export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from microbench.cli.options import ROOT, GpuArgument, RunOption, StoreOption
from microbench.core.paths import user_path
from microbench.store import archive
from microbench.store.folder import Store

# It is a str, since a Path would drop the trailing slash that marks a new folder.
_Target = Annotated[str, typer.Argument(help="The zip file, or a folder for GPU.zip.")]


def export(gpu: GpuArgument, file: _Target, run_id: RunOption = None, store: StoreOption = ROOT) -> None:
    """Write a GPU's current results to one zip file."""
    source, path = Store(store), user_path(file)
    if file.endswith("/") or path.is_dir():
        path /= f"{source.select(gpu, run_id).gpu}.zip"
    print(f"Wrote {archive.export(source, gpu, path, run_id)} results to {path}")


def import_(file: Path, store: StoreOption = ROOT) -> None:
    """Add the results in an exported zip file to the results folder."""
    new, total = archive.import_(Store(store), user_path(file))
    print(f"Imported {new} results into {store}; {total - new} were already there")
