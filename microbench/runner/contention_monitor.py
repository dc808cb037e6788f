"""Checks between a probe's samples whether another process is using the card. It runs inside the worker."""

import contextlib
import time

from microbench.core.result import Contention
from microbench.gpu.card import Gpu

_CHECK_S = 0.005  # longer than a process's time slice on the card
_CHECK_INTERVAL_S = 0.25


class ContentionMonitor:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._gaps_us: list[float] = []
        self._check()

    def check_if_due(self) -> None:
        if time.monotonic() - self._checked_at > _CHECK_INTERVAL_S:
            self._check()

    def finish(self) -> Contention:
        """Check once more, and return everything that was observed."""
        self._check()
        return Contention(self._gaps_us, self._gpu.other_processes())

    def _check(self) -> None:
        with contextlib.suppress(RuntimeError):  # a sticky CUDA error, which the point that caused it reports
            self._gaps_us.append(round(self._gpu.longest_gap_us(_CHECK_S), 1))
        self._checked_at = time.monotonic()
