"""Plots with one row per label. Each row is split into one lane per GPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench.core.finding import Finding
from microbench.core.units import format_number
from microbench.plots.frame import CEILING_LINE, Plot, add_legend, axis_label, gpu_colours, line_styles, log_scale
from microbench.plots.theme import INK, MUTED
from microbench.stats.change_points import upper_mode
from microbench.stats.intervals import Interval, median_interval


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
    for y, height, colour, lane in _lanes(ax, samples, rows, metric):
        _bar(ax, median_interval(lane[metric]), y, height, colour, as_dot=log)
    _finish_lanes(ax, samples, metric, log=log)


def dots(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, style: str) -> None:
    """Draw several medians per row as markers, on a log axis. A label with no values keeps its row.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.
        style: The column whose values each get a median and a marker.

    Example:
        plots.dots(ax, samples, samples["layer"], "time_us", style="stage")
    """
    styles = line_styles(ax, samples.dropna(subset=metric), style)
    for y, _, colour, lane in _lanes(ax, samples, rows, metric):
        for value, median in lane.groupby(style)[metric].median().dropna().items():
            ax.plot(median, y, styles[value]["marker"], color=colour, alpha=0.75, markeredgewidth=0)
    _finish_lanes(ax, samples, metric, log=True, markers=styles)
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

    shades = dict(zip(kinds, (1, 0.4, 0), strict=True))
    for y, height, colour, lane in _lanes(ax, samples, rows, x):
        if len(cells := lane[[x, kind]].value_counts().reset_index().drop_duplicates(x)):
            faces = [to_rgba(colour, shades[category]) for category in cells[kind]]
            spans = [(centre - 0.42, 0.84) for centre in cells[x]]
            ax.broken_barh(spans, (y - 0.42 * height, 0.84 * height), facecolors=faces, edgecolor=colour, linewidth=0.4)
    for label, shade in shades.items():
        ax.plot([], [], "s", markerfacecolor=to_rgba(INK, shade), markeredgecolor=INK, markeredgewidth=0.5, label=label)
    _finish_lanes(ax, samples, x, log=False)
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
    for y, height, colour, lane in _lanes(ax, samples, rows, x):
        spans = [(start, 0.9 * width) for start in lane[x]]
        ax.broken_barh(spans, (y - 0.45 * height, 0.9 * height), color=colour, linewidth=0)
    _finish_lanes(ax, samples, x, log=False)


def candidates(ax: Plot, samples: DataFrame, rows: Series, metric: str) -> None:
    """Draw each point's median as a dot in its row, and label the row with the highest.

    Args:
        ax: The plot to draw on.
        samples: The samples.
        rows: Each sample's row label.
        metric: The column to plot.

    Example:
        plots.candidates(ax, samples, samples["kernel"], "bandwidth_gbps")
    """
    for y, _, colour, lane in _lanes(ax, samples, rows, metric):
        medians = lane.groupby("point")[metric].median()
        ax.plot(medians, np.full(len(medians), y), "o", color=colour, alpha=0.55, markersize=5, markeredgewidth=0)
        _value_label(ax, medians.max(), y)
    _finish_lanes(ax, samples, metric, log=False)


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
    edges = np.geomspace(0.9 * max(samples[metric].min(), 1), 1.1 * samples[metric].max(), 240 if log else 80)
    for y, height, colour, lane in _lanes(ax, samples, rows, metric):
        counts = np.histogram(lane[metric], edges)[0]
        filled = np.flatnonzero(counts)
        half_height = 0.48 * height * np.sqrt(counts[filled] / counts.max())
        centres = np.sqrt(edges[filled] * edges[filled + 1])
        ax.vlines(centres, y - half_height, y + half_height, colour, linewidth=420 / len(edges))
        upper = upper_mode(lane[metric]) if log else None
        modes = [lane[metric]] if upper is None else [lane[metric][~upper], lane[metric][upper]]
        for column, values in enumerate(modes):
            _value_label(ax, values.median(), y, column)
    _finish_lanes(ax, samples, metric, log=log)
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
    for y, height, colour, lane in _lanes(ax, samples, rows, metric):
        p1, lower, median, upper, p99 = np.percentile(lane[metric], [1, 25, 50, 75, 99], method="inverted_cdf")
        outliers = lane[metric][lane[metric] > p99]
        ax.hlines(y, p1, p99, colour, linewidth=1.1)
        ax.barh(y, upper - lower, 0.7 * height, lower, color=colour, edgecolor=colour)
        ax.plot(outliers, np.full(len(outliers), y), ".", color=colour, alpha=0.5, markeredgewidth=0)
        _value_label(ax, median, y)
        _value_label(ax, p99, y, 1)
    for column, heading in enumerate(("median", "p99")):
        _margin_text(ax, heading, -0.5, column, va="bottom", color=MUTED)
    _finish_lanes(ax, samples, metric, log=True)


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
    for y, height, colour, lane in _lanes(ax, table, table["title"], "value"):
        _bar(ax, Interval(*lane[["value", "low", "high"]].iloc[0]), y, height, colour)
    _finish_lanes(ax, table, "value", log=False)
    ax.set_xlabel(findings[0].unit)


def _bar(ax: Plot, interval: Interval, y: float, height: float, colour: str, *, as_dot: bool = False) -> None:
    if as_dot:
        ax.plot(interval.value, y, "o", color=colour)
    else:
        ax.barh(y, interval.value, 0.8 * height, color=colour)
    ax.plot([interval.low, interval.high], [y, y], color=INK, linewidth=1.1)
    _value_label(ax, interval.value, y)


def _lanes(ax: Plot, samples: DataFrame, rows: Series, metric: str) -> Iterator[tuple[float, float, str, DataFrame]]:
    """Lay out the rows and lanes, draw the ceilings, and yield each lane's centre, height, colour and samples."""
    rows = rows.loc[samples.index]
    labels = list(rows.unique())
    palette = gpu_colours(samples)
    height = 0.8 / len(palette)
    ax.figure.set_figheight(1.0 + len(labels) * (0.13 + 0.16 * len(palette)))  # type: ignore[union-attr]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    indices = samples.groupby([rows, "gpu"], sort=False, observed=True).indices
    for lane_index, (gpu, colour) in enumerate(palette.items()):
        ax.plot([], [], "s", color=colour, label=gpu.upper())
        for position, label in enumerate(labels):
            if (label, gpu) not in indices:
                continue
            lane = samples.take(indices[label, gpu])
            if f"{metric}_ceiling" in lane:
                ax.vlines(lane[f"{metric}_ceiling"].max(), position - 0.5, position + 0.5, colour, **CEILING_LINE)
            yield position - 0.4 + (lane_index + 0.5) * height, height, colour, lane


def _value_label(ax: Plot, value: float, y: float, column: int = 0) -> None:
    _margin_text(ax, format_number(value), y, column, va="center")


def _margin_text(ax: Plot, text: str, y: float, column: int, **style: Any) -> None:
    """Write text in a column to the right of the plot, where it cannot cover any data."""
    offset = (38 * (1 + column), 0)
    ax.annotate(text, (1, y), offset, ax.get_yaxis_transform(), "offset points", ha="right", **style)


def _finish_lanes(ax: Plot, samples: DataFrame, metric: str, *, log: bool, markers: Any = None) -> None:
    if log:
        log_scale(ax, "x", (1, 3))
    else:
        ax.set_xlim(left=0)
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(axis_label(metric))
    add_legend(ax, samples, metric, markers)
