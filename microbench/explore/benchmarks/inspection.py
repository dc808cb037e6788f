"""What CUPTI's record of one call shows: its kernels, copies and gaps, and anything that would make its time wrong."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from microbench.gpu.cupti import Activity
from microbench.gpu.in_process import CallTrace

_BLOCKING_CALL = re.compile(r"Synchronize$|^cuda(Free|Malloc)(Host)?$|^cuMem(Free|Alloc)(Host)?$|Memcpy(?!.*Async)")
_HOST_FUNCTION = re.compile("LaunchHostFunc|StreamAddCallback")
_MAX_TIMER_EXCESS_US = 15  # the timer's own overhead and a join between streams stay under this
_MIN_QUEUE_DEPTH = 100  # about 1000 launches fit, but only 200 of those that have large parameters
_LAUNCH_LATENCY_NS = 20_000  # a launch that returned this recently may not have reached the GPU yet


class Gap(NamedTuple):
    """A time in which the GPU ran none of the call's work."""

    start_ns: int
    following: Activity

    @property
    def duration_ns(self) -> int:
        return self.following.start_ns - self.start_ns


def activity_table(trace: CallTrace) -> DataFrame:
    """Return a row for each kernel, copy, memset and gap. Times count from the start of the call's first work."""
    rows: list[tuple[object, ...]]
    rows = [(work.kind, work.name, work.stream, work.start_ns, work.end_ns) for work in trace.activities]
    rows += [("gap", "", None, gap.start_ns, gap.following.start_ns) for gap in _gaps(trace)]
    table = DataFrame(rows, columns=["kind", "name", "stream", "start", "end"]).sort_values("start", ignore_index=True)
    return table[["kind", "name"]].assign(
        stream=table["stream"].astype("Int64"),
        start_us=(table["start"] - table["start"].min()) / 1000,
        duration_us=(table["end"] - table["start"]) / 1000,
    )


def unseen_work(trace: CallTrace, *, times_every_stream: bool) -> str | None:
    """Describe work of the call that the timer would miss, with the remedy. Return None if there is none."""
    if trace.late_activities:
        return (
            f"another thread launched GPU work ({trace.late_activities[0].name}) after the call had returned. "
            'Wait for that thread inside the call, and pass timer="host" if that also waits for the GPU.'
        )
    if other_devices := {work.device for work in trace.activities} - {trace.empty_kernel.device}:
        return (
            f"it runs work on GPU {min(other_devices)}, but the current device is GPU {trace.empty_kernel.device}. "
            "Make its GPU the current device. Work on several GPUs cannot be timed."
        )
    if not times_every_stream and uses_other_streams(trace):
        return (
            "it runs work on another stream than the timed one, and timing every stream needs driver 555 or later. "
            'Upgrade the driver, pass its only stream as stream=, or pass timer="host".'
        )
    return None


def uses_other_streams(trace: CallTrace) -> bool:
    return any(work.stream != trace.empty_kernel.stream for work in trace.activities)


def blocking_call(trace: CallTrace) -> str | None:
    """Name the CUDA call that kept the host waiting, or return None if the host only waited for a full launch queue."""
    blocking = [call for call in trace.calls if _BLOCKING_CALL.search(call.name)]
    if not blocking and len(trace.activities) >= _MIN_QUEUE_DEPTH:
        return None
    longest = max(blocking or trace.calls, key=lambda call: call.end_ns - call.start_ns, default=None)
    return longest.name if longest else "no CUDA call"


def has_host_functions(trace: CallTrace) -> bool:
    """Return whether the call also queues functions for the host, as JAX does. The timer would wait for those."""
    if not trace.activities:
        return False
    if any(_HOST_FUNCTION.search(call.name) for call in trace.calls):
        return True
    return trace.timed_us is not None and trace.timed_us > 1.01 * _span_ns(trace) / 1000 + _MAX_TIMER_EXCESS_US


def queued_time_us(trace: CallTrace, tracing_overhead_us: float) -> float:
    """Return how much longer than an empty kernel the call would take if the GPU never had to wait for the host.

    A call may have more launches than the launch queue holds. The first launches were queued in advance, and their
    gaps show how long a gap is without the host. Each gap in which the GPU waited for a launch is cut to that.
    """
    if not trace.activities:
        return 0.0
    returned_ns = {call.correlation: call.end_ns for call in trace.calls}
    queued_ns: list[int] = []
    starved_ns: list[int] = []
    for gap in _gaps(trace):
        was_queued = returned_ns[gap.following.correlation] + _LAUNCH_LATENCY_NS < gap.start_ns
        (queued_ns if was_queued else starved_ns).append(gap.duration_ns)
    usual_gap_ns = float(np.median(queued_ns)) if queued_ns else 0.0
    waited_ns = sum(max(0.0, duration_ns - usual_gap_ns) for duration_ns in starved_ns)
    empty_kernel_ns = trace.empty_kernel.end_ns - trace.empty_kernel.start_ns
    gap_count = len(queued_ns) + len(starved_ns)
    return (_span_ns(trace) - waited_ns - empty_kernel_ns) / 1000 - gap_count * tracing_overhead_us


def _span_ns(trace: CallTrace) -> int:
    return max(work.end_ns for work in trace.activities) - trace.activities[0].start_ns


def _gaps(trace: CallTrace) -> Iterator[Gap]:
    busy_until_ns = None
    for work in trace.activities:
        if busy_until_ns is not None and work.start_ns > busy_until_ns:
            yield Gap(busy_until_ns, work)
        busy_until_ns = max(work.end_ns, busy_until_ns or 0)
