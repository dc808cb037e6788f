"""The device's nanosecond timer, read against the host's clock."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from microbench.core.output import check
from microbench.gpu import memory, native
from microbench.gpu.module import Module

_ROUNDS = 32


class Offset(NamedTuple):
    """What the device's timer is ahead of the host's clock, at one moment by the device."""

    at_ns: int
    least_ns: int
    most_ns: int
    tick_ns: int

    @classmethod
    def between(
        cls, rang: NDArray[np.int64], stamped: NDArray[np.int64], heard: NDArray[np.int64], tick_ns: int
    ) -> Self:
        """The device stamped each ring after the host made it, and before the host heard the answer."""
        least, most = int((stamped - heard).max()), int((stamped - rang).min())
        # Any stamp may be a tick old.
        return cls(int(stamped[len(stamped) // 2]), least - tick_ns, most + tick_ns, tick_ns)


@dataclass
class BothClocks:
    """The offsets before and after some work. The clocks drift, so a time between them is interpolated."""

    offsets: list[Offset] = field(default_factory=list)

    @property
    def doubt_us(self) -> float:
        """A converted time is off by at most this much."""
        return max(offset.most_ns - offset.least_ns for offset in self.offsets) / 2000

    @property
    def tick_us(self) -> float:
        return min(offset.tick_ns for offset in self.offsets) / 1000

    def on_host(self, device_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        at, least, most, _ = np.array(self.offsets).T
        middle = least + (most - least) // 2
        drift = np.interp(device_ns - at[0], at - at[0], middle - middle[0])  # the epoch would cost floats their digits
        converted: NDArray[np.int64] = device_ns - middle[0] - drift.round().astype(np.int64)
        return converted


class ClockBridge:
    def __init__(self, support: Module) -> None:
        self._words = memory.host_mapped(32 * (1 + _ROUNDS), np.uint32)  # a line each: the bell, then the answers
        self._stamps = memory.host_mapped(1 + _ROUNDS, np.uint64)
        bell, *answers = self._words.host.reshape(-1, 32)
        echo = support.native("echo")
        steps = [echo.call(1, 1, self._words.device, self._stamps.device, _ROUNDS, native.WAIT_LIMIT_NS)]
        for ring, answer in enumerate(answers, 1):
            steps += [native.store(bell, ring), native.until_set(answer)]
        self._exchange = native.script([*steps, echo.wait()])

    def offset(self) -> Offset:
        self._words.host[:] = 0
        host = self._exchange()
        stamps = self._stamps.host.view(np.int64)
        offset = Offset.between(host[1:-2:2], stamps[1:], host[3:-1:2], int(stamps[0]))
        check(offset.least_ns <= offset.most_ns, "no offset between the host's clock and the device's fits every ring")
        return offset

    @contextlib.contextmanager
    def around(self) -> Iterator[BothClocks]:
        clocks = BothClocks([self.offset()])
        yield clocks
        clocks.offsets.append(self.offset())
