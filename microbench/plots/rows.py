"""A row for each label, and in it a lane for each GPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from microbench.core.finding import Finding
from microbench.core.units import format_number
from microbench.plots.frame import (
    CEILING_LINE,
    Plot,
    add_legend,
    axis_label,
    gpu_colours,
    log_scale,
    looks,
    name_markers,
)
from microbench.plots.theme import INK, MUTED
from microbench.stats.change_points import upper_mode
from microbench.stats.intervals import Interval, median_interval


def bars(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, log: bool = False) -> None:
    """The median and its interval for each label in `rows`. On a log scale, where a bar has no start, a dot."""
    for y, height, colour, own in _lanes(ax, samples, rows, metric):
        _bar(ax, median_interval(own[metric]), y, height, colour, as_dot=log)
    _finish_lanes(ax, samples, metric, log=log)


def dots(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, style: str) -> None:
    """Medians on a log scale, with a marker for each value of `style`. A label with no values keeps its row."""
    styles = looks(ax, samples.dropna(subset=metric), style)
    for y, _, colour, own in _lanes(ax, samples, rows, metric):
        for value, median in own.groupby(style)[metric].median().dropna().items():
            ax.plot(median, y, styles[value]["marker"], color=colour, alpha=0.75, markeredgewidth=0)
    name_markers(ax, styles)
    _finish_lanes(ax, samples, metric, log=True)
    ax.grid(True, axis="y")


def strips(ax: Plot, samples: DataFrame, rows: Series, x: str, kind: str, kinds: Sequence[str]) -> None:
    """A cell for each whole `x`, shaded by its commonest `kind`: the first of three is solid, and the last empty."""
    from matplotlib.colors import to_rgba

    shades = dict(zip(kinds, (1, 0.4, 0), strict=True))
    for y, height, colour, own in _lanes(ax, samples, rows, x):
        if len(cells := own[[x, kind]].value_counts().reset_index().drop_duplicates(x)):
            faces = [to_rgba(colour, shades[each]) for each in cells[kind]]
            spans = [(at - 0.42, 0.84) for at in cells[x]]
            ax.broken_barh(spans, (y - 0.42 * height, 0.84 * height), facecolors=faces, edgecolor=colour, linewidth=0.4)
    for label, shade in shades.items():
        ax.plot([], [], "s", markerfacecolor=to_rgba(INK, shade), markeredgecolor=INK, markeredgewidth=0.5, label=label)
    _finish_lanes(ax, samples, x, log=False)
    ax.set_xlim(-0.5, samples[x].max() + 0.5)
    ax.grid(False)


def timeline(ax: Plot, samples: DataFrame, rows: Series, x: str, *, width: float) -> None:
    """A block from each row's `x`, in the lane of its label."""
    for y, height, colour, own in _lanes(ax, samples, rows, x):
        ax.broken_barh(
            [(at, 0.9 * width) for at in own[x]], (y - 0.45 * height, 0.9 * height), color=colour, linewidth=0
        )
    _finish_lanes(ax, samples, x, log=False)


def candidates(ax: Plot, samples: DataFrame, rows: Series, metric: str) -> None:
    """One dot for each point's median, beside the others of its label in `rows`, with the best one's value."""
    for y, _, colour, own in _lanes(ax, samples, rows, metric):
        medians = own.groupby("point")[metric].median()
        ax.plot(medians, np.full(len(medians), y), "o", color=colour, alpha=0.55, markersize=5, markeredgewidth=0)
        _value_label(ax, medians.max(), y)
    _finish_lanes(ax, samples, metric, log=False)


def distributions(ax: Plot, samples: DataFrame, rows: Series, metric: str, *, log: bool = True) -> None:
    """A histogram for each label in `rows`, with its median, or the medians of its two modes."""
    edges = np.geomspace(0.9 * max(samples[metric].min(), 1), 1.1 * samples[metric].max(), 240 if log else 80)
    for y, height, colour, own in _lanes(ax, samples, rows, metric):
        counts = np.histogram(own[metric], edges)[0]
        filled = np.flatnonzero(counts)
        reach = 0.48 * height * np.sqrt(counts[filled] / counts.max())
        ax.vlines(np.sqrt(edges[filled] * edges[filled + 1]), y - reach, y + reach, colour, linewidth=420 / len(edges))
        upper = upper_mode(own[metric]) if log else None
        modes = [own[metric]] if upper is None else [own[metric][~upper], own[metric][upper]]
        for column, values in enumerate(modes):
            _value_label(ax, values.median(), y, column)
    _finish_lanes(ax, samples, metric, log=log)
    ax.set_xlim(edges[0], edges[-1])


def tails(ax: Plot, samples: DataFrame, rows: Series, metric: str) -> None:
    """For each label in `rows`: a box over the middle half, a line to the 99th percentile, and the values beyond it.

    The median and that percentile stand on the right.
    """
    for y, height, colour, own in _lanes(ax, samples, rows, metric):
        first, lower, median, upper, last = np.percentile(own[metric], [1, 25, 50, 75, 99], method="inverted_cdf")
        beyond = own[metric][own[metric] > last]
        ax.hlines(y, first, last, colour, linewidth=1.1)
        ax.barh(y, upper - lower, 0.7 * height, lower, color=colour, edgecolor=colour)
        ax.plot(beyond, np.full(len(beyond), y), ".", color=colour, alpha=0.5, markeredgewidth=0)
        _value_label(ax, median, y)
        _value_label(ax, last, y, 1)
    for column, heading in enumerate(("median", "99 %")):
        _in_column(ax, heading, -0.5, column, va="bottom", color=MUTED)
    _finish_lanes(ax, samples, metric, log=True)


def side_by_side(ax: Plot, findings: Sequence[Finding], gpu: str) -> None:
    """Findings of one unit as bars, each with its interval and its own ceiling."""
    table = DataFrame([vars(finding) for finding in findings])
    table = table.assign(gpu=gpu, value_ceiling=table["ceiling"].astype(float))
    for y, height, colour, own in _lanes(ax, table, table["title"], "value"):
        _bar(ax, Interval(*own[["value", "low", "high"]].iloc[0]), y, height, colour)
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
    """Lays out a row a label and in it a lane a GPU, draws the ceilings, and yields what each lane is to show."""
    rows = rows.loc[samples.index]
    labels, palette = list(rows.unique()), gpu_colours(samples)
    height = 0.8 / len(palette)
    ax.figure.set_figheight(1.0 + len(labels) * (0.13 + 0.16 * len(palette)))  # type: ignore[union-attr]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    places = samples.groupby([rows, "gpu"], sort=False, observed=True).indices
    for lane, (gpu, colour) in enumerate(palette.items()):
        ax.plot([], [], "s", color=colour, label=gpu.upper())
        for position, label in enumerate(labels):
            if (label, gpu) not in places:
                continue
            own = samples.take(places[label, gpu])
            if f"{metric}_ceiling" in own:
                ax.vlines(own[f"{metric}_ceiling"].max(), position - 0.5, position + 0.5, colour, **CEILING_LINE)
            yield position - 0.4 + (lane + 0.5) * height, height, colour, own


def _value_label(ax: Plot, value: float, y: float, column: int = 0) -> None:
    _in_column(ax, format_number(value), y, column, va="center")


def _in_column(ax: Plot, text: str, y: float, column: int, **style: Any) -> None:
    """Values stand in a column right of the plot, where they cannot cover a mark."""
    edge, offset = ax.get_yaxis_transform(), (38 * (1 + column), 0)
    ax.annotate(text, (1, y), offset, xycoords=edge, textcoords="offset points", ha="right", **style)


def _finish_lanes(ax: Plot, samples: DataFrame, metric: str, *, log: bool) -> None:
    if log:
        log_scale(ax, "x", (1, 3))
    else:
        ax.set_xlim(left=0)
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(axis_label(metric))
    add_legend(ax, samples, metric)
