"""Defines `load`. It has its own module so that loading results imports neither the runner nor the pages."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.recording import Recording
from microbench.catalog.sample import SampleWarning, store_for_reading
from microbench.report.results import Results
from microbench.store.folder import DEFAULT_ROOT, Store


def load(gpu: str, *, run: str | None = None, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> Results:
    """Load a GPU's stored results. This needs no GPU.

    If a probe was measured several times, your own card's result is preferred, then one without contention or
    throttling, then a full profile over a quick one. If the default store has no run of the GPU, the recording that
    ships with microbench is loaded instead, with a warning.

    Args:
        gpu: The GPU's label, such as "h100". Write "h100@RUN", "h100@latest" or "h100@shipped" to choose a run.
        run: A run to load, as an alternative to the "@" form.
        store: The results folder.
        probe_folders: Folders that hold your own probes.

    Raises:
        MicrobenchError: The store has no such GPU or run.

    Example:
        >>> h100 = microbench.load("h100")
        >>> h100["latency.l1_cycles"].unit
        'cycles'
    """
    folder = store_for_reading(store)
    recording = Recording.stored(folder, gpu, Catalog(probe_folders), run)
    warn_if_shipped_sample(folder, [recording])
    return Results(recording)


def warn_if_shipped_sample(store: Store, recordings: Iterable[Recording]) -> None:
    """Warn the caller about each recording that came from the shipped sample instead of their own store."""
    for recording in recordings:
        for remark in store.remarks(recording.gpu):
            warnings.warn(remark, SampleWarning, stacklevel=3)
