"""Finds each idle gap on a GPU, and its cause. A gap before a launch is not always the host's fault."""

from enum import StrEnum

import numpy as np
from pandas import DataFrame

from microbench.traces import linking, spans
from microbench.traces.events import ABSENT, DATA_LOADER, Events, Kind, name_matches
from microbench.traces.host import Host

LONG_GAP_NS = 1_000_000  # far above the latency of a launch or of a synchronising call
_BLOCKED_NS = 100_000  # any call that takes this long while a GPU works is waiting for it
_SETUP = r"^(cu|hip).*(Malloc|Alloc|Free|Register|Module(Load|Get)|Library|Instantiate|Create|Init)|\(dynamo_timed\)"
_WARM_UP_SHARE = 1 / 3  # of a device's busy time, from its start
_STALL_RATIO = 5  # a one-off stall is at least this many times the longest recurring gap
_MIN_STALL_SHARE = 0.1  # of the window, for all one-off stalls together
MIN_KERNELS = 4  # the fewest kernels on which part of a trace is judged
_NEVER = np.iinfo(np.int64).max


class Cause(StrEnum):
    """What a GPU was waiting for. The values appear in the JSON output."""

    HOST = "host"
    OTHER_GPU = "another GPU"
    UNRECORDED = "unrecorded work"
    STREAM_WAIT = "stream wait"
    LAUNCHED = "launched work"
    UNKNOWN = "unknown"


class Context:
    """The trace-wide facts that explain any one device's gaps. Each array is a set of intervals, as in `spans`."""

    def __init__(self, events: Events, work: DataFrame, host: Host) -> None:
        calls = events.calls
        any_busy = spans.of(work)
        synchronizing = name_matches(calls, "Synchronize")
        blocking = synchronizing | name_matches(calls, "Memcpy") | (calls["end"] - calls["start"] >= _BLOCKED_NS)
        self.busy = {int(rows["device"].iloc[0]): spans.of(rows) for _, rows in work.groupby("device")}
        self.blocking_calls = calls[blocking]
        self.stream_waits = calls[name_matches(calls, "StreamWait")]
        self.lost_launches = linking.lost_launches(events)
        self.lost_work = _lost_work(self.lost_launches, calls[synchronizing], work)
        unexplained_waits = spans.difference(spans.of(calls[synchronizing]), any_busy)
        long_waits = unexplained_waits[unexplained_waits[:, 1] - unexplained_waits[:, 0] >= LONG_GAP_NS]
        # Lost work or a long wait of the host, while no GPU ran recorded work.
        self.unrecorded = spans.union(spans.difference(self.lost_work, any_busy), long_waits)
        self.data_loading = host.time_in(DATA_LOADER)
        self.setup = host.time_in(_SETUP)  # allocating, loading modules, compiling


def _lost_work(launches: DataFrame, syncs: DataFrame, work: DataFrame) -> np.ndarray:
    """Return when the work of launches that have no recorded kernel may have run.

    It ran between the recorded work launched before and after it, and ended by the next synchronising call.
    """
    launched = launches["start"].to_numpy()
    recorded = work[work["linked"]].sort_values("call_start")
    starts = recorded["start"].to_numpy()
    position = np.searchsorted(recorded["call_start"].to_numpy(np.int64), launched)
    earliest = np.maximum(launched, np.append(0, starts)[position])
    next_recorded_start = np.minimum.accumulate(np.append(starts, _NEVER)[::-1])[::-1][position]
    syncs = syncs.sort_values("start")
    following = np.searchsorted(syncs["start"].to_numpy(), launched)
    sync_end = np.append(syncs["end"].to_numpy(), _NEVER)[following]
    running = spans.merged(earliest, np.minimum(next_recorded_start, sync_end).clip(None, work["end"].max()))
    return spans.union(running, spans.of(syncs.iloc[following[following < len(syncs)]]))


def explain(work: DataFrame, context: Context) -> DataFrame:
    """Return one device's `_idle_gaps`, with each one's `length`, main `cause`, and whether it is a one-off `stall`.

    The columns `host`, `other_gpu`, `unrecorded` and `unexplained` are parts of the length. The rest of the length came
    after the launch.
    """
    gaps = _idle_gaps(work).reset_index(drop=True)
    start, returned, end, linked = gaps["start"], gaps["returned"], gaps["end"], gaps["linked"]
    gaps["length"] = end - start
    before_launch, after_launch = _other_gpu_time(gaps, work, context)
    gaps["other_gpu"] = before_launch + after_launch
    gaps["unrecorded"] = spans.overlap(context.unrecorded, start, end) * linked
    gaps["host"] = (returned - start - before_launch - spans.overlap(context.unrecorded, start, returned)) * linked
    gaps["unexplained"] = gaps["length"] * ~linked
    gaps["cause"] = _main_cause(gaps, context)
    gaps["stall"] = _one_off_stalls(gaps, work, context)
    return gaps


def _idle_gaps(work: DataFrame) -> DataFrame:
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


def _other_gpu_time(gaps: DataFrame, work: DataFrame, context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Return the time that each gap spent waiting for another GPU, before the next launch and after it."""
    others = [busy for device, busy in context.busy.items() if device != work["device"].iloc[0]]
    if not others:
        return np.zeros(len(gaps), np.int64), np.zeros(len(gaps), np.int64)
    others_busy = spans.union(*others)
    calls = context.blocking_calls

    def time_waiting_in(waits: DataFrame) -> np.ndarray:
        return spans.overlap(spans.intersection(others_busy, spans.of(waits)), gaps["start"], gaps["returned"])

    # A thread that drives only other GPUs can hand its result over in a long gap, but does not explain short ones.
    launcher_calls = calls[calls["thread"].isin(work["thread"].dropna().unique())]
    before = np.where(gaps["length"] >= LONG_GAP_NS, time_waiting_in(calls), time_waiting_in(launcher_calls))
    after = spans.overlap(others_busy, gaps["returned"], gaps["end"])
    # A smaller overlap is a coincidence: with many GPUs, another one is busy during any launch.
    significant = (gaps["linked"] & (before + after >= np.minimum(gaps["length"] / 2, LONG_GAP_NS))).to_numpy()
    return before * significant, after * significant


def _main_cause(gaps: DataFrame, context: Context) -> np.ndarray:
    waits = np.sort(context.stream_waits["start"].to_numpy())
    follows_wait = np.searchsorted(waits, gaps["next_call"]) > np.searchsorted(waits, gaps["previous_call"])
    launched = 2 * (gaps["end"] - gaps["returned"]) > gaps["length"]
    conditions = {
        Cause.UNKNOWN: ~gaps["linked"],
        Cause.OTHER_GPU: 2 * gaps["other_gpu"] >= gaps["length"],
        Cause.STREAM_WAIT: launched & follows_wait & ~_mostly_in(context.lost_work, gaps),
        Cause.UNRECORDED: 2 * gaps["unrecorded"] >= gaps["length"],
        Cause.LAUNCHED: launched,
    }
    first_met = np.select(list(conditions.values()), list(range(len(conditions))), len(conditions))
    return np.asarray(np.array([*conditions, Cause.HOST], dtype=object)[first_met])


def _mostly_in(times: np.ndarray, gaps: DataFrame) -> np.ndarray:
    return np.asarray(2 * spans.overlap(times, gaps["start"], gaps["end"]) >= gaps["length"])


def _one_off_stalls(gaps: DataFrame, work: DataFrame, context: Context) -> np.ndarray:
    """Flag the long gaps that do not recur: those during warm-up, and the longest gap if it was spent on setup."""
    no_stalls = np.zeros(len(gaps), dtype=bool)
    kernel_starts = work.loc[work["kind"] == Kind.KERNEL, "start"].to_numpy()
    length = (gaps["length"] - gaps["other_gpu"]).to_numpy()
    if not len(gaps) or len(kernel_starts) < MIN_KERNELS:
        return no_stalls
    busy = context.busy[int(work["device"].iloc[0])]
    busy_before = spans.overlap(busy, np.zeros_like(length), gaps["start"])
    kernels_after = len(kernel_starts) - np.searchsorted(kernel_starts, gaps["end"])
    early = busy_before <= _WARM_UP_SHARE * spans.total(busy)
    early &= kernels_after >= max(MIN_KERNELS, len(kernel_starts) / 2)
    longest_setup = _mostly_in(context.setup, gaps) & (np.arange(len(gaps)) == length.argmax())
    recurring = _mostly_in(context.data_loading, gaps) | _mostly_in(context.lost_work, gaps)
    candidates = (early | longest_setup) & ~recurring & (gaps["cause"] != Cause.OTHER_GPU).to_numpy()
    stalls = candidates & (length >= max(LONG_GAP_NS, _STALL_RATIO * length[~candidates].max(initial=0)))
    window = work["end"].max() - work["start"].min()
    return stalls if length[stalls].sum() >= _MIN_STALL_SHARE * window else no_stalls


def lead_in_ns(work: DataFrame, context: Context) -> int:
    """Return the time before any GPU's first work that was spent on setup, or with that work already launched."""
    first_start = work["start"].min()
    first_launch = work["call_end"].dropna().to_numpy(np.int64).min(initial=_NEVER)
    waiting = spans.union(context.setup, spans.merged([first_launch], [first_start]))
    return int(spans.overlap(waiting, [-_NEVER // 2], [first_start])[0])
