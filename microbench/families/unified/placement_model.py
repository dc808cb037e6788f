"""What a workload costs under each strategy. Its terms come from measured curves, and nothing is fitted."""

import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from microbench.core.choices import choice
from microbench.core.device import MAX_OVERSUBSCRIPTION, Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.units import KiB, MiB, format_bytes
from microbench.families.unified.workload import PAGE_BYTES as PAGE_BYTES
from microbench.families.unified.workload import PATTERNS as PATTERNS
from microbench.families.unified.workload import STRATEGIES as STRATEGIES
from microbench.families.unified.workload import Workload as Workload

# Where the curves are measured.
TURN_SIZES = (4 * KiB, 64 * KiB, MiB, 4 * MiB, 16 * MiB, 64 * MiB)
PASS_SIZES = {
    "device": (4 * KiB, 4 * MiB, 16 * MiB, 32 * MiB, 64 * MiB, 128 * MiB, 512 * MiB),
    "host_mapped": (4 * KiB, 512 * KiB, 4 * MiB, 32 * MiB),
}
SPARSE_BYTES = 64 * MiB
PATTERN_SIZES, PATTERN_BYTES = (4 * MiB, 16 * MiB, 64 * MiB), 16 * MiB  # the second is swept over shares
ONE_PAGE_IN, SIZED_ONE_IN = (1, 4, 16, 32, 64, 256), 16  # and the second here over sizes
CROWDED_PERCENTS = (90, 100, 110, round(100 * MAX_OVERSUBSCRIPTION))  # of the card's memory; up to the first, data fits

# These bring the whole array back before the CPU's turn.
FETCHING = ("pinned_copy", "pageable_copy", "managed_prefetch")
_BLOCKING = ("pageable_copy", "managed_prefetch")  # the call that sends the array returns only when it has gone

CALM_ROUNDS = 2  # after these, the driver starts to stall pages that keep bouncing on demand
_LARGEST_STALLED = TURN_SIZES[-2]  # no long series of rounds is measured at the largest size

ERROR = "unified.model_mape_percent"
WAIT = "unified.launch_and_wait_us"
LAUNCH = "unified.one_more_launch_us"
COMPUTE_RATE = "unified.compute_tflops"
_MOST_PASSES = 2**20
_OVERLAP = 4  # arithmetic and memory work at once, but not perfectly: their times are joined by this norm


def turn_name(strategy: str, turn: str, size: int) -> str:
    """`turn` is "first", the GPU's first; "gpu", a later one; a part of the CPU's, "fetch" or "cpu"; or "round"."""
    return f"unified.turn_{strategy}_{turn}_{_word(size)}_us"


def pass_name(memory: str, writes: bool, size: int, *, sparse: bool = False) -> str:
    return f"unified.pass_{memory}_{'sparse_' * sparse}{'update' if writes else 'read'}_{_word(size)}_us"


def pattern_name(strategy: str, turn: str, pattern: str, one_page_in: int, size: int = PATTERN_BYTES) -> str:
    return f"unified.touch_{strategy}_{turn}_{pattern}_1_in_{one_page_in}_of_{_word(size)}_us"


def crowded_name(percent: int) -> str:
    return f"unified.capacity_{percent}_percent_gbps"


def _word(size: int) -> str:
    return format_bytes(size).replace(" ", "").lower()


def extrapolations(work: Workload, strategy: str) -> list[str]:
    """In what a prediction lies outside the measured curves, and what it is taken from there."""
    found = []
    if work.size_bytes > TURN_SIZES[-1]:
        found.append(f"from arrays of up to {format_bytes(TURN_SIZES[-1])}")
    if choice("strategy", strategy, STRATEGIES) != "managed":
        return found
    if work.cpu_turns > CALM_ROUNDS and work.size_bytes > _LARGEST_STALLED:
        found.append(f"from stalls of arrays of up to {format_bytes(_LARGEST_STALLED)}, which fade to none")
    if work.pattern != "sequential" and work.share * ONE_PAGE_IN[-1] < 1:
        found.append(f"from faults on one page in {ONE_PAGE_IN[-1]}")
    if work.pattern != "sequential" and work.size_bytes < PATTERN_SIZES[0]:
        found.append(f"from scattered faults in {format_bytes(PATTERN_SIZES[0])}")
    return found


class CapacityError(MicrobenchError):
    """The data is too large for a strategy, or for what is known of its eviction."""


class Curve(NamedTuple):
    """A time over size: straight between the measured sizes, level below them, and in proportion above."""

    sizes: tuple[int, ...]
    times_us: tuple[float, ...]

    def at(self, size: float) -> float:
        return float(np.interp(size, self.sizes, self.times_us)) * max(1, size / self.sizes[-1])

    def size_taking(self, time_us: float) -> float:
        rising = np.maximum.accumulate(self.times_us)
        return float(np.interp(time_us, rising, self.sizes) * max(1, time_us / rising[-1]))


class Costs(NamedTuple):
    """The parts of a predicted time."""

    compute_us: float  # as far as access and migration do not hide it
    access_us: float
    migration_us: float  # to the GPU, by copy, prefetch or fault
    synchronisation_us: float  # waiting, and launches that the GPU has to wait for
    handoff_us: float  # the CPU's turns, with getting the data back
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
        remote, on_demand = strategy == "host_mapped", strategy == "managed"
        access = self._pass_us(work, "host_mapped" if remote else "device")
        compute = work.flops_per_byte * work.pages * work.bytes_a_page / self._value(COMPUTE_RATE) / 1e6
        exposed = (access**_OVERLAP + compute**_OVERLAP) ** (1 / _OVERLAP) - access
        moved = self._as_if_in_order(work, "first") if on_demand else work.size_bytes
        # Scattered pages may take up a whole block each.
        resident = moved if work.pattern == "sequential" else work.size_bytes
        eviction = 0.0 if remote else max(0, moved * self._evicting_us_a_byte(strategy, resident) - access)

        def gpu_turn(turn: str) -> Costs:
            migration = 0.0 if remote else self._migration_us(strategy, turn, moved)
            hidden = min(exposed, migration) * on_demand  # some warps compute while others wait for pages
            busy = (work.passes - 1) * (access + exposed + eviction) + migration * (strategy not in _BLOCKING)
            starved = max(0.0, (work.passes - 1) * self._value(LAUNCH) - busy)
            return Costs(
                compute_us=work.passes * exposed - hidden,
                access_us=work.passes * access,
                migration_us=migration,
                synchronisation_us=self._wait_us + starved,
                handoff_us=0,
                eviction_us=work.passes * eviction,
            )

        first, later = gpu_turn("first"), gpu_turn("gpu")
        by_gpu = Costs(*(once + (work.gpu_turns - 1) * again for once, again in zip(first, later, strict=True)))
        stalls = max(0, work.cpu_turns - CALM_ROUNDS) * self._stall_us(moved) if on_demand else 0
        return by_gpu._replace(handoff_us=work.cpu_turns * self._cpu_turn_us(work, strategy) + stalls)

    @property
    def strategies(self) -> list[str]:
        """Those that the platform has."""
        return [each for each in STRATEGIES if self.device.unified_mode != "limited" or not each.startswith("managed")]

    def too_large_for(self, work: Workload) -> dict[str, str]:
        """The strategies that have no prediction for so much data, each with the reason."""
        reasons = {}
        for strategy in self.strategies:
            try:
                self.costs(work, strategy)
            except CapacityError as error:
                reasons[strategy] = str(error)
        return reasons

    def ranking(self, work: Workload, strategies: Iterable[str] | None = None) -> DataFrame:
        if strategies is None:
            left_out = self.too_large_for(work)
            strategies = [each for each in self.strategies if each not in left_out]
        named = (choice("strategy", strategy, STRATEGIES) for strategy in strategies)
        costs = {strategy: self.costs(work, strategy) for strategy in named}
        rows = [(strategy, each.time_us, *each) for strategy, each in costs.items()]
        table = DataFrame(rows, columns=["strategy", "time_us", *Costs._fields])
        return table.sort_values("time_us", ignore_index=True)

    def terms(self) -> DataFrame:
        crowded = "passes over 90 to 125 % of the card's memory"
        rows = [
            ("compute", "calibrated", "the FP32 rate of a kernel that only computes"),
            ("access", "calibrated", "passes over device and host-mapped memory, by size"),
            ("migration", "calibrated", "the GPU's turns by size; on demand, also by pattern and share"),
            ("synchronisation", "calibrated", "launching, and waiting"),
            ("handoff", "calibrated", "the CPU's turns by size, and the stalls of a long series"),
            ("eviction", "calibrated", crowded)
            if self.eviction_calibrated
            else ("eviction", "uncalibrated", f"needs {crowded}, which have not been run"),
        ]
        return DataFrame(rows, columns=["term", "state", "source"])

    def break_even_passes(self, work: Workload, strategy: str) -> int | None:
        """The fewest passes a turn at which the strategy beats host-mapped memory. None if a million do not."""

        def faster(passes: int) -> bool:
            remote, local = (self.costs(replace(work, passes=passes), each) for each in ("host_mapped", strategy))
            return local.time_us < remote.time_us

        counts = range(1, _MOST_PASSES + 1)
        return counts[bisect.bisect_left(counts, True, key=faster)] if faster(_MOST_PASSES) else None

    @property
    def eviction_calibrated(self) -> bool:
        return all(getattr(self.findings.get(crowded_name(percent)), "value", None) for percent in CROWDED_PERCENTS)

    def fits(self, size: float) -> bool:
        return 100 * size <= CROWDED_PERCENTS[0] * self.device.memory_bytes

    @property
    def _wait_us(self) -> float:
        return max(0, self._value(WAIT) - self._passes("device", writes=True).at(PAGE_BYTES))

    def _pass_us(self, work: Workload, memory: str) -> float:
        """Whole pages cost the same in any order."""
        curve, size = self._passes(memory, work.writes), float(work.pages * PAGE_BYTES)
        if work.pattern == "sparse":
            size *= (
                curve.size_taking(self._value(pass_name(memory, work.writes, SPARSE_BYTES, sparse=True))) / SPARSE_BYTES
            )
        return curve.at(size)

    def _migration_us(self, strategy: str, turn: str, size: float) -> float:
        return max(0, self._turns(strategy, turn).at(size) - self._wait_us - self._passes("device", True).at(size))

    def _cpu_turn_us(self, work: Workload, strategy: str) -> float:
        written = self._as_if_in_order(work, "cpu") if strategy == "managed" else work.pages * PAGE_BYTES
        fetches = strategy in FETCHING and (work.writes or not strategy.endswith("copy"))
        fetch = self._turns(strategy, "fetch").at(work.size_bytes) if fetches else 0
        return fetch + self._turns(strategy, "cpu").at(written)

    def _stall_us(self, size: float) -> float:
        """What a round in a long series takes beyond an early one. From the largest size on, it is not measured."""
        steady, gpu, cpu = (self._turns("managed", turn).at(size) for turn in ("round", "gpu", "cpu"))
        return max(0, steady - gpu - cpu) if size < TURN_SIZES[-1] else 0

    def _evicting_us_a_byte(self, strategy: str, resident: float) -> float:
        if self.fits(resident):
            return 0
        percent = 100 * resident / self.device.memory_bytes
        crowded = f"{format_bytes(resident)} is {percent:.0f} % of the card's memory"
        if strategy.endswith("copy"):
            raise CapacityError(f"{crowded}, so it cannot be copied whole. Describe a part of it, or map it.")
        if not self.eviction_calibrated:
            raise CapacityError(
                f"{crowded}, and the eviction term is uncalibrated, so no time is predicted for managed memory. To "
                "calibrate it, on a card that you own, measure the unified family with --allow-oversubscription."
            )
        if percent > CROWDED_PERCENTS[-1]:
            raise CapacityError(f"{crowded}. Eviction is calibrated up to {CROWDED_PERCENTS[-1]} %: describe less.")
        us_a_byte = [2 / self._value(crowded_name(each)) / 1000 for each in CROWDED_PERCENTS]  # read and written
        return float(np.interp(percent, CROWDED_PERCENTS, us_a_byte))

    def _as_if_in_order(self, work: Workload, turn: str) -> float:
        """The bytes that would cost as much to move on demand, in order, as the workload's scattered pages do."""
        if work.pattern == "sequential":
            return work.pages * PAGE_BYTES
        curve = self._turns("managed", turn)

        def log_share(one_in: int, size: int = PATTERN_BYTES) -> float:
            time_us = self._value(pattern_name("managed", turn, work.pattern, one_in, size))
            return math.log(curve.size_taking(time_us) / size)

        thinness = -math.log(work.share)
        share = np.interp(thinness, np.log(ONE_PAGE_IN), list(map(log_share, ONE_PAGE_IN)))
        share -= max(0, thinness - math.log(ONE_PAGE_IN[-1]))
        if turn == "first":  # scattered faults of the GPU cost less in a small array, dense ones the same
            by_size = [log_share(SIZED_ONE_IN, size) - log_share(SIZED_ONE_IN) for size in PATTERN_SIZES]
            weight = min(1, thinness / math.log(SIZED_ONE_IN))
            share += weight * np.interp(math.log(work.size_bytes), np.log(PATTERN_SIZES), by_size)
        return work.size_bytes * math.exp(share)

    def _turns(self, strategy: str, turn: str) -> Curve:
        return Curve(TURN_SIZES, tuple(self._value(turn_name(strategy, turn, size)) for size in TURN_SIZES))

    def _passes(self, memory: str, writes: bool) -> Curve:
        sizes = PASS_SIZES[memory]
        return Curve(sizes, tuple(self._value(pass_name(memory, writes, size)) for size in sizes))

    def _value(self, name: str) -> float:
        return Finding.required(self.findings, name).value or 0
