"""A card's measured roofs, and the time that they allow a piece of work."""

import functools
from dataclasses import dataclass
from pathlib import Path

from microbench.catalog.data_files import read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.models.recorded import recording_of, source_of, stores

DRAM, L2 = "DRAM", "L2"


@dataclass(frozen=True)
class Roof:
    name: str
    per_second: float  # bytes or operations
    source: str


@dataclass(frozen=True)
class Roofline:
    memory: Roof | None
    compute: Roof | None
    same_card: bool

    def floors_us(self, moved: float | None, operations: float | None) -> dict[str, float]:
        """The time that each roof allows. The longest is the speed of light."""
        pairs = ((self.memory, moved), (self.compute, operations))
        return {roof.name: 1e6 * amount / roof.per_second for roof, amount in pairs if roof and amount}


@functools.cache
def _rows() -> list[tuple[str, str, str]]:
    columns = ("roof", "probe", "finding")
    return read_rows(Catalog(), "roofs.csv", columns, lambda row: (row["roof"], row["probe"], row["finding"]))


def kinds_of_math() -> list[str]:
    return [name for name in dict.fromkeys(row[0] for row in _rows()) if name not in (DRAM, L2)]


def measured(device: Device, memory: str | None, math: str | None, store: str | Path | None) -> Roofline:
    folder = stores(store).get(device.label)
    recording = recording_of(folder, device.label) if folder else None
    memory_roof, compute_roof = (_roof(recording, device, name) if name else None for name in (memory, math))
    return Roofline(memory_roof, compute_roof, bool(recording and recording.device.card_id == device.card_id))


def _roof(recording: Recording | None, device: Device, name: str) -> Roof:
    """The highest of the findings that stand for it."""
    rows, roofs = [row[1:] for row in _rows() if row[0] == name], []
    for probe, wanted in rows:
        if recording and probe in recording.readings and not recording.readings[probe].result.run.overrides:
            usable = (own for own in recording.readings[probe].findings if own.status == "ok" and not own.stale)
            roofs += [_as_roof(name, finding, recording) for finding in usable if finding.name == wanted]
    if not roofs:
        probes = " ".join(dict.fromkeys(probe for probe, _ in rows))
        raise MicrobenchError(
            f"No current {name} roof is recorded for {device.label}. Measure it with `microbench run {probes}`, "
            "or name the results folder with store=."
        )
    return max(roofs, key=lambda roof: roof.per_second)


def _as_roof(name: str, finding: Finding, recording: Recording) -> Roof:
    assert finding.value is not None
    source = f"{finding.name}, {source_of(recording, finding)}"
    if scale := {"GB/s": 1e9, "TFLOP/s": 1e12}.get(finding.unit):
        return Roof(name, scale * finding.value, source)
    # A few busy SMs can run a little above the card's highest clock.
    clocks = filter(None, [finding.clock_mhz, recording.device.max_clock_mhz])
    sms, clock_mhz = recording.device.sm_count, min(clocks)
    return Roof(name, 2e6 * finding.value * sms * clock_mhz, f"{source}, times {sms} SMs at {clock_mhz:.0f} MHz")
