"""Derives a card's roofs from the findings that roofs.csv lists, for `bench` and for comparisons."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from microbench.catalog.data_files import read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.recorded import recording_of, source_of, stores_by_priority
from microbench.catalog.recording import Recording
from microbench.core.ceilings import fastest_instruction
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.store.folder import Store

DRAM, L2 = "DRAM", "L2"
PER_SECOND = {"GB/s": 1e9, "TFLOP/s": 1e12}  # the units of a whole card's rates, in bytes or operations per second
_CUBLAS = "cuBLAS"
_ALLOWANCE = 1.02  # a roof is a measurement too, so a kernel may exceed it slightly


@dataclass(frozen=True)
class Roof:
    name: str
    per_second: float  # bytes or operations
    source: str
    card_id: str
    from_cublas: bool = False  # whether it is the rate of cuBLAS, which a correct kernel can beat
    headroom: float = 1  # the ratio of the hardware's ceiling to that rate, if it is known


@dataclass(frozen=True)
class Roofline:
    memory: Roof | None
    compute: Roof | None
    same_card: bool

    def floors_us(self, moved_bytes: float | None, operations: float | None) -> dict[str, float]:
        """Return the shortest time that each roof allows. The longest of them is the speed of light."""
        demands = ((self.memory, moved_bytes), (self.compute, operations))
        return {roof.name: 1e6 * amount / roof.per_second for roof, amount in demands if roof and amount}

    def exceeded(self, moved_bytes: float | None, operations: float | None, time_us: float) -> Roof | None:
        """Return the roof that makes so short a time impossible, if there is one."""
        floors = self.floors_us(moved_bytes, operations)
        roofs = [roof for roof in (self.memory, self.compute) if roof and roof.name in floors]
        exceeded = [roof for roof in roofs if floors[roof.name] > _ALLOWANCE * roof.headroom * time_us]
        return max(exceeded, key=lambda roof: floors[roof.name], default=None)


class RoofCandidate(Struct):
    """A finding that can give a roof its height. It is a row of roofs.csv."""

    roof: str
    finding: str
    probe: str = ""
    from_sm: int = 0
    through: str = ""  # the library or the tensor instruction, where that matters

    def applies_to(self, arch: int) -> bool:
        # An older instruction, such as mma.sync on a chip with wgmma or tcgen05, reaches only part of the roof.
        return arch >= self.from_sm and self.through in ("", _CUBLAS, fastest_instruction(arch))


@functools.cache
def roof_candidates() -> list[RoofCandidate]:
    return read_rows(Catalog(with_registered=False), "roofs.csv", RoofCandidate, ("roof",), lambda row, _: row)


def compute_roof_names() -> list[str]:
    """Return the names of the compute roofs."""
    return list(dict.fromkeys(row.roof for row in roof_candidates() if row.roof not in (DRAM, L2)))


def measured(device: Device, memory: str | None, math: str | None, store: str | Path | None) -> Roofline:
    """Return the named memory and compute roofs of a device's model, from its current recorded findings."""
    stores = [folder for folder in stores_by_priority(store) if device.label in folder.gpus()]
    memory_roof = _current_roof(stores, device, memory) if memory else None
    compute_roof = _current_roof(stores, device, math) if math else None
    same_card = all(roof.card_id == device.card_id for roof in (memory_roof, compute_roof) if roof)
    return Roofline(memory_roof, compute_roof, same_card)


def _current_roof(stores: Sequence[Store], device: Device, name: str) -> Roof:
    """Return the roof from the first store that has it, ignoring stale results and sweeps over other axes."""
    available = [row for row in roof_candidates() if row.applies_to(device.arch)]
    candidates = [row for row in available if row.roof == name]
    if not candidates:
        choices = [math for math in compute_roof_names() if any(row.roof == math for row in available)]
        raise MicrobenchError(f"sm_{device.arch} has no {name} roof. Choose math= from: {', '.join(choices)}.")
    probes = dict.fromkeys(row.probe for row in candidates)
    for store in stores:
        recording = recording_of(store, device.label)
        results = [recording.analyzed[probe] for probe in probes if probe in recording.analyzed]
        findings = [finding for result in results if not result.record.run.overrides for finding in result.findings]
        if roof := highest_roof(candidates, [finding for finding in findings if not finding.stale], recording):
            return roof
    raise MicrobenchError(
        f"No current {name} roof is recorded for {device.label}. Measure it with `microbench run {' '.join(probes)}`, "
        "or name the results folder with store=."
    )


def highest_roof(candidates: Iterable[RoofCandidate], findings: Iterable[Finding], recording: Recording) -> Roof | None:
    """Return the highest roof that these findings of a recording give, or None if no candidate has a value."""
    by_name = {finding.name: finding for finding in findings if finding.status == "ok"}
    usable = [row for row in candidates if row.finding in by_name and row.applies_to(recording.device.arch)]
    roofs = [_to_roof(row, by_name[row.finding], recording) for row in usable]
    return max(roofs, key=lambda roof: roof.per_second, default=None)


def _to_roof(row: RoofCandidate, finding: Finding, recording: Recording) -> Roof:
    assert finding.value is not None
    source = f"{finding.name}, {source_of(recording, finding)}"
    device = recording.analyzed[finding.probe].record.device
    if row.through == _CUBLAS:
        # The finding's ceiling is at the clock under cuBLAS's load. A kernel that draws less power clocks higher.
        boost = max(1, device.max_clock_mhz / finding.clock_mhz) if device.max_clock_mhz and finding.clock_mhz else 1
        headroom = boost * (finding.ceiling or finding.value) / finding.value
        return Roof(row.roof, 1e12 * finding.value, source, device.card_id, from_cublas=True, headroom=headroom)
    if finding.unit in PER_SECOND:
        return Roof(row.roof, PER_SECOND[finding.unit] * finding.value, source, device.card_id)
    # The finding is in FMAs per cycle per SM. Its own clock comes first, since GeForce cards boost above their rating.
    clock_mhz = finding.clock_mhz or device.rated_clock_mhz
    if clock_mhz is None:
        raise MicrobenchError(f"No clock is recorded for {finding.name}, so it gives no roof. Measure it again.")
    source += f", times {device.sm_count} SMs at {clock_mhz:.0f} MHz"
    return Roof(row.roof, 2 * finding.value * device.sm_count * clock_mhz * 1e6, source, device.card_id)
