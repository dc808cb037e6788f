"""Runs the paper's notebook for `microbench figures`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.core.paths import user_path
from microbench.paper.folder import read_files, write_files
from microbench.paper.manifest import read_manifest
from microbench.report.execute import execute, notebook_paths
from microbench.store.files import explaining_write_errors, require_writable
from microbench.store.folder import Store


def render_paper(manifest: Path, out: Path | None, store: Store, probe_folders: Sequence[Path]) -> None:
    """Write the paper's files. Print a summary line, and on stderr the notes for the author."""
    manifest = user_path(manifest)
    out = user_path(out or store.root / ("paper" if manifest.stem == "paper" else f"paper-{manifest.stem}"))
    read_manifest(manifest, store)  # most mistakes are refused before a kernel starts
    with explaining_write_errors(out, "name another folder with --out"):
        require_writable(next(folder for folder in (out, *out.absolute().parents) if folder.is_dir()))
    # The executed notebook holds timestamps, so it stays out of the output. It is kept only for a traceback.
    scratch = Path(tempfile.mkdtemp(prefix="microbench-paper-"))
    keep = False
    try:
        # An interruption can kill the kernel at any point, so only this process writes to the user's folder.
        paths = {"manifest": manifest, "out": scratch / "out", "store": store.root}
        parameters = {name: os.fspath(path.absolute()) for name, path in paths.items()}
        folders = [os.fspath(user_path(folder).absolute()) for folder in probe_folders]
        notebook = execute(*notebook_paths("paper", scratch), {**parameters, "probe_folders": folders})
        files = read_files(paths["out"])
    except MicrobenchError as error:
        if getattr(error.__context__, "ename", None) == MicrobenchError.__name__:
            raise MicrobenchError(getattr(error.__context__, "evalue", error)) from None
        keep = (scratch / "paper.ipynb").exists()
        raise
    finally:
        if not keep:
            shutil.rmtree(scratch)
    printed = "".join(output.text for output in notebook.cells[-1].outputs if output.get("name") == "stdout")
    summary, *notes = printed.replace(parameters["out"], os.fspath(out.absolute())).splitlines()
    notes += [f"Note: {note}" for note in write_files(out, files, manifest)]
    print(summary)
    sys.stderr.writelines(f"{note}\n" for note in notes)
