"""Times a user's calls in interleaved rounds, in the user's own process."""

import functools
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame

from microbench.core.contention import MAX_QUIET_GAP_US
from microbench.core.errors import MicrobenchError
from microbench.explore.benchmarks import inspection
from microbench.explore.benchmarks.preparation import MAX_GATE_LIMIT_S, USE_HOST_TIMER, Candidate, Observed, Preparation
from microbench.explore.benchmarks.stalls import Stall, StallWatcher
from microbench.explore.benchmarks.statistics import BLOCKS
from microbench.gpu.in_process import InProcessDevice, Work
from microbench.gpu.timers import GateError
from microbench.runner import stopping

_MAX_ROUNDS = 2000
_WARM_UP_SHARE = 0.25
_ROUND_S, _MAX_CALLS_PER_ROUND = 0.005, 48  # for one candidate
_FLOOR_CALLS = 5
_MAX_RESTARTS = 5
_HOST_LOOP_S, _MAX_HOST_LOOP_CALLS = 0.002, 20  # too few launches to fill the launch queue
_HOST_LOOPS = 3


class Measured(NamedTuple):
    samples: DataFrame  # one row per timed call
    observed: dict[str, Observed]
    no_cupti: str  # why CUPTI could not record, if so
    contended: bool  # whether another process was using the GPU


class _StalledError(Exception):
    def __init__(self, candidate: Candidate, stall: Stall | None) -> None:
        self.candidate = candidate
        self.stall = stall or Stall("the host was busy or waiting for the GPU")


def measure(
    card: InProcessDevice, calls: Mapping[str, Work], *, cache: str, timer: str, seconds: float, stream_given: bool
) -> Measured:
    """Time the calls. The number of rounds never depends on how the candidates compare."""
    candidates = [Candidate(name, work) for name, work in calls.items()]
    watcher = StallWatcher()
    preparation = Preparation(card, watcher, cache=cache, timer=timer, stream_given=stream_given)
    gap_before_us = card.longest_gap_us()
    with watcher.running():
        for candidate in candidates:
            preparation.prepare(candidate)
        samples = _Sampler(card, watcher, cache, timer).sample(candidates, seconds)
    contended = min(gap_before_us, card.longest_gap_us()) > MAX_QUIET_GAP_US
    samples["launch_us"] = _launch_overhead_us(card, candidates) if timer == "device" else 0.0
    host_us = {candidate.name: _host_us(card, candidate) for candidate in candidates}
    samples["host_us"] = samples["candidate"].map(host_us)
    observed = {candidate.name: candidate.observed for candidate in candidates}
    return Measured(samples, observed, preparation.no_cupti, contended)


def _host_us(card: InProcessDevice, candidate: Candidate) -> float:
    """Return the host's time per call in a loop. Right after a wait for the GPU, a call takes several times longer."""
    count = int(np.clip(_HOST_LOOP_S / candidate.host_s, 1, _MAX_HOST_LOOP_CALLS))
    times_s = []
    for _ in range(_HOST_LOOPS):
        for _ in range(count):
            began = time.perf_counter()
            candidate.work()
            times_s.append(time.perf_counter() - began)
        card.synchronize()
    return 1e6 * float(np.median(times_s))


def _launch_overhead_us(card: InProcessDevice, candidates: list[Candidate]) -> float:
    """Return what the launch of a call adds to its time when calls run back to back.

    Single kernels are compared as nodes of a CUDA graph, which is how short ones reach the GPU without a pause. A call
    of several launches has a stream's gaps between them, so then every launch must count as one in a stream.
    """
    tables = [candidate.observed.activities for candidate in candidates]
    if all(table is not None and list(table["kind"]) == ["kernel"] for table in tables):
        return card.graph_node_us()
    return card.queued_launch_us()


class _Sampler:
    def __init__(self, card: InProcessDevice, watcher: StallWatcher, cache: str, timer: str) -> None:
        self._card, self._watcher, self._timer = card, watcher, timer
        self._flush = card.l2_flusher() if cache == "cold" else None
        self._rng = np.random.default_rng(0)
        self._tracing_overhead_us: float | None = None

    def sample(self, candidates: list[Candidate], seconds: float) -> DataFrame:
        """Warm up and take the samples. If a call stalls, as when it compiles another kernel, start again."""
        while True:
            try:
                stopping.wake(self._card.spin)
                self._rounds(candidates, _WARM_UP_SHARE * seconds, 2)
                samples = DataFrame(self._rounds(candidates, seconds, BLOCKS))
            except _StalledError as error:
                _note_restart(error.candidate, error.stall)
            else:
                follows = samples["candidate"].shift(fill_value=candidates[0].name)  # warm-up ends with the first
                return samples.assign(time_us=samples["raw_us"] - samples["floor_us"], follows=follows)

    def _rounds(self, candidates: list[Candidate], limit_s: float, min_rounds: int) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        deadline = time.monotonic() + limit_s
        for index in range(_MAX_ROUNDS):
            if index >= min_rounds and index % 2 == 0 and time.monotonic() > deadline:
                break
            floor_us = self._floor_us()
            for candidate in reversed(candidates) if index % 2 else candidates:  # so that drift affects all alike
                calls = [self._time_call(candidate, floor_us) for _ in range(self._calls_in_round(candidate))]
                shared = {"round": index, "candidate": candidate.name, "floor_us": floor_us, **self._card.conditions()}
                rows += [{**shared, **call} for call in calls]
        return rows

    def _calls_in_round(self, candidate: Candidate) -> int:
        """Draw the number of consecutive calls. A fixed number could fall into step with a pattern in the calls."""
        most = int(np.clip(_ROUND_S / candidate.wall_s, 3, _MAX_CALLS_PER_ROUND))
        return int(self._rng.integers(most // 2, most)) + 1

    def _floor_us(self) -> float:
        """Return what the timer shows for an empty kernel."""
        if self._timer == "host":
            return 0.0
        empty = Candidate("An empty kernel", self._card.launch_empty_kernel, host_s=MAX_GATE_LIMIT_S)
        return float(np.median([self._time_call(empty, 0)["raw_us"] for _ in range(_FLOOR_CALLS)]))

    def _time_call(self, candidate: Candidate, floor_us: float) -> dict[str, Any]:
        if self._flush:
            self._flush()
            self._card.synchronize()
        if candidate.observed.is_traced:
            return self._time_by_trace(candidate, floor_us)
        watched = functools.partial(self._watcher.watch, candidate.work)
        try:
            if self._timer == "host":
                elapsed_s, clock_mhz = self._card.host_seconds(watched)
            else:
                elapsed_s, clock_mhz = self._card.device_seconds(watched, candidate.gate_limit_s)
        except GateError:
            raise _StalledError(candidate, self._watcher.stall) from None
        if (stall := self._watcher.stall) and stall.is_compiling:
            raise _StalledError(candidate, stall)
        return {"raw_us": 1e6 * elapsed_s, "clock_mhz": clock_mhz}

    def _time_by_trace(self, candidate: Candidate, floor_us: float) -> dict[str, Any]:
        if self._tracing_overhead_us is None:
            self._tracing_overhead_us = self._card.tracing_overhead_us()
        limit_s = candidate.gate_limit_s
        if candidate.observed.exceeds_queue:
            limit_s = min(2 * candidate.host_s, limit_s)  # by then the queue is full, and waiting gains nothing
        trace = self._card.trace(candidate.work, limit_s)
        time_us = inspection.queued_time_us(trace, self._tracing_overhead_us)
        return {"raw_us": time_us + floor_us, "clock_mhz": trace.clock_mhz}


def _note_restart(candidate: Candidate, stall: Stall) -> None:
    candidate.restarts += 1
    if candidate.restarts > _MAX_RESTARTS:
        remedy = "Keep its shapes and constants fixed." if stall.is_compiling else USE_HOST_TIMER
        raise MicrobenchError(f"Some calls of {candidate.name} keep stalling: {stall.cause}. {remedy}")
    note = f"a call stalled while {stall.cause}, so warm-up and sampling started again."
    if note not in candidate.observed.notes:
        candidate.observed.notes.append(note)
