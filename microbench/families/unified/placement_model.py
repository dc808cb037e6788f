"""The equations of the placement model. Every term is read from a measured curve, and nothing is fitted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from microbench.core.choices import choice
from microbench.core.device import MAX_OVERSUBSCRIPTION, Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.units import KiB, MiB, format_bytes
from microbench.families.unified.workload import PAGE_BYTES, STRATEGIES, Workload

# The points at which the probes measure the curves.
PHASE_SIZES = (4 * KiB, 64 * KiB, MiB, 4 * MiB, 16 * MiB, 64 * MiB)
PASS_SIZES = {
    "device": (4 * KiB, 4 * MiB, 16 * MiB, 32 * MiB, 64 * MiB, 128 * MiB, 512 * MiB),
    "host_mapped": (4 * KiB, 512 * KiB, 4 * MiB, 32 * MiB),
}
SPARSE_BYTES = 64 * MiB
# Access patterns are swept over ONE_PAGE_IN at PATTERN_BYTES, and over PATTERN_SIZES at SIZE_SWEEP_ONE_IN.
ONE_PAGE_IN, PATTERN_BYTES = (1, 4, 16, 32, 64, 256), 16 * MiB
PATTERN_SIZES, SIZE_SWEEP_ONE_IN = (4 * MiB, 16 * MiB, 64 * MiB), 16
# Working sets as percentages of the GPU's memory. Up to the first, the data fits without eviction.
OVERSUBSCRIPTION_PERCENTS = (90, 100, 110, round(100 * MAX_OVERSUBSCRIPTION))

# A round is a CPU phase and a GPU phase. After this many, the driver starts to stall accesses to thrashing pages.
ROUNDS_BEFORE_THRASHING = 2
_MAX_THRASHING_BYTES = PHASE_SIZES[-2]  # no long series of rounds is measured at the largest size

ERROR = "unified.model_mape_percent"
WAIT = "unified.launch_and_wait_us"
LAUNCH = "unified.one_more_launch_us"
COMPUTE_RATE = "unified.compute_tflops"
_OVERLAP_NORM = 4  # arithmetic and memory access overlap imperfectly, so their times are combined by this p-norm


def phase_name(strategy: str, phase: str, size: int) -> str:
    """Return a finding's name. `phase` is "first" or "gpu" (GPU phases), "fetch" or "cpu" (CPU parts), or "round"."""
    return f"unified.turn_{strategy}_{phase}_{_size_label(size)}_us"


def pass_name(memory: str, writes: bool, size: int, *, sparse: bool = False) -> str:
    access = "update" if writes else "read"
    return f"unified.pass_{memory}_{'sparse_' if sparse else ''}{access}_{_size_label(size)}_us"


def pattern_name(strategy: str, phase: str, pattern: str, one_page_in: int, size: int = PATTERN_BYTES) -> str:
    return f"unified.touch_{strategy}_{phase}_{pattern}_1_in_{one_page_in}_of_{_size_label(size)}_us"


def capacity_name(percent: int) -> str:
    return f"unified.capacity_{percent}_percent_gbps"


def _size_label(size: int) -> str:
    return format_bytes(size).replace(" ", "").lower()


def extrapolations(work: Workload, strategy: str) -> list[str]:
    """Return a phrase for each measured curve that the prediction goes beyond, naming where that curve ends."""
    phrases = []
    if work.size_bytes > PHASE_SIZES[-1]:
        phrases.append(f"from arrays of up to {format_bytes(PHASE_SIZES[-1])}")
    if choice("strategy", strategy, STRATEGIES) != "managed":
        return phrases
    if work.cpu_phases > ROUNDS_BEFORE_THRASHING and work.size_bytes > _MAX_THRASHING_BYTES:
        phrases.append(f"from thrashing in arrays of up to {format_bytes(_MAX_THRASHING_BYTES)}, assumed to fade out")
    if work.pattern != "sequential" and work.share * ONE_PAGE_IN[-1] < 1:
        phrases.append(f"from page faults on one page in {ONE_PAGE_IN[-1]}")
    if work.pattern != "sequential" and work.size_bytes < PATTERN_SIZES[0]:
        phrases.append(f"from scattered page faults in {format_bytes(PATTERN_SIZES[0])}")
    return phrases


class CapacityError(MicrobenchError):
    """The data is too large for a strategy, or larger than the sizes at which eviction was measured."""


class Curve(NamedTuple):
    """Time against size: interpolated between the measured sizes, constant below them, and proportional above."""

    sizes: tuple[int, ...]
    times_us: tuple[float, ...]

    def at(self, size: float) -> float:
        return float(np.interp(size, self.sizes, self.times_us)) * max(1, size / self.sizes[-1])

    def size_taking(self, time_us: float) -> float:
        rising = np.maximum.accumulate(self.times_us)
        return float(np.interp(time_us, rising, self.sizes) * max(1, time_us / rising[-1]))


class Costs(NamedTuple):
    """The terms of a predicted time."""

    compute_us: float  # the part that access and migration do not hide
    access_us: float
    migration_us: float  # to the GPU, by copy, prefetch or page fault
    synchronisation_us: float  # waiting for the GPU, and the GPU waiting for launches
    handoff_us: float  # the CPU phases, including the transfer back to the host
    eviction_us: float

    @property
    def time_us(self) -> float:
        return sum(self)


@dataclass(frozen=True)
class CostModel:
    findings: Mapping[str, Finding]
    device: Device

    def costs(self, work: Workload, strategy: str) -> Costs:
        strategy = choice("strategy", strategy, STRATEGIES)
        zero_copy = STRATEGIES[strategy].transfer == "none"
        on_demand = STRATEGIES[strategy].transfer == "page_fault"
        access = self._pass_us(work, "host_mapped" if zero_copy else "device")
        compute = work.flops_per_byte * work.touched_pages * work.bytes_per_page / self._value(COMPUTE_RATE) / 1e6
        exposed_compute = (access**_OVERLAP_NORM + compute**_OVERLAP_NORM) ** (1 / _OVERLAP_NORM) - access
        moved = self._equivalent_sequential_bytes(work, "first") if on_demand else work.size_bytes
        # Each scattered page may occupy a whole 2 MiB block of the GPU's memory.
        resident = moved if work.pattern == "sequential" else work.size_bytes
        eviction = 0.0 if zero_copy else max(0, moved * self._eviction_us_per_byte(strategy, resident) - access)

        def gpu_phase(phase: str) -> Costs:
            migration = 0.0 if zero_copy else self._migration_us(strategy, phase, moved)
            # Some warps compute while others wait for a page fault.
            hidden_compute = min(exposed_compute, migration) if on_demand else 0
            # The GPU waits for launches only if the host takes longer to queue the passes than the GPU stays busy.
            async_migration = 0 if STRATEGIES[strategy].blocks else migration
            busy = (work.passes - 1) * (access + exposed_compute + eviction) + async_migration
            return Costs(
                compute_us=work.passes * exposed_compute - hidden_compute,
                access_us=work.passes * access,
                migration_us=migration,
                synchronisation_us=self._wait_us + max(0.0, (work.passes - 1) * self._value(LAUNCH) - busy),
                handoff_us=0,
                eviction_us=work.passes * eviction,
            )

        terms = zip(gpu_phase("first"), gpu_phase("gpu"), strict=True)
        gpu_costs = Costs(*(first + (work.gpu_phases - 1) * later for first, later in terms))
        thrashing = max(0, work.cpu_phases - ROUNDS_BEFORE_THRASHING) * self._thrashing_us(moved) if on_demand else 0
        return gpu_costs._replace(handoff_us=work.cpu_phases * self._cpu_phase_us(work, strategy) + thrashing)

    @property
    def eviction_calibrated(self) -> bool:
        rates = (self.findings.get(capacity_name(percent)) for percent in OVERSUBSCRIPTION_PERCENTS)
        return all(rate and rate.value for rate in rates)

    @property
    def _wait_us(self) -> float:
        return max(0, self._value(WAIT) - self._pass_curve("device", writes=True).at(PAGE_BYTES))

    def _pass_us(self, work: Workload, memory: str) -> float:
        """Return the time of one pass over resident data. Whole pages cost the same in any order."""
        curve = self._pass_curve(memory, work.writes)
        size = float(work.touched_pages * PAGE_BYTES)
        if work.pattern == "sparse":
            sparse_us = self._value(pass_name(memory, work.writes, SPARSE_BYTES, sparse=True))
            size *= curve.size_taking(sparse_us) / SPARSE_BYTES
        return curve.at(size)

    def _migration_us(self, strategy: str, phase: str, size: float) -> float:
        phase_us = self._phase_curve(strategy, phase).at(size)
        return max(0, phase_us - self._wait_us - self._pass_curve("device", writes=True).at(size))

    def _cpu_phase_us(self, work: Workload, strategy: str) -> float:
        transfer = STRATEGIES[strategy].transfer
        written: float = work.touched_pages * PAGE_BYTES
        if transfer == "page_fault":
            written = self._equivalent_sequential_bytes(work, "cpu")
        fetches = transfer == "prefetch" or (transfer == "copy" and work.writes)
        fetch_us = self._phase_curve(strategy, "fetch").at(work.size_bytes) if fetches else 0
        return fetch_us + self._phase_curve(strategy, "cpu").at(written)

    def _thrashing_us(self, size: float) -> float:
        """Return how much longer a late round takes than an early one. This is not measured at the largest size."""
        late_round, gpu, cpu = (self._phase_curve("managed", phase).at(size) for phase in ("round", "gpu", "cpu"))
        return max(0, late_round - gpu - cpu) if size < PHASE_SIZES[-1] else 0

    def _eviction_us_per_byte(self, strategy: str, resident_bytes: float) -> float:
        percents = OVERSUBSCRIPTION_PERCENTS
        percent = 100 * resident_bytes / self.device.memory_bytes
        if percent <= percents[0]:
            return 0
        usage = f"{format_bytes(resident_bytes)} is {percent:.0f} % of the card's memory"
        if STRATEGIES[strategy].transfer == "copy":
            raise CapacityError(f"{usage}, so it cannot be copied whole. Describe a part of it, or use host_mapped.")
        if not self.eviction_calibrated:
            raise CapacityError(
                f"{usage}, and the eviction term is uncalibrated, so no time is predicted for managed memory. To "
                "calibrate it, on a card that you own, measure the unified family with --allow-oversubscription."
            )
        if percent > percents[-1]:
            raise CapacityError(f"{usage}. Eviction is calibrated up to {percents[-1]} %, so describe a smaller array.")
        # The measured rates count each byte twice, as read and as written.
        return float(np.interp(percent, percents, [2 / self._value(capacity_name(at)) / 1000 for at in percents]))

    def _equivalent_sequential_bytes(self, work: Workload, phase: str) -> float:
        """Return how many sequential bytes cost as much to migrate on demand as the workload's pages do."""
        if work.pattern == "sequential":
            return work.touched_pages * PAGE_BYTES
        curve = self._phase_curve("managed", phase)

        def measured_log_share(one_in: int, size: int = PATTERN_BYTES) -> float:
            time_us = self._value(pattern_name("managed", phase, work.pattern, one_in, size))
            return math.log(curve.size_taking(time_us) / size)

        log_one_in = -math.log(work.share)
        log_share = np.interp(log_one_in, np.log(ONE_PAGE_IN), list(map(measured_log_share, ONE_PAGE_IN)))
        log_share -= max(0, log_one_in - math.log(ONE_PAGE_IN[-1]))
        if phase == "first":  # scattered GPU page faults cost less in a small array, but dense ones cost the same
            reference = measured_log_share(SIZE_SWEEP_ONE_IN)
            by_size = [measured_log_share(SIZE_SWEEP_ONE_IN, size) - reference for size in PATTERN_SIZES]
            weight = min(1, log_one_in / math.log(SIZE_SWEEP_ONE_IN))
            log_share += weight * np.interp(math.log(work.size_bytes), np.log(PATTERN_SIZES), by_size)
        return work.size_bytes * math.exp(log_share)

    def _phase_curve(self, strategy: str, phase: str) -> Curve:
        return Curve(PHASE_SIZES, tuple(self._value(phase_name(strategy, phase, size)) for size in PHASE_SIZES))

    def _pass_curve(self, memory: str, writes: bool) -> Curve:
        sizes = PASS_SIZES[memory]
        return Curve(sizes, tuple(self._value(pass_name(memory, writes, size)) for size in sizes))

    def _value(self, name: str) -> float:
        return Finding.required(self.findings, name).value or 0
