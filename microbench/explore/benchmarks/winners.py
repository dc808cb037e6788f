"""Chooses the fastest of several cases, and says when that is a tie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from microbench.explore.benchmarks.result import RESOLUTION_US, TRACED_TOLERANCE
from microbench.explore.benchmarks.saved import Case
from microbench.stats.intervals import Interval, mean_interval

BETWEEN_POINTS_SHARE = 0.015  # points are not interleaved and have separate arrays, so their times differ by this
_CHOOSING, _QUOTING = slice(0, None, 2), slice(1, None, 2)


class Choice(NamedTuple):
    """The fastest case, or the reason why there is none."""

    winner: Case | None = None
    time_us: Interval | None = None
    tied: Sequence[Case] = ()  # the others that nothing beats
    lead: float | None = None  # the cost of the fastest beaten case divided by the winner's
    reason: str = ""


def choose(cases: Sequence[Case], tolerance: float) -> Choice:
    """Return the winner among the cases that were timed and not found wrong.

    The lowest of several equal times is low by luck. So a tie is decided on half of the blocks, and the time is
    quoted from the other half.
    """
    timed = [case for case in cases if case.is_timed]
    if not timed:
        return Choice(reason="No candidate was timed.")
    if any(case.contended for case in timed):
        return Choice(reason="Another process was using the GPU.")
    if unresolved := [case.candidate for case in timed if case.time_us is None]:
        return Choice(reason=f"{unresolved[0]} cannot be distinguished from an empty kernel.")
    unbeaten = [case for case in timed if not any(_beats(other, case, tolerance) for other in timed)]
    winner = min(unbeaten, key=lambda case: case.mean_us(_CHOOSING).value)
    tied = [case for case in unbeaten if case is not winner]
    time_us = winner.mean_us(_QUOTING) if tied else winner.time_us
    assert time_us is not None
    next_us = min((case.mean_us().value for case in timed if case not in unbeaten), default=None)
    lead = None if next_us is None else (next_us + winner.launch_us) / (time_us.value + winner.launch_us)
    return Choice(winner, time_us._replace(low=max(time_us.low, 0)), tied, lead)


def _beats(fast: Case, slow: Case, tolerance: float) -> bool:
    """Return whether the whole interval of the difference is beyond the margin."""
    difference = slow.minus(fast)
    if fast.point != slow.point:
        tolerance = max(tolerance, BETWEEN_POINTS_SHARE)
    elif len(slow.block_means_us) == len(fast.block_means_us):  # they were interleaved, so drift cancels in a block
        within = mean_interval(np.subtract(slow.block_means_us, fast.block_means_us), np.ones(len(fast.block_counts)))
        difference = difference._replace(low=difference.value - (within.value - within.low))
    if fast.traced or slow.traced:
        tolerance = max(tolerance, TRACED_TOLERANCE)
    return difference.low > max(tolerance * fast.cost_us, RESOLUTION_US)
