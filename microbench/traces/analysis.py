"""Runs every analysis that needs only the trace itself, and no recorded launch cost."""

import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pandas import DataFrame, concat

from microbench.traces import causes, idle, linking, overlong, source, spans, verdict
from microbench.traces.chains import Chain, find_chains
from microbench.traces.communication import is_communication
from microbench.traces.devices import OUTLIER_GAP_NS, DeviceActivity, GapGroup, analyze_device, gap_group
from microbench.traces.events import Kind, read_events
from microbench.traces.host import Host

MAX_GAPS = 10
_NEGLIGIBLE_SHARE = 0.05


@dataclass(frozen=True)
class Analysis:
    file: str
    work: DataFrame  # kernels, copies and memsets, each with its launch
    cards: dict[int, str]  # the names of the devices that worked, where the trace gives them
    span_ns: int
    extent: verdict.Extent
    devices: dict[int, DeviceActivity]
    longest_gaps: list[GapGroup]  # each group holds one gap
    chains: list[Chain]
    negligible_chains: list[Chain]  # these recur, but fusing them would gain too little to suggest it
    launches_without_work: int
    damaged_events: int

    @property
    def kernels(self) -> DataFrame:
        return self.work[self.work["kind"] == Kind.KERNEL]

    @property
    def busiest_card(self) -> str | None:
        """The name of the GPU that ran the most kernels, if the trace gives it."""
        return self.cards.get(max(self.devices, key=lambda number: self.devices[number].usage.kernels))


def analyze(path: Path) -> Analysis:
    try:
        return _analyze(path)
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # frees what was read so far
    raise source.out_of_memory(path)


def _analyze(path: Path) -> Analysis:
    events = read_events(path)
    work = linking.link(events)
    host = Host(events)
    work = work.assign(
        queued=idle.queued(work), communication=is_communication(work), covers=overlong.covered_counts(work)
    )
    context = causes.context_of(events, work, host)
    devices = {number: analyze_device(work[work["device"] == number], context, host) for number in context.busy}
    gaps = concat([device.gaps for device in devices.values()], ignore_index=True)
    gaps = gaps.iloc[np.argsort(-gaps["length"].to_numpy(), kind="stable")[:MAX_GAPS]]
    windows = spans.of(work.groupby("device").agg({"start": "min", "end": "max"}))
    chains = find_chains(work)
    negligible = _fusion_is_negligible(chains, list(devices.values()))
    return Analysis(
        file=path.name,
        work=work,
        cards={number: events.cards[number] for number in devices if number in events.cards},
        span_ns=events.span_ns,
        extent=verdict.Extent(
            trace_ns=max(events.span_ns, host.last_ns) - host.first_ns,
            lead_in_ns=causes.lead_in_ns(work, context),
            windows_ns=spans.total(windows),
            joint_window_ns=int(work["end"].max() - work["start"].min()),
            any_busy_ns=spans.total(spans.of(work)),
        ),
        devices=devices,
        longest_gaps=[gap_group(gaps[row : row + 1], host) for row in range(len(gaps))],
        chains=[] if negligible else chains,
        negligible_chains=chains if negligible else [],
        launches_without_work=linking.launches_without_work(events),
        damaged_events=events.damaged,
    )


def _fusion_is_negligible(chains: list[Chain], devices: list[DeviceActivity]) -> bool:
    """Return whether fusing all chains would gain little, next to both the long gaps and the stall-free time."""
    lengths = np.concatenate([device.gaps["length"] for device in devices])
    long_gaps_ns = int(lengths[lengths >= OUTLIER_GAP_NS].sum())
    steady_ns = sum(device.usage.window_ns - (device.stalls.length_ns if device.stalls else 0) for device in devices)
    return sum(chain.max_gain_ns for chain in chains) < _NEGLIGIBLE_SHARE * min(long_gaps_ns, steady_ns)
