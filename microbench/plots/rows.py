"""Plots with one row per label. Each row is split into one lane per GPU."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame, Series, notna

from microbench.core.finding import Finding
from microbench.core.units import format_number
from microbench.plots.frame import (
    Plot,
    gpu_colours,
    label_axes,
    legend,
    legend_inches,
    log_scale,
    series_of,
    show_no_values,
)
from microbench.plots.marks import Role, mark, median_clock, new_mark, set_mark
from microbench.plots.theme import INK, MUTED
from microbench.stats.change_points import upper_mode
from microbench.stats.intervals import Interval, median_interval


class _Lane(NamedTuple):
    """One GPU's part of one row."""

    row: str
    gpu: str
    y: float
    height: float
    colour: str
    samples: DataFrame
    clock_mhz: Any

    def mark(self, artist: Any, role: Role = "data", series: str = "", *, themed: bool = False, **points: Any) -> None:
        columns: dict[str, Any] = {"clock_mhz": self.clock_mhz, **({"row": self.row} if points else {}), **points}
        set_mark(artist, new_mark(role, self.gpu, series, themed=themed, **columns))


def bars(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, log: bool = False) -> None:
    """Draw each row's median as a bar, with its 95 % interval.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.
        log: Whether the axis is logarithmic. A bar has no start on such an axis, so a dot is drawn instead.

    Example:
        plots.bars(ax, samples, samples["direction"], "bandwidth_gbps")
    """
    if samples.empty:
        show_no_values(ax)
        return
    for lane in _lanes(ax, samples, rows, metric):
        _bar(ax, lane, median_interval(lane.samples[metric]), as_dot=log)
    _finish_lanes(ax, metric, log=log)


def dots(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, style: str, log: bool = True) -> None:
    """Draw several medians per row as markers. A label with no values keeps its row.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.
        style: The column whose values each get a median and a marker.
        log: Whether the axis is logarithmic.

    Example:
        plots.dots(ax, samples, samples["layer"], "time_us", style="stage")
    """
    if samples.empty:
        show_no_values(ax)
        return
    names = {value: name for value, name, _ in series_of(samples, style)}
    for lane in _lanes(ax, samples, rows, metric):
        for value, of_value in lane.samples.dropna(subset=metric).groupby(style, sort=False):
            median = of_value[metric].median()
            (dot,) = ax.plot(median, lane.y, linestyle="", alpha=0.85)
            lane.mark(dot, series=names[value], themed=True, x=median, clock_mhz=median_clock(of_value))
    _finish_lanes(ax, metric, log=log)
    ax.grid(True, axis="y")


def strips(ax: Plot, samples: DataFrame, rows: Series, x: str, kind: str, kinds: Sequence[str]) -> None:
    """Draw each row as a strip of cells, each shaded by the most common of three outcomes.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        x: The column of integers that gives each sample's cell.
        kind: The column of outcomes.
        kinds: The three outcomes, which are drawn solid, pale and empty, in that order.

    Example:
        plots.strips(ax, samples, samples["opcode"], "stall", "outcome", ["right", "mixed", "wrong"])
    """
    from matplotlib.colors import to_rgba

    if samples.empty:
        show_no_values(ax)
        return
    lanes = [
        (lane, lane.samples[[x, kind]].value_counts().reset_index().drop_duplicates(x))
        for lane in _lanes(ax, samples, rows, x)
    ]
    for outcome, shade in zip(kinds, (1, 0.4, 0), strict=True):
        for lane, cells in lanes:
            if centres := sorted(cells[x][cells[kind] == outcome]):
                spans = [(centre - 0.42, 0.84) for centre in centres]
                style: dict[str, Any] = {"facecolor": to_rgba(lane.colour, shade), "edgecolor": lane.colour}
                drawn = ax.broken_barh(spans, (lane.y - 0.42 * lane.height, 0.84 * lane.height), linewidth=0.4, **style)
                lane.mark(drawn, series=outcome, x=centres)
    _finish_lanes(ax, x, log=False)
    ax.set_xlim(-0.5, samples[x].max() + 0.5)
    ax.grid(False)


def timeline(ax: Plot, samples: DataFrame, rows: Series, x: str, *, width: float) -> None:
    """Draw each sample as a block on its row's timeline.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        x: The column of start times.
        width: The length of every block, in the unit of `x`.

    Example:
        plots.timeline(ax, samples, samples["warp"].map("warp {}".format), "issue_cycles", width=2)
    """
    if samples.empty:
        show_no_values(ax)
        return
    for lane in _lanes(ax, samples, rows, x):
        spans = [(start, 0.9 * width) for start in lane.samples[x]]
        blocks = ax.broken_barh(spans, (lane.y - 0.45 * lane.height, 0.9 * lane.height), color=lane.colour, linewidth=0)
        lane.mark(blocks, x=lane.samples[x])
    _finish_lanes(ax, x, log=False)


def candidates(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, name: str = "") -> None:
    """Draw each point's median as a dot in its row, and label the row with the highest.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.
        name: What one dot is, for the legend.

    Example:
        plots.candidates(ax, samples, samples["kernel"], "bandwidth_gbps")
    """
    if samples.empty:
        show_no_values(ax)
        return
    for lane in _lanes(ax, samples, rows, metric):
        medians = lane.samples.groupby("point")[metric].median()
        style: dict[str, Any] = {"color": lane.colour, "alpha": 0.55, "markersize": 5, "markeredgewidth": 0}
        (points,) = ax.plot(medians, np.full(len(medians), lane.y), "o", **style)
        clocks = lane.samples.groupby("point")["clock_mhz"].median() if "clock_mhz" in samples else ()
        lane.mark(points, series=name, x=medians, clock_mhz=clocks)
        _value_label(ax, lane, medians.max())
    _margin_headings(ax, "highest")
    _finish_lanes(ax, metric, log=False)


def distributions(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, log: bool = True) -> None:
    """Draw a histogram in each row, and label it with its median.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.
        log: Whether the axis is logarithmic. If so, a bimodal row is labelled with the median of each mode.

    Example:
        plots.distributions(ax, samples, samples["level"], "latency_cycles")
    """
    if samples.empty:
        show_no_values(ax)
        return
    edges = np.geomspace(0.9 * max(samples[metric].min(), 1), 1.1 * samples[metric].max(), 240 if log else 80)
    most_modes = 1
    for lane in _lanes(ax, samples, rows, metric):
        values = lane.samples[metric]
        counts = np.histogram(values, edges)[0]
        filled = np.flatnonzero(counts)
        half_height = 0.48 * lane.height * np.sqrt(counts[filled] / counts.max())
        centres = np.sqrt(edges[filled] * edges[filled + 1])
        bins = ax.vlines(centres, lane.y - half_height, lane.y + half_height, lane.colour, linewidth=420 / len(edges))
        lane.mark(bins, x=centres, count=counts[filled])
        upper = upper_mode(values) if log else None
        modes = [values] if upper is None else [values[~upper], values[upper]]
        most_modes = max(most_modes, len(modes))
        for column, mode in enumerate(modes):
            _value_label(ax, lane, mode.median(), column)
    _margin_headings(ax, *(["median"] if most_modes == 1 else ["mode 1\nmedian", "mode 2\nmedian"]))
    _finish_lanes(ax, metric, log=log)
    ax.set_xlim(edges[0], edges[-1])


def tails(ax: Plot, samples: DataFrame, rows: Series, metric: str) -> None:
    """Draw a box plot in each row, and label it with its median and 99th percentile.

    The box spans the quartiles, and the line the 1st to the 99th percentile. Higher values are drawn as dots.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.

    Example:
        plots.tails(ax, samples, samples["layer"], "time_us")
    """
    if samples.empty:
        show_no_values(ax)
        return
    for lane in _lanes(ax, samples, rows, metric):
        values = lane.samples[metric]
        p1, q1, median, q3, p99 = np.percentile(values, [1, 25, 50, 75, 99], method="inverted_cdf")
        lane.mark(ax.hlines(lane.y, p1, p99, lane.colour, linewidth=1.1), "interval", "p1 to p99")
        (box,) = ax.barh(lane.y, q3 - q1, 0.7 * lane.height, q1, color=lane.colour, edgecolor=lane.colour)
        lane.mark(box, series="p25 to p75", x=median, p1=p1, q1=q1, q3=q3, p99=p99)
        if len(outliers := values[values > p99]):
            heights = np.full(len(outliers), lane.y)
            (beyond,) = ax.plot(outliers, heights, ".", color=lane.colour, alpha=0.5, markeredgewidth=0)
            lane.mark(beyond, series="above p99", x=outliers)
        _value_label(ax, lane, median)
        _value_label(ax, lane, p99, 1)
    _margin_headings(ax, "median", "p99")
    _finish_lanes(ax, metric, log=True)


def side_by_side(ax: Plot, findings: Sequence[Finding], gpu: str) -> None:
    """Draw findings as bars, each with its interval and its ceiling.

    Args:
        ax: The plot to draw on.
        findings: Findings that have a value, and all the same unit.
        gpu: The label of the GPU that they were measured on.

    Example:
        plots.side_by_side(ax, [results["latency.l1_cycles"], results["latency.l2_cycles"]], "h100")
    """
    table = DataFrame([vars(finding) for finding in findings])
    table = table.assign(gpu=gpu, value_ceiling=table["ceiling"].astype(float))
    for lane in _lanes(ax, table, table["title"], "value"):
        _bar(ax, lane, Interval(*lane.samples[["value", "low", "high"]].iloc[0]))
    _finish_lanes(ax, "value", log=False)
    ax.set_xlabel(findings[0].unit)


def _bar(ax: Plot, lane: _Lane, interval: Interval, *, as_dot: bool = False) -> None:
    if as_dot:
        drawn: Any = ax.plot(interval.value, lane.y, "o", color=lane.colour)
    else:
        drawn = ax.barh(lane.y, interval.value, 0.8 * lane.height, color=lane.colour)
    lane.mark(drawn[0], x=interval.value, low=interval.low, high=interval.high)
    (whisker,) = ax.plot([interval.low, interval.high], [lane.y, lane.y], color=INK, linewidth=1.1)
    lane.mark(whisker, "interval")
    _value_label(ax, lane, interval.value)


def _lanes(ax: Plot, samples: DataFrame, rows: Series, metric: str) -> Iterator[_Lane]:
    """Lay out the rows and lanes, draw the ceilings, and yield each lane that has samples."""
    rows = rows.loc[samples.index]
    labels = list(rows.unique())
    palette = gpu_colours(samples)
    height = 0.8 / len(palette)
    ax.figure.set_figheight(1.0 + len(labels) * (0.13 + 0.16 * len(palette)))  # type: ignore[union-attr]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    indices = samples.groupby([rows, "gpu"], sort=False, observed=True).indices
    for lane_index, (gpu, colour) in enumerate(palette.items()):
        for position, label in enumerate(labels):
            if (label, gpu) not in indices:
                continue
            y = position - 0.4 + (lane_index + 0.5) * height
            of_lane = samples.take(indices[label, gpu])
            lane = _Lane(str(label), gpu, y, height, colour, of_lane, median_clock(of_lane))
            if f"{metric}_ceiling" in samples and notna(limit := lane.samples[f"{metric}_ceiling"].max()):
                top = position - 0.5 + lane_index / len(palette)
                lane.mark(ax.vlines(limit, top, top + 1 / len(palette)), "ceiling", themed=True, x=limit)
            yield lane


def _value_label(ax: Plot, lane: _Lane, value: float, column: int = 0) -> None:
    lane.mark(_margin_text(ax, format_number(value), lane.y, column, va="center"), "value", x=value)


def _margin_headings(ax: Plot, *headings: str) -> None:
    for column, heading in enumerate(headings):
        mark(_margin_text(ax, heading, -0.5, column, va="bottom", color=MUTED, size="small"), role="value")


def _margin_text(ax: Plot, text: str, y: float, column: int, **style: Any) -> Any:
    """Write text in a column to the right of the plot, where it cannot cover any data."""
    offset = (38 * (1 + column), 0)
    return ax.annotate(text, (1, y), offset, ax.get_yaxis_transform(), "offset points", ha="right", **style)


def _finish_lanes(ax: Plot, metric: str, *, log: bool) -> None:
    if log:
        log_scale(ax, "x", (1, 3))
    else:
        ax.set_xlim(left=0)
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0)
    label_axes(ax, metric)
    legend(ax)
    figure: Any = ax.figure
    figure.set_figheight(figure.get_figheight() + legend_inches(ax.get_legend()))
