"""The recording that a model is built from."""

import functools
from collections.abc import Iterable
from pathlib import Path

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.catalog.selection import some_of
from microbench.catalog.staleness import note_state
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.labels import parse_label
from microbench.core.paths import bundled
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import SHIPPED


def stores(store: str | Path | None) -> dict[str, Store]:
    """Where each recorded GPU is. By default that is the working directory's results, or else a checkout's own."""
    return {gpu: folder for folder in reversed(stores_by_priority(store)) for gpu in folder.gpus()}


def stores_by_priority(store: str | Path | None) -> list[Store]:
    return [Store(DEFAULT_ROOT), Store(bundled(DEFAULT_ROOT))] if store is None else [Store(store)]


def recorded_gpu(gpu: str, store: str | Path | None) -> Recording:
    """For any spelling of a card, with or without `@RUN`, `@latest` or `@shipped`."""
    recorded, (name, at, run) = stores(store), str(gpu).partition("@")
    label = parse_label(name, recorded)
    if run.lower() == SHIPPED:
        return recording_of(stores_by_priority(store)[0], gpu)
    if label not in recorded:
        known = ", ".join(recorded) or "none"
        raise MicrobenchError(f"{gpu!r} is not recorded. Choose from: {known}. Or name the results folder with store=.")
    return recording_of(recorded[label], f"{label}{at}{run}")


def recording_of(store: Store, gpu: str) -> Recording:
    """Choosing and loading take a while, so it is kept for the next model while the same results are selected."""
    selection = store.select(gpu)
    results = tuple((each.folder.resolve(), each.checksum, each.imported) for each in selection.results)
    return _loaded(store.root.resolve(), selection.name, results, note_state(bundled("probes")))


@functools.lru_cache(maxsize=4)
def _loaded(root: Path, name: str, results: object, notes: object) -> Recording:
    return Recording.stored(Store(root), name, Catalog(with_adopted=False))


def source_of(recording: Recording, finding: Finding, also: Iterable[str] = ()) -> str:
    """Where a model comes from. `also` names the probes that it reads, beyond those that `finding` builds on."""
    date = recording.analyzed[finding.probe].record.date
    marks = ["stale"] * finding.stale + inputs_from_other_cards(recording, finding, also)
    return ", ".join([f"measured on {recording.device.name}", date, *marks])


def inputs_from_other_cards(recording: Recording, finding: Finding, also: Iterable[str] = ()) -> list[str]:
    """Which of a model's inputs fill gaps from another card."""
    probes = dict.fromkeys([finding.probe, *recording.analyzed[finding.probe].uses, *also])
    sources = {probe: recording.analyzed[probe].other_card for probe in probes if probe in recording.analyzed}
    return [
        f"with {some_of([probe for probe in sources if sources[probe] == card])} from {card}"
        for card in dict.fromkeys(filter(None, sources.values()))
    ]
