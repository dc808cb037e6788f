"""Collects everything that the verdict on one GPU is based on."""

from dataclasses import dataclass

import numpy as np
from pandas import DataFrame

from microbench.traces import causes, idle, overlong, spans
from microbench.traces.causes import Cause
from microbench.traces.events import Kind, name_matches
from microbench.traces.host import Host, HostActivity

# A gap under `causes.LONG_GAP_NS` also counts as long if it reaches this length and this multiple of the median gap.
OUTLIER_GAP_NS, _OUTLIER_RATIO = 100_000, 10


@dataclass(frozen=True)
class GapGroup:
    """One or more idle gaps, and what the host was doing during them."""

    rows: DataFrame  # as `causes.explain` returns them
    activity: HostActivity | None

    @property
    def length_ns(self) -> int:
        return int(self.rows["length"].sum())

    @property
    def cause(self) -> Cause:
        """The cause of the longest gap."""
        return Cause(self.rows["cause"].to_numpy()[self.rows["length"].to_numpy().argmax()])


@dataclass(frozen=True)
class DeviceActivity:
    usage: idle.Usage
    gaps: DataFrame  # as `causes.explain` returns them
    stalls: GapGroup | None  # they do not recur, so the verdict leaves them out
    long_gaps: GapGroup | None  # the other long gaps in which the host was behind, if they are most of the idle time
    communication_ns: int
    exposed_communication_ns: int  # the part with no other kernel or copy running
    computation_ns: int  # the time in which any other kernel ran
    lost_launches: int  # in the whole trace, since a launch does not name its device
    lost_graphs: int
    covered: int  # the number of kernels and copies that overlong kernels cover
    hidden_ns: int  # the idle time that overlong kernels may hide


def gap_group(rows: DataFrame, host: Host) -> GapGroup:
    return GapGroup(rows, host.activity(spans.of(rows), np.union1d(rows["thread"], rows["operator_thread"])))


def analyze_device(work: DataFrame, context: causes.Context, host: Host) -> DeviceActivity:
    """Analyse the work of one device."""
    gaps = causes.explain(work, context)
    stalls = gaps[gaps["stall"]]
    long_gaps = _long_gaps(gaps[~gaps["stall"]])
    communication = spans.of(work[work["communication"]])
    other_work = work[~work["communication"]]
    return DeviceActivity(
        usage=idle.usage(work, gaps),
        gaps=gaps,
        stalls=gap_group(stalls, host) if len(stalls) else None,
        long_gaps=gap_group(long_gaps, host) if len(long_gaps) else None,
        communication_ns=spans.total(communication),
        exposed_communication_ns=spans.total(spans.of(work)) - spans.total(spans.of(other_work)),
        computation_ns=spans.total(spans.of(other_work[other_work["kind"] == Kind.KERNEL])),
        lost_launches=len(context.lost_launches),
        lost_graphs=int(name_matches(context.lost_launches, "GraphLaunch").sum()),
        covered=int(work["covers"].sum()),
        hidden_ns=overlong.hidden_ns(work),
    )


def _long_gaps(gaps: DataFrame) -> DataFrame:
    if gaps.empty:
        return gaps
    threshold = np.clip(_OUTLIER_RATIO * gaps["length"].median(), OUTLIER_GAP_NS, causes.LONG_GAP_NS)
    long = gaps[(gaps["length"] >= threshold) & (gaps["cause"] == Cause.HOST)]
    return long if 2 * long["length"].sum() >= (gaps["length"] - gaps["other_gpu"]).sum() else long[:0]
