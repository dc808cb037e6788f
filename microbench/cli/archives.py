"""The commands that move results between machines: `export` and `import`."""

from pathlib import Path

from microbench.cli.options import ROOT, GpuArgument, RunOption, StoreOption
from microbench.store import archive
from microbench.store.folder import Store


def export(gpu: GpuArgument, file: Path, run_id: RunOption = None, store: StoreOption = ROOT) -> None:
    """Write a GPU's current results to one zip file."""
    print(f"Wrote {archive.export(Store(store), gpu, file, run_id)} results to {file}")


def import_(file: Path, store: StoreOption = ROOT) -> None:
    """Add the results of an exported zip file."""
    new, total = archive.import_(Store(store), file)
    print(f"Imported {new} results into {store}; {total - new} were already there")
