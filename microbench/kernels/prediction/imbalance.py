"""Corrects for blocks of uneven length, whose tail is longer on all the GPU's SMs than on the few that are simulated.

A much simpler model, in which an SM's resident blocks share its throughput equally, is run both ways. Only the ratio of
its two times is used.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from microbench.kernels.occupancy import Occupancy
from microbench.kernels.prediction.workload import Workload

_EVEN = 0.05  # blocks whose lengths differ by less than this need no correction
_MOST_WAVES = 24  # beyond these, the tail is a small part of the time
ON = 1


def imbalance(workload: Workload, occupancy: Occupancy, load: float, simulated: int, sms: int) -> float:
    """Return the factor on the time of some simulated blocks, whose busiest unit was busy for the share `load`."""
    if np.ptp(workload.lengths) < _EVEN * workload.lengths.max() or occupancy.blocks > _MOST_WAVES * occupancy.wave or not ON:
        return 1.0
    resident = occupancy.resident_blocks
    enough = float(np.clip(load * resident, 1, resident))  # so many blocks keep that unit busy

    def slowdown(count: int, sm_count: int) -> float:
        lengths = workload.lengths[workload.blocks(count)]
        even = np.full(count, lengths.mean() if simulated > sms * resident else workload.lengths.mean())
        return _finish_time(lengths, sm_count, resident, enough) / _finish_time(even, sm_count, resident, enough)

    return slowdown(occupancy.blocks, occupancy.sm_count) / slowdown(simulated, sms)


def _finish_time(lengths: NDArray[np.float64], sms: int, resident: int, enough: float) -> float:
    first_wave = sms * resident
    waiting = lengths[first_wave:].tolist()[::-1]
    # By SM, the progress of every resident block at which each of them ends.
    ends = [sorted(lengths[sm:first_wave:sms].tolist()) for sm in range(min(sms, len(lengths)))]
    events = [(blocks[0] * max(len(blocks), enough), sm) for sm, blocks in enumerate(ends)]
    heapq.heapify(events)
    now = 0.0
    while events:
        now, sm = heapq.heappop(events)
        progress = heapq.heappop(ends[sm])
        if waiting:
            heapq.heappush(ends[sm], progress + waiting.pop())
        if ends[sm]:
            heapq.heappush(events, (now + (ends[sm][0] - progress) * max(len(ends[sm]), enough), sm))
    return now
