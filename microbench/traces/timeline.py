"""A trace's timeline: launch calls, each stream's work, idle time, and the terms of TKLQT."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame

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
_EMPTY = "#eef1f4"
_MOST_DEVICES, _MOST_LANES = 8, 3  # lanes for the host's threads, and for each device's streams
_MOST_BARS = 3000  # past this many, a lane shows how full each slice of time is
_SLICES = 300
_HEIGHT = 0.8


class _Lane(NamedTuple):
    label: str
    spans: dict[str, np.ndarray]  # by legend entry: a row of start and end for each


def timeline(analysis: Analysis, start_ns: float, end_ns: float) -> Chart:
    work = analysis.work
    shown = work["device"].value_counts().index[:_MOST_DEVICES]
    lanes = [
        _Lane(label, {what: merged(*times.clip(start_ns, end_ns).T) for what, times in spans.items()})
        for label, spans in _lanes(work[work["device"].isin(shown)], analysis)
    ]
    sliced = sum(len(spans) for lane in lanes for spans in lane.spans.values()) > _MOST_BARS
    unit, scale = ("ms", 1e6) if end_ns - start_ns > 2e6 else ("µs", 1e3)
    edges = np.linspace(start_ns, end_ns, _SLICES + 1)
    caption = f"Time ({unit})" + ". Each lane is filled by the share of the time taken" * sliced
    if (devices := work["device"].nunique()) > len(shown):
        caption += f"\nThe lanes show the {len(shown)} busiest of {devices} GPUs"
    with Chart.drawing("Launch calls, GPU work and idle time, and each kernel's wait from its launch") as (chart, ax):
        ax.remove()
        inches = [0.2 + 0.3 * len(lanes), 1.2]
        chart.figure.set_figheight(sum(inches) + 0.9)
        above, below = chart.figure.subplots(2, sharex=True, height_ratios=inches)
        for row, lane in enumerate(lanes):
            _draw_lane(above, lane, -row - _HEIGHT / 2, edges if sliced else None, scale)
        above.set_yticks(-np.arange(len(lanes)), [lane.label for lane in lanes])
        above.set(xlim=(start_ns / scale, end_ns / scale), ylim=(0.4 - len(lanes), 0.6))
        above.grid(False)
        above.tick_params(axis="y", length=0)
        entries = dict(zip(*reversed(above.get_legend_handles_labels()), strict=True))
        labels = [label for label in _COLOURS if label in entries]
        layout = {"ncols": len(labels) if len(labels) < len(_COLOURS) else 3, "handlelength": 1, "columnspacing": 1.2}
        chart.figure.legend([entries[label] for label in labels], labels, loc="outside upper center", **layout)
        _draw_delays(below, work, edges, scale)
        below.set_xlabel(caption)
        below.ticklabel_format(axis="x", style="plain", useOffset=False)
    return chart


def _lanes(work: DataFrame, analysis: Analysis) -> Iterator[_Lane]:
    for label, launches in _busiest(work[work["linked"]], "thread"):
        yield _Lane(f"Host, {label}", {"launch call": launches[["call_start", "call_end"]].to_numpy(float)})
    for device in sorted(work["device"].unique().tolist()):
        for label, rows in _busiest(work[work["device"] == device], "stream"):
            spans, is_kernel = rows[["start", "end"]].to_numpy(float), (rows["kind"] == Kind.KERNEL).to_numpy()
            communicates = rows["communication"].to_numpy()
            kinds = {
                "kernel": spans[is_kernel & ~communicates],
                "communication": spans[communicates],
                "copy or memset": spans[~is_kernel & ~communicates],
            }
            yield _Lane(f"GPU {device}, {label}", kinds)
        gaps = analysis.devices[device].gaps
        not_the_host = gaps["cause"].isin([Cause.UNKNOWN, Cause.OTHER_GPU, Cause.UNRECORDED])
        turn = gaps["returned"].mask(not_the_host, gaps["start"])
        for_host, other = np.column_stack([gaps["start"], turn]), np.column_stack([turn, gaps["end"]])
        yield _Lane(f"GPU {device}, idle", {"idle, waiting for the host": for_host, "other idle": other})


def _busiest(work: DataFrame, column: str) -> Iterator[tuple[str, DataFrame]]:
    ids = work[column].value_counts().index
    apart = ids if len(ids) <= _MOST_LANES else ids[: _MOST_LANES - 1]
    for each in sorted(apart):
        yield f"{column} {each}", work[work[column] == each]
    if len(apart) < len(ids):
        yield f"{len(ids) - len(apart)} other {column}s", work[~work[column].isin(apart)]


def _draw_lane(ax: Any, lane: _Lane, floor: float, edges: np.ndarray | None, scale: float) -> None:
    filled = np.zeros(_SLICES)
    if edges is not None:
        ax.fill_between(edges[[0, -1]] / scale, floor, floor + _HEIGHT, color=_EMPTY, linewidth=0)
    for what, spans in lane.spans.items():
        if not len(spans):
            continue
        look, lengths = {"color": _COLOURS[what], "linewidth": 0, "label": what}, spans[:, 1] - spans[:, 0]
        if edges is None:
            # One outline for all bars: a shape apiece is slow to draw and large to store.
            ax.stairs(
                np.resize([floor + _HEIGHT, floor], spans.size - 1),
                spans.ravel() / scale,
                baseline=floor,
                fill=True,
                **look,
            )
            continue
        so_far = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        top = (filled + np.diff(np.interp(edges, spans.ravel(), so_far.ravel())) / np.diff(edges)).clip(0, 1)
        ax.stairs(floor + _HEIGHT * top, edges / scale, baseline=floor + _HEIGHT * filled, fill=True, **look)
        filled = top


def _draw_delays(ax: Any, work: DataFrame, edges: np.ndarray, scale: float) -> None:
    kernels = work[(work["kind"] == Kind.KERNEL) & work["linked"] & work["start"].between(edges[0], edges[-1])]
    delays, look = kernels["delay"].astype(float) / 1000, {"color": _COLOURS["kernel"]}
    ax.set_ylabel("Launch to\nkernel start (µs)")
    if kernels.empty:
        ax.text(0.5, 0.5, "No kernel here has a launch call", ha="center", color=INK, transform=ax.transAxes)
        ax.set_yticks([])
        return
    if len(kernels) <= _MOST_BARS:
        ax.plot(kernels["start"] / scale, delays, ".", markersize=2.5, **look)
    else:
        ranges = delays.groupby(np.digitize(kernels["start"], edges[1:-1])).agg(["min", "median", "max"])
        middles = (edges[:-1] + edges[1:])[ranges.index] / 2 / scale
        ax.vlines(middles, ranges["min"], ranges["max"], alpha=0.3, linewidth=1, **look)
        ax.plot(middles, ranges["median"], ".", markersize=2.5, **look)
        ax.set_ylabel("Launch to kernel\nstart (µs): median\nand range")
    low, high = min(0, delays.min()), max(0, delays.max())
    ax.set_ylim(1.1 * low, 1.1 * high or 1)
