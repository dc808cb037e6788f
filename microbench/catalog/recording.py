"""Everything known about one GPU: a reading of each probe, and what a reader must be told about them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog, report_order
from microbench.catalog.selection import Choice, some_of
from microbench.core.contention import tenancy
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.result import Record, Result
from microbench.store.folder import Selection, Store
from microbench.store.format import StoredResult


@dataclass(frozen=True)
class Recording:
    device: Device  # of the newest result on the card that the figures are about
    analyzed: dict[str, AnalyzedResult]
    _remarks: tuple[Sequence[str], Sequence[str]]  # the notes that come before the probes' own, and after them
    _by_family: dict[str, dict[str, Finding]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, results: Sequence[Result | StoredResult], catalog: Catalog, notes: Iterable[str] = ()) -> "Recording":
        ordered = sorted(results, key=lambda result: report_order(result.probe))
        readings: dict[str, AnalyzedResult] = {}
        readings |= {
            r.probe: AnalyzedResult(catalog.probe_files[r.probe], r, readings)
            for r in ordered
            if r.probe in catalog.probe_files
        }
        records = [result.record if isinstance(result, StoredResult) else result for result in ordered]
        return cls._with_notes(max(records, key=lambda record: record.started).device, readings, records, notes)

    @classmethod
    def stored(cls, store: Store, gpu: str, catalog: Catalog, run: str | None = None) -> "Recording":
        """The results that count for a name such as "h100" or "h100@latest"."""
        return cls.selected(store, store.select(gpu, run), catalog)

    @classmethod
    def selected(cls, store: Store, selection: Selection, catalog: Catalog, *, newest: bool = False) -> "Recording":
        choice = Choice(selection.results, catalog, newest=newest)
        records = [stored.record for stored in choice.chosen.values()]
        on_main_card = [record for record in records if record.device.card_id == choice.main_card] or records
        device = max(on_main_card, key=lambda record: (not record.shipped, record.started)).device
        return cls._with_notes(device, choice.analyzed, records, [*store.remarks(selection.gpu), *choice.notes()])

    @classmethod
    def _with_notes(
        cls, device: Device, readings: dict[str, AnalyzedResult], records: Sequence[Record], notes: Iterable[str]
    ) -> "Recording":
        strangers = [
            f"{record.probe} is recorded but its probe was not found; name its folder with --probe-folder."
            for record in records
            if record.probe not in readings
        ]
        first = [*_platform(device), *_gaps_filled(readings.values()), *_mixtures(records)]
        return cls(device, readings, (first, [*notes, *strangers]))

    @property
    def gpu(self) -> str:
        return self.device.label

    @property
    def notes(self) -> list[str]:
        return self.notes_without(())

    def notes_without(self, probes: Collection[str]) -> list[str]:
        shown = [reading for probe, reading in self.analyzed.items() if probe not in probes]
        own = [*(note for reading in shown for note in _about(reading)), *_busy_host(shown), *_other_load(shown)]
        return [note for note in (*self._remarks[0], *own, *self._remarks[1]) if not note.startswith(tuple(probes))]

    @property
    def dates(self) -> str:
        days = sorted({reading.record.date for reading in self.analyzed.values()})
        return " to ".join(dict.fromkeys(days[:1] + days[-1:]))

    @property
    def findings(self) -> list[Finding]:
        return [finding for family in self.families for finding in self.findings_of(family).values()]

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(reading.probe_file.family for reading in self.analyzed.values()))

    def findings_of(self, family: str) -> dict[str, Finding]:
        """By name. Only this family's samples are analysed."""
        if family not in self._by_family:
            self._by_family[family] = self._gathered(family)
        return self._by_family[family]

    def _gathered(self, family: str) -> dict[str, Finding]:
        own = (reading for reading in self.analyzed.values() if reading.probe_file.family == family)
        found = [finding for reading in own for finding in reading.findings]
        for name, count in Counter(finding.name for finding in found).items():
            if count > 1:
                probes = " and ".join(finding.probe for finding in found if finding.name == name)
                raise MicrobenchError(f"{probes} each give a finding named {name}. Rename one.")
        return {finding.name: finding for finding in found}

    def finding(self, name: str) -> Finding | None:
        return self.findings_of(name.partition(".")[0]).get(name)


def why_stale(reading: AnalyzedResult) -> str:
    """The cause and the remedy."""
    state, date = reading.state, reading.record.date
    if state.staleness == "unchecked":
        return (
            f"its source has changed since {date}. If the machine code is the same, `microbench check "
            f"{reading.probe_file.id}` with {state.compilers} makes it current; otherwise measure it again."
        )
    changed = "version" if state.staleness == "new version" else "machine code"
    return f"its {changed} has changed since {date}. Measure it again."


def _about(reading: AnalyzedResult) -> Iterable[str]:
    result = reading.record
    if result.status != "ok":
        yield f"{result.probe} {result.status}: {result.reason}"
    if reading.stale:
        yield f"{result.probe} is stale: {why_stale(reading)}"
    if result.status == "ok" and reading.state.skipped:
        yield f"{result.probe} skipped {reading.state.skipped}"
    if result.run.overrides:
        yield f"{result.probe} was run with other values of {', '.join(result.run.overrides)} than the standard ones."


def _busy_host(readings: Sequence[AnalyzedResult]) -> Iterable[str]:
    slowed = [reading.probe_file.family for reading in readings if reading.state.slow_host]
    for family, count in Counter(slowed).items():
        yield f"The host was busy during {count} of the {family} probes, so their host times are high."


def _other_load(readings: Sequence[AnalyzedResult]) -> Iterable[str]:
    if shared := [reading.probe_file.id for reading in readings if tenancy(reading.record).state == "shared"]:
        yield f"Another load was on the card during {', '.join(shared)}. Do not trust their figures; measure again."


def _platform(device: Device) -> Iterable[str]:
    if device.mig:
        yield f"This is a MIG slice of {device.sm_count} SMs. Its figures are not those of the whole card."
    if device.mps:
        yield "The card was reached through MPS, which changes launch times and may hide another client's load."
    if device.wsl:
        yield "This ran under WSL, where launches pass through Windows and pages do not migrate on demand."


def _gaps_filled(readings: Iterable[AnalyzedResult]) -> Iterable[str]:
    by_source: dict[str, list[str]] = {}
    for reading in (reading for reading in readings if reading.other_card):
        by_source.setdefault(reading.other_card, []).append(reading.probe_file.id)
    for source, probes in by_source.items():
        yield f"The figures of {some_of(probes)} are from {source}. Each is marked."


def _mixtures(results: Sequence[Record]) -> Iterable[str]:
    own = [result.probe for result in results if not (result.shipped or result.imported)]
    if own and any(result.shipped for result in results):
        yield f"Your own runs ({some_of(own)}) stand beside recordings that came with microbench."
    if quick := [result.probe for result in results if result.run.profile == "quick"]:
        yield f"Measured with the quick profile, over fewer points: {', '.join(quick)}."
    if len(cards := {result.device.card_id for result in results}) > 1:
        yield f"These results come from {len(cards)} different cards of this model."
    if len(drivers := {result.device.driver or "unknown" for result in results}) > 1:
        yield f"These results come from different drivers: {', '.join(sorted(drivers))}."
