"""Lets the processes that render one report work out each probe's findings once. Nothing outlives the rendering."""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from microbench.core.finding import Finding
from microbench.core.result import Result
from microbench.toolchain.cache import digest

_FOLDER = "MICROBENCH_RENDERING"  # an environment variable, so that a notebook's kernel finds the folder too


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as private:
        os.environ[_FOLDER] = private
        try:
            yield
        finally:
            os.environ.pop(_FOLDER, None)


def rendering() -> bool:
    return _FOLDER in os.environ


def remember(result: Result, analyse: Callable[[], list[Finding]]) -> list[Finding]:
    if not rendering():
        return analyse()
    path = Path(os.environ[_FOLDER], digest([result.run.id, result.run.gpu, result.probe, result.started]))
    # A file that is missing, or still being written, only costs an analysis.
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        known: list[Finding] = pickle.loads(path.read_bytes())
        return known
    findings = analyse()
    with contextlib.suppress(OSError), path.open("xb") as file:
        pickle.dump(findings, file)
    return findings
