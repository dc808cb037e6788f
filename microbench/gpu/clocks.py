"""Converts times on the device's nanosecond timer to the host's clock."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from microbench.core.output import check
from microbench.gpu import memory, native
from microbench.gpu.module import Module

_PINGS = 32
_WORDS_PER_LINE = 32
Times = NDArray[np.int64]


class Offset(NamedTuple):
    """Bounds on how far the device's timer is ahead of the host's clock, at the device time `at_ns`."""

    at_ns: int
    min_ns: int
    max_ns: int
    tick_ns: int

    @classmethod
    def between(cls, sent: Times, on_device: Times, received: Times, tick_ns: int) -> Self:
        """Bound the offset: the device timestamped each ping after the host sent it, and before the reply arrived."""
        # The bounds are widened because any device timestamp may be one tick old.
        min_ns = int((on_device - received).max()) - tick_ns
        max_ns = int((on_device - sent).min()) + tick_ns
        return cls(int(on_device[len(on_device) // 2]), min_ns, max_ns, tick_ns)


@dataclass
class BothClocks:
    """The clock offsets before and after some work. The clocks drift, so the offset in between is interpolated."""

    offsets: list[Offset]

    @property
    def doubt_us(self) -> float:
        """The uncertainty of a converted time: its error is at most this."""
        return max(offset.max_ns - offset.min_ns for offset in self.offsets) / 2000

    @property
    def tick_us(self) -> float:
        """The resolution of the device's timer."""
        return min(offset.tick_ns for offset in self.offsets) / 1000

    def on_host(self, device_ns: Times) -> Times:
        """Convert device timestamps to `time.monotonic_ns()`."""
        at, low, high, _ = np.array(self.offsets).T
        middle = low + (high - low) // 2
        drift = np.interp(device_ns - at[0], at - at[0], middle - middle[0])  # absolute times would not fit in a float
        converted: Times = device_ns - middle[0] - drift.round().astype(np.int64)
        return converted


class ClockBridge:
    """Measures the offset between the two clocks by pinging a kernel that polls mapped memory."""

    def __init__(self, support: Module) -> None:
        self._lines = memory.host_mapped(_WORDS_PER_LINE * (1 + _PINGS), np.uint32)
        self._timestamps = memory.host_mapped(1 + _PINGS, np.uint64)
        doorbell, *replies = self._lines.host.reshape(-1, _WORDS_PER_LINE)
        echo = support.native("echo")
        steps = [echo.call(1, 1, self._lines.device, self._timestamps.device, _PINGS, native.WAIT_LIMIT_NS)]
        for ping, reply in enumerate(replies, 1):
            steps += [native.store(doorbell, ping), native.until_set(reply)]
        self._exchange = native.script([*steps, echo.wait()])

    def offset(self) -> Offset:
        self._lines.host[:] = 0
        host = self._exchange()
        device = self._timestamps.host.view(np.int64)
        offset = Offset.between(sent=host[1:-2:2], on_device=device[1:], received=host[3:-1:2], tick_ns=int(device[0]))
        check(offset.min_ns <= offset.max_ns, "no offset between the host's clock and the device's fits every ping")
        return offset

    @contextlib.contextmanager
    def around(self) -> Iterator[BothClocks]:
        clocks = BothClocks([self.offset()])
        yield clocks
        clocks.offsets.append(self.offset())
