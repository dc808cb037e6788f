"""Runs the paper's notebook for the command."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from microbench.catalog.discovery import bundled
from microbench.core.errors import MicrobenchError
from microbench.report.execute import kernel_in
from microbench.report.paper.manifest import read_manifest
from microbench.store.folder import Store


def render_paper(manifest: Path, out: Path, store: Store, probe_folders: Sequence[Path]) -> list[str]:
    """Returns the lines that the notebook's last cell printed."""
    read_manifest(manifest, store)  # most mistakes are refused before a kernel starts
    places = {"manifest": manifest, "out": out, "store": store.root}
    parameters = {name: os.fspath(path.absolute()) for name, path in places.items()}
    # The executed copy holds times, so it stays out of the output. It is kept only for a traceback.
    scratch, keep = Path(tempfile.mkdtemp(prefix="microbench-paper-")), False
    try:
        with kernel_in(scratch) as kernel, _children_use(scratch):
            notebook = kernel.execute(
                bundled("notebooks") / "paper.ipynb",
                scratch / "paper.ipynb",
                {**parameters, "probe_folders": [os.fspath(own.absolute()) for own in probe_folders]},
            )
    except MicrobenchError as error:
        if getattr(error.__context__, "ename", None) == MicrobenchError.__name__:
            raise MicrobenchError(getattr(error.__context__, "evalue", error)) from None
        keep = True
        raise
    finally:
        if not keep:
            shutil.rmtree(scratch)
    return "".join(own.text for own in notebook.cells[-1].outputs if own.get("name") == "stdout").splitlines()


@contextlib.contextmanager
def _children_use(scratch: Path) -> Iterator[None]:
    """The kernel is killed when it is done, so it cannot remove its own temporary files."""
    before = os.environ.get("TMPDIR")
    os.environ["TMPDIR"] = os.fspath(scratch)
    try:
        yield
    finally:
        del os.environ["TMPDIR"]
        os.environ.update({} if before is None else {"TMPDIR": before})
