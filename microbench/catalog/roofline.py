"""A card's measured roofs, and the time that they allow a piece of work."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
_LIBRARY = "cuBLAS"
_ALLOWANCE = 1.02  # a roof is a measurement too


@dataclass(frozen=True)
class Roof:
    name: str
    per_second: float  # bytes or operations
    source: str
    card_id: str
    of_library: bool = False  # the rate of cuBLAS, which a sound kernel can beat
    headroom: float = 1  # the hardware's ceiling over such a rate, if it is known


@dataclass(frozen=True)
class Roofline:
    memory: Roof | None
    compute: Roof | None
    same_card: bool

    def floors_us(self, moved: float | None, operations: float | None) -> dict[str, float]:
        """The time that each roof allows. The longest is the speed of light."""
        return {roof.name: 1e6 * amount / roof.per_second for roof, amount in self._loaded(moved, operations)}

    def exceeded(self, moved: float | None, operations: float | None, time_us: float) -> Roof | None:
        """The roof that makes so short a time impossible."""
        floors = self.floors_us(moved, operations)
        roofs = (roof for roof, _ in self._loaded(moved, operations))
        passed = (roof for roof in roofs if floors[roof.name] > _ALLOWANCE * roof.headroom * time_us)
        return max(passed, key=lambda roof: floors[roof.name], default=None)

    def _loaded(self, moved: float | None, operations: float | None) -> list[tuple[Roof, float]]:
        pairs = ((self.memory, moved), (self.compute, operations))
        return [(roof, amount) for roof, amount in pairs if roof and amount]


class _Row(NamedTuple):
    """A finding that can stand for a roof."""

    roof: str
    probe: str
    finding: str
    from_sm: int
    through: str  # the library or the tensor instruction, where that matters

    def holds_on(self, arch: int) -> bool:
        """An older instruction, such as mma.sync beside wgmma or tcgen05, reaches only a part of the roof."""
        return arch >= self.from_sm and self.through in ("", _LIBRARY, fastest_instruction(arch))


@functools.cache
def _rows() -> list[_Row]:
    return read_rows(
        Catalog(with_adopted=False),
        "roofs.csv",
        _Row._fields,
        lambda row: _Row(row["roof"], row["probe"], row["finding"], int(row["from_sm"]), row["through"]),
    )


def kinds_of_math() -> list[str]:
    return [name for name in dict.fromkeys(row.roof for row in _rows()) if name not in (DRAM, L2)]


def measured(device: Device, memory: str | None, math: str | None, store: str | Path | None) -> Roofline:
    folders = [folder for folder in stores_by_priority(store) if device.label in folder.gpus()]
    roofs = [_roof(folders, device, name) if name else None for name in (memory, math)]
    return Roofline(roofs[0], roofs[1], all(roof.card_id == device.card_id for roof in roofs if roof))


def _roof(folders: Sequence[Store], device: Device, name: str) -> Roof:
    """The highest of the findings that stand for it, in the first folder that has any."""
    rows = [row for row in _rows() if row.roof == name and row.holds_on(device.arch)]
    if not rows:
        kinds = [math for math in kinds_of_math() if any(r.roof == math and r.holds_on(device.arch) for r in _rows())]
        raise MicrobenchError(f"sm_{device.arch} has no {name} roof. Choose math= from: {', '.join(kinds)}.")
    for recording in (recording_of(folder, device.label) for folder in folders):
        standard = {probe: each for probe, each in recording.analyzed.items() if not each.record.run.overrides}
        roofs = [
            _as_roof(row, finding, recording)
            for row in rows
            for finding in (standard[row.probe].findings if row.probe in standard else ())
            if finding.name == row.finding and finding.status == "ok" and not finding.stale
        ]
        if roofs:
            return max(roofs, key=lambda roof: roof.per_second)
    probes = " ".join(dict.fromkeys(row.probe for row in rows))
    raise MicrobenchError(
        f"No current {name} roof is recorded for {device.label}. Measure it with `microbench run {probes}`, "
        "or name the results folder with store=."
    )


def _as_roof(row: _Row, finding: Finding, recording: Recording) -> Roof:
    assert finding.value is not None
    source = f"{finding.name}, {source_of(recording, finding)}"
    device = recording.analyzed[finding.probe].record.device
    if row.through == _LIBRARY:
        # The finding's ceiling is at the clock under cuBLAS's load. A kernel that draws less power clocks higher.
        boost = max(1, device.max_clock_mhz / finding.clock_mhz) if device.max_clock_mhz and finding.clock_mhz else 1
        headroom = boost * (finding.ceiling or finding.value) / finding.value
        return Roof(row.roof, 1e12 * finding.value, source, device.card_id, of_library=True, headroom=headroom)
    if scale := {"GB/s": 1e9, "TFLOP/s": 1e12}.get(finding.unit):
        return Roof(row.roof, scale * finding.value, source, device.card_id)
    if (scaled := to_whole_card(finding, device)) is None:
        raise MicrobenchError(f"No clock is recorded for {finding.name}, so it gives no roof. Measure it again.")
    return Roof(row.roof, 1e12 * scaled[0] * finding.value, f"{source}, {scaled[1]}", device.card_id)


def to_whole_card(finding: Finding, device: Device) -> tuple[float, str] | None:
    """The factor from FMAs a cycle an SM to the card's TFLOP/s, and the same in words. None without a clock."""
    # The driver's clock is no cap: GeForce cards boost far above the one that their results may hold.
    clock_mhz = finding.clock_mhz or device.rated_clock_mhz
    if clock_mhz is None:
        return None
    return 2e-6 * device.sm_count * clock_mhz, f"times {device.sm_count} SMs at {clock_mhz:.0f} MHz"
