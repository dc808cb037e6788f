"""Sustains work on the card for a second or more, and tracks its rate, the SM clock and the energy counter."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from microbench.gpu import memory
from microbench.gpu.module import Module
from microbench.gpu.timers import between_stamps

SLICE_S = 0.01
MAX_CALLS_PER_SLICE = 1000
_SLICES_AHEAD = 8  # so that a slow host leaves no gap in the work
_POLL_S = 0.001


class Energy(NamedTuple):
    """One update of NVML's energy counter."""

    joules: float  # since the counter was first read
    observed_s: float  # when the update was seen, on the same time axis as Slice.end_s


@dataclass(frozen=True)
class Slice:
    """A few milliseconds of sustained work, which `Gpu.sustain` yields. Slices follow each other without a gap.

    Attributes:
        end_s: When the slice ended, in seconds since the work began.
        seconds: The slice's duration.
        calls: How many times the work ran in the slice.
        clock_mhz: The SM clock during the slice, if it could be measured.
        energy: The energy counter's latest update. It is None before the first one, or if NVML has no counter.

    Example:
        for time_slice in gpu.sustain(launch, seconds=1):
            yield {"rate_gbps": time_slice.calls * size / time_slice.seconds / 1e9}
    """

    end_s: float
    seconds: float
    calls: int
    clock_mhz: float | None
    energy: Energy | None


class EnergyMonitor:
    """Polls NVML's energy counter from a thread, since a read can take milliseconds."""

    def __init__(self, read_joules: Callable[[], float | None]) -> None:
        self._read = read_joules
        self._updates: list[tuple[float, float]] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)

    def __enter__(self) -> "EnergyMonitor":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def latest(self, began: float, at_s: float) -> Energy | None:
        """Return the last update up to `at_s` seconds after the monotonic time `began`, or None if there is none."""
        seen = (Energy(joules, at - began) for joules, at in reversed(self._updates[:]))
        return next((energy for energy in seen if energy.observed_s <= at_s), None)

    def _poll(self) -> None:
        first = last = self._read()
        while first is not None and not self._stop.wait(_POLL_S):
            if (joules := self._read()) is not None and joules != last:
                self._updates.append((joules - first, time.monotonic()))
                last = joules


def slices(
    support: Module, sm_count: int, queue: Callable[[], None], calls: int, seconds: float, energy: EnergyMonitor
) -> Iterator[Slice]:
    """Repeat `queue`, which makes `calls` calls, with a timestamp after each repeat. Yield each slice as it ends."""
    import cupy

    slots, ring_size = 2 * sm_count, _SLICES_AHEAD + 2
    ring = memory.host_mapped(ring_size * slots * 2, np.uint64)
    on_host = ring.host.reshape(ring_size, slots, 2)
    launches = [support.bind("stamp", sm_count, 1, row, slots) for row in ring.device.reshape(on_host.shape)]
    in_flight: deque[tuple[int, Any]] = deque()

    def stamp(position: int) -> None:
        on_host[position] = 0
        launches[position]()
        event = cupy.cuda.Event(disable_timing=True)
        in_flight.append((position, event))
        event.record()

    def next_timestamps() -> Any:
        position, event = in_flight.popleft()
        event.synchronize()
        return on_host[position].copy()

    try:
        began = time.monotonic()
        stamp(0)
        positions = (count % ring_size for count in itertools.count(1))
        before, end_s, slice_s = None, 0.0, SLICE_S
        while in_flight:
            while len(in_flight) < _SLICES_AHEAD and end_s + (len(in_flight) - 1) * slice_s < seconds:
                queue()
                stamp(next(positions))
            after = next_timestamps()
            if before is not None:
                slice_s, clock_mhz = between_stamps(before, after)
                end_s += slice_s
                yield Slice(end_s, slice_s, calls, clock_mhz, energy.latest(began, end_s))
            before = after
    finally:
        cupy.cuda.get_current_stream().synchronize()  # the stamp kernels write to memory that is about to be freed
