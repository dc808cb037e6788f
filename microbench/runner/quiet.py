"""Finds a CPU core that runs at full speed. On a shared host, a core slows by half while its twin thread is busy."""

import os
import time
from collections.abc import Callable

import numpy as np

from microbench.analysis.conditions import SLOW_HOST

_MOST_CORES = 16
_WORDS = list(range(256))


def _lap_ns() -> int:
    """The time of a little fixed work, which has nothing to do with what is being measured."""
    laps = []
    for _ in range(4):
        began = time.perf_counter_ns()
        sum([word * 3 + 1 for word in _WORDS])
        laps.append(time.perf_counter_ns() - began)
    return min(laps)


def _move_to(core: int) -> None:
    """Without pinning, which every thread started afterwards would inherit."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    os.sched_setaffinity(0, allowed)


class QuietCore:
    def __init__(self, lap_ns: Callable[[], int] = _lap_ns, move_to: Callable[[int], None] = _move_to) -> None:
        self._lap_ns, self._move_to = lap_ns, move_to
        allowed = sorted(os.sched_getaffinity(0))
        self._cores = allowed[:: -(-len(allowed) // _MOST_CORES)]
        self._full_speed_ns = np.inf
        self._survey()

    def slowdown(self) -> float:
        """How much longer the fixed work takes here and now than at full speed."""
        return round(self._lap_ns() / self._full_speed_ns, 2)

    def settle(self) -> None:
        """Moves this thread to the fastest core, if it is on a slow one."""
        if self.slowdown() > SLOW_HOST:
            self._survey()

    def _survey(self) -> None:
        laps = {}
        for core in self._cores:
            self._move_to(core)
            laps[core] = self._lap_ns()
        self._move_to(min(laps, key=laps.__getitem__))
        # One core's boost clock must not make all the others count as slow.
        self._full_speed_ns = min(self._full_speed_ns, float(np.percentile(list(laps.values()), 25)))
