"""`load`, apart from the other functions so that it imports neither the runner nor the pages."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.recording import Recording
from microbench.catalog.sample import SampleWarning, for_reading
from microbench.report.results import Results
from microbench.store.folder import DEFAULT_ROOT, Store


def load(gpu: str, *, run: str | None = None, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> Results:
    """The results that count for a GPU: your own card's first, clean before disturbed, and full before quick.

    "h100@RUN", "h100@latest" and "h100@shipped" choose otherwise, as does `run`. Needs no GPU.
    Where the default folder has no run of that GPU, the sample that ships with microbench stands in, with a warning.
    """
    folder = for_reading(store)
    recording = Recording.stored(folder, gpu, Catalog(probe_folders), run)
    warn_of_samples(folder, [recording])
    return Results(recording)


def warn_of_samples(store: Store, recordings: Iterable[Recording]) -> None:
    for recording in recordings:
        for remark in store.remarks(recording.gpu):
            warnings.warn(remark, SampleWarning, stacklevel=3)
