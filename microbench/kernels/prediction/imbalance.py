"""Corrects for warps of uneven length, whose tail is longer on all the GPU's SMs than on the few that are simulated.

A fluid model is run both ways, and only the ratio of its two times is used.
"""

import numpy as np

from microbench.kernels.occupancy import Occupancy
from microbench.kernels.prediction.workload import Workload
from microbench.kernels.simulator.fluid import finish_time
from microbench.kernels.simulator.state import SUB_CORES

_EVEN = 0.05  # traces that differ by less than this share of the longest warp need no correction
_MOST_WAVES = 24  # beyond these, the tail is a small part of the time


def imbalance(workload: Workload, occupancy: Occupancy, load: float, simulated: int, sms: int) -> float:
    """Return the factor on the time of some simulated blocks, whose busiest unit was busy for the share `load`.

    With no `simulated` blocks, the factor is on the time that blocks of the mean length would take.
    """
    lengths = workload.warp_lengths
    if np.ptp(lengths, axis=0).max() < _EVEN * lengths.max() or occupancy.blocks > _MOST_WAVES * occupancy.wave:
        return 1.0
    warps = occupancy.resident_blocks * occupancy.warps_per_block
    enough = max(load * warps / SUB_CORES, 1)  # so many warps of a sub-core keep that unit busy
    # With several waves, the simulated time has already been scaled to the grid's mean block.
    is_scaled = not simulated or simulated > sms * occupancy.resident_blocks

    def slowdown(count: int, sm_count: int) -> float:
        blocks = workload.blocks(count)
        even = np.full_like(lengths, lengths[blocks].mean() if is_scaled else 1)
        uneven_time, even_time = (
            finish_time(some, blocks, float(enough), np.zeros((sm_count, warps)), np.zeros((sm_count, 2)))
            for some in (lengths, even)
        )
        return uneven_time / even_time

    return slowdown(occupancy.blocks, occupancy.sm_count) / (slowdown(simulated, sms) if simulated else 1)
