"""Looks for another load on the card, between a probe's samples. Runs inside the worker."""

import contextlib
import time

from microbench.core.result import Contention
from microbench.gpu.card import Gpu

_LOOK_S = 0.005  # longer than a process's turn on the card
_BETWEEN_LOOKS_S = 0.25


class ContentionMonitor:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._gaps_us: list[float] = []
        self._look()

    def look_if_due(self) -> None:
        if time.monotonic() - self._looked_at > _BETWEEN_LOOKS_S:
            self._look()

    def last_look(self) -> Contention:
        self._look()
        return Contention(self._gaps_us, self._gpu.other_processes())

    def _look(self) -> None:
        with contextlib.suppress(RuntimeError):  # a context that a point has spoilt; that point says so
            self._gaps_us.append(round(self._gpu.longest_gap_us(_LOOK_S), 1))
        self._looked_at = time.monotonic()
