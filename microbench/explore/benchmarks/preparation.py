"""Looks at each candidate before it is timed, to choose how to time it, or to refuse it if its time would be wrong."""

import os
import sys
import time
from dataclasses import dataclass, field

import numpy as np
from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.explore.benchmarks import inspection
from microbench.explore.benchmarks.stalls import Stall, StallWatcher
from microbench.gpu.cupti import CuptiUnavailableError
from microbench.gpu.in_process import CallTrace, InProcessDevice, Work
from microbench.gpu.timers import GateError

USE_HOST_TIMER = 'Remove the wait, or pass timer="host" to time the call together with it.'
MAX_GATE_LIMIT_S = 2.0
_MIN_GATE_LIMIT_S = 0.1
_GATE_TRIES = 3
_TAIL_CALLS = 5
_MAX_FIXED_OVERHEAD_US = 8  # of the timer, with a join between streams


@dataclass
class Observed:
    """What is known about a candidate apart from its times.

    Attributes:
        activities: The kernels, copies and gaps of one call, or None if CUPTI could not record.
        exceeds_queue: Whether a call has more launches than the launch queue holds.
        has_host_functions: Whether a call also queues functions for the host.
        cold_on_other_streams: Whether it uses other streams with a cold cache, which slows their waits for the timer.
        notes: Anything unusual that happened while it was timed.
    """

    activities: DataFrame | None = None
    exceeds_queue: bool = False
    has_host_functions: bool = False
    cold_on_other_streams: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def is_traced(self) -> bool:
        """Whether its times come from CUPTI's records, because the timer's events would include more than its work."""
        return self.exceeds_queue or self.has_host_functions or self.cold_on_other_streams


@dataclass
class Candidate:
    name: str
    work: Work
    observed: Observed = field(default_factory=Observed)
    host_s: float = 0  # to queue one call
    wall_s: float = 0  # to run one call and wait for it
    restarts: int = 0

    @property
    def gate_limit_s(self) -> float:
        """How long the timer waits for a call to be queued. It is short, since a blocked call waits all this time."""
        return min(_MIN_GATE_LIMIT_S + 5 * self.host_s, MAX_GATE_LIMIT_S)


class Preparation:
    """The checks of one benchmark. `no_cupti` says why CUPTI could not record, if so."""

    def __init__(
        self, card: InProcessDevice, watcher: StallWatcher, *, cache: str, timer: str, stream_given: bool
    ) -> None:
        self._card, self._watcher = card, watcher
        self._cache, self._timer, self._stream_given = cache, timer, stream_given
        self.no_cupti = ""
        if timer == "device":
            self._require_asynchronous_launches()

    def _require_asynchronous_launches(self) -> None:
        if self._can_queue(Candidate("", self._card.launch_empty_kernel)):
            return
        cause = "a profiler or debugger that serialises kernels is attached"
        if os.environ.get("CUDA_LAUNCH_BLOCKING", "0") != "0":
            cause = "CUDA_LAUNCH_BLOCKING is set"
        raise MicrobenchError(
            f"Every launch in this process waits for its kernel, because {cause}. "
            'Start Python without it, or pass timer="host" to include those waits.'
        )

    def prepare(self, candidate: Candidate) -> None:
        """Run a candidate until it has compiled, look at what it does, and refuse it if its time would be wrong."""
        self._run_untimed(candidate)
        self._run_untimed(candidate)
        can_queue = self._timer == "host" or self._can_queue(candidate)
        stall = self._watcher.stall
        trace = self._trace(candidate)
        if trace:
            candidate.observed.activities = inspection.activity_table(trace)
        if self._timer == "host":
            return
        if fault := self._unseen_work(trace):
            raise MicrobenchError(f"{candidate.name} cannot be timed: {fault}")
        if not can_queue:
            _require_only_a_full_queue(candidate.name, trace, stall, self.no_cupti)
            candidate.observed.exceeds_queue = True
        elif trace:
            candidate.observed.has_host_functions = inspection.has_host_functions(trace)
            candidate.observed.cold_on_other_streams = self._cache == "cold" and inspection.uses_other_streams(trace)
        elif "jax" in sys.modules and self._has_host_tail(candidate):
            raise MicrobenchError(
                f"{candidate.name} seems to queue functions for the host, as JAX does. Leaving those out of its time "
                f'needs CUPTI, but {self.no_cupti}. Pass timer="host" to include the host\'s time.'
            )

    def _has_host_tail(self, candidate: Candidate) -> bool:
        """Return whether one call takes clearly longer than each of several in a row, where host functions overlap."""

        def median_us(work: Work) -> float:
            timings = (self._card.device_seconds(work, MAX_GATE_LIMIT_S) for _ in range(_TAIL_CALLS))
            return 1e6 * float(np.median([seconds for seconds, _ in timings]))

        try:
            one_us = median_us(candidate.work)
            four_us = median_us(lambda: [candidate.work() for _ in range(4)])
        except GateError:
            return False  # four such calls overflow the launch queue, so a host function is a small part of one
        return one_us > 1.02 * (four_us - one_us) / 3 + _MAX_FIXED_OVERHEAD_US

    def _run_untimed(self, candidate: Candidate) -> None:
        began = time.perf_counter()
        candidate.host_s = self._watcher.watch(candidate.work)
        self._card.synchronize()
        candidate.wall_s = time.perf_counter() - began

    def _can_queue(self, candidate: Candidate) -> bool:
        """Return whether a whole call can be queued while the GPU is held. The first tries may still compile."""
        for _ in range(_GATE_TRIES):
            try:
                self._card.device_seconds(lambda: self._watcher.watch(candidate.work), candidate.gate_limit_s)
            except GateError:
                continue
            return True
        return False

    def _trace(self, candidate: Candidate) -> CallTrace | None:
        try:
            return self._card.trace(candidate.work, candidate.gate_limit_s if self._timer == "device" else None)
        except CuptiUnavailableError as error:
            self.no_cupti = str(error)
            return None

    def _unseen_work(self, trace: CallTrace | None) -> str | None:
        if trace:
            return inspection.unseen_work(trace, times_every_stream=self._card.times_every_stream)
        if self._card.times_every_stream or self._stream_given:
            return None
        return (
            f"it may run work on other streams. Timing those needs driver 555 or later, and finding them needs CUPTI, "
            f'but {self.no_cupti}. If it uses one stream, pass that as stream=. Otherwise pass timer="host".'
        )


def _require_only_a_full_queue(name: str, trace: CallTrace | None, stall: Stall | None, no_cupti: str) -> None:
    """Refuse a call that blocks while the GPU is held, unless it only blocks because the launch queue is full."""
    if stall and stall.is_compiling:
        raise MicrobenchError(f"{name} compiles in every call: {stall.cause}. Keep its shapes and constants fixed.")
    where = f" While it waited, {stall.cause}." if stall else ""
    if trace is None:
        raise MicrobenchError(
            f"{name} either waits for the GPU, or has more launches than the launch queue holds (about 1000).{where} "
            f'Timing so many launches needs CUPTI, but {no_cupti}. Pass timer="host" to include the host\'s time.'
        )
    if call := inspection.blocking_call(trace):
        raise MicrobenchError(
            f"{name} waits for the GPU in {call}, so its time would include the host's.{where} "
            f"Reading a result waits, as does passing Numba a NumPy array. {USE_HOST_TIMER}"
        )
