"""Finds the recording that a model is built from, and describes where it came from."""

import functools
from collections.abc import Iterable
from pathlib import Path

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording, probes_by_other_card
from microbench.catalog.staleness import code_hashes_digest
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.labels import parse_label
from microbench.core.paths import bundled
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import SHIPPED


def stores(store: str | Path | None) -> dict[str, Store]:
    """Return the store of each recorded GPU. By default the working directory's results override the bundled ones."""
    return {gpu: folder for folder in reversed(stores_by_priority(store)) for gpu in folder.gpus()}


def stores_by_priority(store: str | Path | None) -> list[Store]:
    return [Store(DEFAULT_ROOT), Store(bundled(DEFAULT_ROOT))] if store is None else [Store(store)]


def recorded_gpu(gpu: str, store: str | Path | None) -> Recording:
    """Return the recording of a GPU, named in any spelling and optionally with `@RUN`, `@latest` or `@shipped`."""
    recorded = stores(store)
    name, at, run = str(gpu).partition("@")
    label = parse_label(name, recorded)
    if run.lower() == SHIPPED:
        return recording_of(stores_by_priority(store)[0], gpu)
    if label not in recorded:
        known = ", ".join(recorded) or "none"
        raise MicrobenchError(f"{gpu!r} is not recorded. Choose from: {known}. Or name the results folder with store=.")
    return recording_of(recorded[label], f"{label}{at}{run}")


def recording_of(store: Store, gpu: str) -> Recording:
    """Return a store's recording of a GPU. Loading is slow, so it is reused while the same results are selected."""
    selection = store.select(gpu)
    results = tuple((stored.folder.resolve(), stored.checksum, stored.imported) for stored in selection.results)
    return _load(store.root.resolve(), selection.name, (results, code_hashes_digest(bundled("probes"))))


@functools.lru_cache(maxsize=4)
def _load(root: Path, name: str, cache_key: object) -> Recording:
    return Recording.stored(Store(root), name, Catalog(with_registered=False))


def source_of(recording: Recording, finding: Finding, also: Iterable[str] = ()) -> str:
    """Describe where a model comes from. `also` names probes that it reads, beyond those that `finding` uses."""
    date = recording.analyzed[finding.probe].record.date
    stale = ["stale"] if finding.stale else []
    other_cards = inputs_from_other_cards(recording, finding, also)
    return ", ".join([f"measured on {recording.device.name}", date, *stale, *other_cards])


def inputs_from_other_cards(recording: Recording, finding: Finding, also: Iterable[str] = ()) -> list[str]:
    """Return a phrase for each other card that supplied some of a model's inputs."""
    probes = dict.fromkeys([finding.probe, *recording.analyzed[finding.probe].uses, *also])
    by_card = probes_by_other_card(recording.analyzed[probe] for probe in probes if probe in recording.analyzed)
    return [f"with {supplied} from {card}" for card, supplied in by_card.items()]
