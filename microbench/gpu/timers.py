"""The two timers: cycle counts taken inside a kernel, and CUDA events with no host time between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.gpu import memory, native
from microbench.gpu.module import Module

SPAN_WORDS = 5  # the fields of Span in microbench.cuh
_GATE_LIMIT_S = 2.0


class GateError(MicrobenchError):
    """The timed work waited for the device, or took too long to queue."""


@dataclass(frozen=True)
class Spans:
    """What a kernel's `Stopwatch` objects recorded. Each array has one element per span."""

    begin_cycle: NDArray[np.int64]
    end_cycle: NDArray[np.int64]
    begin_ns: NDArray[np.int64]
    end_ns: NDArray[np.int64]
    sm: NDArray[np.int64]

    @classmethod
    def from_words(cls, words: NDArray[np.uint64]) -> "Spans":
        spans = cls(*words.view(np.int64).reshape(-1, SPAN_WORDS).T)
        if np.any(spans.cycles <= 0):
            raise MicrobenchError("The kernel left a span unwritten. Allocate exactly as many spans as it stores.")
        return spans

    @property
    def cycles(self) -> NDArray[np.int64]:
        return self.end_cycle - self.begin_cycle

    @property
    def ns(self) -> NDArray[np.int64]:
        return self.end_ns - self.begin_ns

    @property
    def clock_mhz(self) -> float | None:
        """The SM clock over the spans, or None if they are too short for the nanosecond timer to resolve."""
        return float(1000 * self.cycles.sum() / self.ns.sum()) if self.ns.mean() >= 10_000 else None

    def sm_cycles(self) -> int:
        """Return the cycles from each SM's first start to its last stop, summed: the divisor of a per-SM rate."""
        groups = (self.sm == sm for sm in np.unique(self.sm))
        return sum(int(self.end_cycle[group].max() - self.begin_cycle[group].min()) for group in groups)


def between_stamps(before: NDArray[np.uint64], after: NDArray[np.uint64]) -> tuple[float, float | None]:
    """Return the seconds between two launches of `stamp`, and the SM clock in MHz. Each row is an SM's (cycle, ns)."""
    before_ns, after_ns = before[:, 1], after[:, 1]
    ran_both = (before_ns > 0) & (after_ns > 0)
    cycles, ns = (after - before)[ran_both].view(np.int64).T
    clock_mhz = float(np.median(1000 * cycles / ns)) if len(ns) else None
    return int(after_ns.max() - before_ns.max()) / 1e9, clock_mhz


class EventClock:
    """Times queued work with events.

        gate (spins) | stamp | event | work | event | stamp

    The host queues all of it while the gate spins, then opens the gate. The stamps give the real SM clock.
    """

    def __init__(self, support: Module, sm_count: int) -> None:
        import cupy

        self._support = support
        self._flags = memory.host_mapped(2, np.uint32)
        self._flags.host[:] = 0
        self._ticket = 0
        slots = 2 * sm_count  # SM ids may have gaps
        self._timestamps: Any = cupy.empty((2, slots, 2), np.uint64)
        self._stamps = [support.bind("stamp", sm_count, 1, row, slots) for row in self._timestamps]
        self._events = cupy.cuda.Event(), cupy.cuda.Event()
        self._stamps[0]()  # loading a kernel waits for the device, so it must not happen behind the gate

    def time(self, work: Callable[[], object], limit_s: float = _GATE_LIMIT_S) -> tuple[float, float | None]:
        """Return the device time of `work` in seconds, and the SM clock in MHz during it."""
        import cupy

        self._ticket += 1
        self._timestamps.data.memset_async(0, self._timestamps.nbytes)
        released, expired = self._flags.device[:1], self._flags.device[1:]
        self._support.launch("gate", 1, 1, released, expired, self._ticket, int(limit_s * 1e9))
        with native.gc_disabled():  # freeing a device array would wait for the gate
            try:
                self._stamps[0]()
                self._events[0].record()
                work()
                self._events[1].record()
                self._stamps[1]()
            finally:
                self._flags.host[0] = self._ticket
        before, after = self._timestamps.get()
        if self._flags.host[1] == self._ticket:
            raise GateError(
                f"The timed work was not queued within {limit_s:g} s, so host time would be counted. "
                "It must only queue work: no waiting, allocating or compiling, and under 1000 launches."
            )
        _, clock_mhz = between_stamps(before, after)
        return cupy.cuda.get_elapsed_time(*self._events) / 1000, clock_mhz
