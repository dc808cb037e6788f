"""Finds when each device was idle, and splits that time at the next launch call."""

from dataclasses import dataclass

import numpy as np
from pandas import DataFrame

from microbench.traces.events import ABSENT, Kind

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Usage:
    """One device's time, from the start of its first work to the end of its last. The four idle parts add up."""

    device: int
    window_ns: int
    before_launch_ns: int  # no call for further work had begun
    during_launch_ns: int  # a call had begun, but none had returned
    after_launch_ns: int  # a call had returned
    unexplained_ns: int  # the next work's call is not in the trace
    kernel_ns: int  # summed, so overlapping kernels count twice
    kernels: int
    linked_kernels: int
    queued_kernels: int
    early_kernels: int  # these appear to start before their launch call

    @property
    def host_ns(self) -> int:
        return self.before_launch_ns + self.during_launch_ns

    @property
    def idle_ns(self) -> int:
        return self.host_ns + self.after_launch_ns + self.unexplained_ns

    @property
    def busy_ns(self) -> int:
        return self.window_ns - self.idle_ns


def queued(work: DataFrame) -> np.ndarray:
    """Return a mask of the rows that were launched before earlier work on their stream had finished."""
    streams = [work["device"], work["stream"]]
    free_at = work["end"].groupby(streams).cummax().groupby(streams).shift(fill_value=0)
    return np.asarray((work["call_start"] < free_at).fillna(False), dtype=bool)


def gaps(work: DataFrame) -> DataFrame:
    """Return the gaps in which no stream of one device was busy, with when the next launch was `called` and `returned`.

    `next_call` and the threads belong to the work that ends a gap, and `previous_call` to the work before it.
    """
    start, end = work["end"].cummax().to_numpy()[:-1], work["start"].to_numpy()[1:]

    def earliest_pending(column: str) -> np.ndarray:
        # The host is not the bottleneck once any later work has been launched, on any stream.
        times = work[column].to_numpy(np.int64, na_value=_NEVER)
        return np.asarray(np.clip(np.minimum.accumulate(times[::-1])[::-1][1:], start, end))

    calls = work["call_start"].to_numpy(np.int64, na_value=0)
    columns = {
        "device": work["device"].to_numpy()[1:],
        "start": start,
        "called": earliest_pending("call_start"),
        "returned": earliest_pending("call_end"),
        "end": end,
        "linked": work["linked"].to_numpy()[1:],
        "previous_call": calls[:-1],
        "next_call": calls[1:],
        **{key: work[key].to_numpy(np.int64, na_value=ABSENT)[1:] for key in ("thread", "operator_thread")},
    }
    return DataFrame(columns)[end > start]


def usage(work: DataFrame, idle: DataFrame) -> Usage:
    """Add up one device's time, from its work (linked, and with a `queued` column) and its `gaps`."""
    kernels = work[work["kind"] == Kind.KERNEL]
    linked = idle[idle["linked"]]
    return Usage(
        device=int(work["device"].iloc[0]),
        window_ns=int(work["end"].max() - work["start"].min()),
        before_launch_ns=int((linked["called"] - linked["start"]).sum()),
        during_launch_ns=int((linked["returned"] - linked["called"]).sum()),
        after_launch_ns=int((linked["end"] - linked["returned"]).sum()),
        unexplained_ns=int((idle["end"] - idle["start"])[~idle["linked"]].sum()),
        kernel_ns=int((kernels["end"] - kernels["start"]).sum()),
        kernels=len(kernels),
        linked_kernels=int(kernels["linked"].sum()),
        queued_kernels=int(kernels["queued"].sum()),
        early_kernels=int((kernels["delay"] < 0).sum()),
    )
