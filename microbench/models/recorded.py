"""The recording that a model is built from."""

import functools
from pathlib import Path

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.store.folder import Store


def recording_of(store: Store, gpu: str) -> Recording:
    """Its analysis takes seconds, so it is kept for the next model while the store holds the same results."""
    results = tuple((each.folder.resolve(), each.started) for each in store.results(store.require(gpu)))
    return _loaded(store.root, gpu, results)


@functools.lru_cache(maxsize=4)
def _loaded(root: Path, gpu: str, results: tuple[object, ...]) -> Recording:
    return Recording.stored(Store(root), gpu, Catalog())
