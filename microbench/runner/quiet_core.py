"""Finds a CPU core that runs at full speed. On a shared host, a core slows by half while its twin thread is busy."""

import functools
import itertools
import math
import os
import random
import time
from collections.abc import Callable

from microbench.core.conditions import SLOW_HOST

_MOST_MOVES = 24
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
        self._cores = itertools.cycle(random.Random(0).sample(allowed, len(allowed)))  # neighbours may be twins
        self._full_speed_ns = math.inf
        for _ in range(_MOST_MOVES):
            self._move_to(next(self._cores))
            self.slowdown()

    def slowdown(self) -> float:
        """How much longer the fixed work takes here and now than the least that it has taken."""
        lap_ns = self._lap_ns()
        self._full_speed_ns = min(self._full_speed_ns, lap_ns)
        return round(lap_ns / self._full_speed_ns, 2)

    def settle(self) -> None:
        """Moves this thread on until it is on a core that is not slow, or has tried long enough."""
        for _ in range(_MOST_MOVES):
            if self.slowdown() <= SLOW_HOST:
                return
            self._move_to(next(self._cores))


@functools.cache
def quiet_core() -> QuietCore:
    """One for the process, so that a probe in a slow spell still knows what full speed is."""
    return QuietCore()
