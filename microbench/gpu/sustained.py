"""Holds a load on the card for a second or more, and follows its rate, its clock and the energy counter."""

import math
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
_SLICES_AHEAD = 8  # so that a slow host leaves no gap in the load
_POLL_S = 0.001


class Energy(NamedTuple):
    joules: float  # since the first reading
    seen_s: float  # when the counter moved to this value, on the slices' time axis


@dataclass(frozen=True)
class Slice:
    """A few milliseconds of a sustained load. Slices follow each other without a gap."""

    end_s: float  # since the load began
    seconds: float
    calls: int  # of the work
    clock_mhz: float | None
    energy: Energy | None  # the counter's latest move; None before its first, or if NVML has no counter


class EnergyWatch:
    """Polls NVML's energy counter from a thread, since a reading can take milliseconds."""

    def __init__(self, read_joules: Callable[[], float | None]) -> None:
        self._read = read_joules
        self._moves: list[tuple[float, float]] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)

    def __enter__(self) -> "EnergyWatch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def latest(self, began: float, at_s: float) -> Energy | None:
        seen = (Energy(joules, at - began) for joules, at in reversed(self._moves[:]))
        return next((energy for energy in seen if energy.seen_s <= at_s), None)

    def _poll(self) -> None:
        first = last = self._read()
        while first is not None and not self._stop.wait(_POLL_S):
            if (joules := self._read()) is not None and joules != last:
                self._moves.append((joules - first, time.monotonic()))
                last = joules


def calls_in_a_slice(seconds_a_call: float) -> int:
    return min(math.ceil(SLICE_S / seconds_a_call), 1000)


def slices(
    support: Module, sm_count: int, queue: Callable[[], None], calls: int, seconds: float, watch: EnergyWatch
) -> Iterator[Slice]:
    """Queues `calls` of the work again and again, with a stamp after each, and yields each slice as it ends."""
    import cupy

    slots, places = 2 * sm_count, _SLICES_AHEAD + 2
    ring = memory.host_mapped(places * slots * 2, np.uint64)
    on_host = ring.host.reshape(places, slots, 2)
    stamps = [support.bind("stamp", sm_count, 1, place, slots) for place in ring.device.reshape(places, slots, 2)]
    waiting: deque[tuple[int, Any]] = deque()

    def stamp(place: int) -> None:
        on_host[place] = 0
        stamps[place]()
        waiting.append((place, event := cupy.cuda.Event(disable_timing=True)))
        event.record()

    def next_reading() -> Any:
        place, event = waiting.popleft()
        event.synchronize()
        return on_host[place].copy()

    try:
        began = time.monotonic()
        stamp(queued := 0)
        before, end_s, took = None, 0.0, SLICE_S
        while waiting:
            while len(waiting) < _SLICES_AHEAD and end_s + (len(waiting) - 1) * took < seconds:
                queue()
                stamp((queued := queued + 1) % places)
            after = next_reading()
            if before is not None:
                took, clock_mhz = between_stamps(before, after)
                end_s += took
                yield Slice(end_s, took, calls, clock_mhz, watch.latest(began, end_s))
            before = after
    finally:
        cupy.cuda.get_current_stream().synchronize()  # the stamps write into memory that is about to be freed
