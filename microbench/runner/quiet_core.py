"""Finds a CPU core that runs at full speed. On a shared host, a core runs slower while its SMT sibling is busy."""

import functools
import itertools
import math
import os
import random
import time
from collections.abc import Callable

from microbench.core.conditions import SLOW_HOST_RATIO

_MAX_MOVES = 24
_WORDS = list(range(256))


def _work_ns() -> int:
    """Return the nanoseconds that a small, fixed workload takes. It is unrelated to what is being measured."""
    times_ns = []
    for _ in range(4):
        began = time.perf_counter_ns()
        sum([word * 3 + 1 for word in _WORDS])
        times_ns.append(time.perf_counter_ns() - began)
    return min(times_ns)


def _move_to(core: int) -> None:
    """Migrate this thread to a core without pinning it there, since later threads would inherit the pinning."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    os.sched_setaffinity(0, allowed)


class QuietCore:
    def __init__(self, work_ns: Callable[[], int] = _work_ns, move_to: Callable[[int], None] = _move_to) -> None:
        self._work_ns, self._move_to = work_ns, move_to
        allowed = sorted(os.sched_getaffinity(0))
        self._cores = itertools.cycle(random.Random(0).sample(allowed, len(allowed)))  # neighbours may be siblings
        self._full_speed_ns = math.inf
        for _ in range(_MAX_MOVES):
            self._move_to(next(self._cores))
            self.slowdown()

    def slowdown(self) -> float:
        """Return the fixed workload's time on the current core, divided by the shortest time seen so far."""
        time_ns = self._work_ns()
        self._full_speed_ns = min(self._full_speed_ns, time_ns)
        return round(time_ns / self._full_speed_ns, 2)

    def settle(self) -> None:
        """Move this thread from core to core until it finds one that is not slow, or runs out of attempts."""
        for _ in range(_MAX_MOVES):
            if self.slowdown() <= SLOW_HOST_RATIO:
                return
            self._move_to(next(self._cores))


@functools.cache
def quiet_core() -> QuietCore:
    """Return the process's only instance, so that a probe in a slow period still knows what full speed is."""
    return QuietCore()
