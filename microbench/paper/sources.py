"""The pinned results. A paper uses few of them, so each probe and its samples load only when asked for."""

import json
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog, report_order
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.finding import Finding
from microbench.store.folder import Store


class Sources:
    def __init__(self, runs: Mapping[str, Sequence[str]], store: Store, probe_folders: Sequence[Path]) -> None:
        self.gpus = list(runs)
        self._arguments = runs, store, probe_folders
        # Of two pinned runs that hold a probe, the later in the list stands.
        self._stored = {
            gpu: {probe: stored for run in pins for probe, stored in store.current(gpu, run).items()}
            for gpu, pins in runs.items()
        }
        self._readings: dict[str, dict[str, AnalyzedResult]] = {gpu: {} for gpu in runs}
        self._used: dict[str, set[str]] = {gpu: set() for gpu in runs}
        self._probe_of: dict[str, str] = {}
        self._entries = Catalog(probe_folders, with_adopted=bool(probe_folders)).probe_files

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is not forked loads for itself."""
        return Sources, self._arguments

    def reading(self, gpu: str, probe: str) -> AnalyzedResult:
        if probe not in self._stored[gpu]:
            if others := [other for other in self.gpus if probe in self._stored[other]]:
                raise MicrobenchError(
                    f"The pinned runs of {gpu} do not hold {probe}. "
                    f"Pin one that does, or choose the cards that have it: gpus = {json.dumps(others)}."
                )
            raise unknown(f"probe in the pinned runs of {gpu}:", probe, self._stored[gpu])
        if probe not in self._entries:
            raise MicrobenchError(f"{probe} is recorded but was not found. Name its folder with --probe-folder.")
        for needed in self._load(gpu, probe):
            self._used[gpu].add(needed.probe_file.id)
        return self._readings[gpu][probe]

    def stale(self, gpu: str, probe: str) -> bool:
        """Whether it is, or a probe that it builds on."""
        return any(reading.stale for reading in self._load(gpu, probe))

    def used(self, gpu: str) -> dict[str, AnalyzedResult]:
        """What has been drawn or quoted so far, and what that builds on."""
        return {probe: self._readings[gpu][probe] for probe in sorted(self._used[gpu], key=report_order)}

    def finding(self, gpu: str, name: str) -> Finding | None:
        """None if only another card has it."""
        if name not in self._probe_of:
            self._probe_of[name] = self._search(name)
        if self._probe_of[name] not in self._stored[gpu]:
            return None
        return next((found for found in self.reading(gpu, self._probe_of[name]).findings if found.name == name), None)

    def _load(self, gpu: str, probe: str) -> list[AnalyzedResult]:
        known = self._readings[gpu]
        if probe not in known:
            known[probe] = AnalyzedResult(self._entries[probe], self._stored[gpu][probe], known)
        needs = [other for other in known[probe].probe_file.probe.uses if other in self._stored[gpu]]
        return [known[probe], *(reading for other in needs for reading in self._load(gpu, other))]

    def _search(self, name: str) -> str:
        """The probe that gives a finding. The likeliest are asked first: those in use, and those named like it."""
        family = name.partition(".")[0]
        pinned = [(gpu, probe) for gpu in self.gpus for probe in self._stored[gpu] if probe in self._entries]
        kin = [(gpu, probe) for gpu, probe in pinned if probe.startswith(f"{family}.")]
        if not kin:
            if any(probe.startswith(f"{family}.") for stored in self._stored.values() for probe in stored):
                raise MicrobenchError(f"The probe of {name} was not found. Name its folder with --probe-folder.")
            raise unknown(f"pinned family of {name!r}:", family, {probe.partition(".")[0] for _, probe in pinned})

        def unlikeliness(pair: tuple[str, str]) -> tuple[int, bool, float]:
            gpu, probe = pair
            return self.gpus.index(gpu), probe not in self._used[gpu], -SequenceMatcher(a=name, b=probe).ratio()

        for gpu, probe in sorted(kin, key=unlikeliness):
            reading = self._load(gpu, probe)[0]
            if reading.may_give((name,)) and any(found.name == name for found in reading.findings):
                return probe
        names = {found.name: probe for gpu, probe in kin for found in self._readings[gpu][probe].findings}
        if name not in names:
            raise unknown("finding", name, names)
        return names[name]
