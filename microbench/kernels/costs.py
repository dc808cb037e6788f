"""How long each instruction keeps each unit of the GPU busy at that unit's peak rate, and the launch's roofline."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from microbench.catalog import roofline
from microbench.core import ceilings
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.kernels.counts import Counts, Summary
from microbench.kernels.occupancy import Occupancy
from microbench.kernels.sm90 import chip

ISSUE, L1, L2, DRAM, TENSOR = "issue", "L1 and shared memory", "L2", "DRAM", "tensor pipe"
# Each kind of arithmetic's roof, and a factor on it. An instruction does two 16-bit FMAs in the time of one FP32 FMA.
_ROOFS = {"fp32": ("fp32", 1), "fp16": ("fp32", 2), "bf16": ("fp32", 2), "fp64": ("fp64", 1)}
_ROOFS |= {f"tensor_{math}": (math, 1) for math in ("fp16", "bf16", "tf32", "fp8", "int8")}
_ROOFS |= {"tensor_fp64": ("fp64-tensor", 1)}


@dataclass(frozen=True)
class Costs:
    """`by_unit` has a row for each instruction and a column for each unit, in µs. The rates are per µs."""

    by_unit: pd.DataFrame
    clock_mhz: float
    sm_cycles: float  # of all the SMs that have a block
    dram_bytes: float

    @property
    def bound_us(self) -> float:
        """The time of the busiest unit, which the launch cannot beat."""
        return float(self.by_unit.sum().max())

    @property
    def busiest(self) -> str:
        return str(self.by_unit.sum().idxmax())

    @property
    def l2_bytes(self) -> float:
        return chip.L2_BYTES_PER_CYCLE * self.sm_cycles


def costs_of(counts: Counts, occupancy: Occupancy, device: Device) -> Costs:
    table, clock_mhz = counts.table, device.rated_clock_mhz or chip.CLOCK_MHZ
    sm_cycles = clock_mhz * min(occupancy.blocks, device.sm_count)
    executed = table["instructions"]
    cycles = {ISSUE: executed / chip.SCHEDULERS}
    for pipe, rate in chip.PIPE_RATES.items():
        cycles[f"{pipe} pipe"] = executed * (table["pipe"] == pipe) / rate
    is_heavy = table["sass"].str.contains("|".join(chip.FMA_HEAVY_OPCODES)) & (table["pipe"] == "fma")
    cycles["fma pipe"] = max(cycles["fma pipe"], is_heavy * executed / chip.FMA_HEAVY_RATE, key=pd.Series.sum)
    cycles[TENSOR] = 0 * executed
    for math in table["math"][table["math"].str.startswith("tensor_")].unique():
        if fmas := ceilings.tensor_rate(math.removeprefix("tensor_"), device).value:
            cycles[TENSOR] += table["flops"] * (table["math"] == math) / (2 * fmas)
    cycles[L1] = np.maximum(table["cache_lines"], table["wavefronts"])
    cycles[L2] = table["l2_bytes"] / chip.L2_BYTES_PER_CYCLE
    by_unit = pd.DataFrame(cycles) / sm_cycles
    pin_rate = ceilings.dram_pin_rate(table, device).value
    # A MIG slice's share of DRAM is not known, but no more can come than its SMs can take.
    dram_bytes = 1e3 * pin_rate if pin_rate else chip.L2_BYTES_PER_CYCLE * clock_mhz * device.sm_count
    by_unit[DRAM] = table["dram_bytes"] / dram_bytes
    return Costs(by_unit, clock_mhz, sm_cycles, dram_bytes)


@dataclass(frozen=True)
class Place:
    """A launch on a card's measured roofline."""

    roofs: roofline.Roofline
    moved_bytes: float
    operations: float

    def summary(self, measured_us: float | None) -> Summary:
        floors = self.roofs.floors_us(self.moved_bytes, self.operations)
        if not floors:
            return {}
        roof = max(floors, key=floors.__getitem__)
        summary: Summary = {"roof": roof, "roofline_us": floors[roof]}
        if self.moved_bytes:
            summary["operations_per_byte"] = self.operations / self.moved_bytes
        if measured_us:
            summary["dram_gbps"] = self.moved_bytes / measured_us / 1e3
            summary["tflops"] = self.operations / measured_us / 1e6
            summary["roofline_percent"] = 100 * floors[roof] / measured_us
        return summary


def place_on_roofline(totals: Summary, device: Device, store: str | Path | None, measured_us: float | None) -> Place:
    """Place a launch under DRAM's roof and that of the arithmetic which takes it longest.

    Raises:
        MicrobenchError: A roof is not recorded, or the measured time is too short for these counts.
    """
    # What L2 can hold need not have been written back by the time that the kernel ends.
    moved = float(totals["dram_read_bytes"]) + max(0, float(totals["dram_write_bytes"]) - device.l2_bytes)
    places = []
    for math, (roof, times) in _ROOFS.items():
        if flops := float(totals[f"flops_{math}"]):
            roofs = roofline.measured(device, roofline.DRAM, roof, store)
            if roofs.compute and times != 1:
                packed = replace(roofs.compute, name=f"packed {math}", per_second=times * roofs.compute.per_second)
                roofs = replace(roofs, compute=packed)
            places.append(Place(roofs, moved, flops))
    place = max(
        places or [Place(roofline.measured(device, roofline.DRAM, None, store), moved, 0)],
        key=lambda place: sum(place.roofs.floors_us(None, place.operations).values()),
    )
    if measured_us and (roof_passed := place.roofs.exceeded(moved, place.operations, measured_us)):
        raise MicrobenchError(
            f"Its counts would put it above the {roof_passed.name} roof, so the estimate of them is too high."
        )
    return place
