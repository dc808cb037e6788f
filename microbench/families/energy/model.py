"""The energy of a launch, from its counts and its time.

Each term costs its count times its price on zeros. Toggling bits adds to that, in proportion to what the probe's
random data add. The constants here were fitted to 176 kernels on an H200: see tests/families/energy/development.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from microbench.families.energy.classes import TENSOR_CLASSES
from microbench.families.energy.costs import Costs

IDLE, ACTIVE, CONTROL, TENSOR, L2, DRAM = "idle", "active SMs", "control", "tensor cores", "L2", "DRAM"
_SHARED_TERMS = "shared_request", "shared_address", "shared_read_byte", "shared_write_byte", "bank_conflict", "shfl"
# For each cause: its terms, and what a toggled bit costs in a kernel, relative to one in the probe's loads.
CAUSES = {
    "floating point": (("ffma", "fadd", "hfma2", "dfma", "mufu"), 0.87),
    "integer": (("imad", "lop3"), 0.87),
    CONTROL: (("control_instruction", "opcode_change", "inactive_lanes"), 0.0),
    TENSOR: ((*TENSOR_CLASSES, "wgmma_operand_byte"), 1.0),
    "shared memory": (_SHARED_TERMS, 0.5),
    "L1": (("l1_request", "l1_address", "l1_byte", "l1_excess_sector", "l1_excess_line"), 1.0),
    L2: (("l2_read_sector", "l2_read_line", "l2_write_byte", "l2_write_line", "l2_atomic_sector"), 1.19),
    DRAM: (("dram_read_byte", "dram_write_byte"), 1.0),
}
TERMS = [term for terms, _ in CAUSES.values() for term in terms]
# A term's second count is weighted by the bits that it toggles, as a share of those that the probe's random data do.
TOGGLING = {term: f"{term}_toggling" for term in TERMS}
SM_SHARE = "sm_share"  # of the SMs, those that have a block
WARPS = "warps_per_sm"  # resident on those
COUNTS = [*TERMS, *TOGGLING.values(), SM_SHARE, WARPS]
# A stalled SM's power grows with its warps. With few of them, successive instructions more often share a warp.
_PROBE_WARPS, _FEW_WARPS, _STALLED_WITHOUT_WARPS, _CONTROL_WITH_FEW_WARPS = 32, 4, 0.25, 0.7
# Light traffic costs more per byte than the saturating loads whose prices are measured. For each level: the extra
# watts, the GB/s at which they are reached, and the GB/s at which the price per byte includes them.
_AWAKE = {L2: (7.3, 400, 6000), DRAM: (31, 300, 4500)}
_SECTOR_BYTES = 32
_LOWEST_CLOCK_SHARE = 0.75  # the voltage is not known to keep falling below this share of the top clock

Counts = Mapping[str, float]


def joules_by_cause(costs: Costs, counts: Counts, seconds: float) -> dict[str, float]:
    """Return a launch's energy, with each price for the clock at which it was measured."""
    of_stalled = _STALLED_WITHOUT_WARPS + (1 - _STALLED_WITHOUT_WARPS) * counts[WARPS] / _PROBE_WARPS
    joules = {IDLE: costs.idle_watts * seconds, ACTIVE: costs.stalled_watts * of_stalled * counts[SM_SHARE] * seconds}
    for cause, (terms, weight) in CAUSES.items():
        picojoules = 0.0
        for term in terms:
            on_zeros, on_random = costs.terms[term]
            picojoules += counts[term] * on_zeros + weight * counts[TOGGLING[term]] * (on_random - on_zeros)
        joules[cause] = float(picojoules) / 1e12
    doublings = np.log2([_FEW_WARPS, _PROBE_WARPS])
    joules[CONTROL] *= float(np.interp(np.log2(counts[WARPS]), doublings, (_CONTROL_WITH_FEW_WARPS, 1)))
    written_bytes = max(counts["l2_write_byte"], _SECTOR_BYTES * counts["l2_write_line"])
    moved_bytes = {L2: _SECTOR_BYTES * (counts["l2_read_sector"] + counts["l2_atomic_sector"]) + written_bytes}
    moved_bytes[DRAM] = counts["dram_read_byte"] + counts["dram_write_byte"]
    for level, (watts, awake_gbps, saturated_gbps) in _AWAKE.items():
        gbps = moved_bytes[level] / seconds / 1e9
        joules[level] += watts * max(min(gbps / awake_gbps, 1) - gbps / saturated_gbps, 0) * seconds
    return joules


def top_clock_mhz(costs: Costs, counts: Counts) -> float:
    return costs.tensor_clock_mhz if any(counts[name] for name in TENSOR_CLASSES) else costs.clock_mhz


class State(NamedTuple):
    """A launch at one SM clock."""

    clock_mhz: float
    seconds: float
    joules: dict[str, float]  # by cause

    @property
    def watts(self) -> float:
        return sum(self.joules.values()) / self.seconds


@dataclass(frozen=True)
class Launch:
    """A launch whose time is known at one clock.

    `sm_bound_share` is 1, unless DRAM limits it. It is then the share of the time for which its SMs are needed.
    """

    costs: Costs
    counts: Counts
    seconds: float
    clock_mhz: float
    sm_bound_share: float = 1

    def at(self, clock_mhz: float) -> State:
        ratio = self.clock_mhz / clock_mhz
        seconds = self.seconds * (ratio if self.sm_bound_share == 1 else max(1, self.sm_bound_share * ratio))
        joules = joules_by_cause(self.costs, self.counts, seconds)
        for cause in CAUSES.keys() - {DRAM}:
            priced_mhz = self.costs.tensor_clock_mhz if cause == TENSOR else self.costs.clock_mhz
            joules[cause] *= min(clock_mhz / priced_mhz, 1) ** (self.costs.elasticity or 0)
        return State(clock_mhz, seconds, joules)

    def watts_under(self, limit_watts: float) -> float:
        """Return the power of a loop that ran at this launch's clock. The limit lowers a clock only until it is met."""
        at_top_watts = self.at(top_clock_mhz(self.costs, self.counts)).watts
        return max(self.at(self.clock_mhz).watts, min(at_top_watts, limit_watts))

    def settled(self, limit_watts: float) -> State | None:
        """Return the state of a long loop of launches, or None if its clock is below what the model can follow."""
        top_mhz = top_clock_mhz(self.costs, self.counts)
        if self.at(top_mhz).watts <= limit_watts:
            return self.at(top_mhz)
        lowest_mhz = _LOWEST_CLOCK_SHARE * top_mhz
        if self.costs.elasticity is None or self.at(lowest_mhz).watts > limit_watts:
            return None
        return self.at(scipy.optimize.brentq(lambda mhz: self.at(mhz).watts - limit_watts, lowest_mhz, top_mhz))
