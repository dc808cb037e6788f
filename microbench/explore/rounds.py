"""Times a user's own calls in turn, round after round, in the user's process."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.gpu.in_process import InProcessDevice, Work
from microbench.gpu.timers import GateError
from microbench.runner import stopping

_FEWEST_ROUNDS, _MOST_ROUNDS = 12, 2000
_WARM_UP_SHARE = 0.25
_OVERHANG_TRIES, _OVERHANG_S = 3, 20e-6


def measure(card: InProcessDevice, works: Mapping[str, Work], *, cache: str, timer: str, seconds: float) -> DataFrame:
    """A row for each candidate in each round. The count of rounds never depends on the times found."""
    for name, work in works.items():
        work()  # compiles and loads, which must not happen behind the gate
        card.synchronize()
        if timer == "device":
            _refuse_other_streams(card, name, work)
    flush = card.l2_flusher() if cache == "cold" else None
    stopping.wake(card.spin)

    def timed(name: str, work: Work) -> dict[str, Any]:
        (flush or work)()  # a warm call follows its own, not another candidate's
        queueing: list[float] = []

        def watched() -> None:
            began = time.perf_counter()
            work()
            queueing.append(time.perf_counter() - began)

        try:
            took, clock_mhz = (card.device_seconds if timer == "device" else card.host_seconds)(watched)
        except GateError as error:
            raise MicrobenchError(
                f"{name}: {error} Reading a result waits, and so does passing Numba a NumPy array. "
                'To count the host\'s time too, pass timer="host".'
            ) from None
        return {"candidate": name, "raw_us": 1e6 * took, "host_us": 1e6 * queueing[0], "clock_mhz": clock_mhz}

    def rounds(limit_s: float, fewest: int) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        deadline, orders = time.monotonic() + limit_s, itertools.cycle([list(works), list(works)[::-1]])
        for index, order in zip(range(_MOST_ROUNDS), orders, strict=False):
            if index >= fewest and index % 2 == 0 and time.monotonic() > deadline:
                break
            floor_us = timed("An empty kernel", card.launch_nothing)["raw_us"] if timer == "device" else 0.0
            taken = [timed(name, works[name]) for name in order]
            rows += [{"round": index, **row, "floor_us": floor_us, **card.conditions()} for row in taken]
        return rows

    rounds(_WARM_UP_SHARE * seconds, 2)
    samples = DataFrame(rounds(seconds, _FEWEST_ROUNDS))
    return samples.assign(time_us=samples["raw_us"] - samples["floor_us"])


def _refuse_other_streams(card: InProcessDevice, name: str, work: Work) -> None:
    """Events on one stream do not see work on a non-blocking one, so its time would be left out."""
    idle, busy = (min(card.overhang_seconds(each) for _ in range(_OVERHANG_TRIES)) for each in (_nothing, work))
    if busy > 2 * idle + _OVERHANG_S:
        raise MicrobenchError(
            f"{name} leaves work running on another stream than the timed one, for {1e6 * (busy - idle):.0f} µs. "
            "Name that stream with stream=, or make the current stream wait for it."
        )


def _nothing() -> None:
    pass
