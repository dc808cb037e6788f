"""Draws a trace's timeline: launch calls, each stream's work, idle time, and each kernel's launch delay."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pandas import DataFrame

from microbench.plots.frame import legend_entries
from microbench.plots.theme import INK, Chart
from microbench.traces.analysis import Analysis
from microbench.traces.causes import Cause
from microbench.traces.events import Kind
from microbench.traces.spans import merged

_COLOURS = {
    "launch call": "#5d6b7a",
    "kernel": "#0072b2",
    "communication": "#56b4e9",
    "copy or memset": "#009e73",
    "idle, waiting for the host": "#e69f00",
    "other idle": "#cc79a7",
}
_BACKGROUND = "#eef1f4"
_MAX_DEVICES, _MAX_LANES = 8, 3  # the lane limit applies to the host's threads, and to each device's streams
_MAX_BARS = 3000  # past this many, a lane shows how full each slice of time is
_SLICES = 300
_HEIGHT = 0.8
_Lane = dict[str, np.ndarray]  # the (start, end) rows of each activity in the legend


def timeline(analysis: Analysis, start_ns: float, end_ns: float) -> Chart:
    work = analysis.work
    shown = work["device"].value_counts().index[:_MAX_DEVICES]
    lanes = {
        label: {activity: merged(*times.clip(start_ns, end_ns).T) for activity, times in lane.items()}
        for label, lane in _lanes(work[work["device"].isin(shown)], analysis)
    }
    sliced = sum(len(spans) for lane in lanes.values() for spans in lane.values()) > _MAX_BARS
    unit, scale = ("ms", 1e6) if end_ns - start_ns > 2e6 else ("µs", 1e3)
    edges = np.linspace(start_ns, end_ns, _SLICES + 1)
    caption = f"Time ({unit})"
    if sliced:
        caption += ". The filled height of a lane is its share of the time"
    if (devices := work["device"].nunique()) > len(shown):
        caption += f"\nThe lanes show the {len(shown)} busiest of {devices} GPUs"
    with Chart.drawing("Launch calls, GPU work and idle time, and each kernel's wait from its launch") as (chart, ax):
        ax.remove()
        inches = [0.2 + 0.3 * len(lanes), 1.2]
        chart.figure.set_figheight(sum(inches) + 0.9)
        above, below = chart.figure.subplots(2, sharex=True, height_ratios=inches)
        for row, lane in enumerate(lanes.values()):
            _draw_lane(above, lane, -row - _HEIGHT / 2, edges if sliced else None, scale)
        above.set_yticks(-np.arange(len(lanes)), list(lanes))
        above.set(xlim=(start_ns / scale, end_ns / scale), ylim=(0.4 - len(lanes), 0.6))
        above.grid(False)
        above.tick_params(axis="y", length=0)
        entries = legend_entries(above)
        labels = [label for label in _COLOURS if label in entries]
        layout = {"ncols": len(labels) if len(labels) < len(_COLOURS) else 3, "handlelength": 1, "columnspacing": 1.2}
        chart.figure.legend([entries[label] for label in labels], labels, loc="outside upper center", **layout)
        _draw_delays(below, work, edges, scale)
        below.set_xlabel(caption)
        below.ticklabel_format(axis="x", style="plain", useOffset=False)
    return chart


def _lanes(work: DataFrame, analysis: Analysis) -> Iterator[tuple[str, _Lane]]:
    for label, launches in _lane_groups(work[work["linked"]], "thread"):
        yield f"Host, {label}", {"launch call": launches[["call_start", "call_end"]].to_numpy(float)}
    for device in sorted(work["device"].unique().tolist()):
        for label, rows in _lane_groups(work[work["device"] == device], "stream"):
            spans = rows[["start", "end"]].to_numpy(float)
            is_kernel = (rows["kind"] == Kind.KERNEL).to_numpy()
            communicates = rows["communication"].to_numpy()
            kinds = {
                "kernel": spans[is_kernel & ~communicates],
                "communication": spans[communicates],
                "copy or memset": spans[~is_kernel & ~communicates],
            }
            yield f"GPU {device}, {label}", kinds
        gaps = analysis.devices[device].gaps
        not_the_host = gaps["cause"].isin([Cause.UNKNOWN, Cause.OTHER_GPU, Cause.UNRECORDED])
        host_done = gaps["returned"].mask(not_the_host, gaps["start"])
        for_host, other = np.column_stack([gaps["start"], host_done]), np.column_stack([host_done, gaps["end"]])
        yield f"GPU {device}, idle", {"idle, waiting for the host": for_host, "other idle": other}


def _lane_groups(work: DataFrame, column: str) -> Iterator[tuple[str, DataFrame]]:
    """Yield a label and the rows for each of the busiest threads or streams. The others share one lane."""
    ids = work[column].value_counts().index
    separate = ids if len(ids) <= _MAX_LANES else ids[: _MAX_LANES - 1]
    for number in sorted(separate):
        yield f"{column} {number}", work[work[column] == number]
    if len(separate) < len(ids):
        yield f"{len(ids) - len(separate)} other {column}s", work[~work[column].isin(separate)]


def _draw_lane(ax: Any, lane: _Lane, bottom: float, edges: np.ndarray | None, scale: float) -> None:
    """Draw a lane's intervals as bars or, if `edges` is given, as the filled share of each time slice."""
    filled = np.zeros(_SLICES)
    if edges is not None:
        ax.fill_between(edges[[0, -1]] / scale, bottom, bottom + _HEIGHT, color=_BACKGROUND, linewidth=0)
    for activity, spans in lane.items():
        if not len(spans):
            continue
        style = {"color": _COLOURS[activity], "linewidth": 0, "label": activity}
        if edges is None:
            # All bars are one outline, since separate shapes are slow to draw and large to store.
            heights = np.resize([bottom + _HEIGHT, bottom], spans.size - 1)
            ax.stairs(heights, spans.ravel() / scale, baseline=bottom, fill=True, **style)
            continue
        lengths = spans[:, 1] - spans[:, 0]
        cumulative = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        top = (filled + np.diff(np.interp(edges, spans.ravel(), cumulative.ravel())) / np.diff(edges)).clip(0, 1)
        ax.stairs(bottom + _HEIGHT * top, edges / scale, baseline=bottom + _HEIGHT * filled, fill=True, **style)
        filled = top


def _draw_delays(ax: Any, work: DataFrame, edges: np.ndarray, scale: float) -> None:
    kernels = work[(work["kind"] == Kind.KERNEL) & work["linked"] & work["start"].between(edges[0], edges[-1])]
    delays = kernels["delay"].astype(float) / 1000
    style = {"color": _COLOURS["kernel"]}
    ax.set_ylabel("Launch to\nkernel start (µs)")
    if kernels.empty:
        ax.text(0.5, 0.5, "No kernel here has a launch call", ha="center", color=INK, transform=ax.transAxes)
        ax.set_yticks([])
        return
    if len(kernels) <= _MAX_BARS:
        ax.plot(kernels["start"] / scale, delays, ".", markersize=2.5, **style)
    else:
        ranges = delays.groupby(np.digitize(kernels["start"], edges[1:-1])).agg(["min", "median", "max"])
        middles = (edges[:-1] + edges[1:])[ranges.index] / 2 / scale
        ax.vlines(middles, ranges["min"], ranges["max"], alpha=0.3, linewidth=1, **style)
        ax.plot(middles, ranges["median"], ".", markersize=2.5, **style)
        ax.set_ylabel("Launch to kernel\nstart (µs): median\nand range")
    low, high = min(0, delays.min()), max(0, delays.max())
    ax.set_ylim(1.1 * low, 1.1 * high or 1)
