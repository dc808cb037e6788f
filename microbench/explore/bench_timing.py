"""Times a user's calls in interleaved rounds, in the user's own process."""

import time
from collections.abc import Mapping
from typing import Any

from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.gpu.in_process import InProcessDevice, Work
from microbench.gpu.timers import GateError
from microbench.runner import stopping

_MIN_ROUNDS, _MAX_ROUNDS = 12, 2000
_WARM_UP_SHARE = 0.25
_OVERHANG_TRIES, _OVERHANG_S = 3, 20e-6


def measure(card: InProcessDevice, calls: Mapping[str, Work], *, cache: str, timer: str, seconds: float) -> DataFrame:
    """Return one row per candidate per round. The number of rounds never depends on the measured times."""
    for name, work in calls.items():
        work()  # the first call compiles and loads, which must not happen while the gated timer blocks the stream
        card.synchronize()
        if timer == "device":
            _refuse_other_streams(card, name, work)
    flush = card.l2_flusher() if cache == "cold" else None
    stopping.wake(card.spin)

    def time_call(name: str, work: Work) -> dict[str, Any]:
        (flush or work)()  # so that a warm call finds its own data in the cache, not another candidate's
        host_times: list[float] = []

        def call_and_record() -> None:
            began = time.perf_counter()
            work()
            host_times.append(time.perf_counter() - began)

        try:
            elapsed_s, clock_mhz = (card.device_seconds if timer == "device" else card.host_seconds)(call_and_record)
        except GateError as error:
            raise MicrobenchError(
                f"{name}: {error} Reading a result waits for the device, as does passing Numba a NumPy array. "
                'To count the host\'s time too, pass timer="host".'
            ) from None
        return {"candidate": name, "raw_us": 1e6 * elapsed_s, "host_us": 1e6 * host_times[0], "clock_mhz": clock_mhz}

    def run_rounds(limit_s: float, min_rounds: int) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        deadline = time.monotonic() + limit_s
        for index in range(_MAX_ROUNDS):
            if index >= min_rounds and index % 2 == 0 and time.monotonic() > deadline:
                break
            order = reversed(list(calls)) if index % 2 else calls  # so that drift affects all candidates alike
            floor_us = time_call("An empty kernel", card.launch_empty_kernel)["raw_us"] if timer == "device" else 0.0
            timings = [time_call(name, calls[name]) for name in order]
            rows += [{"round": index, **row, "floor_us": floor_us, **card.conditions()} for row in timings]
        return rows

    run_rounds(_WARM_UP_SHARE * seconds, 2)
    samples = DataFrame(run_rounds(seconds, _MIN_ROUNDS))
    return samples.assign(time_us=samples["raw_us"] - samples["floor_us"])


def _refuse_other_streams(card: InProcessDevice, name: str, work: Work) -> None:
    """Refuse a call that leaves work on a non-blocking stream, since events on the timed stream would miss it."""
    idle = min(card.overhang_seconds(lambda: None) for _ in range(_OVERHANG_TRIES))
    busy = min(card.overhang_seconds(work) for _ in range(_OVERHANG_TRIES))
    if busy > 2 * idle + _OVERHANG_S:
        raise MicrobenchError(
            f"{name} leaves work running on another stream for {1e6 * (busy - idle):.0f} µs after the timed one. "
            "Pass that stream as stream=, or make the current stream wait for it."
        )
