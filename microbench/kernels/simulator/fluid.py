"""A far simpler model than the simulator's, in which the warps of a sub-core share its throughput equally."""

import numpy as np
from numpy.typing import NDArray

from microbench.kernels.emulator.native import cached, internal
from microbench.kernels.simulator.state import SUB_CORES

Floats = NDArray[np.float64]


@cached
def finish_time(lengths: Floats, blocks: NDArray[np.int64], enough: float, left: Floats, times: Floats) -> float:
    """Return when the last block ends.

    `lengths` has the work of each trace's warps, and `blocks` each block's trace. With `enough` warps a sub-core is
    busy. `left` holds the work of each SM's warps, and `times` when each SM's next warp ends and its last one did.
    """
    sms, warps = len(left), lengths.shape[1]
    started = min(len(blocks), sms * (left.shape[1] // warps))
    for block in range(started):
        for warp in range(warps):
            left[block % sms, block // sms * warps + warp] = lengths[blocks[block], warp]
    for sm in range(sms):
        times[sm, 0] = _advance(left[sm], enough, 0.0)
    now = 0.0
    while True:
        sm = 0
        for other in range(sms):
            sm = other if times[other, 0] < times[sm, 0] else sm
        if times[sm, 0] == np.inf:
            return now
        now = times[sm, 0]
        _advance(left[sm], enough, now - times[sm, 1])
        for first in range(0, left.shape[1], warps):
            is_free = started < len(blocks)
            for warp in range(warps):
                is_free &= left[sm, first + warp] == 0
            for warp in range(warps if is_free else 0):
                left[sm, first + warp] = lengths[blocks[started], warp]
            started += is_free
        times[sm, 0], times[sm, 1] = now + _advance(left[sm], enough, 0.0), now


@internal
def _advance(left: Floats, enough: float, elapsed: float) -> float:
    """Let an SM's warps work for a while, and return the time that the first of them to end would have needed."""
    soonest = np.inf
    for sub_core in range(SUB_CORES):
        running = 0
        for place in range(sub_core, len(left), SUB_CORES):
            running += left[place] > 0
        slowdown = max(running, enough)
        for place in range(sub_core, len(left), SUB_CORES):
            if left[place] > 0:
                soonest = min(soonest, left[place] * slowdown)
                left[place] -= elapsed / slowdown
                left[place] = left[place] if left[place] > 1e-3 else 0
    return soonest
